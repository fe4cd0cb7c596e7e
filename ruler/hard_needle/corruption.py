"""Corrupted copies of a row: a wrong label, a changed fact, or a missing one."""

import random
from collections.abc import Mapping
from itertools import chain, islice
from typing import Any

from ruler.core.errors import UsageError, suggestion
from ruler.hard_needle.limits import TokenLimit, named, token_limit
from ruler.suites.hard.pools import POOL_SETS, TYPES, Fact, alike, replacements
from ruler.suites.hard.spellings import UNKNOWN, values_in

Row = dict[str, Any]

KINDS = ("target", "swap_value", "remove")
_CANDIDATES = 40
_NOT_A_ROW = "Only a row as generate_hard_example made it can be corrupted"


def corrupt_example(
    example: Mapping[str, Any],
    *,
    corruption_type: str | None = None,
    seed: int | None = None,
    ctx_tokens: int | None = None,
    tokenizer: Any = None,
) -> dict[str, Any]:
    """A corrupted copy of a row: `target`, `swap_value` or `remove`, or one of them at random.

    A swapped value may take more tokens than the old one. Give `ctx_tokens` and `tokenizer` to keep the limit.
    """
    if corruption_type is not None and corruption_type not in KINDS:
        raise UsageError(f"corruption_type cannot be {corruption_type!r}. {suggestion(corruption_type, KINDS)}")
    rng = random.Random(None if seed is None else str(seed))
    return corrupted(example, corruption_type, rng, token_limit(ctx_tokens, tokenizer))


def corrupted(row: Mapping[str, Any], kind: str | None, rng: random.Random, limit: TokenLimit | None) -> Row:
    kind = kind or rng.choice(KINDS)
    copy = _Copy(row)
    if kind == "remove":
        label = UNKNOWN
        copy.remove_asked()
    else:
        label = copy.other_value(rng, limit if kind == "swap_value" else None)
        if kind == "swap_value":
            copy.swap_asked(label)
    while limit and limit.count(copy.document) > limit.tokens:
        copy.drop_filler_word()
    prompt = copy.before + copy.document + copy.after
    return {
        **row,
        "prompt": prompt,
        "target": label,
        "text": f"{prompt} {label}",
        "target_value": label,
        "needle_records": [
            {**record, "depth_frac": record["char_pos"] / len(copy.document)} for record in copy.records
        ],
        "is_corrupted": True,
        "corruption_type": kind,
        "original_target": row["target"],
    }


class _Copy:
    """A row's document and records, kept in step through every edit."""

    def __init__(self, row: Mapping[str, Any]) -> None:
        try:
            self.records = [dict(record) for record in row["needle_records"]]
            asked = [record for record in self.records if record["entity"] == row["target_entity"]]
            if not asked:
                raise UsageError("This row no longer holds the fact that it asks for. Corrupt its original instead.")
            self._asked, self._pool_set, prompt = asked[0], row.get("pool_set", "default"), row["prompt"]
            self._fact = Fact(self._asked["type"], self._asked["entity"], self._asked["value"])
            self._taken = {row["target"], *chain.from_iterable(alike(record["value"]) for record in self.records)}
            start, end = prompt.find(self._asked["sentence"]) - self._asked["char_pos"], prompt.rfind("\n\n")
            self.before, self.document, self.after = prompt[:start], prompt[start:end], prompt[end:]
            in_place = all(self.document.startswith(record["sentence"], record["char_pos"]) for record in self.records)
        except (KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"{_NOT_A_ROW}: a field is missing or wrong ({error}).") from error
        if start < 0 or not in_place:
            raise UsageError(f"{_NOT_A_ROW}: this one's needle_records do not match its prompt.")
        if self._pool_set not in POOL_SETS or self._fact.type not in TYPES:
            raise UsageError(f"{_NOT_A_ROW}: this one has an unknown pool_set or needle type.")

    def other_value(self, rng: random.Random, limit: TokenLimit | None) -> str:
        """A near twin of the asked value that the document holds nowhere, and if possible no dearer in tokens."""
        values = list(islice(replacements(self._fact, self._pool_set, self._taken, rng), _CANDIDATES))
        present = values_in(self.document, values)
        values = [value for value in values if value not in present]
        if not values:
            raise UsageError(
                "The document already holds every value that could replace the asked one. Use other filler."
            )
        if limit is None:
            return values[0]
        cost = limit.estimate(self._asked["sentence"])
        return min(values, key=lambda value: max(cost, limit.estimate(self._sentence_with(value))))

    def swap_asked(self, value: str) -> None:
        start, old, new = self._asked["char_pos"], self._asked["sentence"], self._sentence_with(value)
        self._splice(start, start + len(old), new)
        self._asked.update(value=value, sentence=new)

    def remove_asked(self) -> None:
        start, size = self._asked["char_pos"], len(self._asked["sentence"]) + 1
        self.records.remove(self._asked)
        start = max(0, start - 1)  # with the space before it, or after it if it comes first
        self._splice(start, start + size, "")

    def drop_filler_word(self) -> None:
        end = len(self.document)
        for record in sorted(self.records, key=lambda record: -record["char_pos"]):
            if record["char_pos"] + len(record["sentence"]) < end:
                break
            end = record["char_pos"] - 1
        if end <= 0:
            raise UsageError(f"A corrupted row's needles alone are past {named('ctx_tokens')}. Raise it.")
        space = self.document.rfind(" ", max(0, end - 24), end)
        self._splice(space if space >= 0 else end - 1, end, "")

    def _sentence_with(self, value: str) -> str:
        return str(self._asked["sentence"]).replace(self._fact.value, value)

    def _splice(self, start: int, end: int, text: str) -> None:
        self.document = self.document[:start] + text + self.document[end:]
        for record in self.records:
            if record["char_pos"] >= end:
                record["char_pos"] += len(text) - (end - start)
