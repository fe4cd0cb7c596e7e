"""A model with its pool of requests. `Connection.answer` is the whole path of one request."""

from __future__ import annotations

import math
import shlex
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from ruler.ask.backend import Backend, PastWindow, Ungenerated
from ruler.ask.dispatch import Dispatcher
from ruler.ask.function import FunctionBackend, ModelFunction
from ruler.ask.http.client import HttpBackend
from ruler.ask.loaded_model import LoadedModel, load_model
from ruler.ask.pool import Job
from ruler.core.errors import UsageError
from ruler.core.records import Reply, Sample
from ruler.core.settings import MOST_FAILURES
from ruler.jobs.witness import FolderWitness
from ruler.plan.cost import Usage
from ruler.plan.plan import Plan
from ruler.record.manifest import add_once
from ruler.record.model_folder import ModelFolder
from ruler.record.recorder import Recorder


def open_backend(plan: Plan, function: ModelFunction | None) -> Backend:
    settings = plan.settings
    if function is None and settings.backend == "http":
        return HttpBackend(settings, settings.random_seed, plan.prefills, plan.progress)
    threads = settings.threads if function and settings.was_given("threads") else 1
    function = load_model(settings, plan.prompts.tokenizer) if function is None else function
    return FunctionBackend(function, threads, function.window if isinstance(function, LoadedModel) else None)


class Connection:
    def __init__(
        self,
        folder: ModelFolder,
        backend: Backend,
        work: Callable[[Connection, Job], object],
        on_done: Callable[[Job], None],
        for_search: bool,
    ) -> None:
        self._folder, self._plan, self.backend = folder, folder.plan, backend
        self._recorder = Recorder(folder, for_search)
        self.witness = FolderWitness(folder, backend, self._recorder, self._count)
        self.dispatcher = Dispatcher(
            partial(work, self), on_done, backend, self.witness, self._plan.settings, self._plan.progress
        )
        self.usage = Usage()
        self._counting = threading.Lock()

    def answer(
        self, job: Job, pay_again: Callable[[], None] | None = None, on_reply: Callable[[Reply], None] | None = None
    ) -> Sample:
        """Build the sample, ask the model, score the reply, and append it to the log."""
        folder, accepted = self._folder.lengths[job.length], self.dispatcher.silence.accepted.get(job)
        built = self._folder.source(job.task, job.length).build(job.sample)
        completion = accepted or self.backend.complete(self._plan.request(job.task, built.sample), pay_again)
        reply = self._recorder.reply(folder, job.task, built, completion)
        is_generated = self._recorder.generation.is_generated(completion, reply)
        if not accepted and (is_generated or completion.input_tokens):
            self._count(reply)
        if not (accepted or is_generated):
            raise Ungenerated(completion)
        if empty_tries := 0 if accepted else self.dispatcher.silence.turns[job]:
            reply = replace(reply, empty_tries=empty_tries)
        if on_reply:
            on_reply(reply)
        self._recorder.append(folder, built.sample, reply)
        return built.sample

    def _count(self, reply: Reply) -> None:
        with self._counting:
            self.usage.add(reply)

    def prepare(self, lengths: Sequence[int]) -> None:
        """Give up the lengths that cannot fit, and put all that the prompts depend on on disk before any is sent."""
        window, folders = self.backend.window, [self._folder.lengths[length] for length in lengths]
        for length, folder in zip(lengths, folders, strict=True):
            folder.manifest.provider, folder.manifest.given_up = self.backend.provider, None
            add_once(folder.manifest.listed_models, list(filter(None, [self.backend.listed_model])))
            needed = self._plan.window_needed(length)
            if needed > (self._plan.settings.tpm or needed):
                raise UsageError(f"One request at length {length} is more than --tpm allows. Raise --tpm.")
            fits = needed <= (window or needed)
            if not fits:
                self.dispatcher.give_up(length, PastWindow(f"the server's context window is {window} tokens", window))
            self._folder.fix_prompts(length, self.backend.count_tokens if fits else None)
            self._recorder.open(folder)
            folder.save()
        self._folder.check_other_jobs()

    def excuse(self, length: int, task: str, failed: Sequence[int]) -> bool:
        """Let samples that keep failing pass, if with those already let pass they are few enough."""
        folder = self._folder.lengths[length]
        with folder.guard:
            entry = folder.manifest.tasks[task]
            earlier = set(entry.excused).intersection(folder.missing(task, max(entry.excused, default=-1) + 1))
            counted = {index for index in earlier.union(failed) if index < self._plan.samples[task]}
            is_allowed = len(counted) <= self._plan.allowed_failures(task)
            entry.excused = sorted(earlier.union(failed) if is_allowed else earlier)
        return is_allowed

    def failure_advice(self, task: str, failed: int, tried: int | None = None) -> str:
        share = math.ceil(100 * failed / min(tried or math.inf, self._plan.samples[task]))
        if share > MOST_FAILURES:
            return ""
        return f" If that lasts, --allow_failures {share} scores the task on the samples that were answered."

    def why_given_up(self, length: int) -> str | None:
        fault = self.dispatcher.reason_for(length)
        if fault is None:
            return None
        if not (isinstance(fault, PastWindow) and fault.window):
            return f"{fault}." if length in self.dispatcher.given_up else "not tried, as a shorter length was given up."
        longest = fault.window - (self._plan.window_needed(length) - length)
        if longest <= 0:
            return f"{fault}. --tokens_to_generate alone is more than that: lower it."
        if length > fault.window:
            return f"{fault}. The longest --max_seq_length that fits is {longest}."
        if longest < fault.window:
            return f"{fault}. Only --tokens_to_generate is in the way: with it, --max_seq_length {longest} would fit."
        folder = self._folder.lengths[length]
        margin = min(50, max(5, 2 * folder.manifest.margin))
        advice = (
            f"{fault}. By our count the prompts fit, so check --tokenizer_path, or keep more room: --margin {margin:g}."
        )
        if folder.paths.has_content:
            root = folder.paths.root
            advice += f" That changes this length's prompts, so first put its folder away: {moving_away(root)}"
        return advice


def moving_away(folder: Path) -> str:
    names = (folder.with_name(f"{folder.name}.old{number or ''}") for number in count())
    return shlex.join(["mv", str(folder), str(next(name for name in names if not name.exists()))])
