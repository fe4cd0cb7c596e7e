"""Picks the command, runs it, and turns whatever stops it into a message and an exit code."""

from __future__ import annotations

import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import click

from ruler.errors import KEPT, RulerError, UsageError, suggestion
from ruler.files import printable

INTERRUPTED = 130
COMMANDS = {
    "run": "the whole job (the default)",
    "search": "the effective length, for a fraction of the tokens",
    "report": "claimed against effective length, from a result folder",
    "compare": "rank models, or gate a regression",
    "show": "print one sample with its reply",
    "merge": "join shards",
    "generate": "write the data files only",
    "score": "score saved replies again",
    "hard-needle": "write a data set of confusable needles",
    "tasks": "list the tasks",
    "data": "fetch and verify the benchmark's data",
}


def load_command(name: str) -> click.Command:
    if name not in COMMANDS:
        raise UsageError(f"There is no command {name!r}. {suggestion(name, COMMANDS)}")
    command: click.Command = import_module(f"ruler.cli.{name.replace('-', '_')}").command
    return command


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    name = None if words[0].startswith("-") else words.pop(0).replace("_", "-")
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # `docker stop` is a Ctrl-C
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the console's encoding lacks is no error
    # Our batches are small, and the tokenizer's own threads would spend more time spinning than counting.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    # By default, the collector spends a second going over the libraries' and the corpora's objects again and again.
    gc.set_threshold(10_000)
    sys.exit(_exit_code(name, words))


def _exit_code(name: str | None, words: list[str]) -> int:
    try:
        command = load_command(name or "run")
        with command.make_context(
            f"ruler {name}" if name else "ruler",
            words,
            help_option_names=["-h", "--help"],
            token_normalize_func=lambda token: token.replace("-", "_"),
            max_content_width=110,
        ) as context:
            command.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except RulerError as error:
        return _fail(f"error: {error}", error.exit_code)
    except KeyboardInterrupt:
        return _fail(f"Interrupted. {KEPT}" if name in (None, "run", "search") else "Interrupted.", INTERRUPTED)
    except BrokenPipeError:  # as with `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        return _fail(
            f"error: {error.filename or 'a file'}: {error.strerror or error}. Check the path, "
            "its permissions and the free space.",
            1,
        )
    return 0


def _fail(message: str, code: int) -> int:
    click.echo(printable(message), err=True)
    return code
