"""A comparison's verdict in plain sentences, for a reader who has never heard of the benchmark."""

from collections.abc import Iterable, Iterator

from ruler.analyse.candidate import Candidate
from ruler.analyse.comparison import Comparison
from ruler.analyse.ranking import Ranking, is_cheaper
from ruler.core.lengths import nominal, short_length
from ruler.cost.spending import dollars
from ruler.show.answer import Answer, Fact, facts_at, how_sure, listed, listed_lengths, points
from ruler.show.findings import advice_on, more_questions

_WORDS_PER_TOKEN = 0.75
_OUTCOMES = {"pass": "passes", "fail": "fails", "undecided": "is undecided"}


def answer_of(comparison: Comparison) -> Answer:
    ranking = comparison.ranking
    if comparison.gate:
        return _on_the_gate(comparison)
    why, *more = [*(_on_need(ranking, ranking.need) if ranking.need else _on_the_leader(ranking))] or [""]
    more += _on_gaps(ranking)
    facts, stopped = _facts(ranking), list(_on_the_unfinished(ranking))
    advice = advice_on(ranking.leader.card) if ranking.leader and facts and not ranking.need else None
    return Answer(_headline(ranking), why, _sure(ranking), facts, stopped, more, advice)


def _on_the_gate(comparison: Comparison) -> Answer:
    (worst, gate), search = comparison.gated[0], comparison.options.paired
    base, alike = worst.base.model.name, [pair for pair, each in comparison.gated if each.outcome == gate.outcome]
    names, verb = listed(pair.new.model.name for pair in alike), "is" if len(alike) == 1 else "are"
    headline = {
        "pass": f"{names} {verb} as good as {base}, within the limit",
        "fail": f"{names} {verb} worse than {base}",
        "undecided": f"It is not shown whether {names} {verb} as good as {base}",
    }[gate.outcome]
    level = search.confidence if search else 0.95
    confidence = f"{100 * level:g}%"
    lengths = search.lengths if search else [change.base.length for change in worst.lengths]
    sure = {
        "pass": f"With {confidence} confidence, no drop at {listed_lengths(lengths)} is larger than its limit.",
        "fail": f"A build that is within the limit would fail in at most {100 * (1 - level):g}% of runs.",
        "undecided": "",
    }[gate.outcome]
    stopped = [f"{card.model.name} stopped. {card.model.problem}" for card in comparison.cards if card.model.problem]
    others = [f"{pair.new.model.name} {_OUTCOMES[each.outcome]}. {each.summary}" for pair, each in comparison.gated[1:]]
    labels = {"max_drop": "Limit for the average", "max_task_drop": "Limit for each task"}
    facts = [(labels[name], points(limit)) for name, limit in comparison.options.limits.given.items()]
    why = f"{worst.new.model.name}: {gate.summary}" if len(alike) > 1 else gate.summary
    return Answer(headline, why, sure, [*facts, ("Confidence", confidence)], stopped, [*gate.remarks, *others])


def _headline(ranking: Ranking) -> str:
    leader = ranking.leader
    if ranking.need:
        needed = f"{short_length(ranking.need)} tokens"
        if ranking.tested_harder:
            return f"There is no clear choice for {needed}"
        return f"For {needed}, choose {leader.name}" if leader else f"No model is shown to hold {needed}"
    if not ranking.ranked:
        return "There are no results yet"
    if not any(each.reach.held for each in ranking.ranked):
        return "No model is shown to hold any length tested"
    if leader is None or ranking.challengers:
        return "There is no clear choice"
    if len(ranking.candidates) == 1:
        return f"{leader.name} makes good use of {_reach(leader)}"
    tied = ranking.places[0]
    if not all(is_cheaper(leader, other) for other in tied[1:]):
        return f"{_names(tied)} are tied"
    return f"{leader.name} leads so far" if ranking.is_provisional else f"Choose {leader.name}"


def _on_the_leader(ranking: Ranking) -> Iterator[str]:
    """The first sentence is the reason for the headline."""
    if not ranking.ranked:
        return
    first = ranking.ranked[0]
    if ranking.leader is None:
        if first.card.effective_length:
            yield f"{first.name} stands first, but is not shown to hold any length. More samples may show it."
        return
    held = first.reach.held
    for other in ranking.challengers:
        yield _challenge(ranking, first, other)
    words = float(f"{_WORDS_PER_TOKEN * held:.2g}")
    yield f"{first.name} makes good use of {_reach(first)} (about {words:,.0f} words){_against_the_next(ranking)}."
    yield from _on_cheaper_models(ranking, first)
    if further := [other for other in ranking.ranked[1:] if nominal(other.reach.held) > nominal(held)]:
        other = max(further, key=lambda each: each.reach.held)
        if other not in ranking.challengers:
            yield f"{other.name} keeps its own score up to {short_length(other.reach.held)}, but that score is lower."


def _against_the_next(ranking: Ranking) -> str:
    first, *tied = ranking.places[0]
    held, price = first.reach.held, _price(first, first.reach.held)
    if tied and all(is_cheaper(first, other) for other in tied):
        return (
            f", is tied with {_names(tied)}, and costs less: {price} for a request of that length, against "
            f"{_price(tied[0], held)} for {tied[0].name}"
        )
    if tied:
        return f", as does {_names(tied)}; the samples do not show one to be better, and none is known to be cheapest"
    cost = "" if first.cost_at(held) is None else f", and a request of that length costs {price}"
    second = next(iter(ranking.ranked[1:]), None)
    if not second or ranking.challengers:
        return cost
    if nominal(second.reach.held) < nominal(held):
        return f", against {short_length(second.reach.held) if second.reach.held else 'none'} for {second.name}{cost}"
    return f", does better than {second.name}{_elsewhere(first, second, held)}{cost}"


def _elsewhere(better: Candidate, other: Candidate, length: int) -> str:
    """Words to add if its lead does not show at the length that the sentence is about."""
    own, theirs = (each.lengths.get(nominal(length)) for each in (better, other))
    return " at other lengths" if own and theirs and (own.average or 0) <= (theirs.average or 0) else ""


def _challenge(ranking: Ranking, first: Candidate, other: Candidate) -> str:
    outcome = ranking.outcome(first, other)
    if outcome.nothing_shared:
        return f"{first.name} and {other.name} cannot be compared, as they share no task or no length."
    if outcome.loser_scores_higher:
        return (
            f"{other.name} scores higher, but is not yet shown to hold {short_length(first.reach.held)}. "
            "More samples at that length would settle it."
        )
    return f"{other.name} does better than {first.name} on the tasks and lengths that the two share."


def _on_cheaper_models(ranking: Ranking, first: Candidate) -> Iterator[str]:
    """The cheapest of those that cost less and hold the most, under the leader's bar."""
    held = {
        other: min(other.reach_on(other.tasks, other.bar_from(first, other.tasks)).held, first.reach.held)
        for other in ranking.ranked[1:]
        if other.tasks == first.tasks
    }
    cheaper = [other for other, length in held.items() if length and is_cheaper(other, first, length)]
    if not cheaper:
        return
    other = min(cheaper, key=lambda each: (-nominal(held[each]), each.cost_at(held[each])))
    length = held[other]
    prices = f"{_price(other, length)} for a request of that length, against {_price(first, length)}"
    if nominal(length) == nominal(first.reach.held):
        lower = f"with lower scores{_elsewhere(first, other, length)}"
        yield f"{other.name} holds {short_length(length)} too, {lower}, and costs less: {prices}."
    else:
        yield f"If {short_length(length)} tokens are enough, {other.name} costs less: {prices}."


def _on_need(ranking: Ranking, need: int) -> Iterator[str]:
    needed, holding = short_length(need), ranking.holding
    for other in ranking.tested_harder:
        missing, first = ", ".join(sorted(other.tasks - holding[0].tasks)), holding[0].name
        yield f"{other.name} holds {needed} too on the tasks that {first} ran. Run {first} on {missing} as well."
    if len(holding) == 1:
        cost = holding[0].cost_at(need)
        price = "its price is unknown" if cost is None else f"a request of that length costs {dollars(cost)}"
        yield f"Only {holding[0].name} is shown to hold {needed}, and {price}."
    elif holding:
        prices = listed(f"{each.name} ({_price(each, need)})" for each in holding)
        is_cheapest = all(is_cheaper(holding[0], other, need) for other in holding[1:])
        why = "costs the least" if is_cheapest else "stands first, as no other is known to cost less"
        yield f"{len(holding)} models hold {needed}, and {holding[0].name} {why}: {prices} for one such request."
    elif ranking.ranked and (best := max(ranking.ranked, key=lambda each: each.reach.held)).reach.held:
        yield f"{best.name} comes nearest, and is shown to hold {short_length(best.reach.held)}."
    if better := [each for each in holding[1:] if ranking.outcome(holding[0], each).winner is each]:
        yield f"Better than {holding[0].name}, and dearer: {_names(better)}."
    labels = {"too_close": "Too close to call", "untested": "Not shown either way", "no": "Not good enough"}
    for holds, label in labels.items():
        if group := [each for each in ranking.ranked if ranking.holds[each] == holds]:
            yield f"{label} at {needed}: {_names(group)}."
    if ranking.common_bar is not None:
        yield f"A model that scores less on short texts is held to the best one's pass mark, {ranking.common_bar:.1f}."


def _on_gaps(ranking: Ranking) -> Iterator[str]:
    for each in ranking.ranked:
        if dips := each.card.dips:
            where, longer = listed_lengths(length.length for length in dips), short_length(each.card.past_dip)
            yield f"{each.name} has a dip: it fails at {where}, although it passes at {longer}."
    if any(each.card.dips for each in ranking.ranked):
        yield "A dip often means a fault in serving, which ruler doctor looks for."
    if (leader := ranking.leader) and (unchecked := leader.reach.unchecked(ranking.need or leader.reach.held)):
        yield f"{leader.name} was not checked at {listed_lengths(unchecked)}."


def _facts(ranking: Ranking) -> list[Fact]:
    if not (leader := ranking.leader) or ranking.tested_harder or (ranking.challengers and not ranking.need):
        return []
    at = ranking.need or leader.reach.held
    holds = ("Holds", f"{short_length(at)} tokens" if ranking.need else _reach(leader))
    return [holds, *facts_at(at, leader.cost_at(at), leader.lengths.get(nominal(at)))]


def _on_the_unfinished(ranking: Ranking) -> Iterator[str]:
    for candidate in ranking.candidates:
        model, held = candidate.card.model, candidate.reach.held
        why = "ran out of money" if candidate.is_capped else "was stopped"
        why = "is still running" if model.is_being_written else why
        if doubted := candidate.card.doubted:
            lengths = ", ".join(short_length(each.length) for each in doubted)
            yield f"{candidate.name} has no verdict at {lengths}, as {doubted[0].doubt}"
            if not (model.problem or candidate.is_unfinished):
                continue
        if model.problem:
            yield f"{candidate.name} {'is unfinished' if candidate.is_ranked else 'has no result'}. {model.problem}"
        elif ranking.need and not candidate.is_ranked and ranking.holds[candidate] == "no" and candidate.reach.window:
            window = f"its window is {candidate.reach.window:,} tokens"
            yield f"{candidate.name} cannot hold {short_length(ranking.need)}: {window}."
        elif not candidate.is_ranked and candidate.card.lengths:
            yield f"{candidate.name} has no result: {_why_no_result(candidate, why)}."
        elif candidate.is_cut_short and held:
            yield f"{candidate.name} {why} after {short_length(held)}, which it holds. It may hold more."
        elif candidate.is_unfinished:
            yield f"{candidate.name} {why} before its job was finished."


def _why_no_result(candidate: Candidate, why_stopped: str) -> str:
    if candidate.got_only_its_baseline:
        return "it has no score beyond its baseline"
    if not candidate.is_paused and all(each.state in ("refused", "not_testable") for each in candidate.card.lengths):
        return "its server takes none of the lengths"
    return f"it {why_stopped} before any length had all its tasks"


def _sure(ranking: Ranking) -> str:
    close = [each for each in ranking.ranked if any(length.too_close for length in each.card.counted)]
    doubts = [f"a length is too close to call for {_names(close)}"] if close else []
    if close and close[0].card.is_on_a_sheet:
        shortest = next(length for length in close[0].card.counted if length.too_close)
        doubts[0] += f" (at {short_length(shortest.length)}, {more_questions(shortest)})"
    return how_sure([each.card for each in ranking.ranked], doubts) if ranking.ranked else ""


def _price(candidate: Candidate, length: int) -> str:
    cost = candidate.cost_at(length)
    return "price unknown" if cost is None else dollars(cost)


def _reach(candidate: Candidate) -> str:
    reach, card = candidate.reach, candidate.card
    is_a_range = card.is_on_a_sheet and any(each.too_close and each.length > reach.held for each in card.counted)
    may_hold_more = (card.is_lower_bound or is_a_range) and reach.held == card.effective_length
    return f"{'at least ' if may_hold_more else ''}{short_length(reach.held)} tokens"


def _names(candidates: Iterable[Candidate]) -> str:
    return listed(each.name for each in candidates)
