"""A job taken as far as its first prompt, with nothing written: what it would cost, and what would stop it."""

import contextlib
from functools import cached_property

from ruler.core.errors import RulerError
from ruler.core.records import SampleKey
from ruler.cost.forecast import Forecast
from ruler.engine.lengths import check_length
from ruler.engine.policy import Policy
from ruler.engine.refusals import refusal_at
from ruler.engine.samples import demand_of
from ruler.engine.tracker import check_storage


class Rehearsal:
    """Making one raises what the folder's content would make the job raise."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.job = policy, policy.job
        self.job.check_folder()
        self._foreseen = policy.begin()
        with contextlib.closing(policy.steps()) as steps:
            due = (
                [*filter(self.job.samples.lacks_a_score, step.keys), *(each.key for each in step.exchanges)]
                for step in steps
            )
            self._first: list[SampleKey] = next(filter(None, due), [])
        if self._first and self.job.plan.model.price:
            self.job.target.window()  # lengths past it cost nothing
            self.job.target.choose_tokenizer(self.job.prompts)  # without one, probes add to the cost

    @cached_property
    def forecast(self) -> Forecast:
        return self.policy.forecast() if self._first else self.job.forecast({})

    def check(self) -> None:
        """Raises what the job would, before its first prompt. It fetches no published rows, and loads no model."""
        job, target = self.job, self.job.target
        check_storage(job, self._foreseen)
        if not self._first:
            return
        first = min(key.length for key in self._first)
        job.check_before_sending(first)
        if target.endpoint:
            job.open_backend().close()
        if problem := target.problem() or (job.has_judge and target.judge and target.judge.problem()):
            raise RulerError(problem)
        for length in sorted({key.length for key in [*self._first, *self._foreseen]}):
            check_length(job, length, target.served.window if target.endpoint else None)
        self.check_caps()

    def check_caps(self) -> None:
        job = self.job
        if not self._first:
            return
        first = min(key.length for key in self._first)
        demand = job.within_window(demand_of(key for key in self._first if key.length == first))
        loads = job.loads(demand, is_likely=True)
        if objection := job.meter.objection(job.habits.room_needed(loads)):
            job.failures.give_up(first, objection)
        if (refusal := refusal_at(job, first)) and (objection or self._foreseen):  # a search turns to a shorter length
            raise RulerError(f"The job would stop short of length {first}, as {refusal.text}")
