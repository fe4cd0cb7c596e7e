from typing import Any

import click

import ruler
from ruler.cli import flags
from ruler.cli.progress import ConsoleProgress


@flags.command_with([click.Argument(["folder"], metavar="DIR"), *flags.setting_flags(only=["reasoning_markers"])])
def command(folder: str, **values: Any) -> None:
    """Find the answer in each reply under DIR anew, score it, and rewrite summary.csv.

    It needs no tokenizer or network.
    """
    markers = flags.settings_from(values).reasoning_markers
    click.echo(ruler.score(folder, reasoning_markers=markers, progress=ConsoleProgress()).render().encode(), nl=False)
