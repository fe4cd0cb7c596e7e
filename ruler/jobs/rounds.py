"""Gets a search the replies that it asks for: from the folder where they are there, else from the model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count, islice
from statistics import fmean

from ruler.analyse.search_plan import JUST_UNDER
from ruler.ask.backend import OverBudget, PastWindow
from ruler.ask.dispatch import Dispatcher
from ruler.ask.ledger import Size
from ruler.ask.pool import Job
from ruler.ask.witness import ENOUGH_FAILURES
from ruler.core.errors import KEPT, RulerError
from ruler.jobs.affording import usual_replies
from ruler.jobs.connection import Connection
from ruler.jobs.session import Session
from ruler.record.reading import is_answer

# Samples sent ahead of need are wasted if the verdict comes first, so their number is held to this or to those taken.
_AHEAD = 64
_FEWEST_TRIED = 20  # to judge a rate of failure by


class LengthRefused(Exception):
    """The length is more than the model's window, or cannot be tested."""

    def __init__(self, length: int, longest_fitting: int | None, why_untestable: str | None = None) -> None:
        self.length, self.longest_fitting, self.why_untestable = length, longest_fitting, why_untestable


class Rounds:
    def __init__(self, session: Session, before_connecting: Callable[[], None], hops: bool) -> None:
        """A search that `hops` between lengths may never come back to one, so it sends fewer samples ahead."""
        self._least_ahead = 0 if hops else _AHEAD
        self._session, self._folder, self._plan = session, session.folder, session.folder.plan
        self._ledger, self._before_connecting = session.meter.ledger, before_connecting
        self._prepared: set[int] = set()
        self._asked: set[Job] = set()  # queued or in flight

    def scores(
        self, length: int, wanted: Mapping[str, range], look_ahead: bool = True
    ) -> dict[str, list[float | None]]:
        """Of exactly these samples, whichever replies come first. None stands for one that --allow_failures lets pass.

        Raises LengthRefused, OverBudget or RulerError.
        """
        jobs = self._jobs(length, ((task, index) for task, indexes in wanted.items() for index in indexes))
        self._check_whole(length)
        if missing := [job for job in jobs if not self._is_settled(job)]:
            connection = self._connected(length)
            for task in wanted if not connection.dispatcher.is_given_up(length) else ():
                connection.calibrator.calibrate(length, task)
            self._fetch(connection.dispatcher, missing, wanted if look_ahead else None)
            if self._unsettled(missing) and not connection.witness.answered_at(length):
                self._try_further(connection, missing, wanted)
            self._check(connection, self._unsettled(missing))
            self._check_whole(length)
        return {task: [self._score(length, task, index) for index in indexes] for task, indexes in wanted.items()}

    def _check_whole(self, length: int) -> None:
        """A bin does not pass if some of its rows do not fit."""
        entries = self._folder.lengths[length].manifest.tasks
        is_past = self._plan.has_bins and JUST_UNDER * length > (self._plan.known.window or length)
        if is_past or any(entries[name].too_long for name in self._plan.tasks):
            raise LengthRefused(length, None)

    def _jobs(self, length: int, samples: Iterable[tuple[str, int]]) -> list[Job]:
        entries = self._folder.lengths[length].manifest.tasks
        return [Job(length, task, index, each) for task, index in samples for each in range(entries[task].questions)]

    def _score(self, length: int, task: str, index: int) -> float | None:
        jobs, saved = self._jobs(length, [(task, index)]), self._folder.lengths[length].replies[task]
        return fmean(saved[job.item].score for job in jobs) if all(map(self._is_answered, jobs)) else None

    def _fetch(self, dispatcher: Dispatcher, jobs: list[Job], ahead_of: Mapping[str, range] | None = None) -> None:
        length = jobs[0].length
        self._asked.difference_update(dispatcher.failures)
        self._send(dispatcher, jobs)
        if ahead_of:
            self._send_ahead(dispatcher, length, ahead_of)
        dispatcher.finish(until=lambda: self._asked.isdisjoint(jobs) or dispatcher.is_given_up(length))

    def _try_further(self, connection: Connection, missing: list[Job], wanted: Mapping[str, range]) -> None:
        """A round can be too small to show whether it is the length that the server refuses."""
        length = missing[0].length
        later = (Job(length, task, wanted[task].stop + turn) for turn in range(ENOUGH_FAILURES) for task in wanted)
        tried = [job for job in connection.dispatcher.failures if job.length == length]
        untried = [job for job in later if job.sample < self._plan.samples_at(job.task, length) and job not in tried]
        if further := self._unsettled(untried)[: max(0, ENOUGH_FAILURES - len(tried))]:
            self._fetch(connection.dispatcher, further)
            if connection.witness.answered_at(length) and (again := self._unsettled(missing)):
                self._fetch(connection.dispatcher, again)

    def drop_unsent(self) -> None:
        for job in self._session.connection.dispatcher.drop_waiting() if self._session.connection else ():
            self._asked.discard(job)
            self._plan.progress.plan(job.length, -1)

    def _is_answered(self, job: Job) -> bool:
        folder = self._folder.lengths[job.length]
        return is_answer(folder.replies[job.task].get(job.item), folder.manifest.tasks[job.task])

    def _is_settled(self, job: Job) -> bool:
        if self._is_answered(job):
            return True
        entry = self._folder.lengths[job.length].manifest.tasks[job.task]
        is_excused = job.sample in entry.excused and len(entry.excused) <= self._plan.allowed_failures(
            job.task, job.length
        )
        return is_excused or job.sample in entry.too_long

    def _unsettled(self, jobs: Sequence[Job]) -> list[Job]:
        return [job for job in jobs if not self._is_settled(job)]

    def _connected(self, length: int) -> Connection:
        if not self._session.connection:
            self._before_connecting()
        connection = self._session.connection or self._session.connect(length, Connection.answer, self._done)
        if length not in self._prepared:
            self._prepared.add(length)
            connection.prepare([length])
        return connection

    def _send(self, dispatcher: Dispatcher, missing: list[Job]) -> None:
        """All of a round or none: a part of one decides nothing."""
        if dispatcher.is_given_up(missing[0].length):
            return
        self.drop_unsent()
        if not self._affords([job for job in missing if job not in self._asked]):
            dispatcher.run()  # what is in flight may cost less than was set aside
            self._ledger.check(self._sizes([job for job in missing if not self._is_answered(job)]))
        self._queue(dispatcher, [job for job in missing if job not in self._asked and not self._is_answered(job)])

    def _send_ahead(self, dispatcher: Dispatcher, length: int, wanted: Mapping[str, range]) -> None:
        """The samples that the next rounds will most likely want keep the pool full while this one's last come in."""
        size = min(dispatcher.threads, max(self._least_ahead, sum(indexes.start for indexes in wanted.values())))
        later = (
            (task, index + turn * len(indexes))
            for turn in islice(count(1), size)
            for task, indexes in wanted.items()
            for index in indexes
        )
        ahead = self._jobs(
            length, islice((each for each in later if each[1] < self._plan.samples_at(each[0], length)), size)
        )[:size]
        jobs = [job for job in ahead if job not in self._asked and not self._is_settled(job)]
        if self._affords([*self._asked, *jobs, *jobs]):  # never with the last of the budget
            self._queue(dispatcher, jobs)

    def _queue(self, dispatcher: Dispatcher, jobs: list[Job]) -> None:
        if jobs and not dispatcher.is_given_up(jobs[0].length):
            self._asked.update(jobs)
            self._plan.progress.plan(jobs[0].length, len(jobs))
            dispatcher.add(jobs)

    def _sizes(self, jobs: Sequence[Job]) -> list[Size]:
        cached, usual = self._session.meter.hits.share, usual_replies(self._folder)
        return [
            Size(self._plan.size(job.task, job.length)[0], usual[job.task], cached if job.question else 0)
            for job in jobs
        ]

    def _affords(self, jobs: Sequence[Job]) -> bool:
        return not (self._ledger.caps and self._ledger.in_the_way(self._sizes(jobs)))

    def _done(self, job: Job) -> None:
        self._asked.discard(job)
        self._plan.progress.advance(job.length)

    def _check(self, connection: Connection, unanswered: list[Job]) -> None:
        if not unanswered:
            return
        job = unanswered[0]
        fault = connection.dispatcher.reason_for(job.length)
        if isinstance(fault, OverBudget):
            raise fault
        if connection.is_untestable(job.length):
            raise LengthRefused(
                job.length, connection.longest_testable(job.length), connection.why_given_up(job.length)
            )
        if isinstance(fault, PastWindow) and self._plan.has_bins:
            raise LengthRefused(job.length, None)
        if isinstance(fault, PastWindow):
            extra = self._plan.window_needed(job.length) - job.length
            fitting = fault.window and fault.window - extra
            # Neither a miscount nor a large --tokens_to_generate may be held against the model.
            if not fault.window or job.length > fault.window or JUST_UNDER * job.length < (fitting or 0) < job.length:
                raise LengthRefused(job.length, fitting and min(fitting, fault.window or 0))
        if reason := connection.why_given_up(job.length):
            raise RulerError(f"The search stopped at length {job.length}: {reason}\n{KEPT}")
        for job in unanswered:
            if not connection.excuse(job.length, job.task, [job.sample]):
                failed = len(self._folder.lengths[job.length].manifest.tasks[job.task].excused) + 1
                advice = connection.failure_advice(job.length, job.task, failed, max(_FEWEST_TRIED, job.sample + 1))
                raise RulerError(
                    f"The search stopped at length {job.length}: {job.task} {job.sample} failed: "
                    f"{connection.dispatcher.failures.get(job)}.{advice}\n{KEPT}"
                )
