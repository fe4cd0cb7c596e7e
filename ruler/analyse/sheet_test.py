"""Whether a length keeps the bar, on a sheet of questions that may be small. Each question is one observation.

It is Gaffke's test (2005): the questions get random weights, and so does one more that is as bad for the claim as any
could be. That one stands for the kind of question which a small sheet may lack, so 19 perfect ones are the fewest that
show a length to keep 85%.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ruler.analyse.sequential import LengthTest, Round, Verdict

_MOST_QUESTIONS = 2000  # that it is worth advising
_FIRST_LOOK, _LOOKS = 8, 4
_FEWEST_TO_PASS_EARLY = 60  # a smaller sheet has no error to spare for more than one look


def chance_of_no_gain(gains: Sequence[float]) -> float:
    """That their mean is not above 0, under weights that are drawn evenly from all that add up to 1."""
    ups, downs = (np.array([sign * each for each in gains if sign * each > 1e-9]) for sign in (1, -1))
    if not (len(ups) and len(downs)):
        return float(not len(ups))
    # The weights are exponential, so this is a race of two relays. `at[i]` is the chance that the ups are at leg i.
    at, won = np.zeros(len(ups)), 0.0
    at[0] = 1
    for step in range(len(ups) + len(downs) - 1):
        legs = np.arange(max(0, step - len(downs) + 1), min(step, len(ups) - 1) + 1)
        moved = at[legs] * downs[step - legs] / (ups[legs] + downs[step - legs])
        at[legs] -= moved
        if legs[-1] == len(ups) - 1:
            won, legs, moved = won + moved[-1], legs[:-1], moved[:-1]
        at[legs + 1] += moved
    return float(won)


@dataclass(frozen=True)
class Paired:
    """Each question's score, and the bar that it has. Both are from 0 to 1."""

    scores: Sequence[float]
    bars: Sequence[float]
    worst: float | None = None  # the furthest that a score can be under its bar, if the bars here do not show that

    @property
    def _gaps(self) -> list[float]:
        return [score - bar for score, bar in zip(self.scores, self.bars, strict=True)]

    def passes(self, error: float) -> bool:
        return bool(self.scores) and chance_of_no_gain([*self._gaps, -(self.worst or max(self.bars))]) <= error

    def fails(self, error: float) -> bool:
        losses = [-gap for gap in self._gaps]
        return bool(losses) and chance_of_no_gain([*losses, min(min(self.bars), 0.99) - 1]) <= error

    def questions_to_settle(self, false_pass: float, false_fail: float) -> int | None:
        """How many questions like these would. None if they are too near the bar."""
        order, count = np.argsort(self._gaps, kind="stable"), len(self.scores)
        while count and (count := count + max(5, count // 50 * 10)) <= _MOST_QUESTIONS:
            like = order[((np.arange(count) + 0.5) * len(order) / count).astype(int)]
            larger = Paired([self.scores[each] for each in like], [self.bars[each] for each in like], self.worst)
            if larger.passes(false_pass / 2) or larger.fails(false_fail / 2):  # half, as the new ones will differ
                return count
        return None


class SheetTest(LengthTest):
    """For a search. It looks a few times, so that a length which clearly fails is left early."""

    def __init__(
        self, most: Mapping[str, int], false_pass: float, false_fail: float, worst: float | None = None
    ) -> None:
        super().__init__(most, 50, false_pass, false_fail)
        ((self._task, count),) = most.items()
        self._looks = sorted({count, *(size for turn in range(_LOOKS) if (size := count >> turn) >= _FIRST_LOOK)})
        self._passing = [size for size in self._looks if size >= min(count, _FEWEST_TO_PASS_EARLY)]
        self._worst = worst
        self._seen: dict[int, Paired] = {side: Paired([], []) for side in (1, -1)}

    def next_round(self) -> Round:
        return {self._task: range(self.samples, next(size for size in self._looks if size > self.samples))}

    def record_against(self, at_worst: Paired, at_best: Paired) -> None:
        """The two differ where samples failed."""
        new = {1: at_worst, -1: at_best}
        self._seen = {
            side: Paired([*old.scores, *new[side].scores], [*old.bars, *new[side].bars], self._worst)
            for side, old in self._seen.items()
        }
        self._count({side: {self._task: [(gap + 1) / 2 for gap in each._gaps]} for side, each in new.items()})
        self.verdict, self.is_strict = self._verdict(), True

    def _verdict(self) -> Verdict | None:
        if self.samples in self._passing and self._seen[1].passes(self._errors[1] / len(self._passing)):
            return "pass"
        if self._seen[-1].fails(self._errors[-1] / len(self._looks)):
            return "fail"
        return "too_close" if self.samples == self._looks[-1] else None
