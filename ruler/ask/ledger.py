"""A search's budget. Every request's largest possible cost is set aside before it is sent."""

import math
import re
import threading
from collections.abc import Callable

from ruler.ask.backend import Rejected
from ruler.core.errors import UsageError
from ruler.core.records import Reply
from ruler.plan.cost import Prices, dollars, money

_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}


class OverBudget(Rejected):
    pass


class Ledger:
    """Counts in tokens, input and output alike, or in money."""

    def __init__(self, budget: int | float | str | None, prices: Prices) -> None:
        self.on_loss: Callable[[list[int]], None] = lambda lost_tokens: None
        self.limit, self._prices = math.inf, None
        self.spent = 0.0
        self.lost_tokens = [0, 0]  # input and output of requests that may have been billed, but gave no reply
        self._held = 0.0
        self._overcount = 1.0  # the most that the server has counted for one of our tokens
        self._lock = threading.Lock()
        if budget is not None:
            match = re.fullmatch(
                r"(\$?)(\d+(?:\.\d+)?(?:e\+?\d{1,2})?)\s*([kmb]?)", str(budget).strip().lower().replace("_", "")
            )
            if not match or not float(match[2]):
                raise UsageError(
                    f"--budget takes tokens, such as 50m, or with --price an amount such as 20, not {budget!r}."
                )
            if match[1] and not prices:
                raise UsageError("A --budget in money needs --price.")
            self.limit = float(match[2]) * _MULTIPLES[match[3]]
            self._prices = prices if match[1] or not match[3] else None

    def __str__(self) -> str:
        return dollars(self.limit) if self._prices else f"{self.limit:,.0f} tokens"

    def cost(self, input_tokens: float, output_tokens: float) -> float:
        return money(input_tokens, output_tokens, self._prices) if self._prices else input_tokens + output_tokens

    def most(self, input_tokens: int, output_tokens: int) -> float:
        return self.cost(input_tokens * self._overcount, output_tokens)

    def affords(self, cost: float) -> bool:
        return self.spent + self._held + cost <= self.limit

    def hold(self, cost: float) -> None:
        with self._lock:
            if not self.affords(cost):
                raise OverBudget("the budget is spent")
            self._held += cost

    def release(self, cost: float) -> None:
        with self._lock:
            self._held -= cost

    def charge(self, reply: Reply, output_limit: int) -> None:
        """With no usage from the server, the reply is taken to have used its whole limit."""
        ours = reply.prompt_tokens or 0
        with self._lock:
            self._overcount = max(self._overcount, (reply.input_tokens or 0) / ours if ours else 0)
            self.spent += self.cost(
                reply.input_tokens or ours, output_limit if reply.output_tokens is None else reply.output_tokens
            )

    def charge_lost(self, input_tokens: int, output_tokens: int) -> None:
        with self._lock:
            self.lost_tokens = [self.lost_tokens[0] + input_tokens, self.lost_tokens[1] + output_tokens]
            self.spent += self.most(input_tokens, output_tokens)
            self.on_loss(self.lost_tokens)
