"""Decides what a live request's failure means: for the sample, for its length, or for the whole job."""

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from functools import partial

from ruler.ask.backend import (
    Cause,
    Fault,
    PastRateLimit,
    PastWindow,
    Refused,
    Rejected,
    Stopped,
    TooLong,
    Transient,
    Ungenerated,
    Unreachable,
)
from ruler.ask.pool import Pool
from ruler.core import clock
from ruler.core.errors import RulerError
from ruler.core.records import Completion, SampleKey
from ruler.cost.prices import costs_money
from ruler.engine.failures import ENOUGH_FAILURES
from ruler.engine.job import Job
from ruler.engine.pipeline import Pipeline

_SHORT_OUTAGE_SECONDS = 30
# How many samples in a row must run out of retries before the server, not the samples, is held to be at fault.
_OUTAGE_AFTER = {Cause.UNREACHABLE: 1, Cause.BROKEN: ENOUGH_FAILURES}
_USUAL_OUTAGE_AFTER = 3


def pause_in_outage(away_since: float, stopping: threading.Event) -> None:
    clock.sleep(min(30, 0.5 + (clock.now() - away_since) / 4), stopping)


class Triage:
    """It may send probes, and puts what is worth another try back into `waiting`."""

    def __init__(
        self, job: Job, pipeline: Pipeline, pool: Pool, waiting: deque[SampleKey], threads: Callable[[], int]
    ) -> None:
        self._job, self._failures, self._spec, self._progress = job, job.failures, job.plan.settings, job.progress
        self._pipeline, self._blanks = pipeline, pipeline.blanks
        self._pool, self._waiting, self._threads = pool, waiting, threads
        self.answered: list[SampleKey] = []  # until the model takes them
        self.answers: Counter[int] = Counter()  # by length
        self.refused: defaultdict[int, set[SampleKey]] = defaultdict(set)  # or answered with nothing
        self.set_aside: dict[SampleKey, Ungenerated] = {}  # until the other requests are done
        self.outage_since: float | None = None
        self._probed: set[int] = set()
        self._streak: list[tuple[SampleKey, Transient]] = []
        self._second_chances: Counter[SampleKey] = Counter()
        self._cancelled = self._blanks_in_a_row = 0
        self._last_answer = clock.now()
        self._is_served = False

    def settle(self, key: SampleKey, error: Exception | None) -> None:
        if error is None:
            self._succeeded(key)
        elif isinstance(error, TooLong):
            self._failures.give_up(key.length, error)
        elif isinstance(error, Rejected | Transient):
            self._failures.requests[key] = error
            if isinstance(error, Ungenerated):
                self._came_back_blank(key, error)
            elif isinstance(error, Rejected):
                self._rejected(key, error)
            else:
                self._out_of_retries(key, error)
        elif not isinstance(error, Stopped):
            raise error

    def _succeeded(self, key: SampleKey) -> None:
        if self.outage_since is not None:
            self._progress.note("The server is back.")
        # A rate limit or a short outage says nothing against a sample, so it gets another turn.
        was_away = len(self._streak) > 1 or clock.now() - self._last_answer > _SHORT_OUTAGE_SECONDS
        for failed, fault in self._streak:
            if was_away or fault.cause is Cause.THROTTLED:
                self._try_again(failed, fault, counted=True)
        self._last_answer, self._is_served = clock.now(), True
        self.outage_since, self._streak, self._cancelled, self._blanks_in_a_row = None, [], 0, 0
        self.answers[key.length] += 1
        self._failures.requests.pop(key, None)
        self.answered.append(key)

    def _queue_again(self, keys: Iterable[SampleKey]) -> None:
        for key in keys:
            self._failures.requests.pop(key, None)
            self._waiting.append(key)

    def _answers_again(self, key: SampleKey) -> bool:
        return self._pipeline.answers(key, self._job.samples.build(key))

    def _answers_shorter(self, key: SampleKey) -> bool:
        source = self._job.prompts.short_source(self._job.plan.tasks[key.task])
        return source.length < key.length and self._pipeline.answers(key, source.build(0))

    def _is_all_refused(self, length: int) -> bool:
        enough = min(ENOUGH_FAILURES, self._job.samples.requests_at(length))
        return len(self.refused[length]) >= enough and not (
            self._failures.is_given_up(length) or self._blanks.written_at(length)
        )

    def _fails_again(self, key: SampleKey) -> bool:
        """After a short prompt got through. The server may only have come back at that moment."""
        error = self._pool.attempt(key)
        if not isinstance(error, Rejected | Transient):
            self.set_aside.pop(key, None)
            self.settle(key, error)
            refused = self.refused.pop(key.length, set()).intersection(self._failures.requests)
            self._queue_again(sorted(refused.difference(self.set_aside)))
        return isinstance(error, Rejected | Transient)

    def _rejected(self, key: SampleKey, fault: Rejected) -> None:
        self.refused[key.length].add(key)
        if not self._is_all_refused(key.length):
            return
        if isinstance(fault, Refused) and key.length not in self._probed:
            self._probed.add(key.length)
            if self._answers_shorter(key):
                if self._fails_again(key):
                    said = f"the server refuses every prompt of this length, and takes a short one ({fault})"
                    self._failures.give_up(key.length, PastWindow(said))
                return
        if len(self.refused[key.length]) >= ENOUGH_FAILURES:
            hint = "It may not take one of the settings"
            self._failures.give_up(key.length, Rejected(f"the server refused every request ({fault}). {hint}"))

    def _came_back_blank(self, key: SampleKey, fault: Ungenerated) -> None:
        """Set the sample aside, wait out an outage, and see whether only its length is in the way."""
        if self._failures.is_given_up(key.length):
            return
        self.refused[key.length].add(key)
        self.set_aside[key] = fault
        self._blanks.turns[key] += 1
        self._blanks_in_a_row += 1
        is_ordinary = partial(self._blanks.generation.accepts, fault.completion)
        if is_ordinary():
            return
        if self._is_all_refused(key.length):
            self._wait_until(lambda: self._answers_shorter(key) or is_ordinary(), fault)
            if not is_ordinary() and self._fails_again(key):
                said = f"the model writes nothing at this length, and answers a short prompt ({fault})"
                self._failures.give_up(key.length, PastWindow(said))
        elif self._blanks_in_a_row >= ENOUGH_FAILURES and (written := self._blanks.written_at(key.length)):
            self._wait_until(partial(self._answers_again, written), fault)

    def return_to_blanks(self) -> None:
        """Call it when nothing else is left. Each blank sample is accepted, is asked again, or stays failed."""
        waiting, blanks = dict(self.set_aside), self._blanks
        self.set_aside.clear()
        was_away: dict[int, bool] = {}
        for key, fault in waiting.items():
            written = blanks.written_at(key.length)
            is_ordinary = blanks.generation.accepts(fault.completion)
            if self._failures.is_given_up(key.length) or not (written or is_ordinary):
                continue
            if written and not is_ordinary and blanks.turns[key] >= blanks.turns_needed and key.length not in was_away:
                was_away[key.length] = self._wait_until(partial(self._answers_again, written), fault)
            if blanks.is_models_own(key, fault.completion) and (is_ordinary or not was_away[key.length]):
                self._accept(key, fault.completion)
            elif blanks.turns[key] < 2 * blanks.turns_needed:
                self._queue_again([key])

    def _accept(self, key: SampleKey, completion: Completion) -> None:
        try:
            self._pipeline.accept(key, completion)
        except Fault as fault:
            self.settle(key, fault)
        else:
            self.settle(key, None)

    def _wait_until(self, answers: Callable[[], bool], fault: Ungenerated) -> bool:
        """Wait out a server that writes nothing. Returns whether that was needed."""
        since, self._blanks_in_a_row = clock.now(), 0
        if answers():
            return False
        has_answered = bool(self.answers.total())
        patience = self._spec.patience if has_answered else min(self._spec.patience, _SHORT_OUTAGE_SECONDS)
        self._progress.warn(f"The server generates nothing: {fault}. Waiting for up to {patience:g} s.")
        while clock.now() - since < patience:
            pause_in_outage(since if has_answered else clock.now() - 2, self._pipeline.backend.stopping)
            if answers():
                self._progress.note("The server is back.")
                return True
        raise RulerError(
            f"The server has generated nothing for {patience:g} s: {fault}. That is not scored. Check the server."
        )

    def _out_of_retries(self, key: SampleKey, fault: Transient) -> None:
        if fault.cause is Cause.CANCELLED:
            self._cancelled += 1
            if self._cancelled > 1 or self._second_chances[key]:
                raise RulerError(
                    f"The gateway keeps cancelling requests at length {key.length} with an empty HTTP 504: the model "
                    "takes longer than NVCF's poll window, which follows --timeout. Raise --timeout, or add --stream."
                )
            self._try_again(key, fault)
        elif self.outage_since is not None:
            if clock.now() - self.outage_since >= (patience := self._spec.patience):
                raise RulerError(f"The server has not answered for {patience:g} s (--patience). Last: {fault}.")
            self._try_again(key, fault)
        elif not self._is_served and fault.cause is Cause.UNREACHABLE:
            raise Unreachable(str(fault))
        elif not self._failures.is_given_up(key.length):
            self._streak.append((key, fault))
            enough = _OUTAGE_AFTER.get(fault.cause, _USUAL_OUTAGE_AFTER)
            if len(self._streak) >= (enough if self._is_served else max(enough, self._threads())):
                self._after_streak(key, fault)

    def _after_streak(self, key: SampleKey, fault: Transient) -> None:
        streak, self._streak = self._streak, []
        answered, is_throttled = self._blanks.written_at(key.length), fault.cause is Cause.THROTTLED
        may_be_ours = fault.cause in (Cause.BROKEN, Cause.AWAY) or (is_throttled and not answered)
        if (may_be_ours or fault.cause is Cause.LATE) and answered and self._answers_again(answered):
            self._is_served = True
        elif may_be_ours and not answered and self._answers_shorter(key):
            streak.pop()
            if self._fails_again(key):
                what = "a rate limit refuses" if is_throttled else "the server fails on"
                said = f"{what} every prompt of this length, while a short one is answered ({fault})"
                self._failures.give_up(key.length, PastRateLimit(said) if is_throttled else TooLong(said))
        elif self._is_served:
            self.outage_since = clock.now()
            what = "A rate limit refuses every request" if is_throttled else "The server is away"
            self._progress.warn(f"{what}: {fault}. Waiting for up to {self._spec.patience:g} s (--patience).")
        else:
            raise RulerError(
                f"Every request has failed, also after retries. Last: {fault}. Check the server and --url."
            )
        for failed, _ in streak:
            self._try_again(failed, fault, counted=True)

    def _try_again(self, key: SampleKey, fault: Transient, counted: bool = False) -> None:
        """Requeue a key. Chances are counted where the prompt itself may be the cause, so that this ends."""
        is_dear = counted and fault.cause is Cause.LATE and costs_money(self._job.plan.model.price)
        suspect = fault.cause in (Cause.BROKEN, Cause.CANCELLED) or is_dear
        if suspect or (counted and fault.cause is not Cause.UNREACHABLE):
            self._second_chances[key] += 1
            if self._second_chances[key] > (1 if suspect else 3):
                return
        self._failures.requests.pop(key, None)
        if not self._failures.is_given_up(key.length):
            self._waiting.appendleft(key)
