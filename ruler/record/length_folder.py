"""One length's folder, locked and open for writing."""

import contextlib
import errno
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from ruler.core import container
from ruler.core.errors import RulerError
from ruler.core.progress import Progress
from ruler.core.records import Reply
from ruler.record.layout import LengthPaths
from ruler.record.log import LogWriter, read_log
from ruler.record.manifest import Manifest, load_manifest
from ruler.record.nvidia import writing
from ruler.record.nvidia.reading import DataFile, read_foreign
from ruler.record.reading import score_of, score_tasks, unanswered
from ruler.suites.family import Task


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Gives a failed write its cause and its fix."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            fix = "Free some space or add --no_save_prompts; the replies saved so far are kept."
        else:
            fix = container.WRITE_HINT if container.in_container() else "Check its permissions, or change --result_dir."
        raise RulerError(f"Cannot write to {folder}: {error.strerror or error}. {fix}") from error


class LengthFolder:
    """Changes nothing on disk, but for its lock, until `save` or `append`. Safe to share between threads."""

    def __init__(self, paths: LengthPaths, progress: Progress) -> None:
        self.paths = paths
        self.guard = threading.RLock()  # held while the manifest changes
        self._made = [folder for folder in (paths.root, *paths.root.parents) if not folder.exists()]
        self._writer: LogWriter | None = None
        self._data_files: dict[str, DataFile] = {}
        self._closed = False
        # The operating system drops this lock when its process dies.
        self._lock = FileLock(paths.root / ".lock", thread_local=False)
        with writing_to(paths.root):
            paths.root.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire(timeout=0)
            except Timeout:
                raise RulerError(
                    f"Another run is using {paths.root}. Wait for it, or give this one a --run_name."
                ) from None
        try:
            self._load(progress)
        except BaseException:
            self.close()
            raise

    def _load(self, progress: Progress) -> None:
        paths = self.paths
        saved, log = load_manifest(paths.manifest), read_log(paths.log)
        if saved is None and log.replies:
            raise RulerError(
                f"{paths.manifest} is missing, so the replies' settings are unknown. Restore it, or use --run_name."
            )
        self.manifest = saved or Manifest(paths.length)
        self.replies, self._torn_bytes = log.replies, log.torn_bytes
        if log.torn_bytes:
            progress.note(f"The last line of {paths.log} is unfinished, so that sample is asked for again.")
        if log.damaged_lines:
            progress.warn(
                f"{paths.log} is damaged at line {log.damaged_lines[0]}; samples that it lost are asked for again."
            )
        self._adopted: list[Reply] = []
        for name, task in read_foreign(paths, self.manifest.tasks, summaries=saved is None).items():
            if task.entry.summary_only is None or task.entry.summary_only["score"] is not None:
                self.manifest.tasks[name], self.replies[name] = task.entry, task.replies
                self._adopted += task.replies.values()

    @property
    def is_in_use(self) -> bool:
        entries = self.manifest.tasks.values()
        return self.paths.manifest.exists() or any(entry.requested or entry.summary_only for entry in entries)

    def missing(self, task: str, count: int) -> list[int]:
        return unanswered(self.manifest, task, self.replies[task], count)

    def data_file(self, task: str, chat: bool) -> DataFile:
        with self.guard:
            if task not in self._data_files:
                self._data_files[task] = DataFile(self.paths.data(task), chat)
            return self._data_files[task]

    def use_scorer(self, task: Task) -> None:
        """If another version of the task's scorer gave the log's scores, score those replies again."""
        entry = self.manifest.tasks[task.name]
        if entry.scorer not in (None, task.scorer.label):
            for reply in list(self.replies[task.name].values()):
                self.append(replace(reply, score=score_of(reply, task.scorer)))
        entry.scorer = task.scorer.label

    def append(self, reply: Reply) -> None:
        with writing_to(self.paths.pred):
            self._log().append(reply)
        with self.guard:
            self.replies[reply.task][reply.index] = reply

    def save(self) -> None:
        with self.guard, writing_to(self.paths.root):
            replies = [reply for task in self.replies.values() for reply in task.values()]
            self.manifest.usage = {
                "replies": len(replies),
                "input_tokens": sum(reply.input_tokens or reply.prompt_tokens or 0 for reply in replies),
                "output_tokens": sum(reply.output_tokens or 0 for reply in replies),
            }
            if not self.paths.manifest.exists():
                writing.keep_their_summary(self.paths)
            if self._adopted:
                # Rows before the entries that vouch for them, but never a log with no manifest at all.
                if not self.paths.manifest.exists():
                    Manifest(self.manifest.length).save(self.paths.manifest)
                for reply in self._adopted:
                    self._log().append(reply)
                self._adopted = []
            self.manifest.save(self.paths.manifest)

    def write_scores(self, afresh: bool = False) -> None:
        """Bring the manifest and the score files up to date with the log."""
        with self.guard, writing_to(self.paths.pred):
            tasks = score_tasks(self.manifest, self.replies)
            for task in tasks.values():
                entry = task.entry
                if task.score is None:
                    entry.exported = 0  # replies found to be truncated, or lost, are no longer in its files
                elif task.replies:
                    if not self.missing(task.name, entry.requested):
                        entry.finished = max(entry.finished, entry.requested)
                    if lengths := [reply.length for reply in task.replies if reply.length]:
                        mean = round(sum(lengths) / len(lengths), 1)
                        entry.achieved_length = {"min": min(lengths), "mean": mean, "max": max(lengths)}
            self.save()
            # A shard's share of the samples is no score.
            if not self.manifest.shard and (afresh or not writing.scores_are_current(self.paths, tasks)):
                writing.write_scores(self.paths, tasks)

    def remove_partial_files(self) -> None:
        """A killed run may leave hundreds of megabytes of a file that it had not finished."""
        for partial in self.paths.root.rglob(".*.partial"):
            partial.unlink()

    def close(self) -> None:
        with self.guard:
            self._closed = True
            if self._writer:
                self._writer.close()
            unused = not any(path.name != ".lock" for path in self.paths.root.iterdir())
            self._lock.release()
        if unused:
            with contextlib.suppress(OSError):  # a folder that now holds something else stays
                Path(self._lock.lock_file).unlink(missing_ok=True)
                for folder in self._made:
                    folder.rmdir()

    def _log(self) -> LogWriter:
        with self.guard:
            if self._closed:
                raise RulerError(f"A reply came after {self.paths.root} was closed.")
            self._writer = self._writer or LogWriter(self.paths.log, self._torn_bytes)
            return self._writer
