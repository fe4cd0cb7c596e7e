"""Reports and comparisons as JSON and CSV. docs/formats.md describes both; fields are only ever added."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ruler.analysis.gates import Gate
from ruler.analysis.intervals import Interval, interval
from ruler.analysis.ranking import Comparison, Pair
from ruler.analysis.scorecard import LengthCard, Scorecard, TaskCard
from ruler.results.exports import as_csv
from ruler.version import __version__
from ruler.views.findings import notes
from ruler.views.tables import taints
from ruler.views.versus import caveats

JSON_FORMAT = 1
_CSV_HEADER = (
    "model",
    "length",
    "task",
    "score",
    "low",
    "high",
    "strict",
    "samples",
    "nulls",
    "cut_off",
    "truncated",
    "effective_length",
)


def report_data(cards: Sequence[Scorecard], gates: Sequence[Gate | None]) -> dict[str, Any]:
    models = [{**_model(card), "gate": gate and asdict(gate)} for card, gate in zip(cards, gates, strict=True)]
    return {"format": JSON_FORMAT, "kind": "report", "ruler_version": __version__, "models": models}


def comparison_data(comparison: Comparison) -> dict[str, Any]:
    ranking = [
        {
            "rank": rank,
            "name": standing.name,
            "source": standing.source,
            "claimed_length": standing.claimed,
            "effective_length": standing.effective,
            "lower_bound": standing.lower_bound,
            "averages": {str(length): _rounded(average) for length, average in standing.averages.items()},
        }
        for rank, standing in enumerate(comparison.standings, start=1)
    ]
    return {
        **report_data(comparison.cards, [None] * len(comparison.cards)),
        "kind": "comparison",
        "caveats": caveats(comparison),
        "ranking": ranking,
        "changes": list(map(_pair, comparison.pairs)),
        "gate": comparison.gate and asdict(comparison.gate),
    }


def scores_csv(cards: Sequence[Scorecard], comparison: Comparison | None = None) -> str:
    """One row for each model, length and task, with `average` as a task."""
    rows: list[list[Any]] = []
    for card in cards:
        for length in card.lengths:
            official = [length.tasks[name] for name in length.averaged_tasks]
            entries = [
                (name, task.result.score, task.interval, task.breakdown.strict if task.breakdown else None, [task])
                for name, task in length.tasks.items()
            ]
            entries += [("average", length.average, length.interval, length.strict, official)] if length.counted else []
            for name, score, bounds, strict, tasks in entries:
                flags, samples = taints(tasks), sum(task.result.samples or 0 for task in tasks)
                low, high = _bounds(bounds) or (None, None)
                figures = [_rounded(score), low, high, _rounded(strict), samples or None]
                rows.append(
                    [
                        card.model.name,
                        length.length,
                        name,
                        *figures,
                        *(flags.get(flag, 0) for flag in "nct"),
                        card.effective_length,
                    ]
                )
    for standing in comparison.standings if comparison else ():
        if standing.card is None:
            name = f"{standing.name} [{standing.source}]"
            rows += [
                [name, length, "average", score, *[None] * 7, standing.effective]
                for length, score in standing.averages.items()
            ]
    return as_csv(rows, _CSV_HEADER)


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)


def _bounds(bounds: Interval | None) -> list[float] | None:
    return [round(bounds.low, 2), round(bounds.high, 2)] if bounds else None


def _model(card: Scorecard) -> dict[str, Any]:
    return {
        "name": card.model.name,
        "folder": str(card.model.folder),
        "claimed_length": card.claimed,
        "threshold": card.threshold,
        "effective_length": card.effective_length,
        "lower_bound": card.is_lower_bound,
        "cliff": card.cliff and card.cliff.length,
        "screening": card.is_screening,
        "comparable": card.has_all_tasks and not card.own_material,
        "task_set": list(card.task_set),
        "paper_averages": card.paper_averages,
        "settings": dict(card.settings),
        "search": card.search,
        "notes": notes(card),
        "lengths": list(map(_length, card.lengths)),
    }


def _length(card: LengthCard) -> dict[str, Any]:
    return {
        "length": card.length,
        "average": _rounded(card.average),
        "interval": _bounds(card.interval),
        "strict": _rounded(card.strict),
        "counted": card.counted,
        "passes": card.passes,
        "too_close": card.too_close,
        "samples_to_settle": card.samples_to_settle,
        "categories": {name: _rounded(score) for name, score in card.categories.items()},
        "server_prompt_tokens": _rounded(card.server_tokens),
        "speed": card.speed and {name: _rounded(value) for name, value in asdict(card.speed).items()},
        "tasks": {name: _task(task) for name, task in card.tasks.items()},
    }


def _task(card: TaskCard) -> dict[str, Any]:
    result, entry = card.result, card.result.entry
    return {
        "category": entry.category,
        "score": result.score,
        "interval": _bounds(card.interval),
        "samples": result.samples,
        "nulls": result.nulls,
        "stopped_early": entry.stopped_early,
        "made_elsewhere": entry.made_elsewhere,
        "breakdown": card.breakdown and asdict(card.breakdown),
    }


def _pair(pair: Pair) -> dict[str, Any]:
    lengths = [
        {
            "length": change.base.length,
            "new_length": change.new and change.new.length,
            "change": _rounded(change.change),
            "interval": _bounds(change.interval),
            "paired": change.paired,
            "missing_tasks": change.missing_tasks,
            "tasks": {
                name: {
                    "change": _rounded(task.change),
                    "interval": _bounds(interval(task.strata) if task.strata else None),
                    "paired": task.paired,
                    "worse": list(task.worse),
                    "better": list(task.better),
                }
                for name, task in change.tasks.items()
            },
        }
        for change in pair.lengths
    ]
    return {
        "base": pair.base.model.name,
        "new": pair.new.model.name,
        "differences": pair.differences,
        "lengths": lengths,
    }
