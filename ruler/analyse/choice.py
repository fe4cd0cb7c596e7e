"""Which model to choose: what each is shown to hold, which are tied, and what a request costs."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from ruler.analyse.comparison import changes
from ruler.analyse.intervals import averaged, interval
from ruler.analyse.length_card import LengthCard
from ruler.analyse.scorecard import Scorecard, scorecard
from ruler.core.lengths import nominal
from ruler.suites.suite import Bar

Holds = Literal["yes", "too_close", "untested", "no"]


@dataclass(frozen=True, eq=False)
class Offer:
    card: Scorecard
    request_cost: float | None  # at the length that all share
    latency: float | None
    holds: Holds | None = None  # the length that is needed
    cost_at_need: float | None = None
    tie: int = 0  # models with the same number are tied

    @property
    def name(self) -> str:
        return self.card.model.name

    @property
    def is_capped(self) -> bool:
        search, manifests = self.card.search, (each.result.manifest for each in self.card.lengths)
        return bool(search and search.capped) or any(each.given_up_as == "capped" for each in manifests)

    @property
    def is_cut_short(self) -> bool:
        """Whether the money or a fault ended its job before any length had failed."""
        model, search = self.card.model, self.card.search
        stopped = self.is_capped or model.problem or model.is_being_written or (search and not search.finished)
        return bool(stopped) and _fails_at(self.card) == math.inf


@dataclass(frozen=True)
class Choice:
    offers: Sequence[Offer]  # in the ranking's order
    compared_at: int | None  # the length at which price and speed are compared
    need: int | None
    common_bar: float | None  # the best model's, where each has its own

    def tied_with(self, offer: Offer) -> list[Offer]:
        return [other for other in self.offers if other.tie == offer.tie and other is not offer]

    @property
    def holding(self) -> list[Offer]:
        return sorted(
            (offer for offer in self.offers if offer.holds == "yes"), key=lambda offer: _known(offer.cost_at_need)
        )

    @property
    def leaders(self) -> list[Offer]:
        """The best model and those tied with it, the cheapest first if all their prices are known."""
        best = [offer for offer in self.offers if offer.tie == 0 and offer.card.effective_length]
        is_priced = all(offer.request_cost is not None for offer in best)
        return sorted(best, key=lambda offer: _known(offer.request_cost)) if is_priced else best

    @property
    def bargain(self) -> Offer | None:
        """The cheapest model that is shown to hold as much as the best one does, under a fixed bar."""
        best = next(iter(self.leaders), None)
        if best is None or best.card.bar.keep or not best.card.effective_length:
            return None
        equals = (offer for offer in self.offers if _sure(offer.card) >= nominal(best.card.effective_length))
        return min(equals, key=lambda offer: _known(offer.request_cost), default=None)


def choose(ranked: Sequence[Scorecard], need: int | None, only: Collection[str] | None) -> Choice:
    each = [{nominal(length.length) for length in card.counted} for card in ranked if card.counted]
    shared = sorted(set.intersection(*each)) if each else []
    at = max((length for length in shared if length <= nominal(need or length)), default=next(iter(shared), None))
    bars = [card.threshold for card in ranked if card.bar.keep and card.threshold is not None]
    common = max(bars) if bars and need else None
    offers: list[Offer] = []
    head = None  # of the latest group of tied models
    for card in ranked:
        length = next((length for length in card.counted if nominal(length.length) == at), None)
        offer = Offer(card, length.request_cost if length else None, _latency(length), tie=len(offers))
        if need:
            judged = card if common is None else scorecard(card.model, card.suite, None, Bar(common), only)
            offer = replace(offer, holds=_holds(judged, nominal(need)), cost_at_need=_cost_at(card, need))
        # One that was not tested as far as the others is neither worse than they are nor their equal.
        if card.counted and not (head and _stops_short_of(card, head.card)):
            offer = replace(offer, tie=head.tie) if head and not _is_clearly_better(head.card, card) else offer
            head = head if head and head.tie == offer.tie else offer
        offers.append(offer)
    return Choice(offers, at, need, common)


def _known(cost: float | None) -> float:
    return math.inf if cost is None else cost


def _latency(length: LengthCard | None) -> float | None:
    return length.speed.median_seconds if length and length.speed else None


def _sure(card: Scorecard) -> int:
    """The longest length that is shown to pass."""
    return max((nominal(each.length) for each in card.counted if each.passes and not each.too_close), default=0)


def _fails_at(card: Scorecard) -> float:
    """The shortest length, past all that may pass, that is shown to fail or that the server refuses."""
    longer = (each for each in card.lengths if each.length > (card.effective_length or 0))
    failing = (each for each in longer if (each.passes is False and not each.too_close) or each.state == "refused")
    return min((nominal(each.length) for each in failing), default=math.inf)


def _stops_short_of(card: Scorecard, other: Scorecard) -> bool:
    lengths, others = ({nominal(length.length) for length in each.counted} for each in (card, other))
    is_open = _fails_at(card) == math.inf and max(lengths) < nominal(other.effective_length or 0)
    return is_open or lengths.isdisjoint(others)


def _holds(card: Scorecard, need: int) -> Holds:
    if _sure(card) >= need:
        return "yes"
    if _fails_at(card) <= need or nominal(card.model.stored("window") or need) < need:
        return "no"
    return "too_close" if any(each.too_close and nominal(each.length) >= need for each in card.counted) else "untested"


def _cost_at(card: Scorecard, length: int) -> float | None:
    """As billed where that length was run, and otherwise at the list price."""
    if exact := next((each for each in card.counted if nominal(each.length) == nominal(length)), None):
        return exact.request_cost
    price = card.model.spending.price
    written = [each.spending.output_tokens / each.spending.requests for each in card.counted if each.spending.requests]
    return price.most(length, fmean(written)) if price and written else None


def _is_clearly_better(card: Scorecard, other: Scorecard) -> bool:
    if not card.bar.keep and _fails_at(other) <= _sure(card):
        return True
    # Scores that a search stopped early are too rough to tell two models apart.
    alike = [each for each in changes(card, other) if each.new and each.strata and each.base.counted]
    alike = [
        each
        for each in alike
        if card.bar.keep or not (each.base.stopped_early or (each.new and each.new.stopped_early))
    ]
    return bool(alike) and interval(averaged([part for each in alike for part in each.strata], len(alike))).high < 0
