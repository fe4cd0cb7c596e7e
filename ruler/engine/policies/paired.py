"""The policies of a gate on new builds. Each build runs its own tests, and asks the baseline for the same samples."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import Future

from ruler.analyse.drop_plan import DropPlan
from ruler.analyse.search_plan import Scores
from ruler.analyse.sequential import VERDICT_WORDS, Round
from ruler.core.errors import RulerError
from ruler.core.lengths import short_length
from ruler.engine.job import Job
from ruler.engine.outcome import Outcome
from ruler.engine.policies.rounds import InRounds, LengthRefused, enter_counts, most_at, take_anchor, take_round
from ruler.engine.policy import Step
from ruler.engine.samples import Demand
from ruler.record.comparison_file import Limits, PairedSearch

_USUAL_MOST = 500  # samples. A limit may allow thousands, which are seldom taken and slow to check
Order = tuple[int, Round, Future[Scores | None]]
Outlook = Callable[[], Mapping[int, int]]  # the samples of each task that each open length will probably take


class Orders:
    """Carries the builds' rounds to the baseline's thread, and its scores back. None says that it has none."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: deque[Order] = deque()
        self._builds, self._is_open = 0, False
        self.starts = 0  # how often the baseline has begun to answer

    def open(self, builds: int) -> None:
        self._builds, self._is_open, self.starts = builds, True, 0

    def place(self, length: int, wanted: Round) -> Future[Scores | None]:
        future: Future[Scores | None] = Future()
        with self._changed:
            if self._is_open:
                self._waiting.append((length, wanted, future))
                self._changed.notify()
            else:
                future.set_result(None)
        return future

    def __iter__(self) -> Iterator[Order]:
        """Until every build has left. An order stays until it is answered, as the baseline's job may start again."""
        self.starts += 1
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or not self._builds)
                if not self._builds:
                    return
            yield self._waiting[0]
            self._waiting.popleft()

    def leave(self, is_baseline: bool) -> None:
        with self._changed:
            if is_baseline:
                self._is_open = False
                while self._waiting:
                    self._waiting.popleft()[2].set_result(None)
            else:
                self._builds -= 1
                self._changed.notify()


class _Paired(InRounds):
    def __init__(self, job: Job, suite: str, orders: Orders, outlook: Outlook) -> None:
        super().__init__(job, suite)
        job.samples.most_checked = _USUAL_MOST
        self._orders, self._outlook = orders, outlook
        self._taken: dict[int, dict[str, int]] = {}

    def most(self) -> Demand:
        return self._missing(dict.fromkeys(self.job.plan.settings.lengths, max(self.job.plan.samples.values())))

    def likely(self) -> Demand:
        return self._missing(self._outlook())

    def _missing(self, samples: Mapping[int, int]) -> Demand:
        return {
            (length, name): max(0, requests - len(self.job.store.lengths[length].replies[name]))
            for (length, name), requests in self._demand(samples).items()
        }

    def steps(self) -> Generator[Step, None, None]:
        job = self.job
        if not job.store.is_preview:
            yield from super().steps()
            return
        # No other job runs beside a rehearsal, so it can take no rounds.
        for (length, name), requests in self.likely().items():
            if requests:
                yield Step(job.samples.keys(length, name, [len(job.store.lengths[length].replies[name])]))

    def _enter_counts(self) -> None:
        for length, counts in self._taken.items():
            enter_counts(self.job, length, counts)

    def _note_taken(self, length: int, wanted: Round) -> None:
        counts = self._taken.setdefault(length, {})
        counts |= {task: max(indexes.stop, counts.get(task, 0)) for task, indexes in wanted.items()}

    def conclude(self, error: BaseException | None) -> Outcome:
        if self._stop and not error:
            return Outcome(RulerError(f"The job stopped, as {self._stop}."), self._stop.cap, is_broken=False)
        return super().conclude(error)


class Baseline(_Paired):
    """It alone takes the anchor gate: two broken set-ups would be equal, but a broken build is only worse."""

    def _rounds(self) -> Generator[Step, None, None]:
        yield from take_anchor(self.job, self._taken)
        for length, wanted, answer in self._orders:
            self.job.samples.fetch([length], self.job.target.window)
            try:
                scores = yield from take_round(self.job, length, wanted)
            except LengthRefused:
                answer.set_result(None)
            else:
                self._note_taken(length, wanted)
                answer.set_result(scores)


class Build(_Paired):
    resumes_a_redo = False  # the next night's build is another one, and must not pass on this one's replies

    def __init__(
        self, job: Job, suite: str, orders: Orders, outlook: Outlook, limits: Limits, search: PairedSearch
    ) -> None:
        super().__init__(job, suite, orders, outlook)
        self._plan = DropPlan(limits, search, lambda length: most_at(job, length))

    def _rounds(self) -> Generator[Step, None, None]:
        plan = self._plan
        while step := plan.next_round():
            length, wanted = step
            answer = self._orders.place(length, wanted)
            try:
                own = yield from take_round(self.job, length, wanted)
            except LengthRefused:
                return  # the gate says what that means
            self._note_taken(length, wanted)
            if (baselines := answer.result()) is None:
                return
            plan.record(length, wanted, baselines, own)
            verdicts = {test.verdict for test in plan.tests[length].values()}
            if "fail" in verdicts or None not in verdicts:
                found = VERDICT_WORDS["fail" if "fail" in verdicts else "pass" if verdicts == {"pass"} else "too_close"]
                pairs = sum(plan.taken()[length].values())
                self.job.progress.note(f"{short_length(length)} {found} after {pairs:,} pairs of samples")
