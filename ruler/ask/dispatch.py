"""Keeps one pool of requests full, and decides what a failed one means for the rest."""

import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ruler.ask.backend import Backend, Cause, Fault, Rejected, Stopped, TooLong, Transient, drop_locals
from ruler.core import clock
from ruler.core.errors import RulerError
from ruler.core.progress import Progress

# A wrong key or a length past the window must cost a few requests, not a poolful. Refusals come quickly, so a new
# length gets only a few requests until one is answered or a moment has passed.
_SCOUTS = 4
_SCOUTING_SECONDS = 1.0
_REJECTIONS_TO_GIVE_UP = 8
# How many samples in a row must run out of retries before the server, not the samples, is held to be at fault.
_OUTAGE_AFTER = {Cause.UNREACHABLE: 1, Cause.BROKEN: 8}
_USUAL_OUTAGE_AFTER = 3
_SHORT_OUTAGE_SECONDS = 30
_WAITING_PER_SLOT = 8
_WAITING_TOKENS_PER_SLOT = 2**20
_TICK = 0.05


class Job(NamedTuple):
    length: int
    task: str
    sample: int


class Unreachable(RulerError):
    """Nothing listens at the URL."""


class Dispatcher:
    """`work` runs on the pool's threads; everything else, `on_done` too, on the thread that calls `run`."""

    def __init__(
        self,
        work: Callable[[Job], object],
        on_done: Callable[[Job], None],
        backend: Backend,
        patience: float,
        progress: Progress,
    ) -> None:
        self._work, self._on_done, self.threads = work, on_done, backend.threads
        self._patience, self._stopping, self._progress = patience, backend.stopping, progress
        self._without_pool = backend.on_callers_thread
        self._waiting: deque[Job] = deque()
        self._inbox: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[tuple[Job, Exception | None]] = queue.SimpleQueue()
        self._workers = 0
        self.in_flight = 0
        self.failures: dict[Job, str] = {}
        self.given_up: dict[int, Fault] = {}  # longer lengths are given up with each

        self._first_sent: dict[int, float] = {}
        self._sent: Counter[int] = Counter()
        self._answered: Counter[int] = Counter()
        self._rejected: Counter[int] = Counter()
        self._streak: list[tuple[Job, Transient]] = []
        self._second_chances: Counter[Job] = Counter()
        self._cancelled = 0
        self._last_answer = clock.now()
        self._outage_since: float | None = None

    def add(self, jobs: Iterable[Job]) -> None:
        self._waiting.extend(job for job in jobs if not self.is_given_up(job.length))

    def drop_waiting(self) -> list[Job]:
        dropped, self._waiting = list(self._waiting), deque()
        return dropped

    def is_running_low(self) -> bool:
        """Few jobs wait at long lengths: their replies are slow, and each waiting task holds a large pool of filler."""
        if not self._waiting:
            return True
        each = min(_WAITING_PER_SLOT, _WAITING_TOKENS_PER_SLOT // self._waiting[-1].length)
        return len(self._waiting) <= each * self.threads

    def is_given_up(self, length: int) -> bool:
        return any(length >= shortest for shortest in list(self.given_up))  # a copy: other threads ask too

    def reason_for(self, length: int) -> Fault | None:
        """Why a length was given up, be it for its own sake or for a shorter one's."""
        return self.given_up.get(max((shorter for shorter in self.given_up if shorter <= length), default=0))

    def give_up(self, length: int, reason: Fault) -> None:
        self.given_up.setdefault(length, reason)
        self._waiting = deque(job for job in self._waiting if job.length < length)

    def run(self, until: Callable[[], bool] = lambda: False) -> None:
        """Work until `until()` holds or nothing is left."""
        while (self._waiting or self.in_flight) and not until():
            self._fill()
            try:
                job, error = self._outbox.get(timeout=_TICK)
            except queue.Empty:
                continue
            self.in_flight -= 1
            self._settle(job, error)

    def close(self, grace: float | None) -> None:
        """Send no more, and wait for the replies in flight: all of them, or for `grace` seconds."""
        self._stopping.set()
        deadline = None if grace is None else time.monotonic() + grace
        for _ in range(self._workers):
            self._inbox.put(None)
        started, said = time.monotonic(), False
        while self.in_flight and (deadline is None or time.monotonic() < deadline):
            try:
                job, error = self._outbox.get(timeout=_TICK)
            except queue.Empty:
                if not said and time.monotonic() > started + 1:
                    said = True
                    self._progress.note(f"Waiting for {self.in_flight} replies in flight. Ctrl-C drops them.")
                continue
            self.in_flight -= 1
            if error is None:
                self._on_done(job)

    def _fill(self) -> None:
        if self._outage_since is not None:
            if self._waiting and not self.in_flight:
                clock.sleep(min(30, 0.5 + (clock.now() - self._outage_since) / 4), self._stopping)
                self._send(self._take_probe())
            return
        while self._waiting and self.in_flight < self.threads:
            length = self._waiting[0].length
            since = self._first_sent.setdefault(length, time.monotonic())
            scouting = not self._answered[length] and time.monotonic() < since + _SCOUTING_SECONDS
            if scouting and self._sent[length] - self._rejected[length] >= _SCOUTS and self.in_flight:
                return
            self._send(self._waiting.popleft())

    def _take_probe(self) -> Job:
        """The last job of the current length, in case it is one task's prompts that the server cannot handle."""
        length = self._waiting[0].length
        probe = next(job for job in reversed(self._waiting) if job.length == length)
        self._waiting.remove(probe)
        return probe

    def _send(self, job: Job) -> None:
        self._sent[job.length] += 1
        if self._without_pool:
            self._outbox.put((job, self._attempt(job)))
            self.in_flight += 1  # only now, so that nothing is awaited after a Ctrl-C
            return
        self.in_flight += 1
        if self._workers < self.in_flight:
            self._workers += 1
            # Daemons, so that a hung request cannot keep an interrupted run alive.
            threading.Thread(target=self._serve, daemon=True).start()
        self._inbox.put(job)

    def _serve(self) -> None:
        while (job := self._inbox.get()) is not None:
            self._outbox.put((job, self._attempt(job)))

    def _attempt(self, job: Job) -> Exception | None:
        try:
            self._work(job)
        except Fault as fault:
            drop_locals(fault)
            return fault
        except Exception as error:  # raised again by `run`, with its traceback
            return error
        return None

    def _settle(self, job: Job, error: Exception | None) -> None:
        if error is None:
            if self._outage_since is not None:
                self._progress.note("The server is back.")
            # A rate limit or a short outage says nothing against a sample, so it gets another turn.
            was_away = len(self._streak) > 1 or clock.now() - self._last_answer > _SHORT_OUTAGE_SECONDS
            for failed, fault in self._streak:
                if was_away or fault.cause is Cause.THROTTLED:
                    self._try_again(failed, fault, counted=True)
            self._last_answer = clock.now()
            self._outage_since, self._streak, self._cancelled = None, [], 0
            self._answered[job.length] += 1
            self._on_done(job)
        elif isinstance(error, TooLong):
            self.give_up(job.length, error)
        elif isinstance(error, Rejected):
            self.failures[job] = str(error)
            self._rejected[job.length] += 1
            if not self._answered[job.length] and self._rejected[job.length] >= _REJECTIONS_TO_GIVE_UP:
                hint = "The prompts may be too long for it, or it may not take one of the settings"
                self.give_up(job.length, Rejected(f"the server refused every request ({error}). {hint}"))
        elif isinstance(error, Transient):
            self._out_of_retries(job, error)
        elif not isinstance(error, Stopped):
            raise error

    def _out_of_retries(self, job: Job, fault: Transient) -> None:
        served = bool(self._answered)
        self.failures[job] = str(fault)
        if fault.cause is Cause.CANCELLED:
            self._cancelled += 1
            if self._cancelled > 1 or self._second_chances[job]:
                raise RulerError(
                    f"The gateway keeps cancelling requests at length {job.length} with an empty HTTP 504: the model "
                    "takes longer than NVCF's poll window, which follows --timeout. Raise --timeout, or add --stream."
                )
            self._try_again(job, fault)
        elif self._outage_since is not None:
            if clock.now() - self._outage_since >= self._patience:
                raise RulerError(f"The server has not answered for {self._patience:g} s (--patience). Last: {fault}.")
            self._try_again(job, fault)
        else:
            self._streak.append((job, fault))
            enough = _OUTAGE_AFTER.get(fault.cause, _USUAL_OUTAGE_AFTER)
            if not served and fault.cause is Cause.UNREACHABLE:
                raise Unreachable(str(fault))
            if not served and len(self._streak) >= max(enough, self.threads):
                raise RulerError(
                    f"Every request has failed, also after retries. Last: {fault}. Check the server and --url."
                )
            if served and len(self._streak) >= enough:
                self._outage_since = clock.now()
                self._progress.warn(
                    f"The server is away: {fault}. Waiting for up to {self._patience:g} s (--patience)."
                )
                for failed, _ in self._streak:
                    self._try_again(failed, fault, counted=True)
                self._streak = []

    def _try_again(self, job: Job, fault: Transient, counted: bool = False) -> None:
        """Requeue a job. Chances are counted where the prompt itself may be the cause, so that this ends."""
        suspect = fault.cause in (Cause.BROKEN, Cause.CANCELLED)
        if suspect or (counted and fault.cause is not Cause.UNREACHABLE):
            self._second_chances[job] += 1
            if self._second_chances[job] > (1 if suspect else 3):
                return
        self.failures.pop(job, None)
        if not self.is_given_up(job.length):
            self._waiting.appendleft(job)
