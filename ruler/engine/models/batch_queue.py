"""A folder's batches at the provider: submitted once, found again after a kill, collected, and cleaned up."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ruler.ask.backend import Cause, Fault, Transient, Unreachable
from ruler.ask.http.batch_routes import BatchRoute, Gone, Status, Unsure, is_queue_full, queue_limit
from ruler.core import clock
from ruler.core.errors import KEPT, RulerError
from ruler.core.progress import Progress
from ruler.core.settings import Settings
from ruler.record.batches import AwaitedRow, Batch, forget_awaited, open_batches, save_awaited, save_batches
from ruler.record.layout import LengthPaths

_FIRST_PAUSE, _LONGEST_PAUSE, _QUIET_SECONDS = 1, 60, 600
_LOOKS = 4  # at the provider's list, as a new batch may take a moment to show there
_MOST_OPEN = 100  # Azure keeps at most 500 files
_FULL_QUEUES = 12  # in a row, with none of ours in the queue
_FILE_CHECKS, _FILE_CHECK_SECONDS = 120, 5


class BatchQueue:
    """Its methods raise Transient when the provider does not answer, and may then be called again."""

    def __init__(
        self,
        folder: Path,
        settings: Settings,
        route: BatchRoute,
        collect: Callable[[Batch, Iterable[Any]], None],
        progress: Progress,
        interrupted: threading.Event,
    ) -> None:
        self._folder, self._settings, self._route, self._collect = folder, settings, route, collect
        self._progress, self._say_once, self._interrupted = progress, cache(progress.note), interrupted
        self._has_answered, self._heard_at, self._next_pause = False, clock.now(), _FIRST_PAUSE
        self._said, self._said_at = "", -math.inf
        self.batches = open_batches(folder)
        self._may_drop = set(self.batches if self._settings.resubmit else ())
        self.lost: dict[Batch, str] = {}  # with why. Their rows are neither collected nor submitted again
        self._statuses: dict[Batch, Status] = {}
        self._looks: dict[Batch, int] = {}
        self._cancelled: set[Batch] = set()
        self._most_tokens, self._full_queues, self._failed_in_a_row = math.inf, 0, 0

    @property
    def awaited(self) -> list[Batch]:
        return [batch for batch in self.batches if batch not in self.lost]

    @property
    def room(self) -> float:
        """The input tokens that may be submitted now. One batch must be accepted before the next is uploaded."""
        if self._unchecked() or len(self.batches) >= _MOST_OPEN:
            return 0
        room = self._most_tokens - sum(batch.tokens for batch in self.batches)
        return max(room, 1) if not self.awaited else room if room >= self._most_tokens / 4 else 0

    def attend(self, work: Callable[[], bool]) -> None:
        """`work` calls the other methods, and says whether it got anywhere. If it did not, this waits a while."""
        try:
            has_moved = work()
            self._heard_at, self._has_answered = clock.now(), True
        except Transient as fault:
            if not self._has_answered and fault.cause is Cause.UNREACHABLE:
                raise Unreachable(str(fault)) from None
            if clock.now() - self._heard_at > self._settings.patience:
                raise RulerError(f"The batch route has not answered for --patience: {fault}.", KEPT) from None
            has_moved = False
        if not has_moved:
            self._say_how_far()
            self._pause(self._next_pause)
        self._next_pause = _FIRST_PAUSE if has_moved else min(_LONGEST_PAUSE, 2 * self._next_pause)

    def enter(self, batch: Batch, awaited: list[AwaitedRow]) -> None:
        """Put a batch on record. From then on it counts against the caps."""
        save_awaited(LengthPaths.of(self._folder, batch.length), batch.name, awaited)
        self.batches.append(batch)
        self._save(batch)

    def submit(self, batch: Batch, rows: list[bytes]) -> None:
        name = batch.name
        try:
            if file_id := self._route.upload(name, rows):
                batch.files = [file_id]
                self._save(batch)
                self._wait_for_file(file_id)
            batch.state = "sending"
            self._save(batch)
            batch.id = self._route.create(name, rows, file_id)
        except (Fault, RulerError) as error:
            if isinstance(error, Transient) and error.cause not in (Cause.THROTTLED, Cause.UNREACHABLE):
                self._failed_in_a_row += 1
                if self._failed_in_a_row > self._settings.max_retries:
                    raise RulerError(f"The provider keeps failing to take a batch: {error}.", KEPT) from None
                raise  # if it was being sent, the provider may have it
            self._turned_down(batch, error)
            return
        batch.state, self._failed_in_a_row = "open", 0
        self._save(batch)

    def poll(self, only_new: bool = False) -> bool:
        """Take each batch as far as it can go now. Returns whether any has left the queue."""
        before = len(self.batches)
        for batch in self._unchecked() if only_new else self.awaited:
            try:
                self._advance(batch)
            except Gone:
                self._lose(batch, f"The provider does not know the batch {batch.id}, or its results. Check the key.")
            except Transient:
                raise
            except Fault as fault:
                raise RulerError(f"The provider refuses a request about the batch {batch.id}: {fault}.") from None
        return len(self.batches) < before

    def _unchecked(self) -> list[Batch]:
        return [each for each in self.awaited if not (each in self._statuses and self._statuses[each].is_accepted)]

    def _advance(self, batch: Batch) -> None:
        if batch.state == "sending":
            self._look_for(batch)
        if batch.state == "open" and batch.id:
            status = self._statuses[batch] = self._route.status(batch.id)
            if status.is_over:
                self._end(batch, batch.id, status)
            elif self._settings.cancel_batches and batch not in self._cancelled:
                self._route.cancel(batch.id)
                self._cancelled.add(batch)
                self._progress.note(f"Cancelling {batch.id}. Its finished rows are billed, and are kept.")
        if batch.state in ("uploading", "collected") and batch in self.batches:
            self._drop(batch)

    def _look_for(self, batch: Batch) -> None:
        try:
            others = [each.id for each in self.batches if each.id]
            batch.id = self._route.find(batch.name, batch.size, batch.begun, others)
        except Unsure as unsure:
            if self._settings.cancel_batches:
                self.lost[batch] = f"A batch got no reply, and is not cancelled. It may be {unsure}, at the provider."
            self._statuses[batch] = Status(is_over=False, is_accepted=True, done=0)
            return
        self._looks[batch] = self._looks.get(batch, 0) + 1
        if batch.id:
            batch.state, self._failed_in_a_row = "open", 0
            self._save(batch)
        elif self._looks[batch] >= _LOOKS:
            when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(batch.begun))
            self._lose(batch, f"A batch that was sent at {when} got no reply, and the provider does not list it.")

    def _end(self, batch: Batch, batch_id: str, status: Status) -> None:
        if not status.problem:
            self._full_queues = 0
        if status.files or not status.problem:
            self._collect(batch, self._route.results(batch_id, status))
        batch.state, batch.files = "collected", [*batch.files, *status.files]
        self._save(batch)
        if status.problem:
            self._drop(batch)
            self._refused(batch, status.problem, is_queue_full(status.problem))

    def _turned_down(self, batch: Batch, error: Exception) -> None:
        was_sending, batch.state = batch.state == "sending", "uploading"
        self._save(batch)
        is_throttled = isinstance(error, Transient) and error.cause is Cause.THROTTLED and was_sending
        if isinstance(error, RulerError) and not batch.files:
            self._forget(batch)
        elif is_throttled or not isinstance(error, Transient):
            self._drop(batch)
        if isinstance(error, RulerError) or (isinstance(error, Transient) and not is_throttled):
            raise error
        self._refused(batch, str(error), is_throttled or is_queue_full(str(error)))

    def _refused(self, batch: Batch, problem: str, is_full: bool) -> None:
        """No provider says beforehand how many tokens an account may queue."""
        if not is_full and self._route.adapts_to(problem):
            return
        queued = sum(each.tokens for each in self.batches)
        self._full_queues = 0 if queued else self._full_queues + 1
        if not is_full or self._full_queues > _FULL_QUEUES:
            raise RulerError(f"The provider refuses a batch at length {batch.length}: {problem}")
        stated = queue_limit(problem) or math.inf
        self._most_tokens = 0.95 * stated if stated < queued + batch.tokens else queued or batch.tokens / 2
        self._say_once("The account's queue is full, so the rest is submitted as room frees up.")
        self._pause(0 if queued else 2**self._full_queues / 8)

    def _wait_for_file(self, file_id: str) -> None:
        for _ in range(_FILE_CHECKS):
            if self._route.is_ready(file_id):
                return
            self._pause(_FILE_CHECK_SECONDS)

    def _lose(self, batch: Batch, why: str) -> None:
        if batch in self._may_drop:
            self._progress.note(why)
            self._drop(batch)
        else:
            self.lost[batch] = f"{why} Its {batch.size:,} rows are submitted again only with --resubmit."

    def _drop(self, batch: Batch) -> None:
        try:
            self._route.clean_up(batch.name, batch.files)
        except Transient:
            raise
        except (Fault, RulerError) as error:
            self._progress.warn(f"The files of a batch are left at the provider ({error}): {_listed(batch.files)}.")
        self._forget(batch)

    def _forget(self, batch: Batch) -> None:
        self.batches.remove(batch)
        self._save(batch)
        forget_awaited(LengthPaths.of(self._folder, batch.length), batch.name)

    def _save(self, changed: Batch) -> None:
        batches = [batch for batch in self.batches if batch.length == changed.length]
        save_batches(LengthPaths.of(self._folder, changed.length), batches)

    def _say_how_far(self) -> None:
        rows = sum(batch.size for batch in self.awaited)
        done = sum(self._statuses[batch].done for batch in self.awaited if batch in self._statuses)
        line = f"Waiting for {len(self.awaited)} batches: {done:,} of their {rows:,} rows are done."
        if rows and clock.now() - self._said_at >= (_QUIET_SECONDS if line == self._said else _LONGEST_PAUSE):
            self._progress.note(line if self._said else f"{line} Ctrl-C is safe: the same command collects them.")
            self._said, self._said_at = line, clock.now()

    def _pause(self, seconds: float) -> None:
        clock.sleep(seconds, self._interrupted)
        if self._interrupted.is_set():
            raise KeyboardInterrupt


def _listed(files: Sequence[str]) -> str:
    return ", ".join(files) or "its upload"
