"""What the report and compare jobs return: the verdict, and every format of it."""

from __future__ import annotations

import html
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ruler.analyse.assessment import Assessment
from ruler.analyse.comparison import Comparison
from ruler.analyse.gates import OUTCOMES, Gate
from ruler.core.checks import check_format
from ruler.core.errors import UsageError
from ruler.core.files import write_output
from ruler.core.settings import PathLike
from ruler.show import change_tables, data, findings, junit, model_answer, rows, tables, verdict, versus
from ruler.show.blocks import Block, Lines, as_markdown, as_text
from ruler.show.chart import Panel, draw_curves
from ruler.show.notes import notes as notes_on

if TYPE_CHECKING:
    import pandas

_TEXT_DEPTH_BINS = _TEXT_BREAKS = 5


class Report:
    """The results of one model or several. Get one from `ruler.run`, `search`, `score`, `report` or `compare`."""

    def __init__(
        self, models: Sequence[Assessment], comparisons: Sequence[Comparison] = (), suite: str | None = None
    ) -> None:
        self._models, self._comparisons, self._suite = models, comparisons, suite

    @property
    def effective_length(self) -> int | None:
        """In the suite that was asked for, or else RULER's. 0 when no length passes; None when there is no verdict."""
        return self.effective_lengths.get(self._suite) if self._suite else self._only().official.effective_length

    @property
    def effective_lengths(self) -> dict[str, int | None]:
        """The same for each suite in the report."""
        return {card.suite.name: card.effective_length for card in self._only().cards}

    @property
    def scores(self) -> dict[int, dict[str, float]]:
        """From 0 to 100, by length and task, for the whole folder. An unfinished task is left out."""
        lengths = self._only().model.lengths
        return {each.length: {name: task.score or 0.0 for name, task in each.scored.items()} for each in lengths}

    @property
    def gate(self) -> str | None:
        """`pass`, `fail` or `undecided`, if a gate was asked for."""
        return min((gate.outcome for gate in self._all_gates()), key=OUTCOMES.index, default=None)

    @property
    def gate_reasons(self) -> list[str]:
        """What the gate's outcome rests on, with one line per length."""
        named = [
            f"{pair.new.model.name} {reason}" if len(each.pairs) > 1 else reason
            for each in self._comparisons
            for pair, gate in each.gated
            for reason in gate.reasons
        ]
        return named + [reason for model in self._models if model.gate for reason in model.gate.reasons]

    def to_dict(self) -> dict[str, Any]:
        """All of it, as in the JSON format."""
        return data.report_data(self._models, self._comparisons)

    def to_frame(self) -> pandas.DataFrame:
        """The scores, with one row for each model, length and finished task."""
        import pandas

        return pandas.DataFrame(rows.task_rows(self._models), columns=rows.SCORE_COLUMNS)

    def samples(self) -> pandas.DataFrame:
        """The replies, with one row for each."""
        import pandas

        return pandas.DataFrame(list(rows.sample_rows(self._models)), columns=rows.SAMPLE_COLUMNS)

    def render(self, format: str = "table") -> str:
        """As `table`, `markdown`, `json`, `csv`, `html` or `junit`."""
        check_format(format)
        if format == "json":
            return json.dumps(self.to_dict(), indent=2) + "\n"
        if format == "csv":
            return rows.scores_csv(self._models, self._comparisons)
        if format == "junit":
            return junit.as_junit(self._models, self._comparisons)
        if format == "html":
            from ruler.show.page import render_page

            return render_page(self._models, self._comparisons)
        if format == "table":
            return self._text_with([])
        sentences, further, *advice = self._answer_blocks()
        return as_markdown([sentences, *advice, further, *self._detail_blocks()])

    def _text_with(self, lines: Sequence[str]) -> str:
        """The answer stands last, where a terminal still shows it. A job's own lines go just before."""
        sentences, further, *advice = self._answer_blocks()
        return as_text([*self._detail_blocks(), Lines(lines), further, sentences, *advice])

    def _detail_blocks(self) -> list[Block]:
        parts = map(_comparison_blocks, self._comparisons) if self._comparisons else map(_model_blocks, self._models)
        return [*(block for part in parts for block in part), Lines(self._ungated())]

    def _answer_blocks(self) -> list[Block]:
        """The answer, what qualifies it, and any setting that follows from it."""
        answers = list(map(verdict.answer_of, self._comparisons))
        if len(answers) > 1:
            suites = [each.suite.name for each in self._comparisons]
            answers = [
                replace(each, headline=f"Suite {name}: {each.headline}")
                for name, each in zip(suites, answers, strict=True)
            ]
        answers = answers or [model_answer.answer_of(model, card) for model in self._models for card in model.cards]
        sentences = [sentence for each in answers for sentence in each.sentences]
        further = [sentence for each in answers for sentence in (*each.more, *each.stopped)]
        # Where several say the same of their confidence, the last one does.
        blocks: list[Block] = [Lines([*reversed(dict.fromkeys(reversed(sentences)))]), Lines([*dict.fromkeys(further)])]
        for advice in filter(None, (each.advice for each in answers)):
            blocks += [Lines(advice.sentences), Lines(advice.lines, verbatim=bool(advice.lines))]
        return blocks

    def plot(self, path: PathLike) -> None:
        """Write the curve of each suite to a .png or .svg file."""
        image_format = Path(path).suffix.lower().removeprefix(".")
        if image_format not in ("png", "svg"):
            raise UsageError(f"--plot needs a file name that ends in .png or .svg, not {path}.")
        panels: dict[str, Panel] = {}
        for name in dict.fromkeys(card.suite.name for model in self._models for card in model.cards if card.lengths):
            cards = [card for model in self._models for card in model.cards if card.suite.name == name]
            standings = [row for each in self._comparisons if each.suite.name == name for row in each.standings]
            panels[name] = cards, [row for row in standings if row.candidate is None]
        if not panels:
            raise UsageError("There are no scores to plot.")
        write_output(Path(path), draw_curves(list(panels.values()), image_format))

    def _repr_html_(self) -> str:
        """For notebooks. A frame keeps the page's style apart from the notebook's."""
        page = html.escape(self.render("html"))
        return f'<iframe srcdoc="{page}" title="Report" sandbox style="width:100%;height:50rem;border:0"></iframe>'

    def _all_gates(self) -> list[Gate]:
        return [gate for each in self._comparisons for _, gate in each.gated] + [m.gate for m in self._models if m.gate]

    def _ungated(self) -> list[str]:
        gated = [each.suite for each in self._comparisons if each.gate] + [each.gated for each in self._models]
        others = dict.fromkeys(
            card.suite.name for each in self._models for card in each.cards if card.suite not in gated
        )
        return [
            f"The gate does not cover the suite {name}. For that, add --suite {name}." for name in others if self.gate
        ]

    def _only(self) -> Assessment:
        if len(self._models) != 1:
            raise UsageError(
                f"This report holds {len(self._models)} models. Use to_frame(), or give one model's folder."
            )
        return self._models[0]


def _model_blocks(model: Assessment) -> list[Block]:
    blocks: list[Block] = [model.model.name]
    said: set[str] = set()  # a note on a whole length, or on the server, stands under the first suite only
    for card in model.cards:
        scores, notes = tables.score_tables(card), [note for note in notes_on(card) if note not in said]
        said.update(notes)
        blocks += [*scores, Lines([tables.legend([card])] if scores else [])]
        blocks.append(Lines(findings.verdict_lines(model, card), verbatim=True))
        blocks += [Lines(notes), *tables.break_tables(card, _TEXT_BREAKS), *tables.wrong_answer_tables(card)]
        blocks += [*tables.depth_tables(card, _TEXT_DEPTH_BINS, card.suite.chief_depths), *tables.speed_tables(card)]
        blocks += tables.cost_tables(card)
    return [*blocks, Lines(tables.cost_lines(model.model.spending))]


def _comparison_blocks(comparison: Comparison) -> list[Block]:
    caveats, lengths = versus.caveats(comparison), versus.lengths_table(comparison)
    blocks: list[Block] = [Lines(caveats), lengths]
    notes = [note for note in (*versus.fine_print(comparison), *versus.model_notes(comparison)) if note not in caveats]
    blocks.append(Lines([versus.lengths_legend(comparison, lengths), *notes]))
    pairs = [pair for pair in comparison.pairs if pair.lengths and pair.new.task_set]
    if len(pairs) == 1:
        blocks += [change_tables.change_table(pairs[0]), Lines(change_tables.flip_lines(pairs[0]))]
    elif pairs and not comparison.is_only_a_gate:
        blocks.append(change_tables.averages_table(pairs))
    if tasks := change_tables.tasks_tables(comparison):
        blocks += [*tasks, Lines([change_tables.tasks_legend(comparison)])]
    if not comparison.is_only_a_gate:
        blocks.append(versus.ranking_table(comparison))
    return [*blocks, Lines(versus.gate_lines(comparison), verbatim=True)]
