"""Tasks whose samples are a published data set's rows. A length names a bin of them, and no row is fitted to it."""

import hashlib
import random
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

from filelock import FileLock

from ruler.core.errors import UsageError
from ruler.core.files import MEGABYTE, cache_dir
from ruler.core.lengths import short_length
from ruler.core.progress import Progress
from ruler.suites.family import Budget, Draft, Extent, Family
from ruler.suites.materials import Materials
from ruler.text.downloads import File, download, in_copy
from ruler.text.row_store import Entry, NotAsPublished, Record, Row, entries_in, records_in, unpack

WORDING_TOKENS = 400  # at most, beside a row's context
_SLOW_TO_UNPACK = 20 * MEGABYTE


class RowFamily(Family):
    _bins: ClassVar[Mapping[int, Extent]]
    columns: ClassVar[Sequence[str]]
    tokens_per_character = 0.32  # at most, by any tokenizer

    @classmethod
    @abstractmethod
    def files(cls, args: Any, length: int) -> Sequence[File]:
        """Those that hold a bin's rows."""

    @classmethod
    def records(cls, path: Path) -> Iterator[Record]:
        return records_in(path)

    @classmethod
    @abstractmethod
    def as_row(cls, record: Record) -> Row: ...

    @classmethod
    def in_bin(cls, args: Any, length: int, entries: list[Entry]) -> list[Entry]:
        """Of the rows of one of those files."""
        return entries

    @abstractmethod
    def draft(self, context: str, fields: Mapping[str, Any]) -> Draft:
        """Where rows share contexts, its question is a list of the context and what follows it."""

    def __init__(self, args: Any, length: int, materials: Materials) -> None:
        super().__init__(args, length, materials)
        self.shelf: Shelf = materials.shelf
        self.rows = self.shelf.rows(type(self), args, length)

    def build(self, index: int, rng: random.Random, budget: Budget) -> Draft:
        entry = self.rows.entries[index]
        return self.draft(entry.context(), entry.fields)


@dataclass(frozen=True)
class Rows:
    entries: Sequence[Entry]  # shuffled, so that any first few are a fair draw
    tokens_per_character: float

    def mean_tokens(self, count: int) -> int:
        """At most, among the first so many rows."""
        return WORDING_TOKENS + int(self.tokens_per_character * fmean(each.characters for each in self.entries[:count]))

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(ascii([(each.context_id, each.fields) for each in self.entries]).encode()).hexdigest()

    def shared_contexts(self, count: int) -> set[str]:
        """Among the first so many rows."""
        return {name for name, rows in Counter(each.context_id for each in self.entries[:count]).items() if rows > 1}


class Shelf:
    """Gets each bin's rows once, from the user's copy or from the publisher."""

    def __init__(self, copy: Path | None, seed: int | None, progress: Progress) -> None:
        self._copy, self._seed, self._progress = copy, seed, progress
        self._rows: dict[tuple[type[RowFamily], Any, int], Rows] = {}

    def fetch(self, wanted: Iterable[tuple[type[RowFamily], Any, int]]) -> None:
        """Download and unpack all that these bins need, so that the size can be said once."""
        files = {(family, file): None for family, args, length in wanted for file in family.files(args, length)}
        if all(self._store(*each).exists() for each in files):
            return
        (folder := cache_dir() / "published").mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):  # jobs that start together need the same files
            lacking = [each for each in files if not self._store(*each).exists()]
            download([] if self._copy else [file for _, file in lacking], self._progress)
            for each in lacking:
                self._unpack(*each)

    def rows(self, family: type[RowFamily], args: Any, length: int) -> Rows:
        if (key := (family, args, length)) not in self._rows:
            self.fetch([key])
            files = family.files(args, length)
            stored = (entries_in(self._store(family, file)) for file in files)
            entries = [entry for each in stored for entry in family.in_bin(args, length, each)]
            if not entries:
                raise UsageError(f"{files[0].name} has no rows for the length {short_length(length)}. Leave that out.")
            self._rows[key] = Rows(
                random.Random(f"{self._seed}/rows").sample(entries, len(entries)), family.tokens_per_character
            )
        return self._rows[key]

    def small_file(self, file: File) -> Path:
        """One that is published apart from the rows, and so may be missing from a copy of them."""
        if found := self._copy and in_copy(file, self._copy):
            return found
        download([file], self._progress)
        return file.cached

    def _unpack(self, family: type[RowFamily], file: File) -> None:
        source, store = self._source(file), self._store(family, file)
        if source.stat().st_size > _SLOW_TO_UNPACK:
            self._progress.note(f"Unpacking {file.name}, once, into {store}.")
        try:
            unpack(source, store, family.records, family.columns, family.as_row)
        except NotAsPublished:
            file.cached.unlink(missing_ok=True)
            raise
        file.cached.unlink(missing_ok=True)

    def _source(self, file: File) -> Path:
        if self._copy is None:
            return file.cached
        if (found := in_copy(file, self._copy)) is None:
            raise UsageError(f"--dataset_path {self._copy} lacks {file.name}. {file.where}")
        return found

    def _store(self, family: type[RowFamily], file: File) -> Path:
        source = self._source(file)
        stamp = (source.stat().st_size, source.stat().st_mtime_ns) if self._copy else ()
        name = hashlib.sha256(ascii((family.__name__, family.version, source.resolve(), stamp)).encode()).hexdigest()
        return cache_dir() / "published" / f"{source.stem:.40}-{name:.16}.sqlite"
