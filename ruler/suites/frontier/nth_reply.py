"""Repeat the nth of several replies to one request. The idea is that of MRCR (Vodrahalli et al., 2024).

A request names a colour, a team and a city. They come in stars: one request, and three that differ from it in one
field. Each is made equally often, but for one that fills the end of the length.
"""

import random
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from ruler.core.records import Reply
from ruler.suites.draws import bulk_random
from ruler.suites.family import Budget, Draft, Ending, Measure
from ruler.suites.frontier.answers import announced
from ruler.suites.frontier.clippings import Clippings
from ruler.suites.frontier.common import FrontierArgs, FrontierFamily, data, ending
from ruler.suites.materials import Materials
from ruler.suites.scoring import AnswerKey, Scorer, malformed_if
from ruler.text.counting import Counts

_FOLDER = "the {} folder of team {} in {}"
_REQUEST = f"Find me a clipping for {_FOLDER}, please."
_LEAD_IN = "Thank you, those are all the clippings that I need."
_STAR = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
_MOST_EXCHANGE_TOKENS = 240
_OPENING = 12  # words, by which a clipping is recognised
_MOST_ALIKE, _TOO_LONG = 0.1, 1.5
_SPARES = 64


@dataclass(frozen=True)
class NthReplyArgs(FrontierArgs):
    repeats: int = 0  # how often each request is made

    def __post_init__(self) -> None:
        self._settle("repeats", (2, 4, 8), 2, 64)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


def _triples(words: list[str]) -> set[tuple[str, ...]]:
    return set(zip(words, words[1:], words[2:], strict=False))


def _likeness(one: set[tuple[str, ...]], other: set[tuple[str, ...]]) -> float:
    return 2 * len(one & other) / max(1, len(one) + len(other))


def _is_bare(reply: str, key: AnswerKey) -> bool:
    """A reply that is only about a clipping's size needs no label."""
    return 1 / _TOO_LONG < len(reply) / len(key.references[0]) < _TOO_LONG


def _copied(reply: str, metadata: Mapping[str, Any]) -> list[int]:
    """Which of the star's clippings the answer holds. The request's own come first, in their order."""
    words = " ".join(_words(announced(reply) or reply))
    return [place for place, opening in enumerate(metadata["openings"]) if opening in words]


def _score(reply: str, key: AnswerKey) -> float:
    """The share of word triples that the answer and the clipping have in common."""
    text = re.sub(r"```\w*|</answer>", "", announced(reply) or (reply if _is_bare(reply, key) else ""))
    if any(place != key.metadata["nth"] - 1 for place in _copied(reply, key.metadata)):
        return 0.0
    right, paragraphs = _triples(_words(key.references[0])), list(filter(None, map(_words, text.split("\n\n"))))
    # A remark may follow the clipping, or come before one that has no label.
    runs = [[word for each in paragraphs[start:end] for word in each] for start in (0, 1) for end in (1, 2, None)]
    score = max(_likeness(_triples(words), right) for words in runs)
    return score if score > _MOST_ALIKE else 0.0


def _copied_measure(name: str, label: str) -> Measure:
    def applies(reply: Reply) -> bool:
        nth, repeats = reply.metadata["nth"] - 1, len(reply.metadata["openings"]) // len(_STAR)
        places = {"earlier": range(nth), "later": range(nth + 1, repeats), "neighbour": range(repeats, 4 * repeats)}
        return any(place in places[name] for place in _copied(reply.answer, reply.metadata))

    return Measure(name, label, "{:.0%}", applies)


class NthReply(FrontierFamily):
    Args = NthReplyArgs
    args: NthReplyArgs
    _grows = "repeats", 64
    answer_tokens = 256
    scorer = Scorer(
        "copied_triples",
        _score,
        _mistake=malformed_if(lambda reply, key: not (announced(reply) or _is_bare(reply, key))),
    )
    measures = (
        Measure("first", "score on the first reply", "{:.0%}", lambda r: r.score if r.metadata["nth"] == 1 else None),
        Measure("nth", "score on the later ones", "{:.0%}", lambda r: r.score if r.metadata["nth"] > 1 else None),
        _copied_measure("earlier", "copied an earlier reply"),
        _copied_measure("later", "copied a later reply"),
        _copied_measure("neighbour", "copied a similar request's reply"),
    )

    @classmethod
    def _most_questions(cls, args: NthReplyArgs, length: int) -> int:
        return args.repeats * max(1, length // (len(_STAR) * args.repeats * _MOST_EXCHANGE_TOKENS))

    @classmethod
    def _chance(cls, args: NthReplyArgs) -> float:
        return 100 / args.repeats

    def __init__(self, args: NthReplyArgs, length: int, materials: Materials) -> None:
        super().__init__(args, length, materials)
        args = self.args
        self._clippings = Clippings(materials.counter, length, random.Random(f"{materials.seed}/clippings"))
        self._fields = [data("words")[name].split() for name in ("colours", "teams", "cities")]
        colours, teams, cities = self._fields
        self._field_costs = list(map(materials.counter.words, (colours, teams, [f"{city}," for city in cities])))
        self._stars = -(-self.questions // args.repeats)  # that are asked about

    def build(self, index: int, rng: random.Random, budget: Budget) -> Draft:
        draws, repeats, clippings = bulk_random(rng), self.args.repeats, self._clippings
        size = len(_STAR) * repeats
        keys, bodies = self._keys(draws).repeat(repeats, axis=0), draws.permutation(len(clippings))
        while self._has_twins(bodies[: self._stars * size].reshape(self._stars, -1)):
            bodies = draws.permutation(len(clippings))
        bodies = bodies[: len(keys)]
        costs = clippings.costs[bodies] + sum(each[keys[: len(bodies), n]] for n, each in enumerate(self._field_costs))

        # What the wording and the chat template add to an exchange shows in a conversation of a few.
        longest, few = self._ending(keys[0], repeats, "", [], 0), np.arange(size)
        measured = [
            budget.measure(self._draft([_LEAD_IN], [longest], self._turns(keys, bodies, few[:n]))) for n in (1, size)
        ]
        costs = costs + (measured[1] - measured[0] - costs[1:size].sum()) / (size - 1)
        room = self._room(budget, [_LEAD_IN], longest, self._turns(keys, bodies, few[:1])) + costs[0]
        room -= room // 1000  # a clipping's first and last word may cost more in a turn
        count = max(self._stars * size, int(np.searchsorted(np.cumsum(costs), room, side="right")))
        self._close_gap(bodies, count, room - costs[:count].sum())

        order = draws.permutation(count)
        places = np.argsort(order)
        endings = [self._question(number, index, keys, bodies, places) for number in range(self.questions)]
        return self._draft([_LEAD_IN], endings, self._turns(keys, bodies, order))

    def _keys(self, draws: np.random.RandomState) -> Counts:
        """Star after star. Each field's values are paired off, and each triple of pairs has room for one star."""
        pairs = np.array([draws.permutation(len(values)).reshape(-1, 2) for values in self._fields])
        side, wanted = pairs.shape[1], len(self._clippings) // (len(_STAR) * self.args.repeats)
        cubes = np.stack(np.unravel_index(draws.permutation(side**3)[:wanted], [side] * 3), axis=1)
        corners = draws.randint(2, size=(len(cubes), 1, 3)) ^ _STAR
        return np.asarray(pairs[np.arange(3), cubes[:, None, :], corners]).reshape(-1, 3)

    def _has_twins(self, stars: Counts) -> bool:
        for star in stars:
            words = [_words(self._clippings.text(body)) for body in star]
            texts, own = [" ".join(each) for each in words], [_triples(each) for each in words[: self.args.repeats]]
            openings = (" ".join(each[:_OPENING]) for each in words)
            if any(sum(opening in text for text in texts) > 1 for opening in openings):
                return True
            if any(_likeness(one, other) > _MOST_ALIKE for one, other in combinations(own, 2)):
                return True
        return False

    def _close_gap(self, bodies: Counts, count: int, gap: float) -> None:
        """Swap clippings for unused ones: longer while there is room, and shorter while there is too little."""
        costs, size = self._clippings.costs, len(_STAR) * self.args.repeats
        for place, spare in zip(range(count - 1, -1, -1), range(count, len(bodies), _SPARES), strict=False):
            gains = costs[bodies[spare : spare + _SPARES]] - costs[bodies[place]]
            best = int(np.argmax(np.where(gains <= gap, gains, gains.min() - 1 - gains)))
            if 0 <= gap < _SPARES // 8:
                return
            before, bodies[place] = bodies[place], bodies[spare + best]
            star = place // size
            if star < self._stars and self._has_twins(bodies[None, star * size : (star + 1) * size]):
                bodies[place] = before
            else:
                gap -= gains[best]

    def _turns(self, keys: Counts, bodies: Counts, order: Counts) -> list[dict[str, Any]]:
        """The entries of `keys` that follow each other are one request, made again and again."""
        repeats, turns = self.args.repeats, []
        named = (map(list.__getitem__, self._fields, key) for key in keys[: len(order) : repeats].tolist())
        requests = [{"role": "user", "content": _REQUEST.format(*fields)} for fields in named]
        for place, body in zip(order.tolist(), bodies[order].tolist(), strict=True):
            turns += [requests[place // repeats], self._clippings.turns[body]]
        return turns

    def _question(self, number: int, index: int, keys: Counts, bodies: Counts, places: Counts) -> Ending:
        """Each n in turn, so that all are asked equally often."""
        repeats = self.args.repeats
        start, nth = number // repeats * len(_STAR) * repeats, (index * self.questions + number) % repeats
        own = sorted(range(start, start + repeats), key=places.__getitem__)
        texts = [self._clippings.text(bodies[each]) for each in (*own, *range(start + repeats, start + 4 * repeats))]
        openings = [" ".join(_words(text[: 20 * _OPENING])[:_OPENING]) for text in texts]
        return self._ending(keys[start], nth + 1, texts[nth], openings, float(places[own[nth]] / len(places)))

    def _ending(self, key: Counts, nth: int, text: str, openings: list[str], depth: float) -> Ending:
        folder = _FOLDER.format(*map(list.__getitem__, self._fields, key.tolist()))
        question = (
            f"I asked several times for a clipping for {folder}. Count only those requests, from the start of our "
            f"conversation. What was your reply to number {nth} of them?"
        )
        return ending(question, "that whole reply, word for word", [text], [depth], nth=nth, openings=openings)
