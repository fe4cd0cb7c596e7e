from typing import Any

from ruler.cli import flags
from ruler.cli.flags import Flag
from ruler.cli.output import finish
from ruler.cli.progress import ConsoleProgress

_SEARCH = [
    Flag(
        "max_seq_length",
        "LIST",
        "The candidate lengths.",
        "Search",
        "4k, 8k, 16k and so on, up to --claimed or the served window",
    ),
    Flag("confidence", "P", "The confidence in the result.", "Search", 0.95, type=float),
    Flag("resolution", "LENGTH", "Then narrow the cliff down to this step, such as 8k.", "Search"),
    Flag("dry_run", None, "Print the candidates and the range of the cost, and send nothing.", "Search"),
]


@flags.command_with([*_SEARCH, flags.CLAIMED, *flags.BAR, *flags.setting_flags(without=("max_seq_length", "shard"))])
def command(claimed: str | None, **values: Any) -> None:
    """Find the effective length with a stated confidence, for a fraction of a full run's tokens.

    It takes the flags of a run. Here --num_samples is the most that a task gets at one length.
    """
    from ruler import api

    settings = flags.settings_from(values)
    bar = api.as_bar(values["threshold"], values["keep"], values["baseline_length"])
    wishes = {name: values[name] for name in ("confidence", "resolution", "dry_run") if values[name] is not None}
    with ConsoleProgress() as progress:
        ending = api.search_job(settings, None, claimed, bar, progress, **wishes)
    finish(ending)
