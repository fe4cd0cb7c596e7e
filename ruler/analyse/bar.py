"""The score that a length must reach: a fixed one, or a share of the model's own score at a baseline length."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ruler.analyse.intervals import Interval, Stratum, interval

CLEARLY_ABOVE = 5  # the points by which a baseline must be shown to beat chance; a share of less would be noise


@dataclass(frozen=True)
class Level:
    score: float
    # What a measured baseline adds to the doubt: its tasks, each weighted by minus the share to keep.
    doubt: Sequence[Stratum] = ()

    @classmethod
    def relative(cls, keep: float, baseline: float, chance: float, strata: Sequence[Stratum] = ()) -> Level:
        share = keep / 100
        doubt = [replace(stratum, weight=-share * stratum.weight) for stratum in strata]
        return cls(chance + share * (baseline - chance), doubt)

    def is_reached_by(self, average: float) -> bool:
        return average >= self.score - 1e-9  # a mean of two-decimal scores may land a rounding error under the bar

    def bounds(self, strata: Sequence[Stratum], z: float) -> Interval:
        """A length's interval, widened by the baseline's error so that it can be held against `score`.

        The two lengths are taken as independent. They ask alike questions, so that errs on the wide side.
        """
        shift = -100 * sum(stratum.weight * stratum.mean for stratum in self.doubt)
        gap = interval([*strata, *self.doubt], z)
        return Interval(gap.value + shift, max(0, gap.low + shift), min(100, gap.high + shift))

    def effective_length(self, averages: Mapping[int, float]) -> int:
        return max((length for length, average in averages.items() if self.is_reached_by(average)), default=0)
