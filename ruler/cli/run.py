from typing import Any

import click

from ruler.cli import flags
from ruler.cli.output import finish
from ruler.cli.progress import ConsoleProgress
from ruler.version import __version__

_DRY_RUN = flags.Flag("dry_run", None, "Print the requests, tokens and cost that the run needs, and send nothing.")


@flags.command_with([*flags.setting_flags(), flags.CLAIMED, *flags.BAR, _DRY_RUN])
@click.version_option(__version__, prog_name="ruler")
def command(claimed: str | None, dry_run: bool, **values: Any) -> None:
    """Generate the tasks, ask the model, score its replies, and report.

    The same command again sends only what is missing. In flags, hyphens work in place of underscores.
    """
    from ruler import api

    settings = flags.settings_from(values)
    bar = api.as_bar(values["threshold"], values["keep"], values["baseline_length"])
    with ConsoleProgress() as progress:
        ending = api.run_job(settings, None, claimed, bar, progress, dry_run)
    finish(ending)
