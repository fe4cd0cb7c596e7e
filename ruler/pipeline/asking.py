"""Asks the model one sample, and records the reply."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from ruler.backends.answers import extract_answer
from ruler.backends.base import Backend, Rejected, TooLong
from ruler.backends.request import NO_PREFILL_FIX
from ruler.errors import RulerError
from ruler.pipeline.count_check import CountCheck
from ruler.pipeline.dispatch import Job
from ruler.pipeline.spending import Usage
from ruler.pipeline.workspace import Workspace
from ruler.records import Completion, Reply, Sample, Task
from ruler.results.folder import LengthFolder
from ruler.results.foreign import DataFile
from ruler.results.manifest import add_once
from ruler.tasks.catalog import family_named
from ruler.tasks.metrics import cleaned

_TRUNCATIONS_TO_GIVE_UP = 3


class Asker:
    def __init__(self, workspace: Workspace, backend: Backend, for_search: bool) -> None:
        self._workspace, self._backend, self._for_search = workspace, backend, for_search
        self._settings = workspace.settings
        framing = workspace.prompts.framing
        self._starts_thinking = framing.starts_thinking()
        self._closed_turn_tokens = framing.closed_turn_tokens() if self._settings.answer_prefix == "assistant" else None
        self._scorers = {name: family_named(task.family).score for name, task in workspace.tasks.items()}
        self._checks: dict[int, CountCheck] = {}
        self._truncations: Counter[int] = Counter()
        self._lock = threading.Lock()
        self.usage = Usage()

    def max_tokens(self, task: Task) -> int:
        return self._settings.tokens_to_generate or task.answer_tokens

    def ask(
        self, job: Job, pay_again: Callable[[], None] | None = None, on_reply: Callable[[Reply], None] | None = None
    ) -> Sample:
        task, folder = self._workspace.tasks[job.task], self._workspace.lengths[job.length]
        source = self._workspace.samples(job.task, job.length)
        sample = source.sample(job.sample)
        completion = self._backend.complete(sample, self.max_tokens(task), pay_again)
        reply = self._reply(task, sample, completion)
        with self._lock:
            self.usage.add(reply)
        if on_reply:
            on_reply(reply)
        if isinstance(source, DataFile):  # counted by another harness
            folder.append(replace(reply, prompt_tokens=None, distractors=None))
        else:
            self._check_continued(sample, completion)
            self._record(reply, folder)
        return sample

    def _reply(self, task: Task, sample: Sample, completion: Completion) -> Reply:
        # Another count than ours may mean that the server renders its template with thinking off.
        as_rendered_here = self._settings.renders_template or completion.input_tokens in (None, sample.prompt_tokens)
        answer = extract_answer(
            completion, sample.prompt, self._settings.stop, self._starts_thinking and as_rendered_here
        )
        distractors = sample.distractors_in(cleaned(answer))
        score = float(self._scorers[task.name](cleaned(answer), sample.references, distractors))
        if not 0 <= score <= 1:
            raise RulerError(f"The family {task.family!r} scored an answer {score}. A score must be from 0 to 1.")
        return Reply(
            task=task.name,
            index=sample.index,
            answer=answer,
            references=list(sample.references),
            score=score,
            prompt_sha256=sample.prompt.sha256,
            length=sample.length,
            prompt_tokens=sample.prompt_tokens,
            query=sample.query,
            depths=list(sample.depths),
            distractors=distractors,
            raw=None if completion.raw == answer else completion.raw,
            reasoning=completion.reasoning,
            finish_reason=completion.finish_reason,
            refused=completion.refused,
            input_tokens=completion.input_tokens,
            output_tokens=completion.output_tokens,
            seconds=completion.seconds,
            received=round(time.time(), 3),
            for_search=self._for_search,
        )

    def _check_continued(self, sample: Sample, completion: Completion) -> None:
        """A server that ignores the request to continue gives itself away by counting a closed turn."""
        extra = self._closed_turn_tokens
        if sample.prompt.prefill and extra and extra > 1 and completion.input_tokens == sample.prompt_tokens + extra:
            raise RulerError(
                "The server cannot continue a reply, as --answer_prefix assistant needs: its token count shows that "
                f"it closed the turn and began a new one. {NO_PREFILL_FIX}"
            )

    def _record(self, reply: Reply, folder: LengthFolder) -> None:
        length = folder.manifest.length
        with folder.guard:
            check = self._checks.setdefault(length, CountCheck(length, bool(folder.manifest.approximate)))
            rows = [replace(row, truncated=True) for row in check.truncated(reply)] or [reply]
            for row in rows:
                folder.append(row)
            if warning := check.warning(rows[-1]):
                self._workspace.progress.warn(warning)
                add_once(folder.manifest.warnings, [warning])
                folder.save()
            if rows[-1].truncated and not self._settings.allow_truncation:
                self._truncations[length] += len(rows)
                reason = (
                    f"prompts are truncated (the server counted {reply.input_tokens} of {reply.prompt_tokens} tokens). "
                    "Raise its context size or check --tokenizer_path; --allow_truncation scores them anyway"
                )
                raise TooLong(reason) if self._truncations[length] >= _TRUNCATIONS_TO_GIVE_UP else Rejected(reason)
