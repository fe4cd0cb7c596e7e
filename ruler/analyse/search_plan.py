"""Chooses which length to sample next, shares the error among the lengths, and says what is certain so far.

The shortest open length is next, so that a model is said to hold a length only if each one up to it was checked. If
length j is the first that is truly under the bar, a wrong answer takes a false fail before j, or a false pass at j.
Those chances are set to add up to the error, for every j. That holds whether or not scores fall with length.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

from ruler.analyse.bar import CLEARLY_ABOVE
from ruler.analyse.intervals import z_for
from ruler.analyse.sequential import LengthTest
from ruler.core.lengths import doubling

Scores = Mapping[str, Sequence[float | None]]  # of one round, by task. None is a sample that kept failing

MostSamples = Mapping[str, int] | Callable[[int], Mapping[str, int]]  # of each task, at any length or at a given one
_NARROWING_SHARE = 0.25  # of the error, when a resolution is asked for
_SPARE_SHARE = 0.04  # for verdicts above a length that has not passed, which breaks the chain
_GLANCE = 26  # samples past a length that fails, after which one that is under the bar is left
_FAR = 70  # points, for one sample: about two standard deviations. A length that far under is left sooner
JUST_UNDER = 0.9
_SHORTEST = 4096
_CONTRARY_Z = z_for(0.005)


def doubling_lengths(claimed: int) -> list[int]:
    return doubling(_SHORTEST, claimed)


@dataclass(frozen=True)
class Precision:
    """How exact the answer must be."""

    confidence: float = 0.95
    tolerance: float = 0  # in points
    resolution: int | None = None
    bracket: float | None = None
    looks_for_dip: bool = True

    def step_between(self, low: int, high: int) -> int | None:
        """The step that a cliff between these lengths is narrowed to, or None if it is narrow enough."""
        if self.bracket and high > self.bracket * low:
            return int(2 ** math.floor(math.log2(max(1, low * (self.bracket - 1)))))
        return self.resolution if self.resolution and high - low > self.resolution else None

    def bisections(self, low: int, high: int) -> int:
        step = self.step_between(low, high)
        return math.ceil(math.log2(math.ceil((high - low) / step) + 1)) if step else 0


def assuming(failed: float, scores: Scores) -> dict[str, list[float]]:
    return {task: [failed if score is None else score for score in values] for task, values in scores.items()}


class SearchPlan:
    """For a fixed bar."""

    baseline: int | None = None  # of a relative bar. It is tested first

    def __init__(
        self, candidates: Sequence[int], most_samples: MostSamples, threshold: float, precision: Precision
    ) -> None:
        self._most, self._threshold, self.precision = most_samples, threshold, precision
        candidates = [length for length in candidates if length > (self.baseline or 0)]
        pairs = pairwise(filter(None, [self.baseline, *candidates]))
        steps = max((precision.bisections(*pair) for pair in pairs), default=0)
        # While verdicts are right, bisection takes one known path, so only its steps need a share of the error.
        self._narrowing_error = (1 - precision.confidence) * _NARROWING_SHARE / steps if steps else 0.0
        self._error = 1 - precision.confidence - self._narrowing_error * steps
        # Certainty costs more at long lengths, so they get more of the error. Few models reach the longest.
        weights = {length: min(length, max(candidates[:-1], default=length)) for length in candidates}
        self._shares = {length: weight / sum(weights.values()) for length, weight in weights.items()}
        self.tests: dict[int, LengthTest] = {}
        self.refused: set[int] = set()
        self.past_the_cliff: int | None = None  # the length that shows whether the one which fails is a dip
        self._looks_for_dip = precision.looks_for_dip

    @property
    def passes(self) -> int:
        """The longest length that is known to pass, with none under it that is known not to; or 0."""
        return max((length for length in self._with("pass") if length < self._first_failure), default=0)

    @property
    def fails(self) -> int | None:
        """The shortest that is known not to."""
        if self.baseline and not self.passes:  # there is no bar to fail
            return None
        return min([*self.refused, *self._with("fail")], default=None)

    @property
    def _first_failure(self) -> float:
        return min([math.inf, *self.refused, *self._with("fail")])

    def _with(self, verdict: str) -> list[int]:
        return [length for length, test in self.tests.items() if test.verdict == verdict]

    def is_strict(self, length: int) -> bool:
        """Whether its verdict holds with no tolerance. A pass owes its share of the error to the passes under it."""
        test = self.tests[length]
        under = [self.tests[each] for each in self._with("pass") if each < length and test.verdict == "pass"]
        return all(each.is_strict for each in (test, *under))

    def next_length(self) -> int | None:
        """None when the search is over."""
        if self.baseline and (verdict := self.tests[self.baseline].verdict) != "pass":
            return None if verdict else self.baseline
        between = [each for each in sorted({*self._shares, *self.tests}) if self.passes < each < self._first_failure]
        length = next((each for each in between if not (each in self.tests and self.tests[each].verdict)), None)
        if length and length not in self.tests:
            self.tests[length] = self._candidate_test(length)
        return (length if between else self._narrow()) or self._look_past_the_cliff()

    def _look_past_the_cliff(self) -> int | None:
        """The next candidate is sampled for as long as it looks like passing. The answer does not rest on it."""
        failed = min((length for length in self._with("fail") if length in self._shares), default=math.inf)
        longer = (each for each in self._shares if failed < each < min(self.refused, default=math.inf))
        if not (self._looks_for_dip and (length := min(longer, default=None))):
            return None
        if length not in self.tests:
            self.past_the_cliff, self.tests[length] = length, self._candidate_test(length)
        test = self.tests[length]
        is_hopeless = test.samples and test.gap < (0 if test.samples >= _GLANCE else -_FAR / math.sqrt(test.samples))
        return None if test.verdict or is_hopeless else length

    def stop_looking(self) -> None:
        self._looks_for_dip = False

    def lengths_for(self, length: int) -> list[int]:
        """The lengths at which a round of this length's test takes its samples."""
        return sorted({self.baseline or length, length})

    def record(self, length: int, scores: Mapping[int, Scores]) -> None:
        self.tests[length].record(assuming(0, scores[length]), assuming(1, scores[length]))

    def taken(self) -> dict[int, dict[str, int]]:
        """How many samples of each task the rounds have used so far, by length."""
        taken: dict[int, dict[str, int]] = {}
        for tested, test in self.tests.items():
            for length in self.lengths_for(tested) if test.samples else ():
                before = taken.get(length, {})
                taken[length] = {task: max(count, before.get(task, 0)) for task, count in test.counts.items()}
        return taken

    def refuse(self, length: int, longest_fitting: int | None) -> None:
        """The server does not take this length. If it takes nearly as much, that is tested in its place."""
        self.refused.add(length)
        fitting = longest_fitting or 0
        if (
            length in self._shares
            and max(self.passes, JUST_UNDER * length) < fitting < length
            and fitting not in self._shares
        ):
            self._shares[fitting] = self._shares.pop(length)

    def leave_untested(self, length: int, longest_testable: int | None) -> None:
        """The reply limit does not fit beside this length, which says nothing of the model. The climb ends there."""
        share = self._shares.get(length, 0)
        self._shares = {other: each for other, each in self._shares.items() if other < length}
        self.tests.pop(length, None)
        if longest_testable and JUST_UNDER * longest_testable > max([length / 4, *self._shares]):
            self._shares[longest_testable] = share

    def contrary_evidence(self) -> list[tuple[int, int]]:
        """Pairs of lengths of which the longer clearly scores higher."""
        tests = {length: test for length, test in sorted(self.tests.items()) if length != self.baseline}
        bounds = {length: test.interval(_CONTRARY_Z) for length, test in tests.items() if test.samples}
        return [
            (shorter, longer)
            for shorter, longer in combinations(bounds, 2)
            if bounds[longer].low > bounds[shorter].high
        ]

    def _most_at(self, length: int) -> dict[str, int]:
        each = [self._most(at) if callable(self._most) else self._most for at in self.lengths_for(length)]
        return {task: min(counts[task] for counts in each) for task in each[0]}

    def _candidate_test(self, length: int) -> LengthTest:
        shorter = [other for other in sorted(self._shares) if other < length]
        main, spare = self._error * (1 - _SPARE_SHARE), self._error * _SPARE_SHARE * self._shares[length]
        if not set(shorter) <= set(self._with("pass")):
            return self._new_test(self._most_at(length), spare, spare)
        false_pass = main * (1 - sum(self._shares[other] for other in shorter))
        return self._new_test(self._most_at(length), false_pass, main * self._shares[length])

    def _new_test(self, most: Mapping[str, int], false_pass: float, false_fail: float) -> LengthTest:
        return LengthTest(most, self._threshold, false_pass, false_fail, tolerance=self.precision.tolerance)

    def _narrow(self) -> int | None:
        low, high = self.passes, self.fails
        if not (low and high and self._narrowing_error and (step := self.precision.step_between(low, high))):
            return None
        grid = range((low // step + 1) * step, high, step)
        middle = grid[(len(grid) - 1) // 2]
        most = self._most_at(middle)
        share = min(1, self._tokens_saved() / (middle * sum(most.values())))
        most = {task: int(share * count) for task, count in most.items()}
        if min(most.values()) < 1:
            return None
        self.tests[middle] = self._new_test(most, self._narrowing_error, self._narrowing_error)
        return middle

    def _tokens_saved(self) -> int:
        """Against a full run of the candidates that are sure to be sampled. Narrowing may spend no more."""
        tests = {length: test for length, test in self.tests.items() if length != self.baseline}
        begun = [length for length in self._shares if length in tests and length not in self.refused]
        full = sum(length * sum(self._most_at(length).values()) for length in begun)
        return full - sum(length * test.samples for length, test in tests.items())


class RelativeSearchPlan(SearchPlan):
    """For a relative bar. It first shows that the baseline is above chance, and then climbs from there.

    A round takes the same samples at the tested length and at the baseline. With scores x and b, and a share k to keep,
    the length passes if the mean of x - kb is at least (1 - k) times chance. So the fixed bar's test is applied to
    x - kb, rescaled to lie between 0 and 1, and the baseline's own error counts however the two are correlated.
    """

    baseline: int

    def __init__(
        self,
        candidates: Sequence[int],
        most_samples: MostSamples,
        baseline: int,
        keep: float,
        chance: float,
        precision: Precision,
    ) -> None:
        self.baseline, self._keep, self._scale = baseline, keep / 100, 1 + keep / 100
        super().__init__(candidates, most_samples, 100 * self._rescaled(chance / 100, chance / 100), precision)
        # This test needs no share of the error: where it can pass wrongly, no later verdict could be right.
        error = 1 - precision.confidence
        self.tests[baseline] = LengthTest(self._most_at(baseline), chance + CLEARLY_ABOVE, error, error)

    def record(self, length: int, scores: Mapping[int, Scores]) -> None:
        def paired(failed: float) -> dict[str, list[float]]:
            own, base = assuming(failed, scores[length]), assuming(1 - failed, scores[self.baseline])
            return {task: list(map(self._rescaled, own[task], base[task])) for task in own}

        if length == self.baseline:
            super().record(length, scores)
        else:
            self.tests[length].record(paired(0), paired(1))

    def _rescaled(self, score: float, at_baseline: float) -> float:
        return (score - self._keep * at_baseline + self._keep) / self._scale

    def _new_test(self, most: Mapping[str, int], false_pass: float, false_fail: float) -> LengthTest:
        bar = self._threshold
        return LengthTest(most, bar, false_pass, false_fail, bar / 100, self.precision.tolerance / self._scale)
