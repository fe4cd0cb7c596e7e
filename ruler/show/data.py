"""Reports and comparisons as JSON. docs/formats.md describes it, and fields are only ever added."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, replace
from typing import Any

from ruler.analyse.assessment import Assessment
from ruler.analyse.candidate import Candidate
from ruler.analyse.comparison import Comparison, Pair
from ruler.analyse.gates import OUTCOMES
from ruler.analyse.intervals import Interval, interval
from ruler.analyse.length_card import LengthCard, TaskCard, length_card
from ruler.analyse.ranking import Ranking
from ruler.analyse.scorecard import Scorecard
from ruler.cost.spending import Spending
from ruler.show import verdict
from ruler.show.findings import advice_on
from ruler.show.notes import notes
from ruler.show.versus import caveats, fine_print
from ruler.version import __version__

JSON_FORMAT = 1


def report_data(models: Sequence[Assessment], comparisons: Sequence[Comparison]) -> dict[str, Any]:
    data = {"format": JSON_FORMAT, "kind": "report", "ruler_version": __version__, "models": list(map(_model, models))}
    if not comparisons:
        return data
    first, suites = _comparison(comparisons[0]), {each.suite.name: _comparison(each) for each in comparisons}
    for other in suites.values():  # at the top, `changes` lists the lengths and the tasks of every suite
        for pair, others_pair in zip(first["changes"], other["changes"], strict=True):
            lengths = {change["length"]: change for change in pair["lengths"]}
            for change in others_pair["lengths"]:
                lengths.setdefault(change["length"], deepcopy(change))["tasks"] |= change["tasks"]
            pair["lengths"] = [lengths[length] for length in sorted(lengths)]
    # If several suites are gated, the worst outcome stands at the top.
    gates = sorted(
        filter(None, (each["gate"] for each in suites.values())), key=lambda gate: OUTCOMES.index(gate["outcome"])
    )
    first["gate"] = next(iter(gates), None)
    return {**data, "kind": "comparison", **first, "suites": suites}


def _comparison(comparison: Comparison) -> dict[str, Any]:
    ranking, answer = comparison.ranking, verdict.answer_of(comparison)
    rows = [
        {
            "rank": rank,
            "name": standing.name,
            "source": standing.source,
            "claimed_length": standing.claimed,
            "effective_length": standing.effective,
            "lower_bound": standing.lower_bound,
            "averages": {str(length): _rounded(average) for length, average in standing.averages.items()},
            "mean": _rounded(standing.mean),
            "baseline": standing.baseline and {"length": standing.baseline[0], "score": _rounded(standing.baseline[1])},
            **(_candidate(standing.candidate, ranking) if standing.candidate else {}),
        }
        for rank, standing in enumerate(comparison.standings, start=1)
    ]
    return {
        "verdict": [*answer.sentences, *answer.stopped, *answer.more],
        "compared_at": ranking.compared_at,
        "need": ranking.need and {"length": ranking.need, "models": [each.name for each in ranking.holding]},
        "caveats": caveats(comparison) + fine_print(comparison),
        "ranking": rows,
        "changes": list(map(_pair, comparison.pairs)),
        "gate": comparison.gate and asdict(comparison.gate),
    }


def _candidate(candidate: Candidate, ranking: Ranking) -> dict[str, Any]:
    length = ranking.compared_length(candidate)
    return {
        "held_length": candidate.reach.held if candidate in ranking.ranked else None,
        "request_cost": length.request_cost if length else None,
        "latency_seconds": _rounded(length.latency) if length else None,
        "spent": candidate.card.model.spending.spent,
        "tied_with": [other.name for other in ranking.tied_with(candidate)],
        "holds_need": ranking.holds.get(candidate),
        "cut_short": candidate.is_cut_short,
        "problem": candidate.card.model.problem,
    }


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 4)


def _bounds(bounds: Interval | None) -> list[float] | None:
    return [round(bounds.low, 2), round(bounds.high, 2)] if bounds else None


def _spending(spending: Spending) -> dict[str, Any]:
    counts = {name: value for name, value in vars(spending).items() if name not in ("price", "money", "billed")}
    return {"spent": spending.spent, **counts, "lost_at_most": spending.lost_money if spending.price else None}


def _model(model: Assessment) -> dict[str, Any]:
    """At the top stands the official verdict, with the tasks, the speed and the notes of every suite."""
    gate, official = model.gate and asdict(model.gate), {card.length: card for card in model.official.lengths}
    lengths = [
        replace(
            official.get(whole.length, whole), tasks=whole.tasks, speed=whole.speed, server_tokens=whole.server_tokens
        )
        for whole in (length_card(result, only=()) for result in model.model.lengths)
    ]
    cards = [model.official, *model.cards]
    return {
        "name": model.model.name,
        "folder": str(model.model.folder),
        **_verdict(model.official),
        "settings": dict(next(filter(None, (card.settings for card in cards)), {})),
        "notes": list(dict.fromkeys(note for card in cards for note in notes(card))),
        "lengths": list(map(_length, lengths)),
        "gate": gate,
        "cost": {**_spending(spending := model.model.spending), "price": spending.price and asdict(spending.price)},
        "found": {name: how for result in model.model.lengths for name, how in result.manifest.found.items()},
        "suites": {
            card.suite.name: {**_verdict(card), "gate": gate if card.suite is model.gated else None}
            for card in model.cards
        },
    }


def _verdict(card: Scorecard) -> dict[str, Any]:
    base = card.baseline
    return {
        "claimed_length": card.claimed,
        "claim_is_served_window": card.claim_is_window,
        "threshold": _rounded(card.threshold),
        "keep": card.bar.keep,
        "baseline": base
        and {"length": base.length, "score": _rounded(base.average), "interval": _bounds(base.interval)},
        "chance": _rounded(card.chance),
        "effective_length": card.effective_length,
        "lower_bound": card.is_lower_bound,
        "cliff": card.cliff and card.cliff.length,
        "mixed": list(card.mixed),
        "screening": card.is_screening,
        "comparable": card.is_comparable,
        "task_set": list(card.task_set),
        "paper_averages": card.paper_averages,
        "quoted_averages": {label: _rounded(mean) for label, mean in card.quoted_averages.items()},
        "settings": dict(card.settings),
        "advice": (advice := advice_on(card)) and asdict(advice),
        "search": card.search and asdict(card.search),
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
        "doubt": card.doubt,
        "passes": card.passes,
        "too_close": card.too_close,
        "samples_to_settle": card.samples_to_settle,
        "categories": {name: _rounded(score) for name, score in card.categories.items()},
        "server_prompt_tokens": _rounded(card.server_tokens),
        "speed": card.speed and {name: _rounded(value) for name, value in asdict(card.speed).items()},
        "cost": {**_spending(card.spending), "per_request": card.request_cost},
        "given_up_as": card.result.manifest.given_up_as,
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
        "failed": len(result.failed),
        "too_long": len(result.too_long),
        "redone": sum(reply.redone in ("all", "empty") for reply in result.replies),
        "stopped_early": entry.stopped_early,
        "made_elsewhere": entry.made_elsewhere,
        "measures": {each.name: _rounded(value) for each, value in card.measures.items()},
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
        "gate": pair.gate and asdict(pair.gate),
        "lengths": lengths,
    }
