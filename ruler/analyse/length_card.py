"""One model's results at one length: each task's score, and their average, with intervals."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from statistics import fmean

from ruler.analyse.bar import Scores
from ruler.analyse.breakdown import Breakdown, Speed, break_down, measures_of, speed
from ruler.analyse.intervals import Interval, Stratum, averaged, interval
from ruler.analyse.queueing import Queueing, queueing
from ruler.analyse.search_plan import JUST_UNDER
from ruler.cost.spending import Spending
from ruler.record.reading import LengthResult, TaskResult
from ruler.record.search_file import SearchedLength
from ruler.suites.family import Measure

_FEWEST_CONTEXTS = 5


@dataclass(frozen=True)
class TaskCard:
    result: TaskResult
    interval: Interval | None
    breakdown: Breakdown | None
    measures: Mapping[Measure, float]


@dataclass(frozen=True)
class LengthCard:
    result: LengthResult
    tasks: Mapping[str, TaskCard]
    averaged_tasks: tuple[str, ...]  # those that have a score
    average: float | None
    strata: Sequence[Stratum]  # empty when a summary does not give its sample counts
    interval: Interval | None
    few_contexts: Mapping[str, int]  # the tasks that have no interval, as their samples share only so many contexts
    categories: Mapping[str, float]
    strict: float | None
    speed: Speed | None
    server_tokens: float | None  # the mean of usage.prompt_tokens
    doubt: str | None = None  # what shows that its scores are not the model's own, and the fix
    counted: bool = False  # whether it has the model's task set and no doubt, and so takes part in the verdict
    passes: bool | None = None  # None when it does not count, there is no bar, or a search left it open
    too_close: bool = False
    samples_to_settle: int | None = None
    searched: SearchedLength | None = None

    @property
    def length(self) -> int:
        return self.result.length

    @property
    def scores(self) -> Scores:
        return {name: self.tasks[name].result.scores_by_index for name in self.averaged_tasks}

    @cached_property
    def spending(self) -> Spending:
        return Spending.of((each for each in self.result.billed if each.task in self.tasks), self.result.price)

    @cached_property
    def queueing(self) -> Queueing | None:
        return queueing(reply for name in self.tasks for reply in self.result.replies.get(name, {}).values())

    @cached_property
    def request_cost(self) -> float | None:
        """The mean over the replies, as they were billed."""
        replies = [reply for name in self.tasks for reply in self.result.replies[name].values() if reply.received]
        return fmean(map(self.result.price.of, replies)) if replies and self.result.price else None

    @property
    def latency(self) -> float | None:
        return self.speed.median_seconds if self.speed else None

    @property
    def state(self) -> str:
        """Why it has no score: it was refused, is not_testable, is unfinished, is untested, or is in_doubt."""
        kind = self.result.manifest.given_up_as or ("refused" if self.result.manifest.given_up else None)
        if self.counted:
            return "scored"
        if self.doubt:
            return "in_doubt"
        if self.is_partial or (self.searched and self.searched.verdict == "refused"):
            return "refused"
        is_begun = any(self.result.replies.get(name) for name in self.tasks)
        return kind if kind in ("refused", "not_testable") else "unfinished" if is_begun or kind else "untested"

    @property
    def is_partial(self) -> bool:
        """Whether a bin has rows that do not fit the window. They are its longest, so its mean flatters the model."""
        tasks, window = self.result.tasks.values(), self.result.manifest.window
        return any(task.too_long or (task.entry.rows and JUST_UNDER * self.length > (window or inf)) for task in tasks)

    @property
    def failed(self) -> int:
        return sum(len(self.tasks[name].result.failed) for name in self.averaged_tasks)

    @property
    def stopped_early(self) -> bool:
        return any(task.entry.stopped_early for task in self.result.scored.values())


def stratum_of(task: TaskResult) -> Stratum | None:
    if task.scores:
        return (
            Stratum.clustered(task.scores_by_index, contexts)
            if (contexts := task.contexts)
            else Stratum.of(task.scores)
        )
    if task.score is None or not task.samples:
        return None
    return Stratum(task.samples, task.score / 100, task.score / 100)  # all or nothing: the widest spread possible


def _too_few_contexts(task: TaskResult) -> int | None:
    """An honest interval would then run from about 0 to 100."""
    count = len(set(task.contexts.values()))
    return count if 0 < count < min(_FEWEST_CONTEXTS, len(task.scores)) else None


def length_card(result: LengthResult, only: Collection[str] | None = None) -> LengthCard:
    strata = {name: stratum_of(task) for name, task in result.tasks.items()}
    few = {name: count for name, task in result.scored.items() if (count := _too_few_contexts(task))}
    tasks = {
        name: TaskCard(
            task,
            interval([s]) if (s := strata[name]) and name not in few else None,
            break_down(task),
            measures_of(task),
        )
        for name, task in result.tasks.items()
    }
    scores = {name: task.score or 0 for name, task in result.scored.items() if only is None or name in only}
    known = [stratum for name in scores if (stratum := strata[name])]
    weighted = averaged(known) if len(known) == len(scores) else []
    categories: dict[str, list[float]] = {}
    for name, score in scores.items():
        categories.setdefault(result.tasks[name].entry.category, []).append(score)
    strict = [each.strict for name in scores if (each := tasks[name].breakdown) and each.strict is not None]
    replies = [reply for task in result.tasks.values() for reply in task.replies]
    counts = [reply.input_tokens for reply in replies if reply.input_tokens]
    return LengthCard(
        result=result,
        tasks=tasks,
        averaged_tasks=tuple(scores),
        average=fmean(scores.values()) if scores else None,
        strata=weighted,
        interval=interval(weighted) if weighted and few.keys().isdisjoint(scores) else None,
        few_contexts=few,
        categories={category: fmean(group) for category, group in categories.items()},
        strict=fmean(strict) if scores and len(strict) == len(scores) else None,
        speed=speed(replies),
        server_tokens=fmean(counts) if counts else None,
    )
