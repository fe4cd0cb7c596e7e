from typing import Any

import click

import ruler
from ruler.cli.flags import BAR, BASELINE, LIMITS, NEED, SUITE, Flag, command_with
from ruler.cli.output import OUTPUT, emit

_FLAGS = [
    click.Argument(["folders"], metavar="DIR...", nargs=-1, required=True),
    *OUTPUT,
    SUITE,
    Flag(
        "claimed",
        "LIST",
        "The claimed length: one for all, or one each. By default, what each run stored.",
        "Verdict",
        multiple=True,
    ),
    *BAR,
    Flag("leaderboard", None, "Place the models among the published results.", "Verdict"),
    *LIMITS,
    NEED,
    BASELINE,
]


@command_with(_FLAGS)
def command(
    folders: tuple[str, ...],
    claimed: tuple[str, ...],
    format: str | None,
    output: str | None,
    plot: str | None,
    **options: Any,
) -> None:
    """Rank models, and compare each with the first: sample by sample where they saw the same prompts."""
    emit(ruler.compare(folders, claimed=",".join(claimed) or None, **options), format, output, plot)
