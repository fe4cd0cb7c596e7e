"""One length's folder, locked and open for writing."""

import contextlib
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock, Timeout

from ruler.core.errors import RulerError, UsageError
from ruler.core.files import replacing
from ruler.core.progress import Progress
from ruler.core.records import Expense, Item, Reply
from ruler.plan.source import Scale
from ruler.record import migration
from ruler.record.disk import writing_to
from ruler.record.expenses import append_expenses, note_in_flight, reset_in_flight
from ruler.record.layout import LengthPaths
from ruler.record.loading import load_log, load_manifest
from ruler.record.log import LogRow, LogWriter, Withdrawal, json_line, rows_of
from ruler.record.manifest import GivenUp, Manifest
from ruler.record.nvidia import writing
from ruler.record.nvidia.reading import DataFile, read_foreign
from ruler.record.reading import TaskResult, samples_of, score_tasks, unanswered
from ruler.suites.family import Task

_LOCK_SECONDS = 0.2  # another job may hold a lock for a moment, to see whether it is free


class LengthFolder:
    """Changes nothing on disk, but for its lock, until something is saved or added. Safe to share between threads."""

    def __init__(self, paths: LengthPaths, progress: Progress, adopt: bool = True, is_preview: bool = False) -> None:
        """With `adopt`, what another program left here becomes part of our log. A preview is never locked or saved."""
        self.paths = paths
        self.guard = threading.RLock()  # held while the manifest changes
        self._made = [folder for folder in (paths.root, *paths.root.parents) if not folder.exists()]
        self._writer: LogWriter | None = None
        self._data_files: dict[str, DataFile] = {}
        self._closed = self._is_migrated = False
        self._is_preview = self.is_held = is_preview  # while it is held, nothing is saved
        if is_preview:
            self._load(Progress(), adopt)
            return
        # The operating system drops this lock when its process dies.
        self._lock = FileLock(paths.root / ".lock", thread_local=False)
        with writing_to(paths.root):
            paths.root.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire(timeout=_LOCK_SECONDS)
            except Timeout:
                raise RulerError(
                    f"Another run is using {paths.root}. Wait for it, or give this one a --run_name."
                ) from None
        try:
            self._load(progress, adopt)
        except BaseException:
            self.close()
            raise

    def _load(self, progress: Progress, adopt: bool) -> None:
        paths = self.paths
        saved, log = load_manifest(paths), load_log(paths)
        if saved is None and log.replies:
            raise RulerError(
                f"{paths.manifest} is missing, so the replies' settings are unknown. Restore it, or use --run_name."
            )
        self.manifest = saved or Manifest(paths.length)
        self.log, self.replies = log, log.replies
        if log.torn_bytes:
            progress.note(f"The last line of {paths.log} is unfinished, so that sample is asked for again.")
        if log.damaged_lines:
            progress.warn(
                f"{paths.log} is damaged at line {log.damaged_lines[0]}; samples that it lost are asked for again."
            )
        self._unwritten: list[LogRow] = []
        for name, task in read_foreign(paths, saved, log).tasks.items() if adopt else ():
            if task.entry.summary_only is None or task.entry.summary_only["score"] is not None:
                self.manifest.tasks[name], self.replies[name] = task.entry, task.replies
                self._unwritten += [row for reply in task.replies.values() for row in rows_of(reply)]

    @property
    def is_in_use(self) -> bool:
        entries = self.manifest.tasks.values()
        return self.paths.manifest.exists() or any(entry.requested or entry.summary_only for entry in entries)

    def missing(self, task: str, count: int) -> list[Item]:
        return unanswered(self.manifest, task, self.replies[task], count)

    def data_file(self, task: str, chat: bool) -> DataFile:
        with self.guard:
            if task not in self._data_files:
                self._data_files[task] = DataFile(self.paths.data(task), chat)
            return self._data_files[task]

    def is_settled(self, task: str, count: int) -> bool:
        """Whether each of the first `count` samples is answered or excused."""
        return samples_of(self.missing(task, count)) <= self.manifest.tasks[task].left_out

    def withdraw(self, withdrawal: Withdrawal) -> None:
        """Take replies out of the scores. On disk that happens with the next save or reply."""
        entry = self.manifest.tasks[withdrawal.task]
        entry.exported = 0
        if withdrawal.reason != "empty":
            entry.finished, entry.stopped_early, entry.excused = 0, False, []
        self.log.take(withdrawal)
        self._unwritten.append(withdrawal)

    def add(self, *rows: LogRow) -> None:
        """Append replies and scores to the log."""
        if self._unwritten:
            self.save()
        for row in rows:
            with writing_to(self.paths.pred):
                self._log().append(row)
            with self.guard:
                self.log.take(row)

    def add_expense(self, expense: Expense) -> None:
        with writing_to(self.paths.root):
            append_expenses(self.paths, [expense])

    def note_in_flight(self, expense: Expense) -> None:
        with writing_to(self.paths.root):
            note_in_flight(self.paths, expense)

    def reset_in_flight(self, expenses: Sequence[Expense]) -> None:
        with writing_to(self.paths.root):
            reset_in_flight(self.paths, expenses)

    def replace_scores(self, task: str, replies: Mapping[Item, Reply]) -> None:
        """Enter the new answers and scores of these replies, also in the task's predictions."""
        with writing_to(self.paths.pred):
            writing.update_predictions(self.paths, task, replies)
        self.add(*(reply.as_score() for reply in replies.values()))

    def note_scorer(self, task: str, label: str, metric: str, judge: str | None) -> None:
        entry = self.manifest.tasks[task]
        entry.scorer, entry.metric, entry.judge = label, metric, judge

    def note_judge_test(self, suite: str, judge: str, failure: str) -> None:
        with self.guard:
            self.manifest.judge_tests.setdefault(suite, {})[judge] = failure

    def note_upgrade(self, task: Task, samples: int) -> None:
        """Its replies are now those to today's prompts, of which there may be fewer. An open batch has old ones."""
        entry = self.manifest.tasks[task.name]
        entry.version, entry.answer_tokens = task.version, task.answer_tokens
        entry.requested = min(entry.requested, samples)
        entry.outdated = self.paths.batches.exists()

    def note_answer_rules(self, rules: str | None) -> None:
        self.manifest.answer_rules = rules

    def note_markers(self, markers: Sequence[str]) -> None:
        self.manifest.reasoning_markers = list(markers) or self.manifest.reasoning_markers

    def note_count_warning(self, kind: str, text: str) -> None:
        with self.guard:
            if kind == "undercounted":  # which explains the low counts
                self.manifest.count_warnings.pop("truncated", None)
            self.manifest.count_warnings[kind] = text
            self.save()

    def note_calibration(self, task: str, scale: Scale) -> None:
        with self.guard:
            self.manifest.tasks[task].calibration = asdict(scale)
            self.save()

    def note_rows(self, task: str, count: int, sha256: str) -> None:
        entry = self.manifest.tasks[task]
        if entry.rows_sha256 not in (None, sha256):
            raise UsageError(
                f"{self.paths.root} was made from other rows of {task} than these. Go back to that copy of the data "
                "(--dataset_path), or add --run_name NAME."
            )
        entry.rows_sha256, entry.rows = sha256, count

    def note_too_long(self, task: str, indexes: Iterable[int]) -> None:
        self.manifest.tasks[task].too_long = sorted(indexes)

    def note_outcome(self, reason: str | None, kind: GivenUp | None) -> None:
        self.manifest.given_up, self.manifest.given_up_as = reason, kind

    def request(self, task: str, count: int, stopped_early: bool = False) -> None:
        with self.guard:
            self.manifest.request(task, count, stopped_early)

    def excuse(self, task: str, failed: Collection[int], wanted: int, allowed: int) -> bool:
        """Let samples that keep failing pass, if with those already let pass they are few enough among the wanted."""
        with self.guard:
            entry = self.manifest.tasks[task]
            lacking = samples_of(self.missing(task, max(entry.excused, default=-1) + 1))
            earlier = lacking.intersection(entry.excused)
            is_allowed = sum(index < wanted for index in earlier.union(failed)) <= allowed
            entry.excused = sorted(earlier.union(failed) if is_allowed else earlier)
        return is_allowed

    def save(self) -> None:
        if self.is_held:
            return
        with self.guard, writing_to(self.paths.root):
            self._migrate()
            replies = self.log.paid_for
            self.manifest.usage = {
                "replies": len(replies),
                "input_tokens": sum(reply.input_tokens or reply.prompt_tokens or 0 for reply in replies),
                "output_tokens": sum(reply.output_tokens or 0 for reply in replies),
            }
            # Rows before the entries that vouch for them, but never a log with no manifest at all.
            if self._unwritten and not self.paths.manifest.exists():
                Manifest(self.manifest.length).save(self.paths.manifest)
            for row in self._unwritten:
                if isinstance(row, Withdrawal):
                    writing.remove_predictions(self.paths, row.task)
                self._log().append(row)
            self._unwritten = []
            self.manifest.save(self.paths.manifest)

    def write_scores(self) -> None:
        """Bring the manifest and the score files up to date with the log."""
        if self.is_held:
            return
        with self.guard, writing_to(self.paths.pred):
            tasks = score_tasks(self.manifest, self.replies)
            for task in tasks.values():
                entry = task.entry
                if task.score is None:
                    entry.exported = 0  # replies found to be truncated, or lost, are no longer in its files
                elif task.replies:
                    if self.is_settled(task.name, entry.requested):
                        entry.finished = max(entry.finished, entry.requested)
                    if lengths := [reply.length for reply in task.replies if reply.length]:
                        mean = round(sum(lengths) / len(lengths), 1)
                        entry.achieved_length = {"min": min(lengths), "mean": mean, "max": max(lengths)}
            self.save()
            if not writing.scores_are_current(self.paths, tasks):
                self.write_score_files(tasks)

    def write_score_files(self, tasks: Mapping[str, TaskResult]) -> None:
        if not self.manifest.shard:  # a shard's share of the samples is no score
            with self.guard, writing_to(self.paths.pred):
                self._migrate()
                self.manifest.score_files = writing.write_scores(self.paths, tasks, self.manifest.score_files)
                self.manifest.save(self.paths.manifest)

    def remove_partial_files(self) -> None:
        """A killed run may leave hundreds of megabytes of a file that it had not finished."""
        for partial in self.paths.root.rglob(".*.partial"):
            partial.unlink()

    def write_replies(self) -> None:
        """For people and their scripts: the replies that count, each in one row with its score."""
        paths = self.paths
        if self.is_held or not (self._is_migrated and paths.log.exists()):
            return
        if not paths.replies.exists() or paths.replies.stat().st_mtime_ns <= paths.log.stat().st_mtime_ns:
            with self.guard, writing_to(paths.pred), replacing(paths.replies) as file:
                file.writelines(json_line(vars(reply)) for reply in self.log.in_force)

    def close(self) -> None:
        if self._is_preview:
            return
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
            self._migrate()
            self._writer = self._writer or LogWriter(self.paths.log, self.log.torn_bytes)
            return self._writer

    def _migrate(self) -> None:
        if not self._is_migrated:
            migration.migrate(self.paths)
            self._is_migrated = True
