from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import orjson

from ruler.cli.flags import command_with
from ruler.cli.progress import ConsoleProgress
from ruler.core.files import output_file
from ruler.core.progress import Progress

if TYPE_CHECKING:
    from ruler.hard_needle.dataset import Recipe


def _flag(name: str, metavar: str | None, default: Any, help: str, kind: type = int) -> click.Option:
    if metavar is None:
        return click.Option([f"--{name}"], is_flag=True, help=help)
    return click.Option([f"--{name}"], metavar=metavar, type=kind, default=default, show_default=True, help=help)


_FLAGS = [
    _flag("num-examples", "N", 100, "Rows, not counting corrupted copies."),
    _flag("num-needles", "N", 3, "Facts in each document."),
    _flag("ctx-chars", "N", 8000, "A document's size in characters."),
    _flag("ctx-tokens", "N", None, "End a document at this many tokens, if that comes before --ctx-chars."),
    _flag(
        "tokenizer",
        "NAME|PATH",
        None,
        "For --ctx-tokens: a hub name, folder, tokenizer.json, .model file or tiktoken name.",
        str,
    ),
    _flag(
        "distractor-source", "SOURCE", "builtin", "The filler: builtin, pg19, essays, or a file or folder of text.", str
    ),
    _flag("pool-set", "default|unseen", "default", "The names and values. The two sets share none.", str),
    _flag("paraphrase", None, False, "Vary the wording of the facts and the questions."),
    _flag("include-corrupted", None, False, "Follow some rows with a corrupted copy."),
    _flag("corruption-ratio", "X", 0.2, "The chance that a row gets one.", float),
    _flag("seed", "N", 0, "The same seed gives the same rows."),
    _flag("output", "FILE", "-", "The JSONL file; - is standard output.", str),
]


@command_with(_FLAGS)
def command(output: str, **values: Any) -> None:
    """Write a data set of confusable needles: facts that look alike, and a question about one of them."""
    from ruler.hard_needle import limits
    from ruler.hard_needle.dataset import Recipe, Series
    from ruler.hard_needle.sources import load_source

    progress = ConsoleProgress()
    # The numbers are checked before anything slow is loaded.
    series = Series(values["num_examples"], values["seed"], values["include_corrupted"], values["corruption_ratio"])
    recipe = Recipe(values["num_needles"], values["ctx_chars"], None, None, values["pool_set"], values["paraphrase"])
    limits.check_token_limit(values["ctx_tokens"], values["tokenizer"])
    written = 0
    with nullcontext(sys.stdout.buffer) if output == "-" else output_file(Path(output).expanduser()) as file:
        if values["tokenizer"] is not None:
            recipe = replace(
                recipe, limit=limits.TokenLimit(values["ctx_tokens"], limits.tokenizer_named(values["tokenizer"]))
            )
        recipe = replace(recipe, distractors=load_source(values["distractor_source"], progress))
        for row in _with_notes(series.rows(recipe), recipe, progress):
            file.write(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE))
            written += 1
    if output != "-":
        progress.note(f"Wrote {written:,} {'row' if written == 1 else 'rows'} to {output}")


def _with_notes(rows: Iterable[dict[str, Any]], recipe: Recipe, progress: Progress) -> Iterator[dict[str, Any]]:
    """Says, once each, where the documents are not what the flags may have led one to expect."""
    from ruler.hard_needle.sources import Sentences

    said = set()
    for number, row in enumerate(rows):
        document = row["prompt"].split("\n")[3]
        filler = len(document) - sum(len(record["sentence"]) + 1 for record in row["needle_records"])
        notes = []
        if len(document) > recipe.ctx_chars:
            notes.append(
                "The needles alone are past --ctx-chars, so documents are longer than that and have no filler."
            )
        elif number == 0 and recipe.limit and recipe.limit.estimate(document) < 0.95 * recipe.limit.tokens:
            notes.append(
                f"--ctx-chars {recipe.ctx_chars} ends the documents before --ctx-tokens. Raise it to fill them."
            )
        if isinstance(recipe.distractors, Sentences) and recipe.distractors.characters < filler:
            notes.append("The --distractor-source is shorter than a document, so its sentences repeat.")
        for note in notes:
            if note not in said:
                said.add(note)
                progress.note(note)
        yield row
