"""Counts a prompt by adding up its pieces, so that no whole prompt is ever tokenized.

Tokenizers do not merge across a cut made just before a space. A prompt is therefore a short skeleton (the wording, the
needles and their neighbours), counted a word at a time from a cache, and long `Bulk` stretches whose cost is known.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from ruler.text.tokenizers import Tokenizer

Counts = NDArray[np.int64]

# Never after `>` or `]`: they end special tokens, which may swallow or add a space.
PIECE_START = re.compile(r"(?<=[^\s>\]])(?= )")
_ANCHOR = "a"  # gives a piece something to follow, for tokenizers that mark the start of a text
_BATCH = 20_000
_CACHE_LIMIT = 500_000


@dataclass(frozen=True)
class Bulk:
    """Text that is built only when needed. Leaving it out of a prompt lowers the count by `tokens`."""

    build: Callable[[], str]
    tokens: int
    exact: bool = True  # False when it was cut at a place where tokens may merge


Text = list[str | Bulk]


def skeleton(text: Text) -> str:
    return "".join(part for part in text if isinstance(part, str))


def bulk_tokens(text: Text) -> int:
    return sum(part.tokens for part in text if isinstance(part, Bulk))


def is_exact(text: Text) -> bool:
    return all(part.exact for part in text if isinstance(part, Bulk))


def written_out(text: Text) -> str:
    return "".join([part if isinstance(part, str) else part.build() for part in text])


def split_pieces(text: str) -> list[str]:
    """The text's pieces, each but the first without the space that starts it."""
    if "  " in text or ">" in text or "]" in text or "\n " in text or not text.replace("\n", "").isprintable():
        first, *rest = PIECE_START.split(text)
        return [first, *(piece[1:] for piece in rest)]
    # The same cuts, several times faster.
    words = text.split(" ")
    return words if words[0] or len(words) == 1 else [" " + words[1], *words[2:]]


class PieceCounter:
    """Hands each distinct piece to the tokenizer once. Safe to share between threads."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._anchor_tokens = tokenizer.count(_ANCHOR)
        self._words: dict[str, int] = {}
        self._starts: dict[str, int] = {}

    def words(self, words: Sequence[str]) -> Counts:
        """What each word costs after a space."""
        known = self._learn(words)
        return np.fromiter(map(known.__getitem__, words), np.int64, len(words))

    def count(self, text: str) -> int:
        """The tokens in a text that stands alone."""
        first, *rest = split_pieces(text)
        tokens = self._starts.get(first)
        if tokens is None:
            tokens = self.tokenizer.count(first)
            if len(self._starts) < 1000 and len(first) < 1000:
                self._starts[first] = tokens
        return tokens + sum(map(self._learn(rest).__getitem__, rest))

    def items(self, items: Sequence[str], separator: str) -> tuple[Counts, bool]:
        """What each item costs, with its separator, between two others; and whether that is exact.

        It is when spaces separate them, or all start with the same word: then no piece depends on which item follows.
        """
        if separator == " ":
            rotated = [f" {item}" for item in items]
        else:
            head = PIECE_START.split(items[0], maxsplit=1)[0]
            if not all(item.startswith(f"{head} ") for item in items):
                return np.maximum(self.tokenizer.count_each([item + separator for item in items]), 1), False
            rotated = [f"{item[len(head) :]}{separator}{head}" for item in items]
        costs = []
        for start in range(0, len(items), _BATCH // 10):
            batch = [split_pieces(_ANCHOR + text)[1:] for text in rotated[start : start + _BATCH // 10]]
            known = self._learn(list(chain.from_iterable(batch)))
            costs += [sum(map(known.__getitem__, words)) for words in batch]
        return np.maximum(costs, 1), True

    def _learn(self, words: Sequence[str]) -> dict[str, int]:
        if len(self._words) > _CACHE_LIMIT:
            self._words = {}  # replaced, not cleared: another thread may be reading it
        known = self._words
        new = list(set(words).difference(known))
        for start in range(0, len(new), _BATCH):
            batch = new[start : start + _BATCH]
            counts = self.tokenizer.count_each([f"{_ANCHOR} {word}" for word in batch])
            known.update(zip(batch, [count - self._anchor_tokens for count in counts], strict=True))
        return known
