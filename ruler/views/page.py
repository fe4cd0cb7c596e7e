"""The self-contained HTML page."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ruler.analysis.breakdown import DEPTH_BINS, wrong_kind
from ruler.analysis.gates import Gate
from ruler.analysis.ranking import Comparison
from ruler.analysis.scorecard import Scorecard
from ruler.files import printable
from ruler.results.compatibility import shown
from ruler.version import __version__
from ruler.views import findings, tables, versus
from ruler.views.chart import draw_curve, inline_svg, short_length

_EXAMPLES = 8
_EXAMPLE_CHARACTERS = 500


def render_page(cards: Sequence[Scorecard], gates: Sequence[Gate | None], comparison: Comparison | None) -> str:
    environment = Environment(
        loader=PackageLoader("ruler.views", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    models = [_model(card, gate, with_chart=comparison is None) for card, gate in zip(cards, gates, strict=True)]
    return environment.get_template("page.html").render(
        models=models,
        comparison=comparison and _comparison(comparison),
        legend=tables.legend(list(cards)),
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


def _headline(card: Scorecard) -> str:
    effective = card.effective_length
    if effective is None:
        return "There is no effective length yet"
    claim = f" of the {short_length(card.claimed)} claimed" if card.claimed else ""
    if not effective:
        return f"No length tested reaches the bar{claim and f'; {short_length(card.claimed or 0)} is claimed'}"
    return f"Effective length: {'at least ' if card.is_lower_bound else ''}{short_length(effective)} tokens{claim}"


def _doubt(card: Scorecard) -> str:
    close = [short_length(length.length) for length in card.counted if length.too_close]
    doubts = ["A screening read, on fewer tasks or samples than the benchmark's."] if card.is_screening else []
    return " ".join([*doubts, *([f"Too close to call at {', '.join(close)}."] if close else [])])


def _model(card: Scorecard, gate: Gate | None, with_chart: bool) -> dict[str, Any]:
    manifests = [length.result.manifest for length in card.lengths if length.result.manifest.settings]
    settings = {name: shown(value) for name, value in card.settings.items() if value not in (None, [], {})}
    if manifests:
        latest = max(manifests, key=lambda manifest: manifest.updated)
        settings |= {
            "endpoint": ", ".join(latest.endpoints) or "in process",
            "run": f"{latest.created}, ruler {latest.ruler_version}",
        }
    return {
        "name": card.model.name,
        "headline": _headline(card),
        "doubt": _doubt(card),
        "threshold": f"{card.threshold:g}",
        "verdict": findings.verdict_lines(card) + (findings.gate_lines(gate) if gate else []),
        "notes": findings.notes(card),
        "chart": inline_svg(draw_curve([card], "svg")) if with_chart and card.counted else None,
        "scores": tables.score_tables(card),
        "why": tables.depth_tables(card, DEPTH_BINS) + tables.wrong_answer_tables(card),
        "speed": tables.speed_tables(card),
        "examples": _examples(card),
        "settings": settings,
    }


def _examples(card: Scorecard) -> list[dict[str, Any]]:
    """A wrong answer from each task in turn, beginning at the cliff."""
    start = card.cliff.length if card.cliff else card.lengths[-1].length
    examples = []
    for length in sorted(card.lengths, key=lambda length: (length.length != start, -length.length)):
        tasks = sorted(length.result.scored.values(), key=lambda task: task.score or 0)
        wrong = [[pair for pair in zip(task.replies, task.scores, strict=False) if pair[1] < 1][:2] for task in tasks]
        for reply, score in filter(None, (pair for turn in zip_longest(*wrong) for pair in turn)):
            answer = reply.answer[:_EXAMPLE_CHARACTERS] + ("..." if len(reply.answer) > _EXAMPLE_CHARACTERS else "")
            kind = tables.KIND_NAMES[wrong_kind(reply, score) or "other"]
            expected = ", ".join(dict.fromkeys(reply.references))[:_EXAMPLE_CHARACTERS]
            depths = ", ".join(f"{depth:.0%}" for depth in reply.depths[:10])
            examples.append(
                {
                    "length": length.length,
                    "reply": reply,
                    "answer": answer,
                    "kind": kind,
                    "expected": expected,
                    "depths": depths,
                }
            )
    return examples[:_EXAMPLES]


def _comparison(comparison: Comparison) -> dict[str, Any]:
    published = [standing for standing in comparison.standings if standing.card is None]
    rank, leader = next(
        (rank, standing) for rank, standing in enumerate(comparison.standings, start=1) if standing.card
    )
    assert leader.card
    return {
        "headline": f"{leader.name} ranks {rank} of {len(comparison.standings)}",
        "subline": _headline(leader.card),
        "gate": findings.gate_lines(comparison.gate) if comparison.gate else [],
        "caveats": versus.caveats(comparison),
        "ranking": versus.ranking_table(comparison),
        "chart": inline_svg(draw_curve(comparison.cards, "svg", published)),
        "pairs": [
            (versus.change_table(pair, with_tasks=len(comparison.pairs) == 1), versus.flip_lines(pair))
            for pair in comparison.pairs
        ],
    }
