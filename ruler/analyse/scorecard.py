"""One model's results in one suite: averages with intervals, and the effective length."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from ruler.analyse.bar import CLEARLY_ABOVE, Level
from ruler.analyse.breakdown import Breakdown, Speed, break_down, speed
from ruler.analyse.intervals import Z_95, Interval, Stratum, averaged, interval, joint_z, samples_to_settle
from ruler.core.lengths import counterpart
from ruler.record.reading import LengthResult, ModelResult, TaskResult
from ruler.record.search_file import SearchedLength, SearchRecord
from ruler.suites.suite import Bar, Suite


@dataclass(frozen=True)
class TaskCard:
    result: TaskResult
    interval: Interval | None
    breakdown: Breakdown | None


@dataclass(frozen=True)
class LengthCard:
    result: LengthResult
    tasks: Mapping[str, TaskCard]
    averaged_tasks: tuple[str, ...]  # those that have a score
    average: float | None
    strata: Sequence[Stratum]  # empty when a summary does not give its sample counts
    interval: Interval | None
    categories: Mapping[str, float]
    strict: float | None
    speed: Speed | None
    server_tokens: float | None  # the mean of usage.prompt_tokens
    counted: bool = False  # whether it has the model's task set, and so takes part in the verdict
    passes: bool | None = None  # None when it does not count, there is no bar, or a search left it open
    too_close: bool = False
    samples_to_settle: int | None = None
    searched: SearchedLength | None = None

    @property
    def length(self) -> int:
        return self.result.length

    @property
    def stopped_early(self) -> bool:
        return any(task.entry.stopped_early for task in self.result.scored.values())


@dataclass(frozen=True)
class Scorecard:
    model: ModelResult
    suite: Suite
    claimed: int | None
    bar: Bar
    level: Level | None  # None when a relative bar has no baseline that is clearly above chance
    baseline: LengthCard | None
    chance: float
    lengths: Sequence[LengthCard]
    task_set: tuple[str, ...]
    search: SearchRecord | None  # while its verdict stands for some length

    @property
    def threshold(self) -> float | None:
        return self.level.score if self.level else None

    @property
    def counted(self) -> list[LengthCard]:
        return [card for card in self.lengths if card.counted]

    @property
    def effective_length(self) -> int | None:
        """None when no task has a score, there is no bar, or a search stopped before its first verdict."""
        passing = [card.length for card in self.counted if card.passes]
        known = (self.search.finished or self.search.fails or passing) if self.search else self.counted
        return max(passing, default=0) if known and self.level else None

    @property
    def is_lower_bound(self) -> bool:
        longer = [card for card in self.lengths if card.length > (self.effective_length or 0)]
        refused = any(card.searched and card.searched.verdict == "refused" for card in longer)
        return bool(self.effective_length) and not refused and not any(card.passes is False for card in longer)

    @property
    def cliff(self) -> LengthCard | None:
        return next(
            (card for card in self.counted if card.length > (self.effective_length or 0) and card.passes is False), None
        )

    @property
    def dips(self) -> list[LengthCard]:
        """Lengths that fail although a longer one passes."""
        return [card for card in self.counted if card.passes is False and card.length < (self.effective_length or 0)]

    @property
    def paper_averages(self) -> dict[str, float] | None:
        return self.suite.paper_averages({card.length: card.average or 0 for card in self.counted})

    @property
    def has_all_tasks(self) -> bool:
        return set(self.task_set) >= set(self.suite.tasks)

    @property
    def fewest_samples(self) -> int | None:
        counts = [
            card.tasks[name].result.samples for card in self.counted if not card.searched for name in self.task_set
        ]
        return min(filter(None, counts), default=None)

    @property
    def is_screening(self) -> bool:
        """Whether it rests on fewer tasks or samples than the suite is defined on."""
        few_samples = (self.fewest_samples or self.suite.full_samples) < self.suite.full_samples
        return bool(self.counted and self.suite.tasks) and (few_samples or not self.has_all_tasks)

    @property
    def settings(self) -> Mapping[str, Any]:
        return next(filter(None, (card.result.manifest.settings_of(self.suite.name) for card in self.lengths)), {})

    @property
    def own_material(self) -> list[str]:
        """The flags that make the scores incomparable with published ones."""
        return [f"--{name}" for name in ("haystack", "wording") if self.settings.get(name)]

    @property
    def is_comparable(self) -> bool:
        return bool(self.suite.leaderboard_source) and self.has_all_tasks and not self.own_material


def stratum_of(task: TaskResult) -> Stratum | None:
    if task.scores:
        return Stratum.of(task.scores)
    if task.score is None or not task.samples:
        return None
    return Stratum(task.samples, task.score / 100, task.score / 100)  # all or nothing: the widest spread possible


def scorecard(
    model: ModelResult, suite: Suite, claimed: int | None, asked: Bar, only: Collection[str] | None = None
) -> Scorecard:
    """`only` limits the averages to some of the suite's tasks."""
    cards = [length_card(result, only) for result in model.only(suite).lengths]
    search = model.searches.get(suite.name)
    if search and only is None and _is_same_bar(asked, search.bar, _baseline(cards, None, suite.baseline_length)):
        cards = [replace(card, searched=_standing_verdict(card, search)) for card in cards]
    sets = Counter(frozenset(card.averaged_tasks) for card in cards)
    each = (card.averaged_tasks for card in cards)
    task_set = max(each, key=lambda names: (len(names), sets[frozenset(names)]), default=())
    cards = [replace(card, counted=bool(task_set) and set(card.averaged_tasks) == set(task_set)) for card in cards]
    # A search stays in force only through a length that takes part in the verdict, if there is any.
    stands = any(card.searched and (card.counted or not task_set) for card in cards)
    bar = search.bar if search and stands else asked.over(suite.bar)

    entries = {name: task.result.entry for card in cards for name, task in card.tasks.items()}
    chance = fmean([(suite.tasks.get(name) or entries[name]).chance for name in task_set] or [0])
    level: Level | None
    if bar.keep is None:
        baseline, level, z = None, Level(bar.threshold or 0), Z_95
    else:
        baseline = _baseline(cards, bar.baseline, suite.baseline_length)
        level = _relative_level(baseline, bar.keep, chance) if baseline else None
        z = joint_z(sum(card.counted for card in cards) - 1)
    if level:
        cards = [replace(card, passes=True) if card is baseline else _against(card, level, z) for card in cards]
    claimed = claimed or (search.claimed if search else None)
    return Scorecard(model, suite, claimed, bar, level, baseline, chance, cards, task_set, search if stands else None)


def _is_same_bar(asked: Bar, searched: Bar, usual_baseline: LengthCard | None) -> bool:
    """A search supplies the bar if none is asked for. A relative bar that names no baseline has the usual one."""
    if asked.keep and not asked.baseline:
        return usual_baseline is not None and replace(asked, baseline=usual_baseline.length) == searched
    return asked.over(searched) == searched


def _baseline(cards: Sequence[LengthCard], chosen: int | None, usual: int) -> LengthCard | None:
    scored = {card.length: card for card in cards if card.average is not None}
    length = counterpart(chosen, scored) if chosen else max((each for each in scored if each <= usual), default=None)
    return scored[length] if length else None


def _relative_level(baseline: LengthCard, keep: float, chance: float) -> Level | None:
    if baseline.searched:
        above_chance = baseline.searched.verdict == "pass"
    else:
        above_chance = baseline.interval is not None and baseline.interval.low > chance + CLEARLY_ABOVE
    if not (baseline.counted and above_chance):
        return None
    return Level.relative(keep, baseline.average or 0, chance, baseline.strata)


def _standing_verdict(card: LengthCard, search: SearchRecord) -> SearchedLength | None:
    """The search's entry for a length, unless a run, before it or after it, has scored more there."""
    entry = search.lengths.get(str(card.length))
    scored = {name: card.tasks[name].result.samples for name in card.averaged_tasks}
    if entry is None or entry.scored != scored or (entry.taken and scored.keys() - entry.taken):
        return None
    return entry if not scored or scored == entry.taken or card.stopped_early else None


def length_card(result: LengthResult, only: Collection[str] | None = None) -> LengthCard:
    strata = {name: stratum_of(task) for name, task in result.tasks.items()}
    tasks = {
        name: TaskCard(task, interval([s]) if (s := strata[name]) else None, break_down(task))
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
        interval=interval(weighted) if weighted else None,
        categories={category: fmean(group) for category, group in categories.items()},
        strict=fmean(strict) if scores and len(strict) == len(scores) else None,
        speed=speed(replies),
        server_tokens=fmean(counts) if counts else None,
    )


def _against(card: LengthCard, level: Level, z: float) -> LengthCard:
    if card.average is None or not card.counted:
        return card
    if card.searched:
        verdict = {"pass": True, "fail": False}.get(card.searched.verdict)
        too_close = card.searched.verdict == "too_close"
    else:
        verdict, bounds = level.is_reached_by(card.average), level.bounds(card.strata, z) if card.strata else None
        too_close = bounds is not None and bounds.low < level.score <= bounds.high
    gap = abs(card.average - level.score)
    needed = samples_to_settle([*card.strata, *level.doubt], gap, z) if too_close else None
    return replace(card, passes=verdict, too_close=too_close, samples_to_settle=needed)
