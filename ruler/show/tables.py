"""A scorecard as tables."""

import textwrap
from collections.abc import Callable, Iterable, Sequence

from ruler.analyse.breakdown import DEPTH_BINS, WRONG_KINDS, Breakdown, first_breaks
from ruler.analyse.length_card import LengthCard, TaskCard
from ruler.analyse.scorecard import Scorecard
from ruler.core.lengths import short_length
from ruler.cost.spending import Spending, dollars
from ruler.show.blocks import MISSING, Cell, Row, Table, score_text
from ruler.suites.catalog import DEFAULT_SUITE

_STATE_NAMES = {
    "untested": "not tested",
    "not_held": "not held",
    "past_window": "past its window",
    "stopped": "stopped",
    "in_doubt": "in doubt",
    "refused": "refused by the server",
    "not_testable": "not testable",
    "unfinished": "unfinished",
}
_FLAG_NAMES = {
    "n": "empty replies",
    "r": "of those, refused by a content filter",
    "c": "replies cut off",
    "t": "prompts truncated",
    "f": "samples that kept failing, and are in no score",
    "p": "rows that do not fit the window, so the bin is partial",
}


def taints(tasks: list[TaskCard]) -> dict[str, int]:
    breakdowns = [task.breakdown for task in tasks if task.breakdown]
    counts = {
        "n": sum(task.result.nulls or 0 for task in tasks),
        "r": sum(breakdown.refused for breakdown in breakdowns),
        "c": sum(breakdown.cut_off for breakdown in breakdowns),
        "t": sum(breakdown.truncated for breakdown in breakdowns),
        "f": sum(len(task.result.failed) - len(task.result.too_long) for task in tasks),
        "p": sum(len(task.result.too_long) for task in tasks),
    }
    return {flag: count for flag, count in counts.items() if count}


def _flags(tasks: list[TaskCard]) -> str:
    return " ".join(f"{flag}{count}" for flag, count in taints(tasks).items())


def legend(cards: Sequence[Scorecard]) -> str:
    used = taints([task for card in cards for length in card.lengths for task in length.tasks.values()])
    return "; ".join(["In brackets: 95% intervals", *(f"{flag}: {_FLAG_NAMES[flag]}" for flag in used)]) + "."


def state_cell(state: str) -> Cell:
    return Cell(_STATE_NAMES[state], state=state)


def average_cell(card: Scorecard, length: LengthCard) -> Cell:
    if length.average is None:
        return state_cell(length.state)
    spread = f"{length.interval.low:.1f}-{length.interval.high:.1f}" if length.interval else ""
    flags = _flags([length.tasks[name] for name in length.averaged_tasks])
    if length.doubt:
        return Cell(_STATE_NAMES["in_doubt"], f"{length.average:.1f}", flags, state="unfinished")
    if not (length.counted or length.is_partial):
        return Cell("-", f"{length.average:.1f} on {len(length.averaged_tasks)} tasks", flags)
    return Cell(score_text(length.average, card.threshold), spread, flags, length.average)


def _task_cell(task: TaskCard | None) -> Cell:
    if task is None or task.result.score is None:
        return MISSING
    spread = f"{task.interval.low:.0f}-{task.interval.high:.0f}" if task.interval else ""
    return Cell(f"{task.result.score:.1f}", spread, _flags([task]), task.result.score)


def _table(card: Scorecard, title: str, corner: str, rows: list[Row]) -> list[Table]:
    """The table without its empty rows, or nothing if all are."""
    filled = [row for row in rows if any(cell != MISSING for cell in row.cells)]
    return [Table(title, [corner, *(short_length(length.length) for length in card.lengths)], filled)] if filled else []


def _row(card: Scorecard, label: str, cell: Callable[[LengthCard], Cell], strong: bool = False) -> Row:
    return Row(label, [cell(length) for length in card.lengths], strong)


def _task_names(card: Scorecard) -> list[str]:
    names = dict.fromkeys(name for length in card.lengths for name in length.tasks)
    return [name for name in {**card.suite.tasks, **names} if name in names]


def _score_cell(score: float | None) -> Cell:
    return MISSING if score is None else Cell(f"{score:.1f}", heat=score)


def score_tables(card: Scorecard) -> list[Table]:
    suite, rows = card.suite, []
    for name in _task_names(card):
        tasks = [length.tasks.get(name) for length in card.lengths]
        rows.append(Row(name, list(map(_task_cell, tasks))))
        for measure in dict.fromkeys(each for task in tasks if task for each, value in task.measures.items() if value):
            values = [task.measures.get(measure) if task else None for task in tasks]
            rows.append(
                Row(f"  {measure.label}", [MISSING if v is None else Cell(measure.form.format(v)) for v in values])
            )
        if suite.distractor_row:
            rows.append(Row(f"  {suite.distractor_row}", list(map(_distractor_cell, tasks))))
    for category in suite.categories if len(suite.categories) > 1 else ():
        rows.append(Row(f"{category} mean", [_category_cell(card, length, category) for length in card.lengths]))
    rows.append(_row(card, "average", lambda length: average_cell(card, length), strong=True))
    if suite.has_strict_score:
        rows.append(_row(card, "strict average", lambda length: _score_cell(length.strict if length.counted else None)))
    rows.append(_row(card, "samples per task", _samples_cell))
    title = f"Suite {suite.name}. {suite.description} Not in the official average."
    return _table(card, "" if suite is DEFAULT_SUITE else title, "task", rows)


def _category_cell(card: Scorecard, length: LengthCard, category: str) -> Cell:
    """A mean over other tasks than in the next column would not be the same measure, so it is left out."""
    members = {name for name, task in card.suite.tasks.items() if task.category == category}
    alike = members.intersection(card.task_set) == members.intersection(length.averaged_tasks)
    return _score_cell(length.categories.get(category) if alike else None)


def _distractor_cell(task: TaskCard | None) -> Cell:
    return (
        Cell(f"{task.breakdown.named_distractor / len(task.result.replies):.0%}")
        if task and task.breakdown
        else MISSING
    )


def _samples_cell(length: LengthCard) -> Cell:
    counts = sorted({length.tasks[name].result.samples or 0 for name in length.averaged_tasks} - {0})
    return Cell("-".join(map(str, dict.fromkeys(counts[:1] + counts[-1:])))) if counts else MISSING


def _breakdowns(length: LengthCard, category: str | None = None) -> list[Breakdown]:
    return [
        task.breakdown
        for task in length.tasks.values()
        if task.breakdown and category in (None, task.result.entry.category)
    ]


def wrong_answer_tables(card: Scorecard) -> list[Table]:
    counts = [
        {kind: sum(breakdown.wrong[kind] for breakdown in _breakdowns(length)) for kind in WRONG_KINDS}
        for length in card.lengths
    ]
    rows = [
        Row(
            name,
            [
                Cell(str(count[kind])) if _breakdowns(length) else MISSING
                for length, count in zip(card.lengths, counts, strict=True)
            ],
        )
        for kind, name in WRONG_KINDS.items()
        if kind in card.suite.wrong_kinds or any(count[kind] for count in counts)
    ]
    strict = []
    for name in _task_names(card):
        tasks = [length.tasks.get(name) for length in card.lengths]
        scores = [task.breakdown.strict if task and task.breakdown else None for task in tasks]
        if any(
            task and score is not None and score != task.result.score for task, score in zip(tasks, scores, strict=True)
        ):
            strict.append(Row(name, list(map(_score_cell, scores))))
    tables = _table(card, "Wrong answers", "kind", rows) if any(any(count.values()) for count in counts) else []
    return tables + _table(card, "Strict scores, where lower: naming a distractor too is wrong", "task", strict)


def break_tables(card: Scorecard, most: int) -> list[Table]:
    start = card.baseline.length if card.baseline else 0
    lengths = [length.result for length in card.counted if length.length >= start]
    breaks = first_breaks(lengths) if card.suite.repeats_questions else []
    rows = [
        Row(
            textwrap.shorten(reply.query, 90),
            [Cell(short_length(at)), Cell(f"{reply.depths[0]:.0%}") if reply.depths else MISSING],
        )
        for at, reply in breaks[:most]
    ]
    title = "The questions that break first" + (f", {most} of {len(breaks):,}" if len(breaks) > most else "")
    return [Table(title, ["question", "first wrong at", "depth of the evidence"], rows)] if rows else []


def depth_tables(card: Scorecard, bins: int, categories: Iterable[str] | None = None) -> list[Table]:
    width = DEPTH_BINS // bins

    def cell(length: LengthCard, category: str, start: int) -> Cell:
        tenths = [
            tenth for breakdown in _breakdowns(length, category) for tenth in breakdown.by_depth[start : start + width]
        ]
        hits, total = sum(hit for hit, _ in tenths), sum(count for _, count in tenths)
        return Cell(f"{100 * hits / total:.0f}", f"of {total}", heat=100 * hits / total) if total else MISSING

    tables = []
    for category in categories or card.suite.categories:
        rows = [
            Row(f"{10 * start}-{10 * (start + width)}%", [cell(length, category, start) for length in card.lengths])
            for start in range(0, DEPTH_BINS, width)
        ]
        tables += _table(card, f"Accuracy by depth: {card.suite.categories[category]}", "depth", rows)
    return tables


def speed_tables(card: Scorecard) -> list[Table]:
    def row(label: str, figure: Callable[[LengthCard], float | None], form: str = ",.0f") -> Row:
        return _row(card, label, lambda length: Cell(format(value, form)) if (value := figure(length)) else MISSING)

    rows = [
        row("prompt tokens, server's count", lambda length: length.server_tokens),
        row("median latency, s", lambda length: length.speed.median_seconds if length.speed else None, ".2f"),
        row("95th percentile, s", lambda length: length.speed.p95_seconds if length.speed else None, ".2f"),
        row(
            "median time to first token, s",
            lambda each: each.speed.median_first_token_seconds if each.speed else None,
            ".2f",
        ),
        row("input tokens/s", lambda length: length.speed.input_tokens_per_second if length.speed else None),
        row("output tokens/s", lambda length: length.speed.output_tokens_per_second if length.speed else None, ",.1f"),
    ]
    return _table(card, "Speed", "length", rows)


def cost_tables(card: Scorecard) -> list[Table]:
    def row(label: str, text: Callable[[LengthCard, Spending], object]) -> Row:
        texts = [text(length, length.spending) if length.spending.requests else None for length in card.lengths]
        return Row(label, [Cell(each) if isinstance(each, str) else MISSING for each in texts])

    def share(part: int, whole: int) -> str | None:
        return f"{part / whole:.0%}" if part and whole else None

    rows = [
        row("money spent", lambda _, spent: dollars(spent.money) if spent.price else "unknown"),
        row("one request", lambda length, _: length.request_cost is not None and dollars(length.request_cost)),
        row("input tokens", lambda _, spent: f"{spent.input_tokens:,}"),
        row("  from a cache", lambda _, spent: share(spent.cached_tokens, spent.input_tokens)),
        row("  written to a cache", lambda _, spent: share(spent.cache_write_tokens, spent.input_tokens)),
        row("output tokens", lambda _, spent: spent.output_tokens and f"{spent.output_tokens:,}"),
        row("  of reasoning", lambda _, spent: share(spent.reasoning_tokens, spent.output_tokens)),
    ]
    return _table(card, "Cost", "length", rows)


def cost_lines(spending: Spending) -> list[str]:
    """For a model's whole folder."""
    price = [f"Price: {spending.price}."] if spending.price else []
    return [spending.line("Spent in all"), *price] if spending.requests else []
