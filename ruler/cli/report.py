from __future__ import annotations

from typing import Any

import click

import ruler
from ruler.cli.flags import Flag, command_with
from ruler.cli.output import CLAIMED, OUTPUT, THRESHOLD, emit

_GATE = Flag(
    "min_effective",
    "LENGTH",
    "A gate: exit 0 if the effective length is shown to reach this, 3 if not, 4 if the samples cannot tell.",
)


@command_with([click.Argument(["folder"], metavar="DIR"), *OUTPUT, CLAIMED, THRESHOLD, _GATE])
def command(folder: str, format: str | None, output: str | None, plot: str | None, **options: Any) -> None:
    """Claimed against effective length, with error bars.

    DIR is a model's folder, or a result folder with one or several: ours or NVIDIA's.
    """
    emit(ruler.report(folder, **options), format, output, plot)
