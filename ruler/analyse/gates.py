"""Checks with three outcomes: shown to hold, shown not to hold, or the samples cannot tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ruler.analyse.bar import Level
from ruler.analyse.intervals import ALPHA, averaged, interval, joint_z, samples_to_settle
from ruler.analyse.length_card import LengthCard, stratum_of
from ruler.analyse.reach import Reach
from ruler.analyse.scorecard import Scorecard
from ruler.analyse.sequential import VERDICT_WORDS
from ruler.core.lengths import nominal, short_length

Outcome = Literal["pass", "fail", "undecided"]
OUTCOMES: tuple[Outcome, ...] = ("fail", "undecided", "pass")  # the worst first
Finding = tuple[Outcome, str]


@dataclass(frozen=True)
class Gate:
    outcome: Outcome
    claim: str
    reasons: Sequence[str]
    summary: str  # what happened, and then the limit
    remarks: Sequence[str] = ()


def settle_advice(samples: int | None) -> str:
    return (
        f"about {samples} samples per task should settle it"
        if samples
        else "no practical number of samples would settle it"
    )


def unless_in_doubt(gate: Gate, cards: Sequence[Scorecard], extremes: Sequence[Gate]) -> Gate:
    """A gate decides nothing on scores that are known to be wrong, or that failed samples could overturn."""
    doubts = [f"{card.model.name} at {each.length}: {each.doubt}" for card in cards for each in card.doubted]
    if any(other.outcome != gate.outcome for other in extremes) and gate.outcome != "undecided":
        doubts.append("it does not hold both with the failed samples as all wrong and as all right")
    if old := [card.model.name for card in cards if card.model.awaits_redo]:
        return Gate("undecided", gate.claim, [], f"The redo of {old[0]} got no reply, so its scores are the old ones.")
    return Gate("undecided", gate.claim, [*doubts, *gate.reasons], "The scores are in doubt.") if doubts else gate


def need_gate(card: Scorecard, need: int) -> Gate:
    """It fails by the rule of a comparison. It passes only if the search has settled every length up to the need."""
    reach, needed = Reach.of(card), short_length(need)
    is_held = reach.holds(need) == "yes" and not unsettled_for(card, need)
    outcome: Outcome = "pass" if is_held else "fail" if reach.holds(need) == "no" else "undecided"
    reasons = [
        f"at {each.length}: "
        + (
            f"avg {each.average:.1f} {VERDICT_WORDS[reach.outcomes[each.length]]}"
            if each.counted
            else "the server refuses it"
        )
        for each in card.lengths
        if each.length in reach.outcomes
    ]
    found = {
        "pass": "The model holds",
        "fail": "The model does not hold",
        "undecided": "It is not shown whether it holds",
    }
    return unless_in_doubt(Gate(outcome, f"the model holds {need}", reasons, f"{found[outcome]} {needed}."), [card], [])


def unsettled_for(card: Scorecard, need: int) -> list[int]:
    """The lengths that a search for the need has begun, and that are not shown to pass."""
    search, outcomes = card.model.searches.get(card.suite.name), Reach.of(card).outcomes
    lengths = sorted(map(int, search.lengths)) if search else []
    last = next((length for length in lengths if nominal(length) >= nominal(need)), need)
    anchored = {each.length for each in card.lengths if each.average is not None and not (each.counted or each.doubt)}
    return [
        length for length in lengths if length <= last and length not in anchored and outcomes.get(length) != "pass"
    ]


def min_effective_gate(card: Scorecard, wanted: int) -> Gate:
    return unless_in_doubt(_reaches(card, wanted), [card], [_reaches(each, wanted) for each in card.extremes])


def _reaches(card: Scorecard, wanted: int) -> Gate:
    outcome, reasons = _evidence_on(card, wanted)
    needed, effective = short_length(wanted), card.effective_length
    found = f"The effective length is {short_length(effective)}" if effective else "No length is shown to pass"
    found = f"It is not shown whether the model holds {needed}" if outcome == "undecided" else found
    return Gate(
        outcome, f"the effective length is at least {wanted}", reasons, f"{found}; the least allowed is {needed}."
    )


def _evidence_on(card: Scorecard, wanted: int) -> tuple[Outcome, list[str]]:
    if not card.lengths:
        return "undecided", [f"there are no results of the suite {card.suite.name}; --suite chooses another"]
    if card.level is None:
        why = "is not clearly above chance" if card.baseline and card.baseline.counted else "has not been run in full"
        return "undecided", [f"there is no bar, as the baseline {why}"]
    tried = [length for length in card.lengths if length.average is not None or length.searched]
    tried = [length for length in tried if not card.is_past_the_cliff(length)]
    if card.search and card.search.finished:  # it only glanced at the lengths that it left open
        tried = [length for length in tried if not (length.searched and length.searched.verdict == "open")]
    longer = [length for length in tried if nominal(length.length) >= nominal(wanted)]
    # A longer length that fails says nothing of the wanted one, so the nearest at or below it must fail too.
    nearest = [length for length in tried if nominal(length.length) <= nominal(wanted)][-1:]
    relevant = {length.length: length for length in [*nearest, *longer]}
    z = joint_z(len(relevant))
    findings = {number: _against_bar(length, card, card.level, z) for number, length in relevant.items()}
    if passed := [findings[length.length][1] for length in longer if findings[length.length][0] == "pass"]:
        return "pass", passed
    reasons = [reason for _, reason in findings.values()]
    if nearest and all(outcome == "fail" for outcome, _ in findings.values()):
        return "fail", reasons
    if all(nominal(length.length) != nominal(wanted) for length in longer):
        reasons.append(f"at {wanted}: there is no score; run that length")
    return "undecided", reasons


def _against_bar(card: LengthCard, model: Scorecard, level: Level, z: float) -> Finding:
    at, baseline = f"at {card.length}", model.baseline
    sure_enough = model.has_all_tasks and card.counted and model.search and model.search.confidence >= 1 - ALPHA
    if card.searched and (sure_enough or card.searched.verdict == "refused"):
        verdict = card.searched.verdict
        if not card.searched.strict:
            advice = f"`ruler search --need {card.length}` goes on with no tolerance"
            return "undecided", f"{at}: the search's verdict is {verdict}, but only within its tolerance; {advice}"
        outcome: Outcome = "pass" if verdict == "pass" else "fail" if verdict in ("fail", "refused") else "undecided"
        return outcome, f"{at}: the search's verdict is {verdict.replace('_', ' ')}"
    if model.is_on_a_sheet and card.counted:
        if card.searched:
            return "undecided", f"{at}: a search judged it with other tasks or less confidence than this gate's"
        outcome = "undecided" if card.passes is None else "pass" if card.passes else "fail"
        found = "is too close to call on these questions" if card.passes is None else VERDICT_WORDS[outcome]
        return outcome, f"{at}: avg {card.average:.1f} against {level.score:.1f} {found}"
    if card.stopped_early:
        if not baseline and (best := _at_best(card, model, z)) < level.score:
            return "fail", f"{at}: avg at most {best:.1f} against {level.score:g}, were the searched tasks perfect"
        reason = "a search stopped early, with other tasks, another bar or less confidence than this gate's"
        return "undecided", f"{at}: {reason}"
    if baseline and baseline.stopped_early:
        return "undecided", f"{at}: a search stopped the baseline early, which biases the bar; run {baseline.length}"
    if not card.strata:
        return "undecided", f"{at}: a summary does not give its number of samples"
    gap = level.gap(card.strata, card.scores)
    bounds, bar = level.bounds(gap, z), round(level.score, 1) if baseline else level.score
    seen = f"{at}: avg {bounds.value:.1f} ({bounds.low:.1f} to {bounds.high:.1f}) against {bar:g}"
    seen += ", with the baseline's error counted in" if baseline else ""
    have, total = len(card.averaged_tasks), len(model.suite.tasks or model.task_set)
    # Under a fixed bar a length can fail even if its missing tasks were perfect. A relative bar would move with them.
    at_best = (bounds.high * have + 100 * (total - have)) / total
    if at_best < level.score and (not baseline or (card.counted and have == total)):
        return "fail", seen
    if have < total or not card.counted:
        return "undecided", f"{seen}, but on only {have} of the {total} tasks; run all of --suite {model.suite.name}"
    if bounds.low >= level.score or (baseline and card.length == baseline.length):
        return "pass", seen
    needed = samples_to_settle(gap, abs(bounds.value - level.score), z)
    return "undecided", f"{seen}; {settle_advice(needed)}"


def _at_best(card: LengthCard, model: Scorecard, z: float) -> float:
    """The highest average that the tasks allow which no search has stopped early."""
    tasks = [card.tasks[name].result for name in card.averaged_tasks]
    strata = [stratum for task in tasks if not task.entry.stopped_early and (stratum := stratum_of(task))]
    total = len(model.suite.tasks or model.task_set)
    return 100 - (100 - interval(averaged(strata), z).high) * len(strata) / total if strata else 100
