"""Counts a prompt by adding up its pieces, so that no whole prompt is ever tokenized.

Tokenizers do not merge across a cut made just before a space. A prompt is therefore a short skeleton (the wording, the
needles and their neighbours), counted a word at a time from a cache, and long `Bulk` stretches whose cost is known.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat

import numpy as np
from numpy.typing import NDArray

from ruler.core.long_text import LongText
from ruler.text.tokenizers import Tokenizer

Counts = NDArray[np.int64]

# A space after a word. Never after `>` or `]`: they end special tokens, which may swallow or add a space.
_CUT = re.compile(r" (?<=[^\s>\]] )")
_ANCHOR = "a"  # gives a piece something to follow, for tokenizers that mark the start of a text
_WORD_BATCH = 20_000
_ITEM_BATCH = 2000
_CACHE_LIMIT = 500_000
_UNKNOWN = -1


@dataclass(frozen=True)
class Bulk:
    """Text that is built, in parts, only when needed. Leaving it out of a prompt lowers the count by `tokens`."""

    build: Callable[[], list[str]]
    tokens: int
    exact: bool = True  # False when it was cut at a place where tokens may merge


Text = list[str | Bulk]


def skeleton(text: Text) -> str:
    return "".join([part for part in text if isinstance(part, str)])


def bulk_tokens(text: Text) -> int:
    return sum([part.tokens for part in text if isinstance(part, Bulk)])


def is_exact(text: Text) -> bool:
    return all(part.exact for part in text if isinstance(part, Bulk))


def written_out(text: Text) -> LongText:
    parts: list[str] = []
    for part in text:
        parts += [part] if isinstance(part, str) else part.build()
    return LongText(*parts)


def split_pieces(text: str) -> list[str]:
    """The text's pieces, each but the first without the space that starts it."""
    return _CUT.split(text)


def in_batches(texts: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    return (texts[start : start + size] for start in range(0, len(texts), size))


class PieceCounter:
    """Hands each distinct piece to the tokenizer once. Safe to share between threads."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._anchor_tokens = tokenizer.count(_ANCHOR)
        self._words: dict[str, int] = {}
        self._starts: dict[str, int] = {}

    def words(self, words: Sequence[str]) -> Counts:
        """What each word costs after a space."""
        return np.array(self._costs(words), np.int64)

    def count(self, text: str) -> int:
        """The tokens in a text that stands alone."""
        first, *rest = split_pieces(text)
        tokens = self._starts.get(first)
        if tokens is None:
            tokens = self.tokenizer.count(first)
            if len(self._starts) < 1000 and len(first) < 1000:
                self._starts[first] = tokens
        return tokens + sum(self._costs(rest))

    def outline(self, text: str) -> tuple[str, int]:
        """The text's first and last piece, and the tokens that leaving out the others saves, whatever surrounds it."""
        pieces = split_pieces(text)
        if len(pieces) < 3:
            return text, 0
        return f"{pieces[0]} {pieces[-1]}", sum(self._costs(pieces[1:-1]))

    def items(self, items: Sequence[str], separator: str) -> tuple[Counts, bool]:
        """What each item costs, with its separator, between two others; and whether that is exact.

        It is when spaces separate them, or all start with the same word: then no piece depends on which item follows.
        """
        head = split_pieces(items[0])[0]
        if separator != " " and not all(item.startswith(f"{head} ") for item in items):
            return self.items_alone(items, separator), False
        costs: list[int] = []
        for batch in in_batches(items, _ITEM_BATCH):
            rotated = [f" {item}" if separator == " " else f"{item[len(head) :]}{separator}{head}" for item in batch]
            costs += self._after_anchor(rotated) if self.tokenizer.beats_lookups else self._by_words(rotated)
        return np.maximum(costs, 1), True

    def items_alone(self, items: Sequence[str], separator: str) -> Counts:
        """An estimate, for items whose cost depends on their neighbours."""
        batches = ([item + separator for item in batch] for batch in in_batches(items, _ITEM_BATCH))
        return np.maximum(list(chain.from_iterable(map(self.tokenizer.count_each, batches))), 1)

    def _by_words(self, texts: Sequence[str]) -> list[int]:
        words = [split_pieces(_ANCHOR + text)[1:] for text in texts]
        costs = iter(self._costs(list(chain.from_iterable(words))))
        return [sum(islice(costs, len(of_one))) for of_one in words]

    def _costs(self, words: Sequence[str]) -> list[int]:
        if len(self._words) > _CACHE_LIMIT:
            self._words = {}  # replaced, not cleared: another thread may be reading it
        known = self._words
        costs = list(map(known.get, words, repeat(_UNKNOWN)))
        if _UNKNOWN in costs:
            places = [place for place, cost in enumerate(costs) if cost == _UNKNOWN]
            for batch in in_batches(list({words[place] for place in places}), _WORD_BATCH):
                known.update(zip(batch, self._after_anchor([f" {word}" for word in batch]), strict=True))
            for place in places:
                costs[place] = known[words[place]]
        return costs

    def _after_anchor(self, texts: Sequence[str]) -> list[int]:
        return [count - self._anchor_tokens for count in self.tokenizer.count_each([_ANCHOR + text for text in texts])]
