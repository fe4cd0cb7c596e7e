"""One model's results in one suite: which lengths pass the bar, and the effective length."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, takewhile
from math import inf
from statistics import fmean
from typing import Any

from ruler.analyse.bar import CLEARLY_ABOVE, Level
from ruler.analyse.doubts import doubt_of
from ruler.analyse.intervals import Z_95, joint_z, samples_to_settle
from ruler.analyse.length_card import LengthCard, length_card
from ruler.analyse.sheet_verdicts import beats_chance, judged_on_a_sheet
from ruler.analyse.standing import standing_verdicts
from ruler.core.lengths import counterpart
from ruler.record.compatibility import manifest_differences
from ruler.record.reading import LengthResult, ModelResult, TaskResult
from ruler.record.search_file import SearchRecord
from ruler.suites.suite import Bar, Suite

_MIXED = "the folder's lengths were run with different settings. Report on each length's folder alone."


@dataclass(frozen=True)
class Scorecard:
    model: ModelResult
    suite: Suite
    claimed: int | None
    bar: Bar
    level: Level | None  # None when a relative bar has no baseline that is clearly above chance
    baseline: LengthCard | None
    chance: float
    lengths: Sequence[LengthCard]
    task_set: tuple[str, ...]
    search: SearchRecord | None  # while its verdict stands for some length
    # Where samples failed: the verdict with those as bad for it as can be, and as good.
    extremes: Sequence["Scorecard"] = ()
    claim_is_window: bool = False  # whether the served window stands in for a claim

    @property
    def control(self) -> TaskResult | None:
        return self.model.control_of(self.suite)

    @property
    def is_on_a_sheet(self) -> bool:
        """Whether its samples are a user's questions, which may be few. A length then passes only if that is shown."""
        return self.control is not None

    @property
    def threshold(self) -> float | None:
        return self.level.score if self.level else None

    @property
    def counted(self) -> list[LengthCard]:
        return [card for card in self.lengths if card.counted]

    @property
    def effective_length(self) -> int | None:
        """None when there is no score or no bar, a search has no verdict yet, or failures or doubts could change it."""
        if self.hangs_on_failures:
            return None
        passing = [card.length for card in self.counted if card.passes and not self.is_past_the_cliff(card)]
        if self.doubted and not passing:
            return None
        if self.is_on_a_sheet and not passing and any(card.too_close for card in self.counted[:1]):
            return None
        if self.search:
            climbed = [card for card in self.counted if not self.is_past_the_cliff(card)]
            is_open = not climbed or any(card.searched and card.searched.verdict == "open" for card in climbed)
            known = bool(passing) or (not is_open and bool(self.search.finished or self.search.fails))
        else:
            known = bool(passing) or any(card.passes is False for card in self.counted[:1])
        return max(passing, default=0) if known and self.level else None

    def is_past_the_cliff(self, card: LengthCard) -> bool:
        """Whether a search only looked at it for a dip. It went no further, so a pass there is no effective length."""
        under = (each for each in self.counted if each.length < card.length and (each.searched or self.is_on_a_sheet))
        return (self.is_on_a_sheet or bool(card.searched or card.stopped_early)) and any(
            each.passes is False for each in under
        )

    @property
    def _longest_pass(self) -> int:
        return max((card.length for card in self.counted if card.passes), default=0)

    @property
    def hangs_on_failures(self) -> bool:
        return len({each.effective_length for each in self.extremes}) > 1

    @cached_property
    def mixed(self) -> dict[str, tuple[str, str]]:
        """The settings in which its lengths differ, with two of the values."""
        return _mixed_settings([card.result for card in self.lengths])

    @property
    def doubted(self) -> list[LengthCard]:
        return [card for card in self.lengths if card.doubt]

    @property
    def is_lower_bound(self) -> bool:
        longer = [card for card in self.lengths if card.length > (self.effective_length or 0)]
        refused = any(card.searched and card.searched.verdict == "refused" for card in longer)
        return bool(self.effective_length) and not refused and not any(card.passes is False for card in longer)

    @property
    def longest_unrefuted(self) -> int | None:
        """The longest length with a score that is under all those which are shown to fail."""
        return max(
            (card.length for card in takewhile(lambda card: card.passes is not False, self.counted)), default=None
        )

    @property
    def cliff(self) -> LengthCard | None:
        return next((card for card in self.counted if card.length > self._longest_pass and card.passes is False), None)

    @property
    def dips(self) -> list[LengthCard]:
        """Lengths that fail although a longer one passes."""
        return [card for card in self.counted if card.passes is False and card.length < self._longest_pass]

    @property
    def past_dip(self) -> int:
        """The first length that passes after a dip."""
        return next(card.length for card in self.counted if card.passes and card.length > self.dips[0].length)

    @property
    def paper_averages(self) -> dict[str, float] | None:
        return self.suite.paper_averages(
            {card.length: card.average or 0 for card in self.counted if not self.is_past_the_cliff(card)}
        )

    @property
    def quoted_averages(self) -> dict[str, float]:
        tasks: dict[str, dict[int, Sequence[float]]] = {}
        for card in self.lengths:
            for name, task in card.result.scored.items():
                if len(task.scores) == task.entry.rows:
                    tasks.setdefault(name, {})[card.length] = task.scores
        return self.suite.quoted_averages(tasks)

    @property
    def has_all_tasks(self) -> bool:
        return set(self.task_set) >= set(self.suite.tasks)

    @property
    def fewest_samples(self) -> int | None:
        """Of the tasks that have more to give."""
        tasks = (
            card.tasks[name].result
            for card in self.counted
            if not (card.searched or (self.search and card.stopped_early))
            for name in self.task_set
        )
        return min(filter(None, (task.asked for task in tasks if task.asked != task.entry.rows)), default=None)

    @property
    def is_screening(self) -> bool:
        """Whether it rests on fewer tasks or samples than the suite is defined on."""
        few_samples = (self.fewest_samples or self.suite.full_samples) < self.suite.full_samples
        return bool(self.counted and self.suite.tasks) and (few_samples or not self.has_all_tasks)

    @property
    def settings(self) -> Mapping[str, Any]:
        """Those of the first length that has scores. A length that got no reply may have been tried with others."""
        lengths = sorted(self.lengths, key=lambda card: not card.result.scored)
        return next(filter(None, (card.result.manifest.settings_of(self.suite.name) for card in lengths)), {})

    @property
    def own_material(self) -> list[str]:
        """The flags that make the scores incomparable with published ones."""
        used = [card.result.manifest.settings for card in self.lengths if card.result.scored]
        return [f"--{name}" for name in ("haystack", "wording") if any(settings.get(name) for settings in used)]

    @property
    def is_comparable(self) -> bool:
        if self.suite.is_published:
            return not (self.mixed or any(card.failed for card in self.lengths))
        return bool(self.suite.leaderboard_source) and self.has_all_tasks and not (self.own_material or self.mixed)


def scorecard(
    model: ModelResult,
    suite: Suite,
    claimed: int | None,
    asked: Bar,
    only: Collection[str] | None = None,
    doubt: str | None = None,
) -> Scorecard:
    """`only` limits the averages to some of the suite's tasks. `doubt` is one that the folder itself does not show."""
    results = model.only(suite).lengths
    mixed = _mixed_settings(results)
    doubt = _MIXED if mixed else doubt
    cards = [
        replace(length_card(result, only), doubt=doubt if doubt and result.scored else doubt_of(result, suite))
        for result in results
    ]
    sets = Counter(frozenset(card.averaged_tasks) for card in cards)
    each = (card.averaged_tasks for card in cards)
    task_set = max(each, key=lambda names: (len(names), sets[frozenset(names)]), default=())
    cards = [
        replace(
            card,
            counted=bool(task_set)
            and set(card.averaged_tasks) == set(task_set)
            and not (card.is_partial or card.doubt),
        )
        for card in cards
    ]

    search, bar = model.searches.get(suite.name), asked.over(suite.bar)
    claimed = claimed or model.claimed or model.stored("claimed") or (search.claimed if search else None)
    window = None if claimed else model.stored("window")
    standing = standing_verdicts([card.result for card in cards], search) if search and only is None else {}
    if search and asked == Bar() and all(card.length in standing for card in cards if card.counted):
        asked = search.bar  # the folder is the search's alone, so its bar is the one meant
    # A search stays in force only through a length that takes part in the verdict, if there is any.
    stands = any(card.length in standing and (card.counted or not task_set) for card in cards)
    if (
        search
        and stands
        and _is_same_bar(asked.over(suite.bar), search.bar, _baseline(cards, None, suite.baseline_length))
    ):
        cards, bar = [replace(card, searched=standing.get(card.length)) for card in cards], search.bar
    else:
        search = None

    entries = {name: task.result.entry for card in cards for name, task in card.tasks.items()}
    chance = fmean(
        [entries[name].chance or (suite.tasks.get(name) or entries[name]).chance for name in task_set] or [0]
    )
    chance = (control.score or 0) if (control := model.control_of(suite)) else chance
    unjudged = Scorecard(
        model, suite, claimed or window, bar, None, None, chance, cards, task_set, search, (), bool(window)
    )
    card = _judged(unjudged)
    if not any(length.failed for length in card.counted):
        return card
    worst, best = (_judged(_assuming(score, unjudged, card.baseline, only)) for score in (0, 1))
    lengths = [
        length if low.passes == high.passes else replace(length, passes=None)
        for length, low, high in zip(card.lengths, worst.lengths, best.lengths, strict=True)
    ]
    return replace(card, lengths=lengths, extremes=(worst, best))


def _mixed_settings(results: Sequence[LengthResult]) -> dict[str, tuple[str, str]]:
    manifests = [result.manifest for result in results if result.scored and result.manifest.settings]
    return {
        name: (f"{before} at {one.length}", f"{after} at {other.length}")
        for one, other in pairwise(manifests)
        for name, (before, after) in manifest_differences(one, other).items()
    }


def _judged(card: Scorecard) -> Scorecard:
    cards, bar = card.lengths, card.bar
    level: Level | None
    if bar.keep is None:
        baseline, level, z = None, Level(bar.threshold or 0), Z_95
    else:
        baseline = _baseline(cards, bar.baseline, card.suite.baseline_length)
        level = _relative_level(baseline, bar.keep, card) if baseline else None
        z = joint_z(len(card.counted) - 1)
    if level and card.is_on_a_sheet:
        cards = judged_on_a_sheet(cards, level, baseline)
    elif level:
        cards = [replace(each, passes=True) if each is baseline else _against(each, level, z) for each in cards]
    return replace(card, level=level, baseline=baseline, lengths=cards)


def _assuming(score: float, card: Scorecard, baseline: LengthCard | None, only: Collection[str] | None) -> Scorecard:
    """With this score for every failed sample; but for the opposite at a baseline, where a high one raises the bar."""
    lengths = [
        replace(
            length_card(
                each.result.assuming(1 - score if baseline and each.length == baseline.length else score), only
            ),
            counted=each.counted,
            doubt=each.doubt,
            searched=each.searched,
        )
        for each in card.lengths
    ]
    return replace(card, lengths=lengths)


def _is_same_bar(asked: Bar, searched: Bar, usual_baseline: LengthCard | None) -> bool:
    """A relative bar that names no baseline has the usual one."""
    if asked.keep and not asked.baseline:
        return usual_baseline is not None and replace(asked, baseline=usual_baseline.length) == searched
    return asked == searched


def _baseline(cards: Sequence[LengthCard], chosen: int | None, usual: int) -> LengthCard | None:
    scored = {card.length: card for card in cards if card.average is not None}
    length = counterpart(chosen, scored) if chosen else max((each for each in scored if each <= usual), default=None)
    return scored[length] if length else None


def _relative_level(baseline: LengthCard, keep: float, card: Scorecard) -> Level | None:
    if not baseline.counted or (card.control and card.control.score is None):
        return None
    if card.suite.repeats_questions and all(baseline.scores.values()):
        known = card.control.scores_by_index if card.control else {}
        level, floor = (Level.by_question(share, baseline.scores, known) for share in (keep, 0))
    else:
        level, floor = Level.relative(keep, baseline.average or 0, card.chance, baseline.strata), Level(card.chance)
    if baseline.searched:
        return level if baseline.searched.verdict == "pass" else None
    if card.is_on_a_sheet:
        return level if beats_chance(baseline, floor) else None
    bounds = floor.bounds(floor.gap(baseline.strata, baseline.scores), Z_95) if baseline.strata else None
    return level if bounds and bounds.low > floor.score + CLEARLY_ABOVE else None


def _against(card: LengthCard, level: Level, z: float) -> LengthCard:
    if card.average is None or not card.counted:
        return card
    gap = level.gap(card.strata, card.scores)
    bounds = level.bounds(gap, z) if card.strata else None
    average = bounds.value if bounds and level.each else card.average  # over the questions that both lengths have
    if card.searched:
        verdict = {"pass": True, "fail": False}.get(card.searched.verdict)
        too_close = card.searched.verdict == "too_close"
    else:
        verdict, too_close = (
            level.is_reached_by(average),
            bounds is not None and bounds.low < level.score <= bounds.high,
        )
        if too_close and card.stopped_early:  # a search may have only glanced at it
            verdict = None
    needed = samples_to_settle(gap, abs(average - level.score), z) if too_close else None
    if any((task.entry.rows or inf) < (needed or 0) for task in card.result.tasks.values()):
        needed = None
    return replace(card, passes=verdict, too_close=too_close, samples_to_settle=needed)
