"""How a second run differs from a first, sample by sample where both saw the same prompts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from ruler.analyse.intervals import Interval, Stratum, averaged, interval, joint_z
from ruler.analyse.length_card import LengthCard, stratum_of
from ruler.analyse.scorecard import Scorecard
from ruler.core.lengths import counterpart
from ruler.record.compatibility import differences, suite_changes
from ruler.record.reading import TaskResult

_NOT_A_DIFFERENCE = ("model",)
_LOOKS = 10  # a search stops where its scores look decisive, so they are held to the error of this many comparisons


@dataclass(frozen=True)
class TaskChange:
    change: float  # new minus base, in points
    strata: Sequence[Stratum]  # empty when a sample count is unknown
    paired: bool
    worse: Sequence[int] = ()
    better: Sequence[int] = ()


@dataclass(frozen=True)
class LengthChange:
    base: LengthCard
    new: LengthCard | None
    tasks: Mapping[str, TaskChange] = field(default_factory=dict)

    @property
    def missing_tasks(self) -> list[str]:
        return [name for name in self.base.result.scored if name not in self.tasks]

    @property
    def change(self) -> float | None:
        return fmean(task.change for task in self.tasks.values()) if self.tasks else None

    @property
    def is_searched(self) -> bool:
        return self.base.stopped_early or bool(self.new and self.new.stopped_early)

    @property
    def paired(self) -> bool:
        return bool(self.tasks) and all(task.paired for task in self.tasks.values())

    @property
    def strata(self) -> list[Stratum]:
        each = [task.strata for task in self.tasks.values()]
        return averaged([stratum for strata in each for stratum in strata], len(each)) if all(each) else []

    def strata_of(self, task: str | None) -> Sequence[Stratum]:
        """None stands for the average."""
        return self.tasks[task].strata if task else self.strata

    @property
    def interval(self) -> Interval | None:
        return interval(self.strata) if self.strata else None


def changes(base: Scorecard, new: Scorecard) -> list[LengthChange]:
    """One entry for each length at which the base has scores."""
    result, others = [], {card.length: card for card in new.lengths if card.result.scored}
    for card in base.lengths:
        if card.result.scored:
            match = others.get(counterpart(card.length, others) or 0)
            theirs = match.result.scored if match else {}
            tasks = {
                name: _task_change(task, theirs[name]) for name, task in card.result.scored.items() if name in theirs
            }
            result.append(LengthChange(card, match, tasks))
    return result


def looks_at(lengths: Sequence[LengthChange]) -> int:
    """How many comparisons one of these scores counts as."""
    return _LOOKS if any(change.is_searched for change in lengths) else 1


def direction(lengths: Sequence[LengthChange], task: str | None = None, among: int = 1) -> int:
    """1 if the new run is shown to be better, in a task or on average; -1 if worse; and 0 if neither.

    That is at some length with the opposite at none, or else over all the lengths. It is one `among` so many tests.
    """
    if not (each := [strata for change in lengths if (strata := change.strata_of(task))]):
        return 0
    tests = among * looks_at(lengths)
    gains = [interval(strata, joint_z(tests * len(each))) for strata in each]
    if any(gain.low > 0 for gain in gains) == any(gain.high < 0 for gain in gains):
        gains = [interval(averaged([stratum for strata in each for stratum in strata], len(each)), joint_z(tests))]
    return 1 if any(gain.low > 0 for gain in gains) else -1 if any(gain.high < 0 for gain in gains) else 0


def _task_change(base: TaskResult, new: TaskResult) -> TaskChange:
    prompts = {reply.item: reply.prompt_sha256 for reply in new.replies}
    shared = [reply for reply in base.replies if reply.item in prompts]
    if shared and all(reply.prompt_sha256 and reply.prompt_sha256 == prompts[reply.item] for reply in shared):
        later = new.scores_by_index
        deltas = {index: later[index] - score for index, score in base.scores_by_index.items() if index in later}
        stratum = Stratum.clustered(deltas, base.contexts, lowest=-1)
        worse, better = ([index for index, delta in deltas.items() if sign * delta > 0] for sign in (-1, 1))
        return TaskChange(100 * stratum.mean, [stratum], True, worse, better)
    before, after = stratum_of(base), stratum_of(new)
    strata = [replace(before, weight=-1), after] if before and after else []
    return TaskChange((new.score or 0) - (base.score or 0), strata, False)


def setup_differences(base: Scorecard, new: Scorecard) -> dict[str, tuple[str, str]]:
    """Everything but the model that differs between two runs, with both values."""
    found = {
        name: values
        for name, values in differences(base.settings, new.settings).items()
        if name not in _NOT_A_DIFFERENCE
    }
    if bool(base.settings) != bool(new.settings):
        found["settings"] = ("known", "unknown") if base.settings else ("unknown", "known")
    (first_hash, first), (second_hash, second) = _tokenizer(base), _tokenizer(new)
    if first_hash and second_hash and first_hash != second_hash:
        found["tokenizer"] = first, second
    first_tasks, second_tasks = (dict(_versions(card)) for card in (base, new))
    if set(first_tasks) != set(second_tasks):
        only = [
            ", ".join(name for name in one if name not in other)
            for one, other in ((first_tasks, second_tasks), (second_tasks, first_tasks))
        ]
        found["task set"] = tuple(f"also {names}" if names else "no others" for names in only)  # type: ignore[assignment]
    entries = ([task.result.entry for length in card.lengths for task in length.tasks.values()] for card in (base, new))
    found |= (of_suite := suite_changes(*entries))
    for name, version in () if of_suite else first_tasks.items():
        if version and second_tasks.get(name) not in (None, version):
            found[f"task {name}"] = f"version {version}", f"version {second_tasks[name]}"
    return found


def _tokenizer(card: Scorecard) -> tuple[str | None, str]:
    digest = next(filter(None, (length.result.manifest.tokenizer_sha256 for length in card.lengths)), None)
    return digest, f"{card.settings.get('tokenizer_path') or card.settings.get('model')} (sha256 {str(digest)[:10]})"


def _versions(card: Scorecard) -> list[tuple[str, Any]]:
    return [(name, task.entry.version) for length in card.lengths for name, task in length.result.scored.items()]
