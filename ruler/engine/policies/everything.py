"""The policy of a full run: every task at every length, asking only for what is missing."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, product

from ruler.ask.backend import PastWindow
from ruler.core.errors import KEPT, RulerError
from ruler.core.progress import Progress
from ruler.core.records import SampleKey
from ruler.cost.caps import Cap, OverBudget
from ruler.cost.forecast import cap_text
from ruler.engine.anchor import LONGEST_ANCHOR, check_anchor
from ruler.engine.job import Job
from ruler.engine.outcome import Outcome
from ruler.engine.policy import Goal, Policy, Step
from ruler.engine.refusals import failure_advice, refusal_at
from ruler.engine.samples import Demand, demand_of
from ruler.engine.target import Target
from ruler.plan.choosing import for_a_run, suites_of
from ruler.record.batches import open_batches
from ruler.record.reading import ModelResult
from ruler.suites.family import Task
from ruler.suites.suite import Bar


@dataclass(frozen=True)
class RunGoal(Goal):
    @classmethod
    def of(cls, target: Target, tasks: list[Task], bar: Bar, progress: Progress) -> RunGoal:
        settings = for_a_run(target.settings, tasks, progress)
        bar.check_applies(suite.bar for suite in suites_of(tasks))
        return cls(settings, tasks, bar, NothingNew if settings.cancel_batches else Everything, settings.suite)

    def result(self, model: ModelResult) -> ModelResult:
        """A run is judged by its own bar, never by that of a search in the folder."""
        kept = {name: each for name, each in model.searches.items() if self.bar != Bar() or each.has_usual_bar(name)}
        return replace(model, searches=kept)


class Everything(Policy):
    is_live = True  # whether replies come while it runs, so that the first of them can be checked

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._lengths = job.plan.settings.lengths
        self.missing: list[SampleKey] = []  # at the start

    def begin(self) -> Sequence[SampleKey]:
        job = self.job
        super().begin()
        for length, name in product(self._lengths, job.plan.tasks):
            self._request(length, name)
            self.missing += job.samples.missing(length, name)
        if self.is_live and not job.store.is_preview:
            job.progress.note(self._line("To send", self._lengths))
        return self.missing

    def _request(self, length: int, name: str) -> None:
        job, folder = self.job, self.job.store.lengths[length]
        entry, count = folder.manifest.tasks[name], job.samples.count(name, length)
        if count and not entry.made_elsewhere:
            folder.request(name, max(count, entry.finished) if job.plan.redoes_empty else count)
            if entry.finished > count:
                job.say_once(f"Tasks that already have more than {count} samples are scored on all that they have.")
        elif count and entry.requested not in (0, count):
            job.say_once(
                f"Tasks begun by another harness keep their own {entry.requested} samples; --run_name starts afresh."
            )

    def steps(self) -> Generator[Step, None, None]:
        job, shortest, keys = self.job, self._lengths[0], self.missing
        is_gated = self.is_live and job.plan.settings.anchor_gate and shortest <= LONGEST_ANCHOR
        if is_gated and any(key.length > shortest for key in keys):
            yield Step([key for key in keys if key.length == shortest])
            if not job.failures.is_given_up(shortest):
                replies = job.store.lengths[shortest].replies
                check_anchor(job, shortest, [reply for name in job.plan.measured for reply in replies[name].values()])
            keys = [key for key in keys if key.length > shortest]
        while keys:
            # Near a cap one length goes at a time, to see what the shorter ones have really cost.
            step = keys if self._is_sure_to_afford(keys) else [key for key in keys if key.length == keys[0].length]
            yield Step(step)
            keys = keys[len(step) :]

    def _is_sure_to_afford(self, keys: Sequence[SampleKey]) -> bool:
        job = self.job
        if not job.meter.caps:
            return True
        objection = job.meter.objection(job.habits.most(job.loads(self._unbought(keys))))
        return not objection and job.habits.are_known and not job.habits.have_surprised

    def most(self) -> Demand:
        return self._unbought(self.missing)

    def _unbought(self, keys: Iterable[SampleKey]) -> Demand:
        in_batches = {key for batch in open_batches(self.job.store.path) for key in batch.keys}
        return demand_of(key for key in keys if key not in in_batches and not self.job.samples.awaits_judge(key))

    def dry_run(self) -> list[str]:
        return [
            *(self._line(f"{length:>8}", [length]) for length in self._lengths),
            *self.job.extra_lines(self.most()),
            self._line("To send", self._lengths, with_probes=True),
        ]

    def _line(self, label: str, lengths: Collection[int], with_probes: bool = False) -> str:
        job, manifests = self.job, [self.job.store.lengths[length].manifest for length in lengths]
        demand = self._unbought(key for key in self.missing if key.length in lengths)
        wanted = sum(len(each.items(name, each.tasks[name].requested)) for each in manifests for name in job.plan.tasks)
        forecast = job.forecast(demand, with_probes=False)
        done = wanted - sum(key.length in lengths for key in self.missing)
        return forecast.line(label, done, job.forecast(demand) if with_probes else None)

    def conclude(self, error: BaseException | None) -> Outcome:
        if error:
            return super().conclude(error)
        faults = {length: self.job.failures.reason_for(length) for length in {key.length for key in self.lacking()}}
        is_broken = any(
            not (isinstance(fault, OverBudget) or (isinstance(fault, PastWindow) and length > self._lengths[0]))
            for length, fault in faults.items()
        )
        cap = next((fault.cap for fault in faults.values() if isinstance(fault, OverBudget)), None)
        return Outcome(self.incomplete(), cap, is_broken)

    def lacking(self) -> list[SampleKey]:
        """The missing requests of those tasks that lack more than --allow_failures lets pass."""
        job, keys = self.job, []
        for length, name in product(self._lengths, job.plan.tasks):
            folder, missing = job.store.lengths[length], job.samples.missing(length, name)
            are_too_many = len({key.sample for key in missing}) > job.samples.allowed_failures(name, length)
            if are_too_many or not folder.is_settled(name, folder.manifest.tasks[name].requested):
                keys += missing
        return keys

    def incomplete(self) -> RulerError | None:
        job, lines = self.job, []
        capped: list[SampleKey] = []
        for length, keys in groupby(self.lacking(), lambda key: key.length):
            refusal = refusal_at(job, length)
            if refusal is None:
                lines += [self._failure_line(list(own)) for _, own in groupby(keys, lambda key: key.task)]
            elif refusal.kind == "capped":
                capped += keys
            elif refusal.kind == "refused" or length == self._lengths[0]:  # else the report says so, and it is no fault
                lines.append(f"Length {length} was given up: {refusal.text}")
        if capped and (cap := job.failures.cap):
            length, finishing = capped[0].length, self._finishing(cap, capped)
            lines.append(f"It stopped short of length {length}, as {job.failures.reason_for(length)}.{finishing}")
        return RulerError(f"The run is incomplete.\n{lines[0]}", *lines[1:], KEPT) if lines else None

    def _finishing(self, cap: Cap, keys: Sequence[SampleKey]) -> str:
        job, share = self.job, self.job.plan.settings.share
        if cap.is_unasked:
            return ""
        forecast, shards = job.forecast(self._unbought(keys)), share[1] if share else 1
        spent = {each: usage.committed for each, usage in job.meter.usages().items()}
        own = [each for each in spent if each.setting == cap.setting]
        # A shard's share is of what other jobs have left, and it goes by its own spending for that of its fellows.
        enough = max(each.taken + each.shards * spent[each] for each in own) + shards * forecast.needs(cap.in_money)
        return (
            f" Finishing would take {forecast.amounts(cap.in_money)}: give {cap.flag} {cap_text(enough, cap.in_money)}."
        )

    def _failure_line(self, keys: Sequence[SampleKey]) -> str:
        first, failed = keys[0], len({key.sample for key in keys})
        advice = failure_advice(failed, self.job.samples.count(first.task, first.length))
        return (
            f"{first.task} at {first.length} is incomplete: {failed} failed, such as sample {first.sample}: "
            f"{self.job.failures.requests.get(first, 'not sent')}.{advice}"
        )


class NothingNew(Everything):
    """For --cancel_batches: what is on its way is collected, and nothing is asked."""

    is_live = False

    def steps(self) -> Generator[Step, None, None]:
        yield from ()

    def incomplete(self) -> RulerError | None:
        return None
