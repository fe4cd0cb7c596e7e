"""Aggregation: name the three most frequent words of a coded text that follows Zipf's law."""

import math
import random
import string
from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from ruler.suites.draws import bulk_random, distinct
from ruler.suites.family import Budget, Draft, Family, check_range, fill
from ruler.suites.scoring import named_in
from ruler.text.counting import Bulk, Counts, Text

_NOISE_WORD = "..."
_RANKS_NEEDED = 5  # the noise word, three references, and one that is rarer
_RANKS_THAT_WEIGH = 16  # the rarer words together hardly change a text's tokens


@dataclass(frozen=True)
class FrequentWordsArgs:
    alpha: float = 2.0
    vocab_size: int = -1  # -1: a fiftieth of the length
    coded_wordlen: int = 6

    def __post_init__(self) -> None:
        check_range(self, 1.01, 8, "alpha")
        check_range(self, 2, 64, "coded_wordlen")
        if self.vocab_size != -1:
            check_range(self, _RANKS_NEEDED, min(10**7, 26**self.coded_wordlen // 2), "vocab_size")


def zeta(alpha: float) -> float:
    """Riemann's zeta by the Euler-Maclaurin formula, which spares a dependency on SciPy."""
    cut = 1000
    tail = cut ** (1 - alpha) / (alpha - 1) + cut**-alpha / 2 + alpha * cut ** (-alpha - 1) / 12
    return float(math.fsum(k**-alpha for k in range(1, cut)) + tail)


def _spelt_out(words: list[str], items: Counts) -> str:
    """Each item's word after a space. Fixed-width rows with their padding removed are much faster than a join."""
    rows = np.array([f" {word}" for word in words], dtype=bytes)
    return rows[items].tobytes().translate(None, b"\0").decode()


class FrequentWords(Family):
    Args = FrequentWordsArgs
    args: FrequentWordsArgs
    answer_tokens = 50

    @cached_property
    def _measured_words(self) -> list[str]:
        """Where tokens are only estimated: made-up words that the server has counted."""
        words = [
            word for word in self.materials.counter.tokenizer.measured_words if len(word) == self.args.coded_wordlen
        ]
        return words if len(words) > _RANKS_THAT_WEIGH else []

    @property
    def _has_few_words(self) -> bool:
        return not self._measured_words

    def build(self, index: int, rng: random.Random, budget: Budget) -> Draft:
        shares = self.materials.shared(("zipf", self.args, self.length), self._shares)
        bulk = bulk_random(rng)
        letters = self.args.coded_wordlen
        coded = distinct(len(shares) - 1, lambda: "".join(rng.choices(string.ascii_lowercase, k=letters)))
        if self._measured_words:
            frequent = rng.sample(self._measured_words, _RANKS_THAT_WEIGH)
            coded = list(dict.fromkeys([*frequent, *coded]))[: len(coded)]
        words = np.array([_NOISE_WORD, *coded], object)
        costs = np.maximum(self.materials.counter.words(words.tolist()), 1)
        room = budget.room_beside(self._draft([""], coded[:3]))

        def times(total: int) -> Counts:
            return np.array(total * shares, np.int64)

        fitting = (
            bisect_right(range(int((room + 1) / shares[0]) + 1), room, key=lambda total: int(times(total) @ costs)) - 1
        )
        # From here on, rank 4 appears at least once more than rank 5.
        smallest = math.ceil(1 / (shares[3] - shares[4])) + 1
        counts = times(max(fitting, smallest))
        items = np.repeat(np.arange(len(words)), counts)
        bulk.shuffle(items)

        inner = items[1:-1]
        middle = Bulk(lambda: [_spelt_out(words.tolist(), inner)], int(costs[inner].sum()))
        draft = self._draft([words[items[0]], middle, f" {words[items[-1]]}"], coded[:3])
        return replace(draft, distractors_in=partial(named_in, candidates=words[4:][counts[4:] > 0].tolist()))

    def _shares(self) -> NDArray[np.float64]:
        """Each rank's share of the text, down to the last rank that can appear at all."""
        alpha = self.args.alpha
        size = self.length // 50 if self.args.vocab_size == -1 else self.args.vocab_size
        ranks = min(size, int(self.length ** (1 / alpha)) + 1, 26**self.args.coded_wordlen // 2)
        total = zeta(alpha)
        return np.array([rank**-alpha / total for rank in range(1, max(_RANKS_NEEDED, ranks) + 1)])

    def _draft(self, context: Text, references: list[str]) -> Draft:
        wording = self.materials.wording
        question = fill(wording["freq_words_extraction.template"], context)
        return Draft(question, wording["freq_words_extraction.answer_prefix"].format(), references)
