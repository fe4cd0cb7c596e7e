"""manifest.json: what a length's folder holds, and all that is needed to repeat or cite the run."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, StrictInt
from typing_extensions import TypedDict

from ruler.core.checks import RESTORE, as_record, damaged
from ruler.core.errors import RulerError
from ruler.core.files import write_whole
from ruler.core.records import Count, Item
from ruler.core.settings import DECLARED, MAX_SAMPLES, MOST_QUESTIONS, check_recorded
from ruler.cost.prices import Price
from ruler.plan.source import Scale
from ruler.plan.tokenizer_choice import TokenizerChoice
from ruler.suites.catalog import GIVEN, SUITES, built_in_scorers, suite_of
from ruler.suites.family import Task
from ruler.suites.task_file import scorer_of
from ruler.version import __version__

FORMAT = 2
T = TypeVar("T")
Pair = Annotated[list[Annotated[str, Field(min_length=1)]], Field(min_length=2, max_length=2)]
GivenUp = Literal["refused", "not_testable", "capped"]
_MOST_SAMPLES = 10 * MAX_SAMPLES  # another harness may have run more than we do


def timestamp() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


class SummaryOnly(TypedDict):
    score: float | None
    nulls: int | None
    scores: list[float] | None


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
    summary_only: SummaryOnly | None = None  # where another harness left no replies
    calibration: dict[str, float] | None = None
    achieved_length: dict[str, int | float] | None = None
    scorer: str | None = None  # the name and version of the scorer that gave the log's scores
    judge: str | None = None  # the name of the one that grades what that scorer's rules leave open
    outdated: bool = False  # its prompts are an earlier release's, and some may be built otherwise now
    chance: float = 0.0
    excused: list[StrictInt] = field(default_factory=list)  # samples that keep failing, which --allow_failures let pass
    opens_reasoning: bool = False  # whether the chat template starts the reply inside the reasoning
    thinking_off_tokens: int = 0  # how many more prompt tokens that template gives with thinking off
    continues_turn: bool = False  # whether the answer prefix is rendered as part of a turn
    # Until a prompt is built again and found the same: how its prompts may differ from today's, and what follows.
    unverified: str | None = None
    caution: str | None = None
    doubt: str | None = None  # what shows that its scores are not the model's own, and the fix
    is_control: bool = False  # asked with no context, and in no average
    questions: Annotated[StrictInt, Field(ge=1, le=MOST_QUESTIONS)] = 1  # the requests that each sample takes
    repeats: Annotated[StrictInt, Field(ge=1)] = 1  # the contexts that those are spread over
    rows: Count | None = None  # in this bin, where the samples are published rows
    rows_sha256: str | None = None
    too_long: list[StrictInt] = field(default_factory=list)  # those of them that do not fit the model's window

    def __post_init__(self) -> None:
        counts = self.requested, self.finished, self.exported, self.generated
        if not all(0 <= count <= _MOST_SAMPLES for count in counts):
            raise ValueError("a count of samples is out of range")
        if not all(
            name in ("expected", "most") and 0 < ratio < 1000 for name, ratio in (self.calibration or {}).items()
        ):
            raise ValueError("calibration must hold the ratios expected and most")

    @classmethod
    def of(cls, task: Task) -> TaskEntry:
        metric = task.scorer.name if task.scorer in built_in_scorers().values() else "own"
        metric = metric if task.scorer.label == scorer_of(task.family).label else GIVEN
        entry = cls(task.category, metric, task.family_name, dict(task.args), task.answer_tokens, task.version)
        return dataclasses.replace(entry, is_control=not task.is_measured)

    @property
    def left_out(self) -> set[int]:
        """The samples that a score may do without."""
        return {*self.excused, *self.too_long}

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
    given_up_as: GivenUp | None = None
    claimed: Count | None = None
    window: Count | None = None  # as the server, or else the library of prices, gives it
    price: Price | None = None
    found: dict[str, str] = field(default_factory=dict)  # what no flag gave, and how it was found
    tokenizer: TokenizerChoice | None = None
    adaptations: list[str] = field(default_factory=list)
    count_warnings: dict[str, str] = field(default_factory=dict)  # on the server's counts of tokens, by kind
    remarks: list[str] = field(default_factory=list)
    listed_models: list[str] = field(default_factory=list)  # what the server's list of models said it had loaded
    reasoning_markers: Pair | None = None  # the user's
    declared_markers: list[Pair] = field(default_factory=list)  # the tokenizer's, or its template's
    reasoning_suites: list[str] = field(default_factory=list)  # those that are set up for a model that reasons
    # By suite: whether a request with a generous reply limit got an answer where the usual limit did not.
    room_helped: dict[str, bool] = field(default_factory=dict)
    # By suite and judge: why that failed its test, or nothing if it passed.
    judge_tests: dict[str, dict[str, str]] = field(default_factory=dict)
    end_token: str | None = None  # the tokenizer's
    resets_penalties: bool = False  # whether requests set neutral ones, at a server that takes them
    answer_rules: str | None = None  # those by which the log's answers were found
    redo_ended: float = 0.0  # the Unix time at which a search finished, and with it any redo that it had begun
    score_files: dict[str, str] = field(default_factory=dict)  # the hashes of those that we wrote

    def __post_init__(self) -> None:
        if self.shard is not None and not (len(self.shard) == 2 and 0 <= self.shard[0] < self.shard[1]):
            raise ValueError("shard must be [I, N], with I under N")
        for values in (self.settings, self.options, *self.suites.values()):
            check_recorded(values)

    def save(self, path: Path) -> None:
        self.updated, self.ruler_version = timestamp(), __version__
        write_whole(path, self.as_json())

    def as_json(self) -> str:
        content = dataclasses.asdict(self) | {"warnings": list(self.count_warnings.values())}
        return json.dumps(content, indent=2) + "\n"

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

    @property
    def margin(self) -> float:
        return float(self.settings.get("margin") or 0)

    def scale(self, name: str) -> Scale:
        return Scale.of(self.tasks[name].calibration, self.margin)

    def request(self, name: str, count: int, stopped_early: bool = False) -> None:
        """Ask for a task's first `count` samples. If it has finished more, its score stays the one that it has."""
        entry = self.tasks[name]
        entry.requested, entry.stopped_early = count, entry.stopped_early if count < entry.finished else stopped_early

    def indexes(self, count: int) -> range:
        """This folder's share of the first `count` samples."""
        return range(self.shard[0], count, self.shard[1]) if self.shard else range(count)

    def items(self, name: str, count: int) -> list[Item]:
        """The requests that those samples take."""
        return list(_items(self.indexes(count), self.tasks[name].questions))

    @property
    def generated_here(self) -> dict[str, TaskEntry]:
        """The tasks whose prompts we build. The others go on from the data file of the harness that began them."""
        return {name: entry for name, entry in self.tasks.items() if not entry.made_elsewhere}


def latest_price(manifests: Iterable[Manifest]) -> Price | None:
    return max(filter(None, (each.price for each in manifests)), key=lambda price: price.stated, default=None)


def latest(manifests: Iterable[Manifest], name: Literal["claimed", "window"]) -> int | None:
    values = (getattr(each, name) for each in sorted(manifests, key=lambda each: each.updated, reverse=True))
    return next(filter(None, values), None)


def read_versioned(shape: type[T], path: Path, fix: str = RESTORE) -> T | None:
    """One of our JSON files, if it exists."""
    try:
        content = json.loads(path.read_bytes())
        newer = content["format"] > FORMAT
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(path, f"format, or the JSON itself: {error!r:.100}", fix) from error
    if newer:
        raise RulerError(
            f"{path} has format {content['format']}, from a newer ruler than {__version__}. Upgrade ruler."
        )
    return as_record(shape, content, path, fix)


def add_once(entries: list[str], new: list[str]) -> None:
    entries[:] = dict.fromkeys([*entries, *new])


@lru_cache(maxsize=8)  # most tasks have the same, and each is listed whenever any is scored
def _items(indexes: range, questions: int) -> tuple[Item, ...]:
    return tuple(Item(index, question) for index in indexes for question in range(questions))
