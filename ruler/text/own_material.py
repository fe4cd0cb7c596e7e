"""A user's own documents and questions."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruler.core.errors import UsageError, suggestion
from ruler.core.files import MEGABYTE, NotText, read_text, well_formed
from ruler.text.corpora import DocumentIndex, Question, QuestionSet

MAX_BYTES = 256 * MEGABYTE
_SUFFIXES = (".txt", ".md", ".jsonl")
_TEXT_KEYS = ("text", "content", "body")
_QUESTION_KEYS = ("question", "answers", "documents", "distractors")


@dataclass(frozen=True)
class Corpus:
    text: str  # whitespace collapsed to single spaces
    skipped: list[str]

    def skipped_note(self) -> str:
        more = f" and {len(self.skipped) - 10} more" if len(self.skipped) > 10 else ""
        return f"Skipped in the haystack: {', '.join(self.skipped[:10])}{more}."


def read_corpus(path: Path) -> Corpus:
    """A file, or a folder's text files in the order of their paths."""
    texts, skipped = [], []
    if path.is_dir():
        files = []
        for file in sorted(path.rglob("*"), key=lambda file: file.parts):
            name = file.relative_to(path)
            if any(part.startswith(".") for part in name.parts) or file.is_dir():
                continue
            if file.is_file() and file.suffix.lower() in _SUFFIXES:
                files.append(file)
            else:
                skipped.append(f"{name} (not a .txt, .md or .jsonl file)")
        if sum(file.stat().st_size for file in files) > MAX_BYTES:
            raise UsageError(f"The text in {path} is past the limit of {MAX_BYTES // MEGABYTE} MB. Use a part of it.")
        for file in files:
            try:
                texts.append(_text_of(file))
            except NotText:
                skipped.append(f"{file.relative_to(path)} (not text)")
            else:
                skipped += [] if texts[-1] else [f"{file.relative_to(path)} (empty)"]
    else:
        texts.append(_text_of(path))
    if not any(texts):
        raise UsageError(f"There is no text in {path}. Give a .txt, .md or .jsonl file, or a folder of them.")
    return Corpus(" ".join(filter(None, texts)), skipped)


def _text_of(file: Path) -> str:
    if file.suffix.lower() != ".jsonl":
        return " ".join(read_text(file, MAX_BYTES).split())
    texts = []
    for where, row in _json_rows(file):
        text = next((row[key] for key in _TEXT_KEYS if key in row), None) if isinstance(row, dict) else row
        if not isinstance(text, str):
            raise UsageError(f'{where}: each line must be an object with a "text" string.')
        texts.append(well_formed(text))
    return " ".join(" ".join(texts).split())


def read_questions(path: Path) -> QuestionSet:
    """JSON lines of `question`, `answers`, `documents` and, if wanted, `distractors`."""
    numbers = DocumentIndex()
    questions = []
    for where, row in _json_rows(path):
        if not isinstance(row, dict):
            raise UsageError(f"{where}: each line must be an object with question, answers and documents.")
        for key in _QUESTION_KEYS[:3]:
            if key not in row:
                near = next((other for other in row if repr(key) in suggestion(other, [key])), None)
                raise UsageError(f"{where}: {key!r} is missing." + (f" Rename {near!r} to it." if near else ""))
        if not isinstance(row["question"], str) or not row["question"].strip():
            raise UsageError(f"{where}: 'question' must be text.")
        answers, gold, others = (_strings(row, key, where) for key in _QUESTION_KEYS[1:])
        gold_numbers = list(dict.fromkeys(numbers[text] for text in gold))
        related = [number for number in dict.fromkeys(numbers[text] for text in others) if number not in gold_numbers]
        questions.append(Question(_plain(row["question"]), answers, gold_numbers, related))
    if not questions:
        raise UsageError(f"{path} has no questions. Write one JSON object a line.")
    return QuestionSet(list(numbers), questions)


def _strings(row: dict[str, Any], key: str, where: str) -> list[str]:
    if key == "distractors" and not row.get(key):
        return []
    items = row[key] if isinstance(row[key], list) else [row[key]]
    # An empty answer would be found in every reply.
    if not items or not all(type(item) in (str, int, float) and _plain(str(item)) for item in items):
        raise UsageError(f"{where}: {key!r} must be a list of texts, none of them empty.")
    return [_plain(str(item)) for item in items]


def _plain(text: str) -> str:
    """A no-break space in an answer would never be found in a reply."""
    return well_formed(text).replace("\xa0", " ").replace("\0", "").strip()


def _json_rows(path: Path) -> Iterator[tuple[str, Any]]:
    text = read_text(path, MAX_BYTES)
    with contextlib.suppress(ValueError, RecursionError):  # else it is read line by line, which finds the fault
        if text.lstrip().startswith("["):
            yield from ((f"{path}, item {number}", row) for number, row in enumerate(json.loads(text), start=1))
            return
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            try:
                yield f"{path}, line {number}", json.loads(line, strict=False)
            except (ValueError, RecursionError) as error:
                raise UsageError(f"{path}, line {number}: not valid JSON. Write one whole object a line.") from error
