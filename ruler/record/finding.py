"""Finds the results under a path: in our layout, or in any other in which a folder's name gives the length."""

import os
import re
from itertools import islice
from pathlib import Path

from ruler.core.errors import UsageError
from ruler.core.lengths import MAX_LENGTH, nominal
from ruler.record.layout import BENCHMARK, DEEPEST_SEARCH, DOCTOR, SHARDS, LengthPaths, lengths_in
from ruler.record.nvidia.summary_csv import is_summary, read_summary

_LENGTH_NAME = re.compile(
    r"(?:(?:max_?)?(?:seq|ctx|context|ruler)?[-_]?(?:len|length)?[-_=]?)([1-9]\d{0,8})([km]?)(?:[-_]?tokens)?"
)
_UNITS = {"": 1, "k": 1024, "m": 1024**2}


def find_models(start: Path, shards: bool = False) -> dict[Path, list[LengthPaths]]:
    """The model folders at or under `start`, with their lengths. `start` may also lie inside one, or be a summary."""
    if not start.exists():
        raise UsageError(f"There is no folder {start}. Give a result folder or a model's folder.")
    inside = [start, *start.parents] if BENCHMARK in start.parts else [start.resolve(), *start.resolve().parents]
    for folder in (folder for folder in inside[:3] if folder.parent.name == BENCHMARK):
        if chosen := [paths for paths in lengths_in(folder.parent.parent) if paths.root == folder]:
            return {folder.parent.parent: chosen}
    if start.is_file():
        if not (placed := _placed(start)):
            raise UsageError(
                f"No folder on the path to {start} gives its length. Put it in one named so, such as 4096."
            )
        return {placed[0]: [placed[1]]}
    found = models_under(inside[0].parent if inside[0].name == BENCHMARK else start, shards)
    if not found:
        for summary in filter(_placed, islice(start.rglob("summary.csv"), 100)):
            read_summary(summary)  # which says what is wrong with it
        fix = "It holds shards: join them with `ruler merge`." if not shards and any(start.rglob("*-of-*")) else ""
        raise UsageError(
            f"There are no results under {start}: no <model>/{BENCHMARK}/<length>/pred, and no summary.csv in a folder "
            f"that is named after its length. {fix}".strip()
        )
    return found


def models_under(start: Path, shards: bool = False) -> dict[Path, list[LengthPaths]]:
    found: dict[Path, dict[int, LengthPaths]] = {}
    ours: set[Path] = set()
    for parent, children, files in os.walk(start):
        folder = Path(parent)
        if BENCHMARK in children and (lengths := lengths_in(folder)):
            found[folder] = {paths.length: paths for paths in lengths}
            ours.update(paths.root for paths in lengths)
        summary = folder / "summary.csv"
        has_results = is_summary(summary) if summary.name in files else folder.name == "pred" and bool(files)
        if has_results and (placed := _placed(summary)) and not placed[1].manifest.exists():  # else it was put away
            first = found.setdefault(placed[0], {}).setdefault(placed[1].length, placed[1])
            if first.root != placed[1].root:
                raise UsageError(f"{first.root} and {placed[1].root} are both of length {first.length}. Name one.")
        skipped = {"node_modules", "site-packages", DOCTOR, *([] if shards else [SHARDS])}
        deep = len(folder.relative_to(start).parts) >= DEEPEST_SEARCH + 3
        names = (name for name in children if name not in skipped and name[0] != "." and folder / name not in ours)
        children[:] = [] if deep else sorted(names)
    return {folder: [lengths[length] for length in sorted(lengths)] for folder, lengths in found.items()}


def _placed(summary: Path) -> tuple[Path, LengthPaths] | None:
    """One folder on the path gives the length, and the rest of the path stands for the model."""
    for path in (summary, summary.resolve()):
        root = path.parent.parent if path.parent.name == "pred" else path.parent
        lengths = {folder: length for folder in (root, *root.parents) if (length := _length_named(folder.name))}
        if lengths:  # others may name a number of samples or a training step
            folder = max(lengths, key=lambda each: (each.parent.name == BENCHMARK, nominal(lengths[each]) % 1024 == 0))
            above = folder.parent.parent if folder.parent.name == BENCHMARK else folder.parent
            return above / root.relative_to(folder), LengthPaths(root, lengths[folder], path)
    return None


def _length_named(name: str) -> int | None:
    match = _LENGTH_NAME.fullmatch(name.lower())
    length = int(match[1]) * _UNITS[match[2]] if match else 0
    is_round = length % 64 == 0 or length % 100 == 0  # unlike most years, dates and job numbers
    return length if 256 <= length <= MAX_LENGTH and is_round else None
