"""Caps on spending. Every request's largest possible cost is set aside before it is sent."""

import contextlib
import re
import threading
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ruler.ask.backend import OverBudget
from ruler.core.errors import UsageError
from ruler.core.records import Expense, Reply
from ruler.core.settings import Settings
from ruler.plan.cost import dollars
from ruler.plan.prices import Price, has_price_library, input_of

_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_LONG_ENOUGH = 300  # tokens, for a prompt's count to say more than its template's


class Size(NamedTuple):
    """Of one request, in tokens."""

    read: float
    written: float
    cached: float = 0  # the share of those read that a cache is expected to serve
    price_share: float = 1  # less in a batch


@dataclass
class Cap:
    flag: str
    amount: float
    price: Price | None  # without one it counts tokens, input and output alike
    writes_cache: bool = False
    spent: float = 0.0
    held: float = 0.0

    def shown(self, amount: float) -> str:
        return dollars(amount) if self.price else f"{amount:,.0f} tokens"

    def __str__(self) -> str:
        return self.shown(self.amount)

    def most(self, size: Size) -> float:
        read, written, cached, share = size
        return share * self.price.most(read, written, self.writes_cache, cached) if self.price else read + written

    def charge(self, billed: Reply | Expense, output_limit: int) -> None:
        """With no usage from the server, the reply is taken to have used its whole limit."""
        written = output_limit if billed.output_tokens is None else billed.output_tokens
        self.spent += self.price.of(billed, written) if self.price else input_of(billed) + written


def caps_of(settings: Settings, price: Price | None, writes_cache: bool) -> list[Cap]:
    """Each shard gets its share of a cap."""
    caps, shards = [], settings.share[1] if settings.share else 1
    if settings.budget is not None:
        text = str(settings.budget).strip().lower().replace("_", "")
        match = re.fullmatch(r"(\$?)(\d+(?:\.\d+)?(?:e\+?\d{1,2})?)\s*([kmb]?)", text)
        if not match or not float(match[2]):
            raise UsageError(
                f"--budget takes tokens, such as 50m, or with --price an amount such as 20, not {settings.budget!r}."
            )
        if match[1] and not settings.prices:
            raise UsageError("A --budget in money needs --price. With a known price, use --max_cost.")
        in_money = settings.prices and (match[1] or not match[3])
        amount = float(match[2]) * _MULTIPLES[match[3]] / shards
        caps.append(Cap("--budget", amount, price if in_money else None, writes_cache))
    if settings.max_cost is not None:
        if price is None:
            why = "" if has_price_library() else " (the library of prices, genai-prices, needs Python 3.11)"
            raise UsageError(
                f"--max_cost needs a price, and that of {settings.model} here is unknown{why}. "
                "Give --price IN,OUT in dollars per million tokens."
            )
        caps.append(Cap("--max_cost", settings.max_cost / shards, price, writes_cache))
    return caps


class Ledger:
    def __init__(self, caps: Sequence[Cap]) -> None:
        self.caps = caps
        self._overcount = 1.0  # the most that the server has counted for one of our tokens
        self._in_flight = 0
        self._changed = threading.Condition()

    def cost(self, cap: Cap, sizes: Iterable[Size]) -> float:
        return sum(cap.most(size._replace(read=size.read * self._overcount)) for size in sizes)

    def in_the_way(self, sizes: Sequence[Size]) -> Cap | None:
        """The first cap that does not leave room for these requests."""
        return next(
            (cap for cap in self.caps if cap.spent + cap.held + self.cost(cap, sizes) > cap.amount + 1e-9), None
        )

    def check(self, sizes: Sequence[Size] = ()) -> None:
        if cap := self.in_the_way(sizes):
            raise OverBudget(stop_at(cap))

    def set_aside(self, sizes: Sequence[Size]) -> None:
        """For the rows of all open batches, in place of what was set aside before. No live request may be in flight."""
        for cap in self.caps:
            cap.held = self.cost(cap, sizes)

    def how_many_fit(self, sizes: Sequence[Size]) -> int:
        return bisect_left(range(len(sizes)), True, key=lambda last: bool(self.in_the_way(sizes[: last + 1])))

    @contextlib.contextmanager
    def holding(self, size: Size) -> Iterator[None]:
        with self._changed:
            # The requests in flight may cost less than was set aside for them.
            self._changed.wait_for(lambda: not (self._in_flight and self.in_the_way([size])))
            self.check([size])
            amounts = [self.cost(cap, [size]) for cap in self.caps]
            self._move(amounts, 1)
        try:
            yield
        finally:
            with self._changed:
                self._move(amounts, -1)
                self._changed.notify_all()

    def charge(self, billed: Reply | Expense, output_limit: int, caps: Iterable[Cap] | None = None) -> None:
        with self._changed:
            if (ours := billed.prompt_tokens or 0) > _LONG_ENOUGH and isinstance(billed, Reply):
                self._overcount = max(self._overcount, (billed.input_tokens or 0) / ours)
            for cap in self.caps if caps is None else caps:
                cap.charge(billed, output_limit)

    def _move(self, amounts: list[float], sign: int) -> None:
        self._in_flight += sign
        for cap, amount in zip(self.caps, amounts, strict=True):
            cap.held += sign * amount


def stop_at(cap: Cap) -> str:
    return f"{cap.flag} allows {cap}, of which {cap.shown(cap.spent)} {'is' if cap.price else 'are'} spent"
