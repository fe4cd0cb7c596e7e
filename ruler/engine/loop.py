"""The one loop. It knows no suite, provider or policy by name."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import islice

from ruler.ask.backend import Abandoned, Fault, Transient, Unreachable
from ruler.ask.pool import Pool
from ruler.core.errors import KEPT, GateFailed, RulerError
from ruler.core.records import SampleKey
from ruler.cost.caps import OverBudget
from ruler.cost.estimate import Estimate
from ruler.engine.failures import ENOUGH_FAILURES
from ruler.engine.job import Job
from ruler.engine.judge import UnfitJudge
from ruler.engine.lengths import prepare, save_all
from ruler.engine.model import Model, OpenModel
from ruler.engine.outcome import Outcome, sum_up
from ruler.engine.pipeline import Pipeline
from ruler.engine.policy import Policy, Step
from ruler.engine.probes import send_all
from ruler.engine.samples import demand_of
from ruler.engine.tool_check import check_tool_calls
from ruler.engine.tracker import Tracker
from ruler.record.batches import open_batches
from ruler.scoring.reasoning_watch import Reasons


def carry_out(job: Job, policy: Policy, open_model: OpenModel) -> Outcome:
    """Raises what is wrong before any request. What goes wrong later is in the outcome."""
    with job:
        try:
            job.check_folder()
        except UnfitJudge as error:
            save_all(job, is_failing=True)
            return Outcome(error)
        except OverBudget as fault:
            raise RulerError(f"The judge cannot be tested, as {fault}.") from None
        loop = _Loop(job, open_model, policy.begin())
        try:
            with loop:
                loop.run(policy)
        except RulerError as error:
            if not (job.has_sent or isinstance(error, GateFailed)):
                raise policy.explain(error) from None
            outcome = policy.conclude(error)
        except BaseException as error:  # Ctrl-C, or an exception in the user's own function
            policy.conclude(error)
            raise
        else:
            outcome = policy.conclude(None)
        sum_up(outcome, job)
        return outcome


class _Loop:
    """Use it in a `with` block: leaving waits for replies in flight, and brings every file up to date."""

    def __init__(self, job: Job, open_model: OpenModel, foreseen: Sequence[SampleKey]) -> None:
        self._job, self._open_model, self._foreseen = job, open_model, foreseen
        self._tracker = Tracker(job)
        self._tracker.announce(foreseen)
        self._model: Model | None = None
        self._prepared: set[int] = set()
        self._has_checked_calls = False

    def run(self, policy: Policy) -> None:
        if batches := open_batches(self._job.store.path):  # they are paid for, and so are collected under any cap
            self._connected({batch.length for batch in batches})
        self._grade_saved()
        with contextlib.closing(policy.steps()) as steps:
            try:
                for step in steps:
                    self._take(step)
            except OverBudget as fault:
                self._job.failures.give_up(1, fault)
                raise RulerError(f"The job stopped, as {fault}.", KEPT) from None
            if self._model:
                self._tracker.forget(self._model.withdraw())
                self._wait(self._model)
                self._grade_saved()
        failures = self._job.failures
        if not (self._job.plan.redone or failures.lengths or failures.requests):
            self._job.store.commit_redo()  # an upgrade that needed no reply
        self._tracker.write_the_rest()

    def _take(self, step: Step) -> None:
        if step.exchanges:
            self._connected({each.key.length for each in step.exchanges})
            send_all(self._job, step.exchanges)
        ungraded = list(filter(self._job.samples.awaits_judge, step.keys))
        if due := self._due(step.keys):
            self._ask(step, due)
        self._grade(step.keys)
        self._excuse([*due, *ungraded])

    def _ask(self, step: Step, due: Sequence[SampleKey]) -> None:
        try:
            model = self._ready_for(due)
            if testable := self._due(due):
                self._job.test_judge(testable[0].length)
                if not self._has_checked_calls:
                    check_tool_calls(self._job, testable[0].length)
                    self._has_checked_calls = True
        except OverBudget as fault:
            self._job.failures.give_up(min(key.length for key in due), fault)
            return
        self._submit(model, due)
        ahead = min(step.ahead, model.room)
        further = list(islice(step.further, max(ahead, 2 * ENOUGH_FAILURES)))
        if self._affords_with_room_to_spare(due, further[:ahead]):
            self._submit(model, further[:ahead])
        self._wait(model, due)
        self._look_further(model, due, further)

    def _grade_saved(self) -> None:
        """At every length, as a folder has one judge."""
        job = self._job
        if not job.asks_the_judge:
            return
        for length in {length for name in job.plan.tasks for length in job.store.entries(name)}:
            log = job.store.log_at(length)
            keys = [SampleKey(length, each.task, *each.item) for each in log.in_force if each.awaits_judge]
            if keys := [key for key in keys if key.task in job.plan.tasks]:
                job.open([length])
                self._grade(keys)

    def _grade(self, keys: Iterable[SampleKey]) -> None:
        """Those that await the judge. A live model's replies have mostly been graded as they came."""
        job = self._job
        if not (job.asks_the_judge and (waiting := deque(filter(job.samples.awaits_judge, keys)))):
            return
        job.test_judge(waiting[0].length)
        self._tracker.expect(waiting)
        pool = Pool(job.judge.grade, on_callers_thread=False)
        try:
            while waiting or pool.in_flight:
                if job.target.interrupted.is_set():
                    raise KeyboardInterrupt
                while waiting and len(pool.in_flight) < job.judge.threads:
                    pool.send(waiting.popleft())
                if ended := pool.receive():
                    self._after_grading(*ended)
        except BaseException:
            job.judge.stop()
            while pool.in_flight:  # they are paid for
                pool.receive()
            raise
        finally:
            pool.dismiss()

    def _after_grading(self, key: SampleKey, error: Exception | None) -> None:
        if error is None:
            self._tracker.answered([key])
        elif isinstance(error, OverBudget):
            self._job.failures.give_up(key.length, error)
        elif isinstance(error, Fault):
            self._job.failures.requests[key] = error
        else:
            raise error

    def _due(self, keys: Iterable[SampleKey]) -> list[SampleKey]:
        job = self._job
        return [key for key in keys if job.samples.is_due(key) and not job.failures.is_given_up(key.length)]

    def _submit(self, model: Model, keys: Iterable[SampleKey]) -> None:
        if due := self._due(keys):
            self._tracker.expect(due)
            model.submit(due)

    def _wait(self, model: Model, keys: Iterable[SampleKey] | None = None) -> None:
        """Until these are answered, or the model has nothing left to do."""
        awaited = None if keys is None else set(self._due(keys))
        while model.is_busy and awaited != set():
            answered = model.poll()
            self._tracker.answered(answered)
            if awaited:
                awaited.difference_update(answered)

    def _ready_for(self, due: Sequence[SampleKey]) -> Model:
        """Raises OverBudget if a cap does not reach for all of these."""
        job = self._job
        if not self._model:
            job.target.choose_tokenizer(job.prompts)  # without one, probes add to the cost
            job.meter.check(self._cost(due, is_hopeful=True))
        model = self._connected({key.length for key in due})
        self._tracker.forget(set(model.withdraw()).difference(due))
        if job.meter.objection(self._cost(due)):
            self._wait(model)  # what is on its way may cost less than is held for it
            if job.habits.hits.is_unknown and (first := next((key for key in self._due(due) if key.question), None)):
                job.meter.check(self._cost(due, is_hopeful=True))
                self._submit(model, [key for key in due if key[:3] == first[:3]])  # shows what the cache saves
                self._wait(model)
            if self._due(due):
                job.meter.check(self._cost(due))
        return model

    def _cost(self, keys: Iterable[SampleKey], is_hopeful: bool = False) -> Estimate:
        """The likely cost of those that are neither answered nor on their way."""
        if not self._job.meter.caps:
            return Estimate()
        sent = self._model.sent() if self._model else ()
        demand = self._job.within_window(demand_of(key for key in self._due(keys) if key not in sent))
        return self._job.habits.room_needed(self._job.loads(demand, is_likely=True), is_hopeful)

    def _affords_with_room_to_spare(self, due: Sequence[SampleKey], ahead: Sequence[SampleKey]) -> bool:
        return not self._job.meter.objection(self._cost([*due, *ahead, *ahead]))

    def _look_further(self, model: Model, due: Sequence[SampleKey], further: Sequence[SampleKey]) -> None:
        """A step can be too small to show whether the server is away, or refuses the length."""
        failed, written_at = self._due(due), model.pipeline.blanks.written_at
        faults = self._job.failures.requests
        may_pass = any(isinstance(faults.get(key), Transient) for key in failed)
        if not (failed and further) or (written_at(failed[0].length) and not may_pass):
            return
        tried = {key for key in faults if key.length == failed[0].length}
        others = [key for key in self._due(further) if key not in tried][
            : max(0, ENOUGH_FAILURES - len(tried.intersection([*due, *further])))
        ]
        self._submit(model, others)
        self._wait(model, others)
        if written_at(failed[0].length):
            again = [key for key in failed if not isinstance(faults.get(key), Abandoned)]
            self._submit(model, again)
            self._wait(model, again)

    def _excuse(self, keys: Sequence[SampleKey]) -> None:
        """Let a task's samples that keep failing pass, as far as --allow_failures allows."""
        job, unanswered = self._job, defaultdict(list)
        for key in filter(job.samples.lacks_a_score, keys):
            if not job.failures.is_given_up(key.length):
                unanswered[key.length, key.task].append(key)
        for (length, name), failed in unanswered.items():
            if all(key in job.failures.requests for key in failed):
                wanted, allowed = job.plan.samples[name], job.samples.allowed_failures(name, length)
                job.store.lengths[length].excuse(name, {key.sample for key in failed}, wanted, allowed)

    def _connected(self, lengths: set[int]) -> Model:
        job = self._job
        if not self._model:
            lengths = lengths | {key.length for key in self._foreseen}
            self._model = self._open_model(job, Pipeline(job, job.connect(min(lengths))))
        if new := sorted(lengths - self._prepared):
            self._prepared.update(new)
            for length in new:
                prepare(job, self._model.pipeline, length)
                self._tracker.count_saved(length)
            job.store.check_other_jobs()
            self._tracker.expect(self._due(key for key in self._foreseen if key.length in new))
        return self._model

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        job, is_interrupted = self._job, isinstance(error, KeyboardInterrupt)
        try:
            try:
                if is_interrupted:
                    self._tracker.stop()
                if error and job.asks_the_judge:
                    job.judge.stop()
                if self._model:
                    self._tracker.answered(self._model.close())
                if job.backend:
                    job.backend.close()
            except BaseException:
                self._tracker.stop()
                raise
            finally:
                problem = self._tracker.close()
            if problem and not error:
                raise problem
        finally:
            if isinstance(error, Reasons):
                job.store.start_over(error.suites)
            if job.has_sent or not error:  # else it was refused before anything was sent
                save_all(job, is_failing=error is not None)
        if isinstance(error, Unreachable):
            raise job.target.unreachable(error) from error
