import click

from ruler.cli.flags import Flag, command_with
from ruler.cli.progress import ConsoleProgress


@command_with([Flag("from", "WHEEL", "Take the data from this copy of the wheel, on a machine with no network.")])
def command(**values: str | None) -> None:
    """Fetch the corpora and the prompt wording, verify them, and restore what is damaged.

    A run does this by itself on first use. RULER_DATA_DIR says where they are kept.
    """
    from ruler import api

    click.echo(api.install_data(values["from"], ConsoleProgress()))
