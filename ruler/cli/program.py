"""Picks the command, runs it, and turns whatever stops it into a message and an exit code."""

import _thread
import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import click

from ruler.core.errors import KEPT, RulerError, UsageError, suggestion
from ruler.core.files import printable

INTERRUPTED = 130
_SECONDS_TO_END = 6  # of the ten that `docker stop` allows
COMMANDS = {
    "run": "generate the tasks, ask the model and report (the default)",
    "search": "answer one question for a fraction of the tokens",
    "doctor": "check a deployment for faults, in a few minutes",
    "report": "report on a result folder, or gate on its effective length",
    "compare": "rank models, or gate on a regression",
    "show": "print one sample with its reply, or the wrong answers",
    "tasks": "list the suites and their tasks",
    "generate": "write the data files only",
    "export": "write the missing requests as a batch file",
    "import": "record the results of such a file",
    "score": "score saved replies again",
    "merge": "join the shards of a run",
    "hard-needle": "write a data set of confusable needles",
    "data": "fetch and verify the benchmark's data",
}
_COMMAND_LIST = "\n".join(f"  {name:<12} {summary}" for name, summary in COMMANDS.items())
_OVERVIEW = f"""Usage: ruler [COMMAND] [FLAGS]
Measure how much context a language model can really use.

Commands (`ruler run --help` lists the flags of one):
{_COMMAND_LIST}

To start, with the endpoint's key in API_KEY:
  ruler --url https://HOST --model NAME \\
      --tasks smoke --num_samples 20 --max_seq_length 4k,32k
Exit codes: 0 done, 1 stopped or incomplete, 2 wrong usage, 3 a gate or a check
failed, 4 it could not tell, 130 interrupted."""


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(printable(f"warning: {record.getMessage()}"), err=True)


def load_command(name: str) -> click.Command:
    if name not in COMMANDS:
        raise UsageError(f"There is no command {name!r}. {suggestion(name, COMMANDS)}")
    command: click.Command = import_module(f"ruler.cli.{name.replace('-', '_')}").command
    return command


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words in ([], ["-h"], ["--help"], ["help"]):
        click.echo(_OVERVIEW)
        sys.exit(0)
    name = None if words[0].startswith("-") else words.pop(0).replace("_", "-")
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, _terminate)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the console's encoding lacks is no error
    # Our batches are small, and the tokenizer's own threads would spend more time spinning than counting.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    logging.getLogger("ruler").handlers = [_Warnings()]
    sys.exit(_exit_code(name, words))


def _terminate(*_: object) -> NoReturn:
    """`docker stop` is a Ctrl-C, and a second one in time to write the files before it kills."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    second = threading.Timer(_SECONDS_TO_END, _thread.interrupt_main, [signal.SIGTERM])
    second.daemon = True
    second.start()
    raise KeyboardInterrupt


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
