"""How often a relative verdict is confidently wrong, in seeded simulations: python -m benchmarks.relative [RUNS]"""

import statistics
import sys

import numpy as np

from tests.support import simulated_baselines as simulated

KINDS = [(95, 0, 0), (60, 0, 0), (60, 25, 0), (80, 0, 0.8)]  # baseline score, chance, and how alike the lengths are
CHECKS = (simulated.report_is_wrong, simulated.gate_is_wrong, simulated.search_is_wrong)


def main(runs):
    print(f"The worst of {len(KINDS)} kinds of model at 20 and at 500 samples per task, {runs} runs each")
    print("| Model | Report | Gate | Search | Search's median saving at 500 |\n|---|---|---|---|---|")
    for name, kept in simulated.SHAPES.items():
        models = [simulated.Model(kept, *kind) for kind in KINDS]
        worst = [
            max(simulated.share_wrong(check, model, samples, runs) for model in models for samples in (20, 500))
            for check in CHECKS
        ]
        plans = [simulated.search(model, 500, np.random.default_rng(seed)) for model in models for seed in range(25)]
        spent = [sum(length * sum(counts.values()) for length, counts in plan.taken().items()) for plan in plans]
        saving = 500 * len(simulated.TASKS) * sum(simulated.LENGTHS) / statistics.median(spent)
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in worst)} | {saving:.1f}x |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000)
