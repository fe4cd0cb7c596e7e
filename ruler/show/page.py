"""The self-contained HTML page."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ruler.analyse.assessment import Assessment
from ruler.analyse.breakdown import DEPTH_BINS, WRONG_KINDS, wrong_kind
from ruler.analyse.comparison import Comparison
from ruler.analyse.scorecard import Scorecard
from ruler.core.files import printable
from ruler.core.lengths import short_length
from ruler.record.compatibility import shown
from ruler.show import change_tables, findings, model_answer, tables, verdict, versus
from ruler.show.chart import draw_costs, draw_curves, inline_svg
from ruler.show.notes import explanation, notes
from ruler.suites.catalog import DEFAULT_SUITE
from ruler.suites.suite import Suite
from ruler.version import __version__

_EXAMPLES, _BREAKS = 8, 20
_EXAMPLE_CHARACTERS = 500


def render_page(models: Sequence[Assessment], comparisons: Sequence[Comparison]) -> str:
    environment = Environment(
        loader=PackageLoader("ruler.show", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    return environment.get_template("page.html").render(
        names=[model.model.name for model in models],
        sections=[_section(model, card, with_chart=not comparisons) for model in models for card in model.cards],
        comparisons=list(map(_comparison, comparisons)),
        legend=tables.legend([card for model in models for card in model.cards]),
        heat=_heat,
        version=__version__,
    )


def _heat(score: float) -> str:
    """One hue, darker as the score falls, so that it reads without colour."""
    loss = (1 - score / 100) ** 0.8
    red, green, blue = (
        round(light + loss * (dark - light)) for light, dark in zip((255, 252, 247), (140, 45, 4), strict=True)
    )
    return f"background:rgb({red},{green},{blue});color:{'#fff' if loss > 0.68 else '#111'}"


def _rule(card: Scorecard) -> str:
    tested = "tested, short of the first that fails," if card.search else "tested"
    rule = f"The effective length is the largest length {tested} whose average score"
    if card.bar.keep is None:
        return f"{rule} reaches {card.threshold:g}."
    rule += f" keeps {card.bar.keep:g}% of the model's own score at a short length, both measured above chance."
    baseline = card.baseline
    return rule + (f" That baseline is {baseline.average:.1f} at {short_length(baseline.length)}." if baseline else "")


def _suite_title(suite: Suite) -> str:
    return "RULER" if suite is DEFAULT_SUITE else f"Suite {suite.name}"


def _section(model: Assessment, card: Scorecard, with_chart: bool) -> dict[str, Any]:
    manifests = [length.result.manifest for length in card.lengths if length.result.manifest.settings]
    settings = {name: shown(value) for name, value in card.settings.items() if value not in (None, [], {})}
    if manifests:
        latest = max(manifests, key=lambda manifest: manifest.updated)
        settings |= {
            **latest.found,
            "endpoint": ", ".join(latest.endpoints) or "in process",
            "run": f"{latest.created}, ruler {latest.ruler_version}",
        }
    return {
        "title": f"{_suite_title(card.suite)}: {card.model.name}",
        "answer": model_answer.answer_of(model, card),
        "rule": _rule(card),
        "verdict": findings.verdict_lines(model, card),
        "explanation": (explained := explanation(card)),
        "notes": [note for note in notes(card) if note not in explained],
        "chart": inline_svg(draw_curves([([card], [])], "svg")) if with_chart and card.counted else None,
        "scores": tables.score_tables(card),
        "why": tables.break_tables(card, _BREAKS)
        + tables.depth_tables(card, DEPTH_BINS)
        + tables.wrong_answer_tables(card),
        "speed": tables.speed_tables(card) + tables.cost_tables(card),
        "cost": tables.cost_lines(model.model.spending),
        "examples": _examples(card),
        "tasks": _descriptions([card]) if with_chart else {},
        "settings": settings,
    }


def _examples(card: Scorecard) -> list[dict[str, Any]]:
    """A wrong answer from each task in turn, beginning at the cliff."""
    start = card.cliff and card.cliff.length
    examples = []
    for length in sorted(card.lengths, key=lambda length: (length.length != start, -length.length)):
        tasks = sorted(length.result.scored.values(), key=lambda task: task.score or 0)
        wrong = [[pair for pair in task.scored_replies if pair[1] < 1][:2] for task in tasks]
        for reply, score in filter(None, (pair for turn in zip_longest(*wrong) for pair in turn)):
            answer = reply.answer[:_EXAMPLE_CHARACTERS] + ("..." if len(reply.answer) > _EXAMPLE_CHARACTERS else "")
            kind = WRONG_KINDS[wrong_kind(length.result.tasks[reply.task], reply, score) or "other"]
            expected = ", ".join(dict.fromkeys(reply.references))[:_EXAMPLE_CHARACTERS]
            depths = ", ".join(f"{depth:.0%}" for depth in reply.depths[:10])
            examples.append(
                {
                    "length": short_length(length.length),
                    "reply": reply,
                    "answer": answer,
                    "kind": kind,
                    "expected": expected,
                    "depths": depths,
                }
            )
    return examples[:_EXAMPLES]


def _comparison(comparison: Comparison) -> dict[str, Any]:
    published = [standing for standing in comparison.standings if standing.candidate is None]
    ranking, scored = comparison.ranking, [card for card in comparison.cards if card.counted]
    costs, lengths = draw_costs(ranking, scored), versus.lengths_table(comparison)
    return {
        "title": ("Long-context gate" if comparison.gate else "Long-context comparison")
        + ("" if comparison.suite is DEFAULT_SUITE else f", suite {comparison.suite.name}"),
        "answer": verdict.answer_of(comparison),
        "gate": versus.gate_lines(comparison),
        "caveats": versus.caveats(comparison),
        "fine_print": versus.fine_print(comparison),
        "ranking": None if comparison.is_only_a_gate else replace(versus.ranking_table(comparison), title=""),
        "terms": _terms(comparison),
        "reaches": [] if comparison.is_only_a_gate else _reaches(comparison),
        "lengths": replace(lengths, title=""),
        "chart": inline_svg(draw_curves([(scored, published)], "svg")) if scored else None,
        "lengths_legend": versus.lengths_legend(comparison, lengths),
        "by_task": change_tables.tasks_tables(comparison),
        "by_task_legend": change_tables.tasks_legend(comparison),
        "costs": costs and inline_svg(costs),
        "tasks": _descriptions(comparison.cards),
        "pairs": [
            (change_tables.change_table(pair), change_tables.flip_lines(pair))
            for pair in comparison.pairs
            if pair.lengths and pair.new.task_set
        ],
    }


def _terms(comparison: Comparison) -> str:
    bar, at = comparison.bar, comparison.ranking.compared_at
    passes = f"keeps {bar.keep:g}% of its score on short texts" if bar.keep else f"scores {bar.threshold:g} out of 100"
    shared = f" Price and latency are compared at {short_length(at)} tokens." if at else ""
    return (
        f"A model's effective length is the longest text, in tokens, at which it still {passes} on tests of finding "
        f"and using what the text says. Models are ranked by {versus.ranked_by(comparison)}.{shared}"
    )


def _reaches(comparison: Comparison) -> list[dict[str, Any]]:
    """For the bars of claimed against effective length, in percent of a scale that doubles at each step."""
    cards = [each.card for each in comparison.ranking.ranked if each.card.effective_length is not None]
    lengths = [length for card in cards for length in (card.claimed, card.effective_length) if length]
    if not lengths:
        return []
    start, end = math.log2(min(lengths)) - 1, math.log2(max(lengths))

    def share(length: int | None) -> float:
        return round(100 * (math.log2(length) - start) / (end - start), 1) if length else 0

    def words(card: Scorecard) -> str:
        effective = short_length(card.effective_length) if card.effective_length else "none"
        return f"{'at least ' * card.is_lower_bound}{effective}" + (
            f" of {short_length(card.claimed)}" if card.claimed else ""
        )

    return [
        {
            "name": card.model.name,
            "claimed": share(card.claimed),
            "effective": share(card.effective_length),
            "text": words(card),
        }
        for card in cards
    ]


def _descriptions(cards: Sequence[Scorecard]) -> dict[str, str]:
    names = dict.fromkeys((card.suite, name) for card in cards for length in card.lengths for name in length.tasks)
    return {name: suite.descriptions[name] for suite, name in names if name in suite.descriptions}
