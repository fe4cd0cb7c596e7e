"""Several models side by side, on equal terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from ruler.analyse.bar import Level
from ruler.analyse.choice import Choice, choose
from ruler.analyse.comparison import LengthChange, changes, setup_differences
from ruler.analyse.gates import Gate, drop_gate, unless_in_doubt
from ruler.analyse.scorecard import Scorecard, scorecard
from ruler.core.lengths import nominal
from ruler.record.reading import ModelResult
from ruler.suites.suite import Bar, Published, Suite


@dataclass(frozen=True)
class Wishes:
    """What a comparison is asked beyond the ranking."""

    leaderboard: bool = False
    max_drop: float | None = None
    max_task_drop: float | None = None
    need: int | None = None

    @property
    def is_gated(self) -> bool:
        return (self.max_drop, self.max_task_drop) != (None, None)


@dataclass(frozen=True)
class Standing:
    name: str
    source: str  # measured, published or maker
    claimed: int | None
    effective: int | None
    lower_bound: bool
    averages: dict[int, float]  # by nominal length
    baseline: tuple[int, float] | None  # its length and its average, under a relative bar
    card: Scorecard | None = None
    mean: float | None = None  # over the lengths that all have


@dataclass(frozen=True)
class Pair:
    base: Scorecard
    new: Scorecard
    differences: dict[str, tuple[str, str]]
    lengths: Sequence[LengthChange]


@dataclass(frozen=True)
class Comparison:
    suite: Suite
    bar: Bar
    cards: Sequence[Scorecard]
    standings: Sequence[Standing]
    shared_lengths: Sequence[int]
    pairs: Sequence[Pair]  # each later model against the first
    narrowed_to: Sequence[str]  # the tasks that all share, when their task sets differ
    gate: Gate | None
    choice: Choice


def compare(
    models: Sequence[ModelResult],
    suite: Suite,
    claimed: Sequence[int | None],
    asked: Bar,
    wishes: Wishes,
) -> Comparison:
    bar = asked.over(suite.bar)  # the same for all, whatever bar a search in one of the folders had
    cards = [scorecard(model, suite, claim, bar) for model, claim in zip(models, claimed, strict=True)]
    task_sets = [card.task_set for card in cards if card.task_set]
    shared = [name for name in next(iter(task_sets), ()) if all(name in tasks for tasks in task_sets)]
    narrowed = shared if any(len(tasks) > len(shared) for tasks in task_sets) else []
    if narrowed:
        cards = [scorecard(model, suite, claim, bar, narrowed) for model, claim in zip(models, claimed, strict=True)]
    pairs = [Pair(cards[0], card, setup_differences(cards[0], card), changes(cards[0], card)) for card in cards[1:]]

    standings = [_measured(card) for card in cards]
    standings += [_published(row, suite, bar) for row in suite.leaderboard()] if wishes.leaderboard else []
    lengths = set.intersection(*[set(standing.averages) for standing in standings if standing.averages] or [set()])
    gate, ranked = _gate(pairs[0], wishes) if wishes.is_gated else None, _ranked(standings, lengths, bar)
    choice = choose([each.card for each in ranked if each.card], wishes.need, narrowed or None)
    return Comparison(suite, bar, cards, ranked, sorted(lengths), pairs, narrowed, gate, choice)


def _gate(pair: Pair, wishes: Wishes) -> Gate:
    def assuming(score: float) -> Gate:
        base = scorecard(pair.base.model.assuming(1 - score), pair.base.suite, None, pair.base.bar)
        new = scorecard(pair.new.model.assuming(score), pair.new.suite, None, pair.new.bar)
        return drop_gate(changes(base, new), wishes.max_drop, wishes.max_task_drop)

    has_failures = any(length.failed for card in (pair.base, pair.new) for length in card.lengths)
    extremes = [assuming(0), assuming(1)] if has_failures else []
    return unless_in_doubt(
        drop_gate(pair.lengths, wishes.max_drop, wishes.max_task_drop), [pair.base, pair.new], extremes
    )


def with_distinct_names(models: Sequence[ModelResult]) -> list[ModelResult]:
    names = [model.name for model in models]
    return [replace(model, name=str(model.folder)) if names.count(model.name) > 1 else model for model in models]


def _measured(card: Scorecard) -> Standing:
    averages = {nominal(length.length): length.average or 0 for length in card.counted}
    baseline = (card.baseline.length, card.baseline.average or 0) if card.baseline else None
    effective = card.effective_length
    return Standing(card.model.name, "measured", card.claimed, effective, card.is_lower_bound, averages, baseline, card)


def _published(row: Published, suite: Suite, bar: Bar) -> Standing:
    """Makers' own effective lengths do not follow from their scores, so every row is held to one rule."""
    length = nominal(bar.baseline or suite.baseline_length)
    baseline = (length, row.averages[length]) if bar.keep and length in row.averages else None
    level = baseline and Level.relative(bar.keep, baseline[1], 0) if bar.keep else Level(bar.threshold or 0)
    effective = level.effective_length(row.averages) if level else None
    source = "maker" if row.by_maker else "published"
    return Standing(row.model, source, row.claimed, effective, effective == max(row.averages), row.averages, baseline)


def _ranked(standings: list[Standing], shared: set[int], bar: Bar) -> list[Standing]:
    """By effective length, and then by the mean score over the lengths that all have.

    Under a relative bar only the mean counts, as a model that is equally bad everywhere has a long effective length.
    """

    def with_mean(standing: Standing) -> Standing:
        scores = [average for length, average in standing.averages.items() if length in shared or not shared]
        return replace(standing, mean=fmean(scores) if scores else None)

    def merit(standing: Standing) -> tuple[float, float]:
        mean = -1 if standing.mean is None else standing.mean
        sure = (
            standing.card.extremes[0].effective_length
            if standing.card and standing.card.extremes
            else standing.effective
        )
        effective = -1 if sure is None else nominal(sure)
        return (mean, effective) if bar.keep else (effective, mean)

    return sorted(map(with_mean, standings), key=merit, reverse=True)
