"""manifest.json: what a length's folder holds, and all that is needed to repeat or cite the run."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, TypeVar

from ruler.errors import RulerError
from ruler.files import write_whole
from ruler.version import __version__

FORMAT = 1
T = TypeVar("T")


def timestamp() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


@dataclass
class TaskEntry:
    category: str
    metric: str
    family: str | None = None
    args: dict[str, Any] = field(default_factory=dict)
    answer_tokens: int | None = None
    version: str | None = None
    requested: int = 0  # the samples last asked for
    finished: int = 0  # samples 0 to this, exclusive, are all answered, and are the ones scored
    exported: int = 0  # the samples in pred/<task>.jsonl
    generated: int = 0  # the samples that `ruler generate` wrote
    prompts_saved: bool = False
    allow_truncation: bool = False
    stopped_early: bool = False  # by a search
    made_elsewhere: bool = False
    summary_only: dict[str, Any] | None = None  # score and nulls, where another harness left no replies
    calibration: dict[str, float] | None = None
    achieved_length: dict[str, float] | None = None


@dataclass
class Manifest:
    length: int
    format: int = FORMAT
    ruler_version: str = __version__
    created: str = field(default_factory=timestamp)
    updated: str = field(default_factory=timestamp)
    settings: dict[str, Any] = field(default_factory=dict)  # those that change answers
    options: dict[str, Any] = field(default_factory=dict)  # those of the latest run that do not
    endpoints: list[str] = field(default_factory=list)
    provider: str | None = None
    tokenizer_sha256: str | None = None
    approximate: str | None = None  # why the lengths are not exact
    data_sha256: dict[str, str] = field(default_factory=dict)
    shard: list[int] | None = None
    tasks: dict[str, TaskEntry] = field(default_factory=dict)
    usage: dict[str, int] = field(default_factory=dict)
    given_up: str | None = None  # why the latest run did not finish this length
    adaptations: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def save(self, path: Path) -> None:
        self.updated, self.ruler_version = timestamp(), __version__
        write_whole(path, json.dumps(dataclasses.asdict(self), indent=2) + "\n")

    def indexes(self, count: int) -> range:
        """This folder's share of the first `count` samples."""
        return range(self.shard[0], count, self.shard[1]) if self.shard else range(count)


def load_manifest(path: Path) -> Manifest | None:
    content = read_versioned(path)
    if content is None:
        return None
    try:
        tasks = {name: from_fields(TaskEntry, entry) for name, entry in content["tasks"].items()}
        return from_fields(Manifest, {**content, "tasks": tasks})
    except (KeyError, TypeError, AttributeError) as error:
        raise _damaged(path, error) from error


def read_versioned(path: Path) -> dict[str, Any] | None:
    """One of our JSON files, if it exists."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        newer = content["format"] > FORMAT
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(path, error) from error
    if newer:
        raise RulerError(
            f"{path} has format {content['format']}, from a newer ruler than {__version__}. Upgrade ruler."
        )
    return content


def from_fields(shape: type[T], content: dict[str, Any]) -> T:
    """A record from JSON, passing over fields that a later release added."""
    known = shape.__dataclass_fields__  # type: ignore[attr-defined]
    return shape(**{name: value for name, value in content.items() if name in known})


def add_once(entries: list[str], new: list[str]) -> None:
    entries[:] = dict.fromkeys([*entries, *new])


def _damaged(path: Path, error: Exception) -> RulerError:
    return RulerError(f"{path} is damaged ({error!r}). Restore it from a copy, or start afresh with --run_name.")
