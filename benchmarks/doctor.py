"""How often the doctor names a planted fault, and how often it reports one that is not there, in simulated time."""

import sys
from statistics import fmean, median

from tests.support.simulated_deployments import FAULTS, SOUND, drawn, kinds_in, simulate

RUNS = 1000
FIRST_SEED = 100_000  # the tests use the seeds from 0


def main(first_seed):
    print("| Deployment | Names its fault | Reports another | Could not tell | Median seconds |\n|---|---|---|---|---|")
    for kind in (*FAULTS, *SOUND):
        runs = [simulate(drawn(kind, seed), seed=seed) for seed in range(first_seed, first_seed + RUNS)]
        found = [checks for checks, _, _ in runs]
        named = f"{fmean(kind in kinds_in(checks) for checks in found):.1%}" if kind in FAULTS else ""
        other = fmean(any(each.verdict == "faulty" and kind not in each.kinds for each in checks) for checks in found)
        unknown = fmean({each.verdict for each in checks} - {"sound"} == {"unknown"} for checks in found)
        print(f"| {kind} | {named} | {other:.1%} | {unknown:.1%} | {median(run[1] for run in runs):.0f} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else FIRST_SEED)
