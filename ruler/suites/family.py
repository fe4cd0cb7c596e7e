"""What a task family is. `Family`, `Draft` and `Budget` are also how a user's package adds one."""

from __future__ import annotations

import random
import string
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar

from ruler.core.checks import check_between
from ruler.core.messages import Message, Tool
from ruler.core.records import Reply
from ruler.core.settings import MAX_SAMPLES
from ruler.suites.grading.judging import Judging
from ruler.suites.materials import Materials
from ruler.suites.scoring import SHARE_FOUND, AnswerKey, Scorer
from ruler.text.counting import Text, written_out
from ruler.text.framing import Exchange


class _Mark(str):
    """An empty part of a text, which stands for a place in it."""


END_OF_CONTEXT = _Mark()


def _no_distractors(answer: str) -> list[str]:
    return []


@dataclass(frozen=True)
class Ending:
    """One of several questions about a context. Its text starts with a space, and all of them end alike."""

    text: str
    references: Sequence[str]
    query: str
    depths: Sequence[float] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class CountedTurns:
    """Messages whose cost is known. Leaving them out of a history lowers its count by `tokens`."""

    messages: Sequence[Message]
    tokens: int


@dataclass(frozen=True)
class Draft:
    """A sample before it is put into a chat or completions request."""

    question: str | Text
    answer_prefix: str
    references: Sequence[str]  # empty when the right answer is nothing
    depths: Sequence[float] = ()  # of the needles or documents asked for, from 0 to 1
    distractors_in: Callable[[str], list[str]] = _no_distractors
    query: str = ""  # what is asked for, in short, for reports
    example: Exchange | None = None
    shared_start: float = 0.0  # the share of the context that starts every sample alike
    # The messages before the question, in the shape of OpenAI's chat route.
    history: Sequence[Mapping[str, Any] | CountedTurns] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)  # JSON for the scorer, which is saved with the reply
    tools: Sequence[Tool] = ()  # in that shape too
    _endings: Sequence[Ending] = ()  # each follows `question` in a request of its own, and has its own answer

    @property
    def parts(self) -> Text:
        return [*_as_text(self.question), *(ending.text for ending in self._endings[:1])]

    @cached_property
    def uncounted(self) -> list[Mapping[str, Any]]:
        return [message for message in self.history if not isinstance(message, CountedTurns)]

    @cached_property
    def earlier_texts(self) -> list[Text]:
        return [_as_text(message.get("content") or "") for message in self.uncounted]

    @property
    def counted_tokens(self) -> int:
        return sum(each.tokens for each in self.history if isinstance(each, CountedTurns))

    def written_history(self) -> list[Message]:
        turns: list[Message] = []
        contents = map(written_out, self.earlier_texts)
        for each in self.history:
            turns += each.messages if isinstance(each, CountedTurns) else [Message.of(each, next(contents))]
        return turns


def _as_text(content: str | Text) -> Text:
    return [content] if isinstance(content, str) else content


@dataclass(frozen=True)
class Budget:
    """The tokens that a prompt may take."""

    tokens: int
    measure: Callable[[Draft], int]
    # The tokens that messages add in the middle of a conversation that has tools.
    _turn_tokens: Callable[[Sequence[Message]], int] | None = None

    def room_beside(self, draft: Draft) -> int:
        """The tokens left for filler. When there are none, a family builds its smallest sample."""
        return max(0, self.tokens - self.measure(draft))


@dataclass(frozen=True)
class Measure:
    """A figure that reports show under a task's score: the mean over the replies for which `of` gives one."""

    name: str
    label: str
    form: str
    of: Callable[[Reply], float | None]


@dataclass(frozen=True)
class Extent:
    """What a task has at one length, as far as that is known before any sample is built."""

    least_tokens: int  # in a prompt, by any tokenizer
    most_tokens: int
    samples: int


class Family(ABC):
    """Builds the samples of one task at one length."""

    @dataclass(frozen=True)
    class NoArgs:
        pass

    # A dataclass of the `args` that a task file may set. Raise ValueError in `__post_init__` for a wrong value.
    # Give an argument that you add later `field(default=..., metadata={"added": True})`, so that old folders resume.
    Args: ClassVar[type[Any]] = NoArgs
    answer_tokens: ClassVar[int] = 128
    scorer: ClassVar[Scorer] = SHARE_FOUND
    version: ClassVar[int] = 1  # raise it when the same seed gives other prompts
    measures: ClassVar[Sequence[Measure]] = ()  # for built-in families only, as a report loads no plugin
    shares_start = False  # whether drafts have a `shared_start` worth ordering the requests by
    _bins: ClassVar[Mapping[int, Extent]] = {}  # by length, where its samples are published rows
    _rows_share_contexts = False
    _answers_are_random = False  # whether a right answer proves that the model read the needle
    _counts_as_it_builds = False  # whether `build` waits for the tokenizer, and is safe on two threads meanwhile

    def __init__(self, args: Any, length: int, materials: Materials) -> None:
        self.args = args
        self.length = length
        self.materials = materials
        self._repeat = 0  # which of a sample's `_repeats` it builds

    @property
    def _has_few_words(self) -> bool:
        """Whether one dear word can change a whole prompt's count, so that none can be foreseen."""
        return False

    @abstractmethod
    def build(self, index: int, rng: random.Random, budget: Budget) -> Draft:
        """Sample `index`, as long as the budget allows. It must depend on nothing but its arguments."""

    @classmethod
    def score(cls, answer: str, references: Sequence[str], distractors: Sequence[str]) -> float:
        """From 0 to 1. `distractors` are those that the answer names."""
        return cls.scorer.score(answer, AnswerKey(references, distractors))

    @classmethod
    def resolve_args(cls, args: dict[str, Any], folder: Path) -> Resolved:
        """Look up what the arguments refer to, such as a file beside the task file in `folder`."""
        return Resolved(args, args)

    @classmethod
    def _questions(cls, args: Mapping[str, Any], length: int) -> int:
        """How many endings each of its drafts has at this length, or 1 if they have none."""
        return 1

    @classmethod
    def _repeats(cls, args: Mapping[str, Any]) -> int:
        """How many prompts each sample has, each with a context of its own. Its score is their mean."""
        return 1

    @classmethod
    def _judging(cls, args: Mapping[str, Any], materials: Materials) -> Judging:
        """For a family whose scorer has rules that leave some answers to a judge."""
        raise NotImplementedError

    @classmethod
    def _longest_length(cls, args: Mapping[str, Any], materials: Materials, length: int) -> int | None:
        """The most that its material can fill, if that falls short of this length."""
        return None

    @classmethod
    def _hides_in_running_text(cls, args: Mapping[str, Any]) -> bool:
        """Whether --haystack gives the text that its needles are placed in."""
        return args.get("type_haystack") == "essay"


@dataclass(frozen=True)
class Resolved:
    args: dict[str, Any]  # for building samples
    identity: dict[str, Any]  # the same, with a file's hash in place of its path
    max_samples: int | None = None
    chance: float = 0.0


@dataclass(frozen=True)
class Task:
    """A family with its arguments."""

    name: str
    family_name: str
    family: type[Family]
    args: Mapping[str, Any]
    category: str
    scorer: Scorer
    answer_tokens: int
    version: str  # changes whenever the task's prompts would, so that replies to different prompts never mix
    max_samples: int | None = None  # a question set's size
    chance: float = 0.0  # the score, from 0 to 100, that a model can get without reading the context
    description: str = ""
    # A control asks the suite's questions with no context, at one length only, and its score is the chance level.
    control_tokens: int | None = None  # the most that one of its prompts has
    judge: str | None = None  # the name of the one that grades what its scorer's rules leave open

    def samples_for(self, wanted: int) -> int:
        return min(wanted, self.max_samples or wanted)

    @property
    def lengths(self) -> list[int]:
        """The only lengths that it has, where its samples are taken whole and each has a size of its own."""
        return list(self.family._bins)

    @property
    def is_measured(self) -> bool:
        """Whether it is asked at every length, and counts in its suite's average."""
        return not self.control_tokens

    @property
    def is_fitted(self) -> bool:
        """Whether its prompts are built to fill their length."""
        return self.is_measured and not self.lengths

    def extent(self, length: int) -> Extent:
        if length in self.family._bins:
            return self.family._bins[length]
        tokens = min(max(0, length - self.answer_tokens), self.control_tokens or length)
        return Extent(tokens, tokens, self.max_samples or MAX_SAMPLES)

    def shares_contexts(self, length: int) -> bool:
        """Whether several of its requests may start with the same context."""
        return self.family._rows_share_contexts or self.questions_per_context(length) > 1

    def questions_at(self, length: int) -> int:
        """The requests that one sample takes."""
        return self.questions_per_context(length) * self.family._repeats(self.args)

    def questions_per_context(self, length: int) -> int:
        return self.family._questions(self.args, length)


def fill(template: str, context: Text, **fields: object) -> Text:
    """Format a template whose `{context}` is not yet written out."""
    parts: Text = []
    for literal, name in _parsed(template):
        parts.append(literal)
        if name is not None:
            parts += [*context, END_OF_CONTEXT] if name == "context" else [str(fields[name])]
    return parts


@lru_cache(maxsize=64)
def _parsed(template: str) -> list[tuple[str, str | None]]:
    return [(literal, name) for literal, name, _, _ in string.Formatter().parse(template)]


def check_range(args: Any, low: float, high: float, *names: str) -> None:
    for name in names:
        check_between(name, getattr(args, name), low, high)
