"""The questions of a sheet that can be asked, with the wordings of each, and what is said of the others."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from ruler.core.checks import as_record
from ruler.core.errors import UsageError
from ruler.core.files import write_whole
from ruler.core.progress import Progress
from ruler.suites.documents.columns import Row
from ruler.suites.documents.evidence import ABSENT, EVERYWHERE, EvidenceFinder, Unusable, giveaways
from ruler.suites.documents.holding import Holders, Mask, can_be_found
from ruler.suites.documents.library import Library
from ruler.suites.documents.question_file import read_question_file
from ruler.suites.grading.values import plain
from ruler.text.credentials import without_credentials
from ruler.text.words import content_words, is_short, key_words, words_of

_VERSION = 6  # raise it when the same question gets other evidence
_LISTED = 20
_SHEETS = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".ndjson", ".yaml", ".yml")
_FEWEST_COPIED = 3
_PRIVATE = "Left out, as the question or its answer holds what looks like a key or a password"
_VOUCHED = "Asked with the evidence that they name, although the answer is not found in it"


@dataclass(frozen=True)
class Wording:
    """One row of the sheet."""

    text: str
    answers: list[str]
    evidence: list[list[int]]  # stretches of passages. The one with the answer comes first


@dataclass(frozen=True)
class Question:
    wordings: list[Wording]
    giveaway_bytes: int  # in the passages that are kept out of its prompts, at most

    @property
    def needs_a_judge(self) -> bool:
        return not all(any(map(is_short, each.answers)) for each in self.wordings)


@dataclass(frozen=True)
class Sheet:
    questions: list[Question]
    copies: list[int]  # the files that are copies of it
    remarks: dict[str, list[str]]


def read_sheet(
    path: Path, columns: Mapping[str, str], library: Library, most_evidence: int, progress: Progress
) -> Sheet:
    rows, used = read_question_file(path, columns)
    name = hashlib.sha256(ascii((_VERSION, rows, most_evidence)).encode()).hexdigest()[:16]
    if not (kept := library.home / f"questions-{name}.json").exists():
        write_whole(kept, json.dumps(asdict(_sorted_out(rows, library, most_evidence))))
    sheet = as_record(Sheet, json.loads(kept.read_bytes()), kept)
    if sheet.copies:
        progress.note(f"Left out {', '.join(library.names[each] for each in sheet.copies)}: a copy of the questions.")
    asked, count = sum(len(each.wordings) for each in sheet.questions), len(sheet.questions)
    alike = f" Some are wordings of the same question, so they count as {count:,}." if count < asked else ""
    progress.note(
        f"{asked:,} of the {len(rows):,} questions can be asked (columns: {', '.join(used.values())}).{alike}"
    )
    for remark, listed in sheet.remarks.items():
        progress.note(listing(remark, listed))
    if not sheet.questions and any(ABSENT in remark for remark in sheet.remarks):
        raise UsageError(
            f"No question in {path} can be asked. Check that --documents holds their evidence. If a column was "
            "wrongly taken for that, add --evidence_column none."
        )
    if not sheet.questions:
        raise UsageError(
            f"No question in {path} can be asked. Check that --documents holds their answers, and that those are in "
            f"the column {used['answer']!r}. If they are in another, name it with --answer_column."
        )
    return sheet


def listing(remark: str, lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - _LISTED:,} more"] if len(lines) > _LISTED else []
    return "\n  ".join([f"{remark}:", *lines[:_LISTED], *more])


def usable_passages(library: Library, copies: Sequence[int]) -> Mask:
    return ~np.isin(library.file_of, copies)


def _sorted_out(rows: Sequence[Row], library: Library, most_evidence: int) -> Sheet:
    holders = Holders(library)
    copies = _copies(rows, library, holders, most_evidence)
    usable = usable_passages(library, copies)
    finder = EvidenceFinder(library, usable, most_evidence)
    found, remarks = [], defaultdict(list)
    seen: set[tuple[object, ...]] = set()
    for row in rows:
        if _holds_a_credential(row):
            remarks[_PRIVATE].append(row.where)
            continue
        line = f"{row.where}: {row.question:.100} [{' '.join(' | '.join(row.answers).split()):.60}]"
        answers, same = [answer for answer in row.answers if words_of(answer)], (*words_of(row.question),)
        marks = {(same, "evidence", *row.evidence), *((same, *words_of(answer)) for answer in answers)}
        try:
            if not (answers and same):
                raise Unusable("the question or the answer is empty")
            if marks & seen:
                raise Unusable("the same question stands above")
            holding = holders.of(row.question, answers)
            evidence = finder.places(replace(row, answers=answers), holding)
            barred = int(library.sizes[giveaways(holders, holding, row.question, answers, evidence) & usable].sum())
            if 2 * barred > library.sizes[usable].sum() and holding.sum() > _LISTED:
                raise Unusable(EVERYWHERE.partition(";")[0])
        except Unusable as reason:
            remarks[f"Left out, as {reason}"].append(line)
            continue
        seen |= marks
        found.append(Question([Wording(row.question, answers, evidence)], barred))
        if row.evidence and any(map(can_be_found, answers)) and not holding[evidence[0]].any():
            remarks[_VOUCHED].append(line)
    return Sheet(_with_wordings_joined(found), copies, dict(remarks))


def _holds_a_credential(row: Row) -> bool:
    """An answer is read as the end of its question, which is what shows a password to be one."""
    question = row.question.rstrip("? ")
    lead = f"{question} is " if question.lower().startswith(("what", "which")) else ""
    return any(without_credentials(f"{lead}{answer}").removed for answer in row.answers)


def _copies(rows: Sequence[Row], library: Library, holders: Holders, most_evidence: int) -> list[int]:
    """The files that have several of the questions word for word. But a FAQ is the very place that answers them."""
    repeated = defaultdict(list)
    for row in rows:
        words = words_of(row.question)
        having: list[int] = np.flatnonzero(library.having_all(words)).tolist() if words else []
        for file in {
            library.file_of[n] for n in having[:200] if " ".join(words) in " ".join(words_of(library.text(n)))
        }:
            repeated[int(file)].append(row)
    suspects = [file for file, own in repeated.items() if len(own) >= min(_FEWEST_COPIED, len(rows))]
    if len(suspects) == len(library.names):
        return []
    everywhere = EvidenceFinder(library, usable_passages(library, []), most_evidence)
    elsewhere = EvidenceFinder(library, usable_passages(library, suspects), most_evidence)

    def is_answered_elsewhere(row: Row) -> bool:
        try:
            return bool(row.answers and elsewhere.places(row, holders.of(row.question, row.answers)))
        except Unusable:
            return False

    def is_copy(file: int) -> bool:
        own = repeated[file][:_LISTED]
        named = (scope for row in own for each in row.evidence for scope in everywhere.scopes_named(each.text))
        if any(set(library.file_of[scope]) == {file} for scope in named):
            return False
        return library.names[file].lower().endswith(_SHEETS) or 2 * sum(map(is_answered_elsewhere, own)) >= len(own)

    return sorted(filter(is_copy, suspects))


def _with_wordings_joined(found: Sequence[Question]) -> list[Question]:
    """Rows with the same answer are one question if they share their evidence, or most of their words."""
    joined: list[Question] = []
    by_answer: defaultdict[object, list[int]] = defaultdict(list)
    for question in found:
        (wording,) = question.wordings
        alike = by_answer[(*key_words(plain(wording.answers[0])),)]
        place = next((at for at in alike if any(_are_alike(wording, each) for each in joined[at].wordings)), None)
        if place is None:
            alike.append(len(joined))
            joined.append(question)
        else:
            most = max(question.giveaway_bytes, joined[place].giveaway_bytes)
            joined[place] = Question([*joined[place].wordings, wording], most)
    return joined


def _are_alike(one: Wording, other: Wording) -> bool:
    if not set(one.evidence[0]).isdisjoint(other.evidence[0]):
        return True
    words = Counter([*content_words(one.text), *content_words(other.text)])
    return can_be_found(one.answers[0]) and sum(count == 2 for count in words.values()) >= 0.75 * len(words)
