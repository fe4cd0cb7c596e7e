"""Passages of about one size from the downloaded corpora, each counted once."""

import random
import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from ruler.text import corpora
from ruler.text.counting import Bulk, PieceCounter, Text, split_pieces
from ruler.text.sentences import split_sentences

_SHORTEST, _LONGEST = 600, 720  # characters. Shorter passages resemble each other by chance
_LEAST_TOKENS, _SMALLEST_POOL = 120, 2000
_PLAIN_SENTENCE = re.compile(r"(?!.*(?i:answer))[A-Z][a-z][A-Za-z0-9 ,.;:'()%-]{20,400}[a-z0-9]\.")


class Clippings:
    def __init__(self, counter: PieceCounter, length: int, rng: random.Random) -> None:
        self._parts: list[Text] = []
        costs = []
        for passage in islice(_passages(rng), _SMALLEST_POOL + length // _LEAST_TOKENS):
            first, *inner, last = split_pieces(passage)
            tokens = int(counter.words(inner).sum())
            text = [passage[len(first) : -len(last) - 1]]
            self._parts.append([first, Bulk(text.copy, tokens), f" {last}"])
            costs.append(tokens + counter.count(f"{first} {last}"))
        self.costs = np.array(costs)

    def __len__(self) -> int:
        return len(self._parts)

    def parts(self, number: int) -> Text:
        return self._parts[number]

    def text(self, number: int) -> str:
        return "".join(part if isinstance(part, str) else part.build()[0] for part in self._parts[number])


def _passages(rng: random.Random) -> Iterator[str]:
    """Whole sentences, in characters that are easy to copy. Each time round, the paragraphs have new neighbours."""
    paragraphs, seen, passage = list(corpora.hotpotqa().documents), set(), ""
    while True:
        rng.shuffle(paragraphs)
        for paragraph in paragraphs:
            for sentence in split_sentences(" ".join(paragraph.partition("\n")[2].split())):
                if len(passage) + len(sentence) < _LONGEST and _PLAIN_SENTENCE.fullmatch(sentence):
                    passage = f"{passage} {sentence}".lstrip()
                if len(passage) >= _SHORTEST:
                    if passage not in seen:
                        seen.add(passage)
                        yield passage
                    passage = ""
