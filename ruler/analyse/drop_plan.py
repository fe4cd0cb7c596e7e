"""Chooses the samples that show whether a new build has dropped from its baseline, and says what is certain so far.

Both answer the same samples. Each limit, at each length, gets the sequential test on the difference of the two scores,
rescaled to lie between 0 and 1. The gate passes only if all of them pass, so each pass may use the whole error. It
fails if any one fails, so the fails share it.
"""

import math
from collections.abc import Callable, Mapping

from ruler.analyse.intervals import z_for
from ruler.analyse.length_card import LengthCard
from ruler.analyse.scorecard import Scorecard
from ruler.analyse.search_plan import Scores, assuming
from ruler.analyse.sequential import LengthTest, Round
from ruler.record.comparison_file import Limits, PairedSearch

# These change only how soon a verdict comes.
_USUAL_SPREAD = 0.1  # of a rescaled difference
_GAIN = 0.6  # of evidence per sample, for each unit of the limit, when two builds give the same answers
_UNRELATED = 0.25  # the variance of a difference, if the builds' answers have nothing in common
_UNRELATED_IN_A_TASK = 0.5  # the same in a task where they are right by half


def fewest_samples(limit: float, confidence: float) -> int:
    """About as many as a limit needs to pass, if the builds give the same answers."""
    return math.ceil(math.log(1.2 / (1 - confidence)) / (_GAIN * limit / 100))


def most_samples(limits: Limits, tasks: int, confidence: float) -> int:
    """Of each task: enough for an equal build to pass, even if its answers differ as much as they can."""
    z = z_for((1 - confidence) / 7) + z_for(0.01)
    variances = [(limits.max_drop, _UNRELATED / tasks), (limits.max_task_drop, _UNRELATED_IN_A_TASK)]
    return 100 * math.ceil(max(variance * (100 * z / limit) ** 2 for limit, variance in variances if limit) / 100)


class DropPlan:
    """It takes the lengths from the shortest up, as a drop is cheapest to show there."""

    def __init__(self, limits: Limits, search: PairedSearch, most_at: Callable[[int], Mapping[str, int]]) -> None:
        self.limits, self.search, self._most_at = limits, search, most_at
        self.tests: dict[int, dict[str | None, LengthTest]] = {}  # by length and task. None is for the average

    @property
    def has_failed(self) -> bool:
        return any(test.verdict == "fail" for tests in self.tests.values() for test in tests.values())

    def next_round(self) -> tuple[int, Round] | None:
        """A length, and the samples that its open tests want. None when the search is over."""
        if self.has_failed:
            return None
        for length in self.search.lengths:
            if length not in self.tests:
                self.tests[length] = self._new_tests(self._most_at(length))
            wanted: Round = {}
            for test in self._open_tests(length):
                for task, own in test.next_round().items():
                    others = wanted.get(task, own)
                    wanted[task] = range(min(own.start, others.start), max(own.stop, others.stop))
            if wanted:
                return length, wanted
        return None

    def record(self, length: int, wanted: Round, base: Scores, new: Scores) -> None:
        """Take in both builds' scores of the round that `next_round` gave."""

        def differences(taken: Round, failed: float) -> dict[str, list[float]]:
            before, after = assuming(1 - failed, base), assuming(failed, new)
            places = {task: [index - wanted[task].start for index in indexes] for task, indexes in taken.items()}
            return {task: [(after[task][at] - before[task][at] + 1) / 2 for at in own] for task, own in places.items()}

        for test in self._open_tests(length):
            taken = test.next_round()
            test.record(differences(taken, 0), differences(taken, 1))

    def taken(self) -> dict[int, dict[str, int]]:
        """How many samples of each task the rounds have used so far, by length."""
        return {
            length: {task: max(test.counts.get(task, 0) for test in tests.values()) for task in self.search.samples}
            for length, tests in self.tests.items()
            if any(test.samples for test in tests.values())
        }

    def _open_tests(self, length: int) -> list[LengthTest]:
        return [test for test in self.tests[length].values() if not test.verdict]

    def _new_tests(self, most: Mapping[str, int]) -> dict[str | None, LengthTest]:
        error, average, each = 1 - self.search.confidence, self.limits.max_drop, self.limits.max_task_drop
        false_fail = error / self.search.builds / len(self.search.lengths) / (1 if None in (average, each) else 2)

        def test(counts: Mapping[str, int], limit: float, share: float) -> LengthTest:
            return LengthTest(counts, 50 - limit / 2, error, share * false_fail, guess=0.5, spread=_USUAL_SPREAD)

        tests: dict[str | None, LengthTest] = {} if average is None else {None: test(most, average, 1)}
        if each is not None:
            tests |= {task: test({task: count}, each, 1 / len(most)) for task, count in most.items()}
        return tests


def replay(limits: Limits, search: PairedSearch, base: Scorecard, new: Scorecard) -> DropPlan:
    """The plan, as far as the saved scores take it. So its verdict needs no file, and is never stale."""
    cards = [{each.length: each for each in card.lengths} for card in (base, new)]
    scores = [{length: _saved_scores(each) for length, each in own.items()} for own in cards]

    def most_at(length: int) -> dict[str, int]:
        tasks = cards[1][length].result.tasks if length in cards[1] else {}
        rows = {name: task.entry.rows for name, task in tasks.items()}
        return {name: min(count, rows.get(name) or count) for name, count in search.samples.items()}

    plan = DropPlan(limits, search, most_at)
    while step := plan.next_round():
        length, wanted = step
        saved = [own.get(length, {}) for own in scores]
        if not all(index in own.get(task, ()) for own in saved for task in wanted for index in wanted[task]):
            break
        before, after = ({task: [own[task][index] for index in wanted[task]] for task in wanted} for own in saved)
        plan.record(length, wanted, before, after)
    return plan


def _saved_scores(card: LengthCard) -> dict[str, dict[int, float | None]]:
    return {name: {**task.scores_by_index, **dict.fromkeys(task.failed)} for name, task in card.result.scored.items()}
