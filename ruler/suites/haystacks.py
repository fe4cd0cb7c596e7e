"""Filler to hide needles in: running text, one line repeated, or lines drawn from a pool."""

import random
import re
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ruler.suites.draws import bulk_random
from ruler.text.counting import Bulk, Counts, PieceCounter, Text, split_pieces
from ruler.text.sentences import SENTENCE_END

DEPTH_POINTS = 40
UNEVEN = 0.15  # of the context. Ordinary prose stays well within it
_LONG_SENTENCES = 200  # tokens, by which a few of them can shift a needle in any text
_LONGEST_WORD = 250
_SPACELESS_SCRIPT = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_SHORT_RUN = re.compile(r" ?.{1,8}?(?:[。！？]+[」』”）]*|$)| ?.{8}")


@dataclass(frozen=True)
class Woven:
    """A context with its needles in place."""

    text: Text
    depths: list[float]  # for each needle, the share of the filler's tokens before it
    lines: Sequence[int] | Counts = ()  # which lines of a pool it holds


class Haystack(ABC):
    separator: str

    def bare(self, needles: Sequence[str]) -> Text:
        """The context with no filler, for measuring the room."""
        return [self.separator.join(needles)]

    @abstractmethod
    def weave(self, needles: Sequence[str], room: int, rng: random.Random) -> Woven:
        """Put the needles, in their order, among up to `room` tokens of filler."""

    def _interleave(self, needles: Sequence[str], cuts: list[int], end: int, span: Callable[[int, int], Text]) -> Text:
        text: Text = []
        for number, (start, stop) in enumerate(pairwise([0, *cuts, end])):
            text += [*span(start, stop), self.separator] if stop > start else []
            text += [needles[number], self.separator] if number < len(needles) else []
        return text[:-1]


class RunningText(Haystack):
    """A text from its start, repeated if it runs out, with needles between its sentences."""

    separator = " "

    def __init__(self, start: Callable[[int], str], counter: PieceCounter, length: int, is_own: bool) -> None:
        """`start` gives the text's first characters. The official essays are always divided by their sentences."""
        characters = 8 * length
        while True:  # read and count no more of a large corpus than this length needs
            self._index(text := start(characters), counter)
            if self.tokens > length or len(text) < characters:
                break
            characters *= 2
        self.places_by_tokens = is_own and self._unevenness(length) > max(UNEVEN, _LONG_SENTENCES / length)

    def _index(self, text: str, counter: PieceCounter) -> None:
        self._text = " " + text.rstrip()
        words = split_pieces("a" + self._text)[1:]
        pieces = [run for word in words for run in _short_runs(f" {word}")] if _has_long_words(text, words) else None
        self._exact = pieces is None
        sizes = [len(word) + 1 for word in words] if pieces is None else [len(piece) for piece in pieces]
        costs = counter.words(words if pieces is None else [piece.removeprefix(" ") for piece in pieces])
        self._offsets = np.concatenate([[0], np.cumsum(sizes)])
        self._spent = np.concatenate([[0], np.cumsum(costs)])
        self._pieces = len(sizes)
        self.tokens = max(1, int(self._spent[-1]))
        ends = [match.end() for match in SENTENCE_END.finditer(self._text)]
        starts = np.unique(np.searchsorted(self._offsets, [0, *ends]))
        starts = starts[starts < self._pieces]
        # Logs and lists have hardly any sentences, and would get every needle at one end.
        self._sentence_starts = starts if self._pieces < 200 * len(starts) else np.arange(0, self._pieces, 20)

    def weave(self, needles: Sequence[str], room: int, rng: random.Random) -> Woven:
        end, points = max(1, self._piece_at(room)), max(DEPTH_POINTS, len(needles))
        place = self._by_tokens if self.places_by_tokens else self._by_sentences
        cuts = [min(end, place(end, point, points - 1)) for point in sorted(rng.sample(range(points), len(needles)))]
        depths = [self._tokens_before(cut) / max(1, self._tokens_before(end)) for cut in cuts]
        return Woven(self._interleave(needles, cuts, end, self._span), depths)

    def _by_sentences(self, end: int, point: int, last: int) -> int:
        return self._start_of(self._sentences_before(end) * point // last)

    def _by_tokens(self, end: int, point: int, last: int) -> int:
        """At the next sentence's start if that is near, and otherwise between two words."""
        total = self._tokens_before(end)
        piece = self._piece_at(total * point // last)
        start = self._start_of(self._sentences_before(piece))
        return start if self._tokens_before(start) - self._tokens_before(piece) < total / last else piece

    def _unevenness(self, length: int) -> float:
        """How far from its intended depth a needle can land when sentences are counted."""
        end, last = max(1, self._piece_at(length)), DEPTH_POINTS - 1
        before = [self._tokens_before(min(end, self._by_sentences(end, point, last))) for point in range(DEPTH_POINTS)]
        return max(abs(tokens / max(1, before[-1]) - point / last) for point, tokens in enumerate(before))

    def _piece_at(self, tokens: int) -> int:
        laps, rest = divmod(tokens, self.tokens)
        return laps * self._pieces + bisect_right(self._spent, rest) - 1

    def _sentences_before(self, piece: int) -> int:
        laps, rest = divmod(piece, self._pieces)
        return laps * len(self._sentence_starts) + bisect_left(self._sentence_starts, rest)

    def _start_of(self, sentence: int) -> int:
        laps, rest = divmod(sentence, len(self._sentence_starts))
        return laps * self._pieces + int(self._sentence_starts[rest])

    def _tokens_before(self, piece: int) -> int:
        laps, rest = divmod(piece, self._pieces)
        return laps * self.tokens + int(self._spent[rest])

    def _span(self, start: int, stop: int) -> Text:
        first, last = "".join(self._slice(start, start + 1)).removeprefix(" "), "".join(self._slice(stop - 1, stop))
        if stop == start + 1:
            return [first]
        tokens = self._tokens_before(stop - 1) - self._tokens_before(start + 1)
        return [first, Bulk(lambda: self._slice(start + 1, stop - 1), tokens, self._exact), last]

    def _slice(self, start: int, stop: int) -> list[str]:
        (first_lap, first), (last_lap, last) = divmod(start, self._pieces), divmod(stop, self._pieces)
        begin, end = self._offsets[first], self._offsets[last]
        if first_lap == last_lap:
            return [self._text[begin:end]]
        return [self._text[begin:], *[self._text] * (last_lap - first_lap - 1), self._text[:end]]


def _is_long(word: str) -> bool:
    return len(word) > _LONGEST_WORD or (len(word) > 12 and bool(_SPACELESS_SCRIPT.search(word)))


def _has_long_words(text: str, words: list[str]) -> bool:
    if not _SPACELESS_SCRIPT.search(text):
        return max(map(len, words)) > _LONGEST_WORD
    return any(map(_is_long, words))


def _short_runs(piece: str) -> list[str]:
    """Text without spaces is cut at sentence ends and every few characters, so that it can fill a length."""
    return _SHORT_RUN.findall(piece) if _is_long(piece) else [piece]


class Lines(Haystack):
    """Whole items, with each needle before a different, uniformly random one."""

    def _place(
        self, needles: Sequence[str], count: int, rng: random.Random, span: Callable[[int, int], Text]
    ) -> tuple[Text, list[int]]:
        cuts = sorted(rng.sample(range(count), len(needles)))
        return self._interleave(needles, cuts, count, span), cuts


class RepeatedLine(Lines):
    def __init__(self, line: str, separator: str, counter: PieceCounter) -> None:
        self.separator = separator
        self._line = line
        costs, self._exact = counter.items([line], separator)
        self._cost = int(costs[0])

    def weave(self, needles: Sequence[str], room: int, rng: random.Random) -> Woven:
        count = max(len(needles), room // self._cost)
        text, cuts = self._place(needles, count, rng, self._span)
        return Woven(text, [cut / count for cut in cuts])

    def _span(self, start: int, stop: int) -> Text:
        inner, unit = stop - start - 2, self._line + self.separator
        return (
            [self._line]
            if inner < 0
            else [unit, Bulk(lambda: [unit * inner], self._cost * inner, self._exact), self._line]
        )


class LinePool(Lines):
    """Random lines, none twice in a sample, from a counted pool several times larger than the context."""

    _SMALLEST = 2000
    _MOST_SPARE = 30_000

    def __init__(self, draw: Callable[[int], list[str]], separator: str, counter: PieceCounter, length: int) -> None:
        self.separator = separator
        lines = draw(self._SMALLEST)
        costs, self._exact = counter.items(lines, separator)
        needed = int(1.1 * length / costs.mean())
        more = draw(max(0, needed + min(3 * needed, self._MOST_SPARE) - len(lines)))
        if more:
            more_costs, exact = counter.items(more, separator)
            lines, costs, self._exact = lines + more, np.concatenate([costs, more_costs]), self._exact and exact
        self._lines = np.array(lines, dtype=object)
        self._costs = costs

    def weave(self, needles: Sequence[str], room: int, rng: random.Random) -> Woven:
        order = bulk_random(rng).permutation(len(self._lines))
        if len(order) < len(needles):
            order = np.resize(order, len(needles))
        count = int(np.searchsorted(np.cumsum(self._costs[order]), room, side="right"))
        gap = room - self._costs[order[:count]].sum()
        shorter = np.flatnonzero(self._costs[order[count : count + 64]] <= gap)
        if len(shorter):
            order[[count, count + shorter[0]]] = order[[count + shorter[0], count]]
            count += 1
        chosen = order[: max(count, len(needles))]
        spent = np.concatenate([[0], np.cumsum(self._costs[chosen])])

        def span(start: int, stop: int) -> Text:
            first, inner, last = self._lines[chosen[start]], chosen[start + 1 : stop - 1], self._lines[chosen[stop - 1]]
            if stop == start + 1:
                return [first]
            tokens = int(spent[stop - 1] - spent[start + 1])
            bulk = Bulk(lambda: [self.separator.join([*self._lines[inner].tolist(), ""])], tokens, self._exact)
            return [first + self.separator, bulk, last]

        text, cuts = self._place(needles, len(chosen), rng, span)
        return Woven(text, [float(spent[cut] / spent[-1]) for cut in cuts], chosen)
