"""The one rule that ranks models and chooses among them.

Models meet pair by pair, on the tasks and lengths that the pair has, so no third model can change how two compare.
The better one is that which is shown to hold the longer length, or else that whose scores are shown to be higher.
Price decides only between models that are tied, or that both hold the length which is needed.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from statistics import fmean

from ruler.analyse.candidate import Candidate
from ruler.analyse.changes import changes, direction
from ruler.analyse.length_card import LengthCard
from ruler.analyse.reach import Holds
from ruler.core.lengths import nominal

_CHEAPER = 0.95  # of the other's price; a smaller difference may be the luck of a cache or a tokenizer


@dataclass(frozen=True)
class Outcome:
    """Of one pair. With no winner and no doubt, the two are tied."""

    winner: Candidate | None = None
    loser_scores_higher: bool = False  # and was too close to call at the length that the winner holds
    nothing_shared: bool = False

    @property
    def is_tie(self) -> bool:
        return not (self.winner or self.nothing_shared)


@dataclass(frozen=True)
class Ranking:
    ranked: Sequence[Candidate]  # the best first
    unranked: Sequence[Candidate]
    outcomes: Mapping[frozenset[Candidate], Outcome]
    need: int | None
    holds: Mapping[Candidate, Holds]  # the length that is needed
    common_bar: float | None  # the highest relative bar that a model is held to there, in place of its own

    @property
    def candidates(self) -> list[Candidate]:
        return [*self.ranked, *self.unranked]

    def outcome(self, one: Candidate, other: Candidate) -> Outcome:
        return self.outcomes[frozenset((one, other))]

    def tied_with(self, candidate: Candidate) -> list[Candidate]:
        others = [other for other in self.ranked if other is not candidate] if candidate.is_ranked else []
        return [other for other in others if self.outcome(candidate, other).is_tie]

    @property
    def places(self) -> list[list[Candidate]]:
        """The ranked models in groups, each of which is tied throughout."""
        groups: list[list[Candidate]] = []
        for candidate in self.ranked:
            if groups and all(self._are_level(candidate, other) for other in groups[-1]):
                groups[-1].append(candidate)
            else:
                groups.append([candidate])
        return groups

    def _are_level(self, one: Candidate, other: Candidate) -> bool:
        if self.need and (self.holds[one] == "yes" or self.holds[other] == "yes"):
            return _for_need(one, other, self.need, self.holds) is None and self.outcome(one, other).is_tie
        return self.outcome(one, other).is_tie

    @property
    def holding(self) -> list[Candidate]:
        return [each for each in self.ranked if self.holds.get(each) == "yes"]

    @property
    def leader(self) -> Candidate | None:
        """The first model, if it is shown to pass."""
        if self.need:
            return next(iter(self.holding), None)
        return self.ranked[0] if self.ranked and self.ranked[0].reach.held else None

    @property
    def challengers(self) -> list[Candidate]:
        """The models that the first is not shown to be at least as good as."""
        first = self.ranked[0]
        outcomes = {other: self.outcome(first, other) for other in self.ranked[1:]}
        return [
            other
            for other, outcome in outcomes.items()
            if outcome.winner is other or outcome.loser_scores_higher or outcome.nothing_shared
        ]

    @property
    def tested_harder(self) -> list[Candidate]:
        """The models that miss the need only on tasks which the first has not run, and would be chosen without them."""
        if not (self.need and (first := self.leader)):
            return []
        others = [other for other in self.ranked if other.tasks > first.tasks and self.holds[other] != "yes"]
        holding = [
            each
            for each in others
            if each.reach_on(first.tasks, each.bar_from(first, first.tasks)).holds(self.need) == "yes"
        ]
        return [each for each in holding if not is_cheaper(first, each, self.need)]

    @property
    def is_provisional(self) -> bool:
        """Whether the rest of an unfinished job may overturn it. That another model broke off holds nothing up."""
        first, *others = self.candidates
        if any(each.is_paused and each.is_cut_short for each in others):
            return True
        is_interrupted = any(each.is_cut_short and not each.card.model.problem for each in others)
        return first.is_cut_short and (is_interrupted or any(each.reach.held > first.reach.held for each in others))

    def compared_length(self, candidate: Candidate) -> LengthCard | None:
        return candidate.lengths.get(self.compared_at or 0)

    @cached_property
    def compared_at(self) -> int | None:
        """The length for a table of prices and speeds: the need, or else the longest under it that all have."""
        if self.need and any(nominal(self.need) in each.lengths for each in self.ranked):
            return nominal(self.need)
        shared = sorted(set.intersection(*(set(each.lengths) for each in self.ranked))) if self.ranked else []
        wanted = [length for length in shared if length <= nominal(self.need or length)]
        return max(wanted, default=min(shared, default=None))


def rank(candidates: Sequence[Candidate], need: int | None) -> Ranking:
    by_name = sorted(candidates, key=lambda each: each.name)
    ranked, unranked = [each for each in by_name if each.is_ranked], [each for each in by_name if not each.is_ranked]
    outcomes = {frozenset(pair): head_to_head(*pair) for pair in combinations(ranked, 2)}
    bars = {each: _bar_for_need(each, ranked, need) for each in ranked} if need else {}
    holds: dict[Candidate, Holds] = {}
    if need:
        holds = {each: each.reach_on(each.tasks, bars[each]).holds(need) for each in ranked}
        holds |= {each: "no" if each.reach.rules_out(need) else "untested" for each in unranked}

    def preferred(one: Candidate, other: Candidate) -> Candidate | None:
        return (_for_need(one, other, need, holds) if need else None) or outcomes[frozenset((one, other))].winner

    common_bar = max(filter(None, bars.values()), default=None)
    return Ranking(_in_order(ranked, preferred), unranked, outcomes, need, holds, common_bar)


def head_to_head(one: Candidate, other: Candidate) -> Outcome:
    """Under a relative bar, both are held to the higher of their two bars, so one that is bad everywhere loses."""
    if not (tasks := one.tasks & other.tasks):
        return Outcome(nothing_shared=True)
    reaches = {
        one: one.reach_on(tasks, one.bar_from(other, tasks)),
        other: other.reach_on(tasks, other.bar_from(one, tasks)),
    }
    behind, ahead = sorted(reaches, key=lambda each: nominal(reaches[each].held))
    held = nominal(reaches[ahead].held)
    baseline = ahead.card.baseline
    if baseline and held <= nominal(baseline.length) and _scores_higher(one, other) is behind:
        return Outcome(behind)  # to hold only one's own baseline shows nothing
    if held > nominal(reaches[behind].held):
        is_open = not reaches[behind].rules_out(held) and max(behind.lengths) >= held
        return Outcome(ahead, loser_scores_higher=is_open and _scores_higher(one, other) is behind)
    if winner := _scores_higher(one, other):
        return Outcome(winner)
    behind, ahead = sorted(reaches, key=lambda each: nominal(reaches[each].longest_pass))
    if nominal(reaches[ahead].longest_pass) > nominal(reaches[behind].longest_pass):  # past a dip
        return Outcome(ahead)
    return Outcome(nothing_shared=one.lengths.keys().isdisjoint(other.lengths))


def _scores_higher(one: Candidate, other: Candidate) -> Candidate | None:
    shared = [
        change for change in changes(one.card, other.card) if change.base.counted and change.new and change.new.counted
    ]
    return {1: other, -1: one}.get(direction(shared))


def is_cheaper(one: Candidate, other: Candidate, length: int | None = None) -> bool:
    """At that length, or else at the longest that both hold. An unknown price is neither cheaper nor dearer."""
    length = length or min(each.reach.held or min(each.lengths) for each in (one, other))
    own, theirs = one.cost_at(length), other.cost_at(length)
    return own is not None and theirs is not None and own < _CHEAPER * theirs


def _bar_for_need(candidate: Candidate, ranked: Sequence[Candidate], need: int) -> float | None:
    """The highest relative bar among the models that are in the running: not one that never got as far."""
    rivals = [
        other
        for other in ranked
        if other is not candidate and other.tasks >= candidate.tasks and _was_tried_for(other, need)
    ]
    return max(filter(None, (candidate.bar_from(other, candidate.tasks) for other in rivals)), default=None)


def _was_tried_for(candidate: Candidate, need: int) -> bool:
    if max(candidate.lengths) >= nominal(need):
        return True
    # A search stops at the first length that fails.
    fits = nominal(candidate.reach.window or need) >= nominal(need)
    return fits and not candidate.is_unfinished and any(each.passes is False for each in candidate.card.counted)


def _for_need(one: Candidate, other: Candidate, need: int, holds: Mapping[Candidate, Holds]) -> Candidate | None:
    """The one that holds the length, or the cheaper if both do."""
    holding = [each for each in (one, other) if holds[each] == "yes"]
    if len(holding) < 2:
        return next(iter(holding), None)
    if is_cheaper(one, other, need):
        return one
    return other if is_cheaper(other, one, need) else None


def _in_order(
    candidates: Sequence[Candidate], preferred: Callable[[Candidate, Candidate], Candidate | None]
) -> list[Candidate]:
    """First the models that no other beats, the cheapest leading; then those that none of the rest beats; and so on."""
    beaten_by: dict[Candidate, set[Candidate]] = {each: set() for each in candidates}
    for one, other in combinations(candidates, 2):
        if winner := preferred(one, other):
            beaten_by[other if winner is one else one].add(winner)
    order: list[Candidate] = []
    rest = list(candidates)
    while rest:
        # Pairs with unlike tasks or lengths can beat each other in a circle, so that none is unbeaten.
        defeats = {each: len(beaten_by[each].intersection(rest)) for each in rest}
        best = [each for each in rest if defeats[each] == min(defeats.values())]
        order += sorted(best, key=_tie_break)
        rest = [each for each in rest if each not in best]
    return order


def _tie_break(candidate: Candidate) -> tuple[int, float, float]:
    held = nominal(candidate.reach.held)
    cost = candidate.cost_at(held or candidate.card.suite.baseline_length)
    mean = fmean(length.average or 0 for length in candidate.card.counted)
    return -held, math.inf if cost is None else cost, -mean
