"""A model with its pool of requests. `Connection.answer` is the whole path of one request."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial

from ruler.ask.backend import Backend, PastWindow
from ruler.ask.dispatch import Dispatcher, Job
from ruler.ask.function import FunctionBackend, ModelFunction
from ruler.ask.http.client import HttpBackend
from ruler.ask.loaded_model import LoadedModel, load_model
from ruler.core.errors import UsageError
from ruler.core.records import Reply, Sample
from ruler.plan.cost import Usage
from ruler.plan.plan import Plan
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
        self._recorder = Recorder(self._plan, for_search)
        patience = self._plan.settings.patience
        self.dispatcher = Dispatcher(partial(work, self), on_done, backend, patience, self._plan.progress)
        self.usage = Usage()
        self._counting = threading.Lock()

    def answer(
        self, job: Job, pay_again: Callable[[], None] | None = None, on_reply: Callable[[Reply], None] | None = None
    ) -> Sample:
        """Build the sample, ask the model, score the reply, and append it to the log."""
        built = self._folder.source(job.task, job.length).build(job.sample)
        completion = self.backend.complete(self._plan.request(job.task, built.sample), pay_again)
        reply = self._recorder.reply(job.task, built, completion)
        with self._counting:
            self.usage.add(reply)
        if on_reply:
            on_reply(reply)
        self._recorder.append(self._folder.lengths[job.length], built.sample, reply)
        return built.sample

    def prepare(self, length: int) -> None:
        """Give a length up if it cannot fit, and put all that its prompts depend on on disk before any is sent."""
        folder, window, needed = self._folder.lengths[length], self.backend.window, self._plan.window_needed(length)
        folder.manifest.provider, folder.manifest.given_up = self.backend.provider, None
        if needed > (self._plan.settings.tpm or needed):
            raise UsageError(f"One request at length {length} is more than --tpm allows. Raise --tpm.")
        fits = needed <= (window or needed)
        if not fits:
            self.dispatcher.give_up(length, PastWindow(f"the server's context window is {window} tokens", window))
        self._folder.fix_prompts(length, self.backend.count_tokens if fits else None)
        folder.save()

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
        move = (
            f" That changes the prompts: move {folder.paths.root} away first." if any(folder.replies.values()) else ""
        )
        return (
            f"{fault}. By our count the prompts fit, so check --tokenizer_path, or keep some room with --margin.{move}"
        )
