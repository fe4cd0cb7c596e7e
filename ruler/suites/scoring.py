"""What a scorer is, and the substring scorers that a family has unless it brings its own."""

import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

from ruler.core.errors import UsageError

_CONTROL = re.compile(r"[\x00-\x1f]")
_LONG_ANSWER = 10_000


@dataclass(frozen=True)
class AnswerKey:
    """What a scorer knows of a sample. All of it is in the reply's log row, so a saved reply can be scored again."""

    references: Sequence[str]
    distractors: Sequence[str] = ()  # those that the answer names
    metadata: Mapping[str, Any] = field(default_factory=dict)
    tool_calls: Sequence[Mapping[str, str]] = ()  # those that the reply makes, each with its id, name and arguments


class Ruling(NamedTuple):
    """What rules make of an answer. Where they are not sure, the score is their guess, for when there is no judge."""

    score: int
    is_sure: bool
    reason: str


@dataclass(frozen=True)
class Scorer:
    """`score(answer, key)` gives 0 to 1. It gets the answer as the model wrote it, without the reasoning."""

    name: str
    score: Callable[[str, AnswerKey], float]
    version: int = 1  # raise it when the same answer gets another score
    # Which of a sample's distractors a text names. It is used when a saved reply's answer is found anew.
    named: Callable[[str, Iterable[str]], list[str]] = field(default=lambda answer, texts: named_in(answer, texts))
    _is_slow: bool = False  # whether reports take its scores from the log, and do not work them out again
    # The kind of a wrong answer, where it knows one. Reports count each kind apart.
    _mistake: Callable[[str, AnswerKey], str | None] = field(default=lambda answer, key: None)
    _needs_calls: bool = False  # whether no score is the model's own unless its tool calls come through
    # Where a judge grades what these are not sure of. It is shown the `question` of the key's metadata.
    _rules: Callable[[str, AnswerKey], Ruling] | None = None

    @classmethod
    def _judged(cls, name: str, rules: Callable[[str, AnswerKey], Ruling]) -> "Scorer":
        return cls(name, lambda answer, key: rules(answer, key).score, _rules=rules)

    @property
    def label(self) -> str:
        return f"{self.name}/{self.version}"


def malformed_if(applies: Callable[[str, AnswerKey], bool]) -> Callable[[str, AnswerKey], str | None]:
    """For a scorer whose one kind of mistake is an answer that is not in the form asked for."""
    return lambda answer, key: "format" if applies(answer, key) else None


def as_scorer(given: Scorer | Callable[[str, AnswerKey], float]) -> Scorer:
    """A plain function's version is a checksum of its code, so that saved replies are scored again when it changes."""
    if isinstance(given, Scorer):
        return given
    if not callable(given):
        raise UsageError("`scorer` takes a function from an answer and its key to a score from 0 to 1.")
    text = _behaviour(getattr(given, "__code__", None))
    return Scorer(getattr(given, "__name__", type(given).__name__), given, zlib.crc32(text.encode()))


def _behaviour(part: Any) -> str:
    """A function's code as text, without its place in a file."""
    if isinstance(part, CodeType):
        return repr((part.co_code, part.co_names, list(map(_behaviour, part.co_consts))))
    return repr(sorted(map(repr, part)) if isinstance(part, frozenset) else part)


def cleaned(prediction: str) -> str:
    return _CONTROL.sub("\n", prediction.strip()).strip()


def found(answer: str, references: Sequence[str]) -> list[bool]:
    """Which references are substrings of the answer. With none to find, only an empty answer is right.

    This is the benchmark's own rule, quirks included, so that scores stay comparable with published ones.
    """
    lowered = cleaned(answer).lower()
    return [reference.lower() in lowered for reference in references] or [not lowered]


def _share_found(answer: str, key: AnswerKey) -> float:
    hits = found(answer, key.references)
    return sum(hits) / len(hits)


SHARE_FOUND = Scorer("share_found", _share_found)
ANY_FOUND = Scorer("any_found", lambda answer, key: float(any(found(answer, key.references))))
SUBSTRING_SCORERS = {scorer.name: scorer for scorer in (SHARE_FOUND, ANY_FOUND)}


def is_null(answer: str, score: float) -> bool:
    """An empty answer, unless that is the right one."""
    return score < 1 and not cleaned(answer)


def task_score(scores: Sequence[float]) -> float:
    return round(sum(scores) / len(scores) * 100, 2)


def named_in(answer: str, candidates: Iterable[str]) -> list[str]:
    """The candidates that stand in the answer as whole words, whatever the case."""
    lowered = answer.lower()
    if len(lowered) > _LONG_ANSWER:  # thousands of searches through megabytes would stall the run
        words = set(re.findall(r"\w+", lowered))
        candidates = [text for text in candidates if words.issuperset(re.findall(r"\w+", text.lower()))]
    present = dict.fromkeys(text for text in candidates if text.lower() in lowered)
    return [text for text in present if re.search(rf"(?<!\w){re.escape(text.lower())}(?!\w)", lowered, re.ASCII)]
