import re
from pathlib import Path
from typing import Any

import click

from ruler.cli.flags import Flag, command_with
from ruler.cli.progress import ConsoleProgress
from ruler.core.errors import UsageError
from ruler.core.files import printable
from ruler.core.records import Item
from ruler.core.settings import DECLARED

_FLAGS = [
    click.Argument(["words"], metavar="DIR TASK INDEX | DIR [DIR] --failed [TASK]", nargs=-1, required=True),
    Flag("failed", None, "List the wrong answers; or, for two folders, the samples on which they differ."),
    Flag("limit", "N", "How many to list.", default=20, type=click.IntRange(min=1)),
    Flag("max_seq_length", "LENGTH", "Which length, if DIR has several."),
    *(
        Flag(name, "PATH", "Where it is now, if it has moved.")
        for name in ("tokenizer_path", *(name for name, declared in DECLARED.items() if declared.by_content))
    ),
    Flag("trust_remote_code", None, "Let the tokenizer run its own code."),
]


@command_with(_FLAGS)
def command(words: tuple[str, ...], failed: bool, limit: int | None, max_seq_length: str | None, **moved: Any) -> None:
    """Print one sample with its reply and score, or list the wrong answers.

    A prompt that was not saved is built again and checked by its hash. Where a sample has several questions,
    INDEX 3.1 is the second question of sample 3.
    """
    from ruler import api

    if failed:
        has_task = len(words) > 1 and "/" not in words[-1] and not Path(words[-1]).is_dir()
        folders, task = (words[:-1], words[-1]) if has_task else (words, None)
        text = api.failed_text(folders, task, max_seq_length, limit or 20, moved, ConsoleProgress())
    elif len(words) == 3 and re.fullmatch(r"\d+(\.\d+)?", words[2]):
        text = api.sample_text(
            words[0], words[1], Item(*map(int, words[2].split("."))), max_seq_length, moved, ConsoleProgress()
        )
    else:
        raise UsageError(
            "Give DIR TASK INDEX for one sample, with an index from 0; or DIR --failed for the wrong answers."
        )
    click.echo(printable(text).encode())
