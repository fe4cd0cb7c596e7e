"""The output of `ruler show --failed`."""

import io
import re
from dataclasses import dataclass, field

import rich.table
from rich.console import Console
from rich.text import Text

from ruler.core.files import printable
from ruler.core.lengths import short_length
from ruler.core.records import Reply

_AROUND, _LONGEST, _MOST_PLACES, _WIDTH = 110, 400, 4, 116  # characters


@dataclass
class Failure:
    length: int
    replies: list[Reply]  # one for each folder
    scores: list[float]
    question: str = ""
    context: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Failures:
    models: list[str]
    listed: list[Failure]
    total: int
    problem: str | None


def around_answers(prompt: str, reply: Reply) -> tuple[str, list[str]]:
    """The prompt's last line, which asks the question, and the text around each needle."""
    places = []
    for reference in list(dict.fromkeys(reply.references))[:_MOST_PLACES] if reply.depths else ():
        starts = [match.start() for match in re.finditer(rf"(?<!\w){re.escape(reference)}(?!\w)", prompt, re.I)]
        if starts:  # an answer may also stand where it does not belong
            start = min(starts, key=lambda at: min(abs(at / len(prompt) - depth) for depth in reply.depths))
            places.append(f"...{_flat(prompt[max(0, start - _AROUND) : start + len(reference) + _AROUND // 2])}...")
    return _flat(prompt.rstrip().rpartition("\n")[2][-_LONGEST:]), places


def failures_text(failures: Failures) -> str:
    parts = [_block(failure, failures.models) for failure in failures.listed]
    what = "wrong answers" if len(failures.models) == 1 else "samples that flipped"
    more = " Add --limit N, or name a task, to see others." if failures.total > len(failures.listed) else ""
    count = (
        f"{len(failures.listed):,} of {failures.total:,} {what}.{more}" if failures.total else f"There are no {what}."
    )
    return "\n".join([*parts, *filter(None, [failures.problem]), count])


def _block(failure: Failure, models: list[str]) -> str:
    first = failure.replies[0]
    depths = f" (depth {', '.join(f'{depth:.0%}' for depth in first.depths[:_MOST_PLACES])})" if first.depths else ""
    facts = [
        ("question", failure.question or first.query),
        ("right", _flat(", ".join(dict.fromkeys(first.references)))),
    ]
    facts += [("needle", text) for text in failure.context]
    said = [_flat(reply.answer or "(nothing)") + " (cut off)" * reply.cut_off for reply in failure.replies]
    grid, replies = rich.table.Table.grid(padding=(0, 2)), rich.table.Table.grid(padding=(0, 3), expand=True)
    grid.add_column(no_wrap=True, min_width=10)
    grid.add_column(overflow="fold", ratio=1)
    for _ in said:
        replies.add_column(overflow="fold", ratio=1)
    if len(said) > 1:
        replies.add_row(*(Text(_flat(f"{n}: {100 * s:.4g}")) for n, s in zip(models, failure.scores, strict=True)))
    replies.add_row(*map(Text, said))
    for label, fact in facts:
        if fact:
            grid.add_row(f"  {label}", Text(fact))
    grid.add_row("  reply", replies)
    text = io.StringIO()
    Console(file=text, width=_WIDTH, color_system=None, force_jupyter=False).print(grid)
    score = f": score {100 * failure.scores[0]:.4g}" if len(said) == 1 else ""
    lines = filter(None, map(str.rstrip, text.getvalue().split("\n")))
    return "\n".join([f"{first.task} {first.item} at {short_length(failure.length)}{depths}{score}", *lines, ""])


def _flat(text: str) -> str:
    flat = printable(" ".join(text[: 4 * _LONGEST].split()))
    return flat if len(flat) <= _LONGEST else f"{flat[:_LONGEST]}..."
