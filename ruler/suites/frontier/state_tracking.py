"""Follow a parcel from hand to hand. The idea is that of BABILong (Kuratov et al., 2024).

The context is many stories of the same kind, each with its own parcel and people, whose events are shuffled together.
"""

import random
from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ruler.suites.draws import bulk_random
from ruler.suites.family import Budget, Draft, Ending, Measure
from ruler.suites.frontier.answers import named, offered_in, one_of
from ruler.suites.frontier.common import FrontierArgs, FrontierFamily, data, ending
from ruler.suites.frontier.listing import NOTHING, Phrases, codes, names
from ruler.suites.materials import Materials
from ruler.suites.scoring import AnswerKey
from ruler.text.counting import Counts

_INTRODUCTION = (
    "Here is a log of events, the earliest first. People stay in a place until they go to another, and a parcel goes "
    "with the person who carries it. People can send each other things from any place, and those arrive at once. "
    '"Everything" means all that a person carries at that moment, which may be nothing. What is put down stays there.'
)
_PLOTS = 512
_LEAST_EVENT_TOKENS, _MOST_EVENT_TOKENS = 6, 13


@dataclass(frozen=True)
class StateArgs(FrontierArgs):
    hops: int = 0  # the events that the answer depends on

    def __post_init__(self) -> None:
        self._settle("hops", (3, 5, 12), 3, 160)

    @property
    def events(self) -> int:
        return 3 * self.hops + 1


class _Act(IntEnum):
    GOES = 0
    SENDS = 1
    TAKES = 2
    DROPS = 3


class _Plot(NamedTuple):
    events: list[tuple[int, int, int]]  # the act, who does it, and the place or the receiver
    holders: int  # the people from 0 up to this one carry the parcel in turn
    answer: int


def _plot(args: StateArgs, rng: random.Random) -> _Plot:
    """Every move is to a new place, so leaving out any event of the chain gives another answer."""
    drops = args.hops > 3 and rng.random() < 0.5
    last = args.hops - 2 - drops
    outsider = last + 1
    chain = [(_Act.TAKES, 0, 0), *((_Act.SENDS, giver, giver + 1) for giver in range(last))]
    times = sorted(rng.random() for _ in range(len(chain) + 2))
    timed = list(zip(times, chain, strict=False))
    arrival, end = times[-2:] if drops else (rng.random(), 1)
    timed.append((arrival, (_Act.GOES, last, -1)))
    timed.append((rng.uniform(0, arrival), (_Act.GOES, last, 0)))
    if drops:
        timed += [(end, (_Act.DROPS, last, 0)), (rng.uniform(end, 1), (_Act.GOES, last, 0))]
    timed += [(rng.uniform(times[giver + 1], 1), (_Act.GOES, giver, 0)) for giver in range(last)]

    # What leads astray: a holder sends everything elsewhere before the parcel comes, or puts it down after it has gone.
    early = rng.randrange(outsider)
    timed += [(rng.uniform(0, times[early]), (_Act.SENDS, early, outsider)), (rng.random(), (_Act.GOES, outsider, 0))]
    while len(timed) < args.events:
        giver, act = rng.randrange(last), rng.choice([_Act.GOES, _Act.GOES, _Act.SENDS, _Act.DROPS])
        timed.append((rng.uniform(0 if act is _Act.GOES else times[giver + 1], 1), (act, giver, outsider)))

    events = [event for _, event in sorted(timed)]
    answer = events.index((_Act.GOES, last, -1))
    return _Plot([(act, who, at if act is _Act.GOES else to) for at, (act, who, to) in enumerate(events)], last, answer)


def _places_in(text: str, key: AnswerKey) -> Collection[str]:
    text = text.lower().replace("é", "e").replace("harbor", "harbour").replace("theater", "theatre")
    return named(text, data("words")["places"].split())


def _strayed(name: str, label: str) -> Measure:
    return Measure(
        name, label, "{:.0%}", lambda reply: not offered_in(reply, _places_in).isdisjoint(reply.metadata[name])
    )


class StateTracking(FrontierFamily):
    Args = StateArgs
    args: StateArgs
    _grows = "hops", 160
    scorer = one_of("one_place", _places_in)
    measures = (
        _strayed("wrong_person", "followed the wrong person"),
        _strayed("wrong_time", "the right person at the wrong time"),
    )

    @classmethod
    def _most_questions(cls, args: StateArgs, length: int) -> int:
        return length // (args.events * _MOST_EVENT_TOKENS) - 4

    @classmethod
    def _chance(cls, args: StateArgs) -> float:
        return 100 / len(data("words")["places"].split())

    def __init__(self, args: StateArgs, length: int, materials: Materials) -> None:
        super().__init__(args, length, materials)
        args = self.args
        rng, phrases = random.Random(f"{materials.seed}/stories"), Phrases(materials.counter)
        self._plots = [_plot(args, rng) for _ in range(_PLOTS)]
        self._events = np.array([plot.events for plot in self._plots])
        stories = length // (args.events * _LEAST_EVENT_TOKENS) + 1
        self._people = phrases.add(names(stories * args.hops, rng))
        self._parcels = phrases.add([f"picks up parcel {code}." for code in codes(stories, rng)], ends_line=True)
        self._places = phrases.add([f"goes to the {place}." for place in data("words")["places"].split()], True)
        self._sends = phrases.add(["sends"])[0]
        self._everything, self._drops = phrases.add(["everything.", "puts everything down."], ends_line=True)
        self._phrases, self._fewest = phrases, self.questions + 2  # some stories end in the commonest place
        self._story_tokens = phrases.costs(self._stories(min(stories, 200), bulk_random(rng))[1]).sum() / min(
            stories, 200
        )

    def build(self, index: int, rng: random.Random, budget: Budget) -> Draft:
        draws, args, phrases = bulk_random(rng), self.args, self._phrases
        first_line = np.array([[self._people[0], self._drops]])
        room = self._room(
            budget, phrases.listed(_INTRODUCTION, first_line), _ending(phrases.text(self._parcels[0]), "")
        )
        stories = max(self._fewest, int(room / self._story_tokens * 1.05) + 2)
        stories = min(stories, len(self._parcels), len(self._people) // args.hops)
        while True:
            plots, lines = self._stories(stories, draws)
            count = max(self._fewest * args.events, phrases.fitting(lines, room))
            commonest = np.bincount(lines[:count, 3][np.isin(lines[:count, 3], self._places)]).argmax()
            by_story = lines[: count - count % args.events].reshape(-1, args.events, lines.shape[1])
            answers = by_story[
                np.arange(len(by_story)), [self._plots[plot].answer for plot in plots[: len(by_story)]], 3
            ]
            asked = np.flatnonzero(answers != commonest)[: self.questions].tolist()
            if len(asked) == self.questions:
                break
        endings = [self._question(self._plots[plots[story]], by_story[story]) for story in asked]
        times = np.sort(draws.random_sample((stories, args.events)), axis=1).ravel()[:count]
        return self._draft(phrases.listed(_INTRODUCTION, lines[np.argsort(times)]), endings)

    def _stories(self, count: int, draws: np.random.RandomState) -> tuple[Counts, Counts]:
        """Their plots, and their lines, one story after another."""
        plots, story, places = draws.randint(_PLOTS, size=count), np.arange(count)[:, None], len(self._places)
        act, who, to = self._events[plots].transpose(2, 0, 1)
        cast = self._people[draws.permutation(len(self._people))[: count * self.args.hops]].reshape(count, -1)
        parcel = self._parcels[draws.permutation(len(self._parcels))[:count, None]]
        # The number of places is a prime, so steps of any one size come back to a place only after them all.
        steps = draws.randint(places, size=(count, 1)) + to * draws.randint(1, places, size=(count, 1))
        place, sends = draws.permutation(self._places)[steps % places], act == _Act.SENDS
        columns = (
            cast[story, who],
            np.where(sends, self._sends, NOTHING),
            np.where(sends, cast[story, to * sends], NOTHING),
            np.choose(act, [place, self._everything, parcel, self._drops]),
        )
        return plots, np.stack(columns, axis=2).reshape(-1, len(columns))

    def _question(self, plot: _Plot, lines: Counts) -> Ending:
        texts = list(map(self._phrases.text, lines[:, 3]))
        moves = {at: who for at, (act, who, _) in enumerate(plot.events) if act is _Act.GOES and at != plot.answer}
        return _ending(
            next(text for text, event in zip(texts, plot.events, strict=True) if event[0] is _Act.TAKES),
            _last_word(texts[plot.answer]),
            wrong_person=[_last_word(texts[at]) for at, who in moves.items() if who != plot.holders],
            wrong_time=[_last_word(texts[at]) for at, who in moves.items() if who == plot.holders],
        )


def _last_word(phrase: str) -> str:
    return phrase.split()[-1].removesuffix(".")


def _ending(taking: str, place: str, **metadata: list[str]) -> Ending:
    return ending(
        f"In which place is parcel {_last_word(taking)} at the end of the log?", "that place", [place], (), **metadata
    )
