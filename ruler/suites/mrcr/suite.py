"""The two suites, and the means over bins that model cards quote."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ruler.core.lengths import doubling, short_length
from ruler.suites.family import Family
from ruler.suites.mrcr.families import DeepMindMrcr, OpenAiMrcr
from ruler.suites.suite import Suite, mean_over

_SHORTEST = 8192


class _Mrcr(Suite):
    def quoted_averages(self, tasks: Mapping[str, Mapping[int, Sequence[float]]]) -> dict[str, float]:
        means = {
            f"{name} up to {short_length(longest)}": mean_over(doubling(_SHORTEST, longest), scores)
            for name, scores in tasks.items()
            for longest in (2**17, 2**20)
        }
        return {label: mean for label, mean in means.items() if mean is not None}


def _suite(name: str, publisher: str, table: str, family: type[Family]) -> Suite:
    return _Mrcr(
        name=name,
        description=f"{publisher}'s published MRCR v2, with its own bins, prompts and score.",
        categories={name: f"{publisher}'s MRCR"},
        table=Path(__file__).with_name(table),
        families={name: family},
        reasons=True,
        baseline_length=_SHORTEST,
        has_strict_score=False,
    )


OPENAI = _suite("mrcr", "OpenAI", "openai.yaml", OpenAiMrcr)
DEEPMIND = _suite("mrcr_deepmind", "Google DeepMind", "deepmind.yaml", DeepMindMrcr)
