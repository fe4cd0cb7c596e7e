"""What a search is to find: in which suite, among which lengths, and against which bar."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import astuple, dataclass, fields, replace
from statistics import fmean
from typing import Any

from ruler.analyse.bracket import MORE_SAMPLES, STEP, most_samples
from ruler.analyse.search_plan import (
    ControlledSearchPlan,
    MostSamples,
    RelativeSearchPlan,
    SearchPlan,
    doubling_lengths,
    finer_lengths,
)
from ruler.core.checks import check_between
from ruler.core.errors import UsageError
from ruler.core.lengths import MAX_LENGTH, counterpart, nominal, short_length
from ruler.core.progress import Progress
from ruler.core.settings import MAX_SAMPLES, Settings
from ruler.jobs.target import Target
from ruler.plan.plan import Plan, bins_of, in_bins, suites_of
from ruler.suites.catalog import chosen_suite
from ruler.suites.family import Task
from ruler.suites.suite import Bar, Suite


@dataclass(frozen=True)
class Searching:
    confidence: float = 0.95
    resolution: int | None = None
    bracket: float | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Searching:
        return cls(**{each.name: options[each.name] for each in fields(cls) if options.get(each.name) is not None})

    def __post_init__(self) -> None:
        if not 0.5 <= self.confidence <= 0.999999:
            raise UsageError(f"--confidence must be from 0.5 to 0.999999, such as 0.95, not {self.confidence}.")
        check_between("--bracket", self.bracket, round(STEP, 2) + 0.01, 1000)
        if self.bracket and self.resolution:
            raise UsageError("--bracket and --resolution both say how narrow the answer must be. Give one of the two.")


@dataclass(frozen=True)
class Goal:
    settings: Settings  # its lengths are the candidates, and the baseline
    suite: Suite
    tasks: list[Task]
    bar: Bar  # if it is relative, it names its baseline
    claimed: int | None
    searching: Searching
    usual_samples: int | None  # those of a full run, where short lengths may take more
    chose_lengths: bool  # whether the candidates follow from the served window, and from no flag

    @classmethod
    def of(
        cls,
        target: Target,
        tasks: list[Task],
        asked: Bar,
        searching: Searching,
        progress: Progress,
    ) -> Goal:
        settings, claimed = target.settings, target.known.claimed
        if asked.threshold in (0, 100) or asked.keep == 100:
            raise UsageError("A search needs a --threshold between 0 and 100, or a --keep under 100.")
        if settings.batch:
            raise UsageError(
                "A search cannot use --batch: each of its hundreds of rounds depends on the one before, and a batch "
                "may take a day. Drop --batch, or make a run with it."
            )
        if settings.shard:
            raise UsageError("A search cannot be sharded, as each round depends on the one before. Drop --shard.")
        suite, tasks = _one_suite(settings, tasks, progress)
        has_lengths, bins = settings.max_seq_length != Settings.max_seq_length, bins_of(tasks)
        settings, chose_lengths = in_bins(settings, tasks, progress), not (has_lengths or claimed)
        lengths = settings.lengths if has_lengths else _candidates(claimed or target.window(), bins, searching)
        if bins and searching.resolution:
            raise UsageError(f"The suite {suite.name} has only its published lengths. Drop --resolution.")
        asked.check_applies([suite.bar])
        bar = asked.over(suite.bar)
        if bar.keep:
            # The usual baseline gives way when every candidate is shorter, as the model may not take it.
            wanted = bar.baseline or min(suite.baseline_length, lengths[-1])
            baseline = counterpart(wanted, bins or lengths) or (min(bins) if bins and not bar.baseline else wanted)
            if bins and baseline not in bins:
                raise UsageError(f"--baseline_length must name a bin: {', '.join(map(short_length, bins))}.")
            bar, lengths = replace(bar, baseline=baseline), [baseline, *(each for each in lengths if each > baseline)]
            if len(lengths) == 1:
                progress.warn(
                    f"No candidate is longer than the baseline, {baseline}, so only that is measured. "
                    "Give longer candidates, or a shorter --baseline_length."
                )
        usual = suite.full_samples if searching.bracket and not (bins or settings.was_given("num_samples")) else None
        settings = replace(settings, num_samples=MORE_SAMPLES * usual) if usual else settings
        return cls(
            replace(settings, max_seq_length=lengths), suite, tasks, bar, claimed, searching, usual, chose_lengths
        )

    def most_samples(self, plan: Plan, length: int) -> dict[str, int]:
        most = (
            most_samples(self.usual_samples, length, self.settings.lengths[-1]) if self.usual_samples else MAX_SAMPLES
        )
        return {name: min(most, plan.samples_at(name, length)) for name in plan.measured}

    @property
    def matrix_lengths(self) -> list[int]:
        """Those of the full run that the search stands in for."""
        lengths = self.settings.lengths
        between = set(finer_lengths(lengths[-1])).difference(doubling_lengths(lengths[-1]))
        return [length for length in lengths if not (self.searching.bracket and length in between)]

    def search_plan(self, plan: Plan, samples: MostSamples, control: Mapping[int, float | None]) -> SearchPlan:
        """`control` will hold the control's scores by the first round."""
        bar, lengths, how = self.bar, self.settings.lengths, astuple(self.searching)
        if not (bar.keep and bar.baseline):
            return SearchPlan(lengths, samples, bar.threshold or 0, *how)
        if plan.controls:
            return ControlledSearchPlan(lengths, samples, bar.baseline, bar.keep, control, *how)
        chance = fmean(task.chance for task in self.tasks)
        return RelativeSearchPlan(lengths, samples, bar.baseline, bar.keep, chance, *how)


def _candidates(longest: int | None, bins: list[int], searching: Searching) -> list[int]:
    if longest is None:
        raise UsageError(
            "A search needs --claimed, such as 128k, or lengths in --max_seq_length, as the server gives no window."
        )
    if bins:
        return [length for length in bins if length <= nominal(longest)] or bins[:1]
    return (finer_lengths if searching.bracket else doubling_lengths)(min(longest, MAX_LENGTH))


def _one_suite(settings: Settings, tasks: list[Task], progress: Progress) -> tuple[Suite, list[Task]]:
    suites = suites_of(tasks)
    suite = chosen_suite(suites, settings.suite)
    names = " and ".join(each.name for each in suites)
    if suite not in suites:
        raise UsageError(f"A search is of one suite, and --tasks names {names}. Give --suite in place of --tasks.")
    if len(suites) > 1:
        progress.note(f"A search is of one suite. Of {names}, this is of {suite.name}; --suite chooses another.")
    return suite, [task for task in tasks if task.category in suite.categories]
