from __future__ import annotations

from typing import Any

import click

import ruler
from ruler.cli import flags
from ruler.cli.progress import ConsoleProgress
from ruler.files import printable

_FLAGS = [*flags.MODEL, *flags.TASKS, *flags.ACCESS, *flags.without(flags.RESULTS, "same_endpoint", "no_save_prompts")]


@flags.command_with(_FLAGS)
def command(**values: Any) -> None:
    """Write the data files only. It needs a tokenizer, but no URL and no model."""
    with ConsoleProgress() as progress:
        folder = ruler.generate(flags.settings_from(values), progress=progress)
    click.echo(printable(f"The data is in {folder}"))
