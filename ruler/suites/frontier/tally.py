"""Classify one person's records, and count or compare them. The idea is that of OOLONG (Bertsch et al., 2025).

Everyone has the same number of records, so nobody stands out.
"""

import random
import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from ruler.core.records import Reply
from ruler.suites.draws import bulk_random
from ruler.suites.family import Budget, Draft, Ending, Measure
from ruler.suites.frontier.answers import named, offered_in, one_of
from ruler.suites.frontier.common import FrontierArgs, FrontierFamily, data, ending
from ruler.suites.frontier.listing import Phrases, names
from ruler.suites.materials import Materials
from ruler.suites.scoring import AnswerKey
from ruler.text.counting import Counts

_YEAR = "January February March April May June July August September October November December"
_DAYS, _QUARTERS = 28, 4
_KINDS = ("count", "top", "count", "quarter")  # in turn, and two about each person
_SMALLEST_COUNT, _LARGEST_COUNT, _LARGEST_LEAD = 5, 30, 2
_EVENNESS = 2.0  # of a person's interests. Uneven ones keep a count from being guessed
_LEAST_RECORD_TOKENS, _MOST_RECORD_TOKENS = 10, 25
_ONES = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_NUMBERS = {word: number for number, word in enumerate(f"{_ONES} seventeen eighteen nineteen twenty".split())}
_NUMBERS |= {f"twenty-{word}": 20 + number for word, number in _NUMBERS.items() if 0 < number < 10} | {"thirty": 30}
_ORDINALS = {"first": "1", "second": "2", "third": "3", "fourth": "4"}


@dataclass(frozen=True)
class TallyArgs(FrontierArgs):
    records: int = 0  # of each person
    classes: int = 0
    labelled: bool = False  # a control, in which each record names its class

    def __post_init__(self) -> None:
        self._settle("records", (20, 40, 120), 20, 1280)
        self._settle("classes", (4, 5, 6), 4, 6)


def _values_in(text: str, key: AnswerKey) -> Collection[str]:
    lowered, kind = text.lower(), key.metadata["kind"]
    if kind == "top":
        return named(re.sub(r"s\b", "", lowered), data("words")["classes"])
    if kind == "quarter":
        words = re.findall(rf"\b([1-4](?=st|nd|rd|th|\b)|{'|'.join(_ORDINALS)})", lowered)
        words = words or [str(1 + _YEAR.split().index(month) // 3) for month in named(text, _YEAR.split())]
        return [f"Q{_ORDINALS.get(each, each)}" for each in re.findall(r"\bq([1-4])\b", lowered) or words]
    lowered = re.sub(r"(?:/| of (?:\w+ )?) ?\d+|(?<=\d)\.0\b", "", lowered)  # as in "12 of the 40"
    words = re.findall(r"\d{1,9}\b|twenty-\w+|[a-z]+\d*", lowered.replace("twenty ", "twenty-"))
    return [str(_NUMBERS.get(word) or int(word)) for word in words if _NUMBERS.get(word) or word.isdecimal()]


def _error(reply: Reply) -> int | None:
    given = offered_in(reply, _values_in) if reply.metadata["kind"] == "count" else set()
    return int(given.pop()) - int(reply.references[0]) if len(given) == 1 else None


def _right_at(kind: str, label: str) -> Measure:
    return Measure(kind, label, "{:.0%}", lambda reply: reply.score if reply.metadata["kind"] == kind else None)


class Tally(FrontierFamily):
    Args = TallyArgs
    args: TallyArgs
    _grows = "records", 1280
    scorer = one_of("one_tally", _values_in)
    measures = (
        _right_at("count", "counts right"),
        Measure("off_by", "a count is off by", "{:.1f}", lambda reply: (off := _error(reply)) and abs(off)),
        Measure("too_low", "counts too low", "{:.0%}", lambda reply: (off := _error(reply)) and off < 0),
        _right_at("top", "commonest subject right"),
        _right_at("quarter", "busiest quarter right"),
    )

    @classmethod
    def _most_questions(cls, args: TallyArgs, length: int) -> int:
        return 2 * (length // (args.records * _MOST_RECORD_TOKENS))

    @classmethod
    def _chance(cls, args: TallyArgs) -> float:
        likeliest_count = args.classes / args.records  # about, by simulation
        return 100 * (2 * likeliest_count + 1 / args.classes + 1 / _QUARTERS) / len(_KINDS)

    def __init__(self, args: TallyArgs, length: int, materials: Materials) -> None:
        super().__init__(args, length, materials)
        args = self.args
        words, self._phrases = data("words"), Phrases(materials.counter)
        self._classes: list[str] = list(words["classes"])[: args.classes]
        sentences = [
            frame.format(word) + f" ({subject})" * args.labelled
            for subject in self._classes
            for word in words["classes"][subject].split()
            for frame in words["notes"]
        ]
        self._sentences = self._phrases.add(sentences, ends_line=True).reshape(args.classes, -1)
        self._dates = self._phrases.add([f"{month} {day}," for month in _YEAR.split() for day in range(1, _DAYS + 1)])
        people = names(length // (args.records * _LEAST_RECORD_TOKENS), random.Random(f"{materials.seed}/writers"))
        self._people = self._phrases.add([f"{name}:" for name in people])
        self._introduction = (
            "Here are notes that people wrote during one year, in no order. Each has a date and its writer's name, and "
            f"mentions exactly one thing. That thing is of one of these kinds: {', '.join(self._classes)}. "
            "An instrument is a musical one."
        )

    def build(self, index: int, rng: random.Random, budget: Budget) -> Draft:
        draws, size, asked = bulk_random(rng), self.args.records, (self.questions + 1) // 2
        people = self._people[draws.permutation(len(self._people))]
        kinds = [_KINDS[(index + question) % len(_KINDS)] for question in range(self.questions)]
        subjects: list[Counts] = []
        dates: list[Counts] = []
        endings: list[Ending] = []
        for person in range(asked):
            found: list[Ending | None] = [None]
            while None in found:
                own = self._records(1, draws)
                found = [self._ending(kind, people[person], *own, rng) for kind in kinds[2 * person : 2 * person + 2]]
            subjects, dates, endings = [*subjects, own[0]], [*dates, own[1]], [*endings, *filter(None, found)]

        first_line = np.array([[self._dates[0], people[0], self._sentences[0, 0]]])
        longest = max(endings, key=lambda each: len(each.text))
        room = self._room(budget, self._phrases.listed(self._introduction, first_line), longest)
        others = self._records(min(len(people) - asked, 1 + room // (size * _LEAST_RECORD_TOKENS)), draws)
        subject, date = np.concatenate([*subjects, others[0]]), np.concatenate([*dates, others[1]])
        sentence = self._sentences[subject, draws.randint(self._sentences.shape[1], size=len(subject))]
        lines = np.stack([self._dates[date], people[: len(subject) // size].repeat(size), sentence], axis=1)
        count = max(asked * size, self._phrases.fitting(lines, room))
        return self._draft(self._phrases.listed(self._introduction, lines[draws.permutation(count)]), endings)

    def _records(self, people: int, draws: np.random.RandomState) -> tuple[Counts, Counts]:
        """Each record's class and date, one person after another."""
        interests = draws.dirichlet([_EVENNESS] * self.args.classes, people).cumsum(axis=1)[:, None, :-1]
        subjects = (draws.random_sample((people, self.args.records, 1)) > interests).sum(axis=2).ravel()
        return subjects, draws.randint(len(self._dates), size=len(subjects))

    def _ending(self, kind: str, person: int, subjects: Counts, dates: Counts, rng: random.Random) -> Ending | None:
        """None if these records do not allow such a question."""
        name, counts = self._phrases.text(person).removesuffix(":"), np.bincount(subjects, minlength=self.args.classes)
        if kind == "top":
            question, winner = f"Which kind of thing do the notes by {name} mention most often?", _near_winner(counts)
            return None if winner is None else ending(question, "that kind", [self._classes[winner]], kind=kind)
        largest = max(_LARGEST_COUNT, len(subjects) // 3 if self.args.difficulty == "growing" else len(subjects) // 5)
        fitting = [subject for subject, count in enumerate(counts) if _SMALLEST_COUNT <= count <= largest]
        if not fitting:
            return None
        subject = rng.choice(fitting)
        a_thing = f"{'an' if self._classes[subject][0] in 'aeiou' else 'a'} {self._classes[subject]}"
        if kind == "count":
            question = f"How many of the notes by {name} mention {a_thing}?"
            return ending(question, "that number", [str(counts[subject])], kind=kind)
        winner = _near_winner(
            np.bincount(dates[subjects == subject] * _QUARTERS // len(self._dates), minlength=_QUARTERS)
        )
        question = f"In which quarter did {name} write the most notes that mention {a_thing}? Q1 is January to March."
        return None if winner is None else ending(question, "Q1, Q2, Q3 or Q4", [f"Q{winner + 1}"], kind=kind)


def _near_winner(counts: Counts) -> int | None:
    """A tie has no answer, and a wide lead could be seen from a sample."""
    second, first = np.sort(counts)[-2:]
    return int(counts.argmax()) if 0 < first - second <= _LARGEST_LEAD else None
