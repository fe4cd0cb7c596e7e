"""The score that a length must reach: a fixed one, or a share of the model's own score at a baseline length."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from ruler.analyse.intervals import Interval, Stratum, averaged, interval

Scores = Mapping[str, Mapping[int, float]]  # by task and index
CLEARLY_ABOVE = 5  # the points by which a baseline must be shown to beat chance; a share of less would be noise


@dataclass(frozen=True)
class Level:
    score: float
    # What a measured baseline adds to the doubt: its tasks, each weighted by minus the share to keep.
    doubt: Sequence[Stratum] = ()
    each: Scores | None = None  # where every length asks the same questions: the bar for each of them

    @classmethod
    def relative(cls, keep: float, baseline: float, chance: float, strata: Sequence[Stratum] = ()) -> Level:
        share = keep / 100
        doubt = [replace(stratum, weight=-share * stratum.weight) for stratum in strata]
        return cls(chance + share * (baseline - chance), doubt)

    @classmethod
    def by_question(cls, keep: float, baseline: Scores, control: Mapping[int, float]) -> Level:
        share, usual = keep / 100, fmean(control.values() or [0])
        each = {
            task: {index: share * score + (1 - share) * control.get(index, usual) for index, score in scores.items()}
            for task, scores in baseline.items()
        }
        return cls(100 * fmean(fmean(bars.values()) for bars in each.values()), each=each)

    def is_reached_by(self, average: float) -> bool:
        return average >= self.score - 1e-9  # a mean of two-decimal scores may land a rounding error under the bar

    def gap(self, strata: Sequence[Stratum], scores: Scores) -> list[Stratum]:
        """A length's scores less the bar, but for a constant.

        Unless they are paired, the two lengths are taken as independent. They ask alike questions, so that errs on the
        wide side.
        """
        if self.each is None:
            return [*strata, *self.doubt]
        gaps = (
            [score - bars[index] for index, score in scores[task].items() if index in bars]
            for task, bars in self.each.items()
            if task in scores
        )
        return averaged([Stratum.of(values or [-1, 1], lowest=-1) for values in gaps])

    def bounds(self, gap: Sequence[Stratum], z: float) -> Interval:
        """A length's interval, with the baseline's error counted in, so that it can be held against `score`."""
        shift = self.score if self.each else -100 * sum(stratum.weight * stratum.mean for stratum in self.doubt)
        bounds = interval(gap, z)
        return Interval(bounds.value + shift, max(0, bounds.low + shift), min(100, bounds.high + shift))

    def effective_length(self, averages: Mapping[int, float]) -> int:
        return max((length for length, average in averages.items() if self.is_reached_by(average)), default=0)
