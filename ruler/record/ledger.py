"""Reads what models have cost from their folders, and keeps up with what any job, here or elsewhere, adds to them."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from filelock import FileLock

from ruler.core.records import Expense, Reply
from ruler.cost.account import Account, Purpose
from ruler.cost.estimate import Size, Tariff
from ruler.record import migration
from ruler.record.batches import load_batches
from ruler.record.disk import writing_to
from ruler.record.expenses import expenses_in, read_in_flight
from ruler.record.layout import BENCHMARK, SHARDS, LengthPaths, is_locked, lengths_in
from ruler.record.loading import load_log, load_manifest
from ruler.record.log import parse_log
from ruler.record.manifest import latest_price

_COARSEST_SECONDS = 2  # of any file system's times


class Ledger:
    """Jobs that are under one cap share one. It is safe to share between threads."""

    def __init__(self) -> None:
        self._models: dict[Path, _ModelReader] = {}
        self._guard = threading.RLock()

    def open(self, model: Path, tariff: Tariff | None = None, reply_limits: Mapping[str, int] = {}) -> Account:
        """With no tariff, it goes by the folder's own price."""
        with self._guard:
            if model not in self._models or (tariff and tariff != self._models[model].account.habits.tariff):
                self._models[model] = _ModelReader(model, Account(tariff or _saved_tariff(model), reply_limits))
                self._models[model].read()
            return self._models[model].account

    @contextlib.contextmanager
    def reading(self, locked: Path | None = None) -> Iterator[list[Account]]:
        """`locked` is a model's folder, in which no other process then takes on a request."""
        with contextlib.ExitStack() as held:
            held.enter_context(self._guard)
            if locked:
                with writing_to(locked):
                    held.enter_context(FileLock(locked / ".cap.lock"))
            for reader in self._models.values():
                reader.read()
            yield [reader.account for reader in self._models.values()]


def account_of(model: Path, tariff: Tariff, at_hand: Mapping[LengthPaths, Sequence[Reply | Expense]]) -> Account:
    """As it stands now. `at_hand` is what some lengths have cost, so that their logs need not be read again."""
    reader = _ModelReader(model, Account(tariff, {}), at_hand)
    reader.read()
    return reader.account


class _ModelReader:
    def __init__(
        self, model: Path, account: Account, at_hand: Mapping[LengthPaths, Sequence[Reply | Expense]] = {}
    ) -> None:
        self._model, self.account, self._at_hand = model, account, at_hand
        self._offsets: dict[Path, int] = {}
        self._counted: set[object] = set()  # a merge copies rows, and a blank reply is first an expense
        self._ended: dict[LengthPaths, dict[tuple[str, int, int], float]] = {}  # when each request last did
        self._changes: dict[
            LengthPaths, tuple[int, float, float]
        ] = {}  # its time, and when that was first and last read
        self._is_new = True

    def read(self) -> None:
        account = self.account
        for requests in (account.in_flight, account.abandoned, account.in_batches):
            requests.clear()
        # Shards come first, so that what a merge has copied still counts as theirs.
        for shard in [*_names_in(self._model / SHARDS), None]:
            folder = self._model / SHARDS / shard if shard else self._model
            for name in _names_in(folder / BENCHMARK):
                self._read_length(shard, LengthPaths(folder / BENCHMARK / name))
        if self._is_new:
            self._is_new = False
            for each in migration.unlisted_losses(self._model, account.searched):
                account.add(Purpose(self._model, None, 0, each.task, True), each)

    def _read_length(self, shard: str | None, paths: LengthPaths) -> None:
        account, name = self.account, paths.root.name
        length = int(name) if name.isdecimal() else 0  # a length that was put away under another name was paid for too

        def purpose(task: str, for_search: bool) -> Purpose:
            return Purpose(self._model, shard, length, task, for_search)

        if self._is_at_rest(paths):
            return
        # In this order, a request that ends meanwhile is not missed.
        in_flight, batches = read_in_flight(paths), load_batches(paths)
        if in_flight or batches:
            self._changes.pop(paths, None)
        ended = self._ended.setdefault(paths, {})
        for each in self._added(paths):
            request, received = (each.task, each.index, each.question), each.received or 0
            ended[request] = max(ended.get(request, 0), received)
            if received and (row := (request, received, each.is_lost)) not in self._counted:
                self._counted.add(row)
                account.add(purpose(each.task, each.for_search), each)
        unanswered = [each for each in in_flight if ended.get((each.task, *each.item), 0) < each.received]
        requests = account.in_flight if unanswered and is_locked(paths) else account.abandoned
        requests.update((purpose(each.task, each.for_search), Size.of(each)) for each in unanswered)
        for batch in batches:
            keys = [key for key in batch.keys if ended.get((key.task, *key.item), 0) < batch.begun]
            if keys and batch.state != "collected":
                limits, tokens = {**account.reply_limits, **batch.reply_limits}, math.ceil(batch.tokens / batch.size)
                account.in_batches.update(
                    (purpose(key.task, False), Size(tokens, limits.get(key.task, 0))) for key in keys
                )

    def _is_at_rest(self, paths: LengthPaths) -> bool:
        """Any request changes its folder's time, by the note that it is in flight. That time may be coarse."""
        try:
            changed, now = paths.root.stat().st_mtime_ns, time.monotonic()
        except FileNotFoundError:
            return True
        seen, first_read, last_read = self._changes.get(paths, (None, now, now))
        if seen == changed and last_read > first_read + _COARSEST_SECONDS:
            return True
        self._changes[paths] = changed, first_read if seen == changed else now, now
        return False

    def _added(self, paths: LengthPaths) -> Iterable[Reply | Expense]:
        """Since the last call."""
        if paths in self._at_hand:
            return self._at_hand[paths]
        is_old = paths.log not in self._offsets and not paths.log.exists()
        lines = (line for line in self._new_lines(paths.log) if b'"kind":"score"' not in line[:40])
        replies = load_log(paths).paid_for if is_old else parse_log(lines, paths.log).paid_for
        self._offsets.setdefault(paths.log, 0)
        return [*replies, *expenses_in(self._new_lines(paths.expenses), paths.expenses)]

    def _new_lines(self, path: Path) -> Iterator[bytes]:
        """Whole ones only. A file that was made anew is read again."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), path.open("rb") as file:
            offset = self._offsets.get(path, 0)
            self._offsets[path] = file.seek(offset if offset <= os.fstat(file.fileno()).st_size else 0)
            for line in file:
                if line.endswith(b"\n"):
                    self._offsets[path] += len(line)
                    yield line


def _names_in(folder: Path) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entry.name for entry in entries if entry.is_dir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def _saved_tariff(model: Path) -> Tariff:
    folders = [model, *(model / SHARDS / name for name in _names_in(model / SHARDS))]
    manifests = (load_manifest(paths) for folder in folders for paths in lengths_in(folder))
    return Tariff(latest_price(filter(None, manifests)))
