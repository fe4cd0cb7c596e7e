"""How often the intervals cover the truth, and what the regression gate says: python -m benchmarks.intervals"""

import statistics

from tests.support.simulated_gates import average_coverage, gate_outcomes, task_coverage

AVERAGES = (0.3, 5, 50, 85.6, 96, 99.7)
RUNS = 1000
GATE_RUNS = 300


def main():
    print(f"samples | one task: mean, least | the average at {AVERAGES}")
    for samples in (20, 100, 500):
        single = [task_coverage(mean / 500, samples) for mean in range(501)]
        stratified = ", ".join(f"{average_coverage(average, samples, RUNS):.1%}" for average in AVERAGES)
        print(f"{samples:>7} | {statistics.fmean(single):.1%}, {min(single):.1%} | {stratified}", flush=True)
    print("\n--max_drop 2 over three lengths: pass / fail / cannot tell")
    for drop in (0, 2.01, 4):
        for samples in (100, 500):
            shares = [gate_outcomes([0, 0, drop], samples, paired, GATE_RUNS).values() for paired in (True, False)]
            paired, unpaired = (" / ".join(f"{share:.1%}" for share in each) for each in shares)
            print(f"drop {drop} at one length, {samples} samples | paired {paired} | unpaired {unpaired}", flush=True)


if __name__ == "__main__":
    main()
