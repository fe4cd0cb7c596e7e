"""How the models of a comparison differ from its baseline."""

from collections.abc import Sequence
from statistics import fmean

from ruler.analyse.changes import LengthChange, TaskChange, direction
from ruler.analyse.comparison import Comparison, Pair
from ruler.analyse.intervals import Stratum, interval
from ruler.analyse.scorecard import Scorecard
from ruler.core.lengths import nominal, short_length
from ruler.show.answer import listed_lengths
from ruler.show.blocks import MISSING, Cell, Row, Table
from ruler.show.findings import tag

_FLIPS_SHOWN = 20
_MARKS = {1: "better", -1: "worse", 0: ""}


def tasks_tables(comparison: Comparison) -> list[Table]:
    """A gate stops each build at another length, so each has its own."""
    groups = [[pair.base, pair.new] for pair in comparison.pairs] if comparison.is_only_a_gate else [comparison.cards]
    tables = (_tasks_table(comparison, [card for card in cards if card.counted]) for cards in groups)
    return list(filter(None, tables))


def _tasks_table(comparison: Comparison, cards: Sequence[Scorecard]) -> Table | None:
    """Each task's mean over the lengths that all the models have, as a search takes few samples at each."""
    shared = set.intersection(*({nominal(each.length) for each in card.counted} for card in cards)) if cards else set()
    if len(cards) < 2 or not shared:
        return None
    names = dict.fromkeys(name for card in cards for name in card.task_set)
    pairs = {id(pair.new): pair for pair in comparison.pairs if pair.base is cards[0]}

    def mean(card: Scorecard, task: str | None) -> float:
        own = [each for each in card.counted if nominal(each.length) in shared]
        return fmean((each.tasks[task].result.score if task else each.average) or 0 for each in own)

    def cell(card: Scorecard, task: str | None) -> Cell:
        if task and task not in card.task_set:
            return MISSING
        score, pair = mean(card, task), pairs.get(id(card))
        if not (pair and (task in pair.base.task_set if task else set(card.task_set) == set(pair.base.task_set))):
            return Cell(f"{score:.1f}", heat=score)
        changes = [each for each in pair.lengths if nominal(each.base.length) in shared and each.tasks]
        mark = _MARKS[direction(changes, task, among=len(pairs) * (len(names) if task else 1))]
        return Cell(f"{score:.1f}", f"{score - mean(pair.base, task):+.1f}" if mark else "", mark, score)

    rows = [Row(name or "average", [cell(card, name) for card in cards], not name) for name in (*names, None)]
    title = f"Tasks by model{tag(comparison.suite)}, {'averaged over' if len(shared) > 1 else 'at'} "
    return Table(title + listed_lengths(sorted(shared)), ["task", *(card.model.name for card in cards)], rows)


def tasks_legend(comparison: Comparison) -> str:
    base = comparison.cards[0]
    if not base.counted:
        return f"There are no changes to show, as the baseline, {base.model.name}, has no scores."
    return f"A change from {base.model.name} is marked only if it is more than the luck of the samples."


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


def change_table(pair: Pair) -> Table:
    names = dict.fromkeys(name for change in pair.lengths for name in change.tasks)
    rows = [Row(name, [_task_cell(change.tasks.get(name)) for change in pair.lengths]) for name in names]
    rows.append(Row("average", [_change_cell(change.change, change.strata) for change in pair.lengths], strong=True))
    rows.append(Row("tasks in it", [Cell(str(len(change.tasks))) for change in pair.lengths]))
    rows.append(Row("interval", list(map(_method, pair.lengths))))
    header = ["task", *(short_length(change.base.length) for change in pair.lengths)]
    return Table(f"Change from {pair.base.model.name} to {pair.new.model.name}{tag(pair.base.suite)}", header, rows)


def averages_table(pairs: Sequence[Pair]) -> Table:
    """For several models at once. They have one base."""

    def cell(change: LengthChange) -> Cell:
        mark = _MARKS[direction([change], among=len(pairs) * len(pairs[0].lengths))]
        return MISSING if change.change is None else Cell(f"{change.change:+.1f}", flags=mark)

    base, header = pairs[0].base, ["model", *(short_length(change.base.length) for change in pairs[0].lengths)]
    rows = [Row(pair.new.model.name, list(map(cell, pair.lengths))) for pair in pairs]
    return Table(f"Change in the average from {base.model.name}{tag(base.suite)}", header, rows)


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
                at, count = short_length(change.base.length), sum(map(len, flips.values()))
                lines.append(f"At {at}, {count} samples got {word}: {'; '.join(named)}")
    lines += ["`ruler show BASE NEW --failed` shows them side by side."] if lines else []
    if any(not task.paired for change in pair.lengths for task in change.tasks.values()):
        lines.append(
            "Unpaired where the runs did not see the same prompts, or left no replies: those intervals are wider."
        )
    return lines
