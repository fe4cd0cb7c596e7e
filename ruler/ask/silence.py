"""Replies in which nothing was generated: an outage, a length past the window, or the model's own empty answer."""

import threading
from collections import Counter
from collections.abc import Callable
from functools import partial

from ruler.ask.backend import Ungenerated
from ruler.ask.pool import Job
from ruler.ask.witness import ENOUGH_FAILURES, SHORT_OUTAGE_SECONDS, Witness, pause_in_outage
from ruler.core import clock
from ruler.core.errors import RulerError
from ruler.core.progress import Progress
from ruler.core.records import Completion
from ruler.core.settings import ModelSpec

_TURNS = 3  # that a sample must come back blank in, to be taken for the model's own reply


class Silence:
    def __init__(self, witness: Witness, spec: ModelSpec, progress: Progress, stopping: threading.Event) -> None:
        self._witness, self._spec, self._progress, self._stopping = witness, spec, progress, stopping
        self.set_aside: dict[Job, Ungenerated] = {}  # until the other jobs are done
        self.accepted: dict[Job, Completion] = {}  # the model's own after all, and yet to be recorded
        self.turns: Counter[Job] = Counter()
        self._in_a_row, self._turns_to_accept, self._is_served = 0, _TURNS, False

    def succeeded(self, job: Job) -> None:
        if self.accepted.pop(job, None) is None and self.turns[job]:
            self._turns_to_accept = max(_TURNS, self._spec.max_retries + 1)  # here, such replies come and go
        self._in_a_row, self._is_served = 0, True

    def is_past_window(self, job: Job, fault: Ungenerated, none_is_answered: bool) -> bool:
        """Set a sample aside, wait out an outage, and say whether only its length seems to be in the way."""
        witness = self._witness
        self.set_aside[job] = fault
        self.turns[job] += 1
        self._in_a_row += 1
        if witness.accepts(fault.completion):
            return False
        if none_is_answered:
            self._wait_until(lambda: witness.answers_shorter(job) or witness.accepts(fault.completion), fault)
            return not witness.accepts(fault.completion)
        if self._in_a_row >= ENOUGH_FAILURES and (answered := witness.answered_at(job.length)):
            self._wait_until(lambda: witness.answers_again(answered), fault)
        return False

    def worth_another_turn(self) -> list[Job]:
        """A model may really end its reply at once. It then does so again, while it answers other samples."""
        waiting, self.set_aside, jobs = self.set_aside, {}, []
        was_away: dict[int, bool] = {}
        for job, fault in waiting.items():
            completion = fault.completion
            if self._witness.accepts(completion):
                self.accepted[job] = completion
            elif not (answered := self._witness.answered_at(job.length)):
                continue  # it stays a failure
            elif self.turns[job] >= self._turns_to_accept:
                if job.length not in was_away:
                    was_away[job.length] = self._wait_until(partial(self._witness.answers_again, answered), fault)
                may_be_its_own = not completion.raw.strip() and completion.finish_reason != "length"
                if may_be_its_own and not was_away[job.length]:
                    self.accepted[job] = completion
                elif self.turns[job] >= 2 * self._turns_to_accept:
                    continue
            jobs.append(job)
        return jobs

    def _wait_until(self, answers: Callable[[], bool], fault: Ungenerated) -> bool:
        """Wait out a server that writes nothing. Returns whether that was needed."""
        since, self._in_a_row = clock.now(), 0
        if answers():
            return False
        patience = self._spec.patience if self._is_served else min(self._spec.patience, SHORT_OUTAGE_SECONDS)
        self._progress.warn(f"The server generates nothing: {fault}. Waiting for up to {patience:g} s.")
        while clock.now() - since < patience:
            pause_in_outage(since if self._is_served else clock.now() - 2, self._stopping)
            if answers():
                self._progress.note("The server is back.")
                return True
        raise RulerError(
            f"The server has generated nothing for {patience:g} s: {fault}. That is not scored. Check the server."
        )
