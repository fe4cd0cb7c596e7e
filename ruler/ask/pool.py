"""Threads that work on jobs, and hand back how each ended."""

import queue
import threading
from collections.abc import Callable
from typing import NamedTuple

from ruler.ask.backend import Fault, drop_locals
from ruler.core.records import Item

_TICK = 0.05


class Job(NamedTuple):
    length: int
    task: str
    sample: int
    question: int = 0

    @property
    def item(self) -> Item:
        return Item(self.sample, self.question)


class Pool:
    def __init__(self, work: Callable[[Job], object], on_callers_thread: bool) -> None:
        self._work, self._on_callers_thread = work, on_callers_thread
        self._inbox: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[tuple[Job, Exception | None]] = queue.SimpleQueue()
        self._workers = 0
        self.in_flight: set[Job] = set()

    def send(self, job: Job) -> None:
        if self._on_callers_thread:
            self._outbox.put((job, self.attempt(job)))
            self.in_flight.add(job)  # only now, so that nothing is awaited after a Ctrl-C
            return
        self.in_flight.add(job)
        if self._workers < len(self.in_flight):
            self._workers += 1
            # Daemons, so that a hung request cannot keep an interrupted run alive.
            threading.Thread(target=self._serve, daemon=True).start()
        self._inbox.put(job)

    def receive(self) -> tuple[Job, Exception | None] | None:
        """A job that has ended, with its error; or None after a moment."""
        try:
            job, error = self._outbox.get(timeout=_TICK)
        except queue.Empty:
            return None
        self.in_flight.discard(job)
        return job, error

    def dismiss(self) -> None:
        for _ in range(self._workers):
            self._inbox.put(None)

    def attempt(self, job: Job) -> Exception | None:
        """Work on a job on this thread."""
        try:
            self._work(job)
        except Fault as fault:
            drop_locals(fault)
            return fault
        except Exception as error:  # raised again by the dispatcher, with its traceback
            return error
        return None

    def _serve(self) -> None:
        while (job := self._inbox.get()) is not None:
            self._outbox.put((job, self.attempt(job)))
