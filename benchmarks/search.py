"""Drives the real search logic with the 32 models that RULER's authors measured.

python -m benchmarks.search [climbs|brackets]
"""

import statistics
import sys

from ruler.suites.ruler.leaderboard import published
from tests.support.official import BAR, PAPER_LENGTHS
from tests.support.simulated_models import FULL_MATRIX, deciding_gap, simulate_bracket, simulate_search

ON_THE_BAR = {
    "on the bar at every length": [BAR] * 6,
    "a hair under it at every length": [BAR - 0.01] * 6,
    "on the bar at 32K": [96, 94, 90, BAR, 78, 60],
    "a hair under it at 64K": [96, 95, 93, 90, BAR - 0.01, 70],
    "on it at 32K, a hair under from 64K": [95, 92, 88, BAR, BAR - 0.01, BAR - 0.01],
}


def share(runs, outcome):
    return f"{100 * sum(getattr(run, outcome) for run in runs) / len(runs):.1f}%"


def brackets(seeds):
    """The constants of the bracket search were chosen on the models at even places, with other seeds."""
    models = [row for row in published() if not row.by_maker]
    cases = {
        "uneven tasks, 4 threads": {},
        "uneven tasks, 64 threads": {"threads": 64},
        "every task at the average": {"unevenness": 0},
        "sharp cliffs": {"is_sharp": True},
    }
    for label, options in cases.items():
        runs = [
            [simulate_bracket(row.averages, (1000 + number, seed), **options) for seed in range(seeds)]
            for number, row in enumerate(models)
        ]
        print(f"--bracket 2, {label}: {seeds} seeds each")
        for part, chosen in (("held out", runs[1::2]), ("tuned on", runs[::2]), ("all", runs)):
            each = [run for own in chosen for run in own]
            print(
                f"  {part:<9} closed {share(each, 'closed')}, wrong {share(each, 'wrong')}, "
                f"median saving {statistics.median(run.saving for run in each):.1f}x, "
                f"total {FULL_MATRIX * len(each) / sum(run.tokens for run in each):.1f}x",
                flush=True,
            )
    for number, (name, averages) in enumerate(ON_THE_BAR.items()):
        curve = dict(zip(PAPER_LENGTHS, averages, strict=True))
        runs = [simulate_bracket(curve, (2000 + number, seed), is_sharp=True) for seed in range(seeds)]
        print(f"  {name:<38}wrong {share(runs, 'wrong')}", flush=True)


def climbs(seeds):
    models = [row for row in published() if not row.by_maker]
    for label, unevenness in (("tasks spread unevenly", 1.0), ("every task at the average", 0.0)):
        runs = {
            row.model: [simulate_search(row.averages, (number, seed), unevenness) for seed in range(seeds)]
            for number, row in enumerate(models)
        }
        everything = [run for each in runs.values() for run in each]
        clear = [run for row in models if deciding_gap(row.averages) >= 1 for run in runs[row.model]]
        savings = {model: statistics.median(run.saving for run in each) for model, each in runs.items()}
        worst = min(savings, key=savings.get)
        print(f"{label}: {len(models)} models, {seeds} seeds each")
        print(f"  median saving       {statistics.median(run.saving for run in everything):.1f}x")
        print(f"  total saving        {FULL_MATRIX * len(everything) / sum(run.tokens for run in everything):.1f}x")
        print(
            f"  worst model         {savings[worst]:.1f}x ({worst}); "
            f"worst run {min(run.saving for run in everything):.1f}x"
        )
        print(f"  right               {share(clear, 'right')} of the {len(clear)} runs a point or more from the bar")
        print(f"  confidently wrong   {share(everything, 'wrong')} of all {len(everything)} runs")
    print(f"made-up models, {3 * seeds} seeds each: confidently wrong")
    for number, (name, averages) in enumerate(ON_THE_BAR.items()):
        runs = [
            simulate_search(dict(zip(PAPER_LENGTHS, averages, strict=True)), (100 + number, seed))
            for seed in range(3 * seeds)
        ]
        print(f"  {name:<38}{share(runs, 'wrong')}")


if __name__ == "__main__":
    for part, seeds in ((climbs, 100), (brackets, 25)):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part(seeds)
