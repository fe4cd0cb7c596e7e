"""The paper's summary figures, from each length's average."""

from __future__ import annotations

from collections.abc import Mapping

from ruler.records import PAPER_LENGTHS

# NVIDIA's lengths are round thousands where the paper's are powers of two.
_PAPER_LENGTH_OF = {1000 * 2**power: 1024 * 2**power for power in range(2, 11)} | {1_000_000: 1024**2}


def nominal(length: int) -> int:
    return _PAPER_LENGTH_OF.get(length, length)


def passes(average: float, threshold: float) -> bool:
    return average >= threshold - 1e-9  # a mean of two-decimal scores may land a rounding error under the bar


def effective_length(averages: Mapping[int, float], threshold: float) -> int:
    return max((length for length, average in averages.items() if passes(average, threshold)), default=0)


def paper_averages(averages: Mapping[int, float]) -> dict[str, float] | None:
    """The plain mean over the paper's six lengths, and the means that favour long and short ones."""
    by_nominal = {nominal(length): average for length, average in sorted(averages.items())}
    if not set(PAPER_LENGTHS) <= set(by_nominal):
        return None
    scores = [by_nominal[length] for length in PAPER_LENGTHS]
    weightings = {"avg": [1] * 6, "wavg_inc": [1, 2, 3, 4, 5, 6], "wavg_dec": [6, 5, 4, 3, 2, 1]}
    return {
        name: sum(weight * score for weight, score in zip(weights, scores, strict=True)) / sum(weights)
        for name, weights in weightings.items()
    }
