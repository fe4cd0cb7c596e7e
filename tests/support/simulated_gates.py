"""Simulations of the real intervals and the real regression gate."""

import math
from collections import Counter
from pathlib import Path

import numpy as np

from ruler.analyse.changes import changes
from ruler.analyse.drop_plan import DropPlan, most_samples
from ruler.analyse.drops import drop_gate
from ruler.analyse.intervals import Stratum, averaged, interval
from ruler.analyse.scorecard import scorecard
from ruler.core.records import Reply
from ruler.record.comparison_file import Limits, PairedSearch
from ruler.record.layout import LengthPaths
from ruler.record.manifest import Manifest, TaskEntry
from ruler.record.reading import LengthResult, ModelResult, TaskResult
from ruler.scoring.answers import AnswerFinder
from ruler.suites.catalog import DEFAULT_SUITE
from ruler.suites.suite import Bar
from tests.support.official import OFFICIAL_SAMPLES, OFFICIAL_TASKS
from tests.support.simulated_models import ANCHOR_TOKENS, draw_scores, full_run, task_means

REROLLED = 0.2  # the share of samples whose outcome a harmless change draws afresh


def task_coverage(mean, samples):
    """Exact, for an all-or-nothing task."""
    covered = 0
    for hits in range(samples + 1):
        bounds = interval([Stratum(samples, hits / samples, hits / samples)])
        if bounds.low - 1e-9 <= 100 * mean <= bounds.high + 1e-9:
            covered += math.comb(samples, hits) * mean**hits * (1 - mean) ** (samples - hits)
    return covered


def average_coverage(average, samples, runs):
    covered, rng = 0, np.random.default_rng(0)
    for _ in range(runs):
        strata = [Stratum.of(draw_scores(task, mean, samples, rng)) for task, mean in task_means(average, rng).items()]
        bounds = interval(averaged(strata))
        covered += bounds.low <= average <= bounds.high
    return covered / runs


def _scorecard(scores_by_length, replies):
    lengths = []
    for length, scores in scores_by_length.items():
        tasks = {
            task: TaskResult(
                task,
                TaskEntry(OFFICIAL_TASKS[task], "any_found"),
                100 * np.mean(values),
                len(values),
                0,
                values,
                replies[task],
                len(values),
                reply_scores=values[: len(replies[task])],
            )
            for task, values in scores.items()
        }
        manifest = Manifest(length, tasks={task: result.entry for task, result in tasks.items()})
        manifest.answer_rules = AnswerFinder(manifest).rules
        lengths.append(LengthResult(LengthPaths(Path()), manifest, tasks, {}))
    return scorecard(ModelResult("model", Path(), lengths), DEFAULT_SUITE, None, Bar())


def gate_outcomes(drops, samples, paired, runs, max_drop=2):
    """How often each outcome comes, for a model that averages 90 and drops by this much at each length."""
    outcomes, rng = Counter(), np.random.default_rng(0)
    shared = range(samples if paired else 0)
    replies = {task: [Reply(task, n, "", ["gold"], 1, f"prompt {n}") for n in shared] for task in OFFICIAL_TASKS}
    for _ in range(runs):
        base, new = {}, {}
        for place, drop in enumerate(drops):
            length = 4096 * 2**place
            base[length], new[length] = {}, {}
            for task, mean in task_means(90, rng).items():
                before, fresh = (np.array(draw_scores(task, mean, samples, rng)) for _ in range(2))
                after = np.where(rng.random(samples) < (REROLLED if paired else 1), fresh, before)
                base[length][task], new[length][task] = (
                    before.tolist(),
                    (after * (rng.random(samples) >= drop / 90)).tolist(),
                )
        outcomes[drop_gate(changes(_scorecard(base, replies), _scorecard(new, replies)), Limits(max_drop)).outcome] += 1
    return {outcome: outcomes[outcome] / runs for outcome in ("pass", "fail", "undecided")}


def searched_gate(averages, drops, limits, seed, rerolled=REROLLED, threads=4):
    """The outcome of the real paired search, and its share of two full runs' tokens.

    `drops` are the true drops in points, by length or by length and task. Every score loses the same share.
    """
    rng, lengths = np.random.default_rng(seed), sorted(averages)
    most = dict.fromkeys(OFFICIAL_TASKS, max(OFFICIAL_SAMPLES, most_samples(limits, len(OFFICIAL_TASKS), 0.95)))
    plan, saved = DropPlan(limits, PairedSearch(0.95, lengths, most), lambda length: most), {}

    def draw(length):
        for task, mean in task_means(averages[length], rng).items():
            lost = (
                drops[length, task] / 100 / mean
                if (length, task) in drops
                else drops.get(length, 0) / max(1e-9, averages[length])
            )
            before, fresh = (np.array(draw_scores(task, mean, most[task], rng)) for _ in range(2))
            after = np.where(rng.random(most[task]) < rerolled, fresh, before) * (rng.random(most[task]) >= lost)
            yield task, (before, after)

    while step := plan.next_round():
        length, wanted = step
        saved[length] = saved.get(length) or dict(draw(length))
        both = (
            {task: saved[length][task][side][at.start : at.stop].tolist() for task, at in wanted.items()}
            for side in (0, 1)
        )
        plan.record(length, wanted, *both)
    verdicts = {test.verdict for tests in plan.tests.values() for test in tests.values()}
    tokens = ANCHOR_TOKENS + sum(2 * at * (sum(counts.values()) + threads) for at, counts in plan.taken().items())
    return "fail" if "fail" in verdicts else "pass" if verdicts == {"pass"} else "undecided", tokens / (
        2 * full_run(lengths)
    )
