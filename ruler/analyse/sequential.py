"""Decides whether one length's average reaches the bar, looking after every round and staying valid.

Two bettors wager, one that the average is above the bar and one that it is below. Before a round each fixes a stake,
and a guess g at every task's mean. A score x then multiplies the bettor's wealth by 1 + b(x - g), where b is the stake
split evenly over the tasks and then over a task's samples in the round; the round as a whole multiplies it by
exp(stake * (mean of the guesses - bar)). Since 1 + y <= exp(y), a bettor who is wrong expects no gain, whatever the
tasks' own means are. So by Ville's inequality that wealth ever reaches 1/alpha with probability at most alpha.
The rest of the error is kept for one ordinary test, made only when every sample is in.

With a tolerance, two more bettors wager on the same scores: that the average is above the bar less the tolerance, and
that it is below the bar plus the tolerance. One of those is always right by a margin, so the test comes to an end.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Literal

from ruler.analyse.intervals import Interval, Stratum, averaged, interval, z_for

Verdict = Literal["pass", "fail", "too_close"]
Round = dict[str, range]
VERDICT_WORDS = {"pass": "passes", "fail": "fails", "too_close": "is too close to call"}

# These change only how fast a verdict comes, never how often it is wrong. benchmarks/search.py measures them.
_BETTING_SHARE = 0.85  # of the error
_GROWTH = 0.06  # a round's size, as a share of the samples so far
_LEAST_SPREAD = 0.16  # a task that looks settled is still sampled as if its scores varied this much
_LEAST_STAKE = 0.35  # per sample
_MOST_AT_RISK = 0.6  # of the wealth, on one sample
_GUESS_WEIGHT = 2.0  # in samples: how far a task's guess is drawn to the mean of all
_CLEAR_GAP = 0.07  # from this far off the bar, a verdict with no tolerance costs little more, and gates can use it


class LengthTest:
    def __init__(
        self,
        most_samples: Mapping[str, int],
        threshold: float,
        false_pass: float,
        false_fail: float,
        guess: float = 0.85,
        tolerance: float = 0,
        spread: float | None = None,
    ) -> None:
        """`guess` is the average to expect before the first round, and `spread` a score's standard deviation, if it is
        not that of all-or-nothing scores. Both change the speed, and not the error.
        """
        self._most, self._bar, self._first_guess, self._spread = most_samples, threshold / 100, guess, spread
        self._tolerance = tolerance / 100
        self._errors = {1: false_pass, -1: false_fail}
        self.counts = dict.fromkeys(most_samples, 0)
        # As the bettors on above and on below see the scores. The two differ only if samples failed.
        self._sums = {side: dict.fromkeys(most_samples, 0.0) for side in (1, -1)}
        self._squares = {side: dict.fromkeys(most_samples, 0.0) for side in (1, -1)}
        self._log_wealth = {(side, slack): 0.0 for side in (1, -1) for slack in (0.0, self._tolerance)}
        self.verdict: Verdict | None = None
        self.is_strict = False  # whether the verdict holds with no tolerance too

    @property
    def samples(self) -> int:
        return sum(self.counts.values())

    @property
    def estimate(self) -> float | None:
        return self._estimate(1) if self.samples else None

    @property
    def gap(self) -> float:
        return self._estimate(1) - 100 * self._bar

    def _estimate(self, side: int) -> float:
        return 100 * fmean(self._sums[side][task] / count for task, count in self.counts.items())

    def interval(self, z: float, side: int = 1) -> Interval:
        """An ordinary interval, which is valid only for a look that was planned."""
        sums, squares = self._sums[side], self._squares[side]
        return interval(averaged([Stratum(n, sums[task] / n, squares[task] / n) for task, n in self.counts.items()]), z)

    def next_round(self) -> Round:
        """The samples to take next. It depends on this length's earlier rounds and on nothing else."""
        left = {task: self._most[task] - count for task, count in self.counts.items()}
        if all(left.values()):
            # More for tasks whose scores vary more, easing off as they near their limit.
            needs = {
                task: max(_LEAST_SPREAD, math.sqrt(spread)) * math.sqrt(left[task])
                for task, (_, spread) in self._guesses().items()
            }
            scale = _GROWTH * self.samples / sum(needs.values())
            left = {task: min(left[task], max(1, round(scale * need))) for task, need in needs.items()}
        return {task: range(self.counts[task], self.counts[task] + size) for task, size in left.items()}

    def record(
        self, scores: Mapping[str, Sequence[float]], at_best: Mapping[str, Sequence[float]] | None = None
    ) -> None:
        """Take in the scores of the round that `next_round` gave.

        Where samples failed, `scores` are the worst that they could have got. A pass rests on those, and a fail on
        the best.
        """
        seen = {1: scores, -1: at_best or scores}
        if all(scores.values()):  # a bet on the average needs every task
            guesses = self._guesses()
            for side, slack in self._log_wealth:
                self._log_wealth[side, slack] += self._winnings(side, slack, guesses, seen[side])
        self._count(seen)

        # A verdict against the plain estimate would baffle; waiting for the two to agree only lowers the error.
        side = 1 if self._estimate(1) >= 100 * self._bar else -1
        is_last = self.counts == self._most
        is_strict = self._is_shown(side, 0, is_last)
        may_end = is_strict or is_last or abs(self.gap) < 100 * max(_CLEAR_GAP, 2 * self._tolerance)
        if may_end and self._is_shown(side, self._tolerance, is_last):
            self.verdict, self.is_strict = "pass" if side == 1 else "fail", is_strict
        elif is_last:  # only now may an average that is a hair under the bar pass, within the tolerance
            self.verdict = "pass" if self._tolerance and self._is_shown(1, self._tolerance, is_last) else "too_close"

    def _count(self, seen: Mapping[int, Mapping[str, Sequence[float]]]) -> None:
        for task, values in seen[1].items():
            self.counts[task] += len(values)
            for side in seen:
                self._sums[side][task] += sum(seen[side][task])
                self._squares[side][task] += sum(value * value for value in seen[side][task])

    def _is_shown(self, side: int, slack: float, is_last: bool) -> bool:
        if side == -1 and self._estimate(-1) >= 100 * self._bar:
            return False
        if self._log_wealth[side, slack] >= -math.log(self._errors[side] * _BETTING_SHARE):
            return True
        if not is_last:
            return False
        bounds = self.interval(z_for(self._errors[side] * (1 - _BETTING_SHARE)), side)
        return bounds.low >= 100 * (self._bar - slack) if side == 1 else bounds.high < 100 * (self._bar + slack)

    def _guesses(self) -> dict[str, tuple[float, float]]:
        """Each task's likely mean and variance."""
        overall = (self.samples * (self.estimate or 0) / 100 + 2 * self._first_guess) / (self.samples + 2)
        usual_square = overall if self._spread is None else overall**2 + self._spread**2
        guesses = {}
        for task, count in self.counts.items():
            mean = (self._sums[1][task] + _GUESS_WEIGHT * overall) / (count + _GUESS_WEIGHT)
            square = (self._squares[1][task] + _GUESS_WEIGHT * usual_square) / (count + _GUESS_WEIGHT)
            guesses[task] = mean, max(1e-6, square - mean**2)
        return guesses

    def _winnings(
        self, side: int, slack: float, guesses: Mapping[str, tuple[float, float]], scores: Mapping[str, Sequence[float]]
    ) -> float:
        """The logarithm of the round's effect on one bettor's wealth. The stake must not depend on the scores."""
        shares = {task: 1 / (len(scores) * len(values)) for task, values in scores.items()}
        lead = side * (fmean(guess for guess, _ in guesses.values()) - self._bar) + slack
        variance = sum(shares[task] * spread for task, (_, spread) in guesses.items()) / len(scores)
        worst_loss = max(shares[task] * (guess if side == 1 else 1 - guess) for task, (guess, _) in guesses.items())
        stake = min(max(lead / variance, _LEAST_STAKE * sum(map(len, scores.values()))), _MOST_AT_RISK / worst_loss)
        return stake * lead + sum(
            math.log1p(side * stake * shares[task] * (value - guesses[task][0]))
            for task, values in scores.items()
            for value in values
        )
