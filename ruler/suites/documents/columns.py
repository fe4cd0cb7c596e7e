"""Which columns of a question sheet hold the questions, the answers and the evidence, and what a row then says."""

import ast
import contextlib
import json
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ruler.core.errors import UsageError, suggestion
from ruler.core.files import well_formed
from ruler.text.words import is_short

_EXPECTED = (
    *("ground_truth", "ground_truths", "ground_truth_answer", "truth", "reference_answer", "expected_answer"),
    *(
        "expected_output",
        "expected_response",
        "gold_answer",
        "golden_answer",
        "correct_answer",
        "ideal_answer",
        "expected",
    ),
)
_REFERENCE, _ANSWER = ("reference", "references"), ("answers", "answer")
# The best name first. Where a sheet has an expected answer, its `answer` is what some model said.
_NAMES = {
    "question": ("question", "questions", "query", "user_input", "input"),
    "answer": (*_EXPECTED, *_REFERENCE, *_ANSWER, "output"),
    "evidence": (
        *("reference_contexts", "ground_truth_context", "documents", "document", "evidence", "contexts", "context"),
        *("source_docs", "source_doc", "source_documents", "source_file", "sources", "source", "files", "file"),
        *("doc_name", "file_name", "filename"),
    ),
}
_GROUPS = ("inputs", "outputs", "vars")  # LangSmith and promptfoo put the columns into these
_TEXT_KEYS = ("evidence_text", "text", "content", "page_content", "value", "answer")
_FILE_KEYS = ("doc_name", "evidence_doc_name", "source", "file", "filename")
_FILE_NAME = r"[^\[\]\n]+?\.(?i:pdf|docx?|pptx?|xlsx?|md|mdx|txt|rst|html?|csv|json|ya?ml)\b"
_CITATION = re.compile(rf" ?\[({_FILE_NAME})(?:#[^\]]*)?\](?!\()")  # as Azure's samples end their answers
# promptfoo's assertions that hold the right answer, and the start of any assertion.
_ASSERTS = re.compile(
    r"equals|i?contains(?:-any|-all)?|similar|factuality|model-graded-factuality|llm-rubric|starts-with"
)
_ASSERTION = re.compile(r"(?s)([a-z]+(?:-[a-z]+)*)(?:\([\d.]+\))?(?::\s*(.*))?")
_OTHER_ASSERTS = re.compile(
    r"not-.*|is-.*|contains-.*|context-.*|answer-relevance|javascript|python|fn|regex|latency|cost"
)

Cells = Mapping[str, Any]


@dataclass(frozen=True)
class Evidence:
    text: str  # file names, or a quotation
    file: str = ""  # that a quotation is said to come from


@dataclass(frozen=True)
class Row:
    where: str
    question: str
    answers: list[str]
    evidence: list[Evidence]


def _key(name: object) -> str:
    key = "_".join(re.findall(r"[a-z#]+", str(name).lower()))
    return re.sub(r"^(?:inputs?|outputs?|reference_outputs?)_(?=.)", "", key) if key not in _NAMES["answer"] else key


def named(kind: str, columns: Iterable[str], given: Mapping[str, str] = {}) -> list[str]:
    """The columns that may be of this kind, the likeliest first."""
    if kind in given:
        return [name for name in columns if str(name).strip().casefold() == given[kind].strip().casefold()]
    return sorted(
        (name for name in columns if _key(name) in _NAMES[kind]), key=lambda name: _NAMES[kind].index(_key(name))
    )


def flattened(cells: Cells) -> Cells:
    flat = {str(name): value for name, value in cells.items()}
    for group in _GROUPS:
        with contextlib.suppress(ValueError, RecursionError):
            inner = json.loads(flat[group]) if isinstance(flat.get(group), str) else flat.get(group)
            if isinstance(inner, dict):
                flat |= {f"{group}.{name}" if name in flat else str(name): value for name, value in inner.items()}
    written = [plain(flat.pop(name)) for name in list(flat) if re.fullmatch(r"__expected\d*", name)]
    if written or isinstance(flat.get("assert"), list):
        flat["expected"] = _asserted([*map(_as_assertion, filter(None, written)), *(flat.get("assert") or [])])
    return flat


def _as_assertion(text: str) -> dict[str, Any]:
    hit = _ASSERTION.fullmatch(text)
    if not (hit and (_OTHER_ASSERTS.fullmatch(hit[1]) or (hit[2] and _ASSERTS.fullmatch(hit[1])))):
        return {"type": "equals", "value": text}
    return {"type": hit[1], "value": (hit[2] or "").split(",") if hit[1].endswith(("-any", "-all")) else hit[2]}


def _asserted(assertions: Sequence[Any]) -> list[str]:
    """All of a test's assertions must hold, so they make one answer. Only the values of contains-any are choices."""
    usable = [each for each in assertions if isinstance(each, dict) and _ASSERTS.fullmatch(str(each.get("type")))]
    parts = [_items(each.get("value")) for each in usable]
    if len(usable) == 1 and usable[0]["type"].endswith("-any"):
        return parts[0]
    joined = [
        (" or " if each["type"].endswith("-any") else " and ").join(part)
        for each, part in zip(usable, parts, strict=True)
    ]
    return [" and ".join(filter(None, joined))]


def choose_columns(rows: Sequence[Cells], given: Mapping[str, str], where: str) -> dict[str, str]:
    """By kind. `given` are those that the user named."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    for kind in given:
        if not named(kind, columns, given) and (kind, given[kind].lower()) != ("evidence", "none"):
            raise UsageError(
                f"--{kind}_column: {where} has no column {given[kind]!r}. {suggestion(given[kind], columns)}"
            )
    taken = {name for kind in given for name in named(kind, columns, given)}
    free = [name for name in columns if name not in taken and any(_items(row.get(name)) for row in rows)]
    found = {kind: named(kind, columns if kind in given else free, given) for kind in _NAMES}
    if not (found["question"] and found["answer"]):
        raise no_columns(where, (name if name in free or name in taken else f"{name} (empty)" for name in columns))
    if "answer" not in given and len(found["answer"]) > 1:
        if _key(first := found["answer"][0]) in _REFERENCE and _holds_file_names(rows, first):
            found["evidence"].append(found["answer"].pop(0))
        elif _is_ambiguous(found, rows):
            raise UsageError(
                f"{where}: the right answers may be under {first!r} or under {found['answer'][1]!r}. Say which with "
                "--answer_column. If the other holds the evidence, name it with --evidence_column."
            )
    return {kind: names[0] for kind, names in found.items() if names}


def no_columns(where: str, names: Iterable[object]) -> UsageError:
    return UsageError(
        f"{where}: a column with the questions and one with their answers are needed, and these were found: "
        f"{', '.join(map(str, names)):.200}. Name them with --question_column and --answer_column."
    )


def _holds_file_names(rows: Sequence[Cells], column: str) -> bool:
    texts = [text for row in rows for text in _items(row.get(column))]
    return 2 * sum(bool(re.match(rf"https?://|{_FILE_NAME}.{{0,30}}$", text)) for text in texts) > len(texts)


def _is_ambiguous(found: Mapping[str, Sequence[str]], rows: Sequence[Cells]) -> bool:
    first, second = found["answer"][:2]
    if all(_items(row.get(first)) == _items(row.get(second)) for row in rows):
        return False
    is_ragas = _key(found["question"][0]) == "user_input"
    return _key(second) in (*_EXPECTED, _key(first)) or (_key(first) in _REFERENCE and not is_ragas)


def row_of(where: str, cells: Cells, columns: Mapping[str, str]) -> Row:
    answers = _items(cells.get(columns["answer"]))
    if len(answers) == 1 and _key(columns["answer"]).endswith("s"):
        choices = _items(re.split(r"[;|\n]", answers[0]))
        answers = choices if all(map(is_short, choices)) else answers
    cited = [Evidence(name.strip()) for answer in answers for name in _CITATION.findall(answer)]
    evidence = _evidence(cells.get(columns.get("evidence", ""))) or list(dict.fromkeys(cited))
    question = " ".join(" ".join(_items(cells.get(columns["question"]))[-1:]).split())
    return Row(where, question, [_CITATION.sub("", answer).strip() or answer for answer in answers], evidence)


def plain(value: Any) -> str:
    text = "" if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value)
    is_missing = isinstance(value, float) and value != value  # as pandas writes an empty cell
    return "" if is_missing else well_formed(text).replace("\xa0", " ").replace("\0", "").strip()


def _unpacked(value: Any) -> Any:
    """A list may have been saved as text, by Python or as JSON."""
    if isinstance(value, str) and re.match(r"""\s*\[\s*["'{\]]""", value):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError, RecursionError, MemoryError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return parse(value.strip())
    return value


def _items(value: Any) -> list[str]:
    """One value, or several: as a list, or as SQuAD writes them."""
    value = _unpacked(value)
    if isinstance(value, Mapping):
        return _items(next((value[key] for key in _TEXT_KEYS if key in value), None))
    if isinstance(value, list):
        return [text for item in value for text in _items(item)]
    return list(filter(None, [plain(value)]))


def _evidence(value: Any) -> list[Evidence]:
    value = _unpacked(value)
    if isinstance(value, list):
        return [each for item in value for each in _evidence(item)]
    file = next((plain(value[key]) for key in _FILE_KEYS if key in value), "") if isinstance(value, Mapping) else ""
    texts = [re.sub(r"^<\d+-hop>\s*", "", text) for text in _items(value)]  # as RAGAS numbers them
    return [Evidence(text, file) for text in texts] or ([Evidence(file)] if file else [])
