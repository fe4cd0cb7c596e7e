"""Seeded simulations of the intervals and the gates. benchmarks/intervals.py runs larger ones."""

import pytest

from ruler.analyse.breakdown import speed
from ruler.core.records import Reply
from tests.support.simulated_gates import average_coverage, gate_outcomes, task_coverage


@pytest.mark.parametrize("samples", [5, 20, 100, 500])
def test_a_tasks_interval_covers_the_truth(samples):
    coverages = [task_coverage(mean / 1000, samples) for mean in [0, 1, 5, *range(10, 1000, 20), 995, 999, 1000]]
    assert min(coverages) >= 0.925 and sum(coverages) / len(coverages) >= 0.95


@pytest.mark.parametrize("average", [0.3, 50, 85.6, 99.7])
@pytest.mark.parametrize("samples", [2, 20])
def test_the_averages_interval_covers_the_truth(average, samples):
    assert average_coverage(average, samples, runs=300) >= 0.93


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.slow
def test_the_gate_seldom_fails_an_unchanged_model_or_passes_one_that_dropped_too_far(paired):
    assert gate_outcomes([0, 0, 0], 40, paired, runs=150, max_drop=0)["fail"] <= 0.05
    assert gate_outcomes([0, 0, 2.01], 40, paired, runs=150)["pass"] <= 0.05
    assert gate_outcomes([0, 0, 10], 100, paired, runs=20)["fail"] >= 0.95


def test_the_95th_percentile_of_20_latencies_is_not_their_maximum():
    seconds = [*range(1, 20), 100]
    replies = [Reply("task", 0, "", [], 0, "", seconds=each, received=1000.0) for each in seconds]
    assert speed(replies).p95_seconds == pytest.approx(19 + 0.05 * 81)
