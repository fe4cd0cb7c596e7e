import click

from ruler.cli.flags import Flag, command_with
from ruler.core.files import printable

_FLAGS = [
    Flag("task_file", "FILE", "Check this file, and list its tasks too."),
    Flag("arguments", None, "Show each task's family, arguments and answer tokens."),
]


@command_with(_FLAGS)
def command(task_file: str | None, arguments: bool) -> None:
    """List the suites and their tasks."""
    from ruler import api

    click.echo(printable(api.tasks_text(task_file, arguments)))
