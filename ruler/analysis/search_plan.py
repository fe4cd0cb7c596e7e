"""Chooses which length to sample next, shares the error among the lengths, and says what is certain so far.

The search climbs, because that is cheapest twice over. All shorter lengths together cost less than the next one, and
they clear the bar by more. And once they have passed, only one length can be the first to pass wrongly, so a pass
needs less evidence. If the true cliff lies after length j, a wrong bracket takes a false fail at some length up to j,
or a false pass at j + 1. Those chances are set to add up to the error, for every j.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise

from ruler.analysis.intervals import z_for
from ruler.analysis.sequential import LengthTest
from ruler.records import PAPER_LENGTHS

_NARROWING_SHARE = 0.25  # of the error, when a resolution is asked for
_SPARE_SHARE = 0.04  # for passes above a length that is too close to call, which breaks the chain
JUST_UNDER = 0.9
_CONTRARY_Z = z_for(0.005)


def doubling_lengths(claimed: int) -> list[int]:
    """The paper's lengths, and their doubles, up to and with the claimed one."""
    doubles = (PAPER_LENGTHS[0] * 2**power for power in range(claimed.bit_length()))
    return [*(length for length in doubles if length < claimed), claimed]


class SearchPlan:
    def __init__(
        self,
        candidates: Sequence[int],
        most_samples: Mapping[str, int],
        threshold: float,
        confidence: float,
        resolution: int | None = None,
    ) -> None:
        self._most, self._threshold, self._resolution = most_samples, threshold, resolution
        widest = max((longer - shorter for shorter, longer in pairwise(candidates)), default=0)
        steps = math.ceil(math.log2(math.ceil(widest / resolution) + 1)) if resolution and widest > resolution else 0
        # While verdicts are right, bisection takes one known path, so only its steps need a share of the error.
        self._narrowing_error = (1 - confidence) * _NARROWING_SHARE / steps if steps else 0.0
        self._error = 1 - confidence - self._narrowing_error * steps
        # Certainty costs more at long lengths, so they get more of the error. Few models reach the longest.
        weights = {length: min(length, max(candidates[:-1], default=length)) for length in candidates}
        self._shares = {length: weight / sum(weights.values()) for length, weight in weights.items()}
        self.tests: dict[int, LengthTest] = {}
        self.refused: set[int] = set()

    @property
    def passes(self) -> int:
        """The longest length that is known to pass, or 0."""
        return max((length for length, test in self.tests.items() if test.verdict == "pass"), default=0)

    @property
    def fails(self) -> int | None:
        """The shortest that is known not to."""
        return min(
            self.refused.union(length for length, test in self.tests.items() if test.verdict == "fail"), default=None
        )

    def next_length(self) -> int | None:
        """None when the search is over."""
        between = [
            length for length in sorted({*self._shares, *self.tests}) if self.passes < length < (self.fails or math.inf)
        ]
        for length in between:
            if length not in self.tests:
                self.tests[length] = self._candidate_test(length)
            if not self.tests[length].verdict:
                return length
        return None if between else self._narrow()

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

    def contrary_evidence(self) -> list[tuple[int, int]]:
        """Pairs of lengths of which the longer clearly scores higher."""
        bounds = {length: test.interval(_CONTRARY_Z) for length, test in sorted(self.tests.items()) if test.samples}
        return [
            (shorter, longer)
            for shorter, longer in combinations(bounds, 2)
            if bounds[longer].low > bounds[shorter].high
        ]

    def _candidate_test(self, length: int) -> LengthTest:
        shorter = [other for other in sorted(self._shares) if other < length]
        main, spare = self._error * (1 - _SPARE_SHARE), self._error * _SPARE_SHARE
        if not shorter or self.tests[shorter[-1]].verdict == "pass":
            false_pass = main * (1 - sum(self._shares[other] for other in shorter))
        else:
            false_pass = spare * self._shares[length]
        return LengthTest(self._most, self._threshold, false_pass, main * self._shares[length])

    def _narrow(self) -> int | None:
        low, high, step = self.passes, self.fails, self._resolution
        if not (low and high and step and self._narrowing_error) or high - low <= step:
            return None
        grid = range((low // step + 1) * step, high, step)
        middle = grid[(len(grid) - 1) // 2]
        self.tests[middle] = LengthTest(self._most, self._threshold, self._narrowing_error, self._narrowing_error)
        return middle
