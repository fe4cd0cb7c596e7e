"""The jobs, as `import ruler` offers them. The command line is a thin layer over these."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

from ruler.analysis import ranking
from ruler.analysis.gates import min_effective_gate
from ruler.analysis.scorecard import judge
from ruler.errors import UsageError
from ruler.records import BAR, Progress
from ruler.results.reading import read_model, read_models
from ruler.settings import Lengths, PathLike, Settings, parse_length, parse_lengths
from ruler.views.result import Report

Length = int | str


class LoggedProgress(Progress):
    """The default: notes and warnings go to the `ruler` logger."""

    def note(self, message: str) -> None:
        logging.getLogger("ruler").info("%s", message)

    def warn(self, message: str) -> None:
        logging.getLogger("ruler").warning("%s", message)


def run(settings: Settings, *, claimed: Length | None = None, progress: Progress | None = None) -> Report:
    """Generate, ask and score, sending only what is missing. Raises RulerError if anything stays missing."""
    from ruler.pipeline.run import run as run_job

    claim = _length(claimed, "--claimed")
    outcome = run_job(settings, progress or LoggedProgress())
    if outcome.error:
        raise outcome.error
    return Report([judge(read_model(outcome.folder), claim)])


def search(
    settings: Settings,
    *,
    claimed: Length | None = None,
    threshold: float = BAR,
    confidence: float = 0.95,
    resolution: Length | None = None,
    budget: float | str | None = None,
    progress: Progress | None = None,
) -> Report:
    """Find the effective length, sampling each length only until it is settled.

    The candidates double up to `claimed`, unless `settings.max_seq_length` is changed from its default.
    """
    from ruler.pipeline.search import Goal
    from ruler.pipeline.search import search as search_job

    outcome = search_job(
        settings, Goal(claimed, threshold, confidence, resolution, budget), progress or LoggedProgress()
    )
    if outcome.error:
        raise outcome.error
    return Report([judge(read_model(outcome.folder), _length(claimed, "--claimed"), threshold)])


def generate(settings: Settings, *, progress: Progress | None = None) -> Path:
    """Write the data files only, and return the model's folder."""
    from ruler.pipeline.generate import generate as generate_job

    return generate_job(settings, progress or LoggedProgress())


def score(folder: PathLike, *, progress: Progress | None = None) -> Report:
    """Score saved replies again, and rewrite summary.csv."""
    from ruler.pipeline.rescore import rescore

    rescore(Path(folder), progress or LoggedProgress())
    return report(folder)


def report(
    folder: PathLike,
    *,
    claimed: Length | None = None,
    threshold: float | None = None,
    min_effective: Length | None = None,
) -> Report:
    """Read a model's folder, or a result folder with several."""
    _check_points(threshold, "--threshold")
    claim, wanted = _length(claimed, "--claimed"), _length(min_effective, "--min_effective")
    if wanted and threshold is None:
        threshold = BAR  # a gate never takes its bar from a search in the folder
    cards = [judge(model, claim, threshold) for model in ranking.with_distinct_names(read_models(Path(folder)))]
    return Report(cards, [min_effective_gate(card, wanted) if wanted else None for card in cards])


def compare(
    folders: Sequence[PathLike],
    *,
    claimed: Lengths | None = None,
    threshold: float | None = None,
    leaderboard: bool = False,
    max_drop: float | None = None,
) -> Report:
    """Rank models, and compare each with the first. `claimed` is one length for all, or one each."""
    _check_points(threshold, "--threshold")
    _check_points(max_drop, "--max_drop")
    models = [model for folder in folders for model in read_models(Path(folder))]
    if len(models) < (1 if leaderboard else 2):
        raise UsageError("There is only one model to compare. Give another folder, or add --leaderboard.")
    if max_drop is not None and (len(folders), len(models)) != (2, 2):
        raise UsageError(
            "--max_drop needs two folders, BASE and NEW, of one model each, "
            f"not {len(models)} models in {len(folders)}."
        )
    claims: list[int | None] = [*parse_lengths(claimed, "--claimed")] if claimed else [None]
    if len(claims) not in (1, len(models)):
        raise UsageError(
            f"--claimed takes one length, or one for each of: {', '.join(model.name for model in models)}."
        )
    comparison = ranking.compare(models, claims * (len(models) // len(claims)), threshold, leaderboard, max_drop)
    return Report(comparison.cards, comparison=comparison)


def _length(given: Length | None, flag: str) -> int | None:
    return None if given is None else parse_length(given, flag)


def _check_points(points: float | None, flag: str) -> None:
    if points is not None and not 0 <= points <= 100:
        raise UsageError(f"{flag} must be from 0 to 100, not {points}.")
