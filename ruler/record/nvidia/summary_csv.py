"""Reads a summary.csv made elsewhere, also after a trip through a spreadsheet."""

import csv
import io
import re
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from statistics import fmean

from ruler.core.errors import UsageError
from ruler.core.files import MEGABYTE, read_text

_LABELS = ("tasks", "score", "nulls")
_SHAPE = "It needs the rows `Tasks,...`, `Score,...` and `Nulls,...`"


@dataclass(frozen=True)
class SummaryEntry:
    score: float | None
    nulls: int | None
    samples: int | None


def read_summary(path: Path) -> dict[str, SummaryEntry]:
    rows = _labelled_rows(path)
    entries = {}
    columns = [
        each for each in zip_longest(rows["tasks"], rows["score"], rows.get("nulls", []), fillvalue="") if any(each)
    ]
    if len(columns) > 1 and _is_mean(columns, path):
        columns.pop()
    for name, score, nulls in columns:
        task = name.lower()
        if not name and score:
            raise UsageError(
                f"{path}: the score {score!r} has no task above it, and is not the mean of the others. Name its "
                "task or remove it. If the scores have decimal commas, save the file with semicolons between the cells."
            )
        if task in entries:
            raise UsageError(f"{path}: the task {name!r} has two columns. Keep one.")
        if name:
            entries[task] = SummaryEntry(_score(score, name, path), *_nulls(nulls, name, path))
    return entries


def is_summary(path: Path) -> bool:
    """Whether this is a RULER summary at all, and not another program's file of that name."""
    try:
        return bool(_labelled_rows(path))
    except UsageError:
        return False


def _is_mean(columns: list[tuple[str, str, str]], path: Path) -> bool:
    """Whether the last column only sums up the others."""
    name, cell, _ = columns[-1]
    if name or not all(task for task, _, _ in columns[:-1]):
        return name.lower() in ("avg", "avg.", "average", "mean", "overall")
    scores = [score for task, cell, _ in columns[:-1] if (score := _score(cell, task, path)) is not None]
    mean = re.fullmatch(r"\d+(?:[.,](\d+))?", cell)
    if not (mean and scores):
        return False
    return abs(float(cell.replace(",", ".")) - fmean(scores)) <= 0.06 + 0.5 / 10.0 ** min(9, len(mean[1] or ""))


def _labelled_rows(path: Path) -> dict[str, list[str]]:
    text = read_text(path, limit=MEGABYTE)
    for delimiter in ",;\t|":
        try:
            table = [
                [_plain(cell) for cell in row]
                for row in csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            ]
        except csv.Error:
            continue
        rows: dict[str, list[str]] = {}
        for row in table:
            column = next((column for column, cell in enumerate(row) if cell.lower() in _LABELS), None)
            if column is not None and any(row[column + 1 :]):
                if rows.setdefault(row[column].lower(), row[column + 1 :]) != row[column + 1 :]:
                    raise UsageError(f"{path} has two different {row[column]} rows. Keep one.")
            elif column is not None:
                rows.setdefault(row[column].lower(), [])
        if rows.get("tasks") and "score" in rows:
            return rows
    raise UsageError(f"{path} is not a RULER summary. {_SHAPE}, with the tasks side by side.")


def _plain(cell: str) -> str:
    return cell.replace("\u200b", "").strip().removeprefix("=").strip("'\"").strip()


def _score(cell: str, task: str, path: Path) -> float | None:
    if cell.lower() in ("", "nan", "n/a", "#n/a", "na", "null", "none", "-"):
        return None
    number = re.fullmatch(r"\+?(\d*[.,]?\d+(?:[eE][+-]?\d+)?)\s*%?", cell)
    score = float(number[1].replace(",", ".")) if number else -1
    if not 0 <= score <= 100:
        raise UsageError(f"{path}: the score of {task} is {cell!r}. It must be a number from 0 to 100.")
    return score


def _nulls(cell: str, task: str, path: Path) -> tuple[int | None, int | None]:
    if not cell:
        return None, None
    share = re.fullmatch(r"(\d+)\s*/\s*(\d+)", cell)
    if not share or int(share[1]) > int(share[2]):
        raise UsageError(
            f"{path}: Nulls of {task} is {cell!r}, not of the form 2/500. A spreadsheet may have made it a date or "
            "a fraction: type it again as text, or empty the cell."
        )
    return int(share[1]), int(share[2]) or None
