"""How a model is billed, as far as its replies have shown that. Estimates follow it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ruler.core.records import Expense, Reply
from ruler.cost.cache_hits import CacheHits
from ruler.cost.estimate import Estimate, Load, Outlook, Tariff, estimate

_LOST_OVERRUN = 4  # times the longest so far
_LONG_ENOUGH = 300  # tokens, for a prompt's count to say more than its template's, and its cost more than a fee


class BillingHabits:
    def __init__(self, tariff: Tariff, earlier: Iterable[Reply | Expense] = ()) -> None:
        self.tariff, self.hits = tariff, CacheHits()
        self.are_known = False
        self._overcount, self._overrun, self._markup = 1.0, 0, 1.0
        self._billed = self._listed = 0.0
        self._replies, self._written = Counter[str](), Counter[str]()  # by task
        for each in earlier:
            self.learn(each)

    @property
    def have_surprised(self) -> bool:
        """Whether a request has cost more than its limit and the list price allow."""
        return self._overrun > 0 or self._markup > 1.01

    def learn(self, billed: Reply | Expense, usual_limit: int = 0) -> None:
        """`usual_limit` is for a reply of an earlier release, which does not say what its limit was."""
        if billed.is_lost or billed.for_judge:
            return
        limit, price = billed.reply_limit or usual_limit, self.tariff.price
        written = limit if billed.output_tokens is None else billed.output_tokens
        self.are_known |= written > 0
        if written > limit > 0:  # any of it may be thinking that the limit does not bound
            self._overrun = max(self._overrun, written)
        is_long = (billed.prompt_tokens or 0) > _LONG_ENOUGH
        if price and (is_long or billed.cost is None) and (listed := price.listed(billed, limit)):
            cost = price.of(billed, limit)
            self._markup = max(self._markup, cost / listed)
            self._billed, self._listed = self._billed + cost, self._listed + listed
        if isinstance(billed, Reply):
            if is_long:
                self._overcount = max(self._overcount, (billed.input_tokens or 0) / (billed.prompt_tokens or 1))
            self._replies[billed.task] += 1
            self._written[billed.task] += written
            self.hits.learn(billed)

    def most(self, loads: Iterable[Load], tariff: Tariff | None = None) -> Estimate:
        """Prompts are full and uncached, and each reply is as long and as dear as any has been or may be."""
        outlook = Outlook(self._overcount, self._overrun, max(self._markup, self.tariff.markup))
        return estimate(loads, tariff or self.tariff, outlook)

    def if_lost(self, loads: Iterable[Load]) -> Estimate:
        """Where the limit does not bound the thinking, the requests that time out are those that think the longest."""
        outlook = Outlook(self._overcount, _LOST_OVERRUN * self._overrun, max(self._markup, self.tariff.markup))
        return estimate(loads, replace(self.tariff, share=1), outlook)

    def likely(self, loads: Iterable[Load], is_hopeful: bool = True, tariff: Tariff | None = None) -> Estimate:
        """Replies are about like those so far. `is_hopeful` takes a cache that has not been tried to work."""
        means = {task: self._written[task] / count for task, count in list(self._replies.items())}
        markup = self._billed / self._listed if self._listed else self.tariff.markup
        cached = 1.0 if is_hopeful and self.hits.is_unknown else self.hits.share
        return estimate(loads, tariff or self.tariff, Outlook(self._overcount, self._overrun, markup, means, cached))

    def room_needed(self, loads: Sequence[Load], is_hopeful: bool = True) -> Estimate:
        """The likely cost, with the last reply at its limit, as that much is held for it."""
        total = self.likely(loads, is_hopeful)
        ones = [[replace(load, requests=1, questions=1)] for load in loads]
        spares = [(self.most(one), self.likely(one)) for one in ones]
        total.money += max((most.money - likely.money for most, likely in spares), default=0)
        total.output_tokens += max((most.tokens - likely.tokens for most, likely in spares), default=0)
        return total
