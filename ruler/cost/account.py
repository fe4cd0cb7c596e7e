"""What one model has cost, and what is on its way: in all its folders, whichever process asked."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ruler.core.records import Expense, Reply
from ruler.cost.estimate import Estimate, Load, Size, Tariff
from ruler.cost.habits import BillingHabits
from ruler.cost.prices import BATCH_SHARE, cost_of, input_of

# A server may bill more than it has let us know, and does so likeliest in a task's first replies at a length.
_LASTING_DOUBT, _FIRST_DOUBT = 2, 16


class Purpose(NamedTuple):
    """What a request was for, as far as caps tell requests apart."""

    model: Path
    shard: str | None  # its folder's name
    length: int
    task: str
    for_search: bool


Covers = Callable[[Purpose], bool]
Requests = Counter[tuple[Purpose, Size]]


class Usage(NamedTuple):
    """In dollars, or in tokens."""

    spent: float = 0.0  # with a cautious guess for the lost requests
    in_batches: float = 0.0
    in_flight: float = 0.0
    doubted: float = 0.0  # those in flight, if the server should bill several times what it has so far

    @property
    def committed(self) -> float:
        """What will have been paid even if nothing more is sent, but for the live requests in flight."""
        return self.spent + self.in_batches


class Account:
    def __init__(self, tariff: Tariff, reply_limits: Mapping[str, int]) -> None:
        """`reply_limits` are for what an earlier release recorded without its limit."""
        self.habits, self.reply_limits = BillingHabits(tariff), reply_limits
        self._live, self._in_batch = replace(tariff, share=1), replace(tariff, share=BATCH_SHARE)
        self.searched: list[Reply | Expense] = []
        self.lost, self.in_flight, self.in_batches = Requests(), Requests(), Requests()
        self.abandoned = Requests()  # in flight when their job was killed
        self._paid: defaultdict[Purpose, Estimate] = defaultdict(Estimate)

    def add(self, purpose: Purpose, billed: Reply | Expense) -> None:
        if billed.for_search:
            self.searched.append(billed)
        if billed.is_lost:
            self.lost[purpose, Size.of(billed)] += 1
            return
        limit, price = billed.reply_limit or self.reply_limits.get(billed.task, 0), self.habits.tariff.price
        self.habits.learn(billed, limit if isinstance(billed, Reply) else 0)
        paid = self._paid[purpose]
        paid.requests += isinstance(billed, Reply)
        paid.input_tokens += input_of(billed)
        paid.output_tokens += limit if billed.output_tokens is None else billed.output_tokens
        paid.money += cost_of(billed, price, limit)

    def usage(self, covers: Covers, in_money: bool) -> Usage:
        def total(requests: Requests, cost: Callable[[Purpose, Load], Estimate]) -> float:
            own = (cost(at, size.load(count, at.task)) for (at, size), count in requests.items() if covers(at))
            return sum(each.money if in_money else each.tokens for each in own)

        paid = sum(each.money if in_money else each.tokens for purpose, each in self._paid.items() if covers(purpose))
        return Usage(
            paid + total(self.lost + self.abandoned, lambda _, load: self.habits.if_lost([load])),
            total(self.in_batches, lambda _, load: self.habits.most([load], self._in_batch)),
            total(self.in_flight, lambda _, load: self.most(load)),
            total(self.in_flight, self.doubted),
        )

    def has_replies_at(self, length: int) -> bool:
        return any(each.requests for purpose, each in self._paid.items() if purpose.length == length)

    def most(self, live: Load) -> Estimate:
        return self.habits.most([live], self._live)

    def doubted(self, purpose: Purpose, load: Load, tariff: Tariff | None = None) -> Estimate:
        """What must be left for requests to be sent together. With no tariff, they are live ones."""
        most = self.habits.most([load], tariff or self._live)
        likely = self.habits.likely([load], tariff=tariff or self._live)
        replies = self._paid[purpose].requests if purpose in self._paid else 0
        doubt = _LASTING_DOUBT + _FIRST_DOUBT / (replies + 1)
        tokens = max(most.tokens, int(doubt * likely.tokens))
        return Estimate(load.requests, tokens, 0, max(most.money, doubt * likely.money))
