from typing import Any

import click

from ruler.cli import flags, job
from ruler.version import __version__

_DRY_RUN = flags.Flag("dry_run", None, "Print the requests, tokens and cost that the run needs, and send nothing.")


@flags.command_with(
    [*flags.setting_flags(), *job.FLAGS, flags.NEED, _DRY_RUN], [*flags.WHERE, *flags.WHAT, "claimed", *flags.HOW]
)
@click.version_option(__version__, prog_name="ruler")
def command(**values: Any) -> None:
    """Generate the tasks, ask the model, score its replies, and report.

    The same command again sends only what is missing. In flags, hyphens work in place of underscores.
    """
    job.start(values, searches=False)
