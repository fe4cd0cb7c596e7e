"""Has the judge grade what the rules leave open. It is tested first, and each request is metered like the model's."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import replace

from ruler.ask.backend import Backend, Cause, Fault, Rejected, Stopped, Transient
from ruler.core.errors import KEPT, RulerError
from ruler.core.long_text import LongText
from ruler.core.messages import Message, Prompt, Request
from ruler.core.progress import Progress
from ruler.core.records import SampleKey
from ruler.cost.caps import OverBudget
from ruler.cost.estimate import Load, Tariff
from ruler.cost.meter import Meter
from ruler.engine.failures import ENOUGH_FAILURES
from ruler.engine.judge_target import JudgeTarget, in_its_terms
from ruler.plan.plan import generous_reply_limit
from ruler.plan.prompts import Prompts
from ruler.record.log import grade_key
from ruler.record.store import Store
from ruler.suites.catalog import suite_of
from ruler.suites.family import Task
from ruler.suites.grading.judging import Judging, Pair, certain_pairs, grade_in

_REPLY_LIMIT = 1024  # tokens, until a judge that reasons is cut off by it
_BYTES_PER_TOKEN = 3
_USUAL_SIZE, _LARGE_SIZE = (400, 100), (1000, _REPLY_LIMIT)  # a request's input and output tokens
_TEST = -2  # in place of a sample's index


class UnfitJudge(RulerError):
    """It has failed its test, so the job must be planned without it."""


class NoGrade(Rejected):
    """The judge's reply has none."""


def judge_load(target: JudgeTarget, requests: int, is_likely: bool) -> Load:
    """As if the rules were sure of no reply."""
    size = _USUAL_SIZE if is_likely else _LARGE_SIZE
    return Load(requests, *size, cost=target.price.most(*size) if target.price else 0.0)


class Judge:
    def __init__(self, target: JudgeTarget, store: Store, prompts: Prompts, meter: Meter, progress: Progress) -> None:
        self._target, self._store, self._prompts, self._meter, self._progress = target, store, prompts, meter, progress
        self._backend: Backend | None = None
        self._lock, self._is_stopped = threading.Lock(), False
        self._limit, self._faults_in_a_row = _REPLY_LIMIT, 0
        self._faults: dict[object, Fault] = {}  # a grade that failed is not paid for again in this job
        self._judgings: dict[str, Judging] = {}
        self.threads = int(target.spec.threads)
        target.grades.update(store.grades())

    def test(self, length: int) -> None:
        """Raises UnfitJudge. The requests are billed to this length, which must be open."""
        target, folder = self._target, self._store.lengths[length]
        for task in (task for task in self._store.plan.tasks.values() if task.judge):
            suite = suite_of(task.category).name
            with target.turns[suite]:
                if suite not in target.failures:
                    target.failures[suite] = self._failure(task, SampleKey(length, task.name, _TEST))
                    if not target.failures[suite]:
                        self._progress.note(f"The judge, {target.name}, passed its test.")
            folder.note_judge_test(suite, target.name, target.failures[suite])
            if target.failures[suite]:
                raise UnfitJudge(f"The judge, {target.name}, failed its test: {target.failures[suite]}.")

    def _failure(self, task: Task, key: SampleKey) -> str:
        judging = self._judging(task)
        for pair, right in certain_pairs(judging.sheet):
            try:
                grade, _ = self._ask(key, judging.prompt(pair))
            except (OverBudget, Stopped):
                raise
            except NoGrade as fault:
                return str(fault)
            except Fault as fault:  # which says nothing of how it grades
                raise self._stopping_error(fault) from None
            if grade != right:
                found = "right" if grade else "wrong"
                return f"it took {pair.reply[:80]!r} for {found}, where the answer is {pair.references[0][:80]!r}"
        return ""

    def grade(self, key: SampleKey) -> None:
        """Store the grade of a reply that awaits one. Raises a Fault, and the reply then stays as it is."""
        folder, target = self._store.lengths[key.length], self._target
        reply = folder.replies[key.task][key.item]
        name = grade_key(reply)
        with target.turns[name]:
            if name in self._faults:
                raise self._faults[name]
            if name not in target.grades:
                pair = Pair(reply.metadata["question"], reply.references, reply.answer.strip())
                with self._counting_faults(name):
                    target.grades[name] = self._ask(key, self._judging(self._store.plan.tasks[key.task]).prompt(pair))
        score, reason = target.grades[name]
        with folder.guard:
            if grade_key(current := folder.replies[key.task][key.item]) == name:  # its answer may have been revised
                folder.add(replace(current, score=float(score), reason=reason, unscored=False).as_score())

    @contextlib.contextmanager
    def _counting_faults(self, name: object) -> Iterator[None]:
        try:
            yield
        except (OverBudget, Stopped):
            raise
        except Fault as fault:
            self._faults[name] = Rejected(f"the judge failed: {fault}")
            self._faults_in_a_row += 1
            if self._faults_in_a_row >= ENOUGH_FAILURES:
                raise self._stopping_error(fault) from None
            raise self._faults[name] from None
        self._faults_in_a_row = 0

    def _stopping_error(self, fault: Fault) -> RulerError:
        problem = f"Its requests fail: {fault}. Try again, name another with --judge_url, or add --no_judge."
        if isinstance(fault, Transient) and fault.cause is Cause.UNREACHABLE:
            problem = self._target.unreachable(fault)
        return RulerError(in_its_terms(problem), KEPT)

    def _judging(self, task: Task) -> Judging:
        with self._lock:
            if task.name not in self._judgings:
                self._judgings[task.name] = task.family._judging(task.args, self._prompts.materials)
            return self._judgings[task.name]

    def _ask(self, key: SampleKey, text: str) -> tuple[int, str]:
        backend, spec = self._connected(), self._target.spec
        content, tokens = LongText(text), len(text.encode()) // _BYTES_PER_TOKEN
        prompt = Prompt(content, "", [Message("user", content)] if spec.is_chat else [])
        most = generous_reply_limit(backend.window)
        for limit in sorted({min(self._limit, most), most}):
            self._limit = limit
            request = Request(prompt, limit, tokens, "chat" if spec.is_chat else spec.mode, 0.0, 1.0, None, ())
            try:
                with self._meter.asking(backend, key, request, tokens, Tariff(self._target.price)) as bill:
                    completion = bill.completion
            except RulerError as error:
                raise RulerError(in_its_terms(error), KEPT) from None
            if completion.finish_reason != "length":
                break
        else:
            raise NoGrade(f"its reply was cut off at {most:,} tokens")
        if completion.is_ungenerated:
            raise Rejected("it wrote nothing")
        if (graded := grade_in(completion.raw)) is None:
            raise NoGrade(f"its reply has no grade: {completion.raw.strip()[:80]!r}")
        return graded

    def _connected(self) -> Backend:
        with self._lock:
            if not self._backend:
                if self._is_stopped:
                    raise Stopped
                try:
                    self._backend = self._target.open_backend(self._store.plan.settings.random_seed, self._progress)
                except RulerError as error:
                    raise type(error)(in_its_terms(error)) from None
            return self._backend

    def stop(self) -> None:
        """Send no more. A reply that then has no grade gets it in the next job."""
        self._is_stopped = True
        if self._backend:
            self._backend.stopping.set()

    def close(self) -> None:
        if self._backend:
            self._backend.close()
