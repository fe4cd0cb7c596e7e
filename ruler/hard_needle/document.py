"""Puts needles among filler, and fits the two to a size by cutting only the filler."""

import random
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ruler.core.errors import UsageError
from ruler.hard_needle.filler import Filler
from ruler.hard_needle.limits import TokenLimit, named

_LONGEST_WORD = 24
_GUESSES = 12


@dataclass(frozen=True)
class Document:
    text: str
    positions: list[int]  # of the needles


class Weaver:
    def __init__(self, needles: Sequence[str], filler: Filler, rng: random.Random) -> None:
        self._needles, self._filler = needles, filler
        self._depths = sorted(rng.random() for _ in needles)

    def fitted(self, characters: int, limit: TokenLimit | None) -> Document:
        room = max(0, characters - sum(len(needle) + 1 for needle in self._needles))
        if limit is None:
            return self._woven(self._word_end(room))
        needed = limit.count(self._woven(0).text)
        if needed > limit.tokens:
            raise UsageError(
                f"{named('ctx_tokens')} is {limit.tokens:,}, but a row's {len(self._needles):,} needles alone take "
                f"{needed:,} tokens, and other rows' may take more. Raise it, or lower {named('num_needles')}."
            )
        document = self._woven(self._most_filler(room, limit.tokens, limit.estimate))
        if not limit.count(document.text) == limit.estimate(document.text) <= limit.tokens:
            document = self._woven(self._most_filler(room, limit.tokens, limit.count))
        return document

    def _most_filler(self, room: int, tokens: int, count: Callable[[str], int]) -> int:
        """The characters of filler, up to `room`, that bring the document to `tokens` and not past them."""
        bare = spent = count(self._woven(0).text)
        fits, too_much, tried, rate, attempts = 0, room + 1, 0, 3.0, 0
        while too_much - fits > 1 and spent != tokens:
            # Tokens grow almost in line with characters, so a few guesses do. Halving is for text where they do not.
            attempts += 1
            guess = tried + round((tokens - spent) * rate) if attempts < _GUESSES else (fits + too_much) // 2
            tried = max(fits + 1, min(too_much - 1, guess))
            ends = (self._word_end(place) for place in range(tried, min(too_much, tried + _LONGEST_WORD)))
            tried = next((end for end in ends if end > fits), tried)  # inside a word only when no word's end is left
            spent = count(self._woven(tried).text)
            rate = tried / max(1, spent - bare)
            fits, too_much = (tried, too_much) if spent <= tokens else (fits, tried)
        return fits

    def _word_end(self, characters: int) -> int:
        """The same place in the filler, or the end of the last whole word before it."""
        self._filler.extend_to(characters + 1)
        number = bisect_left(self._filler.starts, characters + 1) - 1
        start = self._filler.starts[number]
        end = start + (self._filler.sentences[number] + " ").rfind(" ", 0, characters - start + 1)
        return max(0, end) if characters - end <= _LONGEST_WORD else characters

    def _woven(self, characters: int) -> Document:
        """The document with this much filler. Its last sentence may be cut short, so no needle follows that one."""
        self._filler.extend_to(characters)
        count = bisect_left(self._filler.starts, characters)
        sentences = self._filler.sentences[:count]
        if count:
            sentences[-1] = sentences[-1][: characters - self._filler.starts[count - 1]].rstrip()
        parts: list[str] = []
        positions, used, needle_characters = [], 0, 0
        for needle, depth in zip(self._needles, self._depths, strict=True):
            before = int(depth * count)
            parts += [*sentences[used:before], needle]
            positions.append(self._filler.starts[before] + needle_characters)
            used, needle_characters = before, needle_characters + len(needle) + 1
        return Document(" ".join(parts + sentences[used:]), positions)
