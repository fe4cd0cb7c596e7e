"""A job's spending as its meter sees it, and the caps that its settings put on that."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from ruler.core.errors import UsageError
from ruler.core.records import Expense, Reply, SampleKey
from ruler.cost.account import Account, Purpose
from ruler.cost.caps import MONEY, TOKENS, Cap
from ruler.cost.meter import Journal
from ruler.cost.prices import has_price_library
from ruler.engine.judge_target import JudgeTarget
from ruler.plan.plan import Plan
from ruler.record.layout import whole_model
from ruler.record.ledger import Ledger
from ruler.record.store import Store


class JobBooks:
    def __init__(self, store: Store, ledger: Ledger) -> None:
        self._store, self._plan, self._ledger = store, store.plan, ledger
        self._model, self._shard = whole_model(store.path)
        self.searched_suite: str | None = None  # set by a search, whose --budget covers only such searches

    def account(self) -> Account:
        return self._ledger.open(self._model, self._plan.tariff, self._plan.max_tokens)

    def reading(self, locks: bool = False) -> AbstractContextManager[Sequence[Account]]:
        self.account()
        return self._ledger.reading(self._model if locks else None)

    def purpose(self, key: SampleKey) -> Purpose:
        return Purpose(self._model, self._shard, key.length, key.task, self.searched_suite is not None)

    def journal(self, length: int) -> Journal:
        return self._store.lengths[length]

    def searched(self) -> list[Reply | Expense]:
        """What the searches of this job's suite have cost."""
        with self.reading():
            return [each for each in self.account().searched if self._store.suite_of(each.task) == self.searched_suite]

    def own_caps(self) -> list[Cap]:
        settings, caps = self._plan.settings, []
        if settings.most_tokens is not None:
            caps.append(Cap(TOKENS, settings.most_tokens, self._counts_as_tokens))
        if settings.most_dollars is not None:
            caps.append(Cap(MONEY, settings.most_dollars, lambda purpose: purpose.model == self._model))
        return [*(self._share_of(cap, settings.share[1]) for cap in caps), *caps] if settings.share else caps

    def _counts_as_tokens(self, purpose: Purpose) -> bool:
        if purpose.model != self._model:
            return False
        return not self.searched_suite or (
            purpose.for_search and self._store.suite_of(purpose.task) == self.searched_suite
        )

    def _share_of(self, cap: Cap, shards: int) -> Cap:
        """Shards may not see each other's folders. So each gets an equal part of what other jobs have left."""
        with self.reading() as accounts:
            others = cap.only(lambda purpose: not (purpose.shard or "").endswith(f"-of-{shards}"))
            taken = others.usage(accounts).committed
        own = cap.only(lambda purpose: purpose.shard == self._shard)
        return replace(own, amount=max(0.0, cap.amount - taken) / shards, shards=shards, taken=taken)


def check_caps(plan: Plan, judge: JudgeTarget | None, dollars: float | None, tokens: float | None) -> None:
    if dollars is not None and plan.model.price is None:
        why = "" if has_price_library() else " (the library of prices, genai-prices, needs Python 3.11)"
        raise UsageError(
            f"--max_cost needs a price, and that of {plan.settings.model} here is unknown{why}. "
            "Give --price IN,OUT in dollars per million tokens, or 0 if it is free."
        )
    if dollars is not None and judge and judge.price is None:
        raise UsageError(
            f"--max_cost needs a price, and that of the judge, {judge.name}, is unknown. "
            "Give --judge_price IN,OUT in dollars per million tokens, or 0 if it is free."
        )
    length = plan.settings.lengths[0]
    least = min(plan.tasks[name].extent(length).least_tokens + plan.max_tokens[name] for name in plan.measured)
    if tokens is not None and tokens < least:
        raise UsageError(
            f"--budget counts tokens, and {tokens:,.10g} are too few for one request, which needs {least:,}. "
            "For a cap in dollars, use --max_cost."
        )
