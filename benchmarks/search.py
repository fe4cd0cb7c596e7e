"""Drives the real search logic with every row of RULER's leaderboard, and with made-up curves.

python -m benchmarks.search [rows|curves|gates]
"""

import statistics
import sys
from collections import Counter

from ruler.record.comparison_file import Limits
from ruler.suites.ruler.leaderboard import published
from tests.support.official import BAR, PAPER_LENGTHS
from tests.support.simulated_gates import searched_gate
from tests.support.simulated_models import halves, simulate_search

OVER, UNDER = BAR + 1.01, BAR - 1.01  # a hair past the tolerance, where a verdict is likeliest to be wrong
CURVES = {
    "falling, past the tolerance on both sides": [96, 94, 90, OVER, UNDER, 70],
    "a plateau just over it": [OVER] * 6,
    "a plateau just under it": [UNDER] * 6,
    "a plateau over it, and then under it": [OVER] * 5 + [UNDER],
    "a plateau on the bar": [BAR] * 6,
    "a dip to 40 at 16K": [96, 95, 40, 93, 92, 90],
    "a dip to 80 at 8K": [96, 80, 94, 93, 92, 90],
    "a dip just under it at 32K": [96, 95, 94, UNDER, 92, 90],
}


def share(runs, outcome):
    return f"{100 * sum(getattr(run, outcome) for run in runs) / len(runs):.1f}%"


def savings(runs):
    total = sum(run.full for run in runs) / sum(run.tokens for run in runs)
    return f"median saving {statistics.median(run.saving for run in runs):.1f}x, total {total:.1f}x"


def rows(seeds):
    cases = {
        "uneven tasks": {},
        "uneven tasks, 64 threads": {"threads": 64},
        "every task at the average": {"unevenness": 0},
        "uneven tasks, --tolerance 0": {"tolerance": 0},
    }
    for label, options in cases.items():
        print(f"{label}: {seeds} seeds each")
        for part, chosen in zip(("tuned on", "held out"), halves(published()), strict=True):
            runs = [
                (row, simulate_search(row.averages, (1000 + number, seed), **options))
                for number, row in enumerate(chosen)
                for seed in range(seeds)
            ]
            each, makers = [run for _, run in runs], [run for row, run in runs if row.by_maker]
            print(
                f"  {part}: answered {share(each, 'answered')} (makers' rows {share(makers, 'answered')}), "
                f"wrong {share(each, 'wrong')}, {savings(each)}, least {min(run.saving for run in each):.1f}x",
                flush=True,
            )


def curves(seeds):
    print(f"made-up curves: {seeds} seeds each")
    for number, (name, averages) in enumerate(CURVES.items()):
        curve = dict(zip(PAPER_LENGTHS, averages, strict=True))
        runs = [simulate_search(curve, (2000 + number, seed)) for seed in range(seeds)]
        print(
            f"  {name:<44}wrong {share(runs, 'wrong')}, answered {share(runs, 'answered')}, "
            f"a dip named {share(runs, 'names_dip')}, least saving {min(run.saving for run in runs):.1f}x",
            flush=True,
        )


def gates(seeds):
    average, each_task = Limits(max_drop=3), Limits(max_task_drop=5)
    cases = {  # the limits, the share of answers that are drawn afresh, and the drops
        "max_drop 3, equal": (average, 0.2, lambda lengths: {}),
        "max_drop 3, equal, with unrelated answers": (average, 1, lambda lengths: {}),
        "max_drop 3, 10 worse": (average, 0.2, lambda lengths: dict.fromkeys(lengths, 10)),
        "max_drop 3, 10 worse, with unrelated answers": (average, 1, lambda lengths: dict.fromkeys(lengths, 10)),
        "max_drop 3, 10 worse at the longest only": (average, 0.2, lambda lengths: {lengths[-1]: 10}),
        "max_drop 3, 3.01 worse at the longest only": (average, 0.2, lambda lengths: {lengths[-1]: 3.01}),
        "max_drop 3, 2.99 worse": (average, 0.2, lambda lengths: dict.fromkeys(lengths, 2.99)),
        "max_task_drop 5, equal": (each_task, 0.2, lambda lengths: {}),
        "max_task_drop 5, vt 15 worse at the longest": (each_task, 0.2, lambda lengths: {(lengths[-1], "vt"): 15}),
    }
    print(f"the gate, on the held-out rows as baselines: {seeds} seeds each")
    for name, (limits, rerolled, drops) in cases.items():
        runs = []
        for number, row in enumerate(halves(published())[1]):
            averages = {length: score for length, score in row.averages.items() if score >= 20}  # there is room to drop
            runs += [
                searched_gate(averages, drops(sorted(averages)), limits, (number, seed), rerolled)
                for seed in range(seeds)
            ]
        outcomes = ", ".join(
            f"{each} {count / len(runs):.1%}" for each, count in Counter(each for each, _ in runs).most_common()
        )
        print(
            f"  {name:<48}{outcomes}; 1/{1 / statistics.fmean(cost for _, cost in runs):.1f} of two full runs",
            flush=True,
        )


if __name__ == "__main__":
    for part, seeds in ((rows, 100), (curves, 1000), (gates, 10)):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part(seeds)
