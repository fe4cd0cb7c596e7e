"""A model that is asked through a provider's batch route."""

import time
import uuid
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from ruler.ask.backend import Abandoned, Fault
from ruler.ask.http.batch_routes import MOST_BYTES, MOST_ROWS, batch_route
from ruler.ask.http.batch_rows import Hopeless, OtherPrompt, RowId
from ruler.ask.http.providers import provider_for
from ruler.core.errors import KEPT, RulerError, UsageError
from ruler.core.records import SampleKey
from ruler.cost.caps import OverBudget
from ruler.cost.estimate import Estimate
from ruler.engine.job import Job
from ruler.engine.models.batch_queue import BatchQueue
from ruler.engine.models.rows import RowModel
from ruler.engine.pipeline import Pipeline
from ruler.engine.samples import demand_of
from ruler.plan.source import Built
from ruler.record.batches import AwaitedRow, Batch
from ruler.record.served import OtherModel
from ruler.scoring.reasoning_watch import Reasons
from ruler.suites.catalog import suite_of
from ruler.suites.family import Task

_TRIES = 4  # for a row that fails or expires


class ChangedPrompts(UsageError):
    """Although the settings are the same. The batch stays open, to be collected as it was sent."""


class BatchModel(RowModel):
    def __init__(self, job: Job, pipeline: Pipeline) -> None:
        settings, endpoint = job.plan.settings, job.target.endpoint
        assert endpoint
        super().__init__(job, pipeline, endpoint)
        self._route = batch_route(endpoint, settings.mode, settings.timeout)
        self._queue = BatchQueue(
            job.store.path, settings, self._route, self._collect, job.progress, pipeline.backend.interrupted
        )
        if self._queue.batches:
            self.codec.keep_to(max(self._queue.batches, key=lambda batch: batch.begun).parameters)
        pipeline.blanks.most_turns = _TRIES
        self._wanted: dict[SampleKey, None] = {}
        self._tries: Counter[SampleKey] = Counter()
        self._hopeless: Hopeless | None = None
        self._has_probed, self._is_the_vendor = False, provider_for(endpoint.url, None) is endpoint.provider

    def submit(self, keys: Sequence[SampleKey]) -> None:
        if not self._has_probed:
            self._has_probed = True
            self._probe_for_reasoning(keys[0].length)
        self._wanted |= dict.fromkeys(keys)

    @property
    def is_busy(self) -> bool:
        return bool(self._queue.batches or self._hopeless or self._due())

    def sent(self) -> Collection[SampleKey]:
        return {key for batch in self._queue.batches if batch.state != "collected" for key in batch.keys}

    def poll(self) -> list[SampleKey]:
        queue = self._queue
        if not (queue.awaited or self._due()):
            raise RulerError(
                "\n".join([*queue.lost.values(), *([f"{self._hopeless}."] if self._hopeless else [])]), KEPT
            )
        queue.attend(
            lambda: queue.poll(only_new=True) or self._submit_a_batch() or queue.poll() or bool(self._answered)
        )
        return self.answered()

    def close(self) -> list[SampleKey]:
        self._route.close()
        return self.answered()

    def _probe_for_reasoning(self, length: int) -> None:
        """A short live request, since a batch would show only at its end that the model reasons."""
        job, name = self.job, self.job.plan.measured[0]
        if not (self.pipeline.watch.free_suites and name in job.store.generated_tasks(length)):
            return
        key, source = SampleKey(length, name, 0), job.prompts.easy_source(job.plan.tasks[name])
        tokens = source.task.answer_tokens
        try:
            if (reasons := self.pipeline.probe_for_reasoning(key, source.build(0), tokens, tokens)) is None:
                self.pipeline.look_for_reasoning(key)
            elif reasons:
                self.pipeline.watch.conclude(name, reasons)
        except OverBudget as fault:
            job.failures.give_up(length, fault)
        except Reasons:
            raise
        except (Fault, RulerError) as error:  # a deployment may take batches only
            job.progress.note(f"A live request failed, so it is not known whether the model reasons: {error}")

    def _due(self) -> list[SampleKey]:
        """The next length's rows that are neither answered, nor in a batch, nor out of tries."""
        if self._hopeless:
            return []
        job, sent = self.job, self.sent()
        self._wanted = {
            key: None
            for key in self._wanted
            if self._tries[key] < _TRIES and job.samples.is_due(key) and not job.failures.is_given_up(key.length)
        }
        due = [key for key in self._wanted if key not in sent]
        return [key for key in due if key.length == due[0].length][:MOST_ROWS]

    def _how_many_fit(self, due: Sequence[SampleKey]) -> int:
        """Under the caps, if each row takes its whole reply limit. One row needs no room to spare."""
        job, usages = self.job, self.job.meter.usages()
        is_trusted = bool(usages) and self._is_known_at(due[0].length) and not job.habits.have_surprised

        def is_too_many(count: int) -> bool:
            cost = self._most(due[:count]) if is_trusted or count == 1 else self._doubted(due[:count])
            return bool(job.meter.objection(cost, usages))

        return bisect_left(range(1, len(due) + 1), True, key=is_too_many) if usages else len(due)

    def _is_known_at(self, length: int) -> bool:
        """What a row costs. The vendors themselves keep thinking within the limit; a look-alike has to show that."""
        return self._is_the_vendor or self.job.books.account().has_replies_at(length)

    def _most(self, keys: Sequence[SampleKey]) -> Estimate:
        return self.job.habits.most(self.job.samples.loads(demand_of(keys)))

    def _doubted(self, keys: Sequence[SampleKey]) -> Estimate:
        job, account = self.job, self.job.books.account()
        each = (
            account.doubted(
                job.books.purpose(SampleKey(*column, 0)), job.samples.loads({column: count})[0], job.plan.tariff
            )
            for column, count in demand_of(keys).items()
        )
        return sum(each, Estimate())

    def _submit_a_batch(self) -> bool:
        job, queue = self.job, self._queue
        if not ((room := queue.room) and (due := self._due())):
            return False
        is_awaited = any(batch.length == due[0].length for batch in queue.awaited)
        if is_awaited and self._how_many_fit(due) < len(due) and not self._is_known_at(due[0].length):
            return False  # until the length's first batch shows what the server bills
        try:
            for name in dict.fromkeys(key.task for key in due):
                self.pipeline.calibrator.calibrate(due[0].length, name)
            job.meter.check(self._most(due[:1]))
            if (fitting := self._how_many_fit(due)) < len(due):
                job.say_once(
                    "The cap does not cover the most that all the rows could cost, so batches go in turn, and each "
                    "can take a day. To send them together, raise it."
                )
            if fitting <= 1 < len(due) and queue.awaited:
                return False
            batch, rows, awaited = self._next_batch(due[: max(1, fitting)], room)
            with job.meter.admitting(self._most(batch.keys)):
                job.store.commit_redo()
                queue.enter(batch, awaited)
        except OverBudget as fault:
            if not queue.awaited:  # else those may cost less than is set aside for them
                job.failures.give_up(due[0].length, fault)
            return not queue.awaited
        queue.submit(batch, rows)
        return True

    def _next_batch(self, due: list[SampleKey], room: float) -> tuple[Batch, list[bytes], list[AwaitedRow]]:
        plan, size = self.job.plan, 0
        batch = Batch(uuid.uuid4().hex[:8], due[0].length, time.time(), {}, 0, self.codec.parameters)
        rows, awaited = [], []
        for key in due:
            built = self.job.samples.build(key)
            request = plan.request(key.task, built.sample)
            row = self.codec.encode(batch.name, key, request)
            if size and (size + len(row) > MOST_BYTES or batch.tokens + request.prompt_tokens > room):
                break
            rows.append(row)
            awaited.append(
                AwaitedRow(self.pipeline.awaited(key, built.sample), _distractors(plan.tasks[key.task], built))
            )
            size, batch.tokens = size + len(row), batch.tokens + request.prompt_tokens
            batch.rows.setdefault(key.task, []).append(list(key.item))
            batch.reply_limits[key.task] = request.max_tokens
        return batch, rows, awaited

    def _collect(self, batch: Batch, rows: Iterable[Any]) -> None:
        cancels = self.job.plan.settings.cancel_batches
        faults = dict.fromkeys(filter(self.job.samples.is_due, batch.keys), Fault("its batch has no result for it"))
        for row in rows:
            key = row_id.key(batch.rows) if (row_id := RowId.in_row(row)) else None
            if key is None or key not in faults:
                continue
            try:
                fault = self.take_row(key, row, batch.parameters)
            except OtherModel as error:
                if not cancels:
                    advice = "The rows stay in their batch, and --cancel_batches gives them up."
                    raise RulerError(f"{error} {advice}") from None
                fault = Fault(str(error))
            if isinstance(fault, OtherPrompt) and self.job.store.lengths[key.length].paths.awaited(batch.name).exists():
                raise ChangedPrompts(
                    f"The prompts of {key.task} are no longer those that were sent in a batch. "
                    "To measure with today's, add --run_name NAME."
                )
            if fault:
                faults[key] = fault
            else:
                del faults[key]
        for key, fault in faults.items():
            self._tries[key] += _TRIES if isinstance(fault, Abandoned) else 1
            self._hopeless = fault if isinstance(fault, Hopeless) else self._hopeless
            self.failed(key, fault)
        if not cancels and (again := sum(self._tries[key] < _TRIES for key in faults)):
            self.job.progress.note(f"{again:,} rows of a batch have no answer, one as {next(iter(faults.values()))}.")


def _distractors(task: Task, built: Built) -> list[str] | None:
    """RULER's own scores do not depend on them, and its prompts have thousands."""
    matters = task.scorer.name == "own" or not suite_of(task.category).has_strict_score
    return built.distractors_in(str(built.sample.prompt.text)) if matters else None
