"""Every request that may be billed passes through here: it is held against the caps, counted, and put on record."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ruler.ask.backend import Backend, Transient
from ruler.ask.ledger import Ledger, Size, caps_of
from ruler.ask.pool import Job
from ruler.core.errors import RulerError
from ruler.core.records import Completion, Expense, Reply, Request
from ruler.jobs.cache_hits import CacheHits
from ruler.plan.cost import Spending
from ruler.record.expenses import all_billed, append_expenses, note_in_flight
from ruler.record.length_folder import writing_to
from ruler.record.model_folder import ModelFolder
from ruler.record.search_file import load_search
from ruler.suites.catalog import suite_of


class Meter:
    """A cap covers all that the folder has cost. Only a search's --budget covers just the searches of its suite."""

    def __init__(self, folder: ModelFolder, searched_suite: str | None = None) -> None:
        self._folder, self._plan, self.for_search = folder, folder.plan, searched_suite is not None
        price = self._plan.known.price
        self.ledger = Ledger(caps_of(self._plan.settings, price, self._plan.writes_cache))
        self.used = Spending(price)  # by this job
        self.searched: list[Reply | Expense] = []  # by this job and by the suite's earlier searches
        self._counting = threading.Lock()
        self._in_flight: defaultdict[int, list[Expense]] = defaultdict(list)
        earlier = all_billed(folder.path) if self.ledger.caps or searched_suite else []
        self.hits = CacheHits(each for each in earlier if isinstance(each, Reply))
        if searched_suite:
            self.searched = [each for each in earlier if each.for_search and self._suite(each.task) == searched_suite]
            self._add_unlisted_losses(searched_suite)
        for cap in self.ledger.caps:
            for each in self.searched if searched_suite and cap.flag == "--budget" else earlier:
                self.ledger.charge(each, self._plan.max_tokens.get(each.task, 0), [cap])

    @property
    def lost_tokens(self) -> list[int]:
        """Of input and of output, in the suite's searches."""
        lost = [each for each in self.searched if isinstance(each, Expense) and each.is_lost]
        return [sum(each.input_tokens or 0 for each in lost), sum(each.output_tokens or 0 for each in lost)]

    @contextlib.contextmanager
    def asking(self, backend: Backend, job: Job, request: Request, most_input: int) -> Iterator[Completion]:
        size, lose = (most_input, request.max_tokens), partial(self._lose, job, request.prompt_tokens)  # not the prompt

        def pay_again() -> None:
            lose(*size)
            self.ledger.check()

        with self.ledger.holding(Size(*size)), self._noted_in_flight(job, size):
            try:
                completion = backend.complete(request, pay_again)
            except Transient as fault:
                if fault.billable:
                    lose(*size)
                raise
            with self.receiving(job, request, completion) as got:
                yield got

    @contextlib.contextmanager
    def receiving(self, job: Job, request: Request, completion: Completion) -> Iterator[Completion]:
        """A completion that is not in the log when the block ends is recorded as an expense."""
        now = round(time.time(), 6)
        stays_in_batch = False
        try:
            yield (got := replace(completion, received=now))
        except RulerError:
            stays_in_batch = (
                got.in_batch and not self._plan.settings.cancel_batches
            )  # and is counted when it is collected
            raise
        finally:
            reply = self._folder.lengths[job.length].replies[job.task].get(job.item)
            if reply and reply.received == now:
                self._charge(reply, request.max_tokens)
            elif not stays_in_batch and (got.input_tokens or not (got.is_ungenerated or got.filtered)):
                counts = got.input_tokens, got.cached_tokens, got.cache_write_tokens, got.output_tokens
                expense = Expense(job.task, job.sample, now, request.prompt_tokens, *counts, in_batch=got.in_batch)
                self._record(job, expense, request.max_tokens)

    def _lose(self, job: Job, ours: int, read: int, written: int) -> None:
        expense = Expense(job.task, job.sample, round(time.time(), 6), ours, read, None, None, written, is_lost=True)
        self._record(job, expense, written)

    @contextlib.contextmanager
    def _noted_in_flight(self, job: Job, size: tuple[int, int]) -> Iterator[None]:
        """Under a cap, what is in flight is on disk, so that it still counts after a kill."""
        if not self.ledger.caps:
            yield
            return
        paths, (read, written) = self._folder.lengths[job.length].paths, size
        expense = Expense(
            job.task, job.sample, time.time(), read, read, None, None, written, True, self.for_search, job.question
        )
        with self._counting, writing_to(paths.root):
            self._in_flight[job.length].append(expense)
            note_in_flight(paths, self._in_flight[job.length])
        try:
            yield
        finally:
            with self._counting, writing_to(paths.root):
                self._in_flight[job.length].remove(expense)
                note_in_flight(paths, self._in_flight[job.length])

    def _record(self, job: Job, expense: Expense, output_limit: int) -> None:
        expense = replace(expense, for_search=self.for_search, question=job.question)
        self._charge(expense, output_limit)
        paths = self._folder.lengths[job.length].paths
        with self._counting, writing_to(paths.root):
            append_expenses(paths, [expense])

    def _charge(self, billed: Reply | Expense, output_limit: int) -> None:
        self.ledger.charge(billed, output_limit)
        with self._counting:
            self.used.add(billed)
            self.searched += [billed] if self.for_search else []

    def _suite(self, task: str) -> str | None:
        return (
            suite_of(self._plan.tasks[task].category).name if task in self._plan.tasks else self._folder.suite_of(task)
        )

    def _add_unlisted_losses(self, suite: str) -> None:
        """An earlier release kept only their sum, in the search's file."""
        if search := load_search(self._folder.path, suite):
            read, written = (
                max(0, total - listed) for total, listed in zip(search.lost_tokens, self.lost_tokens, strict=True)
            )
            self.searched.append(Expense("", 0, 0, 0, read, None, None, written, is_lost=True))
