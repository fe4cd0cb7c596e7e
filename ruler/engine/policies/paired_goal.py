"""What a gate on new builds is to settle: the baseline's tasks and lengths, with as many samples as the limits need."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from ruler.analyse.drop_plan import fewest_samples, most_samples, replay
from ruler.analyse.scorecard import scorecard
from ruler.analyse.search_plan import JUST_UNDER
from ruler.core.errors import RulerError, UsageError
from ruler.core.lengths import short_length
from ruler.core.progress import Progress
from ruler.core.settings import MAX_SAMPLES, Settings
from ruler.engine.policies.paired import Baseline, Build, Orders
from ruler.engine.policies.question import Searching
from ruler.engine.policies.search_goal import SearchGoal, scope_of
from ruler.engine.target import Target
from ruler.record.comparison_file import Limits, PairedSearch
from ruler.record.layout import folder_of
from ruler.record.reading import read_model
from ruler.suites.family import Task
from ruler.suites.suite import Bar, Suite

_USUAL = 2  # times the fewest samples: equal builds seldom give quite the same answers


class Pairing:
    """It makes the baseline's goal first, and then each build's."""

    def __init__(self, limits: Limits, bar: Bar, builds: int) -> None:
        if 0 in limits.given.values():
            raise UsageError("No search can show a drop of exactly 0. Give a limit above that, such as max_drop: 1.")
        self.orders, self._limits, self._bar = Orders(), limits, bar
        self._count = builds
        self.search: PairedSearch | None = None
        self._baseline: tuple[Suite, Settings] | None = None
        self._builds: list[Settings] = []

    def baseline_goal(self, target: Target, tasks: list[Task], searching: Searching, progress: Progress) -> SearchGoal:
        suite, tasks, settings = scope_of(target, tasks, searching.need, progress)
        tasks = [task for task in tasks if task.is_measured]
        if not settings.was_given("num_samples"):
            needed = most_samples(self._limits, len(tasks), searching.confidence)
            settings = replace(settings, num_samples=min(MAX_SAMPLES, max(needed, suite.full_samples)))
        plan, window = target.plan(settings, tasks)[0], target.window() or math.inf
        size = (lambda length: JUST_UNDER * length) if plan.takes_samples_whole else plan.window_needed
        if not (lengths := [length for length in settings.lengths if size(length) <= window]):
            raise UsageError(f"Its window of {window:,} tokens holds none of the lengths. List shorter ones.")
        if past := [short_length(length) for length in settings.lengths if length not in lengths]:
            progress.warn(f"The gate leaves out {', '.join(past)}, as the baseline's window is {window:,} tokens.")
        settings = replace(settings, max_seq_length=lengths)
        self.search = PairedSearch(searching.confidence, lengths, dict(plan.samples), self._count)
        self._baseline = suite, settings
        policy = partial(Baseline, suite=suite.name, orders=self.orders, outlook=lambda: self._outlook(self._builds))
        return SearchGoal(settings, tasks, self._bar, policy, suite.name)

    def build_goal(self, target: Target, tasks: list[Task], progress: Progress) -> SearchGoal:
        if not (self._baseline and self.search):
            raise RulerError("It was not asked, as the baseline failed its check.")
        suite, usual = self._baseline
        settings = replace(target.settings, max_seq_length=usual.lengths, num_samples=usual.num_samples)
        tasks = [task for task in tasks if task.is_measured and task.category in suite.categories]
        if settings.batch or dict(target.plan(settings, tasks)[0].samples) != self.search.samples:
            raise UsageError("A gate needs the baseline's tasks, and no batch. Give the tasks at the top of the file.")
        self._builds.append(settings)
        outlook = partial(self._outlook, [settings])
        policy = partial(
            Build, suite=suite.name, orders=self.orders, outlook=outlook, limits=self._limits, search=self.search
        )
        return SearchGoal(settings, tasks, self._bar, policy, suite.name)

    def needs(self) -> list[str]:
        """What each limit takes, in words."""
        if not self.search:
            return []
        lines, most = [], min(self.search.samples.values())
        for name, fewest in self._fewest().items():
            lines.append(
                f"{name} {self._limits.given[name]:g} needs about {fewest:,} of each task's samples at each length "
                "if the builds give the same answers, and more if they differ."
            )
        if max(self._fewest().values()) > most:
            return [*lines, f"With only {most:,} samples in a task, the gate can fail but is unlikely to pass."]
        return [*lines, f"The search takes up to {max(self.search.samples.values()):,}, only where they are needed."]

    def _fewest(self) -> dict[str, int]:
        assert self.search
        tasks = {"max_drop": len(self.search.samples), "max_task_drop": 1}
        each = self._limits.given.items()
        return {name: math.ceil(fewest_samples(limit, self.search.confidence) / tasks[name]) for name, limit in each}

    def _outlook(self, builds: list[Settings]) -> Mapping[int, int]:
        """For the lengths that the saved scores leave open. One that has taken more than usual takes as many again."""
        assert self._baseline and self.search
        (suite, baseline), usual = self._baseline, _USUAL * max(self._fewest().values())
        if any(baseline.redo or build.redo for build in builds):
            return dict.fromkeys(self.search.lengths, usual)
        base, *cards = (scorecard(read_model(folder_of(each)), suite, None, suite.bar) for each in (baseline, *builds))
        outlook: dict[int, int] = {}
        for card in cards:
            plan = replay(self._limits, self.search, base, card)
            if step := plan.next_round():
                outlook = {length: usual for length in self.search.lengths if length >= step[0]} | outlook
                outlook[step[0]] = max(outlook[step[0]], *(2 * indexes.stop for indexes in step[1].values()))
        return dict(sorted(outlook.items()))
