"""Several models side by side, on equal terms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from ruler.analysis.comparison import LengthChange, changes, setup_differences
from ruler.analysis.effective import effective_length, nominal
from ruler.analysis.gates import Gate, max_drop_gate
from ruler.analysis.leaderboard import published
from ruler.analysis.scorecard import Scorecard, judge
from ruler.records import BAR
from ruler.results.reading import ModelResult


@dataclass(frozen=True)
class Standing:
    name: str
    source: str  # measured, published or maker
    claimed: int | None
    effective: int | None
    lower_bound: bool
    averages: dict[int, float]  # by nominal length
    card: Scorecard | None = None


@dataclass(frozen=True)
class Pair:
    base: Scorecard
    new: Scorecard
    differences: dict[str, tuple[str, str]]
    lengths: Sequence[LengthChange]


@dataclass(frozen=True)
class Comparison:
    cards: Sequence[Scorecard]
    threshold: float
    standings: Sequence[Standing]
    pairs: Sequence[Pair]  # each later model against the first
    narrowed_to: Sequence[str]  # the tasks that all share, when their task sets differ
    gate: Gate | None


def compare(
    models: Sequence[ModelResult],
    claimed: Sequence[int | None],
    threshold: float | None = None,
    leaderboard: bool = False,
    max_drop: float | None = None,
) -> Comparison:
    bar = BAR if threshold is None else threshold
    models = with_distinct_names(models)
    cards = [judge(model, claim, bar) for model, claim in zip(models, claimed, strict=True)]
    shared = [name for name in cards[0].task_set if all(name in card.task_set for card in cards)]
    narrowed = shared if len({card.task_set for card in cards}) > 1 else []
    if narrowed:
        cards = [judge(card.model, card.claimed, bar, only=narrowed) for card in cards]
    pairs = [Pair(cards[0], card, setup_differences(cards[0], card), changes(cards[0], card)) for card in cards[1:]]

    standings = [_measured(card) for card in cards]
    if leaderboard:
        for row in published():
            # Makers' own effective lengths do not follow from their scores, so every row is held to one rule.
            effective = effective_length(row.averages, bar)
            source = "maker" if row.by_maker else "published"
            standings.append(
                Standing(row.model, source, row.claimed, effective, effective == max(row.averages), row.averages)
            )
    gate = None if max_drop is None else max_drop_gate(pairs[0].lengths, max_drop)
    return Comparison(cards, bar, _ranked(standings), pairs, narrowed, gate)


def with_distinct_names(models: Sequence[ModelResult]) -> list[ModelResult]:
    names = [model.name for model in models]
    return [replace(model, name=str(model.folder)) if names.count(model.name) > 1 else model for model in models]


def _measured(card: Scorecard) -> Standing:
    averages = {nominal(length.length): length.average for length in card.counted if length.average is not None}
    return Standing(
        card.model.name, "measured", card.claimed, card.effective_length, card.is_lower_bound, averages, card
    )


def _ranked(standings: list[Standing]) -> list[Standing]:
    """By effective length, then by the mean over the lengths that all have."""
    shared = set.intersection(*[set(standing.averages) for standing in standings if standing.averages] or [set()])

    def merit(standing: Standing) -> tuple[int, float]:
        scores = [average for length, average in standing.averages.items() if length in shared or not shared]
        return (-1, 0.0) if standing.effective is None else (nominal(standing.effective), fmean(scores or [0]))

    return sorted(standings, key=merit, reverse=True)
