import click

import ruler
from ruler.cli.flags import Flag, command_with
from ruler.cli.progress import ConsoleProgress
from ruler.core.files import printable

_OUTPUT = Flag("output", "DIR", "The model folder to write.", default="the one that holds the shards")


@command_with([click.Argument(["folders"], metavar="DIR...", nargs=-1, required=True), _OUTPUT])
def command(folders: tuple[str, ...], output: str | None) -> None:
    """Join the shards under each DIR, after checking their settings and that none is missing or unfinished."""
    from ruler import api

    for target in api.merge(folders, output, ConsoleProgress()):
        click.echo(ruler.report(target).render().encode())
        click.echo(printable(f"Results are in {target}"))
