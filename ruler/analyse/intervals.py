"""Confidence intervals for a weighted sum of task means: one task, a stratified average, or a difference.

Each stratum gets a share of z²/2 made-up observations at each end of its range, and the usual normal interval is taken
(Agresti and Coull 1998; Price and Bonett 2004). That keeps it honest at 0, at 100 and with few samples.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean

from ruler.core.settings import MAX_SAMPLES

ALPHA = 0.05
_POWER_Z = NormalDist().inv_cdf(0.8)


def z_for(one_sided_alpha: float) -> float:
    return NormalDist().inv_cdf(1 - one_sided_alpha)


def joint_z(lengths: int) -> float:
    """For intervals that hold together, at all the lengths, 95% of the time."""
    return z_for(ALPHA / 2 / max(1, lengths))


Z_95 = joint_z(1)


@dataclass(frozen=True)
class Stratum:
    """Values from `lowest` to 1."""

    count: float
    mean: float
    mean_square: float
    weight: float = 1.0
    lowest: float = 0.0

    @classmethod
    def of(cls, values: Sequence[float], lowest: float = 0.0) -> Stratum:
        return cls(len(values), fmean(values), fmean([value * value for value in values]), lowest=lowest)

    @classmethod
    def clustered(cls, values: Mapping[int, float], contexts: Mapping[int, str], lowest: float = 0.0) -> Stratum:
        """Samples that share a context are alike, so they count as fewer independent ones. Both are by index."""
        plain, sums = cls.of(list(values.values()), lowest), defaultdict[object, float](float)
        for index, value in values.items() if contexts else ():
            sums[contexts.get(index, index)] += value - plain.mean
        if (groups := len(sums)) in (0, plain.count):
            return plain
        between, spread = sum(total**2 for total in sums.values()), plain.mean_square - plain.mean**2
        # A spread that is measured on few contexts may be too small by luck, as in Student's t.
        count = plain.count**2 * spread / max(between, 1e-9) * max(0, groups - 3) / groups if spread > 1e-9 else groups
        return replace(plain, count=min(plain.count, max(count, groups / 2, 1)))

    def padded(self, each_end: float) -> tuple[float, float, float]:
        """The count, mean and variance with the made-up observations."""
        count = self.count + 2 * each_end
        mean = (self.count * self.mean + each_end * (self.lowest + 1)) / count
        square = (self.count * self.mean_square + each_end * (self.lowest**2 + 1)) / count
        return count, mean, max(0.0, square - mean**2)


@dataclass(frozen=True)
class Interval:
    """In points, 100 being a full score."""

    value: float
    low: float
    high: float


def averaged(strata: Sequence[Stratum], tasks: int | None = None) -> list[Stratum]:
    return [replace(stratum, weight=stratum.weight / (tasks or len(strata))) for stratum in strata]


def interval(strata: Sequence[Stratum], z: float = Z_95) -> Interval:
    value = centre = variance = least = most = 0.0
    for stratum in strata:
        count, mean, spread = stratum.padded(z * z / 2 / len(strata))
        value += stratum.weight * stratum.mean
        centre += stratum.weight * mean
        # n - 1, which matters with a few samples in each of many strata.
        variance += stratum.weight**2 * spread / (count - 1 if stratum.count > 1 else count / 2)
        ends = stratum.weight * stratum.lowest, stratum.weight
        least, most = least + min(ends), most + max(ends)
    reach = z * math.sqrt(variance)
    low, high = max(least, min(value, centre - reach)), min(most, max(value, centre + reach))
    return Interval(100 * value, 100 * low, 100 * high)


def samples_to_settle(strata: Sequence[Stratum], gap: float, z: float = Z_95) -> int | None:
    """Samples per task that tell a gap of this many points from none, four times in five. None if past the limit."""
    spread = sum(stratum.weight**2 * stratum.padded(z * z / 2 / len(strata))[2] for stratum in strata)
    needed = (z + _POWER_Z) ** 2 * spread / (gap / 100) ** 2 if gap else math.inf
    needed = max(needed, 1.25 * min(stratum.count for stratum in strata) + 1)
    if needed > MAX_SAMPLES:
        return None
    step: int = 10 ** max(1, len(str(int(needed))) - 2)
    return math.ceil(needed / step) * step
