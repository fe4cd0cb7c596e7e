"""A comparison as tables and notes."""

from collections.abc import Callable, Iterator, Sequence

from ruler.analyse.choice import Offer
from ruler.analyse.comparison import LengthChange, TaskChange, setup_differences
from ruler.analyse.intervals import Stratum, interval
from ruler.analyse.ranking import Comparison, Pair, Standing
from ruler.analyse.scorecard import Scorecard
from ruler.core.lengths import nominal, short_length
from ruler.plan.cost import dollars
from ruler.show.blocks import MISSING, Cell, Row, Table
from ruler.show.commands import COMPLETING
from ruler.show.findings import tag
from ruler.show.notes import notes, queueing_notes, work_in_progress
from ruler.show.tables import average_cell, state_cell, taints

_MARKS = {"measured": "", "published": " [published]", "maker": " [maker's own]"}
_FLIPS_SHOWN = 20
_EXPECTED_DIFFERENCES = ("tokenizer", "margin", "backend", "dtype")
_SET_BY_REASONING = ("answer_prefix", "tokens_to_generate")


def fine_print(comparison: Comparison) -> list[str]:
    """Differences that come with comparing unlike models, and do not change the ranking."""
    return [line for line, is_expected in _differences(comparison) if is_expected]


def _differences(comparison: Comparison) -> Iterator[tuple[str, bool]]:
    """One line for each setting, and whether such a difference is to be expected."""
    cards = [card for card in comparison.cards if card.task_set]
    each_pair = [setup_differences(cards[0], card) for card in cards[1:]]
    for name in dict.fromkeys(name for pair in each_pair for name in pair):
        base = next(pair[name][0] for pair in each_pair if name in pair)
        values = [base, *(pair.get(name, (base, base))[1] for pair in each_pair)]
        users: dict[str, list[str]] = {}
        for value, card in zip(values, cards, strict=True):
            users.setdefault(value, []).append(card.model.name)
        plain = {value for value, card in zip(values, cards, strict=True) if not _reasons(card)}
        is_expected = name in _EXPECTED_DIFFERENCES or (name == "mode" and "completion" not in users)
        each = "; ".join(f"{value} for {', '.join(names)}" for value, names in users.items())
        yield f"Differs in {name}: {each}.", is_expected or (name in _SET_BY_REASONING and len(plain) <= 1)


def _reasons(card: Scorecard) -> bool:
    return any(length.result.manifest.options.get("reasoning") for length in card.lengths)


def caveats(comparison: Comparison) -> list[str]:
    """What could change the ranking, and so must be read before the numbers."""
    lines = [line for line, is_expected in _differences(comparison) if not is_expected]
    for card in comparison.cards:
        lines += [f"{card.model.name}: {note}" for note in (*work_in_progress(card), *queueing_notes(card))]
    lines += _doubtful_replies(comparison)
    if comparison.narrowed_to:
        lines.append(
            f"The task sets differ, so every average is over the shared tasks: {', '.join(comparison.narrowed_to)}."
        )
    elif len({frozenset(card.task_set) for card in comparison.cards if card.task_set}) > 1:
        lines.append("The models share no task, so their averages cannot be compared.")
    if absent := [card.model.name for card in comparison.cards if not (card.task_set or card.model.problem)]:
        lines.append(f"There are no scores{tag(comparison.suite)} for {', '.join(absent)}.")
    if comparison.bar.keep:
        lines += _relative_caveats(comparison)
    elif not comparison.shared_lengths and any(card.counted for card in comparison.cards):
        lines.append("No length was run by all the models, so their scores, prices and speeds cannot be compared.")
    with_published = len(comparison.standings) > len(comparison.cards)
    lengths = {length.length for card in comparison.cards for length in card.lengths}
    if merged := [f"{each:,} and {short_length(nominal(each))}" for each in sorted(lengths) if nominal(each) != each]:
        lines.append(f"Counted as one length: {', '.join(merged)}.")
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
        listed = ", ".join(map(short_length, left_out))
        yield f"The ranking leaves out {listed}, as these lack a score at some of them: {lacking}."
    if len({nominal(each.baseline[0]) for each in scored if each.baseline}) > 1:
        yield "The baselines differ, so the effective lengths are not on equal terms. Give --baseline_length."


def _doubtful_replies(comparison: Comparison) -> list[str]:
    found: dict[str, list[str]] = {}
    for card in comparison.cards:
        tasks = [task for length in card.counted for task in length.tasks.values()]
        flags, samples = taints(tasks), sum(task.result.samples or 0 for task in tasks)
        wrong_and_cut = sum(task.breakdown.wrong["cut_off"] for task in tasks if task.breakdown)
        doubts = {
            "Many wrong answers were cut off, so a higher reply limit may raise the scores of": wrong_and_cut
            > samples / 10,
            "Prompts seem to be truncated for": flags.get("t"),
            "Lengths were run with different settings for": card.mixed,
            "Reasoning was scored as the answer for": any(each.result.with_reasoning for each in card.lengths),
        }
        for doubt in (doubt for doubt, applies in doubts.items() if applies):
            found.setdefault(doubt, []).append(card.model.name)
    return [f"{doubt} {', '.join(names)}." for doubt, names in found.items()]


def ranking_table(comparison: Comparison) -> Table:
    choice, bar, suite = comparison.choice, comparison.bar, tag(comparison.suite)
    offers, at = {id(offer.card): offer for offer in choice.offers}, short_length(choice.compared_at or 0)
    columns: dict[str, Callable[[Standing], Cell]] = {"claimed": _claim_cell, "effective": _effective_cell}
    if bar.keep:
        columns = {"mean": _mean_cell, **columns, "baseline": _baseline_cell}
        shared = ", ".join(map(short_length, comparison.shared_lengths)) or "each model's lengths"
        title = f"Ranked{suite} by the mean score at {shared}. Effective lengths keep {bar.keep:g}% of the baseline."
    else:
        title = f"Ranked{suite} by effective length (avg >= {bar.threshold:g})"
    where = f" at {at}" if choice.compared_at else ""
    header = ["model", *columns, f"price of a request{where}", f"latency{where}", "money spent"]
    rows: list[Row] = []
    tied_ranks: dict[int, int] = {}
    place = 0
    for each in comparison.standings:
        offer = offers.get(id(each.card))
        label = f"{each.name}{_MARKS[each.source]}{' (tied)' if offer and choice.tied_with(offer) else ''}"
        if each.averages and not (offer and offer.is_cut_short):  # else it has no rank yet
            place += 1
            label = f"{tied_ranks.setdefault(offer.tie, place) if offer else place}. {label}"
        rows.append(
            Row(label, [*(cell(each) for cell in columns.values()), *_money_cells(offer)], each.card is not None)
        )
    return Table(title, header, rows)


def lengths_table(comparison: Comparison) -> Table:
    tried = {nominal(length.length) for card in comparison.cards for length in card.lengths}
    lengths = sorted(tried.union(*(standing.averages for standing in comparison.standings)))
    names = {nominal(each.length): each.length for card in comparison.cards for each in card.lengths}
    rows = [
        Row(f"{each.name}{_MARKS[each.source]}", [_length_cell(each, length) for length in lengths])
        for each in comparison.standings
    ]
    header = ["model", *(short_length(names.get(length, length)) for length in lengths)]
    return Table(f"Average score{tag(comparison.suite)} by length", header, rows)


def _money_cells(offer: Offer | None) -> list[Cell]:
    if offer is None or not (spending := offer.card.model.spending).requests:
        return [MISSING] * 3
    unknown = Cell("unknown", state="untested")
    request = MISSING if offer.request_cost is None else Cell(dollars(offer.request_cost))
    latency = MISSING if offer.latency is None else Cell(f"{offer.latency:.2f} s")
    return [request, latency, Cell(dollars(spending.money))] if spending.price else [unknown, latency, unknown]


def _claim_cell(standing: Standing) -> Cell:
    is_window = standing.card is not None and standing.card.claim_is_window
    return Cell(short_length(standing.claimed), "served window" * is_window) if standing.claimed else MISSING


def _mean_cell(standing: Standing) -> Cell:
    return MISSING if standing.mean is None else Cell(f"{standing.mean:.1f}", heat=standing.mean)


def _baseline_cell(standing: Standing) -> Cell:
    return (
        Cell(f"{standing.baseline[1]:.1f}", f"at {short_length(standing.baseline[0])}")
        if standing.baseline
        else MISSING
    )


def _effective_cell(standing: Standing) -> Cell:
    if standing.effective is None:
        return MISSING if standing.averages else Cell("no result", state="unfinished")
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
    return Cell(
        f"{'at least ' * standing.lower_bound}{short_length(standing.effective) if standing.effective else 'none'}",
        ", ".join(filter(None, doubts)),
    )


def _length_cell(standing: Standing, length: int) -> Cell:
    if standing.card is None:
        average = standing.averages.get(length)
        return MISSING if average is None else Cell(f"{average:.1f}", heat=average)
    alike = [card for card in standing.card.lengths if nominal(card.length) == length]
    return average_cell(standing.card, max(alike, key=lambda card: card.counted)) if alike else state_cell("untested")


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
    header = ["task", *(short_length(change.base.length) for change in pair.lengths)]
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
                at, count = short_length(change.base.length), sum(map(len, flips.values()))
                lines.append(f"At {at}, {count} samples got {word}: {'; '.join(named)}")
    lines += ["`ruler show BASE NEW --failed` shows them side by side."] if lines else []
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
        if not note.startswith((*COMPLETING, "A run is still"))
    ]
