"""Where a report goes, in which format, and what a gate does to the exit code."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ruler.cli.flags import Flag, group
from ruler.errors import GateFailed, GateUndecided
from ruler.files import printable, write_output

if TYPE_CHECKING:
    from ruler.pipeline.session import Outcome
    from ruler.views.result import Report

THRESHOLD = Flag("threshold", "SCORE", "The average that a length must reach.  [default: 85.6]", float)
CLAIMED = Flag("claimed", "LENGTH", "The context length that the model claims, such as 128k.")
OUTPUT = group(
    "Output",
    Flag("format", "FORMAT", "table, markdown, json, csv or html.  [default: by --output's ending, else table]"),
    Flag("output", "FILE", "Write to a file."),
    Flag("plot", "FILE", "Also write the curve, as .png or .svg."),
)
_FORMAT_OF_SUFFIX = {".md": "markdown", ".json": "json", ".csv": "csv", ".html": "html", ".htm": "html"}


def emit(report: Report, format: str | None, output: str | None, plot: str | None) -> None:
    path = Path(output).expanduser() if output and output != "-" else None
    chosen = format or _FORMAT_OF_SUFFIX.get(path.suffix.lower() if path else "", "table")
    text = report.render(chosen)
    if plot:
        report.plot(Path(plot).expanduser())
    if path:
        write_output(path, text.encode())
    else:
        click.echo(text.encode(), nl=False)
    for written in filter(None, [path, plot]):
        click.echo(printable(f"Wrote {written}"), err=True)
    if report.gate in ("fail", "undecided"):
        # Said again where the report itself is in a file or not for reading.
        reasons = "" if chosen == "table" and not path else "".join(f"\n  {reason}" for reason in report.gate_reasons)
        raise (
            GateFailed(f"The gate failed.{reasons}")
            if report.gate == "fail"
            else GateUndecided(f"The gate cannot tell.{reasons}")
        )


def finish(outcome: Outcome, claimed: int | None, threshold: float | None = None) -> None:
    """The end of a run or a search: its report, its last lines, and its error."""
    from ruler.analysis.scorecard import judge
    from ruler.results.reading import read_model
    from ruler.views.findings import token_limit_advice
    from ruler.views.result import Report

    model, lines = read_model(outcome.folder), []
    if any(length.scored for length in model.lengths) or model.search:
        card = judge(model, claimed, threshold)
        click.echo(Report([card]).render().encode())
        lines = [f"Results are in {outcome.folder}", token_limit_advice(card)]
    for line in filter(None, [*lines, *outcome.last_lines]):
        click.echo(printable(line))
    if outcome.error:
        raise outcome.error
