"""Cuts a document into passages. Sizes are estimated without a tokenizer, so that every model gets the same."""

import re
from collections.abc import Iterator

_BYTES_A_TOKEN = 4
_SHORTEST, _LONGEST = 0.5, 1.3  # of the size that was asked for
# Where to cut, the best first: a paragraph's end, a line's, a sentence's, a word's.
_ENDS = [re.compile(pattern) for pattern in (r"\n[ \t]*\n", r"\n", r"(?<=[.!?]) |(?<=[。！？])", r" ")]
_ENDS_IN_HEADING = re.compile(r"\n#{1,6} [^\n]*\s*\Z")
_BLANK_LINES = re.compile(r"(?:[ \t]*\n)+| ")


def passages_of(text: str, tokens: int) -> Iterator[str]:
    size = max(1, round(tokens * _BYTES_A_TOKEN * len(text) / len(text.encode())))
    start = 0
    while start < len(text):
        end = len(text) if len(text) - start <= _LONGEST * size else _cut(text, start, size)
        if passage := text[start:end].rstrip():
            yield passage.lstrip("\n")
        start = gap.end() if (gap := _BLANK_LINES.match(text, end)) else end


def _cut(text: str, start: int, size: int) -> int:
    for pattern in _ENDS:
        ends = [
            end.start() for end in pattern.finditer(text, start + int(_SHORTEST * size), start + int(_LONGEST * size))
        ]
        for end in sorted(ends, key=lambda end: abs(end - start - size)):
            if end > start and not _ENDS_IN_HEADING.search(text, max(start, end - 200), end):
                return end
    return start + size
