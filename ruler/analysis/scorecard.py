"""One model's results, judged: averages with intervals, and the effective length."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from ruler.analysis.breakdown import Breakdown, Speed, break_down, speed
from ruler.analysis.effective import paper_averages, passes
from ruler.analysis.intervals import Interval, Stratum, averaged, interval, samples_to_settle
from ruler.records import BAR, OFFICIAL_SAMPLES, OFFICIAL_TASKS
from ruler.results.reading import LengthResult, ModelResult, TaskResult


@dataclass(frozen=True)
class TaskCard:
    result: TaskResult
    interval: Interval | None
    breakdown: Breakdown | None


@dataclass(frozen=True)
class LengthCard:
    result: LengthResult
    tasks: Mapping[str, TaskCard]
    averaged_tasks: tuple[str, ...]  # the official ones that have a score
    average: float | None
    strata: Sequence[Stratum]  # empty when a summary does not give its sample counts
    interval: Interval | None
    categories: Mapping[str, float]
    strict: float | None
    speed: Speed | None
    server_tokens: float | None  # the mean of usage.prompt_tokens
    counted: bool = False  # whether it has the model's task set, and so takes part in the verdict
    passes: bool | None = None  # None when it does not count, or a search left it open
    too_close: bool = False
    samples_to_settle: int | None = None
    searched: Mapping[str, Any] | None = None

    @property
    def length(self) -> int:
        return self.result.length


@dataclass(frozen=True)
class Scorecard:
    model: ModelResult
    claimed: int | None
    threshold: float
    lengths: Sequence[LengthCard]
    task_set: tuple[str, ...]
    search: Mapping[str, Any] | None  # while its verdict stands for some length

    @property
    def counted(self) -> list[LengthCard]:
        return [card for card in self.lengths if card.counted]

    @property
    def effective_length(self) -> int | None:
        """None when no official task has a score, or a search stopped before its first verdict."""
        passing = [card.length for card in self.counted if card.passes]
        known = (self.search["finished"] or self.search["fails"] or passing) if self.search else self.counted
        return max(passing, default=0) if known else None

    @property
    def is_lower_bound(self) -> bool:
        longer = [card for card in self.lengths if card.length > (self.effective_length or 0)]
        refused = any(card.searched and card.searched["verdict"] == "refused" for card in longer)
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
        return paper_averages({card.length: card.average for card in self.counted if card.average is not None})

    @property
    def has_all_tasks(self) -> bool:
        return len(self.task_set) == len(OFFICIAL_TASKS)

    @property
    def fewest_samples(self) -> int | None:
        counts = [
            card.tasks[name].result.samples for card in self.counted if not card.searched for name in self.task_set
        ]
        return min(filter(None, counts), default=None)

    @property
    def is_screening(self) -> bool:
        return bool(self.counted) and (
            not self.has_all_tasks or (self.fewest_samples or OFFICIAL_SAMPLES) < OFFICIAL_SAMPLES
        )

    @property
    def settings(self) -> Mapping[str, Any]:
        return next((card.result.manifest.settings for card in self.lengths if card.result.manifest.settings), {})

    @property
    def own_material(self) -> list[str]:
        """The flags that make the scores incomparable with published ones."""
        own = [f"--{name}" for name in ("haystack", "wording") if self.settings.get(name)]
        custom = any(task.result.entry.category == "custom" for card in self.lengths for task in card.tasks.values())
        return own + (["--task_file"] if custom else [])


def stratum_of(task: TaskResult) -> Stratum | None:
    if task.scores:
        return Stratum.of(task.scores)
    if task.score is None or not task.samples:
        return None
    return Stratum(task.samples, task.score / 100, task.score / 100)  # all or nothing: the widest spread possible


def judge(
    model: ModelResult,
    claimed: int | None = None,
    threshold: float | None = None,
    only: Collection[str] = OFFICIAL_TASKS,
) -> Scorecard:
    """`only` limits the averages to some official tasks."""
    cards = [_length_card(result, only) for result in model.lengths]
    search = model.search
    if search and threshold in (None, search["threshold"]) and len(only) == len(OFFICIAL_TASKS):
        cards = [replace(card, searched=_standing_verdict(card, search)) for card in cards]
    sets = Counter(card.averaged_tasks for card in cards)
    task_set = max(sets, key=lambda names: (len(names), sets[names]), default=())
    # A refusal alone does not keep a search in force once full runs have replaced its other verdicts.
    stands = any(card.searched and (card.searched["verdict"] != "refused" or not task_set) for card in cards)
    if threshold is None:
        threshold = search["threshold"] if search and stands else BAR
    cards = [_judged(card, task_set, threshold) for card in cards]
    return Scorecard(
        model, claimed or (search and search["claimed"]) or None, threshold, cards, task_set, search if stands else None
    )


def _standing_verdict(card: LengthCard, search: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The search's entry for a length, unless a run, before it or after it, has scored more there."""
    entry: Mapping[str, Any] | None = search["lengths"].get(str(card.length))
    results = [card.tasks[name].result for name in card.averaged_tasks]
    scored = {result.name: result.samples for result in results}
    if entry is None or entry["scored"] != scored:
        return None
    return (
        entry
        if not scored or scored == entry["taken"] or any(result.entry.stopped_early for result in results)
        else None
    )


def _length_card(result: LengthResult, only: Collection[str]) -> LengthCard:
    strata = {name: stratum_of(task) for name, task in result.tasks.items()}
    tasks = {
        name: TaskCard(task, interval([s]) if (s := strata[name]) else None, break_down(task))
        for name, task in result.tasks.items()
    }
    scores = {name: task.score for name, task in result.tasks.items() if task.score is not None}
    names = tuple(name for name in scores if name in only)
    known = [stratum for name in names if (stratum := strata[name])]
    weighted = averaged(known) if len(known) == len(names) else []
    members = {
        category: [name for name in OFFICIAL_TASKS if OFFICIAL_TASKS[name] == category and name in names]
        for category in OFFICIAL_TASKS.values()
    }
    strict = [
        breakdown.strict for name in names if (breakdown := tasks[name].breakdown) and breakdown.strict is not None
    ]
    replies = [reply for task in result.tasks.values() for reply in task.replies]
    counts = [reply.input_tokens for reply in replies if reply.input_tokens]
    return LengthCard(
        result=result,
        tasks=tasks,
        averaged_tasks=names,
        average=fmean(scores[name] for name in names) if names else None,
        strata=weighted,
        interval=interval(weighted) if weighted else None,
        categories={category: fmean(scores[name] for name in group) for category, group in members.items() if group},
        strict=fmean(strict) if names and len(strict) == len(names) else None,
        speed=speed(replies),
        server_tokens=fmean(counts) if counts else None,
    )


def _judged(card: LengthCard, task_set: tuple[str, ...], threshold: float) -> LengthCard:
    searched = card.searched
    if card.average is None or card.averaged_tasks != task_set:
        return card
    if searched:
        verdict = {"pass": True, "fail": False}.get(searched["verdict"])
        too_close = searched["verdict"] == "too_close"
    else:
        verdict = passes(card.average, threshold)
        too_close = card.interval is not None and card.interval.low < threshold <= card.interval.high
    needed = samples_to_settle(card.strata, abs(card.average - threshold)) if too_close else None
    return replace(card, counted=True, passes=verdict, too_close=too_close, samples_to_settle=needed)
