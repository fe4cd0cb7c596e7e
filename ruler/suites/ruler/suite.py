"""The paper's 13 tasks, its bar, and its summary figures."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from ruler.core.lengths import nominal
from ruler.suites.ruler import leaderboard, wording
from ruler.suites.ruler.common_words import CommonWords
from ruler.suites.ruler.frequent_words import FrequentWords
from ruler.suites.ruler.niah import Niah
from ruler.suites.ruler.qa import Qa
from ruler.suites.ruler.variable_tracking import VariableTracking
from ruler.suites.suite import Bar, Published, Suite

_WEIGHTS = {"avg": [1] * 6, "wavg_inc": [1, 2, 3, 4, 5, 6], "wavg_dec": [6, 5, 4, 3, 2, 1]}
_HOLDS, _COLLAPSED = 90, 60


class _Ruler(Suite):
    def texts(self, own: Mapping[str, str]) -> Mapping[str, str]:
        return wording.load_wording(own)

    def leaderboard(self) -> list[Published]:
        return leaderboard.published()

    def paper_averages(self, averages: Mapping[int, float]) -> dict[str, float] | None:
        """The plain mean over the paper's six lengths, and the means that favour long and short ones."""
        by_nominal = {nominal(length): average for length, average in sorted(averages.items())}
        if not set(leaderboard.PAPER_LENGTHS) <= set(by_nominal):
            return None
        scores = [by_nominal[length] for length in leaderboard.PAPER_LENGTHS]
        return {
            name: sum(weight * score for weight, score in zip(weights, scores, strict=True)) / sum(weights)
            for name, weights in _WEIGHTS.items()
        }

    def remarks(self, scores: Mapping[str, float], categories: Mapping[str, float]) -> list[str]:
        singles = [score for name, score in scores.items() if name in self.anchors]
        fallen = " and ".join(name for name in ("tracing", "aggregation") if categories.get(name, 100) < _COLLAPSED)
        if singles and fmean(singles) >= _HOLDS and fallen:
            return [f"single-needle retrieval holds while {fallen} collapsed: a needle test alone would miss this."]
        return []


SUITE = _Ruler(
    name="ruler",
    description="The 13 tasks of the RULER benchmark, whose scores are comparable with published ones.",
    categories={
        "retrieval": "retrieval",
        "tracing": "multi-hop tracing",
        "aggregation": "aggregation",
        "qa": "question answering",
    },
    table=Path(__file__).with_name("tasks.yaml"),
    families={
        "niah": Niah,
        "variable_tracking": VariableTracking,
        "common_words_extraction": CommonWords,
        "freq_words_extraction": FrequentWords,
        "qa": Qa,
    },
    wording=wording.ENTRIES,
    groups={
        "smoke": ("niah_single_2", "niah_multikey_2", "niah_multiquery", "vt", "fwe", "qa_2"),
        # NVIDIA's names for three of the categories.
        "niah": ("retrieval",),
        "multi_hop_tracing": ("tracing",),
        "question_answering": ("qa",),
    },
    bar=Bar(threshold=85.6),  # Llama-2-7B's score at 4K
    anchors=("niah_single_2", "niah_single_1", "niah_single_3"),
    fits_from=4000,
    chief_depths=("retrieval",),
    leaderboard_source="the RULER leaderboard (Hsieh et al., 2024; github.com/NVIDIA/RULER)",
)
