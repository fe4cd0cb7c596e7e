from typing import Any

import click

import ruler
from ruler.cli.flags import BAR, CLAIMED, SUITE, Flag, command_with
from ruler.cli.output import OUTPUT, emit

_GATE = Flag(
    "min_effective",
    "LENGTH",
    "A gate: exit 0 if the effective length is shown to reach this, 3 if not, 4 if the samples cannot tell.",
    "Verdict",
)


@command_with([click.Argument(["folder"], metavar="DIR"), *OUTPUT, SUITE, CLAIMED, *BAR, _GATE])
def command(folder: str, format: str | None, output: str | None, plot: str | None, **options: Any) -> None:
    """Report the claimed against the effective length, with error bars.

    DIR is a model's folder, or a result folder with one or several: ours or NVIDIA's.
    """
    emit(ruler.report(folder, **options), format, output, plot)
