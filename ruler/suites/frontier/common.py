"""What the five families share: a dial for difficulty, and several questions that follow one context."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Literal

import yaml

from ruler.core.settings import DEFAULTS, MOST_QUESTIONS
from ruler.suites.family import END_OF_CONTEXT, Budget, Draft, Ending, Family, Resolved, check_range
from ruler.suites.materials import Materials
from ruler.text.counting import Text

_LEVELS = {"easy": 0, "standard": 1, "extreme": 2, "growing": 1}
_GROWS_FROM = 4096
_SPARE = 8  # tokens, as the real questions may be longer than the one that is measured


@cache
def data(name: str) -> Any:
    return yaml.safe_load(Path(__file__).with_name(f"{name}.yaml").read_bytes())


@dataclass(frozen=True)
class FrontierArgs:
    difficulty: Literal["easy", "standard", "extreme", "growing"] = "standard"
    questions_per_context: int = DEFAULTS["questions_per_context"]

    def _settle(self, name: str, by_level: tuple[int, int, int], low: int, high: int) -> None:
        """An argument that is 0 follows the difficulty."""
        object.__setattr__(self, name, getattr(self, name) or by_level[_LEVELS[self.difficulty]])
        check_range(self, low, high, name)
        check_range(self, 1, MOST_QUESTIONS, "questions_per_context")


class FrontierFamily(Family):
    _grows: ClassVar[tuple[str, int]]  # the argument that sets how much an answer rests on, and its highest value

    def __init__(self, args: Any, length: int, materials: Materials) -> None:
        self.questions = self._questions(vars(args), length)
        super().__init__(self._at(args, length), length, materials)

    @classmethod
    def _at(cls, args: Any, length: int) -> Any:
        """When it is growing, the evidence keeps its share of the context, as far as a reply can work through it."""
        if args.difficulty != "growing":
            return args
        name, most = cls._grows
        start = getattr(args, name)
        return replace(args, **{name: max(start, min(most, round(start * length / _GROWS_FROM)))})

    @classmethod
    @abstractmethod
    def _most_questions(cls, args: Any, length: int) -> int:
        """How many different questions a context of this length is sure to have."""

    @classmethod
    @abstractmethod
    def _chance(cls, args: Any) -> float:
        """The score of the best guess."""

    @classmethod
    def _questions(cls, args: Mapping[str, Any], length: int) -> int:
        most = cls._most_questions(cls._at(cls.Args(**args), length), length)
        return max(1, min(int(args["questions_per_context"]), most))

    @classmethod
    def resolve_args(cls, args: dict[str, Any], folder: Path) -> Resolved:
        return Resolved(args, args, chance=round(cls._chance(cls.Args(**args)), 2))

    @staticmethod
    def _draft(context: Text, endings: Sequence[Ending], history: Sequence[Mapping[str, Any]] = ()) -> Draft:
        return Draft([*context, END_OF_CONTEXT, "\n\nQuestion:"], "\nAnswer:", [], history=history, _endings=endings)

    def _room(self, budget: Budget, context: Text, longest: Ending, history: Sequence[Mapping[str, Any]] = ()) -> int:
        return max(0, budget.room_beside(self._draft(context, [longest], history)) - _SPARE)


def ending(
    question: str, form: str, references: Sequence[str], depths: Sequence[float] = (), **metadata: Any
) -> Ending:
    text = f' {question} End your reply with a line that starts with "Answer:" and gives {form}, and nothing else.'
    return Ending(text, references, question, depths, metadata)
