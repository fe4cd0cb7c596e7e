from __future__ import annotations

from typing import Any

import click

from ruler.cli import flags
from ruler.cli.output import CLAIMED, THRESHOLD, finish
from ruler.cli.progress import ConsoleProgress

_SEARCH = flags.group(
    "Search",
    flags.Flag(
        "max_seq_length", "LIST", "The candidates.  [default: 4k, 8k, 16k ... up to --claimed]", show_own_default=False
    ),
    flags.Flag("confidence", "P", "The confidence in the bracket.  [default: 0.95]", float),
    flags.Flag("resolution", "LENGTH", "Then narrow the cliff down to this step, such as 8k."),
    flags.Flag("budget", "AMOUNT", "Never spend more: tokens, such as 50m, or with --price a plain amount of money."),
    flags.Flag("dry_run", None, "Print the candidates and the range of the cost, and send nothing."),
)


@flags.command_with([*_SEARCH, CLAIMED, THRESHOLD, *flags.without(flags.RUN, "max_seq_length", "shard")])
def command(dry_run: bool, **values: Any) -> None:
    """Find the effective length with a stated confidence, for a fraction of a full run's tokens.

    It takes the flags of a run; --num_samples is the most that a task gets at one length.
    """
    from ruler.pipeline import search

    wishes = {name: values.pop(name) for name in ("claimed", "threshold", "confidence", "resolution", "budget")}
    goal = search.Goal(**{name: value for name, value in wishes.items() if value is not None})
    settings = flags.settings_from(values)
    with ConsoleProgress() as progress:
        if dry_run:
            click.echo("\n".join(search.dry_run(settings, goal, progress)))
            return
        outcome = search.search(settings, goal, progress)
    finish(outcome, goal.claimed_length, goal.threshold)
