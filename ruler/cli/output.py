"""Where a report goes, in which format, and what a gate does to the exit code."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ruler.cli.flags import Flag
from ruler.core.checks import check_format
from ruler.core.errors import GateFailed, GateUndecided, UsageError
from ruler.core.files import printable, write_output

if TYPE_CHECKING:
    from ruler import DoctorReport, Report
    from ruler.launch import Ending

FORMAT = Flag(
    "format", "FORMAT", "table, markdown, json, csv, html or junit.", "Output", "by --output's ending, else table"
)
OUTPUT_FILE = Flag("output", "FILE", "Write the report to a file.", "Output")
OUTPUT = [FORMAT, OUTPUT_FILE, Flag("plot", "FILE", "Also write the curve, as .png or .svg.", "Output")]
_FORMAT_OF_SUFFIX = {
    ".md": "markdown",
    ".json": "json",
    ".csv": "csv",
    ".html": "html",
    ".htm": "html",
    ".xml": "junit",
}
_FORMAT_OF_SUFFIX |= {".markdown": "markdown", **dict.fromkeys(("", ".txt", ".text", ".log", ".out"), "table")}


@dataclass(frozen=True)
class Output:
    """`of` checks the format, so that a job is not run for a report in one that does not exist."""

    format: str = "table"
    path: Path | None = None
    plot: Path | None = None

    @classmethod
    def of(cls, format: str | None, output: str | None, plot: str | None = None) -> Output:
        path = Path(output).expanduser() if output and output != "-" else None
        suffix = path.suffix.lower() if path and path.suffix[1:2].isalpha() else ""  # not the .1 of llama-3.1
        if not (chosen := format or _FORMAT_OF_SUFFIX.get(suffix)):
            raise UsageError(
                f"There is no format for {suffix}. End --output in .txt, .md, .json, .csv, .html or .xml, or give "
                "--format. For a picture, use --plot."
            )
        check_format(chosen)
        return cls(chosen, path, Path(plot).expanduser() if plot else None)

    @property
    def is_for_reading(self) -> bool:
        return self.format == "table" and not self.path

    def write(self, report: Report | DoctorReport) -> None:
        text = report.render(self.format)
        if self.plot and hasattr(report, "plot"):
            report.plot(self.plot)
        if self.path:
            write_output(self.path, text.encode())
        else:
            click.echo(text.encode(), nl=False)
        for written in filter(None, [self.path, self.plot]):
            click.echo(printable(f"Wrote {written}"), err=True)


def emit(report: Report, format: str | None, output: str | None, plot: str | None) -> None:
    wanted = Output.of(format, output, plot)
    wanted.write(report)
    _check_gate(report, has_said_why=wanted.is_for_reading)


def finish(ending: Ending, output: Output | None = None) -> None:
    print_ending(ending, output)
    if ending.report:
        _check_gate(ending.report_or_raise(), has_said_why=True)


def print_ending(ending: Ending, output: Output | None) -> None:
    """The end of a job: its report, where its results are, its answer, and its error."""
    report, lines = ending.report, ending.lines
    is_taken = bool(report and output and not (output.path or output.is_for_reading))  # by another format
    try:
        if report and output and not output.is_for_reading:
            output.write(report)
    finally:  # a file that cannot be written must not cost the answer
        if report:
            click.echo(report._text_with(lines).encode(), nl=False, err=is_taken)
        for line in [*([] if report else lines), *ending.on_reuse]:
            click.echo(printable(line), err=is_taken)
    if ending.error:
        raise ending.error


def _check_gate(report: Report, has_said_why: bool) -> None:
    reasons = [] if has_said_why else [f"  {reason}" for reason in report.gate_reasons]
    if report.gate == "fail":
        raise GateFailed("The gate failed.", *reasons)
    if report.gate == "undecided":
        raise GateUndecided("The gate cannot tell.", *reasons)
