"""For policies that decide round by round: the scores of exactly some samples, from the folder or from the model."""

from abc import abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import NoReturn

from ruler.analyse.search_plan import JUST_UNDER
from ruler.ask.backend import PastWindow
from ruler.core.errors import KEPT, RulerError, UsageError
from ruler.core.records import SampleKey
from ruler.cost.caps import OverBudget
from ruler.engine.anchor import LONGEST_ANCHOR, anchor_task, check_anchor
from ruler.engine.job import Job
from ruler.engine.policy import Policy, Step
from ruler.engine.redo import redo
from ruler.engine.refusals import failure_advice, refusal_at
from ruler.engine.samples import Demand

RoundSteps = Generator[Step, None, dict[str, list[float | None]]]
_FEWEST_TRIED = 20  # to judge a rate of failure by
_ANCHOR_SAMPLES = 20


class LengthRefused(RulerError):
    """The length is more than the model's window, or cannot be tested."""

    def __init__(self, length: int, longest_fitting: int | None, why_untestable: str | None = None) -> None:
        super().__init__(f"Length {length} was given up: {why_untestable or 'the server refuses it as too long.'}")
        self.length, self.longest_fitting, self.why_untestable = length, longest_fitting, why_untestable


class InRounds(Policy):
    """What every kind of search does around its rounds."""

    resumes_a_redo = True

    def __init__(self, job: Job, suite: str) -> None:
        super().__init__(job)
        job.books.searched_suite = suite
        self._stop: OverBudget | None = None  # if a cap stopped it

    def begin(self) -> Sequence[SampleKey]:
        for length in self.job.plan.settings.lengths:
            _open(self.job, length)
        redo(self.job, self.resumes_a_redo)
        return []

    def steps(self) -> Generator[Step, None, None]:
        try:
            yield from self._rounds()
            if self.job.plan.redone:
                self.job.store.end_redo()
        except OverBudget as fault:
            self._stop = fault
        finally:
            self._enter_counts()

    @abstractmethod
    def _rounds(self) -> Generator[Step, None, None]: ...

    @abstractmethod
    def _enter_counts(self) -> None:
        """Have each length scored on the samples that its rounds took, however they ended."""

    def _demand(self, samples: Mapping[int, int]) -> Demand:
        """The requests for so many samples of each task, by length."""
        job = self.job
        each = (job.samples.requests(at, dict.fromkeys(job.plan.measured, count)) for at, count in samples.items())
        return {column: requests for demand in each for column, requests in demand.items()}


def _open(job: Job, length: int) -> None:
    job.open([length])
    if len(job.store.generated_tasks(length)) < len(job.plan.tasks):
        raise UsageError(
            f"Another harness made the samples at {length}, and they are no fair draw. Add --run_name NAME."
        )


def most_at(job: Job, length: int) -> dict[str, int]:
    """The samples that each task has. Those that must be downloaded are so only when a search reaches their length."""
    if job.plan.takes_samples_whole:
        _open(job, length)
        job.samples.fetch([length], job.target.window)
    return {name: job.samples.count(name, length) for name in job.plan.measured}


def enter_counts(job: Job, length: int, counts: Mapping[str, int]) -> None:
    """Only the samples that the rounds took are scored; those sent ahead wait for a later job."""
    folder = job.store.lengths[length]
    for task, count in counts.items():
        if count > folder.manifest.tasks[task].finished:
            folder.request(task, count, stopped_early=count < job.samples.count(task, length))


def take_anchor(job: Job, taken: dict[int, dict[str, int]]) -> Generator[Step, None, None]:
    """The anchor gate, on a few samples. It enters their number in `taken`, even if it then fails."""
    task = anchor_task(job.plan)
    if not (task and job.plan.settings.anchor_gate):
        return
    length, count = min(LONGEST_ANCHOR, job.plan.settings.lengths[0]), min(_ANCHOR_SAMPLES, job.plan.samples[task])
    try:
        yield from take_round(job, length, {task: range(count)}, looks_ahead=False)
    except LengthRefused:
        return  # the first candidate is then refused too, with the reason
    taken[length] = {task: count}
    check_anchor(job, length, filter(None, map(job.samples.reply, job.samples.keys(length, task, range(count)))))


def take_round(job: Job, length: int, wanted: Mapping[str, range], looks_ahead: bool = True) -> RoundSteps:
    """Use it with `yield from`. A score is None for another shard's sample, or one that --allow_failures lets pass.

    Raises LengthRefused, OverBudget or RulerError. One that the policy does not catch ends the job with its message.
    """
    _open(job, length)
    samples = job.samples
    keys = [key for name, indexes in wanted.items() for key in samples.keys(length, name, indexes)]
    _check_whole(job, length)
    if missing := _unsettled(job, keys):
        # Samples sent ahead are wasted if the verdict comes first, so they are held to the number taken so far.
        ahead = sum(indexes.start for indexes in wanted.values()) if looks_ahead else 0
        yield Step(missing, _later_rounds(job, length, wanted), ahead)
        if unanswered := _unsettled(job, missing):
            _explain(job, unanswered[0])
        _check_whole(job, length)
    return {name: [samples.score(length, name, index) for index in indexes] for name, indexes in wanted.items()}


def _unsettled(job: Job, keys: Iterable[SampleKey]) -> list[SampleKey]:
    return [key for key in keys if job.samples.lacks_a_score(key) and not job.samples.is_excused(key)]


def _later_rounds(job: Job, length: int, wanted: Mapping[str, range]) -> Iterator[SampleKey]:
    ends = {name: job.samples.count(name, length) for name in wanted}
    for turn in range(1, max(ends.values())):
        for name, indexes in wanted.items():
            later = (index + turn * len(indexes) for index in indexes)
            keys = job.samples.keys(length, name, (index for index in later if index < ends[name]))
            yield from (key for key in keys if not job.samples.is_excused(key))


def _check_whole(job: Job, length: int) -> None:
    """A length does not pass if some of its samples do not fit."""
    entries = job.store.lengths[length].manifest.tasks
    is_past = job.plan.takes_samples_whole and JUST_UNDER * length > (job.target.known_window or length)
    if is_past or any(entries[name].too_long for name in job.plan.tasks):
        raise LengthRefused(length, None)


def _explain(job: Job, key: SampleKey) -> NoReturn:
    length, refusal = key.length, refusal_at(job, key.length)
    if refusal is None:
        failed = len(job.store.lengths[length].manifest.tasks[key.task].excused) + 1
        tried = min(max(_FEWEST_TRIED, key.sample + 1), job.samples.count(key.task, length))
        raise RulerError(
            f"The search stopped at length {length}: {key.task} {key.sample} failed: "
            f"{job.failures.requests.get(key)}.{failure_advice(failed, tried)}",
            KEPT,
        )
    fault = refusal.fault
    if isinstance(fault, OverBudget):
        raise fault
    if refusal.kind == "not_testable":
        raise LengthRefused(length, refusal.longest, refusal.text)
    if isinstance(fault, PastWindow):
        if not fault.window or refusal.longest is None:
            raise LengthRefused(length, None)
        # Neither a miscount nor a large --tokens_to_generate may be held against the model.
        if length > fault.window or JUST_UNDER * length < refusal.longest < length:
            raise LengthRefused(length, min(refusal.longest, fault.window))
    raise RulerError(f"The search stopped at length {length}: {refusal.text}", KEPT)
