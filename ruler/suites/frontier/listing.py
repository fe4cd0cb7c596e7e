"""Long lists whose lines are put together from phrases that are counted once.

Each line starts with a dash, and each phrase with a space. A line's last phrase ends with the next line's dash, so no
token depends on which line follows.
"""

import random
from collections.abc import Callable, Sequence

import numpy as np

from ruler.text.counting import Bulk, Counts, PieceCounter, Text

NOTHING = 0  # the phrase that pads a short line
_NEXT_LINE = "\n-"
_SYLLABLES = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]
_LAST_LETTERS, _CODE_LETTERS = "lmnrsx", "bcdfghjkmnpqrstvwxz"
_SMALLEST_POOL = 2000


class Phrases:
    """A line is a row of phrases' numbers."""

    def __init__(self, counter: PieceCounter) -> None:
        self._counter = counter
        self._texts, self._costs = np.array([""], object), np.zeros(1, np.int64)

    def add(self, texts: Sequence[str], ends_line: bool = False) -> Counts:
        """Returns their numbers."""
        texts, start = [text + _NEXT_LINE * ends_line for text in texts], len(self._texts)
        self._costs = np.concatenate([self._costs, self._counter.items(texts, " ")[0]])
        self._texts = np.concatenate([self._texts, np.array([f" {text}" for text in texts], object)])
        return np.arange(start, len(self._texts))

    def text(self, number: int) -> str:
        return str(self._texts[number]).removesuffix(_NEXT_LINE).strip()

    def costs(self, numbers: Counts) -> Counts:
        return self._costs[numbers]

    def fitting(self, lines: Counts, room: int) -> int:
        """How many of the first lines fit."""
        return int(np.searchsorted(np.cumsum(self._costs[lines.T].sum(axis=0)), room, side="right"))

    def listed(self, introduction: str, lines: Counts) -> Text:
        inner, last = lines[:-1].ravel(), "".join(self._texts[lines[-1]].tolist()).removesuffix(_NEXT_LINE)
        bulk = Bulk(lambda: ["".join(self._texts[inner].tolist())], int(self._costs[inner].sum()))
        return [f"{introduction}\n{_NEXT_LINE}", bulk, last]


def names(count: int, rng: random.Random) -> list[str]:
    """Different made-up names, of seven letters."""
    size = len(_SYLLABLES)

    def name(number: int) -> str:
        syllables = (_SYLLABLES[number // size**place % size] for place in range(3))
        return "".join([*syllables, _LAST_LETTERS[number // size**3]]).capitalize()

    return _distinct(count, size**3 * len(_LAST_LETTERS), name, rng)


def codes(count: int, rng: random.Random) -> list[str]:
    """Different labels, such as kx4821."""
    size = len(_CODE_LETTERS)

    def code(number: int) -> str:
        letters, digits = divmod(number, 10_000)
        return f"{_CODE_LETTERS[letters // size]}{_CODE_LETTERS[letters % size]}{digits:04}"

    return _distinct(count, size**2 * 10_000, code, rng)


def _distinct(count: int, possible: int, spell: Callable[[int], str], rng: random.Random) -> list[str]:
    """At least `count`, and enough for contexts to differ."""
    return list(map(spell, rng.sample(range(possible), min(possible, max(_SMALLEST_POOL, count)))))
