"""What requests did cost, and amounts of money in words."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from ruler.core.records import Expense, Reply
from ruler.cost.estimate import Size, Tariff
from ruler.cost.habits import BillingHabits
from ruler.cost.prices import Price, cost_of, input_of


def dollars(amount: float) -> str:
    return (
        f"${amount:,.2f}" if amount >= 0.1 or amount == 0 else f"${amount:.{len(str(int(1 / max(amount, 1e-9)))) + 1}f}"
    )


def dollars_at_most(amount: float) -> str:
    """Rounded up, so that it stays a bound."""
    shown = dollars(amount)
    step = 10.0 ** -len(shown.partition(".")[2])
    return shown if float(shown[1:].replace(",", "")) >= amount - 1e-12 else dollars(amount + step / 2)


def requests_text(count: int) -> str:
    return "1 request" if count == 1 else f"{count:,} requests"


@dataclass
class Spending:
    price: Price | None
    requests: int = 0
    unscored: int = 0  # of those: probes, and replies that were turned down
    uncounted: int = 0  # of those: replies for which the server gave no usage
    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    money: float = 0.0  # with the judge's
    judge_requests: int = 0  # these are in no count above
    judge_tokens: int = 0
    judge_money: float = 0.0
    lost: int = 0  # requests that gave no reply, and may have been billed. They are in no figure above
    billed: list[Reply | Expense] = field(default_factory=list, repr=False)

    @classmethod
    def of(cls, billed: Iterable[Reply | Expense], price: Price | None) -> Spending:
        spending = cls(price)
        for each in billed:
            spending.add(each)
        return spending

    @property
    def spent(self) -> float | None:
        return self.money if self.price else None

    @property
    def lost_money(self) -> float:
        """At a cautious guess, going by what the other requests have cost."""
        loads = [Size.of(each).load(1) for each in self.billed if each.is_lost]
        return BillingHabits(Tariff(self.price), self.billed).if_lost(loads).money if loads else 0.0

    def add(self, billed: Reply | Expense) -> None:
        self.billed.append(billed)
        if billed.is_lost:
            self.lost += 1
            return
        self.money += cost_of(billed, self.price)
        if billed.for_judge:
            self.judge_requests += 1
            self.judge_tokens += input_of(billed) + (billed.output_tokens or 0)
            self.judge_money += billed.cost or 0
            return
        self.requests += 1
        self.unscored += isinstance(billed, Expense)
        self.uncounted += billed.input_tokens is None and bool(input_of(billed))
        self.input_tokens += input_of(billed)
        self.cached_tokens += billed.cached_tokens or 0
        self.cache_write_tokens += billed.cache_write_tokens or 0
        self.output_tokens += billed.output_tokens or 0
        self.reasoning_tokens += getattr(billed, "reasoning_tokens", None) or 0

    def line(self, label: str) -> str:
        cost = dollars(self.money) if self.price else "cost unknown"
        amount = f" {dollars_at_most(self.lost_money)}" if self.price else ""
        judged = f"also {requests_text(self.judge_requests)} to the judge, with {self.judge_tokens:,} tokens"
        remarks = {
            judged + (f", for {dollars(self.judge_money)}" if self.judge_money else ""): self.judge_requests,
            f"{self.cached_tokens:,} input tokens came from a cache": self.cached_tokens,
            "1 request was a probe or is unscored": self.unscored == 1,
            f"{self.unscored:,} requests were probes or are unscored": self.unscored > 1,
            f"{self.uncounted:,} replies came with no usage: input by our count, output unknown": self.uncounted,
            f"{self.lost:,} lost request{'s' if self.lost > 1 else ''} may add{amount or ' to that'}": self.lost,
        }
        details = "; ".join(remark for remark, applies in remarks.items() if applies)
        return (
            f"{label}: {requests_text(self.requests)}, {self.input_tokens:,} input tokens, "
            f"{self.output_tokens:,} output tokens, {cost}{details and f' ({details})'}"
        )


def lost_tokens(billed: Iterable[Reply | Expense]) -> list[int]:
    """Of input and of output, in the requests that may have been billed and gave no reply."""
    lost = [each for each in billed if each.is_lost]
    return [sum(each.input_tokens or 0 for each in lost), sum(each.output_tokens or 0 for each in lost)]
