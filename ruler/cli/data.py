from __future__ import annotations

from pathlib import Path

import click

from ruler.cli.flags import Flag, command_with
from ruler.cli.progress import ConsoleProgress


@command_with([Flag("from", "WHEEL", "Take the data from this copy of the wheel, on a machine with no network.")])
def command(**values: str | None) -> None:
    """Fetch the corpora and the prompt wording, verify them, and restore what is damaged.

    A run does this by itself on first use. RULER_DATA_DIR says where they are kept.
    """
    from ruler.text import datafiles

    folder = datafiles.install(Path(wheel).expanduser() if (wheel := values["from"]) else None, ConsoleProgress())
    click.echo(f"The data in {folder} is verified: {', '.join(datafiles.SHA256)}")
