"""Turns a family's drafts into samples that fit their length, and checks that they do."""

import hashlib
import json
import math
import random
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeVar

from ruler.core.errors import RulerError, UsageError
from ruler.core.long_text import LongText
from ruler.core.messages import Message, Prompt, Split
from ruler.core.records import Item, Sample
from ruler.suites.family import END_OF_CONTEXT, Budget, Draft, Ending, Task
from ruler.suites.materials import Materials
from ruler.text.counting import Text, bulk_tokens, is_exact, skeleton, written_out
from ruler.text.framing import Exchange, Framing, context_before

T = TypeVar("T")
_Written = tuple[Draft, LongText, list[Message], list[int]]

# Filler changes the words next to a needle, which can cost a token; so can a template's real date.
_SLACK = 3
_FIT_ATTEMPTS = 12
_LEAST_FILL, _LARGEST_PIECE = 0.9, 200
_CHECKED_TOKENS = 16_384
_FEW_TURNS = 6
_MESSAGE_KEYS = {"role", "content", "tool_calls", "tool_call_id"}
_KEPT_CONTEXTS, _KEPT_TOKENS = 256, 2**22  # for their further questions
_LONGEST_OUTLINE = 1000  # characters. Text without spaces cannot be shortened to an outline, and is not cached


@dataclass(frozen=True)
class Scale:
    """The server's tokens for each of ours: as expected, and at most. Both are 1 with the server's own tokenizer."""

    expected: float = 1.0
    most: float = 1.0

    @classmethod
    def of(cls, calibration: Mapping[str, float] | None, margin: float) -> "Scale":
        scale = cls(**calibration or {})
        return cls(scale.expected, scale.most / (1 - margin / 100))


def falls_short(tokens: int, length: int, scale: Scale) -> bool:
    """Whether a sample leaves more of its length empty than whole documents or a calibration account for."""
    return tokens < _LEAST_FILL * length * scale.expected / scale.most - _LARGEST_PIECE


class Built(NamedTuple):
    """A sample, and its family's way to find distractors in an answer. They can be too many to list in the sample."""

    sample: Sample
    distractors_in: Callable[[str], list[str] | None]


class Source(ABC):
    """The samples of one task at one length."""

    @abstractmethod
    def build(self, index: int, question: int = 0) -> Built: ...

    def in_cache_order(self, items: Iterable[Item]) -> list[Item]:
        """The order to send them in."""
        return list(items)

    def context_of(self, index: int) -> str | None:
        """A name for a sample's context, if other requests start with it too."""
        return None

    def count_ahead(self, index: int) -> None:  # noqa: B027
        """Do a sample's counting now, so that it is quick to build when a request slot is free."""


class SampleSource(Source):
    """A source that generates its samples. Sample i depends only on the settings and on i."""

    def __init__(
        self, task: Task, length: int, materials: Materials, framing: Framing, scale: Scale, repeat: int = 0
    ) -> None:
        self.task, self.length, self.tokenizer = task, length, framing.tokenizer
        self._materials, self._framing, self.scale = materials, framing, scale
        self.family = task.family(task.family.Args(**task.args), length, materials)
        self.family._repeat = self._repeat = repeat
        self._overhead = task.answer_tokens + framing.reserved_tokens
        self._limit = self._limit_at(length)
        self._turn = threading.Semaphore(2) if task.family._counts_as_it_builds else threading.Lock()
        self._measures: dict[tuple[int, ...], Any] = {}
        self._frames: dict[Any, int] = {}
        self._most_kept = (
            max(1, min(_KEPT_CONTEXTS, _KEPT_TOKENS // length)) if task.questions_per_context(length) > 1 else 0
        )
        self._kept: dict[int, _Written] = {}
        self._pieces_add_up: bool | None = None if self.tokenizer.adds_up else False

    def build(self, index: int, question: int = 0) -> Built:
        with self._turn:
            draft, text, history, counts = written = self._kept.pop(index, None) or self._write(index)
            if self._most_kept:
                self._kept[index] = written
                if len(self._kept) > self._most_kept:
                    del self._kept[next(iter(self._kept))]
        asked = draft._endings[question] if draft._endings else draft
        text = LongText(*text.parts[:-1], asked.text) if isinstance(asked, Ending) else text
        prompt = self._framing.prompt(text, draft.answer_prefix, draft.example, history, draft.tools)
        prompt = _with_split(prompt, text, self._framing.prefix_sent(draft.answer_prefix), draft.example, history)
        if len(draft._endings) > 1:
            name = f"{self._materials.seed}/{self.task.version}/{self.length}/{index}"
            prompt = replace(prompt, context_id=hashlib.sha256(name.encode()).hexdigest()[:32], ending=text.parts[-1])
        tokens = round(counts[question] * self.scale.expected)
        sample = Sample(
            index=index,
            question=question,
            prompt=prompt,
            references=[text for text in asked.references if text],
            length=tokens + self.task.answer_tokens,
            prompt_tokens=tokens,
            depths=[round(depth, 4) for depth in asked.depths],
            query=asked.query[:300],
            metadata=self._as_json(asked.metadata) if asked.metadata else {},
        )
        return Built(sample, draft.distractors_in)

    def _limit_at(self, length: int) -> int:
        return int((length - self._overhead) / self.scale.most)

    def _write(self, index: int) -> _Written:
        """The fitted draft with its texts, and the tokens in each question's prompt."""
        draft, tokens = self._fit(index)
        if tokens > self._limit:
            raise UsageError(
                f"--max_seq_length {self.length} is too small for sample {index} of {self.task.name}. "
                f"The smallest length that works is {self._length_that_works([index])}."
            )
        more = self._ending_tokens(draft)
        return draft, written_out(draft.parts), draft.written_history(), [tokens - max(more) + each for each in more]

    def smallest_or_full(self, index: int) -> Sample:
        """For a probe: the sample without its answers, even if it does not fit."""
        with self._turn:
            draft, tokens = self._fit(index)
        return Sample(index, self._prompt(draft), [], self.length, tokens)

    def in_cache_order(self, items: Iterable[Item]) -> list[Item]:
        """Longest shared start first: each prompt then begins with what the server has just read."""
        if not self.family.shares_start:
            return list(items)
        with self._turn:
            return sorted(items, key=lambda item: -self._draft(item.sample, self._limit - _SLACK).shared_start)

    def context_of(self, index: int) -> str | None:
        return f"{self.task.name} {self.length} {index}" if self._most_kept else None

    def count_ahead(self, index: int) -> None:
        if self.family._counts_as_it_builds:
            with self._turn:
                self._fit(index)

    def length_that_works(self, indexes: Sequence[int]) -> int:
        """This length if these samples fit in it, or else the smallest one that they do fit in."""
        with self._turn:
            return self._length_that_works(indexes)

    def _length_that_works(self, indexes: Sequence[int]) -> int:
        most = max(self._measure(self._draft(index, 0))[0] for index in indexes)
        if most <= self._limit:
            return self.length
        needed = max(self.length + 1, math.ceil(most * self.scale.most) + self._overhead)
        # Asked again there, as some tasks change with the length.
        longer = SampleSource(self.task, needed, self._materials, self._framing, self.scale, self._repeat)
        return longer.length_that_works(indexes)

    def _fit(self, index: int) -> tuple[Draft, int]:
        """The longest draft that fits, with its tokens; or the smallest, if none does."""
        aim = budget = self._limit - _SLACK
        best: tuple[Draft, int] | None = None
        for _ in range(_FIT_ATTEMPTS):
            draft = self._draft(index, budget)
            tokens, by_pieces = self._remembered((index, budget), partial(self._measure, draft))
            if tokens > self._limit:
                budget = max(0, min(budget - 1, budget * aim // tokens - _SLACK))
                continue
            if best is None or tokens > best[1]:
                best = draft, tokens
            # When pieces add up, the family has already filled all that it can.
            if by_pieces or tokens >= 0.995 * aim:
                break
            budget = budget * aim // tokens
        step = _SLACK
        while best is None:
            # With whole documents, many nearby budgets can give one draft that is a token too long.
            step *= 4
            budget = max(0, budget - step)
            draft = self._draft(index, budget)
            tokens, _ = self._remembered((index, budget), partial(self._measure, draft))
            if tokens <= self._limit or not budget:
                best = draft, tokens
        return best

    def _draft(self, index: int, tokens: int) -> Draft:
        rng = random.Random(f"{self._materials.seed}/{self.task.name}/{index}")
        calls = count()

        def measure(bare: Draft) -> int:
            return self._remembered((index, tokens, next(calls)), lambda: self._sum(bare))

        turn_tokens = partial(self._framing.turn_tokens, count_text=self._materials.count)
        draft = self.family.build(index, rng, Budget(tokens, measure, turn_tokens))
        if not all(isinstance(text, str) for text in draft.references):
            raise self._family_error(f"gave sample {index} a reference that is not text")
        if unknown := {key for message in draft.uncounted for key in message} - _MESSAGE_KEYS:
            raise self._family_error(f"gave sample {index} a message with {min(unknown)!r}, which cannot be sent")
        if any(draft.references) and not all(draft.references):
            raise self._family_error(f"gave sample {index} an empty reference, which every answer would contain")
        return draft

    def _as_json(self, metadata: Any) -> dict[str, Any]:
        """As it will come back from the log, so that a scorer sees the same now and later."""
        try:
            return dict(json.loads(json.dumps(dict(metadata), allow_nan=False)))
        except (TypeError, ValueError) as error:
            raise self._family_error(f"gave metadata that is not plain JSON ({error})") from error

    def _family_error(self, problem: str) -> RulerError:
        return RulerError(f"The family {self.task.family_name!r} {problem}.")

    def _remembered(self, key: tuple[int, ...], measure: Callable[[], T]) -> T:
        """A sample may be drafted again (to order it, to send it, after a fault), but is counted only once."""
        if key not in self._measures:
            self._measures[key] = measure()
        measured: T = self._measures[key]
        return measured

    def _prompt(self, draft: Draft) -> Prompt:
        return self._framing.prompt(
            written_out(draft.parts), draft.answer_prefix, draft.example, draft.written_history(), draft.tools
        )

    def _ending_tokens(self, draft: Draft) -> list[int]:
        """How many more each ending takes than the first."""
        counts = [self._materials.count(f"a{ending.text}") for ending in draft._endings] or [0]
        return [tokens - counts[0] for tokens in counts]

    def _sum(self, draft: Draft) -> int:
        """The prompt's tokens, as the sum of its texts' inner words and of a short prompt made from their ends."""
        tokens = sum(map(bulk_tokens, _texts(draft))) + draft.counted_tokens

        outlined: dict[str, tuple[str, int]] = {}  # a conversation may repeat its turns

        def outline(text: str) -> str:
            nonlocal tokens
            ends, inner_tokens = outlined[text] = outlined.get(text) or self._materials.counter.outline(text)
            tokens += inner_tokens
            return ends

        texts = [outline(skeleton(text)) for text in draft.earlier_texts]
        question, prefix = outline(skeleton(draft.parts)), outline(self._framing.prefix_sent(draft.answer_prefix))
        example = draft.example and (outline(draft.example[0]), outline(draft.example[1]))
        tokens += max(self._ending_tokens(draft))
        if draft.tools or any(message.get("tool_calls") for message in draft.uncounted):
            turns = list(map(Message.of, draft.uncounted, map(LongText, texts)))
            prompt = self._framing.prompt(LongText(question), prefix, example, turns, draft.tools)
            return tokens + self._framing.count(prompt, self._materials.count)
        history = tuple(zip((message["role"] for message in draft.uncounted), texts, strict=True))
        if len(history) > _FEW_TURNS and (middle := self._framing.middle_tokens(history, self._materials.count)):
            history, tokens = history[:2] + history[-2:], tokens + middle
        return tokens + self._framed_tokens(question, prefix, example, history)

    def _framed_tokens(
        self, question: str, prefix: str, example: Exchange | None, history: tuple[tuple[str, str], ...]
    ) -> int:
        """Only the texts' ends meet the chat template, and they recur, so it is seldom rendered."""
        key = question, prefix, example, history
        tokens = self._frames.get(key)
        if tokens is None:
            turns = [Message(role, LongText(text)) for role, text in history]
            prompt = self._framing.prompt(LongText(question), prefix, example, turns)
            tokens = self._framing.count(prompt, self._materials.count)
            if len(question) + sum(len(text) for _, text in history) < _LONGEST_OUTLINE:
                self._frames[key] = tokens
        return tokens

    def _whole(self, draft: Draft) -> int:
        return self._framing.count(self._prompt(draft), self.tokenizer.count) + max(self._ending_tokens(draft))

    def _measure(self, draft: Draft) -> tuple[int, bool]:
        """The prompt's tokens, and whether adding up pieces gave them."""
        if self._pieces_add_up is None:
            probe = self._draft(0, min(self._limit, _CHECKED_TOKENS))
            self._pieces_add_up = self._sum(probe) == self._whole(probe)
        if self._pieces_add_up and all(map(is_exact, _texts(draft))):
            return self._sum(draft), True
        if self.tokenizer.adds_up:
            self._materials.remark(
                self.length, "token counts do not add up piece by piece here, so prompts are tokenized whole (slower)."
            )
        return self._whole(draft), False


def _with_split(
    prompt: Prompt, text: LongText, prefix: str, example: Exchange | None, history: Sequence[Message]
) -> Prompt:
    """In a conversation with no mark of its own, the question is the last message."""
    place = next((place for place, part in enumerate(text.parts) if part is END_OF_CONTEXT), None)
    if place is None and not any(turn.role != "system" for turn in history):
        return prompt
    context = context_before(LongText(*text.parts[: place or 0]), example, history)
    question = "".join(text.parts[place or 0 :]) + prefix.removesuffix(prefix.lstrip())
    return replace(prompt, split=Split(context, question, prefix.lstrip()))


def _texts(draft: Draft) -> list[Text]:
    return [draft.parts, *draft.earlier_texts]
