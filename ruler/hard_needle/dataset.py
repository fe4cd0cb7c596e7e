"""Rows of the data set."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

from ruler.core.errors import UsageError, suggestion
from ruler.hard_needle import limits
from ruler.hard_needle.corruption import Row, corrupted
from ruler.hard_needle.document import Weaver
from ruler.hard_needle.filler import Filler
from ruler.hard_needle.limits import TokenLimit, named, token_limit, whole_number
from ruler.hard_needle.sources import Distractors
from ruler.suites.hard.office_notes import OfficeNotes
from ruler.suites.hard.phrasing import Phrasing
from ruler.suites.hard.pools import MAX_NEEDLES, POOL_SETS, draw_facts


@dataclass
class Recipe:
    """What the rows of one data set have in common."""

    num_needles: int
    ctx_chars: int
    distractors: Distractors | None
    limit: TokenLimit | None
    pool_set: str
    paraphrase: bool

    def __post_init__(self) -> None:
        self.num_needles = whole_number("num_needles", self.num_needles, 1, MAX_NEEDLES)
        self.ctx_chars = whole_number("ctx_chars", self.ctx_chars, 1, limits.MAX_CHARACTERS)
        if self.pool_set not in list(POOL_SETS):
            raise UsageError(f"{named('pool_set')} cannot be {self.pool_set!r}. {suggestion(self.pool_set, POOL_SETS)}")
        if self.distractors is not None and not callable(getattr(self.distractors, "sample", None)):
            raise UsageError("distractors must be an object whose sample(n, rng) returns n sentences.")

    def row(self, seed: object) -> Row:
        # With the pool set in the seed, held-out rows do not repeat the training rows' filler and positions.
        rng = random.Random(None if seed is None else f"{self.pool_set}/{seed}")
        phrasing = Phrasing(self.paraphrase)
        facts = draw_facts(self.num_needles, self.pool_set, rng)
        asked = rng.choice(facts)
        question = phrasing.question(asked, rng)
        needles = [phrasing.sentence(fact, rng) for fact in facts]
        source = OfficeNotes() if self.distractors is None else self.distractors
        filler = Filler(source, facts, random.Random(rng.getrandbits(64)))
        document = Weaver(needles, filler, rng).fitted(self.ctx_chars, self.limit)
        # Every row says what to reply when the fact is missing, or that line would give `remove` rows away.
        prompt = phrasing.template_absent.format(context=document.text, query=question) + phrasing.answer_prefix
        return {
            "prompt": prompt,
            "target": asked.value,
            "text": f"{prompt} {asked.value}",
            "question": question,
            "target_needle_type": asked.type,
            "target_entity": asked.project,
            "target_value": asked.value,
            "needle_records": [
                {
                    "type": fact.type,
                    "entity": fact.project,
                    "value": fact.value,
                    "sentence": needle,
                    "char_pos": position,
                    "depth_frac": position / len(document.text),
                }
                for fact, needle, position in zip(facts, needles, document.positions, strict=True)
            ],
            "num_needles": self.num_needles,
            "ctx_chars": self.ctx_chars,
            "is_corrupted": False,
            "pool_set": self.pool_set,
        }


@dataclass
class Series:
    """How many rows there are, and which of them get a corrupted copy."""

    num_examples: int
    seed: int
    include_corrupted: bool
    corruption_ratio: float

    def __post_init__(self) -> None:
        self.num_examples = whole_number("num_examples", self.num_examples, 0, limits.MAX_EXAMPLES)
        ratio: Any = self.corruption_ratio
        if not isinstance(ratio, Real) or not 0 <= float(ratio) <= 1:
            raise UsageError(f"{named('corruption_ratio')} must be from 0 to 1, not {ratio!r:.40}.")

    def rows(self, recipe: Recipe) -> Iterator[Row]:
        for index in range(self.num_examples):
            row = recipe.row(f"{self.seed}/{index}")
            yield row
            rng = random.Random(f"{self.seed}/{index}/corruption")
            if self.include_corrupted and rng.random() < self.corruption_ratio:
                yield corrupted(row, None, rng, recipe.limit)


def generate_hard_example(
    num_needles: int = 3,
    ctx_chars: int = 8000,
    distractors: Distractors | None = None,
    *,
    ctx_tokens: int | None = None,
    tokenizer: Any = None,
    seed: int | None = None,
    pool_set: str = "default",
    paraphrase: bool = False,
) -> dict[str, Any]:
    """One row. Its document ends at `ctx_chars` or at `ctx_tokens`, whichever comes first.

    `distractors` is any object whose `sample(n, rng)` returns sentences, and `tokenizer` any with Hugging Face's
    `encode`. Without a seed, every call gives another row.
    """
    return Recipe(num_needles, ctx_chars, distractors, token_limit(ctx_tokens, tokenizer), pool_set, paraphrase).row(
        seed
    )


def generate_dataset(
    num_examples: int,
    *,
    num_needles: int = 3,
    ctx_chars: int = 8000,
    distractors: Distractors | None = None,
    ctx_tokens: int | None = None,
    tokenizer: Any = None,
    seed: int = 0,
    include_corrupted: bool = False,
    corruption_ratio: float = 0.2,
    pool_set: str = "default",
    paraphrase: bool = False,
) -> list[dict[str, Any]]:
    """Rows as `generate_hard_example` makes them. With `include_corrupted`, some are followed by a corrupted copy."""
    series = Series(num_examples, seed, include_corrupted, corruption_ratio)
    recipe = Recipe(num_needles, ctx_chars, distractors, token_limit(ctx_tokens, tokenizer), pool_set, paraphrase)
    size = min(recipe.ctx_chars, 5 * recipe.limit.tokens) if recipe.limit else recipe.ctx_chars
    if series.num_examples * max(size, 500 * recipe.num_needles) > limits.MAX_CHARACTERS_IN_MEMORY:
        raise UsageError(
            f"These rows are past the limit of {limits.MAX_CHARACTERS_IN_MEMORY:,} characters held in memory. "
            "Ask for fewer, or stream them with `ruler hard-needle`."
        )
    return list(series.rows(recipe))
