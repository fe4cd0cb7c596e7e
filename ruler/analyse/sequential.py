"""Decides whether one length's average reaches the bar, looking after every round and staying valid.

Two bettors wager, one that the average is above the bar and one that it is below. Before a round each fixes a stake,
and a guess g at every task's mean. A score x then multiplies the bettor's wealth by 1 + b(x - g), where b is the stake
split evenly over the tasks and then over a task's samples in the round; the round as a whole multiplies it by
exp(stake * (mean of the guesses - bar)). Since 1 + y <= exp(y), a bettor who is wrong expects no gain, whatever the
tasks' own means are. So by Ville's inequality that wealth ever reaches 1/alpha with probability at most alpha.
The rest of the error is kept for one ordinary test, made only when every sample is in.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Literal

from ruler.analyse.intervals import Interval, Stratum, averaged, interval, z_for

Verdict = Literal["pass", "fail", "too_close"]
Round = dict[str, range]

# These change only how fast a verdict comes, never how often it is wrong. benchmarks/search.py measures them.
_BETTING_SHARE = 0.85  # of the error
_GROWTH = 0.06  # a round's size, as a share of the samples so far
_LEAST_SPREAD = 0.16  # a task that looks settled is still sampled as if its scores varied this much
_LEAST_STAKE = 0.35  # per sample
_FIRST_STAKE, _PATIENT_STAKE = 0.5, 3.0
_MOST_AT_RISK = 0.6  # of the wealth, on one sample
_GUESS_WEIGHT = 2.0  # in samples: how far a task's guess is drawn to the mean of all


class LengthTest:
    def __init__(
        self,
        most_samples: Mapping[str, int],
        threshold: float,
        false_pass: float,
        false_fail: float,
        guess: float = 0.85,
        is_patient: bool = False,
    ) -> None:
        """`guess` is the average to expect before the first round. A test that `is_patient` bets less and less, and so
        loses little at a length that is near the bar. Both change the speed, and not the error.
        """
        self._is_patient = is_patient
        self._most, self._bar, self._first_guess = most_samples, threshold / 100, guess
        self._errors = {1: false_pass, -1: false_fail}
        self.counts = dict.fromkeys(most_samples, 0)
        # As the bettors on above and on below see the scores. The two differ only if samples failed.
        self._sums = {side: dict.fromkeys(most_samples, 0.0) for side in (1, -1)}
        self._squares = {side: dict.fromkeys(most_samples, 0.0) for side in (1, -1)}
        self._log_wealth = {1: 0.0, -1: 0.0}  # of the bettors on above and on below
        self.verdict: Verdict | None = None

    @property
    def samples(self) -> int:
        return sum(self.counts.values())

    @property
    def estimate(self) -> float | None:
        return self._estimate(1) if self.samples else None

    @property
    def gap(self) -> float:
        return self._estimate(1) - 100 * self._bar

    @property
    def samples_left(self) -> int:
        return 0 if self.verdict else sum(self._most.values()) - self.samples

    def evidence_lacking(self, side: int) -> float:
        """The logarithm of the factor by which a bettor's wealth has yet to grow."""
        return max(0.1, -math.log(self._errors[side] * _BETTING_SHARE) - self._log_wealth[side])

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
            for side in self._log_wealth:
                self._log_wealth[side] += self._winnings(side, guesses, seen[side])
        for task, values in scores.items():
            self.counts[task] += len(values)
            for side in seen:
                self._sums[side][task] += sum(seen[side][task])
                self._squares[side][task] += sum(value * value for value in seen[side][task])

        # A verdict against the plain estimate would baffle; waiting for the two to agree only lowers the error.
        side = 1 if self._estimate(1) >= 100 * self._bar else -1
        agrees = side == 1 or self._estimate(-1) < 100 * self._bar
        if agrees and self._log_wealth[side] >= -math.log(self._errors[side] * _BETTING_SHARE):
            self.verdict = "pass" if side == 1 else "fail"
        elif self.counts == self._most:
            bounds = self.interval(z_for(self._errors[side] * (1 - _BETTING_SHARE)), side)
            is_shown = bounds.low >= 100 * self._bar if side == 1 else bounds.high < 100 * self._bar
            self.verdict = "too_close" if not is_shown else "pass" if side == 1 else "fail"

    def _guesses(self) -> dict[str, tuple[float, float]]:
        """Each task's likely mean and variance."""
        overall = (self.samples * (self.estimate or 0) / 100 + 2 * self._first_guess) / (self.samples + 2)
        guesses = {}
        for task, count in self.counts.items():
            mean = (self._sums[1][task] + _GUESS_WEIGHT * overall) / (count + _GUESS_WEIGHT)
            square = (self._squares[1][task] + _GUESS_WEIGHT * overall) / (count + _GUESS_WEIGHT)
            guesses[task] = mean, max(1e-6, square - mean**2)
        return guesses

    def _winnings(
        self, side: int, guesses: Mapping[str, tuple[float, float]], scores: Mapping[str, Sequence[float]]
    ) -> float:
        """The logarithm of the round's effect on one bettor's wealth. The stake must not depend on the scores."""
        shares = {task: 1 / (len(scores) * len(values)) for task, values in scores.items()}
        lead = side * (fmean(guess for guess, _ in guesses.values()) - self._bar)
        variance = sum(shares[task] * spread for task, (_, spread) in guesses.items()) / len(scores)
        worst_loss = max(shares[task] * (guess if side == 1 else 1 - guess) for task, (guess, _) in guesses.items())
        least = min(_FIRST_STAKE, _PATIENT_STAKE / math.sqrt(1 + self.samples)) if self._is_patient else _LEAST_STAKE
        stake = min(max(lead / variance, least * sum(map(len, scores.values()))), _MOST_AT_RISK / worst_loss)
        return stake * lead + sum(
            math.log1p(side * stake * shares[task] * (value - guesses[task][0]))
            for task, values in scores.items()
            for value in values
        )
