"""What a suite is. Each has a folder here, and nothing outside that folder names its tasks or its bar."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

from ruler.core.checks import check_between
from ruler.core.errors import UsageError
from ruler.core.progress import Progress
from ruler.core.settings import DECLARED, DEFAULTS, Settings
from ruler.suites.family import Family, Measure, Task
from ruler.suites.task_file import read_tasks
from ruler.suites.wording import Entry


@dataclass(frozen=True)
class Bar:
    """What a length must score to pass. With neither `threshold` nor `keep`, that is left to the suite."""

    threshold: float | None = None  # a fixed average, from 0 to 100
    keep: float | None = None  # or this percentage of the model's own average at the baseline, both above chance
    baseline: int | None = None  # that length, where the user chose it

    def __post_init__(self) -> None:
        check_between("--threshold", self.threshold, 0, 100)
        check_between("--keep", self.keep, 1, 100)
        if self.threshold is not None and (self.keep or self.baseline):
            other = "--keep" if self.keep else "--baseline_length"
            raise UsageError(f"--threshold asks for a fixed bar, and {other} for a relative one. Give one of the two.")

    def check_applies(self, defaults: Iterable[Bar]) -> None:
        """Refuse a baseline that no suite, with these bars of its own, would use."""
        if self.baseline and not any(self.over(default).keep for default in defaults):
            raise UsageError("--baseline_length is for a relative bar, and the bar here is fixed. Add --keep 85.")

    def over(self, default: Bar) -> Bar:
        """This bar, with what it leaves open taken from `default`."""
        if self.threshold is not None or (self.keep is None and default.threshold is not None):
            return Bar(default.threshold if self.threshold is None else self.threshold)
        return Bar(None, self.keep or default.keep, self.baseline or default.baseline)


@dataclass(frozen=True)
class Published:
    """One model's row in a suite's leaderboard."""

    model: str
    by_maker: bool  # reported by the model's maker, not measured by the benchmark's authors
    claimed: int
    effective: int
    lower_bound: bool
    averages: dict[int, float]
    paper_averages: dict[str, float]


@dataclass(frozen=True)
class Summary:
    """A verdict, for its suite to put into words of its own."""

    effective: int | None
    is_lower_bound: bool
    at_most: int | None  # the longest length that is tested, and is under all that are shown to fail
    average: float | None  # at the effective length
    figures: Mapping[int, Mapping[Measure, float]]  # by length
    control: Sequence[float]  # its samples' scores
    args: Mapping[str, Any]  # of one of its tasks
    held: int  # the length that is shown to pass, with no shorter one that fails; or 0
    window: int | None  # as it is claimed or served
    model: str
    tasks: Sequence[str]  # that it rests on
    baseline: float | None  # the average there


@dataclass(frozen=True)
class Advice:
    """What to set, and the lines to paste for that; or why that is not yet known."""

    tokens: int | None
    sentences: Sequence[str]
    lines: Sequence[str]


@dataclass(frozen=True)
class Begun:
    """A suite's task as a folder has it, with replies or with requests that are out."""

    args: Mapping[str, Any]
    samples: int
    is_outdated: bool  # whether its replies will be checked against today's prompts
    queries: Collection[str]  # of those replies


def mean_over(lengths: Iterable[int], scores: Mapping[int, Sequence[float]]) -> float | None:
    """Of all the samples at these lengths, from 0 to 100. None if a length is missing."""
    each = [scores.get(length, ()) for length in lengths]
    return 100 * fmean(chain.from_iterable(each)) if all(each) else None


@dataclass(frozen=True, eq=False)
class Suite:
    """Tasks that are averaged together, with equal weights, and judged against one bar."""

    name: str
    description: str
    categories: Mapping[str, str]  # each one's title. No two suites share a category, so it gives a task's suite
    table: Path | None = None  # its tasks, in the shape of a task file
    families: Mapping[str, type[Family]] = field(default_factory=dict)
    wording: Mapping[str, Entry] = field(default_factory=dict)  # the entries that --wording may replace
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)  # more words for --tasks: tasks or categories
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for settings that are declared `per_suite`

    reasons: bool = False  # whether it is always set up as --reasoning asks
    bar: Bar = Bar(keep=85)
    baseline_length: int = 4096
    anchors: Sequence[str] = ()  # tasks that any healthy model passes at a short length, the best first
    fits_from: int | None = None  # a length that its samples fit in with any real tokenizer, which spares a check
    distractor_row: str | None = None  # the label of a row for the share of answers that name a distractor
    has_strict_score: bool = True  # whether its score lets an answer name distractors too
    chief_depths: Sequence[str] | None = None  # the categories whose depth table the terminal shows; None for all
    wrong_kinds: Sequence[str] = ("distractor", "partial", "empty", "cut_off", "other")  # shown even with no case
    must_match: Sequence[str] = ()  # its settings in which models may not differ, if they are to be ranked
    leaderboard_source: str | None = None
    repeats_questions: bool = False  # whether sample i asks the same at every length, so that lengths are paired

    @cached_property
    def tasks(self) -> dict[str, Task]:
        return read_tasks(self.table, self.families.__getitem__) if self.table else {}

    def tasks_for(self, settings: Settings) -> dict[str, Task]:
        """Its table's tasks, with the settings that are this suite's alone as their arguments."""
        own = {name: getattr(settings, name) for name, declared in DECLARED.items() if declared.suite == self.name}
        return read_tasks(self.table, self.families.__getitem__, None, own) if own and self.table else self.tasks

    @property
    def descriptions(self) -> Mapping[str, str]:
        return {name: task.description for name, task in self.tasks.items()}

    def tasks_from(self, settings: Settings, progress: Progress) -> list[Task]:
        """The tasks that it makes from the user's own files. They are always run together."""
        return []

    def settled(
        self, tasks: Sequence[Task], settings: Settings, begun: Begun | None, progress: Progress
    ) -> Sequence[Task]:
        """Its tasks, once it is known what the folder holds and whether they have a judge."""
        return tasks

    def headline(self, summary: Summary) -> str | None:
        """What the model does, in words that follow its name. None leaves that to the usual ones."""
        return None

    def advice(self, summary: Summary) -> Advice | None:
        return None

    def explain(self, summary: Summary) -> Iterable[str]:
        return []

    @property
    def is_published(self) -> bool:
        return any(task.lengths for task in self.tasks.values())

    @property
    def full_samples(self) -> int:
        """The samples per task that make a whole run."""
        return int(self.defaults.get("num_samples", DEFAULTS["num_samples"]))

    def settings_for(self, settings: Settings) -> Settings:
        """The settings, with this suite's defaults for those that the user did not give."""
        settings = replace(settings, reasoning=True) if self.reasons else settings
        defaults = {**self.defaults, **({"answer_prefix": "none"} if settings.reasoning else {})}
        missing = {name: value for name, value in defaults.items() if not settings.was_given(name)}
        return replace(settings, **missing) if missing else settings

    def texts(self, own: Mapping[str, str]) -> Mapping[str, str]:
        """Its wording by dotted name, given the user's own entries."""
        return own

    def leaderboard(self) -> list[Published]:
        return []

    def paper_averages(self, averages: Mapping[int, float]) -> dict[str, float] | None:
        """The means over lengths that the suite's authors quote."""
        return None

    def quoted_averages(self, tasks: Mapping[str, Mapping[int, Sequence[float]]]) -> dict[str, float]:
        """The means that model cards quote, by a label. It gets each task's scores at the lengths that are whole."""
        return {}

    def remarks(self, scores: Mapping[str, float], categories: Mapping[str, float]) -> list[str]:
        """What a reader should notice about one length's scores."""
        return []
