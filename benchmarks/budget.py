"""How often a documents budget is too long, and how often its range holds the truth, on simulated sheets."""

from itertools import product
from statistics import fmean

from tests.support.simulated_sheets import draw, simulate_run, simulate_search

RUNS = 2000
# The share of the baseline's lead over chance that is kept at 8K, 16K, 32K and 64K. The bar is 85%.
CURVES = {
    "no loss": (1, 1, 1, 1),
    "a cliff after 16K": (1, 0.98, 0.5, 0.3),
    "a slow fall": (0.95, 0.88, 0.8, 0.7),
    "a hair under the bar": (0.849, 0.849, 0.849, 0.849),
}


def main():
    print(
        "| Curve | Questions | Too long, at worst | In the range, at worst | Exact, on average |\n|---|---|---|---|---|"
    )
    for (name, kept), (questions, repeats) in product(CURVES.items(), [(20, 5), (30, 5), (50, 3), (100, 2)]):
        cells = []
        for by_question, (start, known) in product((True, False), [(1, 0), (0.9, 0.1), (0.6, 0.3)]):
            sheets = [draw(kept, questions, repeats, by_question, seed, start, known) for seed in range(RUNS)]
            for simulate in (simulate_run, simulate_search):
                found = [simulate(kept, *sheet) for sheet in sheets]
                cells.append(
                    (
                        fmean(each.low > each.truth for each in found),
                        fmean(each.low <= each.truth <= each.high for each in found),
                        fmean(each.low == each.truth for each in found),
                    )
                )
        too_long, held, exact = zip(*cells, strict=True)
        print(f"| {name} | {questions} | {max(too_long):.1%} | {min(held):.1%} | {fmean(exact):.0%} |", flush=True)


if __name__ == "__main__":
    main()
