"""Rows of cells as a Markdown table, in which no two cells run together and the header is marked."""

import csv
import io
from collections.abc import Sequence

_TITLE_ROWS = 20  # that may stand above the header


def as_table(rows: Sequence[Sequence[str]]) -> str:
    filled = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows if any(map(str.strip, row))]
    if not filled:
        return ""
    sizes = [sum(map(bool, row)) for row in filled[: 2 * _TITLE_ROWS]]
    start = next(
        (place for place, size in enumerate(sizes[:_TITLE_ROWS]) if size >= min(max(sizes), max(2, max(sizes) / 2))), 0
    )
    columns = sorted({place for row in filled[start:] for place, cell in enumerate(row) if cell})
    lines = [_line([row[place] if place < len(row) else "" for place in columns]) for row in filled[start:]]
    titles = [" ".join(filter(None, row)) for row in filled[:start]]
    return "\n\n".join([*titles, "\n".join([lines[0], _line(["---"] * len(columns)), *lines[1:]])])


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def csv_as_table(text: str) -> str:
    """Its delimiter is the one that gives the most rows one width. A file that is no table stays as it is."""
    csv.field_size_limit(max(len(text) + 1, csv.field_size_limit()))

    def regularity(delimiter: str) -> tuple[int, int]:
        widths = [len(row) for row in csv.reader(io.StringIO(text[:50_000], newline=""), delimiter=delimiter)]
        return max(((widths.count(width), width) for width in set(widths) if width > 1), default=(0, 0))

    delimiter = max("\t;,|", key=regularity)
    try:
        rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=delimiter != "\t"))
    except csv.Error:  # a stray quotation mark would swallow the rows after it
        rows = [line.split(delimiter) for line in text.splitlines()]
    return as_table(rows) if regularity(delimiter)[0] else text
