"""Cuts a document into passages. Sizes are estimated without a tokenizer, so that every model gets the same."""

import re
from bisect import bisect_right
from collections.abc import Iterator

BYTES_PER_TOKEN = 4
_SHORTEST, _LONGEST = 0.5, 1.3  # of the size that was asked for
_LONGEST_ROW = 2  # in passages
# Where to cut, the best first: a paragraph's end, a line's, a sentence's, a word's.
_ENDS = [re.compile(pattern) for pattern in (r"\n[ \t]*\n", r"\n", r"(?<=[.!?]) |(?<=[。！？])", r" ")]
_ENDS_IN_HEADING = re.compile(r"\n#{1,6} [^\n]*\s*\Z")
_BLANK_LINES = re.compile(r"(?:[ \t]*\n)+| ")
# In Markdown. Where a converter has left the header empty, the first row is the header.
_TABLE = re.compile(r"(?m)^(?P<header>\|.*\n\|[ :|-]*-[ :|-]*\n)(?P<first>\|.*\n)?(?:\|.*\n?)*")


def passages_of(text: str, tokens: int) -> Iterator[str]:
    size = max(1, round(tokens * BYTES_PER_TOKEN * len(text) / len(text.encode())))
    tables = list(_TABLE.finditer(text))
    starts = [table.start() for table in tables]
    start = 0
    while start < len(text):
        end = len(text) if len(text) - start <= _LONGEST * size else _cut(text, start, size)
        if (table := _table_at(tables, starts, end)) and text[end] != "\n":  # a row stays whole, up to a point
            end = row_end if (row_end := text.find("\n", end, end + _LONGEST_ROW * size)) >= 0 else end
        if passage := text[start:end].rstrip():
            table = _table_at(tables, starts, start)
            yield _header_for(table, start, _LONGEST_ROW * size) + passage.lstrip("\n")
        start = gap.end() if (gap := _BLANK_LINES.match(text, end)) else end


def _table_at(tables: list[re.Match[str]], starts: list[int], place: int) -> re.Match[str] | None:
    table = tables[at - 1] if (at := bisect_right(starts, place)) else None
    return table if table and place < table.end() else None


def _header_for(table: re.Match[str] | None, start: int, longest: int) -> str:
    """For a passage that starts inside a table."""
    if table is None or start == table.start():
        return ""
    end = table.end("header" if re.search(r"\w", table["header"]) or not table["first"] else "first")
    return table.string[table.start() : min(start, end)] if end - table.start() <= longest else ""


def _cut(text: str, start: int, size: int) -> int:
    for pattern in _ENDS:
        ends = [
            end.start() for end in pattern.finditer(text, start + int(_SHORTEST * size), start + int(_LONGEST * size))
        ]
        for end in sorted(ends, key=lambda end: abs(end - start - size)):
            if end > start and not _ENDS_IN_HEADING.search(text, max(start, end - 200), end):
                return end
    return start + size
