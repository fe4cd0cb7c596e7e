"""Tables and lines, and their plain-text and Markdown forms."""

import io
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import rich.table
from rich.box import Box
from rich.cells import cell_len
from rich.console import Console

from ruler.core.files import printable

WIDTH = 100
_WIDEST_LABEL, _WIDEST_HEADING = 40, 24  # in a table that does not fit otherwise
_LAYOUTS = ((False, None), (True, None), (True, 24), (True, 12))  # for `_table_lines`, from the widest
_RULE_UNDER_HEADER = Box("    \n    \n----\n" + "    \n" * 5, ascii=True)


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""  # an interval or a count
    flags: str = ""  # what taints the number
    heat: float | None = None  # 0 to 100
    state: str = ""  # why there is no number, or else whether it passes

    @property
    def tail(self) -> str:
        return " ".join(filter(None, [self.detail and f"({self.detail})", self.flags]))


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
    """It fits WIDTH whatever the terminal's is, so that it reads the same in a log. Nothing is left out for that."""
    for wraps, stack in _LAYOUTS:
        lines = _table_lines(table, wraps, stack)
        if max(map(cell_len, lines)) <= WIDTH or (stack and len(table.header) <= 2):
            return "\n".join([*_title_lines(_one_line(table.title)), *filter(None, lines)])
    middle = len(table.header) // 2
    left, right = _columns(table, slice(middle)), replace(_columns(table, slice(middle, None)), title="")
    return f"{_text_table(left)}\n\n{_text_table(right)}"


def _title_lines(title: str) -> list[str]:
    parts = re.split(r"(?<=\.) ", title) if len(title) > WIDTH else [title]
    return [line for part in parts for line in textwrap.wrap(part, WIDTH)]


def _columns(table: Table, part: slice) -> Table:
    rows = [replace(row, cells=row.cells[part]) for row in table.rows]
    return Table(table.title, [table.header[0], *table.header[1:][part]], rows)


def _table_lines(table: Table, wraps: bool, stack: int | None) -> list[str]:
    """`wraps` breaks long headings and labels, and `stack` puts each cell's tail under it, in lines that wide."""
    grid = rich.table.Table(box=_RULE_UNDER_HEADER, padding=0, show_edge=False)
    grid.add_column(_one_line(table.header[0]), max_width=_WIDEST_LABEL if wraps else None, overflow="fold")
    columns = [[_one_line(row.label) for row in table.rows]]
    for place, title in enumerate(map(_one_line, table.header[1:])):
        texts, tails = [row.cells[place].text for row in table.rows], [row.cells[place].tail for row in table.rows]
        if stack:
            wrap = textwrap.TextWrapper(stack, break_long_words=False, break_on_hyphens=False).wrap
            texts = ["\n".join([*wrap(text), *wrap(tail)]) for text, tail in zip(texts, tails, strict=True)]
        longest = max(len(word) for word in [*title.split(), *"\n".join(texts).split("\n")])
        heading = textwrap.wrap(title, min(_WIDEST_HEADING, max(longest, 10))) if wraps else [title]
        grid.add_column("\n".join(f" {line}" for line in heading), justify="right")
        columns.append([textwrap.indent(text, " ") for text in texts])
        if any(tails) and not stack:
            grid.add_column()
            columns.append(tails)
    for cells in zip(*columns, strict=True):
        grid.add_row(*cells)
    text = io.StringIO()
    plain: dict[str, Any] = {"color_system": None, "markup": False, "emoji": False, "highlight": False}
    Console(file=text, width=100_000, force_jupyter=False, **plain).print(grid)
    return [line.rstrip() for line in text.getvalue().split("\n")]


def as_markdown(blocks: Sequence[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Table):
            rows = [[_markdown(title) for title in block.header], ["---", *["---:"] * (len(block.header) - 1)]]
            for row in block.rows:
                texts = [row.label, *(f"{cell.text} {cell.tail}".strip() for cell in row.cells)]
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
