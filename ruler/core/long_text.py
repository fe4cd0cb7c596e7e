"""A prompt's text on its way to a server or a file, without a whole copy of it.

One emoji makes a Python string take four bytes a character, so each joined copy of a 10M-token prompt costs 180 MB.
"""

from __future__ import annotations

import hashlib
import io
from collections.abc import Iterator
from typing import Any

import orjson

_SLICE, _SHORT = 2**20, 2**12  # characters
# Valid JSON as they are, but readers that use splitlines() would break a row there.
_LINE_SEPARATORS = {"\u2028": b"\\u2028", "\u2029": b"\\u2029", "\x85": b"\\u0085"}


class LongText:
    """Kept in parts, and hashed and encoded in slices."""

    def __init__(self, *parts: str) -> None:
        self.parts = parts

    def __str__(self) -> str:
        return "".join(self.parts)

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def __add__(self, ending: str) -> LongText:
        return LongText(*self.parts, ending)

    def __contains__(self, text: object) -> bool:
        return str(text) in str(self)

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for text in self._slices():
            digest.update(text.encode())
        return digest.hexdigest()

    def as_json(self) -> orjson.Fragment | str:
        if len(self) <= _SHORT:
            return str(self)
        encoded = io.BytesIO()
        encoded.write(b'"')
        for text in self._slices():
            encoded.write(memoryview(orjson.dumps(text))[1:-1])
        encoded.write(b'"')
        return orjson.Fragment(encoded.getvalue())

    def _slices(self) -> Iterator[str]:
        for part in self.parts if len(self) > _SLICE else [str(self)]:
            for start in range(0, len(part), _SLICE):
                yield part[start : start + _SLICE]


def to_json(value: Any, as_line: bool = False) -> bytes:
    """JSON in which a LongText is a string. `as_line` makes it one row of a JSONL file."""
    encoded = orjson.dumps(value, default=LongText.as_json, option=orjson.OPT_APPEND_NEWLINE if as_line else 0)
    if as_line and not encoded.isascii() and _has_line_separators(value):
        for separator, escape in _LINE_SEPARATORS.items():
            encoded = encoded.replace(separator.encode(), escape)
    return encoded


def _has_line_separators(value: Any) -> bool:
    """A character is found far faster in a text than its bytes are in the JSON."""
    texts: list[str] = []
    rest = orjson.dumps(value, default=lambda text: texts.extend(text.parts)).decode()
    return any(separator in text for text in (rest, *texts) for separator in _LINE_SEPARATORS)
