"""The gate on a new build: whether its scores have dropped from the baseline's by more than a limit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ruler.analyse.changes import LengthChange, looks_at
from ruler.analyse.drop_plan import DropPlan
from ruler.analyse.gates import OUTCOMES, Gate, Outcome, settle_advice
from ruler.analyse.intervals import Interval, interval, joint_z, samples_to_settle
from ruler.analyse.scorecard import Scorecard
from ruler.analyse.sequential import LengthTest
from ruler.core.lengths import short_length
from ruler.record.comparison_file import Limits

_FLOOR = 10  # a baseline under this score has next to nothing to lose


@dataclass(frozen=True)
class _Drop:
    outcome: Outcome
    reason: str
    what: str = ""  # the average, or a task
    length: int = 0
    bounds: Interval | None = None  # None where there is nothing to measure

    def __str__(self) -> str:
        if not self.bounds:
            return f"{self.reason[0].upper()}{self.reason[1:]}"
        change, at = self.bounds.value, f"at {short_length(self.length)}"
        moved = (
            f"{'fell' if change < 0 else 'rose'} by {abs(change):.1f} points" if round(change, 1) else "did not move"
        )
        doubt = f", and may have fallen by as much as {-self.bounds.low:.1f}" if self.outcome == "undecided" else ""
        return f"{self.what} {moved} {at}{doubt}"


def drop_gate(lengths: Sequence[LengthChange], limits: Limits) -> Gate:
    """For runs. Each limit is tested over all its lengths, or all its tasks and lengths, together."""

    def drop(change: LengthChange, task: str | None, limit: float | None, z: float) -> _Drop:
        if change.tasks and change.is_searched:
            return _Drop(
                "undecided",
                f"{_at(change.base.length, task)}: a search stopped these scores early, which biases a comparison; "
                "complete the run, or use `ruler search --config` with the limit",
            )
        return _drop(change, task, limit or 0, z)

    cells = [(change, name) for change in lengths for name in change.base.result.scored]
    averages = [drop(change, None, limits.max_drop, joint_z(len(lengths))) for change in lengths]
    tasks = [drop(change, name, limits.max_task_drop, joint_z(len(cells))) for change, name in cells]
    return _gate(averages, tasks, limits, lengths)


def searched_drop_gate(plan: DropPlan, lengths: Sequence[LengthChange], base: Scorecard, new: Scorecard) -> Gate:
    """For a search, whose own tests decide. After a fail, it leaves the others unfinished."""
    searched = [change for change in lengths if change.base.length in plan.tests]
    averages: list[_Drop] = []
    tasks: list[_Drop] = []
    for change in searched:
        for task, test in plan.tests[change.base.length].items():
            if test.samples and (test.verdict or not plan.has_failed):
                (tasks if task else averages).append(_searched_drop(test, change, task))
    step = plan.next_round()
    for drops in (averages, tasks):
        if step:
            drops.append(_unfinished(step[0], base, new))
        elif not drops:
            drops.append(_Drop("undecided", "the search stopped before its other limit was settled"))
    return _gate(averages, tasks, plan.limits, searched)


def _searched_drop(test: LengthTest, change: LengthChange, task: str | None) -> _Drop:
    outcome: Outcome = test.verdict if test.verdict in ("pass", "fail") else "undecided"
    bounds, length = interval(change.strata_of(task)), change.base.length
    seen = f"{_at(length, task)}: the change is {bounds.value:+.1f} after {test.samples:,} pairs of samples"
    ends = {
        "pass": "which rules out a drop past the limit",
        "fail": "which shows a drop past the limit",
        "too_close": "and those are all that the search may take",
        None: "and the search is unfinished",
    }
    if outcome == "undecided" and (failed := change.base.failed + (change.new.failed if change.new else 0)):
        return _Drop(outcome, f"{seen}, but {failed:,} samples kept failing, and could hide a drop")
    return _Drop(outcome, f"{seen}, {ends[test.verdict]}", task or "The average", length, bounds)


def _unfinished(length: int, base: Scorecard, new: Scorecard) -> _Drop:
    for card in (new, base):
        manifest = next((each.result.manifest for each in card.lengths if each.length == length), None)
        if not (manifest and manifest.given_up):
            continue
        why = manifest.given_up.partition(". ")[0].rstrip(".")  # without the advice
        # A refusal that is not the build's own fault, such as a rate limit, is a problem of its job.
        if card is new and manifest.given_up_as == "refused" and not card.model.problem:
            return _Drop("fail", f"at {length}: the new build does not take this length: {why}")
        return _Drop("undecided", f"at {length}: {card.model.name} stopped, as {why}")
    return _Drop("undecided", f"at {length}: the search is unfinished")


def _gate(averages: Sequence[_Drop], tasks: Sequence[_Drop], limits: Limits, lengths: Sequence[LengthChange]) -> Gate:
    kinds = [(averages, limits.max_drop, "the average drops"), (tasks, limits.max_task_drop, "each task drops")]
    gates = [_gate_on(drops, limit, subject) for drops, limit, subject in kinds if limit is not None]
    gates.sort(key=lambda gate: OUTCOMES.index(gate.outcome))
    worst = [gate for gate in gates if gate.outcome == gates[0].outcome]
    return replace(
        gates[0],
        claim=" and ".join(sorted((gate.claim for gate in gates), reverse=True)),
        summary=" ".join(dict.fromkeys(gate.summary for gate in worst)),
        reasons=list(dict.fromkeys(each for gate in gates for each in gate.reasons)),
        remarks=list(_remarks_on_a_pass(lengths, limits)) if gates[0].outcome == "pass" else [],
    )


def _remarks_on_a_pass(lengths: Sequence[LengthChange], limits: Limits) -> Iterator[str]:
    if limits.max_task_drop is None:
        cells = [(change, name) for change in lengths for name in change.base.result.scored]
        z = joint_z(len(cells) * looks_at(lengths))
        drops = (_drop(change, name, limits.max_drop or 0, z) for change, name in cells)
        fallen = sorted((drop for drop in drops if drop.outcome == "fail"), key=_severity)
        yield from (f"But {drop}. --max_task_drop makes that a gate too." for drop in fallen[:5])
    if low := [short_length(change.base.length) for change in lengths if (change.base.average or 0) < _FLOOR]:
        yield f"But the baseline scores under {_FLOOR} at {', '.join(low)}, so a pass there says little."


def _severity(drop: _Drop) -> tuple[int, float]:
    return OUTCOMES.index(drop.outcome), drop.bounds.value if drop.bounds else -200


def _gate_on(drops: Sequence[_Drop], limit: float, subject: str) -> Gate:
    drops = drops or [_Drop("undecided", "the base has no scores")]
    worst = min(drops, key=_severity)
    shown = [
        drop for drop in drops if drop.outcome != "pass" or (worst.outcome == "pass" and drop.what == "The average")
    ]
    reasons = [drop.reason for drop in sorted(shown or [worst], key=lambda drop: OUTCOMES.index(drop.outcome))]
    summary = f"At worst, {str(worst).replace('The', 'the', 1)}" if worst.outcome == "pass" else str(worst)
    claim = f"{subject} by at most {limit:g} at every length"
    return Gate(worst.outcome, claim, reasons, f"{summary}; the limit is {limit:g}." if worst.bounds else f"{summary}.")


def _at(length: int, task: str | None) -> str:
    return f"at {length}" + (f", {task}" if task else "")


def _drop(change: LengthChange, task: str | None, limit: float, z: float) -> _Drop:
    at = _at(change.base.length, task)
    if change.new is None or not change.tasks or (task and task not in change.tasks):
        return _Drop("undecided", f"{at}: the new run has no score to compare")
    strata = change.strata_of(task)
    if not strata:
        return _Drop("undecided", f"{at}: a summary does not give its number of samples")
    bounds = interval(strata, z)
    seen = f"{at}: the change is {bounds.value:+.1f} ({bounds.low:+.1f} to {bounds.high:+.1f})"
    if change.missing_tasks and not task:  # they could move the average either way
        return _Drop("undecided", f"{seen}, but the new run lacks {', '.join(change.missing_tasks)}")
    outcome: Outcome = "fail" if bounds.high < -limit else "pass" if bounds.low >= -limit else "undecided"
    if outcome == "undecided":
        seen += f"; {settle_advice(samples_to_settle(strata, abs(bounds.value + limit), z))}"
    return _Drop(outcome, seen, task or "The average", change.base.length, bounds)
