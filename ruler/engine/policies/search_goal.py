"""What a search is to find: in which suite, among which lengths, and against which bar."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from ruler.analyse.search_plan import doubling_lengths
from ruler.core.errors import UsageError
from ruler.core.lengths import MAX_LENGTH, counterpart, nominal, short_length
from ruler.core.progress import Progress
from ruler.core.settings import Settings
from ruler.engine.policies.question import Searching
from ruler.engine.policies.search import Search
from ruler.engine.policy import Goal
from ruler.engine.target import Target
from ruler.plan.choosing import at_given_lengths, given_lengths, suites_of
from ruler.record.reading import ModelResult
from ruler.suites.catalog import chosen_suite, suite_named
from ruler.suites.family import Task
from ruler.suites.suite import Bar, Suite


@dataclass(frozen=True)
class SearchGoal(Goal):
    """Its lengths are the candidates, and the baseline. If its bar is relative, that names the baseline."""

    @classmethod
    def of(cls, target: Target, tasks: list[Task], asked: Bar, searching: Searching, progress: Progress) -> SearchGoal:
        if asked.threshold in (0, 100) or asked.keep == 100:
            raise UsageError("A search needs a --threshold between 0 and 100, or a --keep under 100.")
        suite, tasks, settings = scope_of(target, tasks, searching.need, progress)
        lengths, bins = settings.lengths, given_lengths(tasks)
        if bins and searching.resolution:
            raise UsageError(f"The suite {suite.name} has only its published lengths. Drop --resolution.")
        searching = replace(searching, bracket=None) if bins else searching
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
        policy = partial(Search, suite=suite, bar=bar, searching=searching)
        return cls(replace(settings, max_seq_length=lengths), tasks, bar, policy, suite.name)

    def result(self, model: ModelResult) -> ModelResult:
        return model.without_others(suite_named(self.suite or ""), [task.name for task in self.tasks])


def scope_of(
    target: Target, tasks: list[Task], need: int | None, progress: Progress
) -> tuple[Suite, list[Task], Settings]:
    """The suite and the tasks of any kind of search, and its settings with the candidates as their lengths."""
    settings = target.settings
    if settings.batch:
        raise UsageError(
            "A search cannot use --batch: each of its hundreds of rounds depends on the one before, and a batch "
            "may take a day. Drop --batch, or make a run with it."
        )
    if settings.shard:
        raise UsageError("A search cannot be sharded, as each round depends on the one before. Drop --shard.")
    suite, tasks = _one_suite(settings, tasks, progress)
    has_lengths, bins = settings.max_seq_length != Settings.max_seq_length, given_lengths(tasks)
    settings = at_given_lengths(settings, tasks, progress)
    lengths = settings.lengths if has_lengths else []
    if need:
        needed = _up_to_the_need(need, target.window(), bins)
        lengths = sorted([*lengths, *(each for each in needed if not counterpart(each, lengths))])
    lengths = lengths or _candidates(target.claimed or target.window(), bins)
    return suite, tasks, replace(settings, max_seq_length=lengths)


def _candidates(longest: int | None, bins: list[int]) -> list[int]:
    if longest is None:
        raise UsageError(
            "A search needs --claimed, such as 128k, or lengths in --max_seq_length, as the server gives no window."
        )
    if bins:
        return [length for length in bins if length <= nominal(longest)] or bins[:1]
    return doubling_lengths(min(longest, MAX_LENGTH))


def _up_to_the_need(need: int, window: int | None, bins: list[int]) -> list[int]:
    if bins:
        if not (enough := [length for length in bins if length >= nominal(need)]):
            raise UsageError(f"--need is past the suite's longest bin, {short_length(bins[-1])}.")
        return [length for length in bins if length <= enough[0]]
    # A window of 128,000 meets a need of 128K.
    return doubling_lengths(min(need, window) if window and nominal(window) == nominal(need) else need)


def _one_suite(settings: Settings, tasks: list[Task], progress: Progress) -> tuple[Suite, list[Task]]:
    suites = suites_of(tasks)
    suite = chosen_suite(suites, settings.suite)
    names = " and ".join(each.name for each in suites)
    if suite not in suites:
        raise UsageError(f"A search is of one suite, and --tasks names {names}. Give --suite in place of --tasks.")
    if len(suites) > 1:
        progress.note(f"A search is of one suite. Of {names}, this is of {suite.name}; --suite chooses another.")
    return suite, [task for task in tasks if task.category in suite.categories]
