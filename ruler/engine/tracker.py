"""Follows a job's answers as they come: shows the progress, and writes each task's files when it is whole."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import filterfalse, product
from statistics import fmean

from ruler.core.records import SampleKey
from ruler.engine.job import Job
from ruler.engine.samples import demand_of
from ruler.record.task_files import TaskFiles, files_are_due


def check_storage(job: Job, keys: Sequence[SampleKey]) -> None:
    saves_prompts = job.plan.settings.save_prompts
    unsaved = [
        length * len(folder.manifest.indexes(folder.manifest.tasks[name].requested))
        for length, folder in job.store.lengths.items()
        for name in job.plan.tasks
        if saves_prompts and files_are_due(folder, name, saves_prompts)
    ]
    job.store.check_storage(2 * sum(unsaved), len(keys))


class Tracker:
    def __init__(self, job: Job) -> None:
        self._job, self._progress = job, job.progress
        self._files = TaskFiles(job.plan.settings.save_prompts, job.samples.for_the_files, job.prompts.release)
        self._expected: set[SampleKey] = set()
        self._lacking = Counter[tuple[int, str]]()  # of the requests that are sure to be wanted
        self._changed: set[tuple[int, str]] = set()  # the tasks with replies that their files lack
        self._scores: dict[int, dict[str, tuple[float, int]]] = {}  # each task's sum and count, by length

    def announce(self, keys: Sequence[SampleKey]) -> None:
        """These complete their tasks. Check that the disk has room for them."""
        self._lacking = Counter(demand_of(keys))
        check_storage(self._job, keys)

    def expect(self, keys: Iterable[SampleKey]) -> None:
        new = [key for key in keys if key not in self._expected]
        self._expected.update(new)
        for length, count in Counter(key.length for key in new).items():
            self._progress.plan(length, count)

    def forget(self, keys: Iterable[SampleKey]) -> None:
        for key in self._expected.intersection(keys):
            self._expected.remove(key)
            self._progress.plan(key.length, -1)

    def answered(self, keys: Iterable[SampleKey]) -> None:
        for key in filterfalse(self._job.samples.awaits_judge, keys):
            self._tally(key)
            self._progress.advance(key.length)
            column = key.length, key.task
            self._changed.add(column)
            self._lacking[column] -= 1
            if not self._lacking[column]:
                self._write(*column)

    def _tally(self, key: SampleKey) -> None:
        job, reply = self._job, self._job.samples.reply(key)
        if not (reply and job.plan.tasks[key.task].is_measured):
            return
        by_task = self._scores.setdefault(key.length, {})
        total, count = by_task.get(key.task, (0, 0))
        by_task[key.task] = total + reply.score, count + 1
        average = 100 * fmean(total / count for total, count in by_task.values())
        self._progress.tally(key.length, average, job.meter.used.spent)

    def count_saved(self, length: int) -> None:
        """Call it before a length's first request, so that its running average has the earlier replies too."""
        replies = self._job.store.lengths[length].replies
        saved = {
            name: [reply.score for reply in replies[name].values() if not reply.unscored]
            for name in self._job.plan.measured
        }
        self._scores[length] = {name: (sum(scores), len(scores)) for name, scores in saved.items() if scores}

    def write_the_rest(self) -> None:
        """The files of tasks that were whole before this job, or that some excused samples kept from ending."""
        job = self._job
        for (length, folder), name in product(job.store.lengths.items(), job.plan.tasks):
            entry = folder.manifest.tasks[name]
            is_due = (length, name) in self._changed or (
                files_are_due(folder, name, job.plan.settings.save_prompts) and not self._is_written(length, name)
            )
            if not (is_due and entry.requested and folder.is_settled(name, entry.requested)):
                continue
            if job.plan.settings.save_prompts and not job.backend:
                job.load_tokenizer()
            if entry.exported and not folder.paths.predictions(name).exists():
                job.say_once(
                    f"pred/{name}.jsonl is missing, and is written again from the saved replies. "
                    f"To ask the model again, add --redo {name}."
                )
            self._write(length, name)

    def _is_written(self, length: int, name: str) -> bool:
        return (length, name) in self._lacking and not self._lacking[length, name]

    def _write(self, length: int, name: str) -> None:
        self._changed.discard((length, name))
        self._files.write(self._job.store.lengths[length], name)

    def stop(self) -> None:
        """Leave what is unwritten to the next job."""
        self._files.stop()

    def close(self) -> BaseException | None:
        """Returns the first error in writing, once all is written."""
        try:
            return self._files.wait()
        finally:
            self._files.close()
