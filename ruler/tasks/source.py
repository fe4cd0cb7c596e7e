"""Turns a family's drafts into samples that fit their length, and checks that they do."""

from __future__ import annotations

import math
import random
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, TypeVar

from ruler.errors import RulerError, UsageError
from ruler.long_text import LongText
from ruler.records import Prompt, Sample, Task
from ruler.tasks.catalog import family_named
from ruler.tasks.family import Budget, Draft
from ruler.tasks.materials import Materials
from ruler.text.counting import bulk_tokens, is_exact, skeleton, written_out
from ruler.text.framing import Framing

T = TypeVar("T")

# Filler changes the words next to a needle, which can cost a token; so can a template's real date.
_SLACK = 3
_FIT_ATTEMPTS = 12
_CHECKED_TOKENS = 16_384
_LONGEST_OUTLINE = 1000  # that is remembered: text without spaces is its own outline


@dataclass(frozen=True)
class Scale:
    """The server's tokens for each of ours: as expected, and at most. Both are 1 with the server's own tokenizer."""

    expected: float = 1.0
    most: float = 1.0


class SampleSource:
    """The samples of one task at one length. Sample i depends only on the settings and on i."""

    def __init__(self, task: Task, length: int, materials: Materials, framing: Framing, scale: Scale) -> None:
        self.task, self.length = task, length
        self._materials, self._framing, self._scale = materials, framing, scale
        kind = family_named(task.family)
        self.family = kind(kind.Args(**task.args), length, materials)
        self._overhead = task.answer_tokens + framing.reserved_tokens
        self._limit = int((length - self._overhead) / scale.most)
        self._turn = threading.Semaphore(kind._builders)
        self._measures: dict[tuple[int, ...], Any] = {}
        self._frames: dict[tuple[str, ...], int] = {}
        self._pieces_add_up: bool | None = None

    def sample(self, index: int) -> Sample:
        with self._turn:
            draft, tokens = self._fit(index)
        if tokens > self._limit:
            raise UsageError(
                f"--max_seq_length {self.length} is too small for sample {index} of {self.task.name}. "
                f"The smallest length that works is {self.length_that_works([index])}."
            )
        tokens = round(tokens * self._scale.expected)
        depths = [round(depth, 4) for depth in draft.depths]
        length = tokens + self.task.answer_tokens
        return Sample(
            index,
            self._prompt(draft),
            list(draft.references),
            tokens,
            length,
            depths,
            draft.distractors_in,
            draft.query[:300],
        )

    def in_cache_order(self, indexes: Iterable[int]) -> list[int]:
        """Longest shared start first: each prompt then begins with what the server has just read."""
        if not self.family.shares_start:
            return list(indexes)
        with self._turn:
            return sorted(indexes, key=lambda index: -self._draft(index, self._limit - _SLACK).shared_start)

    def count_ahead(self, index: int) -> None:
        """Do a sample's counting now, so that it is quick to build when a request slot is free."""
        with self._turn:
            self._fit(index)

    def length_that_works(self, indexes: Sequence[int]) -> int:
        """This length if these samples fit in it, or else the smallest one that they do fit in."""
        with self._turn:
            most = max(self._measure(self._draft(index, 0))[0] for index in indexes)
        if most <= self._limit:
            return self.length
        needed = max(self.length + 1, math.ceil(most * self._scale.most) + self._overhead)
        # Asked again there, as some tasks change with the length.
        return SampleSource(self.task, needed, self._materials, self._framing, self._scale).length_that_works(indexes)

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
        if best is None:
            draft = self._draft(index, 0)
            best = draft, self._measure(draft)[0]
        return best

    def _draft(self, index: int, tokens: int) -> Draft:
        rng = random.Random(f"{self._materials.seed}/{self.task.name}/{index}")
        calls = count()
        draft = self.family.build(
            index,
            rng,
            Budget(tokens, lambda bare: self._remembered((index, tokens, next(calls)), lambda: self._sum(bare))),
        )
        if not draft.references or not all(isinstance(text, str) and text for text in draft.references):
            raise RulerError(f"The family {self.task.family!r} gave sample {index} no references, or an empty one.")
        return draft

    def _remembered(self, key: tuple[int, ...], measure: Callable[[], T]) -> T:
        """A sample may be drafted again (to order it, to send it, after a fault), but is counted only once."""
        if key not in self._measures:
            self._measures[key] = measure()
        measured: T = self._measures[key]
        return measured

    def _prompt(self, draft: Draft) -> Prompt:
        return self._framing.prompt(written_out(draft.parts), draft.answer_prefix, draft.example)

    def _sum(self, draft: Draft) -> int:
        texts = skeleton(draft.parts), self._framing.prefix_sent(draft.answer_prefix), *(draft.example or ())
        outlines, inner_tokens = zip(*map(self._materials.counter.outline, texts), strict=True)
        return self._framed_tokens(outlines) + int(sum(inner_tokens)) + bulk_tokens(draft.parts)

    def _framed_tokens(self, outlines: tuple[str, ...]) -> int:
        """Only the texts' ends meet the chat template, and they recur, so it is seldom rendered."""
        tokens = self._frames.get(outlines)
        if tokens is None:
            question, prefix, *example = outlines
            prompt = self._framing.prompt(LongText(question), prefix, (example[0], example[1]) if example else None)
            tokens = self._framing.count(prompt, self._materials.count)
            if len(question) < _LONGEST_OUTLINE:
                self._frames[outlines] = tokens
        return tokens

    def _whole(self, draft: Draft) -> int:
        return self._framing.count(self._prompt(draft), self._framing.tokenizer.count)

    def _measure(self, draft: Draft) -> tuple[int, bool]:
        """The prompt's tokens, and whether adding up pieces gave them."""
        if self._pieces_add_up is None:
            probe = self._draft(0, min(self._limit, _CHECKED_TOKENS))
            self._pieces_add_up = self._sum(probe) == self._whole(probe)
        if self._pieces_add_up and is_exact(draft.parts):
            return self._sum(draft), True
        self._materials.remark(
            self.length, "token counts do not add up piece by piece here, so prompts are tokenized whole (slower)."
        )
        return self._whole(draft), False
