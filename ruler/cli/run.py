from __future__ import annotations

from typing import Any

import click

from ruler.cli import flags
from ruler.cli.output import CLAIMED, finish
from ruler.cli.program import COMMANDS
from ruler.cli.progress import ConsoleProgress
from ruler.settings import parse_length
from ruler.version import __version__

_DRY_RUN = flags.Flag("dry_run", None, "Print the requests, tokens and cost that the run needs, and send nothing.")
_COMMAND_LIST = "\n".join(f"  {name:<12} {summary}" for name, summary in COMMANDS.items())
_EPILOG = f"""\b
Commands (ruler COMMAND --help):
{_COMMAND_LIST}

\b
Exit codes: 0 done, 1 stopped or incomplete, 2 wrong usage, 3 a gate failed,
4 a gate could not tell, 130 interrupted."""


@flags.command_with([*flags.RUN, CLAIMED, _DRY_RUN], epilog=_EPILOG)
@click.version_option(__version__, prog_name="ruler")
def command(claimed: str | None, dry_run: bool, **values: Any) -> None:
    """Measure how much context a model can really use: generate the RULER tasks, ask the model, and score.

    \b
      export API_KEY=...
      ruler --url https://HOST/v1 --model NAME --tokenizer_path NAME --max_seq_length 4k,32k

    The same command again sends only what is missing. In flags, hyphens work in place of underscores.
    """
    from ruler.pipeline import run

    settings = flags.settings_from(values)
    claim = parse_length(claimed, "--claimed") if claimed else None
    with ConsoleProgress() as progress:
        if dry_run:
            click.echo("\n".join(run.dry_run(settings, progress)))
            return
        outcome = run.run(settings, progress)
    finish(outcome, claim)
