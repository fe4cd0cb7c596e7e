"""Gets a search the replies that it asks for: from the folder where they are there, else from the model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import count, islice

from ruler.analysis.search_plan import JUST_UNDER
from ruler.backends.base import PastWindow, Transient
from ruler.errors import KEPT, RulerError
from ruler.pipeline.budget import Ledger, OverBudget
from ruler.pipeline.dispatch import Job
from ruler.pipeline.session import Session
from ruler.records import Reply
from ruler.results.folder import LengthFolder
from ruler.results.reading import is_answer

# Samples sent ahead of need are wasted if the verdict comes first, so their number is held to this or to those taken.
_AHEAD = 64


class Refused(Exception):
    """The length is more than the model's window."""

    def __init__(self, longest_fitting: int | None) -> None:
        self.longest_fitting = longest_fitting


class Sampler:
    def __init__(self, session: Session, ledger: Ledger) -> None:
        self._session, self._workspace, self._ledger = session, session.workspace, ledger
        self._prepared: set[int] = set()
        self._asked: set[Job] = set()  # queued or in flight
        self._over_budget = False

    def replies(self, length: int, wanted: Mapping[str, range], look_ahead: bool = True) -> dict[str, list[Reply]]:
        """Exactly these samples, whichever replies come first. Raises Refused, OverBudget or RulerError."""
        folder = self._workspace.lengths[length]
        jobs = [Job(length, task, index) for task, indexes in wanted.items() for index in indexes]
        if missing := [job for job in jobs if not self._is_answered(job)]:
            self._connect(folder)
            self._send(missing)
            if look_ahead:
                self._send_ahead(length, wanted)
            dispatcher = self._session.dispatcher
            dispatcher.run(until=lambda: self._asked.isdisjoint(missing) or dispatcher.is_given_up(length))
            self._check([job for job in missing if not self._is_answered(job)])
        return {task: [folder.replies[task][index] for index in indexes] for task, indexes in wanted.items()}

    def drop_unsent(self) -> None:
        for job in self._session.dispatcher.drop_waiting() if self._session.backend else ():
            self._asked.discard(job)
            self._session.progress.plan(job.length, -1)

    def _is_answered(self, job: Job) -> bool:
        folder = self._workspace.lengths[job.length]
        return is_answer(folder.replies[job.task].get(job.sample), folder.manifest.tasks[job.task])

    def _connect(self, folder: LengthFolder) -> None:
        if not self._session.backend:
            self._session.start(folder, self._ask, self._done, for_search=True)
        if folder.manifest.length not in self._prepared:
            self._prepared.add(folder.manifest.length)
            self._session.prepare(folder)

    def _send(self, missing: list[Job]) -> None:
        """All of a round or none: a part of one decides nothing."""
        dispatcher = self._session.dispatcher
        if dispatcher.is_given_up(missing[0].length):
            return
        self.drop_unsent()
        if not self._affords([job for job in missing if job not in self._asked]):
            dispatcher.run()  # what is in flight may cost less than was set aside
            if not self._affords([job for job in missing if not self._is_answered(job)]):
                raise OverBudget
        self._queue([job for job in missing if job not in self._asked and not self._is_answered(job)])

    def _send_ahead(self, length: int, wanted: Mapping[str, range]) -> None:
        """The samples that the next rounds will most likely want keep the pool full while this one's last come in."""
        size = min(self._session.dispatcher.threads, max(_AHEAD, sum(indexes.start for indexes in wanted.values())))
        most = {task: self._workspace.samples_of(self._workspace.tasks[task]) for task in wanted}
        later = (
            Job(length, task, index + turn * len(indexes))
            for turn in islice(count(1), size)
            for task, indexes in wanted.items()
            for index in indexes
        )
        ahead = islice((job for job in later if job.sample < most[job.task]), size)
        jobs = [job for job in ahead if job not in self._asked and not self._is_answered(job)]
        if self._affords([*self._asked, *jobs, *jobs]):  # never with the last of the budget
            self._queue(jobs)

    def _queue(self, jobs: list[Job]) -> None:
        if jobs and not self._session.dispatcher.is_given_up(jobs[0].length):
            self._asked.update(jobs)
            self._session.progress.plan(jobs[0].length, len(jobs))
            self._session.dispatcher.add(jobs)

    def _size(self, job: Job) -> tuple[int, int]:
        task = self._workspace.tasks[job.task]
        return job.length - task.answer_tokens, self._session.asker.max_tokens(task)

    def _affords(self, jobs: Sequence[Job]) -> bool:
        return self._ledger.affords(sum(self._ledger.most(*self._size(job)) for job in jobs))

    def _ask(self, job: Job) -> None:
        ledger, size = self._ledger, self._size(job)
        cost = ledger.most(*size)

        def pay_again() -> None:
            ledger.charge_lost(*size)
            if not ledger.affords(0):
                raise OverBudget("the budget is spent")

        try:
            ledger.hold(cost)
            try:
                self._session.asker.ask(job, pay_again, lambda reply: ledger.charge(reply, size[1]))
            except Transient as fault:
                if fault.billable:
                    ledger.charge_lost(*size)
                raise
            finally:
                ledger.release(cost)
        except OverBudget:
            self._over_budget = True
            raise

    def _done(self, job: Job) -> None:
        self._asked.discard(job)
        self._session.progress.advance(job.length)

    def _check(self, unanswered: list[Job]) -> None:
        if not unanswered:
            return
        if self._over_budget:
            raise OverBudget
        job, session = unanswered[0], self._session
        fault = session.dispatcher.reason_for(job.length)
        if isinstance(fault, PastWindow):
            extra = session.window_needed(job.length) - job.length
            fitting = fault.window and fault.window - extra
            # Neither a miscount nor a large --tokens_to_generate may be held against the model.
            if not fault.window or job.length > fault.window or JUST_UNDER * job.length < (fitting or 0) < job.length:
                raise Refused(fitting and min(fitting, fault.window or 0))
        reason = (
            session.why_given_up(job.length)
            or f"{job.task} {job.sample} failed: {session.dispatcher.failures.get(job)}."
        )
        raise RulerError(f"The search stopped at length {job.length}: {reason}\n{KEPT}")
