"""How one answer is scored. The official metrics keep their quirks, so that scores stay comparable."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence

from ruler.hard_needle.spellings import UNKNOWN, offers_a_value, values_in

# (cleaned answer, references, distractors that the answer names) -> 0 to 1
Metric = Callable[[str, Sequence[str], Sequence[str]], float]

_CONTROL = re.compile(r"[\x00-\x1f]")
_LONG_ANSWER = 10_000


def cleaned(prediction: str) -> str:
    return _CONTROL.sub("\n", prediction.strip()).strip()


def found(answer: str, references: Sequence[str]) -> list[bool]:
    lowered = answer.lower()
    return [reference.lower() in lowered for reference in references]


def share_found(answer: str, references: Sequence[str], distractors: Sequence[str] = ()) -> float:
    return sum(found(answer, references)) / len(references)


def any_found(answer: str, references: Sequence[str], distractors: Sequence[str] = ()) -> float:
    return float(any(found(answer, references)))


def only_value(answer: str, references: Sequence[str], distractors: Sequence[str] = ()) -> float:
    """The right value, whole, and no other needle's. Where there is none to find, no value at all."""
    invented = UNKNOWN in references and offers_a_value(answer)
    return float(bool(values_in(answer, references)) and not distractors and not invented)


METRICS: dict[str, Metric] = {"share_found": share_found, "any_found": any_found, "only_value": only_value}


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
