"""The one meter. Every request that may be billed is held against the caps, counted, and put on record."""

import contextlib
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from ruler.ask.backend import Backend, Fault, Stopped
from ruler.core.messages import Request
from ruler.core.records import Completion, Expense, Reply, SampleKey
from ruler.cost.account import Account, Purpose, Usage
from ruler.cost.caps import Cap, OverBudget
from ruler.cost.estimate import Estimate, Size, Tariff
from ruler.cost.prices import costs_money
from ruler.cost.spending import Spending

_MOST_OUTDATED = 64  # rewriting a file for each request would be slower than the requests
_LOOK_SECONDS = 0.1  # between two looks at what other processes have in flight


class Journal(Protocol):
    """Where a length keeps what has given no reply."""

    def add_expense(self, expense: Expense) -> None: ...

    def note_in_flight(self, expense: Expense) -> None: ...

    def reset_in_flight(self, expenses: Sequence[Expense]) -> None: ...


class Books(Protocol):
    """Where spending is on record, for this job and for all others that its caps cover."""

    def account(self) -> Account: ...

    def reading(self, locks: bool = False) -> contextlib.AbstractContextManager[Sequence[Account]]:
        """Gives every account as it now stands. While it is locked, no other job takes on a request."""

    def purpose(self, key: SampleKey) -> Purpose: ...

    def journal(self, length: int) -> Journal: ...


@dataclass
class Bill:
    """For one completion. Unless `reply` is set by the end, it is recorded as an expense."""

    completion: Completion
    reply: Reply | None = None
    is_deferred: bool = False  # it stays in its batch, and is counted when that is collected


class Meter:
    """It keeps no total for a cap. That is read from the books, where every thread and process leaves its spending."""

    def __init__(self, caps: Sequence[Cap], books: Books, used: Spending) -> None:
        self.caps, self.used, self._books = caps, used, books
        self._in_flight: defaultdict[int, list[Expense]] = defaultdict(list)  # by length
        self._outdated = Counter[int]()  # notes of requests that have ended, by length
        self._has_reply = False
        self._changed = threading.Condition()
        self._turn = threading.Lock()  # of the threads that wait for room, one looks for it

    @property
    def awaits_first_reply(self) -> bool:
        """Until a reply has shown what the server bills, requests go one at a time."""
        return bool(self.caps) and not self._has_reply

    def cap_lines(self) -> list[str]:
        return [f"{cap.flag} allows {cap}" for cap in self.caps if not cap.is_unasked and cap.shards == 1]

    def usages(self) -> dict[Cap, Usage]:
        if not self.caps:
            return {}
        with self._books.reading() as accounts:
            return {cap: cap.usage(accounts) for cap in self.caps}

    def objection(self, cost: Estimate, usages: dict[Cap, Usage] | None = None) -> OverBudget | None:
        usages = self.usages() if usages is None else usages
        return next((OverBudget(cap, usage) for cap, usage in usages.items() if not cap.has_room(usage, cost)), None)

    def check(self, cost: Estimate) -> None:
        if objection := self.objection(cost):
            raise objection

    @contextlib.contextmanager
    def admitting(self, cost: Estimate) -> Iterator[None]:
        """Put a batch on record inside this block. Raises OverBudget if there is no room for it."""
        with self._books.reading(locks=True) if self.caps else contextlib.nullcontext():
            self.check(cost)
            yield

    @contextlib.contextmanager
    def asking(
        self, backend: Backend, key: SampleKey, request: Request, most_input: int, judge: Tariff | None = None
    ) -> Iterator[Bill]:
        """Send a request, if the caps leave room for the most that it can cost. A judge has a tariff of its own."""
        lost = replace(
            self._expense(key, request), input_tokens=most_input, output_tokens=request.max_tokens, is_lost=True
        )
        lost = _for_judge(lost, judge) if judge else lost

        def lose() -> None:
            self._add_expense(key, replace(lost, received=round(time.time(), 6)))

        with contextlib.ExitStack() as holding:

            def hold() -> None:
                holding.enter_context(self._holding(key, lost, backend.stopping.is_set))

            def pay_again() -> None:
                lose()
                holding.close()
                hold()

            hold()
            try:
                completion = backend.complete(request, pay_again)
            except Fault as fault:
                if fault.billable:
                    lose()
                raise
            except KeyboardInterrupt:  # in a probe, which is sent from the thread that Ctrl-C reaches
                if not backend.on_callers_thread:
                    lose()
                raise
            with self.receiving(key, request, completion, judge) as bill:
                yield bill

    @contextlib.contextmanager
    def receiving(
        self, key: SampleKey, request: Request, completion: Completion, judge: Tariff | None = None
    ) -> Iterator[Bill]:
        bill = Bill(replace(completion, received=round(time.time(), 6)))
        try:
            yield bill
        finally:
            self._has_reply |= not (judge or completion.is_ungenerated or completion.filtered)
            if bill.reply:
                with self._changed:
                    self.used.add(bill.reply)
            elif completion.may_be_billed and not bill.is_deferred:
                expense = self._expense(key, request).with_completion(bill.completion)
                self._add_expense(key, _for_judge(expense, judge) if judge else expense)

    def _expense(self, key: SampleKey, request: Request) -> Expense:
        return Expense(
            key.task,
            key.sample,
            time.time(),
            request.prompt_tokens,
            for_search=self._books.purpose(key).for_search,
            question=key.question,
            reply_limit=request.max_tokens,
        )

    @contextlib.contextmanager
    def _holding(self, key: SampleKey, lost: Expense, is_stopping: Callable[[], bool]) -> Iterator[None]:
        """What is in flight is on disk, so that other processes count it, and so that it still counts after a kill."""
        if not (self.caps or lost.cost or costs_money(self.used.price)):
            yield
            return
        with self._turn:
            while not (held := self._try_to_hold(key, lost, is_stopping)):
                with self._changed:
                    self._changed.wait(_LOOK_SECONDS if any(self._in_flight.values()) else _LOOK_SECONDS / 10)
        is_on_record = False
        try:
            yield
            is_on_record = True
        finally:
            with self._changed:
                self._in_flight[key.length].remove(held)
                self._changed.notify_all()
                self._outdated[key.length] += 1
                if not (is_on_record and self._in_flight[key.length]) or self._outdated[key.length] > _MOST_OUTDATED:
                    self._outdated[key.length] = 0
                    self._books.journal(key.length).reset_in_flight(self._in_flight[key.length])

    def _try_to_hold(self, key: SampleKey, lost: Expense, is_stopping: Callable[[], bool]) -> Expense | None:
        if is_stopping():
            raise Stopped
        with self._books.reading(locks=True) if self.caps else contextlib.nullcontext(()) as accounts:
            if self.caps and not self._may_go(self._books.purpose(key), lost, accounts):
                return None
            held = replace(lost, received=time.time())
            with self._changed:
                self._books.journal(key.length).note_in_flight(held)
                self._in_flight[key.length].append(held)
            return held

    def _may_go(self, purpose: Purpose, lost: Expense, accounts: Sequence[Account]) -> bool:
        """A request goes beside others only with room to spare. So a surprise near a cap is one request's."""
        own, usages = self._books.account(), {cap: cap.usage(accounts) for cap in self.caps}
        is_alone = not (any(self._in_flight.values()) or (own.in_flight and not own.habits.are_known))
        if self.awaits_first_reply and not (is_alone or lost.for_judge):
            return False
        load = Size.of(lost).load(1, purpose.task)
        doubted = own.doubted(purpose, load)
        if any(usage.in_flight and not cap.has_room(usage, doubted, is_doubting=True) for cap, usage in usages.items()):
            return False
        if objection := self.objection(own.most(load), usages):
            raise objection
        return True

    def _add_expense(self, key: SampleKey, expense: Expense) -> None:
        with self._changed:
            self.used.add(expense)
            self._books.journal(key.length).add_expense(expense)


def _for_judge(expense: Expense, tariff: Tariff) -> Expense:
    cost = tariff.price.of(expense, expense.reply_limit or 0) if tariff.price else expense.cost or 0.0
    return replace(expense, cost=cost, for_judge=True)
