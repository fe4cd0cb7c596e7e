"""Invented names and values. Each is a row of slots, and its near twins differ from it in one slot."""

import random
import re
import string
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from ruler.core.errors import UsageError
from ruler.suites.hard.spellings import MONTHS

TYPES = ("project_code", "deadline", "budget", "lead")
MAX_NEEDLES = 2000  # the smallest pool has 4,500 values
_LARGEST_GROUP = 5
_TRIES = 200


@dataclass(frozen=True)
class Fact:
    type: str
    project: str
    value: str


class _Near(tuple[str, ...]):
    """The choices of a slot in which twins may differ."""


class Pool:
    def __init__(self, *slots: Sequence[str]) -> None:
        self._slots = slots
        self._near = [number for number, slot in enumerate(slots) if isinstance(slot, _Near)]
        self.pattern = "".join(f"({'|'.join(map(re.escape, slot))})" for slot in slots)

    def candidates(self, like: str | None, rng: random.Random) -> Iterator[str]:
        """Near twins of `like`, and then, in case those are all taken, any members."""
        match = re.fullmatch(self.pattern, like or "")
        for _ in range(_TRIES if match else 0):
            assert match
            parts, slot = list(match.groups()), rng.choice(self._near)
            parts[slot] = rng.choice(self._slots[slot])
            yield "".join(parts)
        for _ in range(_TRIES * _TRIES):
            yield "".join(map(rng.choice, self._slots))

    def draw(self, sizes: Sequence[int], rng: random.Random, avoid: Container[str] = ()) -> list[str]:
        """Distinct members, in groups of near twins of these sizes."""
        drawn: list[str] = []
        taken: set[str] = set()
        for size in sizes:
            for member in range(size):
                like = drawn[-rng.randint(1, member)] if member else None
                free = (text for text in self.candidates(like, rng) if text not in taken and text not in avoid)
                text = next(free, None)
                if text is None:
                    raise UsageError("The haystack already uses nearly every invented project name. Use other text.")
                drawn.append(text)
                taken.update(alike(text))
        return drawn


def alike(value: str) -> list[str]:
    """A value, and the date that it cannot be told from when written 3/4/2031."""
    month, _, rest = value.partition(" ")
    day, _, year = rest.partition(", ")
    if month in MONTHS and day.isdecimal() and 1 <= int(day) <= len(MONTHS):
        return [value, f"{MONTHS[int(day) - 1]} {MONTHS.index(month) + 1}, {year}"]
    return [value]


def _pools(initials: str, months: Sequence[str], tens: Sequence[str], given: str, surnames: str) -> dict[str, Pool]:
    digit, positive = _Near(string.digits), _Near("123456789")
    letters = "BCDHJLMNPQRTVWXZ"
    return {
        "project": Pool(
            initials,
            ("al", "an", "ar", "el", "er", "es", "il", "ol", "or", "un"),
            _Near("aeio"),
            _Near("dlmnrv"),
            _Near("aio"),
            _Near(("", "n", "s", "x")),
        ),
        "project_code": Pool(initials, letters, _Near(letters), "-", positive, digit, digit, digit),
        "deadline": Pool(_Near(months), " ", _Near(("", "1", "2")), _Near("12345678"), [", 20"], _Near("3456"), digit),
        "budget": Pool("$", _Near(tens), positive, ".", digit, _Near(("", *positive)), "M"),
        "lead": Pool(
            given.split(),
            " ",
            surnames.split(),
            _Near("dmv"),
            _Near("aeio"),
            _Near("lnr"),
            _Near(("", "e", "s", "t")),
        ),
    }


# Every name and value starts in a way that none in the other set does.
POOL_SETS = {
    "default": _pools(
        "BDKMRTVZ",
        MONTHS[:6],
        ("", "1", "2", "3", "4"),
        "Ada Bruno Carmen Dmitri Esther Farid Greta Hugo Imani Jonas Keiko Leila Mateo Nadia Oscar Petra",
        "Bel Cor Dal Fen Gar Hal Jor Kel Lun Mor",
    ),
    "unseen": _pools(
        "CFGHJLNS",
        MONTHS[6:],
        "56789",
        "Quentin Rosa Samir Tessa Umar Vera Wanda Xavier Yusuf Zora Anton Bianca Chidi Dalia Emeka Freya",
        "Nor Ol Pel Ran Sal Tor Ul Ven Wil Yar",
    ),
}


def draw_facts(count: int, pool_set: str, rng: random.Random, avoid: Container[str] = ()) -> list[Fact]:
    """Facts of one type in random order. Projects whose names are near twins have values that are too."""
    kind, pools = rng.choice(TYPES), POOL_SETS[pool_set]
    groups = -(-count // _LARGEST_GROUP)
    sizes = [(count + number) // groups for number in range(groups)]
    pairs = zip(pools["project"].draw(sizes, rng, avoid), pools[kind].draw(sizes, rng), strict=True)
    facts = [Fact(kind, project, value) for project, value in pairs]
    rng.shuffle(facts)
    return facts


def replacements(fact: Fact, pool_set: str, taken: Container[str], rng: random.Random) -> Iterator[str]:
    """Other values for a fact, nearest first, and as long as its own so that no position moves."""
    pool = POOL_SETS[pool_set][fact.type]
    ours = re.fullmatch(pool.pattern, fact.value)
    values = islice(pool.candidates(fact.value, rng), 10 * _TRIES)
    return (value for value in values if value not in taken and (len(value) == len(fact.value) or not ours))


def projects_in(text: str, pool_set: str) -> set[str]:
    """The words of a text that could be drawn as a project's name."""
    pattern = re.compile(POOL_SETS[pool_set]["project"].pattern + r"(?![a-z])")
    return {match[0] for match in pattern.finditer(text)}
