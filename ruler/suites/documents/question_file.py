"""Reads questions from a spreadsheet or from JSON, under the column names that people and their tools use."""

import ast
import contextlib
import csv
import importlib.util
import io
import json
import logging
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from ruler.core.errors import UsageError
from ruler.core.files import MEGABYTE, read_text, well_formed
from ruler.suites.documents.conversion import MISSING_EXTRA
from ruler.text.own_material import json_rows

MOST_QUESTIONS, MOST_BYTES = 10_000, 64 * MEGABYTE
# The best name first. Where a file has a reference, its `answer` is usually what some model said.
_COLUMNS = {
    "question": ("question", "questions", "query", "user_input", "input"),
    "answer": (
        *("ground_truth", "ground_truths", "reference", "references", "reference_answer", "expected_answer"),
        *("expected_output", "answers", "answer"),
    ),
    "evidence": (
        *("reference_contexts", "documents", "document", "evidence", "contexts", "context"),
        *("sources", "source", "files", "file"),
    ),
}
_RESHAPING = re.compile(r"[%$€£¥]|0\.0|yy|mm")  # in a number format of Excel's
_TITLE_ROWS = 20  # that may stand above the header

Rows = Iterable[tuple[str, Mapping[str, Any]]]  # each with its place in the file


@dataclass(frozen=True)
class Row:
    where: str
    question: str
    answers: list[str]
    evidence: list[str]  # file names or passages


def read_question_file(path: Path) -> tuple[list[Row], list[str]]:
    """The rows, and the columns that they were taken from."""
    if not path.is_file():
        raise UsageError(f"--questions: there is no file {path}.")
    if path.stat().st_size > MOST_BYTES:
        raise UsageError(f"{path} is past the limit of {MOST_BYTES // MEGABYTE} MB. Use fewer questions.")
    read = {".json": _from_json, ".jsonl": _from_json, ".ndjson": _from_json, ".xlsx": _from_excel}
    rows: list[Row] = []
    used: dict[str, None] = {}
    for where, cells in read.get(path.suffix.lower(), _from_csv)(path):
        names = _columns_among(cells)
        if not {"question", "answer"} <= names.keys():
            raise _no_columns(f"{path}, {where}", cells)
        used |= dict.fromkeys(names.values())
        question, answers = _plain(cells[names["question"]]), _items(cells[names["answer"]])
        if len(answers) == 1 and _key(names["answer"]).endswith("s"):
            answers = _items(re.split(r"[;|\n]", answers[0]))
        if question or answers:
            rows.append(Row(where, " ".join(question.split()), answers, _items(cells.get(names.get("evidence", "")))))
        if len(rows) > MOST_QUESTIONS:
            raise UsageError(f"{path} is past the limit of {MOST_QUESTIONS:,} questions. Use a sample of them.")
    if not rows:
        raise UsageError(f"{path} has no questions. Write one in each row, with its answer.")
    return rows, list(used)


def _key(name: object) -> str:
    return "_".join(re.findall(r"[a-z#]+", str(name).lower()))


def _columns_among(names: Iterable[str]) -> dict[str, str]:
    keys = {_key(name): name for name in reversed(list(names))}
    found = {kind: [keys[name] for name in known if name in keys] for kind, known in _COLUMNS.items()}
    return {kind: names[0] for kind, names in found.items() if names}


def _no_columns(where: str, names: Iterable[object]) -> UsageError:
    return UsageError(
        f"{where}: a column for the question (question, query or user_input) and one for its answer (answer, answers, "
        f"ground_truth or reference) are needed, and these were found: {', '.join(map(str, names)):.200}. Rename them."
    )


def _plain(value: Any) -> str:
    text = "" if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return well_formed(text).replace("\xa0", " ").replace("\0", "").strip()


def _items(value: Any) -> list[str]:
    """One value, or several: as a list, as a list that was saved as text, or as SQuAD writes them."""
    if isinstance(value, str) and re.match(r"""\s*\[\s*["'\]]""", value):
        with contextlib.suppress(ValueError, SyntaxError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            value = ast.literal_eval(value.strip())
    if isinstance(value, Mapping):
        return _items(next((value[key] for key in ("text", "content", "page_content", "value") if key in value), None))
    if isinstance(value, list):
        return [
            text
            for item in value
            for text in (_items(item) if isinstance(item, Mapping | list) else [_plain(item)])
            if text
        ]
    return list(filter(None, [_plain(value)]))


def _from_json(path: Path) -> Rows:
    try:
        whole = json.loads(read_text(path, MOST_BYTES), strict=False)
    except (ValueError, RecursionError):
        whole = None
    lists = [value for value in whole.values() if isinstance(value, list)] if isinstance(whole, dict) else []
    column = _columns_among(whole).get("question") if lists else None
    rows: Iterable[tuple[str, Any]]
    if inner := next(
        (each for each in lists if each and isinstance(each[0], dict) and "question" in _columns_among(each[0])), None
    ):
        rows = ((f"item {number}", row) for number, row in enumerate(inner, start=1))
    elif column and isinstance(whole[column], list):  # one list for each column
        names = [name for name, value in whole.items() if isinstance(value, list)]
        rows = ((f"item {n}", dict(zip(names, row, strict=True))) for n, row in enumerate(zip_longest(*lists), start=1))
    elif isinstance(whole, dict):
        rows = [("item 1", whole)]
    else:
        rows = ((where.rpartition(", ")[2], row) for where, row in json_rows(path))
    for where, row in rows:
        if not isinstance(row, dict):
            raise UsageError(f"{path}, {where}: each question must be an object with a question and an answer.")
        yield where, row


def _from_csv(path: Path) -> Rows:
    text = read_text(path, MOST_BYTES)
    csv.field_size_limit(max(MOST_BYTES, csv.field_size_limit()))
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=delimiter != "\t")
        header = None
        try:
            header = next(filter(_is_header, islice(reader, _TITLE_ROWS)), None)
            for cells in reader if header else ():
                yield from _under(header or [], cells, path, f"line {reader.line_num}")
        except csv.Error as error:
            if header:
                raise UsageError(
                    f"{path}, line {reader.line_num}: a quotation mark is out of place. Inside quotes, write it twice."
                ) from error
        if header:
            return
    raise _no_columns(str(path), text.strip().partition("\n")[:1])


def _from_excel(path: Path) -> Rows:
    if not importlib.util.find_spec("openpyxl"):
        raise UsageError(f"{path} {MISSING_EXTRA}. Or save it as CSV.")
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        sheets = [list(islice(sheet.iter_rows(), 2 * MOST_QUESTIONS)) for sheet in book.worksheets]
    except Exception as error:  # the reader fails in many ways
        raise UsageError(f"{path} is damaged or protected by a password. Save it again, or as CSV.") from error
    for sheet in sheets:
        rows = [[_plain(cell.value).removesuffix(" 00:00:00") for cell in row] for row in sheet]
        if (place := next((n for n, row in enumerate(rows[:_TITLE_ROWS]) if _is_header(row)), None)) is not None:
            column = rows[place].index(_columns_among(rows[place])["answer"])
            _warn_of_formats(path, [cell for row in sheet[place + 1 :] for cell in row[column : column + 1]])
            for number, cells in enumerate(rows[place + 1 :], start=place + 2):
                yield from _under(rows[place], cells[: len(rows[place])], path, f"row {number}")
            return
    raise _no_columns(str(path), (cell.value for sheet in sheets for row in sheet[:1] for cell in row))


def _warn_of_formats(path: Path, answers: Sequence[Any]) -> None:
    numbers = (cell for cell in answers if not isinstance(cell.value, str | None))
    if shaped := [f"{cell.coordinate} as {cell.value}" for cell in numbers if _RESHAPING.search(cell.number_format)]:
        logging.getLogger("ruler").warning(
            "%s stores %s answers otherwise than it shows them, such as %s. To have them as shown, save it as CSV.",
            *(path, len(shaped), shaped[0]),
        )


def _is_header(cells: Sequence[str]) -> bool:
    return {"question", "answer"} <= _columns_among(cells).keys()


def _under(header: Sequence[str], cells: Sequence[str], path: Path, where: str) -> Rows:
    if any(cell.strip() for cell in cells[len(header) :]):
        raise UsageError(f"{path}, {where}: there are more cells than columns. Put quotes around a text with a comma.")
    if list(cells) != list(header):
        yield where, dict(zip_longest(header, cells[: len(header)], fillvalue=""))
