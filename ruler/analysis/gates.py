"""Checks with three outcomes: shown to hold, shown not to hold, or the samples cannot tell."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ruler.analysis.comparison import LengthChange
from ruler.analysis.effective import nominal
from ruler.analysis.intervals import ALPHA, interval, samples_to_settle, z_for
from ruler.analysis.scorecard import LengthCard, Scorecard
from ruler.records import OFFICIAL_TASKS

Outcome = Literal["pass", "fail", "undecided"]
Finding = tuple[Outcome, str]


@dataclass(frozen=True)
class Gate:
    outcome: Outcome
    claim: str
    reasons: Sequence[str]


def _z(lengths: int) -> float:
    """For intervals that hold together, at all the lengths, 95% of the time."""
    return z_for(ALPHA / 2 / max(1, lengths))


def settle_advice(samples: int | None) -> str:
    return (
        f"about {samples} samples a task should settle it"
        if samples
        else "no practical number of samples would settle it"
    )


def max_drop_gate(lengths: Sequence[LengthChange], max_drop: float) -> Gate:
    findings = [_drop(change, max_drop, _z(len(lengths))) for change in lengths] or [
        ("undecided", "the base has no scores")
    ]
    outcomes = {outcome for outcome, _ in findings}
    outcome: Outcome = "fail" if "fail" in outcomes else "undecided" if "undecided" in outcomes else "pass"
    reasons = [reason for finding, reason in findings if finding != "pass" or outcome == "pass"]
    return Gate(outcome, f"the average drops by at most {max_drop:g} at every length", reasons)


def _drop(change: LengthChange, max_drop: float, z: float) -> Finding:
    at = f"at {change.base.length}"
    if change.new is None or not change.tasks:
        return "undecided", f"{at}: the new run has no score to compare"
    if not change.strata:
        return "undecided", f"{at}: a summary does not give its number of samples"
    if any(task.entry.stopped_early for card in (change.base, change.new) for task in card.result.scored.values()):
        return "undecided", f"{at}: a search stopped these scores early, which biases a comparison; complete the run"
    bounds = interval(change.strata, z)
    seen = f"{at}: the change is {bounds.value:+.1f} ({bounds.low:+.1f} to {bounds.high:+.1f})"
    # A missing official task could move the average either way; other tasks are not in it.
    lacks_official = any(name in OFFICIAL_TASKS for name in change.missing_tasks)
    if bounds.high < -max_drop and not lacks_official:
        return "fail", seen
    if change.missing_tasks:
        return "undecided", f"{seen}, but the new run lacks {', '.join(change.missing_tasks)}"
    if bounds.low >= -max_drop:
        return "pass", seen
    return "undecided", f"{seen}; {settle_advice(samples_to_settle(change.strata, abs(bounds.value + max_drop), z))}"


def min_effective_gate(card: Scorecard, wanted: int) -> Gate:
    claim = f"the effective length is at least {wanted}"
    tried = [length for length in card.lengths if length.average is not None or length.searched]
    longer = [length for length in tried if nominal(length.length) >= nominal(wanted)]
    # A longer length that fails says nothing of the wanted one, so the nearest at or below it must fail too.
    nearest = [length for length in tried if nominal(length.length) <= nominal(wanted)][-1:]
    relevant = {length.length: length for length in [*nearest, *longer]}
    findings = {number: _against_bar(length, card, _z(len(relevant))) for number, length in relevant.items()}
    if passed := [findings[length.length][1] for length in longer if findings[length.length][0] == "pass"]:
        return Gate("pass", claim, passed)
    reasons = [reason for _, reason in findings.values()]
    if nearest and all(outcome == "fail" for outcome, _ in findings.values()):
        return Gate("fail", claim, reasons)
    if all(nominal(length.length) != nominal(wanted) for length in longer):
        reasons.append(f"at {wanted}: there is no score; run that length")
    return Gate("undecided", claim, reasons)


def _against_bar(card: LengthCard, model: Scorecard, z: float) -> Finding:
    at, threshold = f"at {card.length}", model.threshold
    sure_enough = model.has_all_tasks and model.search and model.search["confidence"] >= 1 - ALPHA
    if card.searched and (sure_enough or card.searched["verdict"] == "refused"):
        verdict = card.searched["verdict"]
        outcome: Outcome = "pass" if verdict == "pass" else "fail" if verdict in ("fail", "refused") else "undecided"
        return outcome, f"{at}: the search's verdict is {verdict.replace('_', ' ')}"
    if any(task.entry.stopped_early for task in card.result.scored.values()):
        return (
            "undecided",
            f"{at}: a search stopped early, with other tasks, another bar or less confidence than this gate's",
        )
    if not card.strata:
        return "undecided", f"{at}: a summary does not give its number of samples"
    bounds = interval(card.strata, z)
    seen = f"{at}: avg {bounds.value:.1f} ({bounds.low:.1f} to {bounds.high:.1f}) against {threshold:g}"
    have, total = len(card.averaged_tasks), len(OFFICIAL_TASKS)
    if (bounds.high * have + 100 * (total - have)) / total < threshold:  # even if the missing tasks were perfect
        return "fail", seen
    if have < total:
        return "undecided", f"{seen}, but on only {have} of the {total} tasks; run --tasks all"
    if bounds.low >= threshold:
        return "pass", seen
    return "undecided", f"{seen}; {settle_advice(samples_to_settle(card.strata, abs(bounds.value - threshold), z))}"
