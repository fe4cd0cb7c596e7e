"""A comparison as tables and notes."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from ruler.analyse.candidate import Candidate
from ruler.analyse.changes import setup_differences
from ruler.analyse.comparison import Comparison, Standing
from ruler.analyse.ranking import Ranking
from ruler.analyse.scorecard import Scorecard
from ruler.core.lengths import nominal, short_length
from ruler.cost.spending import dollars
from ruler.show import findings
from ruler.show.blocks import MISSING, Cell, Row, Table
from ruler.show.findings import tag
from ruler.show.notes import measuring_notes, queueing_notes, result_notes, work_in_progress
from ruler.show.tables import average_cell, legend, state_cell, taints

_MARKS = {"published": " [published]", "maker": " [maker's own]"}
_EXPECTED_DIFFERENCES = ("tokenizer", "margin", "backend", "dtype")
_SET_BY_REASONING = ("answer_prefix", "tokens_to_generate")


def fine_print(comparison: Comparison) -> list[str]:
    """Differences that come with comparing unlike models, and do not change the ranking."""
    return [line for line, is_expected in _differences(comparison) if is_expected]


def _differences(comparison: Comparison) -> Iterator[tuple[str, bool]]:
    """One line for each setting, and whether such a difference is to be expected."""
    ranked = {id(each.card) for each in comparison.ranking.ranked}
    cards = [card for card in comparison.cards if id(card) in ranked]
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
    manifests = (length.result.manifest for length in card.lengths)
    return any(each.options.get("reasoning") or card.suite.name in each.reasoning_suites for each in manifests)


def caveats(comparison: Comparison) -> list[str]:
    """What could change the ranking, and so must be read before the numbers."""
    lines = [line for line, is_expected in _differences(comparison) if not is_expected]
    for card in comparison.cards:
        lines += [f"{card.model.name}: {note}" for note in (*work_in_progress(card), *queueing_notes(card))]
    lines += _doubtful_replies(comparison)
    if len({each.tasks for each in comparison.ranking.ranked}) > 1:
        lines.append("The task sets differ, so the averages are not alike. Each pair is ranked on the tasks it shares.")
    if comparison.options.left_out:
        names = ", ".join(comparison.options.left_out)
        lines.append(f"Left out, as the config file did not list them: {names}. To compare them, name each folder.")
    if absent := [card.model.name for card in comparison.cards if not (card.lengths or card.model.problem)]:
        lines.append(f"There are no scores{tag(comparison.suite)} for {', '.join(absent)}.")
    if comparison.is_only_a_gate:
        return lines
    if comparison.bar.keep:
        lines += _relative_caveats(comparison)
    if comparison.ranking.ranked and not comparison.ranking.compared_at:
        lines.append("No length was run by all the models, so the table compares no prices or speeds.")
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
    if len({nominal(each.baseline[0]) for each in comparison.standings if each.baseline and each.is_ranked}) > 1:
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
        }
        for doubt in (doubt for doubt, applies in doubts.items() if applies):
            found.setdefault(doubt, []).append(card.model.name)
    return [f"{doubt} {', '.join(names)}." for doubt, names in found.items()]


def ranking_table(comparison: Comparison) -> Table:
    ranking, bar = comparison.ranking, comparison.bar
    columns: dict[str, Callable[[Standing], Cell]] = {"claimed": _claim_cell, "effective": _effective_cell}
    if bar.keep:
        columns["baseline"] = _baseline_cell
    where = f" at {short_length(ranking.compared_at)}" if ranking.compared_at else ""
    header = ["model", *columns, f"price of a request{where}", f"latency{where}", "money spent"]
    groups = {each: group for group in ranking.places for each in group}
    places = {each.candidate: place for place, each in enumerate(comparison.standings, start=1)}
    rows: list[Row] = []
    for place, each in enumerate(comparison.standings, start=1):
        label = _label(each, comparison)
        if each.candidate in groups:
            group = groups[each.candidate]
            label = f"{places[group[0]]}. {label}{' (tied)' if len(group) > 1 else ''}"
        elif each.is_ranked:
            label = f"{place}. {label}"
        cells = [*(cell(each) for cell in columns.values()), *_money_cells(each.candidate, ranking)]
        rows.append(Row(label, cells, each.candidate is not None))
    return Table(f"Ranked{tag(comparison.suite)} by {ranked_by(comparison)}", header, rows)


def ranked_by(comparison: Comparison) -> str:
    bar, need = comparison.bar, comparison.ranking.need
    mark = f"avg >= {bar.threshold:g}" if bar.keep is None else f"keeping {bar.keep:g}% of the better baseline"
    if need:
        return f"whether a model is shown to hold {short_length(need)} ({mark}), then by price"
    return f"the length that a model is shown to hold ({mark}), then by score, then by price"


def lengths_table(comparison: Comparison) -> Table:
    tried = {nominal(length.length) for card in comparison.cards for length in card.lengths}
    lengths = sorted(tried.union(*(standing.averages for standing in comparison.standings)))
    names = {nominal(each.length): each.length for card in comparison.cards for each in card.lengths}
    rows = [
        Row(_label(each, comparison), [_length_cell(each, length, not comparison.is_only_a_gate) for length in lengths])
        for each in comparison.standings
    ]
    header = ["model", *(short_length(names.get(length, length)) for length in lengths)]
    return Table(f"Average score{tag(comparison.suite)} by length", header, rows)


def lengths_legend(comparison: Comparison, table: Table) -> str:
    has_implied = any(cell.state == "not_held" for row in table.rows for cell in row.cells)
    implied = ' A length is "not held" if a shorter one fails, so the search did not pay for it.'
    return legend(comparison.cards) + (implied if has_implied else "")


def _label(standing: Standing, comparison: Comparison) -> str:
    if standing.candidate is None:
        return f"{standing.name}{_MARKS[standing.source]}"
    own, most = len(standing.candidate.tasks), max(len(card.task_set) for card in comparison.cards)
    return f"{standing.name} [{own} of the {most} tasks]" if 0 < own < most else standing.name


def _money_cells(candidate: Candidate | None, ranking: Ranking) -> list[Cell]:
    if candidate is None or not (spending := candidate.card.model.spending).requests:
        return [MISSING] * 3
    length, unknown = ranking.compared_length(candidate), Cell("unknown", state="untested")
    request = Cell(dollars(length.request_cost)) if length and length.request_cost is not None else MISSING
    latency = Cell(f"{length.latency:.2f} s") if length and length.latency is not None else MISSING
    return [request, latency, Cell(dollars(spending.money))] if spending.price else [unknown, latency, unknown]


def _claim_cell(standing: Standing) -> Cell:
    is_window = standing.candidate is not None and standing.candidate.card.claim_is_window
    return Cell(short_length(standing.claimed), "served window" * is_window) if standing.claimed else MISSING


def _baseline_cell(standing: Standing) -> Cell:
    return (
        Cell(f"{standing.baseline[1]:.1f}", f"at {short_length(standing.baseline[0])}")
        if standing.baseline
        else MISSING
    )


def _effective_cell(standing: Standing) -> Cell:
    if standing.effective is None:
        return MISSING if standing.is_ranked else Cell("no result", state="unfinished")
    length = short_length(standing.effective) if standing.effective else "none"
    remarks = _remarks_on(standing.candidate) if standing.candidate else ()
    return Cell(f"at least {length}" if standing.lower_bound else length, ", ".join(remarks))


def _remarks_on(candidate: Candidate) -> Iterator[str]:
    card, reach = candidate.card, candidate.reach
    if card.is_screening:
        yield "screening"
    if card.doubted:
        yield f"in doubt at {short_length(card.doubted[0].length)}"
    if reach.fails_at < (card.effective_length or 0):
        yield f"fails at {short_length(int(reach.fails_at))}"
    elif reach.held < (card.effective_length or 0):
        yield f"shown only to {short_length(reach.held)}" if reach.held else "too close"
    elif any(length.too_close for length in card.counted):
        yield "too close"


def _length_cell(standing: Standing, length: int, is_judged: bool) -> Cell:
    if standing.candidate is None:
        average = standing.averages.get(length)
        return MISSING if average is None else Cell(f"{average:.1f}", heat=average)
    card = standing.candidate.card
    alike = [each for each in card.lengths if nominal(each.length) == length and each.state != "untested"]
    if not alike:
        return _implied_cell(standing.candidate, length, is_judged)
    own = max(alike, key=lambda each: each.counted)
    outcome = standing.candidate.reach.outcomes.get(own.length, "") if own.counted and is_judged else ""
    cell = average_cell(card, own)
    return replace(cell, state=cell.state or outcome)


def _implied_cell(candidate: Candidate, length: int, is_judged: bool) -> Cell:
    """What follows for a length that was not sampled."""
    reach, search = candidate.reach, candidate.card.search
    if nominal(reach.window or length) < length:
        return state_cell("past_window")
    if search and is_judged and reach.fails_at < length:
        return state_cell("not_held")
    return state_cell("stopped" if candidate.card.model.problem or candidate.is_paused else "untested")


def gate_lines(comparison: Comparison) -> list[str]:
    is_duel = len(comparison.pairs) == 1
    each = (
        findings.gate_lines(gate, comparison.suite, "" if is_duel else pair.new.model.name)
        for pair, gate in comparison.gated
    )
    return [line for lines in each for line in lines]


def model_notes(comparison: Comparison) -> list[str]:
    grouped: dict[str, list[str]] = {}
    for card in comparison.cards:
        for note in measuring_notes(card) if comparison.is_only_a_gate else result_notes(card):
            grouped.setdefault(note, []).append(card.model.name)
    everyone = len(comparison.cards)
    return [note if len(names) == everyone else f"{', '.join(names)}: {note}" for note, names in grouped.items()]
