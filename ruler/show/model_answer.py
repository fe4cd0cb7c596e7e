"""One model's answer in one suite: how far it holds, or whether it holds the length that is needed."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ruler.analyse.assessment import Assessment
from ruler.analyse.candidate import Candidate
from ruler.analyse.gates import Gate, unsettled_for
from ruler.analyse.length_card import LengthCard
from ruler.analyse.scorecard import Scorecard
from ruler.core.lengths import nominal, short_length
from ruler.cost.spending import dollars
from ruler.show.answer import Answer, facts_at, how_sure, listed_lengths
from ruler.show.blocks import score_text
from ruler.show.findings import advice_on, more_questions, summary_of, why_no_verdict
from ruler.suites.catalog import DEFAULT_SUITE

_GATE_HEADLINES = {"pass": "The gate passes", "fail": "The gate fails", "undecided": "The gate cannot tell"}


def answer_of(model: Assessment, card: Scorecard) -> Answer:
    candidate, gate = Candidate(card), model.gate if card.suite is model.gated else None
    if gate and model.need:
        return _on_the_need(candidate, model.need, gate)
    answer = _on_the_reach(candidate)
    if gate:  # it has its own, strict, confidence
        return replace(answer, headline=_GATE_HEADLINES[gate.outcome], why=gate.summary, sure="", advice=None)
    return answer


def _on_the_reach(candidate: Candidate) -> Answer:
    card, reach, effective = candidate.card, candidate.reach, candidate.card.effective_length
    if effective is None:
        return Answer(f"There is no effective length{_in_suite(card)}: {why_no_verdict(card)}")
    at = reach.held or effective
    how_far = card.suite.headline(summary_of(card)) or f"{_how_far(candidate, effective)}{_in_suite(card)}"
    headline = f"{card.model.name} {how_far}"
    why, sure = _sentence([*_scores(candidate, at), *_costs(candidate, at)]), _sure(candidate, effective)
    if not at:
        return Answer(headline, why, sure)
    length = f"at least {short_length(effective)}" if card.is_lower_bound else short_length(effective)
    facts = facts_at(at, candidate.cost_at(at), candidate.lengths.get(nominal(at)))
    return Answer(headline, why, sure, [("Effective length", length), *facts], advice=advice_on(card))


def _how_far(candidate: Candidate, effective: int) -> str:
    card, reach = candidate.card, candidate.reach
    kind, tokens = "served" if card.claim_is_window else "claimed", f"{short_length(effective)} tokens"
    of_the_claim = f" of the {short_length(card.claimed)} {kind}" if card.claimed else ""
    if not effective:
        found = "fails at the shortest length tested" if card.dips else "reaches the bar at no length tested"
        found = "is not shown either to pass or to fail" if card.counted[0].too_close else found
        return f"{found} ({short_length(card.claimed)} {kind})" if card.claimed else found
    if reach.held < effective:
        shown = f"is shown to hold only {short_length(reach.held)}" if reach.held else "is not shown to hold any length"
        return f"reaches the bar at {tokens}{of_the_claim}, but {shown}"
    if reach.unchecked(effective) or any(each.too_close for each in card.counted if each.length < effective):
        return f"holds at {tokens}{of_the_claim}"
    if nominal(effective) == nominal(card.claimed or 0):
        return f"holds to {tokens}, which is all that is {kind}"
    return f"holds to at least {tokens}{of_the_claim}" if card.is_lower_bound else f"holds to {tokens}{of_the_claim}"


def _on_the_need(candidate: Candidate, need: int, gate: Gate) -> Answer:
    card, reach = candidate.card, candidate.reach
    name, needed = card.model.name, f"{short_length(need)} tokens{_in_suite(card)}"
    at = min((length for length in reach.outcomes if nominal(length) >= nominal(need)), default=need)
    is_strict = all(each.searched.strict for each in card.lengths if each.searched and each.length <= at)
    if gate.outcome == "pass":
        why = _sentence([f"it {_against_the_bar(card, candidate.lengths[nominal(at)])}", *_costs(candidate, at)])
        facts = facts_at(at, candidate.cost_at(at), candidate.lengths[nominal(at)])
        return Answer(f"{name} holds {needed}", why, _sure(candidate, need, is_strict, at), facts)
    if gate.outcome == "fail":
        sure = _sure(candidate, 0, is_strict, at) if any(each.length == reach.fails_at for each in card.counted) else ""
        return Answer(f"{name} does not hold {needed}", _sentence(list(_scores(candidate, reach.held))), sure)
    unsettled = next(iter(unsettled_for(card, need)), need)
    own = candidate.lengths.get(nominal(unsettled))
    if card.model.awaits_redo:
        why = gate.summary
    elif card.doubted or not card.level:
        why = _sentence([why_no_verdict(card)])
    elif own and own.too_close and card.is_on_a_sheet:
        why = f"It {_against_the_bar(card, own)}, which is too close to call; {more_questions(own)}."
    elif own and own.too_close:
        why = f"It {_against_the_bar(card, own)}, which is too close to call without more samples or --tolerance."
    else:
        why = f"The search has no verdict at {short_length(unsettled)}, and the notes above say why."
    return Answer(f"It is not shown whether {name} holds {needed}", why)


def _scores(candidate: Candidate, held: int) -> Iterator[str]:
    """At the length that it holds, and at the first that it does not."""
    card, fails_at = candidate.card, candidate.reach.fails_at
    failing = next((each for each in card.lengths if each.length == fails_at), None)
    scored = [each for each in card.counted if each.length in (held, fails_at)] or card.counted[:1]
    if scored:
        yield f"it {_against_the_bar(card, *scored)}"
    if failing and not failing.counted:
        window = candidate.reach.window
        yield (
            f"its window is {window:,} tokens"
            if window and window < failing.length
            else f"its server refuses {short_length(failing.length)}"
        )
    if card.dips:
        where, longer = listed_lengths(each.length for each in card.dips), short_length(card.past_dip)
        yield f"it has a dip at {where}, as {longer} passes, which often means a fault in serving (try ruler doctor)"


def _against_the_bar(card: Scorecard, *lengths: LengthCard) -> str:
    each = " and ".join(f"{score_text(at.average or 0, card.threshold)} at {short_length(at.length)}" for at in lengths)
    return f"scores {each}, against a bar of {round(card.threshold or 0, 1):g}"


def _costs(candidate: Candidate, length: int) -> list[str]:
    cost = candidate.cost_at(length) if length else None
    return [f"a request at {short_length(length)} costs {dollars(cost)}"] if cost else []


def _sure(candidate: Candidate, longest: int, is_strict: bool = False, up_to: float = math.inf) -> str:
    card, doubts = candidate.card, []
    relevant = [each for each in card.counted if each.length <= up_to and not card.is_past_the_cliff(each)]
    if close := [each.length for each in relevant if each.too_close]:
        first = next(each for each in relevant if each.too_close)
        advice = f" ({more_questions(first)})" if card.is_on_a_sheet else ""
        doubts.append(f"it is too close to call at {listed_lengths(close)}{advice}")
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
