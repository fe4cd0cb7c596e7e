"""What a task family is. `Family`, `Draft` and `Budget` are also how a user's package adds one."""

from __future__ import annotations

import random
import string
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

from ruler.tasks.materials import Materials
from ruler.tasks.metrics import METRICS
from ruler.text.counting import Text
from ruler.text.framing import Exchange


def _no_distractors(answer: str) -> list[str]:
    return []


@dataclass(frozen=True)
class Draft:
    """A sample before it is put into a chat or completions request."""

    question: str | Text
    answer_prefix: str
    references: Sequence[str]
    depths: Sequence[float] = ()  # of the needles or documents asked for, from 0 to 1
    distractors_in: Callable[[str], list[str]] = _no_distractors
    query: str = ""  # what is asked for, in short, for reports
    example: Exchange | None = None
    shared_start: float = 0.0  # the share of the context that starts every sample alike

    @property
    def parts(self) -> Text:
        return [self.question] if isinstance(self.question, str) else self.question


@dataclass(frozen=True)
class Budget:
    """The tokens that a prompt may take."""

    tokens: int
    measure: Callable[[Draft], int]

    def room_beside(self, draft: Draft) -> int:
        """The tokens left for filler. When there are none, a family builds its smallest sample."""
        return max(0, self.tokens - self.measure(draft))


class Family(ABC):
    """Builds the samples of one task at one length."""

    @dataclass(frozen=True)
    class NoArgs:
        pass

    # A dataclass of the `args` that a task file may set. Raise ValueError in `__post_init__` for a wrong value.
    Args: ClassVar[type[Any]] = NoArgs
    answer_tokens: ClassVar[int] = 128
    metric: ClassVar[str] = "share_found"
    version: ClassVar[int] = 1  # raise it when the same seed gives other prompts
    shares_start = False  # whether drafts have a `shared_start` worth ordering the requests by
    _builders = 1  # how many threads may be in `build` at once

    def __init__(self, args: Any, length: int, materials: Materials) -> None:
        self.args = args
        self.length = length
        self.materials = materials

    @abstractmethod
    def build(self, index: int, rng: random.Random, budget: Budget) -> Draft:
        """Sample `index`, as long as the budget allows. It must depend on nothing but its arguments."""

    @classmethod
    def score(cls, answer: str, references: Sequence[str], distractors: Sequence[str]) -> float:
        """From 0 to 1. `distractors` are those that the answer names."""
        return METRICS[cls.metric](answer, references, distractors)


def fill(template: str, context: Text, **fields: object) -> Text:
    """Format a template whose `{context}` is not yet written out."""
    parts: Text = []
    for literal, name in _parsed(template):
        parts.append(literal)
        if name is not None:
            parts += context if name == "context" else [str(fields[name])]
    return parts


@lru_cache(maxsize=64)
def _parsed(template: str) -> list[tuple[str, str | None]]:
    return [(literal, name) for literal, name, _, _ in string.Formatter().parse(template)]


def check_range(args: Any, low: float, high: float, *names: str) -> None:
    for name in names:
        if not low <= getattr(args, name) <= high:
            raise ValueError(f"{name} must be from {low:,} to {high:,}, not {getattr(args, name)}")
