"""What a full run and a search have in common: opening the folder, connecting, and leaving every file up to date."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from ruler.ask.dispatch import Unreachable
from ruler.ask.function import ModelFunction
from ruler.ask.http import discovery
from ruler.ask.http.endpoint import Endpoint
from ruler.ask.http.transport import Transport
from ruler.ask.loaded_model import LoadedModel, check_installed
from ruler.ask.pool import Job
from ruler.core import container
from ruler.core.errors import RulerError, UsageError
from ruler.core.progress import Progress
from ruler.core.settings import Settings
from ruler.jobs.connection import Connection, open_backend
from ruler.jobs.rescore import rescore
from ruler.plan.plan import Plan
from ruler.record.identity import Origin
from ruler.record.layout import lengths_in
from ruler.record.manifest import add_once
from ruler.record.model_folder import ModelFolder
from ruler.record.task_files import TaskFiles
from ruler.suites.family import Task

_GRACE_SECONDS = 3  # for replies in flight after Ctrl-C; `docker stop` allows ten


@dataclass
class Outcome:
    """How a job ended. With an error, the folder still holds all that was paid for."""

    folder: Path
    error: RulerError | None = None
    last_lines: list[str] = field(default_factory=list)


def folder_for(
    settings: Settings, tasks: Sequence[Task], progress: Progress, function: ModelFunction | None = None
) -> ModelFolder:
    if function is None and settings.backend == "http":
        endpoint = Endpoint(settings)
        origin = Origin(settings.backend, endpoint.shown, endpoint.recorded)
    elif function is None:
        origin = Origin(settings.backend)
    elif callable(function) and not hasattr(function, "generation_config"):
        origin = Origin("python")
    else:
        raise UsageError(
            "`model` takes a function from a request to the reply's text. For a transformers model, give "
            "ruler.LoadedModel(model, tokenizer). A model's name goes in Settings(model=...)."
        )
    tokenizer = function.tokenizer if isinstance(function, LoadedModel) else None
    return ModelFolder(Plan(settings, tasks, progress, tokenizer), origin)


class Session:
    """Use it in a `with` block: leaving waits for replies in flight, and brings every file up to date."""

    def __init__(self, folder: ModelFolder, function: ModelFunction | None) -> None:
        self.folder, self._function = folder, function
        self.files = TaskFiles(folder)
        self.connection: Connection | None = None  # a job that finds every reply in the folder never connects
        if folder.has_moved and folder.listed_names.known:  # even then, the scores must be those of this server's model
            with contextlib.closing(Transport(1)) as transport:
                spec = folder.plan.settings
                folder.listed_names.check(discovery.identify(Endpoint(spec), spec, transport).listed_model)
        if folder.has_other_markers:
            rescore(lengths_in(folder.path), folder.plan.settings.reasoning_markers, folder.plan.progress)

    def connect(
        self,
        first_length: int,
        work: Callable[[Connection, Job], object],
        on_done: Callable[[Job], None],
        for_search: bool = False,
    ) -> Connection:
        """Load the tokenizer and the data, check all that can be checked without a request, and connect."""
        folder, plan, backend = self.folder, self.folder.plan, None
        if self._function is None and plan.settings.backend == "hf":
            check_installed()
        folder.load_tokenizer()
        if plan.prompts.is_calibrated:
            backend = open_backend(plan, self._function)
            folder.fix_prompts(first_length, backend.count_tokens)
        folder.check_fit(first_length)
        backend = backend or open_backend(plan, self._function)
        folder.listed_names.check(backend.listed_model)
        self.connection = Connection(folder, backend, work, on_done, for_search)
        return self.connection

    def __enter__(self) -> Session:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        interrupted = isinstance(error, KeyboardInterrupt)
        try:
            if interrupted:
                self.files.stop()
            if self.connection:
                self.connection.dispatcher.close(_GRACE_SECONDS if interrupted else None)
                self.connection.backend.close()
            if (problem := self.files.wait()) and not error:
                raise problem
        finally:
            self.files.close()
            if self.connection or not error:  # else it was refused before anything was sent
                self._save_all(failing=error is not None)
        if isinstance(error, Unreachable):
            url = Endpoint(self.folder.plan.settings).shown
            local = urlsplit(url).hostname in container.LOOPBACK_HOSTS
            hint = f" {container.LOCALHOST_HINT}" if local and container.in_container() else ""
            raise RulerError(
                f"Nothing answers at {url}: {error}. Check --url, and that the server is up.{hint}"
            ) from error

    def _save_all(self, failing: bool) -> None:
        plan = self.folder.plan
        for length, folder in self.folder.lengths.items():
            if self.connection:
                add_once(folder.manifest.adaptations, self.connection.backend.adaptations)
                add_once(folder.manifest.remarks, plan.prompts.materials.remarks.get(length, []))
                folder.manifest.given_up = self.connection.why_given_up(length)
            try:
                if folder.is_in_use:  # a search opens every candidate, and may reach only some
                    folder.write_scores()
            except RulerError as error:
                if not failing:
                    raise
                plan.progress.warn(str(error))  # the first error is the one to raise
