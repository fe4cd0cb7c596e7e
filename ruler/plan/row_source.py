"""The samples of a task whose prompts are published rows."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from ruler.core.records import Item
from ruler.plan.source import Built, SampleSource
from ruler.suites.family import Draft
from ruler.suites.rows import RowFamily


class RowSource(SampleSource):
    """Each row is counted when it is sent, and is taken whole, however long it is."""

    family: RowFamily

    def build(self, index: int, question: int = 0) -> Built:
        sample, distractors_in = super().build(index)
        entry = self.family.rows.entries[index]
        if self.family._rows_share_contexts:
            sample = replace(sample, metadata={**sample.metadata, "context": entry.context_id})
        if self.context_of(index) and (ending := entry.fields["question"]):
            sample = replace(sample, prompt=replace(sample.prompt, context_id=entry.context_id, ending=ending))
        return Built(sample, distractors_in)

    def context_of(self, index: int) -> str | None:
        """None unless another of the job's rows has it too, as writing to a cache may cost extra."""
        name: str = self.family.rows.entries[index].context_id
        return name if self.family._rows_share_contexts and name in self._shared else None

    def in_cache_order(self, items: Iterable[Item]) -> list[Item]:
        return sorted(items, key=lambda item: self.context_of(item.sample) or "")

    @cached_property
    def _shared(self) -> set[str]:
        shared: set[str] = self.family.rows.shared_contexts(self.task.max_samples or 0)
        return shared

    def _limit_at(self, length: int) -> int:
        return sys.maxsize

    def _length_that_works(self, indexes: Sequence[int]) -> int:
        return self.length

    def _fit(self, index: int) -> tuple[Draft, int]:
        draft = self._draft(index % len(self.family.rows.entries), 0)
        count = (
            self._materials.count
            if self.tokenizer.adds_up and not self.tokenizer.beats_lookups
            else self.tokenizer.count
        )
        return draft, self._remembered((index,), lambda: self._framing.count(self._prompt(draft), count))
