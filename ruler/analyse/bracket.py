"""Chooses where to sample next, so that a passing and a failing length close to each other are found cheaply.

It guesses the whole curve of scores from the samples so far, and works on the pair of lengths that promises to be
settled for the fewest tokens. The guess only steers. Every verdict is a length's own test, so a bad guess costs tokens
and never validity.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ruler.analyse.sequential import LengthTest

STEP = math.sqrt(2)
MORE_SAMPLES = 4  # times a full run's, at most
ROUNDING = 1.001

# Tuned on half of the published models: see benchmarks/search.py. Scores are in points above the bar.
_FIRST_GAP, _FIRST_DOUBT = 6.0, 6.0  # at the shortest length
_DROP, _DROP_DOUBT, _ROUGHNESS = 2.5, 1.5, 5.0  # per doubling
_LOWEST_GAP = -12.0  # a score over the cliff says little about the lengths before it
_SPREAD = 22.0  # of one sample's score
_FASTEST_GAIN = 0.007  # of evidence per sample and point, as a stake is limited
_LEAST_HOPE = 0.01
_BARGAIN = 0.01  # of the tokens so far

_QUANTILES = np.array([NormalDist().inv_cdf((step + 0.5) / 200) for step in range(200)])


class Prospect(NamedTuple):
    """Of showing that one length passes, or that it fails."""

    length: int
    tokens: float
    hope: float


def most_samples(usual: int, length: int, longest: int) -> int:
    """A short length may take more than a full run's samples, while it costs no more than the longest."""
    return min(MORE_SAMPLES * usual, usual * longest // length)


def most_promising(
    lengths: Sequence[int],
    tests: Mapping[int, LengthTest],
    unopened: LengthTest,
    passes: int,
    fails: float,
    factor: float,
) -> int | None:
    """None when the bracket is closed, or no length can narrow it. `unopened` stands for those with no test yet."""
    if not passes and (bargain := _bargain(lengths, tests, fails)):
        return bargain
    ends = [passes, *(length for length in lengths if passes < length < fails), fails]
    curve = _guess(lengths, tests)
    prospects: dict[tuple[float, int], Prospect] = {
        (length, side): _prospect(length, side, tests.get(length, unopened), *curve[length])
        for length in map(int, ends[1:-1])
        for side in (1, -1)
    }
    unsettled = (int(length) for length in ends[1:-1] if tests.get(int(length), unopened).samples_left)
    hopeless = None if passes or fails < math.inf else next(unsettled, None)  # any verdict is better than none
    for widening in range(len(ends)):
        best: tuple[float, list[Prospect]] | None = None
        for low, high in _pairs(ends, factor * STEP**widening, widening):
            needed = [prospects[end] for end in ((low, 1), (high, -1)) if end in prospects]
            if (hope := math.prod(each.hope for each in needed)) >= _LEAST_HOPE:
                price = sum(each.tokens for each in needed) / hope
                best = (price, needed) if best is None or price < best[0] else best
        if best:
            # The end that is likeliest to disappoint, for its cost, is looked at first.
            return min(best[1], key=lambda end: end.tokens / (1.001 - end.hope)).length if best[1] else hopeless
    return hopeless


def _bargain(lengths: Sequence[int], tests: Mapping[int, LengthTest], below: float) -> int | None:
    """A cap may end the search at any time, so a first pass that costs next to nothing is taken on the way."""
    spent = sum(length * test.samples for length, test in tests.items())
    begun = {length: tests[length] for length in lengths if length < below and length in tests}
    likely = (length for length, test in begun.items() if test.samples and not test.verdict and test.gap > 0)
    return max((length for length in likely if length * tests[length].samples < _BARGAIN * spent), default=None)


def _pairs(ends: Sequence[float], factor: float, widening: int) -> list[tuple[float, float]]:
    """Neighbours always count, as nothing lies between them."""
    return [
        (low, high)
        for place, low in enumerate(ends)
        for apart, high in enumerate(ends[place + 1 :])
        if apart <= widening or high <= ROUNDING * factor * low
    ]


def _guess(lengths: Sequence[int], tests: Mapping[int, LengthTest]) -> dict[int, tuple[float, float]]:
    """Each length's gap to the bar, with its standard deviation, if the curve is a slope plus a random walk."""
    steps = np.log2(np.array(lengths) / lengths[0])
    mean = _FIRST_GAP - _DROP * steps
    shared = _FIRST_DOUBT**2 + _DROP_DOUBT**2 * np.outer(steps, steps) + _ROUGHNESS**2 * np.minimum.outer(steps, steps)
    for place, length in enumerate(lengths):
        if (test := tests.get(length)) and test.samples:
            weights = shared[place] / (shared[place, place] + _SPREAD**2 / test.samples)
            mean = mean + weights * (max(_LOWEST_GAP, test.gap) - mean[place])
            shared = shared - np.outer(weights, shared[place])
    return dict(zip(lengths, zip(mean, np.sqrt(shared.diagonal()), strict=True), strict=True))


def _prospect(length: int, side: int, test: LengthTest, gap: float, doubt: float) -> Prospect:
    leads = np.maximum(1e-3, side * gap + doubt * _QUANTILES)
    samples = test.evidence_lacking(side) / np.minimum(_FASTEST_GAIN * leads, (leads / _SPREAD) ** 2 / 2)
    enough = samples[samples < test.samples_left]
    return Prospect(length, length * float(np.median(enough)) if len(enough) else 0, len(enough) / len(leads))
