"""Counts a prompt by adding up its pieces, so that no whole prompt is ever tokenized.

Tokenizers do not merge across a cut made just before a space. A prompt is therefore a short skeleton (the wording, the
needles and their neighbours), counted a word at a time from a cache, and long `Bulk` stretches whose cost is known.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, repeat

import numpy as np
from numpy.typing import NDArray

from ruler.text.tokenizers import Tokenizer

Counts = NDArray[np.int64]

# A space after a word. Never after `>` or `]`: they end special tokens, which may swallow or add a space.
_CUT = re.compile(r" (?<=[^\s>\]] )")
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
    return _CUT.split(text)


class PieceCounter:
    """Hands each distinct piece to the tokenizer once. Safe to share between threads."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._anchor_tokens = tokenizer.count(_ANCHOR)
        self._words: dict[str, int] = {}
        self._starts: dict[str, int] = {}

    def words(self, words: Sequence[str]) -> Counts:
        """What each word costs after a space."""
        if len(self._words) > _CACHE_LIMIT:
            self._words = {}  # replaced, not cleared: another thread may be reading it
        known = self._words
        costs = np.fromiter(map(known.get, words, repeat(-1)), np.int64, len(words))
        places = np.flatnonzero(costs < 0).tolist()
        new = list({words[place] for place in places})
        for start in range(0, len(new), _BATCH):
            batch = new[start : start + _BATCH]
            known.update(zip(batch, self._after_anchor([f" {word}" for word in batch]), strict=True))
        costs[places] = [known[words[place]] for place in places]
        return costs

    def count(self, text: str) -> int:
        """The tokens in a text that stands alone."""
        first, *rest = split_pieces(text)
        tokens = self._starts.get(first)
        if tokens is None:
            tokens = self.tokenizer.count(first)
            if len(self._starts) < 1000 and len(first) < 1000:
                self._starts[first] = tokens
        return tokens + int(self.words(rest).sum())

    def items(self, items: Sequence[str], separator: str) -> tuple[Counts, bool]:
        """What each item costs, with its separator, between two others; and whether that is exact.

        It is when spaces separate them, or all start with the same word: then no piece depends on which item follows.
        """
        if separator == " ":
            rotated = [f" {item}" for item in items]
        else:
            head = split_pieces(items[0])[0]
            if not all(item.startswith(f"{head} ") for item in items):
                return np.maximum(self.tokenizer.count_each([item + separator for item in items]), 1), False
            rotated = [f"{item[len(head) :]}{separator}{head}" for item in items]
        if self.tokenizer.beats_lookups:
            return np.maximum(self._after_anchor(rotated), 1), True
        costs: list[int] = []
        for start in range(0, len(items), _BATCH // 10):
            batch = [split_pieces(_ANCHOR + text)[1:] for text in rotated[start : start + _BATCH // 10]]
            starts = np.cumsum([0, *map(len, batch[:-1])])
            costs += np.add.reduceat(self.words(list(chain.from_iterable(batch))), starts).tolist()
        return np.maximum(costs, 1), True

    def _after_anchor(self, texts: Sequence[str]) -> list[int]:
        return [count - self._anchor_tokens for count in self.tokenizer.count_each([_ANCHOR + text for text in texts])]
