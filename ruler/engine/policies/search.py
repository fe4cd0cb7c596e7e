"""The policy of a search: it finds the effective length with as few tokens as it can, from a full run's own samples."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, fields, replace
from functools import cached_property
from statistics import fmean
from typing import Any

from ruler.analyse.bracket import STEP, most_samples
from ruler.analyse.search_plan import (
    ControlledSearchPlan,
    RelativeSearchPlan,
    SearchPlan,
    doubling_lengths,
    finer_lengths,
)
from ruler.core.checks import check_between
from ruler.core.errors import RulerError, UsageError
from ruler.core.lengths import short_length
from ruler.core.records import SampleKey
from ruler.core.settings import MAX_SAMPLES
from ruler.cost.caps import Cap, OverBudget
from ruler.cost.spending import dollars
from ruler.engine.anchor import LONGEST_ANCHOR, anchor_task, check_anchor
from ruler.engine.job import Job
from ruler.engine.outcome import Outcome
from ruler.engine.policies.rounds import LengthRefused, RoundSteps, take_round
from ruler.engine.policies.search_record import search_record, taken_average
from ruler.engine.policy import Policy, Step
from ruler.engine.redo import redo
from ruler.engine.samples import Demand
from ruler.plan.prompts import TooSmall
from ruler.suites.suite import Bar, Suite

_ANCHOR_SAMPLES = 20
_QUICK_SAMPLES, _QUICK_IN_A_BRACKET = 70, 55  # about what a length far from the bar takes; a bracket skips some
_VERDICTS = {"pass": "passes", "fail": "fails", "too_close": "is too close to call"}


@dataclass(frozen=True)
class Searching:
    confidence: float = 0.95
    resolution: int | None = None
    bracket: float | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Searching:
        return cls(**{each.name: options[each.name] for each in fields(cls) if options.get(each.name) is not None})

    def __post_init__(self) -> None:
        if not 0.5 <= self.confidence <= 0.999999:
            raise UsageError(f"--confidence must be from 0.5 to 0.999999, such as 0.95, not {self.confidence}.")
        check_between("--bracket", self.bracket, round(STEP, 2) + 0.01, 1000)
        if self.bracket and self.resolution:
            raise UsageError("--bracket and --resolution both say how narrow the answer must be. Give one of the two.")


class Search(Policy):
    def __init__(self, job: Job, suite: Suite, bar: Bar, searching: Searching, usual_samples: int | None) -> None:
        """`usual_samples` are those of a full run, where short lengths may take more."""
        super().__init__(job)
        job.books.searched_suite = suite.name
        self._suite, self._bar, self._searching, self._usual_samples = suite, bar, searching, usual_samples
        self._lengths = job.plan.settings.lengths
        self._chance_scores: dict[int, float | None] = {}  # of the task that measures the chance level, if one does
        self._anchor: dict[int, dict[str, int]] = {}
        self._unmeasured: list[tuple[int, dict[str, int]]] = []  # asked once, and no part of a length's test
        self._tested_now: int | None = None
        self._cap: Cap | None = None  # the one that stopped it

    @cached_property
    def _planner(self) -> SearchPlan:
        plan, bar, how = self.job.plan, self._bar, astuple(self._searching)
        if not (bar.keep and bar.baseline):
            return SearchPlan(self._lengths, self._samples_at, bar.threshold or 0, *how)
        if len(plan.measured) < len(plan.tasks):
            return ControlledSearchPlan(
                self._lengths, self._samples_at, bar.baseline, bar.keep, self._chance_scores, *how
            )
        chance = fmean(task.chance for task in plan.tasks.values())
        return RelativeSearchPlan(self._lengths, self._samples_at, bar.baseline, bar.keep, chance, *how)

    def most(self) -> Demand:
        return self._demand(self._lengths, self._most_samples)

    def likely(self) -> Demand:
        """The lengths that are still open pass easily. One that has taken more than that takes as many again."""
        job, lengths = self.job, self._matrix_lengths()
        each = math.ceil((_QUICK_IN_A_BRACKET if self._searching.bracket else _QUICK_SAMPLES) / len(job.plan.measured))
        if self._tested_now:
            passes, fails = self._planner.passes, self._planner.fails or math.inf
            lengths = sorted({self._tested_now, *(length for length in lengths if passes < length < fails)})
        window = job.target.known_window
        if window and lengths[-1] > window and not (job.plan.takes_samples_whole or job.plan.reasons):
            lengths = sorted({*lengths, window})  # it is tested in place of those that it refuses
        likely = {}
        for (length, name), quick in self._demand(lengths, lambda length: each).items():
            saved = len(job.store.lengths[length].replies[name]) if length in job.store.lengths else 0
            likely[length, name] = max(quick - saved, saved if length == self._tested_now else 0)
        return likely

    def _full_matrix(self) -> Demand:
        """The full run that the search stands in for."""
        return self._demand(self._matrix_lengths(), lambda length: self._usual_samples or MAX_SAMPLES)

    def _matrix_lengths(self) -> list[int]:
        between = set(finer_lengths(self._lengths[-1])).difference(doubling_lengths(self._lengths[-1]))
        return [length for length in self._lengths if not (self._searching.bracket and length in between)]

    def _demand(self, lengths: Iterable[int], most: Callable[[int], int]) -> Demand:
        each = (self.job.samples.requests(at, dict.fromkeys(self.job.plan.measured, most(at))) for at in lengths)
        return {column: requests for demand in each for column, requests in demand.items()}

    def _most_samples(self, length: int) -> int:
        return most_samples(self._usual_samples, length, self._lengths[-1]) if self._usual_samples else MAX_SAMPLES

    def dry_run(self) -> list[str]:
        job, likely = self.job, self.likely()
        baseline = " (the first is the baseline)" if self._bar.keep else ""
        lines = [
            f"Candidates: {', '.join(map(str, self._lengths))}{baseline}",
            job.forecast(likely).likely_line("If every length passes easily"),
            *self._if_it_fails(likely),
            *job.probes_line(self.most()),
            job.forecast(self._full_matrix(), with_probes=False).line("The full matrix"),
        ]
        if self._searching.bracket:
            lines.append(job.forecast(self.most(), with_probes=False).line("With every candidate on the bar"))
        if job.plan.redone:
            lines.append("--redo takes saved replies out of the scores at every candidate length.")
        return lines

    def _if_it_fails(self, likely: Demand) -> list[str]:
        """The cost depends most on where the model fails, which nothing shows beforehand."""
        costs = []
        for length in sorted({length for length, _ in likely}):
            # A length that fails clearly takes fewer samples than one that passes.
            demand = {at: count // 3 if at[0] == length else count for at, count in likely.items() if at[0] <= length}
            up_to_it = self.job.forecast(demand)
            costs.append(f"at {short_length(length)}, about {dollars(up_to_it.likely.money)}")
        return [f"If the model fails {'; '.join(costs)}"] if len(costs) > 1 and self.job.plan.model.price else []

    def begin(self) -> Sequence[SampleKey]:
        job = self.job
        for length in self._lengths:
            self._open(length)
        redo(job)
        if not job.store.is_preview:
            for line in [*self.dry_run(), *job.meter.cap_lines()]:
                job.progress.note(line)
        saved_tokens = 3 * _QUICK_SAMPLES * sum(self._lengths) if job.plan.settings.save_prompts else 0
        job.store.check_storage(saved_tokens, sum(job.plan.samples.values()))
        return []

    def _open(self, length: int) -> None:
        self.job.open([length])
        if len(self.job.store.generated_tasks(length)) < len(self.job.plan.tasks):
            raise UsageError(
                f"Another harness made the samples at {length}, and they are no fair draw. Add --run_name NAME."
            )

    def _samples_at(self, length: int) -> dict[str, int]:
        """Samples that must be downloaded are so only when the search reaches their length."""
        job = self.job
        if job.plan.takes_samples_whole:
            self._open(length)
            job.samples.fetch([length], job.target.window)
        return {name: min(self._most_samples(length), job.samples.count(name, length)) for name in job.plan.measured}

    def steps(self) -> Generator[Step, None, None]:
        try:
            yield from self._check_anchor()
            yield from self._measure_chance()
            while (length := self._planner.next_length()) is not None:
                yield from self._take_round(length)
            if self.job.plan.redone:
                self.job.store.end_redo()
        except OverBudget as fault:
            self._cap = fault.cap
        finally:
            self._enter_counts()

    def _scores(self, length: int, wanted: Mapping[str, range], looks_ahead: bool = True) -> RoundSteps:
        self._open(length)
        return (yield from take_round(self.job, length, wanted, looks_ahead))

    def _check_anchor(self) -> Generator[Step, None, None]:
        job, task = self.job, anchor_task(self.job.plan)
        if not (task and job.plan.settings.anchor_gate):
            return
        length, count = min(LONGEST_ANCHOR, self._lengths[0]), min(_ANCHOR_SAMPLES, job.plan.samples[task])
        try:
            yield from self._scores(length, {task: range(count)}, looks_ahead=False)
        except LengthRefused:
            return  # the first candidate is then refused too, with the reason
        self._anchor = {length: {task: count}}
        check_anchor(job, length, filter(None, map(job.samples.reply, job.samples.keys(length, task, range(count)))))

    def _measure_chance(self) -> Generator[Step, None, None]:
        job = self.job
        if not self._bar.baseline:
            return
        for name in job.plan.tasks.keys() - job.plan.measured:
            length, count = job.samples.only_length(name), job.plan.samples[name]
            try:
                scores = yield from self._scores(length, {name: range(count)}, looks_ahead=False)
            except LengthRefused as refusal:
                raise _no_baseline(refusal) from None
            self._chance_scores |= dict(enumerate(scores[name]))
            self._unmeasured.append((length, {name: count}))

    def _take_round(self, length: int) -> Generator[Step, None, None]:
        planner, test = self._planner, self._planner.tests[length]
        wanted, scores, self._tested_now = test.next_round(), {}, length
        try:
            for each in planner.lengths_for(length):
                scores[each] = yield from self._scores(each, wanted)
        except LengthRefused as refusal:
            self._leave(length, refusal)
            return
        planner.record(length, scores)
        if test.verdict:
            verdict = "is the baseline" if length == planner.baseline else _VERDICTS[test.verdict]
            average = taken_average(self.job, length, planner.taken().get(length, {}))
            self.job.progress.note(f"{length} {verdict}: avg {average or 0:.1f} after {test.samples} samples")

    def _leave(self, length: int, refusal: LengthRefused) -> None:
        planner = self._planner
        if refusal.length == planner.baseline:
            raise _no_baseline(refusal) from None
        if not refusal.why_untestable:
            planner.refuse(length, refusal.longest_fitting)
            return
        planner.leave_untested(length, refusal.longest_fitting)
        if not planner.taken() and planner.next_length() is None:
            raise RulerError(
                f"No candidate is testable: at {length}, {refusal.why_untestable} Give shorter lengths."
            ) from None

    def _enter_counts(self) -> None:
        """Only the samples that the rounds took are scored; those sent ahead wait for a later run."""
        for length, counts in (*(self._anchor | self._planner.taken()).items(), *self._unmeasured):
            folder = self.job.store.lengths[length]
            test = self._planner.tests.get(length)
            # A part of a published bin would pass for the whole, so it has a score only where it has a verdict.
            is_unfinished = self.job.plan.takes_samples_whole and test and not test.verdict
            for task, count in counts.items():
                whole = self.job.samples.count(task, length)
                if count > folder.manifest.tasks[task].finished:
                    folder.request(task, whole if is_unfinished else count, count < whole and not is_unfinished)

    def explain(self, error: RulerError) -> RulerError:
        if not isinstance(error, TooSmall):
            return error
        flag = "--baseline_length" if self._bar.baseline else "--max_seq_length"
        return UsageError(f"{error} Start the search there or later, with {flag}.")

    def conclude(self, error: BaseException | None) -> Outcome:
        job, planner, cap, stop = self.job, self._planner, self._cap, None
        if error:
            how = "is unfinished" if isinstance(error, RulerError) else "was interrupted"
            stop = f"The search {how}: the same command goes on with it."
        elif cap:
            stop = f"The search stopped at its budget of {cap}. A larger {cap.flag} goes on from here."
        if (taken := self._anchor | planner.taken()) or planner.refused:
            record = search_record(job, self._bar, planner, taken, self._full_matrix(), stop)
            job.store.save_search(self._suite.name, replace(record, capped=cap is not None))
        problem = error if isinstance(error, RulerError) else self._no_verdict()
        return Outcome(problem, cap, is_broken=cap is None)

    def _no_verdict(self) -> RulerError | None:
        planner, cap = self._planner, self._cap
        if planner.passes or planner.fails:
            return None
        if cap:
            return RulerError(
                f"The budget of {cap} ran out before any verdict: a round is sent whole or not at all. "
                f"Raise {cap.flag}."
            )
        if not planner.baseline:
            return None
        more = "more --num_samples, " if planner.tests[planner.baseline].verdict == "too_close" else ""
        more = "more questions that the model cannot answer by heart, " if self._unmeasured else more
        return RulerError(
            f"The search has no verdict, as the score at the baseline, {planner.baseline}, is not clearly above "
            f"chance. Give a shorter --baseline_length, {more}or a fixed bar with --threshold."
        )


def _no_baseline(refusal: LengthRefused) -> RulerError:
    fitting = f", such as {refusal.longest_fitting // 4}" if refusal.longest_fitting else ""
    problem = f"The server refuses the baseline, {refusal.length}, as too long."
    if refusal.why_untestable:
        problem = f"The baseline, {refusal.length}, is not testable: {refusal.why_untestable}"
    return RulerError(f"{problem} Give a shorter --baseline_length{fitting}.")
