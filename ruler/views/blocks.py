"""Tables and lines, and their plain-text and Markdown forms."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from ruler.files import printable


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""  # an interval or a count
    flags: str = ""  # what taints the number
    heat: float | None = None  # 0 to 100


@dataclass(frozen=True)
class Row:
    label: str
    cells: Sequence[Cell]
    strong: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Row]


@dataclass(frozen=True)
class Lines:
    lines: Sequence[str]
    verbatim: bool = False  # for scripts to grep


Block = Table | Lines | str  # a string is a heading
MISSING = Cell("-")


def score_text(score: float, threshold: float | None = None) -> str:
    """One decimal, or more where rounding would put the score on the other side of the bar."""
    for places in (1, 2, 3):
        if threshold is None or (round(score, places) >= threshold) == (round(score, 6) >= threshold):
            break
    return f"{score:.{places}f}"


def as_text(blocks: Sequence[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Table):
            parts.append(_text_table(block))
        elif isinstance(block, Lines):
            parts.append("\n".join(map(_one_line, block.lines)))
        else:
            parts.append(f"{_one_line(block)}\n{'=' * cell_len(_one_line(block))}")
    return "\n\n".join(filter(None, parts)) + "\n"


def _text_table(table: Table) -> str:
    """Never wrapped or cut to the terminal's width, so that it reads the same in a log."""
    labels = [_one_line(text) for text in (table.header[0], *(row.label for row in table.rows))]
    width = max(map(cell_len, labels))
    lines = [label + " " * (width - cell_len(label)) for label in labels]
    for column, title in enumerate(table.header[1:]):
        cells = [Cell(_one_line(title)), *(row.cells[column] for row in table.rows)]
        tails = [" ".join(filter(None, [cell.detail and f"({cell.detail})", cell.flags])) for cell in cells]
        text_width, tail_width = max(cell_len(cell.text) for cell in cells), max(map(len, tails))
        lines = [
            f"{line}  "
            f"{' ' * (text_width - cell_len(cell.text))}{cell.text}{f' {tail:<{tail_width}}' if tail_width else ''}"
            for line, cell, tail in zip(lines, cells, tails, strict=True)
        ]
    rule = "-" * max(cell_len(line.rstrip()) for line in lines)
    return "\n".join(filter(None, [_one_line(table.title), lines[0].rstrip(), rule, *map(str.rstrip, lines[1:])]))


def as_markdown(blocks: Sequence[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Table):
            rows = [[_markdown(title) for title in block.header], ["---", *["---:"] * (len(block.header) - 1)]]
            for row in block.rows:
                texts = [
                    row.label,
                    *(
                        " ".join(filter(None, [cell.text, cell.detail and f"({cell.detail})", cell.flags]))
                        for cell in row.cells
                    ),
                ]
                rows.append(
                    [f"**{_markdown(text).strip()}**" if row.strong and text else _markdown(text) for text in texts]
                )
            parts += [
                f"### {_markdown(block.title)}" if block.title else "",
                "\n".join(f"| {' | '.join(row)} |" for row in rows),
            ]
        elif isinstance(block, Lines) and block.verbatim:
            parts.append("\n".join(["````text", *map(_one_line, block.lines), "````"]))
        elif isinstance(block, Lines):
            parts.append("\n".join(f"- {_markdown(line)}" for line in block.lines))
        else:
            parts.append(f"## {_markdown(block)}")
    return "\n\n".join(filter(None, parts)) + "\n"


def _one_line(text: str) -> str:
    return printable(text).replace("\n", " ")


def _markdown(text: str) -> str:
    escaped = re.sub(r"[\\`*\[\]|~$#]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])", r"\\\g<0>", _one_line(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;")
