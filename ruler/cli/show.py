from typing import Any

import click

from ruler.cli.flags import Flag, command_with
from ruler.cli.progress import ConsoleProgress
from ruler.core.files import printable
from ruler.core.settings import DECLARED

_FLAGS = [
    click.Argument(["folder"], metavar="DIR"),
    click.Argument(["task"]),
    click.Argument(["index"], type=click.IntRange(min=0)),
    Flag("max_seq_length", "LENGTH", "Which length, if DIR has several."),
    *(
        Flag(name, "PATH", "Where it is now, if it has moved.")
        for name in ("tokenizer_path", *(name for name, declared in DECLARED.items() if declared.by_content))
    ),
    Flag("trust_remote_code", None, "Let the tokenizer run its own code."),
]


@command_with(_FLAGS)
def command(folder: str, task: str, index: int, max_seq_length: str | None, **moved: Any) -> None:
    """Print one sample with its reply and score. A prompt that was not saved is built again and checked by its hash."""
    from ruler import api

    click.echo(printable(api.sample_text(folder, task, index, max_seq_length, moved, ConsoleProgress())).encode())
