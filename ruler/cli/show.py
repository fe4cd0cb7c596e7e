from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from ruler.cli.flags import Flag, command_with
from ruler.cli.progress import ConsoleProgress
from ruler.files import printable
from ruler.settings import parse_length

_FLAGS = [
    click.Argument(["folder"], metavar="DIR"),
    click.Argument(["task"]),
    click.Argument(["index"], type=click.IntRange(min=0)),
    Flag("max_seq_length", "LENGTH", "Which length, if DIR has several.", show_own_default=False),
    *(
        Flag(name, "PATH", "Where it is now, if it has moved.")
        for name in ("tokenizer_path", "haystack", "wording", "chat_template_file")
    ),
    Flag("trust_remote_code", None, "Let the tokenizer run its own code."),
]


@command_with(_FLAGS)
def command(folder: str, task: str, index: int, max_seq_length: str | None, **moved: Any) -> None:
    """Print one sample with its reply and score. A prompt that was not saved is built again and checked by its hash."""
    from ruler.pipeline.show import show

    length = parse_length(max_seq_length, "--max_seq_length") if max_seq_length else None
    shown = show(Path(folder), task, index, length, moved, ConsoleProgress())
    sample, reply = shown.sample, shown.reply
    origin = "rebuilt; its hash matches" if shown.rebuilt else "as saved"
    lines = [f"--- prompt ({origin})", str(sample.prompt.text)]
    facts = {"sample": f"{task} {index} at length {shown.length}", "expected": ", ".join(sample.references)}
    if reply:
        lines += ["--- reasoning", reply.reasoning] if reply.reasoning else []
        lines += ["--- raw reply", reply.raw] if reply.raw is not None else []
        lines += ["--- answer", reply.answer]
        facts["depths"] = ", ".join(f"{depth:.0%}" for depth in reply.depths)
        facts["distractors"] = ", ".join(reply.distractors or ())
        facts["finish"] = (reply.finish_reason or "") + (" (the prompt was truncated)" if reply.truncated else "")
    facts["score"] = f"{100 * reply.score:.4g}" if reply else "none: there is no reply yet"
    lines += ["---", *(f"{name:<11}: {value}" for name, value in facts.items() if value)]
    click.echo(printable("\n".join(lines)).encode())
