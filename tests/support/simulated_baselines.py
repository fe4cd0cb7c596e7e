"""Made-up models under a relative bar, put through the real report and the real search logic."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ruler.analyse.gates import min_effective_gate
from ruler.analyse.scorecard import scorecard
from ruler.analyse.search_plan import Precision, RelativeSearchPlan
from ruler.record.layout import LengthPaths
from ruler.record.manifest import Manifest, TaskEntry
from ruler.record.reading import LengthResult, ModelResult, TaskResult
from ruler.suites.catalog import CUSTOM
from ruler.suites.suite import Bar

KEEP, TASKS = 85, ("a", "b", "c", "d")
LENGTHS = [4096 * 2**power for power in range(6)]
_UNDER = KEEP - 0.01
# The percentage of its baseline score, above chance, that each model keeps at the five longer lengths.
SHAPES = {
    "a clear cliff": [100, 98, 95, 60, 30],
    "a slow decline": [97, 92, 87, 82, 75],
    "on the bar at every length": [KEEP] * 5,
    "a hair under it at every length": [_UNDER] * 5,
    "on it at 32K, a hair under from 64K": [98, 92, KEEP, _UNDER, _UNDER],
}


@dataclass
class Model:
    kept: list
    baseline: float = 80
    chance: float = 0
    alike: float = 0  # the share of samples that are as hard at every length as at the baseline

    @property
    def effective(self):
        return max(length for length, kept in zip(LENGTHS, [100, *self.kept], strict=True) if kept >= KEEP)

    def scores(self, samples, rng):
        """By length and task. The tasks differ, and average what the model keeps."""
        spread = min(self.baseline - self.chance, 100 - self.baseline) * np.array([0.8, 0.3, -0.3, -0.8])
        above, shape = self.baseline + spread - self.chance, (len(TASKS), samples)
        hardness, tied, scores = rng.random(shape), rng.random(shape) < self.alike, {}
        for length, kept in zip(LENGTHS, [100, *self.kept], strict=True):
            right = np.where(tied, hardness, rng.random(shape)) < (self.chance + kept / 100 * above)[:, None] / 100
            scores[length] = dict(zip(TASKS, right.astype(float).tolist(), strict=True))
        return scores


def _card(model, samples, rng):
    entry = TaskEntry("custom", "own", chance=model.chance)
    lengths = [
        LengthResult(
            LengthPaths(Path()),
            Manifest(length),
            {
                task: TaskResult(task, entry, 100 * np.mean(values), samples, 0, values, (), samples)
                for task, values in tasks.items()
            },
            {},
        )
        for length, tasks in model.scores(samples, rng).items()
    ]
    return scorecard(ModelResult("model", Path(), lengths), CUSTOM, None, Bar())


def report_is_wrong(model, samples, rng):
    """Whether any length is called a pass or a fail, without "too close to call", against the truth."""
    truth = dict(zip(LENGTHS, [100, *model.kept], strict=True))
    sure = [card for card in _card(model, samples, rng).lengths if card.passes is not None and not card.too_close]
    return any(card.passes != (truth[card.length] >= KEEP) for card in sure)


def gate_is_wrong(model, samples, rng):
    """Of one gate at the true effective length, and one at the next length."""
    card = _card(model, samples, rng)
    outcomes = [min_effective_gate(card, model.effective * factor).outcome for factor in (1, 2)]
    return outcomes[0] == "fail" or outcomes[1] == "pass"


def search(model, samples, rng):
    """The finished plan."""
    scores = model.scores(samples, rng)
    plan = RelativeSearchPlan(LENGTHS, dict.fromkeys(TASKS, samples), LENGTHS[0], KEEP, model.chance, Precision())
    while (length := plan.next_length()) is not None:
        wanted = plan.tests[length].next_round()
        taken = {
            each: {task: scores[each][task][indexes.start : indexes.stop] for task, indexes in wanted.items()}
            for each in plan.lengths_for(length)
        }
        plan.record(length, taken)
    return plan


def search_is_wrong(model, samples, rng):
    plan = search(model, samples, rng)
    return not plan.passes <= model.effective < (plan.fails or math.inf)


CHECKS = (report_is_wrong, gate_is_wrong, search_is_wrong)


def share_wrong(is_wrong, model, samples, runs):
    return sum(is_wrong(model, samples, np.random.default_rng(seed)) for seed in range(runs)) / runs
