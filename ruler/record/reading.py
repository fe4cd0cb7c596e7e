"""A result folder as plain records, whoever wrote it. Reading needs no tokenizer, data or network."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from ruler.core.errors import RulerError
from ruler.core.records import Expense, Item, Reply
from ruler.cost.account import Account
from ruler.cost.estimate import Tariff
from ruler.cost.prices import BATCH_SHARE, Price
from ruler.cost.spending import Spending
from ruler.record.expenses import billed, left_in_flight, read_expenses
from ruler.record.finding import find_models
from ruler.record.layout import BENCHMARK, LengthPaths, is_locked, lengths_in, whole_model
from ruler.record.ledger import account_of
from ruler.record.loading import load_log, load_manifest
from ruler.record.log import LogContent
from ruler.record.manifest import Manifest, TaskEntry, latest, latest_price
from ruler.record.nvidia.reading import read_foreign
from ruler.record.search_file import SearchRecord, load_search
from ruler.suites.catalog import SUITES, built_in_scorers, built_in_tasks
from ruler.suites.scoring import AnswerKey, Scorer, is_null, task_score
from ruler.suites.suite import Suite


@dataclass(frozen=True)
class TaskResult:
    name: str
    entry: TaskEntry
    score: float | None  # 0 to 100; None while the task is unfinished
    samples: int | None  # how many the score rests on; None when a summary does not say
    nulls: int | None
    scores: Sequence[float]  # 0 to 1, for each sample; empty when only a summary is left
    replies: Sequence[Reply]  # the scored ones, in index order
    answered: int  # samples
    failed: Sequence[int] = ()  # the samples that the score leaves out, as they kept failing
    reply_scores: Sequence[float] = ()  # a sample's score is the mean over its replies

    @property
    def asked(self) -> int:
        return (self.samples or 0) + len(self.failed)

    @property
    def scores_by_index(self) -> dict[int, float]:
        return dict(
            zip([*dict.fromkeys(reply.index for reply in self.replies), *self.failed], self.scores, strict=False)
        )

    @property
    def too_long(self) -> list[int]:
        """Those of the failed samples that are rows which do not fit the window."""
        return sorted(set(self.failed).intersection(self.entry.too_long))

    @property
    def contexts(self) -> dict[int, str]:
        """By index, for the samples that may share their context with others."""
        shared = (reply for reply in self.replies if "context" in reply.metadata) if self.entry.rows else ()
        return {reply.index: reply.metadata["context"] for reply in shared}

    @property
    def scored_replies(self) -> list[tuple[Reply, float]]:
        return list(zip(self.replies, self.reply_scores, strict=True))

    def assuming(self, score: float) -> TaskResult:
        """As if each failed sample had got this score."""
        if not self.failed:
            return self
        scores = [*self.scores, *[score] * len(self.failed)]
        return replace(self, score=task_score(scores), samples=len(scores), scores=scores)


@dataclass(frozen=True)
class LengthResult:
    paths: LengthPaths
    manifest: Manifest  # empty in a folder made elsewhere
    tasks: Mapping[str, TaskResult]
    log: LogContent  # with the replies that another program left
    ignored_files: Sequence[str] = ()
    expenses: Sequence[Expense] = ()
    price: Price | None = None  # the model folder's

    @property
    def length(self) -> int:
        return self.manifest.length

    @property
    def replies(self) -> Mapping[str, Mapping[Item, Reply]]:
        """Scored or not."""
        return self.log.replies

    @property
    def scored(self) -> dict[str, TaskResult]:
        return {name: task for name, task in self.tasks.items() if task.score is not None}

    @property
    def billed(self) -> list[Reply | Expense]:
        """Every request that was paid for, of every suite."""
        return billed(self.log.paid_for, self.expenses)

    def assuming(self, score: float) -> LengthResult:
        return replace(self, tasks={name: task.assuming(score) for name, task in self.tasks.items()})


@dataclass(frozen=True)
class ModelResult:
    name: str
    folder: Path
    lengths: Sequence[LengthResult]
    searches: Mapping[str, SearchRecord] = field(default_factory=dict)  # by suite
    is_being_written: bool = False
    problem: str | None = None  # why its job in a lineup broke off
    awaits_redo: bool = False  # whether its job was to replace these scores, and got no reply
    claimed: int | None = None  # as a config file gives it, which may be newer than the folder

    def stored(self, name: Literal["claimed", "window"]) -> int | None:
        return latest((result.manifest for result in self.lengths), name)

    @cached_property
    def spending(self) -> Spending:
        price = self.lengths[0].price if self.lengths else None
        return Spending.of((each for result in self.lengths for each in result.billed), price)

    @cached_property
    def account(self) -> Account:
        """As a cap counts it: with every suite and shard, and with the open batches."""
        latest = max((result.manifest for result in self.lengths), key=lambda each: each.updated, default=Manifest(1))
        price, is_shared = self.spending.price, any(entry.questions > entry.repeats for entry in latest.tasks.values())
        tariff = (
            Tariff(price, share=BATCH_SHARE, has_cache=False)
            if latest.options.get("batch")
            else Tariff(price, is_shared)
        )
        return account_of(whole_model(self.folder)[0], tariff, {result.paths: result.billed for result in self.lengths})

    def only(self, suite: Suite) -> ModelResult:
        """Without controls and the tasks of other suites, and without the lengths that then have none."""
        return self._with_tasks(lambda task: task.entry.suite == suite.name and not task.entry.is_control)

    def control_of(self, suite: Suite) -> TaskResult | None:
        tasks = (task for result in self.lengths for task in result.tasks.values())
        controls = (task for task in tasks if task.entry.is_control and task.entry.suite == suite.name)
        return max(controls, key=lambda task: task.samples or 0, default=None)

    def without_others(self, suite: Suite, names: Collection[str]) -> ModelResult:
        """Without the suite's tasks that have other names."""
        return self._with_tasks(
            lambda task: task.entry.suite != suite.name or task.entry.is_control or task.name in names or not names
        )

    def _with_tasks(self, is_kept: Callable[[TaskResult], bool]) -> ModelResult:
        lengths = [
            replace(result, tasks={name: task for name, task in result.tasks.items() if is_kept(task)})
            for result in self.lengths
        ]
        return replace(self, lengths=[result for result in lengths if result.tasks])

    def assuming(self, score: float) -> ModelResult:
        return replace(self, lengths=[result.assuming(score) for result in self.lengths])


def read_models(start: Path) -> list[ModelResult]:
    return [read_model(folder, lengths, start) for folder, lengths in find_models(start).items()]


def read_model(folder: Path, only: Sequence[LengthPaths] | None = None, start: Path | None = None) -> ModelResult:
    everything = lengths_in(folder)
    lengths = [read_length(paths) for paths in only or everything]
    price = latest_price(result.manifest for result in lengths)
    lengths = [replace(result, price=price) for result in lengths]
    names = (result.manifest.options.get("run_name") or result.manifest.settings.get("model") for result in lengths)
    below = start is not None and start in folder.parents
    parts = folder.relative_to(start).parts if start and below else [folder.resolve().name]
    name = next(filter(None, names), "/".join(part for part in parts if part != BENCHMARK))
    searches = {suite: load_search(folder, suite) for suite in SUITES} if len(lengths) == len(everything) else {}
    searched = {suite: search for suite, search in searches.items() if search}
    return ModelResult(name, folder, lengths, searched, any(is_locked(result.paths) for result in lengths))


def read_length(paths: LengthPaths) -> LengthResult:
    saved = load_manifest(paths)
    manifest, log = saved or Manifest(paths.length), load_log(paths)
    foreign = read_foreign(paths, saved, log)
    for name, task in foreign.tasks.items():
        manifest.tasks[name], log.replies[name] = task.entry, task.replies
    tasks = score_tasks(manifest, log.replies)
    killed = left_in_flight(paths, log.paid_for) if paths.in_flight.exists() and not is_locked(paths) else []
    return LengthResult(paths, manifest, tasks, log, foreign.ignored, read_expenses(paths) + killed, manifest.price)


def is_answer(reply: Reply | None, entry: TaskEntry) -> bool:
    """A reply to a truncated prompt says nothing of the model, so it counts only if the user asked for that."""
    return reply is not None and not reply.unscored and (not reply.truncated or entry.allow_truncation)


def unanswered(manifest: Manifest, name: str, replies: Mapping[Item, Reply], count: int) -> list[Item]:
    """The requests of a task's first `count` samples that have no answer."""
    entry = manifest.tasks[name]
    if entry.summary_only:
        return []
    return [item for item in manifest.items(name, count) if not is_answer(replies.get(item), entry)]


def samples_of(items: Iterable[Item]) -> set[int]:
    return {item.sample for item in items}


def score_tasks(manifest: Manifest, replies: Mapping[str, Mapping[Item, Reply]]) -> dict[str, TaskResult]:
    names = [name for name in built_in_tasks() if name in manifest.tasks] + list(manifest.tasks)
    return {name: _score_task(name, manifest, replies.get(name, {})) for name in dict.fromkeys(names)}


def key_of(reply: Reply) -> AnswerKey:
    return AnswerKey(reply.references, reply.distractors or (), reply.metadata, reply.tool_calls)


def score_of(reply: Reply, scorer: Scorer) -> float:
    if not reply.answer.strip() and (reply.refused or reply.cut_off):
        return 0.0  # the model never got to answer, so this is not right even where the right answer is nothing
    score = float(scorer.score(reply.answer, key_of(reply)))
    if not 0 <= score <= 1:
        raise RulerError(f"The scorer of {reply.task} gave an answer {score}. A score must be from 0 to 1.")
    return score


def _score_task(name: str, manifest: Manifest, replies: Mapping[Item, Reply]) -> TaskResult:
    entry = manifest.tasks[name]
    if left := entry.summary_only:
        samples = entry.requested or len(left["scores"] or ()) or None
        return TaskResult(name, entry, left["score"], samples, left["nulls"], left["scores"] or (), (), samples or 0)
    lacking = samples_of(unanswered(manifest, name, replies, max(entry.requested, entry.finished)))
    answered = sum(index not in lacking for index in manifest.indexes(entry.requested))
    for count in (max(entry.requested, entry.finished), entry.finished, entry.requested):
        failed, size = sorted(index for index in lacking if index < count), entry.questions
        if len(failed) < len(manifest.indexes(count)) and set(failed) <= entry.left_out:
            scored = [replies[item] for item in manifest.items(name, count) if item.sample not in lacking]
            scorer = built_in_scorers().get(entry.metric)  # another package's may not be installed here
            is_logged = scorer is None or scorer._rules or (scorer._is_slow and entry.scorer == scorer.label)
            each = [reply.score if is_logged or not scorer else score_of(reply, scorer) for reply in scored]
            scores = [sum(each[start : start + size]) / size for start in range(0, len(each), size)]
            nulls = sum(is_null(reply.answer, score) for reply, score in zip(scored, each, strict=True))
            return TaskResult(
                name, entry, task_score(scores), len(scores), nulls, scores, scored, answered, failed, each
            )
    return TaskResult(name, entry, None, 0, None, (), (), answered)
