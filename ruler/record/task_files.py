"""Scores each task whose samples are all in and writes its files, on a thread of its own while the pool goes on."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from ruler.ask.backend import Stopped
from ruler.core.errors import RulerError
from ruler.core.records import Item, Reply, Sample, SampleKey
from ruler.record.disk import writing_to
from ruler.record.layout import LengthPaths
from ruler.record.length_folder import LengthFolder
from ruler.record.nvidia import writing
from ruler.record.reading import read_length, samples_of


def check_same_prompt(sample: Sample, reply: Reply, paths: LengthPaths) -> None:
    if sample.prompt.sha256 != reply.prompt_sha256:
        raise RulerError(
            f"Sample {reply.index} of {reply.task} in {paths.root} was answered for another prompt than is built here. "
            "Its score stands. To rebuild its prompt, use the ruler version, "
            "tokenizer and files that the manifest names."
        )


def write_foreign_scores(paths: LengthPaths) -> None:
    """For a folder that is another program's, and stays so."""
    tasks = read_length(paths).tasks
    with writing_to(paths.pred):
        writing.write_scores(paths, tasks, {})


def files_are_due(folder: LengthFolder, name: str, saves_prompts: bool) -> bool:
    entry, paths = folder.manifest.tasks[name], folder.paths
    if entry.summary_only or (entry.made_elsewhere and entry.exported) or not entry.requested:
        return False
    if entry.exported < max(entry.finished, entry.requested) or not paths.predictions(name).exists():
        return True
    return saves_prompts and not (entry.prompts_saved and paths.data(name).exists())


class TaskFiles:
    def __init__(
        self, save_prompts: bool, build: Callable[[SampleKey], Sample], release: Callable[[str, int], None]
    ) -> None:
        """`build` gives an answered sample again. `release` frees what that took, for a task and a length."""
        self._save_prompts, self._build, self._release = save_prompts, build, release
        self._writer = ThreadPoolExecutor(1)
        self._writing: list[Future[None]] = []
        self._stopped = threading.Event()

    def write(self, folder: LengthFolder, name: str) -> None:
        """Returns at once, but raises what went wrong with an earlier task's files."""
        if self._stopped.is_set():
            return
        self._writing.append(self._writer.submit(self._finish, folder, name))
        for done in [future for future in self._writing if future.done()]:
            self._writing.remove(done)
            done.result()

    def wait(self) -> BaseException | None:
        """The first error, once all are written."""
        return next(filter(None, [future.exception() for future in self._writing]), None)

    def stop(self) -> None:
        """Leave what is unwritten to the next run."""
        self._stopped.set()

    def close(self) -> None:
        self.stop()
        self._writer.shutdown()

    def _finish(self, folder: LengthFolder, name: str) -> None:
        if self._stopped.is_set():
            return
        folder.write_scores()
        if folder.is_settled(name, folder.manifest.tasks[name].finished):
            self._export(folder, name)
        self._release(name, folder.manifest.length)

    def _export(self, folder: LengthFolder, name: str) -> None:
        manifest, paths, replies = folder.manifest, folder.paths, folder.replies[name]
        entry = manifest.tasks[name]
        count, with_prompts = entry.finished, self._save_prompts or entry.made_elsewhere

        def sample(item: Item) -> Sample:
            if self._stopped.is_set():
                raise Stopped
            built = self._build(SampleKey(manifest.length, name, *item))
            if item in replies and not entry.made_elsewhere:
                check_same_prompt(built, replies[item], paths)
            return built

        with writing_to(paths.root):
            failed = samples_of(folder.missing(name, count))
            rows = (
                (None if item.sample in failed else replies[item], sample(item) if with_prompts else None)
                for item in manifest.items(name, count)
            )
            with_data = with_prompts and not entry.made_elsewhere and entry.generated <= count
            writing.write_predictions(paths, name, rows, with_data)
            if with_prompts and entry.generated > count:  # `ruler generate` wrote more samples, and they stay
                writing.write_data(paths, name, map(sample, manifest.items(name, entry.generated)))
        with folder.guard:
            entry.exported, entry.prompts_saved = count, with_prompts
            folder.save()
