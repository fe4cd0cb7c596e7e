"""A model that answers each request as it is sent: a server, a function, or a model in this process."""

import time
from collections import Counter, deque
from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, groupby, takewhile

from ruler.ask.contexts import SharedContexts
from ruler.ask.pool import Pool
from ruler.ask.tuning import Tuner
from ruler.core.records import SampleKey
from ruler.cost.caps import OverBudget
from ruler.cost.spending import requests_text
from ruler.engine.job import Job
from ruler.engine.model import Model
from ruler.engine.models.triage import Triage, pause_in_outage
from ruler.engine.pipeline import Pipeline

# A wrong key or a length past the window must cost a few requests, not a poolful. Refusals come quickly, so a new
# length gets only a few requests until one is answered or a moment has passed.
_SCOUTS = 4
_SCOUTING_SECONDS = 1.0
_WAITING_PER_SLOT = 8
_WAITING_TOKENS_PER_SLOT = 2**20
_LARGE_POOL = 32
_QUIET_SECONDS = 0.2  # for the requests that were waiting to be sent, and now end at once
_SetUp = dict[SampleKey, str | None]  # a task's requests in the order to send them in, each with its shared context


class LiveModel(Model):
    """It keeps one pool of requests full. The next task is set up on a thread of its own meanwhile."""

    def __init__(self, job: Job, pipeline: Pipeline) -> None:
        super().__init__(job, pipeline)
        self._backend = backend = pipeline.backend
        self._pool = Pool(pipeline.ask, backend.on_callers_thread)
        self._tuner = Tuner(job.plan.settings.timeout, job.progress.note) if backend.tunes_threads else None
        self._tasks: deque[list[SampleKey]] = deque()  # not yet set up
        self._setter = ThreadPoolExecutor(1)
        self._setting_up: tuple[list[SampleKey], Future[_SetUp]] | None = None
        self._ready: set[tuple[int, str]] = set()
        self._waiting: deque[SampleKey] = deque()
        self._context_of: _SetUp = {}
        self._contexts = SharedContexts(self._context_of.get)
        self._triage = Triage(job, pipeline, self._pool, self._waiting, lambda: self.room)
        self._first_sent: dict[int, float] = {}
        self._sent: Counter[int] = Counter()

    @property
    def room(self) -> int:
        return self._tuner.limit if self._tuner else self._backend.threads

    def submit(self, keys: Sequence[SampleKey]) -> None:
        for key in keys:
            self.job.failures.requests.pop(key, None)
        unsent = (key for key in keys if key not in self._pool.in_flight)
        self._tasks += [list(each) for _, each in groupby(unsent, lambda key: key[:2])]

    @property
    def is_busy(self) -> bool:
        return bool(self._has_queued or self._triage.set_aside or self._triage.answered)

    @property
    def _has_queued(self) -> bool:
        return bool(self._waiting or self._pool.in_flight or self._tasks or self._setting_up)

    def sent(self) -> Collection[SampleKey]:
        return self._pool.in_flight

    def poll(self) -> list[SampleKey]:
        if self._backend.interrupted.is_set():
            raise KeyboardInterrupt
        try:
            self._take_next_tasks()
            if self._has_queued:
                self._fill()
                self._receive()
            else:
                self._triage.return_to_blanks()
        except OverBudget as fault:  # for a probe
            self.job.failures.give_up(1, fault)
        return self._answered()

    def withdraw(self) -> list[SampleKey]:
        keys = [*self._waiting, *self._contexts.clear(), *self._triage.set_aside, *chain.from_iterable(self._tasks)]
        if self._setting_up:
            keys += self._setting_up[0]
        self._setting_up = None
        for queue in (self._waiting, self._triage.set_aside, self._tasks):
            queue.clear()
        return keys

    def close(self) -> list[SampleKey]:
        self._backend.stopping.set()
        self._pool.dismiss()
        try:
            self._wait_for_the_last()
        except KeyboardInterrupt:
            self.job.progress.warn(
                f"Dropped {requests_text(len(self._pool.in_flight))} in flight, which may be billed."
            )
            raise
        self._setter.shutdown(cancel_futures=True)
        return self._answered()

    def _wait_for_the_last(self) -> None:
        started, has_said = time.monotonic(), False
        while self._pool.in_flight:
            if (ended := self._pool.receive()) and ended[1] is None:
                self._triage.answered.append(ended[0])
            if self._pool.in_flight and not has_said and time.monotonic() > started + _QUIET_SECONDS:
                has_said = True
                self.job.progress.note(
                    f"Waiting for {requests_text(len(self._pool.in_flight))} in flight, to keep what is paid for. "
                    "Another Ctrl-C will not wait."
                )

    def _answered(self) -> list[SampleKey]:
        keys, self._triage.answered = self._triage.answered, []
        for key in keys:
            context, reply = self._context_of.pop(key, None), self.job.samples.reply(key)
            if context and reply and reply.seconds and self.job.target.endpoint:
                self.job.habits.hits.observe(context, reply, self.job.progress)
        return keys

    def _take_next_tasks(self) -> None:
        while self._setting_up or self._tasks:
            if not self._setting_up:
                keys = self._tasks.popleft()
                if self.job.failures.is_given_up(keys[0].length):
                    continue
                if keys[0][:2] in self._ready:
                    self._queue(self._with_contexts(keys))
                    continue
                self._setting_up = keys, self._setter.submit(self._set_up, keys)
                self._setting_up[1].add_done_callback(lambda _: self._pool.wake())
            keys, future = self._setting_up
            if not (future.done() and self._is_running_low()):
                return
            self._setting_up = None
            try:
                self._queue(future.result())
            except OverBudget as fault:
                self.job.failures.give_up(keys[0].length, fault)
                continue
            self._ready.add(keys[0][:2])
            if self.room >= _LARGE_POOL:  # an error here comes again when the sample is sent
                self._setter.submit(self._count_ahead, list(future.result()))

    def _set_up(self, keys: list[SampleKey]) -> _SetUp:
        length, name = keys[0][:2]
        self.pipeline.calibrator.calibrate(length, name)
        items = self.job.samples.source(name, length).in_cache_order(key.item for key in keys)
        return self._with_contexts([SampleKey(length, name, *item) for item in items])

    def _with_contexts(self, keys: list[SampleKey]) -> _SetUp:
        source = self.job.samples.source(keys[0].task, keys[0].length)
        return {key: source.context_of(key.sample) for key in keys}

    def _queue(self, keys: _SetUp) -> None:
        self._waiting += keys
        self._context_of |= {key: context for key, context in keys.items() if context}

    def _count_ahead(self, keys: list[SampleKey]) -> None:
        """Some samples take long to count, and the slots of a large pool would stand empty meanwhile."""
        source = self.job.samples.source(keys[0].task, keys[0].length)
        for key in takewhile(lambda _: not self._backend.stopping.is_set(), keys):
            source.count_ahead(key.sample)

    def _is_running_low(self) -> bool:
        """Few requests wait at long lengths: their replies are slow, and each waiting task holds much filler."""
        if not self._waiting:
            return True
        each = min(_WAITING_PER_SLOT, _WAITING_TOKENS_PER_SLOT // self._waiting[-1].length)
        return len(self._waiting) <= each * self.room

    def _fill(self) -> None:
        in_flight = self._pool.in_flight
        while self._waiting:
            key = self._waiting[0]
            if self.job.failures.is_given_up(key.length) or key in in_flight or not self.job.samples.is_due(key):
                self._waiting.popleft()
                if key not in in_flight:
                    self._waiting.extendleft(self._contexts.released_by(key, False))
            elif self._triage.outage_since is not None:
                if not in_flight:
                    pause_in_outage(self._triage.outage_since, self._backend.stopping)
                    self._send(self._take_last())
                return
            elif not self._has_a_slot(key.length):
                return
            else:
                self._first_sent.setdefault(key.length, time.monotonic())
                if self._contexts.admits(self._waiting.popleft()):
                    self._send(key)

    def _has_a_slot(self, length: int) -> bool:
        in_flight = len(self._pool.in_flight)
        if in_flight >= (self._tuner.limit_at(length) if self._tuner else self.room):
            return False
        return not (in_flight and (self.job.meter.awaits_first_reply or self._is_scouting(length)))

    def _is_scouting(self, length: int) -> bool:
        """Whether to wait for the requests in flight before another is sent at a length that has no answer yet."""
        refused, answers = self._triage.refused, self._triage.answers
        if answers[length]:
            return False
        if any(each < length and refused[each] and not answers[each] for each in self._first_sent):
            return any(key.length < length for key in self._pool.in_flight)
        is_new = time.monotonic() < self._first_sent.get(length, 0) + _SCOUTING_SECONDS
        return is_new and self._sent[length] - len(refused[length]) >= _SCOUTS

    def _take_last(self) -> SampleKey:
        """The last request of the current length, in case it is one task's prompts that the server cannot handle."""
        length = self._waiting[0].length
        last = next(key for key in reversed(self._waiting) if key.length == length and self.job.samples.is_due(key))
        self._waiting.remove(last)
        return last

    def _send(self, key: SampleKey) -> None:
        self._sent[key.length] += 1
        self._pool.send(key)
        if self._tuner:
            self._tuner.sent(key, len(self._pool.in_flight))

    def _receive(self) -> None:
        ended = self._pool.receive() if self._pool.in_flight or self._is_awaiting_set_up() else None
        if self._tuner and self._backend.overloaded.is_set():
            self._backend.overloaded.clear()
            self._tuner.overloaded(len(self._pool.in_flight) + bool(ended))
        if ended:
            key, error = ended
            if self._tuner:
                self._tuner.ended(key, error is None)
            self._waiting.extendleft(reversed(self._contexts.released_by(key, error is None)))
            self._triage.settle(key, error)

    def _is_awaiting_set_up(self) -> bool:
        return bool(self._setting_up and not self._setting_up[1].done())
