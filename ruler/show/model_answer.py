"""One model's answer in one suite: how far it holds, or whether it holds the length that is needed."""

from collections.abc import Iterator
from dataclasses import replace

from ruler.analyse.assessment import Assessment
from ruler.analyse.candidate import Candidate
from ruler.analyse.length_card import LengthCard
from ruler.analyse.scorecard import Scorecard
from ruler.core.lengths import nominal, short_length
from ruler.cost.spending import dollars
from ruler.show.answer import Answer, facts_at, how_sure, listed_lengths
from ruler.show.blocks import score_text
from ruler.show.findings import why_no_verdict
from ruler.suites.catalog import DEFAULT_SUITE

_GATE_HEADLINES = {"pass": "The gate passes", "fail": "The gate fails", "undecided": "The gate cannot tell"}


def answer_of(model: Assessment, card: Scorecard) -> Answer:
    candidate, gate = Candidate(card), model.gate if card.suite is model.gated else None
    if gate and model.need:
        return _on_the_need(candidate, model.need, gate.outcome)
    answer = _on_the_reach(candidate)
    if gate:  # it has its own, strict, confidence
        return replace(answer, headline=_GATE_HEADLINES[gate.outcome], why=gate.summary, sure="")
    return answer


def _on_the_reach(candidate: Candidate) -> Answer:
    card, reach, effective = candidate.card, candidate.reach, candidate.card.effective_length
    if effective is None:
        return Answer(f"There is no effective length{_in_suite(card)}: {why_no_verdict(card)}")
    given = f"{short_length(card.claimed or 0)} {'served' if card.claim_is_window else 'claimed'}"
    tokens = f"{short_length(effective)} tokens{f' of the {given}' * bool(card.claimed)}"
    if not effective:
        found = f"reaches the bar at no length tested{f' ({given})' * bool(card.claimed)}"
        found = f"fails at the shortest length tested{f' ({given})' * bool(card.claimed)}" if card.dips else found
    elif reach.held < effective:
        shown = f"is shown to hold only {short_length(reach.held)}" if reach.held else "is not shown to hold any length"
        found = f"reaches the bar at {tokens}, but {shown}"
    elif reach.unchecked(effective):
        found = f"holds at {tokens}"
    elif card.claimed and nominal(effective) == nominal(card.claimed):
        found = f"holds to {short_length(effective)} tokens, which is all that is {given.split()[-1]}"
    else:
        found = f"holds to {'at least ' * card.is_lower_bound}{tokens}"
    at = reach.held or effective
    facts = facts_at(at, candidate.cost_at(at), candidate.lengths.get(nominal(at))) if at else []
    why = _sentence([*_scores(candidate, at), *_costs(candidate, at)])
    facts = (
        [("Effective length", f"{'at least ' * card.is_lower_bound}{short_length(effective)}"), *facts] if at else []
    )
    return Answer(f"{card.model.name} {found}{_in_suite(card)}", why, _sure(candidate, effective), facts)


def _on_the_need(candidate: Candidate, need: int, outcome: str) -> Answer:
    card, reach = candidate.card, candidate.reach
    name, needed = card.model.name, f"{short_length(need)} tokens{_in_suite(card)}"
    is_strict = all(each.searched.strict for each in card.lengths if each.searched and each.length <= nominal(need))
    if outcome == "pass":
        at = min(length for length in reach.outcomes if nominal(length) >= nominal(need))
        why = _sentence([f"it {_against_the_bar(card, candidate.lengths[nominal(at)])}", *_costs(candidate, at)])
        facts = facts_at(at, candidate.cost_at(at), candidate.lengths[nominal(at)])
        return Answer(f"{name} holds {needed}", why, _sure(candidate, need, is_strict), facts)
    if outcome == "fail":
        sure = _sure(candidate, 0, is_strict) if any(each.length == reach.fails_at for each in card.counted) else ""
        return Answer(f"{name} does not hold {needed}", _sentence(list(_scores(candidate, reach.held))), sure)
    own = candidate.lengths.get(nominal(need))
    if card.doubted or not card.level:
        why = why_no_verdict(card)
    elif own and own.too_close:
        why = (
            f"it {_against_the_bar(card, own)}, which is too close to call; --tolerance 1 or more samples may settle it"
        )
    else:
        why = f"the search has no verdict at {short_length(need)}, and the notes above say why"
    return Answer(f"It is not shown whether {name} holds {needed}", _sentence([why]))


def _scores(candidate: Candidate, held: int) -> Iterator[str]:
    """At the length that it holds, and at the first that it does not."""
    card, fails_at = candidate.card, candidate.reach.fails_at
    failing = next((each for each in card.lengths if each.length == fails_at), None)
    scored = [each for each in card.counted if each.length in (held, fails_at)]
    if scored:
        each = " and ".join(
            f"{score_text(at.average or 0, card.threshold)} at {short_length(at.length)}" for at in scored
        )
        yield f"it scores {each}, against a bar of {round(card.threshold or 0, 1):g}"
    if failing and not failing.counted:
        window = candidate.reach.window
        yield (
            f"its window is {window:,} tokens"
            if window and window < failing.length
            else f"its server refuses {short_length(failing.length)}"
        )
    if card.dips:
        passing = [each.length for each in card.counted if each.passes and each.length > card.dips[0].length]
        yield (
            f"{listed_lengths(each.length for each in card.dips)} is a dip, as {short_length(passing[0])} passes, "
            "which often means a fault in serving"
        )


def _against_the_bar(card: Scorecard, length: LengthCard) -> str:
    score = score_text(length.average or 0, card.threshold)
    return f"scores {score} at {short_length(length.length)}, against a bar of {round(card.threshold or 0, 1):g}"


def _costs(candidate: Candidate, length: int) -> list[str]:
    cost = candidate.cost_at(length) if length else None
    return [f"a request at {short_length(length)} costs {dollars(cost)}"] if cost else []


def _sure(candidate: Candidate, longest: int, is_strict: bool = False) -> str:
    card, doubts = candidate.card, []
    if close := [length.length for length in card.counted if length.too_close and not card.is_past_the_cliff(length)]:
        doubts.append(f"it is too close to call at {listed_lengths(close)}")
    if longest and (unchecked := candidate.reach.unchecked(longest)):
        doubts.append(f"it was not checked at {listed_lengths(unchecked)}")
    if candidate.is_cut_short:
        doubts.append("the job is unfinished, so it may hold more")
    return how_sure([card], doubts, is_strict)


def _sentence(clauses: list[str]) -> str:
    text = "; ".join(clauses)
    return text and f"{text[0].upper()}{text[1:]}."


def _in_suite(card: Scorecard) -> str:
    return "" if card.suite is DEFAULT_SUITE else f" in the suite {card.suite.name}"
