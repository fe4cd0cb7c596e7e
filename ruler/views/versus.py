"""A comparison as tables and notes."""

from __future__ import annotations

from collections.abc import Sequence

from ruler.analysis.comparison import LengthChange, TaskChange
from ruler.analysis.effective import nominal
from ruler.analysis.intervals import Stratum, interval
from ruler.analysis.leaderboard import SOURCE
from ruler.analysis.ranking import Comparison, Pair, Standing
from ruler.views.blocks import MISSING, Cell, Row, Table
from ruler.views.findings import notes
from ruler.views.tables import average_cell

_MARKS = {"measured": "", "published": " [published]", "maker": " [maker's own]"}
_FLIPS_SHOWN = 20


def caveats(comparison: Comparison) -> list[str]:
    """What must be read before the numbers."""
    lines = [
        f"Differs in {name}: {before} for {pair.base.model.name}, {after} for {pair.new.model.name}."
        for pair in comparison.pairs
        for name, (before, after) in pair.differences.items()
    ]
    if comparison.narrowed_to:
        lines.append(
            f"The task sets differ, so every average is over the shared tasks: {', '.join(comparison.narrowed_to)}."
        )
    elif len({card.task_set for card in comparison.cards}) > 1:
        lines.append("The models share no official task, so their averages cannot be compared.")
    with_published = len(comparison.standings) > len(comparison.cards)
    lengths = {length.length for card in comparison.cards for length in card.lengths}
    merged = sorted(length for length in lengths if nominal(length) != length)
    if merged:
        lines.append(f"Counted as one length: {', '.join(f'{length} and {nominal(length)}' for length in merged)}.")
    if with_published:
        lines.append(f"Published rows are from {SOURCE}; [maker's own] were reported by the model's maker.")
        lines.append("Every effective length is worked out from the row's scores, by the same rule.")
        unlike = [card.model.name for card in comparison.cards if not card.has_all_tasks or card.own_material]
        lines += [f"Not comparable with published scores: {', '.join(unlike)}."] if unlike else []
    return lines


def ranking_table(comparison: Comparison) -> Table:
    lengths = sorted({length for standing in comparison.standings for length in standing.averages})
    with_claims = any(standing.claimed for standing in comparison.standings)
    rows = []
    for rank, standing in enumerate(comparison.standings, start=1):
        claimed = [Cell(str(standing.claimed or "-"))] if with_claims else []
        cells = [*claimed, _effective_cell(standing), *(_length_cell(standing, length) for length in lengths)]
        rows.append(Row(f"{rank}. {standing.name}{_MARKS[standing.source]}", cells, strong=standing.card is not None))
    header = ["model", *(["claimed"] if with_claims else []), "effective", *map(str, lengths)]
    return Table(f"Ranked by effective length (avg >= {comparison.threshold:g})", header, rows)


def _effective_cell(standing: Standing) -> Cell:
    if standing.effective is None:
        return MISSING
    card = standing.card
    doubts = (
        [
            "screening" if card.is_screening else "",
            "too close" if any(length.too_close for length in card.counted) else "",
        ]
        if card
        else []
    )
    return Cell(f"{'>=' if standing.lower_bound else ''}{standing.effective}", ", ".join(filter(None, doubts)))


def _length_cell(standing: Standing, length: int) -> Cell:
    if length not in standing.averages:
        return MISSING
    if standing.card is None:
        return Cell(f"{standing.averages[length]:.1f}", heat=standing.averages[length])
    return average_cell(standing.card, [card for card in standing.card.counted if nominal(card.length) == length][-1])


def _change_cell(change: float | None, strata: Sequence[Stratum]) -> Cell:
    if change is None:
        return MISSING
    bounds = interval(strata) if strata else None
    return Cell(f"{change:+.1f}", f"{bounds.low:+.1f} to {bounds.high:+.1f}" if bounds else "")


def _task_cell(change: TaskChange | None) -> Cell:
    return _change_cell(change.change, change.strata) if change else MISSING


def _method(change: LengthChange) -> Cell:
    some = any(change.tasks[name].paired for name in change.averaged_tasks)
    return Cell("paired" if change.paired else "mixed" if some else "unpaired") if change.tasks else MISSING


def change_table(pair: Pair, with_tasks: bool) -> Table:
    names = dict.fromkeys(name for change in pair.lengths for name in change.tasks) if with_tasks else {}
    rows = [Row(name, [_task_cell(change.tasks.get(name)) for change in pair.lengths]) for name in names]
    rows.append(Row("average", [_change_cell(change.change, change.strata) for change in pair.lengths], strong=True))
    rows.append(Row("tasks in it", [Cell(str(len(change.averaged_tasks))) for change in pair.lengths]))
    rows.append(Row("interval", list(map(_method, pair.lengths))))
    header = ["task", *(str(change.base.length) for change in pair.lengths)]
    return Table(f"Change from {pair.base.model.name} to {pair.new.model.name}", header, rows)


def flip_lines(pair: Pair) -> list[str]:
    lines = []
    for change in pair.lengths:
        worse = {name: task.worse for name, task in change.tasks.items() if task.worse}
        better = {name: task.better for name, task in change.tasks.items() if task.better}
        for word, flips in (("worse", worse), ("better", better)):
            if flips:
                each = max(2, _FLIPS_SHOWN // len(flips))
                named = [
                    f"{name} {', '.join(map(str, found[:each]))}{' ...' * (len(found) > each)}"
                    for name, found in flips.items()
                ]
                lines.append(
                    f"At {change.base.length}, {sum(map(len, flips.values()))} samples got {word}: {'; '.join(named)}"
                )
    lines += ["`ruler show DIR TASK INDEX` prints a sample, and --format json lists all that flipped."] if lines else []
    if any(not task.paired for change in pair.lengths for task in change.tasks.values()):
        lines.append(
            "Unpaired where the runs did not see the same prompts, or left no replies: those intervals are wider."
        )
    return lines


def model_notes(comparison: Comparison) -> list[str]:
    grouped: dict[str, list[str]] = {}
    for card in comparison.cards:
        for note in notes(card):
            grouped.setdefault(note, []).append(card.model.name)
    everyone = len(comparison.cards)
    return [
        note if len(names) == everyone else f"{', '.join(names)}: {note}"
        for note, names in grouped.items()
        if not note.startswith("To complete it")
    ]
