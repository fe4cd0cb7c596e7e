"""ruler-comparison.json: what a config file compared, and on which terms, so that `ruler compare` can do the same."""

import contextlib
import json
import os
import time
from dataclasses import asdict, dataclass, field, replace
from itertools import chain, count
from pathlib import Path

from ruler.core.checks import check_between
from ruler.core.files import write_whole
from ruler.record.disk import writing_to
from ruler.record.finding import models_under
from ruler.record.manifest import FORMAT, read_versioned
from ruler.record.reading import ModelResult, read_model
from ruler.suites.catalog import suite_named
from ruler.suites.suite import Bar

FILE_NAME = "ruler-comparison.json"
_PAGE_HEAD = b"""style-src 'unsafe-inline'">\n<title>RULER: """  # as every release has written it


@dataclass(frozen=True)
class ComparedModel:
    name: str
    folder: str  # under the result folder
    claimed: int | None
    searched_tasks: list[str]  # a search's verdict leaves out any others that the folder has
    problem: str | None  # why its job broke off
    awaits_redo: bool = False


@dataclass(frozen=True)
class Redo:
    """One that not every model has finished."""

    what: str
    begun: float  # Unix time


@dataclass(frozen=True)
class Limits:
    """The points by which a new build may drop from its baseline. With neither, there is no gate."""

    max_drop: float | None = None
    max_task_drop: float | None = None

    def __post_init__(self) -> None:
        check_between("--max_drop", self.max_drop, 0, 100)
        check_between("--max_task_drop", self.max_task_drop, 0, 100)

    @property
    def given(self) -> dict[str, float]:
        return {name: limit for name, limit in asdict(self).items() if limit is not None}


@dataclass(frozen=True)
class PairedSearch:
    """With the limits and the scores, this is all that a searched gate's verdict depends on."""

    confidence: float
    lengths: list[int]
    samples: dict[str, int]  # the most of each task
    builds: int = 1  # any one of them can fail the gate, so they share that error


@dataclass(frozen=True, kw_only=True)
class ComparisonRecord:
    format: int = FORMAT
    written: float = field(default_factory=time.time)
    models: list[ComparedModel]
    suite: str | None
    bar: Bar
    need: int | None
    baseline: str | None
    limits: Limits = field(default_factory=Limits)
    paired: PairedSearch | None = None
    paid_for: dict[str, list[str]] = field(default_factory=dict)  # the folders that each file has ever listed
    redo: Redo | None = None

    def save(self, result_dir: Path) -> None:
        with writing_to(result_dir):
            write_whole(result_dir / FILE_NAME, json.dumps(asdict(self), indent=2) + "\n")

    def results(self, result_dir: Path) -> list[ModelResult]:
        return [self._result(result_dir, model) for model in self.models]

    def others(self, result_dir: Path) -> list[ModelResult]:
        """The models in the result folder that the config file did not list."""
        listed = {result_dir / model.folder for model in self.models}
        found = models_under(result_dir)
        return [read_model(folder, lengths, result_dir) for folder, lengths in found.items() if folder not in listed]

    def lacks_folders(self, result_dir: Path) -> bool:
        """Whether some of its models have been moved or deleted since."""
        return any(not (model.problem or (result_dir / model.folder).exists()) for model in self.models)

    def is_older_than(self, result: ModelResult) -> bool:
        """Whether the model has been asked anything since."""
        replies = (reply for length in result.lengths for reply in length.log.in_force)
        return any((reply.received or 0) > self.written for reply in replies)

    def _result(self, result_dir: Path, model: ComparedModel) -> ModelResult:
        folder = result_dir / model.folder
        result = replace(read_model(folder), name=model.name, claimed=model.claimed)
        if self.is_older_than(result):
            return result
        if self.suite:
            result = result.without_others(suite_named(self.suite), model.searched_tasks)
        return replace(result, problem=model.problem, awaits_redo=model.awaits_redo and bool(result.lengths))


def place_for_page(result_dir: Path) -> Path:
    """report.html, unless somebody else's file has that name."""
    names = chain(["report.html", "ruler-report.html"], (f"ruler-report-{number}.html" for number in count(2)))
    return next(path for path in map(result_dir.joinpath, names) if not os.path.lexists(path) or _is_our_page(path))


def _is_our_page(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return not path.is_symlink() and _PAGE_HEAD in file.read(1000)
    return False


def load_comparison(result_dir: Path) -> ComparisonRecord | None:
    if not result_dir.is_dir():
        return None
    return read_versioned(ComparisonRecord, result_dir / FILE_NAME, "Delete it, and run the config file again.")
