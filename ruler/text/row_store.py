"""A data set's file as rows that can be read one at a time, in any order.

The file is streamed into SQLite once. A context that several rows share is stored once.
"""

import contextlib
import csv
import hashlib
import importlib
import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ruler.core.container import in_container
from ruler.core.errors import RulerError, UsageError
from ruler.core.files import MEGABYTE, well_formed

Record = Mapping[str, Any]
Reader = Callable[[Path], Iterator[Record]]


class NotAsPublished(UsageError):
    """A file is damaged, or has another layout."""


class Row(NamedTuple):
    context: str  # the long part
    fields: dict[str, Any]  # the rest, as JSON


class Entry(NamedTuple):
    """A row without its context."""

    store: Path
    number: int
    context_id: str
    characters: int
    fields: dict[str, Any]

    def context(self) -> str:
        with contextlib.closing(sqlite3.connect(self.store)) as database:
            return str(database.execute("SELECT text FROM contexts WHERE id = ?", [self.context_id]).fetchone()[0])


def entries_in(store: Path) -> list[Entry]:
    try:
        with contextlib.closing(sqlite3.connect(store)) as database:
            rows = database.execute("SELECT * FROM rows ORDER BY number").fetchall()
    except sqlite3.Error as error:
        raise RulerError(f"{store} is damaged ({error}). Delete it, and it is made again.") from error
    return [Entry(store, *row[:-1], json.loads(row[-1])) for row in rows]  # type: ignore[call-arg]


def unpack(source: Path, store: Path, read: Reader, columns: Sequence[str], as_row: Callable[[Record], Row]) -> None:
    partial = store.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    try:
        with contextlib.closing(sqlite3.connect(partial)) as database, database:
            database.execute("CREATE TABLE rows (number, context_id, characters, fields)")
            database.execute("CREATE TABLE contexts (id PRIMARY KEY, text)")
            for number, (context, fields) in enumerate(_rows(source, read, columns, as_row)):
                name = hashlib.sha256(context.encode()).hexdigest()[:32]
                database.execute("INSERT OR IGNORE INTO contexts VALUES (?, ?)", [name, context])
                database.execute(
                    "INSERT INTO rows VALUES (?, ?, ?, ?)", [number, name, len(context), json.dumps(fields)]
                )
        partial.replace(store)
    except sqlite3.Error as error:
        raise RulerError(f"Cannot write {store}: {error}. Free some space, or set RULER_CACHE_DIR.") from error
    finally:
        partial.unlink(missing_ok=True)


def _rows(path: Path, read: Reader, columns: Sequence[str], as_row: Callable[[Record], Row]) -> Iterator[Row]:
    number = 0
    try:
        for record in read(path):
            number += 1
            if missing := [name for name in columns if record.get(name) is None]:
                present = ", ".join(map(str, record))
                raise NotAsPublished(
                    f"{path}, row {number}: the column {missing[0]!r} is missing; it has {present:.200}. "
                    "Use the publisher's current file."
                )
            row = as_row(record)
            yield row._replace(context=well_formed(row.context))
    except (RulerError, MemoryError):
        raise
    except Exception as error:  # each reader fails in its own way
        problem = (str(error).strip() or type(error).__name__).splitlines()[0][:200]
        raise NotAsPublished(
            f"{path} is damaged or has another layout, near row {max(1, number)} ({problem}). Get it anew."
        ) from error
    if not number:
        raise NotAsPublished(f"{path} has no rows in the publisher's layout. Get it anew.")


def records_in(path: Path) -> Iterator[Record]:
    return {".parquet": _parquet, ".csv": _csv, ".json": _json}[path.suffix](path)


def library(name: str, path: Path) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        fix = "In ruler's clone, run: pip install '.[published]'"
        fix = "Build the image with --build-arg MORE_LIBRARIES='ijson pyarrow'." if in_container() else fix
        raise UsageError(f"{path.name} needs {name.partition('.')[0]}. {fix}") from error


def _parquet(path: Path) -> Iterator[Record]:
    with library("pyarrow.parquet", path).ParquetFile(path, buffer_size=MEGABYTE, pre_buffer=False) as file:
        for batch in file.iter_batches(batch_size=1, use_threads=False):
            yield from batch.to_pylist()


def _csv(path: Path) -> Iterator[Record]:
    csv.field_size_limit(2**31 - 1)
    with path.open(encoding="utf-8-sig", newline="") as file:
        yield from csv.DictReader(file, strict=True)


def _json(path: Path) -> Iterator[Record]:
    with path.open("rb") as file:
        yield from library("ijson", path).items(file, "item", buf_size=16 * MEGABYTE)
