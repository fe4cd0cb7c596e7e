"""What a reader gets first on a page, and last in a terminal: the answer, why, and how sure it is."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ruler.analyse.length_card import LengthCard
from ruler.analyse.scorecard import Scorecard
from ruler.core.lengths import short_length
from ruler.cost.spending import dollars
from ruler.suites.suite import Advice

_MOST_NAMES = 5
Fact = tuple[str, str]  # a label, and its figure


@dataclass(frozen=True)
class Answer:
    headline: str  # with no full stop
    why: str = ""
    sure: str = ""
    facts: Sequence[Fact] = ()
    stopped: Sequence[str] = ()  # each model that has not finished, with its reason
    more: Sequence[str] = ()
    advice: Advice | None = None

    @property
    def sentences(self) -> list[str]:
        return list(filter(None, [f"{self.headline}.", self.why, self.sure]))


def listed(names: Iterable[str]) -> str:
    names = list(names)
    if len(names) > _MOST_NAMES:
        names = [*names[: _MOST_NAMES - 1], f"{len(names) - _MOST_NAMES + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def listed_lengths(lengths: Iterable[int]) -> str:
    return listed(map(short_length, lengths))


def points(amount: float) -> str:
    return f"{amount:g} point{'' if amount == 1 else 's'}"


def how_sure(cards: Sequence[Scorecard], doubts: Sequence[str], is_strict: bool = False) -> str:
    """The guarantee, in one sentence. `doubts` are clauses that limit it."""
    searches = [card.search for card in cards if card.search]
    confidence = min([*(search.confidence for search in searches), *(0.95 for card in cards if not card.search)])
    if len(searches) < len(cards) or any(card.is_on_a_sheet for card in cards):
        sure = f"Each pass and fail is judged at {100 * confidence:g}% confidence"
    else:
        each = " for each model" if len(cards) > 1 else ""
        sure = f"With {100 * confidence:g}% confidence{each}, no pass or fail is wrong"
    if not is_strict and (tolerance := max((search.tolerance for search in searches), default=0)):
        sure += f", except where the true score is within {points(tolerance)} of the bar"
    if any(card.is_screening for card in cards):
        doubts = [*doubts, "this is a first look, with fewer tasks or samples than a full test has"]
    return f"{sure}; but {', and '.join(doubts)}." if doubts else f"{sure}."


def facts_at(length: int, cost: float | None, measured: LengthCard | None) -> list[Fact]:
    at, seconds = short_length(length), measured.latency if measured else None
    facts = [(f"Price of a request at {at}", "unknown" if cost is None else dollars(cost))]
    return facts if seconds is None else [*facts, (f"Latency at {at}", f"{seconds:.2f} s")]
