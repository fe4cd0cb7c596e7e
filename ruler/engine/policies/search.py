"""The policy of a search: it finds the effective length with as few tokens as it can, from a full run's own samples."""

from __future__ import annotations

import math
from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from statistics import fmean

from ruler.analyse.search_plan import RelativeSearchPlan, SearchPlan
from ruler.analyse.sequential import VERDICT_WORDS
from ruler.analyse.sheet_plan import SheetSearchPlan
from ruler.core.errors import RulerError, UsageError
from ruler.core.lengths import nominal, short_length
from ruler.core.records import SampleKey
from ruler.core.settings import MAX_SAMPLES
from ruler.cost.caps import Cap
from ruler.cost.spending import dollars
from ruler.engine.job import Job
from ruler.engine.outcome import Outcome
from ruler.engine.policies.question import Searching
from ruler.engine.policies.rounds import InRounds, LengthRefused, enter_counts, most_at, take_anchor, take_round
from ruler.engine.policies.search_record import search_record, taken_average, with_earlier
from ruler.engine.policy import Step
from ruler.engine.samples import Demand
from ruler.plan.prompts import TooSmall
from ruler.record.search_file import load_search
from ruler.suites.suite import Bar, Suite

_QUICK_SAMPLES = 70  # about what a length far from the bar takes


class Search(InRounds):
    def __init__(self, job: Job, suite: Suite, bar: Bar, searching: Searching) -> None:
        super().__init__(job, suite.name)
        self._suite, self._bar, self._searching = suite, bar, searching
        self._lengths, need = job.plan.settings.lengths, searching.need
        # With longer candidates than the need, the question is how far the model holds.
        self._need = need if need and all(nominal(each) < nominal(need) for each in self._lengths[:-1]) else None
        self._chance_scores: dict[int, float | None] = {}  # of the task that measures the chance level, if one does
        self._anchor: dict[int, dict[str, int]] = {}
        self._unmeasured: list[tuple[int, dict[str, int]]] = []  # asked once, and no part of a length's test
        self._tested_now: int | None = None
        self._notes: list[str] = []

    @cached_property
    def _planner(self) -> SearchPlan:
        plan, bar, most = self.job.plan, self._bar, partial(most_at, self.job)
        how = replace(self._searching, looks_for_dip=not (self._need or plan.takes_samples_whole))
        if len(plan.measured) < len(plan.tasks):
            return SheetSearchPlan(self._lengths, most, bar, self._chance_scores, how)
        if not (bar.keep and bar.baseline):
            return SearchPlan(self._lengths, most, bar.threshold or 0, how)
        chance = fmean(task.chance for task in plan.tasks.values())
        return RelativeSearchPlan(self._lengths, most, bar.baseline, bar.keep, chance, how)

    def most(self) -> Demand:
        return self._demand(dict.fromkeys(self._lengths, MAX_SAMPLES))

    def likely(self) -> Demand:
        """The lengths that are still open pass easily. One that has taken more than that takes as many again."""
        job, lengths = self.job, self._lengths
        if self._window_rules_out_the_need():
            return {}
        each = math.ceil(_QUICK_SAMPLES / len(job.plan.measured))
        if self._tested_now:
            passes, fails = self._planner.passes, self._planner.fails or math.inf
            lengths = sorted({self._tested_now, *(length for length in lengths if passes < length < fails)})
        window = job.target.known_window
        if window and lengths[-1] > window and not (job.plan.takes_samples_whole or job.plan.reasons):
            lengths = sorted({*lengths, window})  # it is tested in place of those that it refuses
        likely = {}
        for (length, name), quick in self._demand(dict.fromkeys(lengths, each)).items():
            saved = len(job.store.lengths[length].replies[name]) if length in job.store.lengths else 0
            likely[length, name] = max(quick - saved, saved if length == self._tested_now else 0)
        return likely

    def dry_run(self) -> list[str]:
        job, likely = self.job, self.likely()
        baseline = " (the first is the baseline)" if self._bar.keep else ""
        grades = ", with the judge's grades" if job.has_judge else ""
        lines = [
            f"Candidates: {', '.join(map(str, self._lengths))}{baseline}",
            job.forecast(likely).likely_line(f"If every length passes easily{grades}"),
            *self._if_it_fails(likely),
            *job.extra_lines(self.most()),
            job.forecast(self.most(), with_probes=False).line("The full matrix"),
        ]
        if (need := self._searching.need) and not self._need:
            lines.append(f"It goes on past the need of {short_length(need)}, as max_seq_length lists longer lengths.")
        if job.plan.redone:
            lines.append("--redo takes saved replies out of the scores at every candidate length.")
        return lines

    def _if_it_fails(self, likely: Demand) -> list[str]:
        """The cost depends most on where the model fails, which nothing shows beforehand."""
        costs = []
        for length in sorted({length for length, _ in likely}):
            # A length that fails clearly takes fewer samples than one that passes, and so does a look at the next.
            last = min((at for at, _ in likely if at > length and not self._need), default=length)
            demand = {at: count // 3 if at[0] >= length else count for at, count in likely.items() if at[0] <= last}
            up_to_it = self.job.forecast(demand)
            costs.append(f"at {short_length(length)}, about {dollars(up_to_it.likely.money)}")
        return [f"If the model fails {'; '.join(costs)}"] if len(costs) > 1 and self.job.plan.model.price else []

    def begin(self) -> Sequence[SampleKey]:
        job = self.job
        super().begin()
        if not job.store.is_preview:
            for line in [*self.dry_run(), *job.meter.cap_lines()]:
                job.progress.note(line)
        saved_tokens = 3 * _QUICK_SAMPLES * sum(self._lengths) if job.plan.settings.save_prompts else 0
        job.store.check_storage(saved_tokens, sum(job.plan.samples.values()))
        return []

    def _rounds(self) -> Generator[Step, None, None]:
        if (yield from self._is_need_refused()):
            return
        yield from take_anchor(self.job, self._anchor)
        yield from self._measure_chance()
        while (length := self._planner.next_length()) is not None:
            yield from self._take_round(length)

    def _window_rules_out_the_need(self) -> bool:
        window = self.job.target.known_window
        return bool(self._need and window and nominal(window) < nominal(self._need))

    def _is_need_refused(self) -> Generator[Step, None, bool]:
        """That settles the question, so nothing shorter is paid for."""
        if not self._window_rules_out_the_need():
            return False
        try:
            yield from take_round(self.job, self._lengths[-1], {self.job.plan.measured[0]: range(1)}, looks_ahead=False)
        except LengthRefused as refusal:
            self._planner.refuse(refusal.length, None)
        return bool(self._planner.refused)

    def _measure_chance(self) -> Generator[Step, None, None]:
        job = self.job
        if not self._bar.baseline:
            return
        for name in job.plan.tasks.keys() - job.plan.measured:
            length, count = job.samples.only_length(name), job.plan.samples[name]
            try:
                scores = yield from take_round(job, length, {name: range(count)}, looks_ahead=False)
            except LengthRefused as refusal:
                raise _no_baseline(refusal) from None
            self._chance_scores |= dict(enumerate(scores[name]))
            self._unmeasured.append((length, {name: count}))

    def _take_round(self, length: int) -> Generator[Step, None, None]:
        planner, test = self._planner, self._planner.tests[length]
        wanted, scores, self._tested_now = test.next_round(), {}, length
        try:
            for each in planner.lengths_for(length):
                scores[each] = yield from take_round(self.job, each, wanted)
        except LengthRefused as refusal:
            self._leave(length, refusal)
            return
        except RulerError as error:
            if length != planner.past_the_cliff:
                raise
            self._notes.append(f"{length} could not be checked for a dip. {error.summary}")
            planner.stop_looking()
            return
        planner.record(length, scores)
        if test.verdict:
            verdict = "is the baseline" if length == planner.baseline else VERDICT_WORDS[test.verdict]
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
        job = self.job
        for length, counts in (*(self._anchor | self._planner.taken()).items(), *self._unmeasured):
            test = self._planner.tests.get(length)
            # A part of a published bin would pass for the whole, so it has a score only where it has a verdict.
            is_unfinished = job.plan.takes_samples_whole and test and not test.verdict
            begun = [
                task
                for task, count in counts.items()
                if count > job.store.lengths[length].manifest.tasks[task].finished
            ]
            enter_counts(
                job, length, {task: job.samples.count(task, length) for task in begun} if is_unfinished else counts
            )

    def explain(self, error: RulerError) -> RulerError:
        if not isinstance(error, TooSmall):
            return error
        flag = "--baseline_length" if self._bar.baseline else "--max_seq_length"
        return UsageError(f"{error} Start the search there or later, with {flag}.")

    @property
    def _cap(self) -> Cap | None:
        return self._stop.cap if self._stop else None

    def conclude(self, error: BaseException | None) -> Outcome:
        job, planner, cap, stop = self.job, self._planner, self._cap, None
        if error:
            how = "is unfinished" if isinstance(error, RulerError) else "was interrupted"
            stop = f"The search {how}: the same command goes on with it."
        elif cap:
            stop = f"The search stopped at its budget of {cap}. A larger {cap.flag} goes on from here."
        if (taken := self._anchor | planner.taken()) or planner.refused or (self._need and planner.tests):
            record = search_record(job, self._bar, planner, taken, self.most(), stop, self._notes)
            record = replace(record, capped=cap is not None)
            if self._need:
                record = with_earlier(record, load_search(job.store.path, self._suite.name), self._lengths[-1])
            job.store.save_search(self._suite.name, record)
        problem = error if isinstance(error, RulerError) else self._no_verdict()
        return Outcome(problem, cap, is_broken=cap is None)

    def _no_verdict(self) -> RulerError | None:
        planner, cap = self._planner, self._cap
        if planner.passes or planner.fails or planner.refused:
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
