"""What some requests will probably cost, what they can cost at most, and the cap that they need."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ruler.cost.estimate import Estimate, Load
from ruler.cost.habits import BillingHabits
from ruler.cost.spending import dollars, dollars_at_most, requests_text

_MISCOUNT = 1.05  # a server may count a few more tokens than we do
_LEEWAY = 2  # a cap that we suggest is at most so many times the likely cost


@dataclass(frozen=True)
class Forecast:
    likely: Estimate
    most: Estimate
    room: Estimate  # what a cap must have left for the likely requests to be sent
    is_priced: bool

    @classmethod
    def of(cls, habits: BillingHabits, likely: Sequence[Load], most: Sequence[Load]) -> Forecast:
        is_priced = habits.tariff.price is not None
        return cls(habits.likely(likely), habits.most(most), habits.room_needed(likely), is_priced)

    @classmethod
    def total(cls, parts: Sequence[Forecast]) -> Forecast:
        likely, most, room = (
            sum((getattr(each, name) for each in parts), Estimate()) for name in ("likely", "most", "room")
        )
        return cls(likely, most, room, any(each.is_priced for each in parts))

    def needs(self, in_money: bool = True) -> float:
        """Of a cap. The most can be a hundred times the likely cost, and so would be no cap at all."""
        room, most = (self.room.money, self.most.money) if in_money else (self.room.tokens, self.most.tokens)
        return min(_MISCOUNT * most, _LEEWAY * room)

    def amounts(self, in_money: bool = True) -> str:
        if in_money:
            return f"about {dollars(self.likely.money)}, and at most {dollars_at_most(self.most.money)}"
        return f"about {self.likely.tokens:,} tokens, and at most {self.most.tokens:,}"

    def likely_line(self, label: str) -> str:
        cost = f", about {dollars(self.likely.money)}" if self.is_priced else ""
        return f"{label}: {requests_text(self.likely.requests)}, {self.likely.input_tokens:,} input tokens{cost}"

    def line(self, label: str, done: int = 0, with_probes: Forecast | None = None) -> str:
        likely, most, priced = self.likely, self.most, with_probes or self
        cost = f", about {dollars(priced.likely.money)}, at most {dollars_at_most(priced.most.money)}"
        cost = cost if self.is_priced else ""
        if likely.cached_tokens:
            cost += f"; a cache can serve {likely.cached_tokens / likely.input_tokens:.0%} of the input"
        already = f"; {done:,} already done" if done else ""
        return (
            f"{label}: {requests_text(most.requests)}, {most.input_tokens:,} input tokens, "
            f"up to {most.output_tokens:,} output tokens{cost}{already}"
        )


def cap_text(amount: float, in_money: bool = True) -> str:
    """Rounded up, as a value for --max_cost or --budget."""
    if not in_money:
        return f"{math.ceil(amount / 1000)}k"
    return str(math.ceil(amount)) if amount >= 20 else f"{math.ceil(100 * amount) / 100:.2f}"
