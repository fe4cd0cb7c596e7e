"""What the report and compare jobs return: the verdict, and every format of it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruler.analysis.gates import Gate
from ruler.analysis.ranking import Comparison
from ruler.analysis.scorecard import Scorecard
from ruler.errors import UsageError, suggestion
from ruler.files import write_output
from ruler.settings import PathLike
from ruler.views import data, findings, tables, versus
from ruler.views.blocks import Block, Lines, as_markdown, as_text
from ruler.views.chart import draw_curve

FORMATS = ("table", "markdown", "json", "csv", "html")
_TEXT_DEPTH_BINS = 5


class Report:
    """The results of one model or several. Get one from `ruler.run`, `search`, `score`, `report` or `compare`."""

    def __init__(
        self, cards: Sequence[Scorecard], gates: Sequence[Gate | None] = (), comparison: Comparison | None = None
    ) -> None:
        self._cards, self._comparison = list(cards), comparison
        self._gates = list(gates) or [None] * len(cards)

    @property
    def effective_length(self) -> int | None:
        """0 when no length passes; None when no official task has a score."""
        return self._only().effective_length

    @property
    def scores(self) -> dict[int, dict[str, float]]:
        """From 0 to 100, by length and task. An unfinished task is left out."""
        lengths = self._only().lengths
        return {card.length: {name: task.score or 0.0 for name, task in card.result.scored.items()} for card in lengths}

    @property
    def gate(self) -> str | None:
        """`pass`, `fail` or `undecided`, if a gate was asked for."""
        outcomes = {gate.outcome for gate in self._all_gates()}
        return next((outcome for outcome in ("fail", "undecided", "pass") if outcome in outcomes), None)

    @property
    def gate_reasons(self) -> list[str]:
        """What the gate's outcome rests on, a line a length."""
        return [reason for gate in self._all_gates() for reason in gate.reasons]

    def to_dict(self) -> dict[str, Any]:
        """All of it, as in the JSON format."""
        return (
            data.comparison_data(self._comparison) if self._comparison else data.report_data(self._cards, self._gates)
        )

    def render(self, format: str = "table") -> str:
        """As `table`, `markdown`, `json`, `csv` or `html`."""
        if format not in FORMATS:
            raise UsageError(f"There is no format {format!r}. {suggestion(format, FORMATS)}")
        if format == "json":
            return json.dumps(self.to_dict(), indent=2) + "\n"
        if format == "csv":
            return data.scores_csv(self._cards, self._comparison)
        if format == "html":
            from ruler.views.page import render_page

            return render_page(self._cards, self._gates, self._comparison)
        blocks = _comparison_blocks(self._comparison) if self._comparison else self._model_blocks()
        return as_text(blocks) if format == "table" else as_markdown(blocks)

    def plot(self, path: PathLike) -> None:
        """Write the curve to a .png or .svg file."""
        image_format = Path(path).suffix.lower().removeprefix(".")
        if image_format not in ("png", "svg"):
            raise UsageError(f"--plot needs a file name that ends in .png or .svg, not {path}.")
        standings = self._comparison.standings if self._comparison else []
        write_output(Path(path), draw_curve(self._cards, image_format, [row for row in standings if row.card is None]))

    def _all_gates(self) -> list[Gate]:
        return list(filter(None, [self._comparison.gate] if self._comparison else self._gates))

    def _only(self) -> Scorecard:
        if len(self._cards) != 1:
            raise UsageError(f"This report holds {len(self._cards)} models. Use to_dict(), or give one model's folder.")
        return self._cards[0]

    def _model_blocks(self) -> list[Block]:
        blocks: list[Block] = []
        for card, gate in zip(self._cards, self._gates, strict=True):
            scores = tables.score_tables(card)
            blocks += [card.model.name, *scores, Lines([tables.legend([card])] if scores else [])]
            blocks.append(
                Lines(findings.verdict_lines(card) + (findings.gate_lines(gate) if gate else []), verbatim=True)
            )
            blocks += [Lines(findings.notes(card)), *tables.wrong_answer_tables(card)]
            blocks += tables.depth_tables(
                card, _TEXT_DEPTH_BINS, ("retrieval", "hard", "custom")
            ) + tables.speed_tables(card)
        return blocks


def _comparison_blocks(comparison: Comparison) -> list[Block]:
    blocks: list[Block] = [Lines(versus.caveats(comparison)), versus.ranking_table(comparison)]
    blocks.append(Lines([tables.legend(list(comparison.cards)), *versus.model_notes(comparison)]))
    for pair in comparison.pairs:
        blocks += [versus.change_table(pair, with_tasks=len(comparison.pairs) == 1), Lines(versus.flip_lines(pair))]
    return [*blocks, Lines(findings.gate_lines(comparison.gate), verbatim=True)] if comparison.gate else blocks
