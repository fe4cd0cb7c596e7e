"""Estimates the count of a tokenizer that we do not have.

Tokenizers agree that a common word is one token, and differ on rare words, digits and the like. So a text is described
by how much of each it has, and a few probes show what the server charges for each.
"""

import hashlib
import random
import re
import string
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import accumulate

import numpy as np

from ruler.text import corpora
from ruler.text.tokenizers import Tokenizer

_WORD = re.compile("[A-Za-z]+")
_LEVELS = {"common": 200, "known": 25, "seen": 4, "rare": 0}  # how often a word stands in the corpora, at least
_SHORT_WORD = 4
_RUNS = {
    "digits": re.compile("[0-9]+"),
    "marks": re.compile(r"[!-/:-@\[-`{-~]+"),
    "foreign": re.compile(r"[^\0-\x7f]+"),
}
# Each kind of run has a cost, and a cost for each further character. These are typical, and probes correct them.
TYPICAL = {
    **{"common": 1.0, "known": 1.05, "seen": 1.4, "rare": 1.7, "Common": 1.0, "Known": 1.3, "Seen": 1.7, "Rare": 2.0},
    **{"common+": 0.0, "known+": 0.05, "seen+": 0.15, "rare+": 0.2, "Common+": 0.02, "Known+": 0.1, "Seen+": 0.2},
    **{"digits": 1.3, "digits+": 0.5, "marks": 1.0, "marks+": 0.3, "foreign": 1.0, "foreign+": 0.4},
    **{"Rare+": 0.25, "newline": 0.7, "joined": 0.1},
}
PROBE_BYTES = 2400
# A text of a few made-up words is as long as those words are dear, which no feature shows. So these are counted singly.
_CODED = random.Random("coded words")
MEASURED_WORDS = ["...", *("".join(_CODED.choices(string.ascii_lowercase, k=6)) for _ in range(24))]
WORD_PROBE_BYTES, _MEASURED = 280, "="  # the mark of such a word among the weights
_DOUBT = 30  # how hard the fit is drawn to the typical costs, where the probes leave one open
_CACHE_LIMIT = 500_000


@cache
def _times_seen() -> dict[str, int]:
    seen = Counter({word: 4 * times for word, times in Counter(_WORD.findall(corpora.essays())).items()})
    for document in corpora.hotpotqa().documents:
        seen.update(set(_WORD.findall(document)))
    return {word: times for word, times in seen.items() if times > 1}


def _features(piece: str) -> Counter[str]:
    """Of a text with no space in it."""
    features = Counter(newline=piece.count("\n"))
    for match in _WORD.finditer(piece):
        word, seen = match[0], _times_seen()
        in_other_case = seen.get(word.capitalize(), 0) // 3 if word.islower() else seen.get(word.lower(), 0) // 10
        kind = next(level for level, least in _LEVELS.items() if seen.get(word, 0) + in_other_case >= least)
        kind = kind.capitalize() if word[0].isupper() else kind
        features.update({kind: 1, f"{kind}+": max(0, len(word) - _SHORT_WORD), "joined": match.start() > 0})
    for kind, pattern in _RUNS.items():
        for run in pattern.findall(piece):
            features.update({kind: 1, f"{kind}+": len(run.encode()) - 1})
    return features


class _Costs(dict[str, int]):
    """Each piece's cost in hundredths of a token, as sums of floats differ between versions of Python."""

    def __init__(self, weights: Mapping[str, float]) -> None:
        self._weights = weights
        self.update({name[1:]: round(100 * cost) for name, cost in weights.items() if name.startswith(_MEASURED)})

    def __missing__(self, piece: str) -> int:
        cost = sum(round(100 * self._weights.get(name, 0)) * count for name, count in _features(piece).items())
        cost = max(90, cost) if piece else 25
        if len(self) < _CACHE_LIMIT:
            self[piece] = cost
        return cost


class EstimatingTokenizer(Tokenizer):
    adds_up = False  # its words cost fractions

    def __init__(self, weights: Mapping[str, float]) -> None:
        self._weights, self._costs = weights, _Costs(weights)
        self.measured_words = sorted(name[1:] for name in weights if name.startswith(_MEASURED))

    def count_each(self, texts: Sequence[str]) -> list[int]:
        return [round(sum(map(self._costs.__getitem__, text.split(" "))) / 100) if text else 0 for text in texts]

    def fingerprint(self) -> str:
        return hashlib.sha256(repr(("estimate", sorted(self._weights.items()))).encode()).hexdigest()


@cache
def _probes() -> list[tuple[str, list[int]]]:
    """For each feature, a text of real words that have it, and how much of every feature that text has."""
    rng = random.Random("probes")
    text = "\n\n".join([*rng.sample(corpora.hotpotqa().documents, 600), corpora.essays()[:50_000]])
    text += " " + " ".join(rng.sample(corpora.listed_words(), 3000))
    features_of = cache(_features)
    pieces = [(piece, features_of(piece)) for piece in text.split(" ") if 0 < len(piece.encode()) <= 30]
    probes = []
    for name in TYPICAL:
        fitting = [pair for pair in pieces if pair[1][name] > (name[-1] == "+") and not pair[1][f"{name}+"] > 1]
        chosen = rng.choices(fitting, k=PROBE_BYTES // 2)
        sizes = list(accumulate(len(piece.encode()) + 1 for piece, _ in chosen))
        chosen = chosen[: bisect_right(sizes, PROBE_BYTES)]
        amounts = [sum(features[each] for _, features in chosen) for each in TYPICAL]
        probes.append((" ".join(piece for piece, _ in chosen), amounts))
    return probes


def fit_weights(count_at_server: Callable[[str], int | None]) -> dict[str, float]:
    """The count is None where a probe is refused."""
    rows, counts = [], []
    for text, row in _probes():
        if count := count_at_server(text):
            rows.append(row)
            counts.append(count)
    typical = np.array(list(TYPICAL.values()))
    amounts = np.array(rows, float).reshape(-1, len(typical))
    change = np.linalg.solve(
        amounts.T @ amounts + _DOUBT * np.eye(len(typical)), amounts.T @ (counts - amounts @ typical)
    )
    weights = {name: round(float(weight), 2) for name, weight in zip(TYPICAL, typical + change, strict=True)}
    for word in MEASURED_WORDS:
        times = WORD_PROBE_BYTES // (len(word) + 1)
        if count := count_at_server(" ".join([word] * times)):
            weights[_MEASURED + word] = round(count / times, 1)
    return weights
