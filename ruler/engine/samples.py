"""The plan's samples as they stand in the folder: how many there are, which have a score, and how to build one."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

from ruler.core.records import Reply, Sample, SampleKey
from ruler.core.settings import MAX_SAMPLES
from ruler.cost.estimate import Load, usual_reply
from ruler.plan.plan import Plan
from ruler.plan.prompts import Prompts
from ruler.plan.source import Built, Source
from ruler.record.reading import is_answer
from ruler.record.store import Store

Demand = Mapping[tuple[int, str], int]  # requests, by length and task
_KEPT_TOKENS = 2**23  # about 40 MB. Building a short prompt again would add an eighth to a quick run


def demand_of(keys: Iterable[SampleKey]) -> Demand:
    return Counter((key.length, key.task) for key in keys)


class Samples:
    def __init__(self, plan: Plan, prompts: Prompts, store: Store) -> None:
        self._plan, self._prompts, self._store = plan, prompts, store
        self.most_checked = MAX_SAMPLES  # by `check_fit`. A later one that does not fit is refused when it is built
        self._kept: dict[SampleKey, Sample] = {}  # from when they are answered until their files are written
        self._sizes: dict[tuple[int, str], int] = {}  # of rows that are at hand: the most that they have on average

    def count(self, name: str, length: int) -> int:
        """How many samples of a task the plan has at a length."""
        task, entries = self._plan.tasks[name], self._store.entries(name)
        if not task.is_measured and length != self.only_length(name):
            return 0
        counted = entries[length].rows if length in entries else None
        return min(self._plan.samples[name], counted or task.extent(length).samples)

    def only_length(self, name: str) -> int:
        """For a task that does not depend on the length: the one that has it already, or else the shortest."""
        lengths, wanted, entries = self._plan.settings.lengths, self._plan.samples[name], self._store.entries(name)
        begun = (at for at, entry in entries.items() if entry.finished >= wanted or (entry.requested and at in lengths))
        return next(begun, lengths[0])

    def requests(self, length: int, most: Mapping[str, int] | None = None) -> Demand:
        """Those that a length's samples take, with at most so many samples of each task."""
        counts = {name: min(self.count(name, length), (most or {}).get(name, MAX_SAMPLES)) for name in self._plan.tasks}
        return {(length, name): count * self._plan.tasks[name].questions_at(length) for name, count in counts.items()}

    def requests_at(self, length: int) -> int:
        """Those of the measured tasks, in this folder's share."""
        manifest = self._store.lengths[length].manifest
        return sum(len(manifest.items(name, self.count(name, length))) for name in self._plan.measured)

    def keys(self, length: int, name: str, indexes: Iterable[int]) -> list[SampleKey]:
        """The requests of those samples that are in this shard's share."""
        questions, (shard, shards) = (
            range(self._plan.tasks[name].questions_at(length)),
            self._plan.settings.share or (0, 1),
        )
        own = (index for index in indexes if index % shards == shard)
        return [SampleKey(length, name, index, question) for index in own for question in questions]

    def allowed_failures(self, name: str, length: int) -> int:
        return int(self._plan.settings.allow_failures * self.count(name, length) / 100 + 1e-9)

    def reply(self, key: SampleKey) -> Reply | None:
        """The one that counts."""
        folder = self._store.lengths[key.length]
        reply = folder.replies[key.task].get(key.item)
        return reply if is_answer(reply, folder.manifest.tasks[key.task]) else None

    def is_due(self, key: SampleKey) -> bool:
        """Whether the model is yet to answer it."""
        entry = self._store.lengths[key.length].manifest.tasks[key.task]
        return self.reply(key) is None and key.sample not in entry.too_long and not self.awaits_judge(key)

    def awaits_judge(self, key: SampleKey) -> bool:
        folder = self._store.lengths[key.length]
        reply = folder.replies[key.task].get(key.item)
        return bool(
            reply and reply.awaits_judge and is_answer(replace(reply, unscored=False), folder.manifest.tasks[key.task])
        )

    def lacks_a_score(self, key: SampleKey) -> bool:
        return self.is_due(key) or self.awaits_judge(key)

    def is_excused(self, key: SampleKey) -> bool:
        excused = self._store.lengths[key.length].manifest.tasks[key.task].excused
        return key.sample in excused and len(excused) <= self.allowed_failures(key.task, key.length)

    def score(self, length: int, name: str, index: int) -> float | None:
        """The mean over a sample's questions. None unless all are answered."""
        replies = [self.reply(key) for key in self.keys(length, name, [index])]
        return fmean(reply.score for reply in replies if reply) if replies and all(replies) else None

    def missing(self, length: int, name: str) -> list[SampleKey]:
        """The requests that the folder lacks for the samples that were last asked for."""
        folder = self._store.lengths[length]
        entry = folder.manifest.tasks[name]
        items = folder.missing(name, entry.requested)
        return [SampleKey(length, name, *item) for item in items if item.sample not in entry.too_long]

    def most_input(self, name: str, length: int) -> int:
        return self._sizes.get((length, name)) or self._plan.tasks[name].extent(length).most_tokens

    def loads(self, demand: Demand) -> list[Load]:
        plan, loads = self._plan, []
        for (length, name), requests in demand.items():
            task = plan.tasks[name]
            size = self.most_input(name, length), plan.max_tokens[name]
            reply = usual_reply(task.answer_tokens, plan.model.reasons)
            if requests > 0:
                loads.append(Load(requests, *size, name, reply, task.questions_per_context(length)))
        return loads

    def source(self, name: str, length: int) -> Source:
        folder = self._store.lengths[length]
        if folder.manifest.tasks[name].made_elsewhere:
            return folder.data_file(name, chat=self._plan.settings.is_chat)
        self._take_stock(name, length)
        return self._prompts.source(self._plan.tasks[name], length, folder.manifest.scale(name))

    def build(self, key: SampleKey) -> Built:
        return self.source(key.task, key.length).build(*key.item)

    def keep(self, key: SampleKey, sample: Sample) -> None:
        if self._plan.settings.save_prompts and (len(self._kept) + 1) * sample.length <= _KEPT_TOKENS:
            self._kept[key] = sample

    def for_the_files(self, key: SampleKey) -> Sample:
        return self._kept.pop(key, None) or self.build(key).sample

    def fetch(self, lengths: Iterable[int], window: Callable[[], int | None]) -> None:
        """Get the samples that are not generated, unless all are answered or the window rules them out."""
        plan, store = self._plan, self._store
        wanted = [
            (name, length)
            for length in lengths
            for name in store.generated_tasks(length)
            if plan.tasks[name].lengths and not store.is_preview
            # A user's copy is always checked against the folder.
            if plan.settings.dataset_path or not store.lengths[length].is_settled(name, self.count(name, length))
            if plan.window_needed(length) <= (window() or math.inf)
        ]
        self._prompts.shelf.fetch(self._rows_wanted(*each) for each in wanted)
        for each in wanted:
            self._take_stock(*each)

    def _rows_wanted(self, name: str, length: int) -> tuple[Any, Any, int]:
        task = self._plan.tasks[name]
        return task.family, task.family.Args(**task.args), length

    def _take_stock(self, name: str, length: int) -> None:
        task = self._plan.tasks[name]
        if task.lengths and (length, name) not in self._sizes:
            rows = self._prompts.shelf.rows(*self._rows_wanted(name, length))
            self._store.lengths[length].note_rows(name, len(rows.entries), rows.sha256)
            self._sizes[length, name] = min(task.extent(length).most_tokens, rows.mean_tokens(self._plan.samples[name]))

    def check_fit(self, length: int) -> None:
        """Refuse a length that is too small for some of the samples."""
        manifest, tasks = self._store.lengths[length].manifest, self._plan.tasks
        at_hand = [n for n in self._store.generated_tasks(length) if manifest.tasks[n].rows or not tasks[n].lengths]
        counts = {name: min(self._plan.samples[name], self.most_checked) for name in at_hand}
        self._prompts.check_fit(length, [(tasks[name], count, manifest.scale(name)) for name, count in counts.items()])

    def longest_instead_of(self, length: int) -> int | None:
        """The longest length that the tasks' material can fill, if it cannot fill this one."""
        materials = self._prompts.materials
        each = (task.family._longest_length(task.args, materials, length) for task in self._plan.tasks.values())
        return min(filter(None, each), default=None)
