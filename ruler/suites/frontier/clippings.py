"""Passages of about one size from the downloaded corpora, each counted once."""

import random
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from ruler.text import corpora
from ruler.text.counting import Bulk, PieceCounter, split_pieces
from ruler.text.sentences import split_sentences

_SHORTEST, _LONGEST = 600, 720  # characters. Shorter passages resemble each other by chance
_LEAST_TOKENS, _SMALLEST_POOL = 120, 1000
_PLAIN_SENTENCE = re.compile(r"(?!.*(?i:answer))[A-Z][a-z][A-Za-z0-9 ,.;:'()%-]{20,400}[a-z0-9]\.")


class Clippings:
    def __init__(self, counter: PieceCounter, length: int, rng: random.Random) -> None:
        self._texts = list(islice(_passages(rng), _SMALLEST_POOL + length // _LEAST_TOKENS))
        self.turns: list[dict[str, Any]] = []  # as the assistant's
        costs = []
        for passage in self._texts:
            first, *inner, last = split_pieces(passage)
            tokens = int(counter.words(inner).sum())
            middle = Bulk(partial(_between, passage, len(first), -len(last) - 1), tokens)
            self.turns.append({"role": "assistant", "content": [first, middle, f" {last}"]})
            costs.append(tokens + counter.count(f"{first} {last}"))
        self.costs = np.array(costs)

    def __len__(self) -> int:
        return len(self._texts)

    def text(self, number: int) -> str:
        return self._texts[number]


def _between(text: str, start: int, end: int) -> list[str]:
    return [text[start:end]]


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
