"""batches.json: a length's batches that are not yet collected. Each step is on disk before the next is taken."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ruler.core.files import write_whole
from ruler.core.records import Reply, SampleKey
from ruler.record.disk import writing_to
from ruler.record.layout import LengthPaths, lengths_in
from ruler.record.manifest import FORMAT, read_versioned


@dataclass(eq=False)
class Batch:
    name: Annotated[str, Field(pattern=r"^\w+$")]
    length: int
    begun: float  # Unix time
    rows: dict[str, list[Annotated[list[int], Field(min_length=2, max_length=2)]]]  # each task's samples and questions
    tokens: int
    parameters: Annotated[list[str], Field(min_length=1)]  # the names of those in its requests, the reply's limit first
    # While it is `sending`, the provider may or may not have it.
    state: Literal["uploading", "sending", "open", "collected"] = "uploading"
    id: str | None = None
    files: list[str] = field(default_factory=list)  # at the provider, to be deleted
    reply_limits: dict[str, int] = field(default_factory=dict)  # by task

    @property
    def size(self) -> int:
        return sum(map(len, self.rows.values()))

    @property
    def keys(self) -> list[SampleKey]:
        return [SampleKey(self.length, task, *item) for task, items in self.rows.items() for item in items]


@dataclass
class _File:
    format: int
    batches: list[Batch]


def load_batches(paths: LengthPaths) -> list[Batch]:
    saved = read_versioned(_File, paths.batches)
    return saved.batches if saved else []


@dataclass(frozen=True)
class AwaitedRow:
    """All that scoring a row takes, in case its prompt can no longer be built."""

    reply: Reply
    distractors: list[str] | None  # all of the sample's, where its score depends on them


@dataclass
class _RowsFile:
    format: int
    rows: list[AwaitedRow]


def save_awaited(paths: LengthPaths, name: str, rows: list[AwaitedRow]) -> None:
    with writing_to(paths.root):
        write_whole(paths.awaited(name), json.dumps(asdict(_RowsFile(FORMAT, rows))) + "\n")


def load_awaited(paths: LengthPaths, name: str) -> list[AwaitedRow] | None:
    """None for a batch of an earlier release."""
    saved = read_versioned(_RowsFile, paths.awaited(name))
    return saved.rows if saved else None


def open_batches(folder: Path) -> list[Batch]:
    return [batch for paths in lengths_in(folder) for batch in load_batches(paths)]


def save_batches(paths: LengthPaths, batches: list[Batch]) -> None:
    with writing_to(paths.root):
        if batches:
            write_whole(paths.batches, json.dumps(asdict(_File(FORMAT, batches))) + "\n")
        else:
            paths.batches.unlink(missing_ok=True)


def forget_awaited(paths: LengthPaths, name: str) -> None:
    with writing_to(paths.root):
        paths.awaited(name).unlink(missing_ok=True)
