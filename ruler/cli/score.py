import click

import ruler
from ruler.cli.flags import command_with
from ruler.cli.progress import ConsoleProgress


@command_with([click.Argument(["folder"], metavar="DIR")])
def command(folder: str) -> None:
    """Score the saved replies under DIR again, and rewrite summary.csv. It needs no tokenizer or network."""
    click.echo(ruler.score(folder, progress=ConsoleProgress()).render().encode(), nl=False)
