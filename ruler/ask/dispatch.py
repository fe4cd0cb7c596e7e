"""Keeps one pool of requests full, and decides what a failed one means for the rest."""

import contextlib
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator

from ruler.ask.backend import (
    Backend,
    Cause,
    Fault,
    OverBudget,
    PastWindow,
    Refused,
    Rejected,
    Stopped,
    TooLong,
    Transient,
    Ungenerated,
)
from ruler.ask.contexts import SharedContexts
from ruler.ask.pool import Job, Pool
from ruler.ask.silence import Silence
from ruler.ask.tuning import Tuner
from ruler.ask.witness import ENOUGH_FAILURES, SHORT_OUTAGE_SECONDS, Witness, pause_in_outage
from ruler.core import clock
from ruler.core.errors import RulerError
from ruler.core.progress import Progress
from ruler.core.settings import ModelSpec

# A wrong key or a length past the window must cost a few requests, not a poolful. Refusals come quickly, so a new
# length gets only a few requests until one is answered or a moment has passed.
_SCOUTS = 4
_SCOUTING_SECONDS = 1.0
# How many samples in a row must run out of retries before the server, not the samples, is held to be at fault.
_OUTAGE_AFTER = {Cause.UNREACHABLE: 1, Cause.BROKEN: ENOUGH_FAILURES}
_USUAL_OUTAGE_AFTER = 3
_WAITING_PER_SLOT = 8
_WAITING_TOKENS_PER_SLOT = 2**20


class Unreachable(RulerError):
    """Nothing listens at the URL."""


class Dispatcher:
    """`work` runs on the pool's threads; everything else, `on_done` too, on the thread that calls `run`."""

    def __init__(
        self,
        work: Callable[[Job], object],
        on_done: Callable[[Job], None],
        backend: Backend,
        witness: Witness,
        spec: ModelSpec,
        progress: Progress,
    ) -> None:
        self._pool = Pool(work, backend.on_callers_thread)
        self._on_done, self._backend, self._witness = on_done, backend, witness
        self._tuner = Tuner(spec.timeout, progress.note) if backend.tunes_threads else None
        self._spec, self._stopping, self._progress = spec, backend.stopping, progress
        self._interrupted = backend.interrupted
        self._waiting: deque[Job] = deque()
        self._contexts = SharedContexts(witness.context_of)
        self.failures: dict[Job, str] = {}
        self.given_up: dict[int, Fault] = {}  # longer lengths are given up with each
        self.silence = Silence(witness, spec, progress, backend.stopping)

        self._first_sent: dict[int, float] = {}
        self._sent: Counter[int] = Counter()
        self._answered: Counter[int] = Counter()
        self._refused: defaultdict[int, set[Job]] = defaultdict(set)  # or answered with nothing
        self._probed: set[int] = set()
        self._streak: list[tuple[Job, Transient]] = []
        self._second_chances: Counter[Job] = Counter()
        self._cancelled = 0
        self._last_answer = clock.now()
        self._outage_since: float | None = None
        self._is_served = False

    @property
    def threads(self) -> int:
        return self._tuner.limit if self._tuner else self._backend.threads

    def add(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            if not self.is_given_up(job.length):
                self.failures.pop(job, None)
                self._waiting.append(job)

    def drop_waiting(self) -> list[Job]:
        dropped = [*self._waiting, *self._contexts.drop(), *self.silence.set_aside]
        self._waiting, self.silence.set_aside = deque(), {}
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
        self._contexts.drop(length)
        self._waiting = deque(job for job in self._waiting if job.length < length)
        self.silence.set_aside = {job: fault for job, fault in self.silence.set_aside.items() if job.length < length}

    def run(self, until: Callable[[], bool] = lambda: False) -> None:
        """Work until `until()` holds or nothing that is queued is left."""
        while (self._waiting or self._pool.in_flight) and not until():
            if self._interrupted.is_set():
                raise KeyboardInterrupt
            self._fill()
            ended = self._pool.receive()
            self._tune(ended)
            if ended:
                self._waiting.extendleft(reversed(self._contexts.released_by(ended[0], ended[1] is None)))
                with self._paying_for_probes():
                    self._settle(*ended)

    def finish(self, until: Callable[[], bool] = lambda: False) -> None:
        """As `run`, and then come back to the samples that were set aside."""
        self.run(until)
        while self.silence.set_aside and not until():
            with self._paying_for_probes():
                self.add(self.silence.worth_another_turn())
            self.run(until)

    def close(self, grace: float | None) -> None:
        """Send no more, and wait for the replies in flight: all of them, or for `grace` seconds."""
        self._stopping.set()
        self._pool.dismiss()
        started, said = time.monotonic(), False
        while self._pool.in_flight and (grace is None or time.monotonic() < started + grace):
            if ended := self._pool.receive():
                if ended[1] is None:
                    self._on_done(ended[0])
            elif not said and time.monotonic() > started + 1:
                said = True
                self._progress.note(f"Waiting for {len(self._pool.in_flight)} replies in flight. Ctrl-C drops them.")

    @contextlib.contextmanager
    def _paying_for_probes(self) -> Iterator[None]:
        try:
            yield
        except OverBudget as fault:
            self.give_up(1, fault)

    def _tune(self, ended: tuple[Job, Exception | None] | None) -> None:
        if self._tuner and self._backend.overloaded.is_set():
            self._backend.overloaded.clear()
            self._tuner.overloaded(len(self._pool.in_flight) + bool(ended))
        if self._tuner and ended:
            self._tuner.ended(ended[0], ended[1] is None)

    def _fill(self) -> None:
        in_flight = self._pool.in_flight
        if self._outage_since is not None:
            if self._waiting and not in_flight:
                pause_in_outage(self._outage_since, self._stopping)
                self._send(self._take_last())
            return
        while self._waiting:
            length = self._waiting[0].length
            if len(in_flight) >= (self._tuner.limit_at(length) if self._tuner else self.threads):
                return
            if not self._answered[length] and in_flight and self._is_scouting(length):
                return
            self._first_sent.setdefault(length, time.monotonic())
            if self._contexts.admits(job := self._waiting.popleft()):
                self._send(job)

    def _is_scouting(self, length: int) -> bool:
        """Whether to wait for the requests in flight before another is sent at a length that has no answer yet."""
        if any(each < length and self._refused[each] and not self._answered[each] for each in self._first_sent):
            return any(job.length < length for job in self._pool.in_flight)
        is_new = time.monotonic() < self._first_sent.get(length, 0) + _SCOUTING_SECONDS
        return is_new and self._sent[length] - len(self._refused[length]) >= _SCOUTS

    def _take_last(self) -> Job:
        """The last job of the current length, in case it is one task's prompts that the server cannot handle."""
        length = self._waiting[0].length
        last = next(job for job in reversed(self._waiting) if job.length == length)
        self._waiting.remove(last)
        return last

    def _send(self, job: Job) -> None:
        self._sent[job.length] += 1
        self._pool.send(job)
        if self._tuner:
            self._tuner.sent(job, len(self._pool.in_flight))

    def _settle(self, job: Job, error: Exception | None) -> None:
        if error is None:
            self._succeeded(job)
        elif isinstance(error, TooLong):
            self.give_up(job.length, error)
        elif isinstance(error, Rejected | Transient):
            self.failures[job] = str(error)
            if isinstance(error, Ungenerated):
                self._set_aside(job, error)
            elif isinstance(error, Rejected):
                self._rejected(job, error)
            else:
                self._out_of_retries(job, error)
        elif not isinstance(error, Stopped):
            raise error

    def _succeeded(self, job: Job) -> None:
        if self._outage_since is not None:
            self._progress.note("The server is back.")
        # A rate limit or a short outage says nothing against a sample, so it gets another turn.
        was_away = len(self._streak) > 1 or clock.now() - self._last_answer > SHORT_OUTAGE_SECONDS
        for failed, fault in self._streak:
            if was_away or fault.cause is Cause.THROTTLED:
                self._try_again(failed, fault, counted=True)
        self.silence.succeeded(job)
        self._last_answer, self._is_served = clock.now(), True
        self._outage_since, self._streak, self._cancelled = None, [], 0
        self._answered[job.length] += 1
        self.failures.pop(job, None)
        self._on_done(job)

    def _is_all_refused(self, length: int) -> bool:
        enough = min(ENOUGH_FAILURES, self._witness.requests_at(length))
        return len(self._refused[length]) >= enough and not (
            self.is_given_up(length) or self._witness.answered_at(length)
        )

    def _fails_again(self, job: Job) -> bool:
        """After a short prompt got through. The server may only have come back at that moment."""
        error = self._pool.attempt(job)
        if not isinstance(error, Rejected | Transient):
            self.silence.set_aside.pop(job, None)
            self._settle(job, error)
            refused = self._refused.pop(job.length, set()).intersection(self.failures)
            self.add(sorted(refused.difference(self.silence.set_aside)))
        return isinstance(error, Rejected | Transient)

    def _rejected(self, job: Job, fault: Rejected) -> None:
        self._refused[job.length].add(job)
        if not self._is_all_refused(job.length):
            return
        if isinstance(fault, Refused) and job.length not in self._probed:
            self._probed.add(job.length)
            if self._witness.answers_shorter(job):
                if self._fails_again(job):
                    said = f"the server refuses every prompt of this length, and takes a short one ({fault})"
                    self.give_up(job.length, PastWindow(said))
                return
        if len(self._refused[job.length]) >= ENOUGH_FAILURES:
            hint = "It may not take one of the settings"
            self.give_up(job.length, Rejected(f"the server refused every request ({fault}). {hint}"))

    def _set_aside(self, job: Job, fault: Ungenerated) -> None:
        if self.is_given_up(job.length):
            return
        self._refused[job.length].add(job)
        if self.silence.is_past_window(job, fault, self._is_all_refused(job.length)) and self._fails_again(job):
            said = f"the model writes nothing at this length, and answers a short prompt ({fault})"
            self.give_up(job.length, PastWindow(said))

    def _out_of_retries(self, job: Job, fault: Transient) -> None:
        if fault.cause is Cause.CANCELLED:
            self._cancelled += 1
            if self._cancelled > 1 or self._second_chances[job]:
                raise RulerError(
                    f"The gateway keeps cancelling requests at length {job.length} with an empty HTTP 504: the model "
                    "takes longer than NVCF's poll window, which follows --timeout. Raise --timeout, or add --stream."
                )
            self._try_again(job, fault)
        elif self._outage_since is not None:
            if clock.now() - self._outage_since >= (patience := self._spec.patience):
                raise RulerError(f"The server has not answered for {patience:g} s (--patience). Last: {fault}.")
            self._try_again(job, fault)
        elif not self._is_served and fault.cause is Cause.UNREACHABLE:
            raise Unreachable(str(fault))
        elif not self.is_given_up(job.length):
            self._streak.append((job, fault))
            enough = _OUTAGE_AFTER.get(fault.cause, _USUAL_OUTAGE_AFTER)
            if len(self._streak) >= (enough if self._is_served else max(enough, self.threads)):
                self._after_streak(job, fault)

    def _after_streak(self, job: Job, fault: Transient) -> None:
        streak, self._streak = self._streak, []
        answered, may_be_ours = self._witness.answered_at(job.length), fault.cause in (Cause.BROKEN, Cause.AWAY)
        if may_be_ours and answered and self._witness.answers_again(answered):
            self._is_served = True
        elif may_be_ours and not answered and self._witness.answers_shorter(job):
            streak.pop()
            if self._fails_again(job):
                said = f"the server fails on every prompt of this length, and answers a short one ({fault})"
                self.give_up(job.length, TooLong(said))
        elif self._is_served:
            self._outage_since = clock.now()
            self._progress.warn(
                f"The server is away: {fault}. Waiting for up to {self._spec.patience:g} s (--patience)."
            )
        else:
            raise RulerError(
                f"Every request has failed, also after retries. Last: {fault}. Check the server and --url."
            )
        for failed, _ in streak:
            self._try_again(failed, fault, counted=True)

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
