"""A comparison as tables and notes."""

from collections.abc import Callable, Iterator, Sequence

from ruler.analyse.comparison import LengthChange, TaskChange
from ruler.analyse.intervals import Stratum, interval
from ruler.analyse.ranking import Comparison, Pair, Standing
from ruler.core.lengths import nominal
from ruler.show.blocks import MISSING, Cell, Row, Table
from ruler.show.commands import COMPLETING
from ruler.show.findings import tag
from ruler.show.notes import notes
from ruler.show.tables import average_cell

_MARKS = {"measured": "", "published": " [published]", "maker": " [maker's own]"}
_FLIPS_SHOWN = 20


def caveats(comparison: Comparison) -> list[str]:
    """What must be read before the numbers."""
    lines = [
        f"Differs in {name}: {before} for {pair.base.model.name}, {after} for {pair.new.model.name}."
        for pair in comparison.pairs
        for name, (before, after) in pair.differences.items()
        if pair.base.lengths and pair.new.lengths
    ]
    if comparison.narrowed_to:
        lines.append(
            f"The task sets differ, so every average is over the shared tasks: {', '.join(comparison.narrowed_to)}."
        )
    elif len({frozenset(card.task_set) for card in comparison.cards if card.task_set}) > 1:
        lines.append("The models share no task, so their averages cannot be compared.")
    if absent := [card.model.name for card in comparison.cards if not card.task_set]:
        lines.append(f"No scores in the suite {comparison.suite.name}: {', '.join(absent)}.")
    lines += _relative_caveats(comparison) if comparison.bar.keep else []
    with_published = len(comparison.standings) > len(comparison.cards)
    lengths = {length.length for card in comparison.cards for length in card.lengths}
    merged = sorted(length for length in lengths if nominal(length) != length)
    if merged:
        lines.append(f"Counted as one length: {', '.join(f'{length} and {nominal(length)}' for length in merged)}.")
    if with_published:
        source = comparison.suite.leaderboard_source
        lines.append(f"Published rows are from {source}; [maker's own] were reported by the model's maker.")
        lines.append("Every effective length is worked out from the row's scores, by the same rule.")
        unlike = [card.model.name for card in comparison.cards if not card.is_comparable]
        lines += [f"Not comparable with published scores: {', '.join(unlike)}."] if unlike else []
    return lines


def _relative_caveats(comparison: Comparison) -> Iterator[str]:
    scored = [each for each in comparison.standings if each.averages]
    lengths = {length for each in scored for length in each.averages}
    if lengths and not comparison.shared_lengths:
        yield "The models share no length, so each is ranked by its mean over its own lengths."
    elif left_out := sorted(lengths.difference(comparison.shared_lengths)):
        lacking = ", ".join(each.name for each in scored if len(each.averages) < len(lengths))
        listed = ", ".join(map(str, left_out))
        yield f"The ranking leaves out {listed}, as these lack a score at some of them: {lacking}."
    if len({nominal(each.baseline[0]) for each in scored if each.baseline}) > 1:
        yield "The baselines differ, so the effective lengths are not on equal terms. Give --baseline_length."


def ranking_table(comparison: Comparison) -> Table:
    lengths = sorted({length for standing in comparison.standings for length in standing.averages})
    columns: dict[str, Callable[[Standing], Cell]] = {"claimed": lambda each: Cell(str(each.claimed or "-"))}
    columns = {**(columns if any(each.claimed for each in comparison.standings) else {}), "effective": _effective_cell}
    bar, suite = comparison.bar, tag(comparison.suite)
    if bar.keep:
        columns = {"mean": _mean_cell, **columns, "baseline": _baseline_cell}
        shared = ", ".join(map(str, comparison.shared_lengths)) or "each model's lengths"
        title = f"Ranked{suite} by the mean score at {shared}. Effective lengths keep {bar.keep:g}% of the baseline."
    else:
        title = f"Ranked{suite} by effective length (avg >= {bar.threshold:g})"
    rows = [
        Row(
            f"{rank}. {each.name}{_MARKS[each.source]}",
            [*(cell(each) for cell in columns.values()), *(_length_cell(each, length) for length in lengths)],
            strong=each.card is not None,
        )
        for rank, each in enumerate(comparison.standings, start=1)
    ]
    return Table(title, ["model", *columns, *map(str, lengths)], rows)


def _mean_cell(standing: Standing) -> Cell:
    return MISSING if standing.mean is None else Cell(f"{standing.mean:.1f}", heat=standing.mean)


def _baseline_cell(standing: Standing) -> Cell:
    return Cell(f"{standing.baseline[1]:.1f}", f"at {standing.baseline[0]}") if standing.baseline else MISSING


def _effective_cell(standing: Standing) -> Cell:
    if standing.effective is None:
        return MISSING
    card = standing.card
    doubts = (
        [
            "screening" if card.is_screening else "",
            "mixed" if card.mixed else "",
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
    some = any(task.paired for task in change.tasks.values())
    return Cell("paired" if change.paired else "mixed" if some else "unpaired") if change.tasks else MISSING


def change_table(pair: Pair, with_tasks: bool) -> Table:
    names = dict.fromkeys(name for change in pair.lengths for name in change.tasks) if with_tasks else {}
    rows = [Row(name, [_task_cell(change.tasks.get(name)) for change in pair.lengths]) for name in names]
    rows.append(Row("average", [_change_cell(change.change, change.strata) for change in pair.lengths], strong=True))
    rows.append(Row("tasks in it", [Cell(str(len(change.tasks))) for change in pair.lengths]))
    rows.append(Row("interval", list(map(_method, pair.lengths))))
    header = ["task", *(str(change.base.length) for change in pair.lengths)]
    return Table(f"Change from {pair.base.model.name} to {pair.new.model.name}{tag(pair.base.suite)}", header, rows)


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
        if not note.startswith(COMPLETING)
    ]
