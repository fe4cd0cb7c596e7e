"""Collects the open batches of a job that can no longer start, as when one of its documents has changed.

It needs no prompt, tokenizer or setting of today's: each row is scored on what was saved when it was sent.
"""

import contextlib
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ruler.ask.backend import Fault, Unreachable
from ruler.ask.http.batch_routes import batch_route
from ruler.ask.http.batch_rows import RowCodec, RowId
from ruler.core.addresses import share_a_server
from ruler.core.errors import KEPT, RulerError, UsageError
from ruler.core.long_text import LongText
from ruler.core.messages import Prompt, Request
from ruler.core.progress import Progress
from ruler.core.records import Completion, Expense, Reply
from ruler.core.settings import Settings
from ruler.engine.models.batch_queue import BatchQueue
from ruler.engine.target import Target
from ruler.record.batches import AwaitedRow, Batch, load_awaited, open_batches
from ruler.record.layout import LengthPaths, folder_of
from ruler.record.length_folder import LengthFolder
from ruler.record.loading import load_manifest
from ruler.record.paid_elsewhere import BatchesInTheWay
from ruler.record.served import OtherModel, ServedNames
from ruler.scoring.generation_check import GenerationCheck
from ruler.scoring.revision import bring_up_to_date
from ruler.suites.catalog import installed_scorer
from ruler.suites.scoring import cleaned, named_in

_NO_PROMPT = Prompt(LongText(""), "", [])


def collect_stranded(settings: Settings, problem: UsageError, progress: Progress) -> Path | None:
    """Returns the folder, if it had any. `problem` is why the job cannot start."""
    if isinstance(problem, BatchesInTheWay) or not (target := _target_of_batches(settings)):
        return None
    path = folder_of(target.settings)
    if not settings.batch:
        progress.warn(f"{path} has batches that are paid for. To collect them as they were sent, add --batch.")
        return None
    progress.warn(f"{problem}\nThe batches in {path} are paid for, so they are collected all the same.")
    with contextlib.ExitStack() as closing:
        folders = {}
        for length in sorted({batch.length for batch in open_batches(path)}):
            folders[length] = LengthFolder(LengthPaths.of(path, length), progress)
            closing.callback(folders[length].close)
        try:
            _Collector(target, folders, progress).collect(path)
        except Unreachable as error:
            raise target.unreachable(error) from None
    return path


def _target_of_batches(settings: Settings) -> Target | None:
    """The server that has the folder's open batches, if the settings lead to it."""
    try:
        target = Target(settings, None, Progress())
        batches = open_batches(path := folder_of(target.settings))
        lengths = [LengthPaths.of(path, batch.length) for batch in batches]
        if not (target.endpoint and batches and (manifest := load_manifest(lengths[0]))):
            return None
    except RulerError:
        return None  # the job's own error says more
    is_theirs = share_a_server([target.endpoint.shown], manifest.endpoints) or settings.any_host
    if not (is_theirs and all(paths.awaited(each.name).exists() for paths, each in zip(lengths, batches, strict=True))):
        return None
    saved = {"mode": manifest.settings["mode"], "provider": manifest.provider, "extra_body": {}, "resubmit": False}
    return Target(replace(target.settings, **saved), None, Progress())


class _Collector:
    def __init__(self, target: Target, folders: dict[int, LengthFolder], progress: Progress) -> None:
        assert target.endpoint
        self._target, self._settings, self._folders, self._progress = target, target.settings, folders, progress
        self._route = batch_route(target.endpoint, self._settings.mode, self._settings.timeout)
        self._codec = RowCodec(self._settings, target.endpoint, None, False, lambda message: None)

    def collect(self, path: Path) -> None:
        with contextlib.closing(self._route):
            queue = BatchQueue(path, self._settings, self._route, self._take, self._progress, self._target.interrupted)
            while queue.awaited:
                queue.attend(queue.poll)
        if queue.lost:
            raise RulerError(*queue.lost.values(), KEPT)

    def _take(self, batch: Batch, rows: Iterable[Any]) -> None:
        folder = self._folders[batch.length]
        saved = [reply for each in self._folders.values() for reply in each.log.in_force]
        generation = GenerationCheck(saved)
        names = (reply.served_by for reply in saved)
        served = ServedNames(folder.paths.root, names, self._settings.same_endpoint, self._progress)
        awaited = {(row.reply.task, row.reply.item): row for row in load_awaited(folder.paths, batch.name) or ()}
        for row in rows:
            key = row_id.key(batch.rows) if (row_id := RowId.in_row(row)) else None
            if not (key and (sent := awaited.pop((key.task, key.item), None))):
                continue
            earlier = folder.replies[key.task].get(key.item)
            if (earlier and (earlier.received or 0) > batch.begun) or not (
                completion := self._decoded(batch, row, sent)
            ):
                continue
            reply = _reply(folder, sent, completion)
            is_answer = generation.is_generated(completion, reply) and not completion.is_abandoned
            if is_answer and self._is_this_models(served, reply):
                folder.add(reply)
            elif completion.may_be_billed:
                expense = Expense(key.task, key.sample, 0, reply.prompt_tokens or 0, question=key.question)
                folder.add_expense(replace(expense.with_completion(completion), reply_limit=reply.reply_limit))
        bring_up_to_date(folder, self._progress)
        folder.write_scores()
        folder.write_replies()

    def _decoded(self, batch: Batch, row: Any, sent: AwaitedRow) -> Completion | None:
        """None for a row that failed. The report counts it as missing."""
        request = Request(_NO_PROMPT, sent.reply.reply_limit or 0, 0, self._settings.mode, 0, None, None, ())
        try:
            completion = self._codec.completion_in(row, batch.parameters, request)
        except Fault:
            return None
        return replace(completion, in_batch=True, received=round(time.time(), 6))

    def _is_this_models(self, served: ServedNames, reply: Reply) -> bool:
        try:
            served.check(reply.served_by, OtherModel)
        except OtherModel:
            if not self._settings.cancel_batches:
                raise
            return False
        return True


def _reply(folder: LengthFolder, sent: AwaitedRow, completion: Completion) -> Reply:
    reply, entry = sent.reply.with_completion(completion), folder.manifest.tasks[sent.reply.task]
    if sent.distractors is None:
        return reply
    scorer = installed_scorer(entry.metric, entry.family, entry.category)
    return replace(reply, distractors=(scorer.named if scorer else named_in)(cleaned(reply.answer), sent.distractors))
