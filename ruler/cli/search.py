from typing import Any

from ruler.cli import flags, job
from ruler.cli.flags import Flag
from ruler.cli.output import FORMAT, OUTPUT_FILE

_SEARCH = [
    Flag(
        "max_seq_length",
        "LIST",
        "The candidate lengths.",
        "Search",
        "4k, 8k, 16k and so on, up to --claimed or the served window",
    ),
    Flag(
        "need",
        "LENGTH",
        "Only settle whether this length holds, and send nothing longer. For one model it is a gate: exit 0 if it "
        "holds, 3 if not, 4 if the samples cannot tell.",
        "Search",
    ),
    Flag(
        "tolerance",
        "POINTS",
        "A length whose true score is within this of the bar may be called either way.",
        "Search",
        "1, or 0 for a gate",
        type=float,
    ),
    Flag("confidence", "P", "The confidence in the result.", "Search", 0.95, type=float),
    Flag("resolution", "LENGTH", "Then narrow the cliff down to this step, such as 8k.", "Search"),
    Flag(
        "bracket",
        "FACTOR",
        "Or narrow it until its ends are at most this factor apart, such as 1.5.",
        "Search",
        type=float,
    ),
    Flag("dry_run", None, "Print the candidates and the range of the cost, and send nothing.", "Search"),
]


@flags.command_with(
    [*_SEARCH, *job.FLAGS, FORMAT, OUTPUT_FILE, *flags.setting_flags(without=("max_seq_length", "shard"))],
    [*flags.WHERE, "claimed", "need", "suite", "documents", *flags.HOW],
)
def command(**values: Any) -> None:
    """Find how far a model holds, whether it holds a length, or whether a new build is as good as the old.

    It takes the flags of a run, and only the samples that settle the question. Here --num_samples is the most
    that a task gets at one length.
    """
    job.start(values, searches=True)
