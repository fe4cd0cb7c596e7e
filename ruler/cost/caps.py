"""Caps on spending, in money or in tokens."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ruler.ask.backend import TooLong
from ruler.cost.account import Account, Covers, Usage
from ruler.cost.estimate import Estimate
from ruler.cost.spending import dollars

MONEY, TOKENS = "max_cost", "budget"  # the settings that are caps


@dataclass(frozen=True, eq=False)
class Cap:
    setting: str
    amount: float
    covers: Covers = lambda purpose: True
    before: float = 0.0  # what was spent before it began to count
    is_unasked: bool = False  # whether it stands in for a cap that the user did not give
    shards: int = 1  # it is one of so many equal shares
    taken: float = 0.0  # by other jobs, before the rest was shared

    @property
    def flag(self) -> str:
        return f"--{self.setting}"

    @property
    def in_money(self) -> bool:
        return self.setting == MONEY

    def shown(self, amount: float) -> str:
        return dollars(amount) if self.in_money else f"{amount:,.0f} tokens"

    def __str__(self) -> str:
        return self.shown(self.amount)

    def only(self, covers: Covers) -> "Cap":
        """The same, for those of its requests that this covers too."""
        return replace(self, covers=lambda purpose: self.covers(purpose) and covers(purpose))

    def cost(self, estimate: Estimate) -> float:
        return estimate.money if self.in_money else estimate.tokens

    def usage(self, accounts: Iterable[Account]) -> Usage:
        return Usage(*map(sum, zip(*(each.usage(self.covers, self.in_money) for each in accounts), strict=True)))

    def has_room(self, usage: Usage, cost: Estimate, is_doubting: bool = False) -> bool:
        held = usage.in_batches + (usage.doubted if is_doubting else usage.in_flight)
        return usage.spent + held + self.cost(cost) <= self.before + self.amount + 1e-9


class OverBudget(TooLong):
    """The money or the tokens that the user allowed do not reach for this length."""

    def __init__(self, cap: Cap, usage: Usage) -> None:
        rule = "with no --max_cost, the job may spend" if cap.is_unasked else f"{cap.flag} allows"
        whose = " for this shard" if cap.shards > 1 else ""
        spent = f"{cap.shown(max(0, usage.spent - cap.before))} {'is' if cap.in_money else 'are'} spent"
        super().__init__(f"{rule} {cap}{whose}, of which {spent}")
        self.cap = cap
