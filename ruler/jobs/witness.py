"""What the dispatcher needs to know to place a fault: the folder's replies, and the outcome of a probe."""

from collections.abc import Hashable

from ruler.ask.backend import Backend, Fault, OverBudget
from ruler.ask.pool import Job
from ruler.core.records import Completion
from ruler.jobs.meter import Meter
from ruler.plan.source import Built
from ruler.record.model_folder import ModelFolder
from ruler.record.recorder import Recorder


class FolderWitness:
    def __init__(self, folder: ModelFolder, backend: Backend, recorder: Recorder, meter: Meter) -> None:
        self._folder, self._plan, self._backend = folder, folder.plan, backend
        self._recorder, self._meter = recorder, meter

    def requests_at(self, length: int) -> int:
        manifest = self._folder.lengths[length].manifest
        return sum(len(manifest.items(name, self._plan.samples_at(name, length))) for name in self._plan.measured)

    def context_of(self, job: Job) -> Hashable | None:
        if self._plan.tasks[job.task].family._rows_share_contexts:
            return self._folder.source(job.task, job.length).context_of(job.sample)
        return job[:3] if self._folder.lengths[job.length].manifest.tasks[job.task].questions > 1 else None

    def answered_at(self, length: int) -> Job | None:
        folder = self._folder.lengths[length]
        with folder.guard:
            replies = (reply for name in self._plan.measured for reply in folder.replies[name].values())
            whole = (reply for reply in replies if not (reply.truncated or reply.refused))
            written = filter(self._recorder.generation.was_written, whole)
            return next((Job(length, reply.task, *reply.item) for reply in written), None)

    def answers_again(self, job: Job) -> bool:
        return self._answers(job, self._folder.source(job.task, job.length).build(*job.item))

    def answers_shorter(self, job: Job) -> bool:
        source = self._plan.prompts.short_source(self._plan.tasks[job.task])
        return source.length < job.length and self._answers(job, source.build(0))

    def accepts(self, completion: Completion) -> bool:
        return self._recorder.generation.accepts(completion)

    def _answers(self, job: Job, built: Built) -> bool:
        request = self._plan.request(job.task, built.sample)
        try:
            with self._meter.asking(self._backend, job, request, built.sample.length) as completion:
                reply = self._recorder.reply(self._folder.lengths[job.length], job.task, built, completion)
                return self._recorder.generation.is_generated(completion, reply) and not completion.filtered
        except OverBudget:
            raise
        except Fault:
            return False
