"""manifest.json: what a length's folder holds, and all that is needed to repeat or cite the run."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, TypeVar

from pydantic import StrictInt

from ruler.core.checks import as_record, damaged
from ruler.core.errors import RulerError
from ruler.core.files import write_whole
from ruler.core.settings import DECLARED
from ruler.suites.catalog import SUITES, built_in_scorers, suite_of
from ruler.suites.family import Task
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
    # How far a task is follows from the log. These two say which of the log's samples make its score.
    requested: StrictInt = 0  # the samples last asked for
    finished: StrictInt = 0  # samples 0 to this, exclusive, are all answered, and are the ones scored
    exported: StrictInt = 0  # the samples in pred/<task>.jsonl
    generated: StrictInt = 0  # the samples that `ruler generate` wrote
    prompts_saved: bool = False
    allow_truncation: bool = False
    stopped_early: bool = False  # by a search
    made_elsewhere: bool = False
    summary_only: dict[str, Any] | None = None  # score and nulls, where another harness left no replies
    calibration: dict[str, float] | None = None
    achieved_length: dict[str, int | float] | None = None
    scorer: str | None = None  # the name and version of the scorer that gave the log's scores
    chance: float = 0.0

    @classmethod
    def of(cls, task: Task) -> TaskEntry:
        metric = task.scorer.name if task.scorer in built_in_scorers().values() else "own"
        return cls(task.category, metric, task.family_name, dict(task.args), task.answer_tokens, task.version)

    @property
    def suite(self) -> str:
        return suite_of(self.category).name


@dataclass
class Manifest:
    length: int
    format: int = FORMAT
    ruler_version: str = __version__
    created: str = field(default_factory=timestamp)
    updated: str = field(default_factory=timestamp)
    settings: dict[str, Any] = field(default_factory=dict)  # those that change answers
    suites: dict[str, dict[str, Any]] = field(default_factory=dict)  # each one's own values of some of those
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

    def settings_of(self, suite: str) -> dict[str, Any]:
        return {**self.settings, **self.suites.get(suite, {})}

    def bind(self, settings_by_suite: Mapping[str, Mapping[str, Any]]) -> None:
        """Record a job's settings, before its tasks are added. Other suites keep the values that are their own."""
        kept = {entry.suite: self.settings_of(entry.suite) for entry in self.tasks.values()}
        for suite, values in settings_by_suite.items():
            kept[suite] = {**kept.get(suite, {}), **values}
            self.settings.update(values)
        own = [name for name, declared in DECLARED.items() if declared.per_suite]
        self.suites = {
            suite: {name: kept[suite][name] for name in own if name in kept[suite]} for suite in SUITES if suite in kept
        }
        self.settings.update(next(iter(self.suites.values()), {}))

    def request(self, name: str, count: int, stopped_early: bool = False) -> None:
        """Ask for a task's first `count` samples. If it has finished more, its score stays the one that it has."""
        entry = self.tasks[name]
        entry.requested, entry.stopped_early = count, entry.stopped_early if count < entry.finished else stopped_early

    def indexes(self, count: int) -> range:
        """This folder's share of the first `count` samples."""
        return range(self.shard[0], count, self.shard[1]) if self.shard else range(count)

    @property
    def generated_here(self) -> dict[str, TaskEntry]:
        """The tasks whose prompts we build. The others go on from the data file of the harness that began them."""
        return {name: entry for name, entry in self.tasks.items() if not entry.made_elsewhere}


def load_manifest(path: Path) -> Manifest | None:
    return read_versioned(Manifest, path)


def read_versioned(shape: type[T], path: Path) -> T | None:
    """One of our JSON files, if it exists."""
    try:
        content = json.loads(path.read_bytes())
        newer = content["format"] > FORMAT
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(path, repr(error)) from error
    if newer:
        raise RulerError(
            f"{path} has format {content['format']}, from a newer ruler than {__version__}. Upgrade ruler."
        )
    return as_record(shape, content, path)


def add_once(entries: list[str], new: list[str]) -> None:
    entries[:] = dict.fromkeys([*entries, *new])
