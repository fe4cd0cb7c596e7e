"""How often a relative verdict is confidently wrong, in seeded simulations: python -m benchmarks.relative [RUNS]"""

import itertools
import statistics
import sys

import numpy as np

from tests.support import simulated_baselines as simulated

KINDS = [(95, 0, 0), (60, 0, 0), (60, 25, 0), (80, 0, 0.8)]  # baseline score, chance, and how alike the lengths are
SAMPLES = (20, 100, 500)


def main(runs):
    cases = list(itertools.islice(itertools.cycle(itertools.product(KINDS, SAMPLES)), runs))
    print(f"{runs} runs of each model, shared evenly among {len(KINDS)} kinds and {SAMPLES} samples per task")
    print("| Model | Report | Gate | Search | Search's median saving at 500 |\n|---|---|---|---|---|")
    for name, kept in simulated.SHAPES.items():
        shares = [
            statistics.fmean(
                is_wrong(simulated.Model(kept, *kind), samples, np.random.default_rng(seed))
                for seed, (kind, samples) in enumerate(cases)
            )
            for is_wrong in simulated.CHECKS
        ]
        models = [simulated.Model(kept, *kind) for kind in KINDS]
        plans = [simulated.search(model, 500, np.random.default_rng(seed)) for model in models for seed in range(25)]
        spent = [sum(length * sum(counts.values()) for length, counts in plan.taken().items()) for plan in plans]
        saving = 500 * len(simulated.TASKS) * sum(simulated.LENGTHS) / statistics.median(spent)
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} | {saving:.1f}x |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1200)
