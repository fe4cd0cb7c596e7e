"""A result folder as plain records, whoever wrote it. Reading needs no tokenizer, data or network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruler.records import OFFICIAL_TASKS, Reply
from ruler.results.foreign import read_foreign
from ruler.results.layout import SEARCH_FILE, LengthPaths, find_models, lengths_in
from ruler.results.log import read_log
from ruler.results.manifest import Manifest, TaskEntry, load_manifest, read_versioned
from ruler.tasks.metrics import METRICS, cleaned, task_score


@dataclass(frozen=True)
class TaskResult:
    name: str
    entry: TaskEntry
    score: float | None  # 0 to 100; None while the task is unfinished
    samples: int | None  # how many the score rests on; None when a summary does not say
    nulls: int | None
    scores: Sequence[float]  # 0 to 1, for each sample; empty when only a summary is left
    replies: Sequence[Reply]  # the scored ones, in index order
    answered: int


@dataclass(frozen=True)
class LengthResult:
    paths: LengthPaths
    manifest: Manifest  # empty in a folder made elsewhere
    tasks: Mapping[str, TaskResult]
    replies: Mapping[str, Mapping[int, Reply]]  # scored or not
    damaged_lines: Sequence[int] = ()

    @property
    def length(self) -> int:
        return self.manifest.length

    @property
    def scored(self) -> dict[str, TaskResult]:
        return {name: task for name, task in self.tasks.items() if task.score is not None}


@dataclass(frozen=True)
class ModelResult:
    name: str
    folder: Path
    lengths: Sequence[LengthResult]
    search: Mapping[str, Any] | None = None


def read_models(start: Path) -> list[ModelResult]:
    return [read_model(folder, lengths, start) for folder, lengths in find_models(start).items()]


def read_model(folder: Path, only: Sequence[LengthPaths] | None = None, start: Path | None = None) -> ModelResult:
    everything = lengths_in(folder)
    lengths = [read_length(paths) for paths in only or everything]
    names = (result.manifest.options.get("run_name") or result.manifest.settings.get("model") for result in lengths)
    below = start is not None and start in folder.parents
    name = next(filter(None, names), folder.relative_to(start).as_posix() if start and below else folder.resolve().name)
    search = read_versioned(folder / SEARCH_FILE) if len(lengths) == len(everything) else None
    return ModelResult(name, folder, lengths, search)


def read_length(paths: LengthPaths) -> LengthResult:
    saved = load_manifest(paths.manifest)
    manifest, log = saved or Manifest(paths.length), read_log(paths.log)
    for name, task in read_foreign(paths, manifest.tasks, summaries=saved is None).items():
        manifest.tasks[name], log.replies[name] = task.entry, task.replies
    return LengthResult(paths, manifest, score_tasks(manifest, log.replies), log.replies, log.damaged_lines)


def is_answer(reply: Reply | None, entry: TaskEntry) -> bool:
    """A reply to a truncated prompt says nothing of the model, so it counts only if the user asked for that."""
    return reply is not None and (not reply.truncated or entry.allow_truncation)


def unanswered(manifest: Manifest, name: str, replies: Mapping[int, Reply], count: int) -> list[int]:
    """The samples among a task's first `count` that have no answer."""
    entry = manifest.tasks[name]
    if entry.summary_only:
        return []
    return [index for index in manifest.indexes(count) if not is_answer(replies.get(index), entry)]


def score_tasks(manifest: Manifest, replies: Mapping[str, Mapping[int, Reply]]) -> dict[str, TaskResult]:
    names = [name for name in OFFICIAL_TASKS if name in manifest.tasks]
    names += [name for name in manifest.tasks if name not in OFFICIAL_TASKS]
    return {name: _score_task(name, manifest, replies.get(name, {})) for name in names}


def _score_task(name: str, manifest: Manifest, replies: Mapping[int, Reply]) -> TaskResult:
    entry = manifest.tasks[name]
    if left := entry.summary_only:
        samples = entry.requested or len(left["scores"] or ()) or None
        return TaskResult(name, entry, left["score"], samples, left["nulls"], left["scores"] or (), (), samples or 0)
    answered = sum(is_answer(replies.get(index), entry) for index in manifest.indexes(entry.requested))
    for count in (max(entry.requested, entry.finished), entry.finished, entry.requested):
        indexes = manifest.indexes(count)
        if indexes and all(is_answer(replies.get(index), entry) for index in indexes):
            scored = [replies[index] for index in indexes]
            answers = [cleaned(reply.answer) for reply in scored]
            metric = METRICS.get(entry.metric)  # another package's metric may not be installed here
            scores = [
                metric(answer, reply.references, reply.distractors or ()) if metric else reply.score
                for answer, reply in zip(answers, scored, strict=True)
            ]
            return TaskResult(name, entry, task_score(scores), len(scores), answers.count(""), scores, scored, answered)
    return TaskResult(name, entry, None, 0, None, (), (), answered)
