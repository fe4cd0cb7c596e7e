"""A workspace with a model behind it: what a full run and a search have in common."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from ruler import container
from ruler.backends.base import Backend, PastWindow
from ruler.backends.http import HttpBackend
from ruler.backends.local import LocalBackend, check_installed
from ruler.errors import RulerError, UsageError
from ruler.pipeline.asking import Asker
from ruler.pipeline.dispatch import Dispatcher, Job, Unreachable
from ruler.pipeline.prompts import CALIBRATED
from ruler.pipeline.task_files import TaskFiles
from ruler.pipeline.workspace import Workspace
from ruler.results.folder import LengthFolder
from ruler.results.manifest import add_once

_GRACE_SECONDS = 3  # for replies in flight after Ctrl-C; `docker stop` allows ten


@dataclass
class Outcome:
    """How a job ended. With an error, the folder still holds all that was paid for."""

    folder: Path
    error: RulerError | None = None
    last_lines: list[str] = field(default_factory=list)


def connect(workspace: Workspace) -> Backend:
    settings = workspace.settings
    if settings.backend == "hf":
        return LocalBackend(settings, workspace.prompts.tokenizer)
    backend = HttpBackend(settings, workspace.progress)
    workspace.prompts.count_at_server = backend.count_tokens
    return backend


class Session:
    """Use it in a `with` block: leaving waits for replies in flight, and brings every file up to date."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.settings, self.progress = workspace.settings, workspace.progress
        self.backend: Backend | None = None
        self.asker: Asker
        self.dispatcher: Dispatcher
        self.files = TaskFiles(workspace)

    def start(
        self,
        first: LengthFolder,
        work: Callable[[Job], object],
        on_done: Callable[[Job], None],
        for_search: bool = False,
    ) -> None:
        """Load the tokenizer and the data, check all that can be checked without a request, and connect."""
        workspace, settings = self.workspace, self.settings
        if settings.backend == "hf":
            check_installed()
        workspace.load_tokenizer()
        backend = connect(workspace) if settings.tokenizer_type in CALIBRATED else None
        workspace.prompts.check_fit(first.manifest.length, first.manifest.tasks)
        backend = backend or connect(workspace)
        self.asker = Asker(workspace, backend, for_search)
        threads = backend.max_threads or settings.threads
        self.dispatcher = Dispatcher(work, on_done, threads, settings.patience, backend.stopping, self.progress)
        self.backend = backend

    def prepare(self, folder: LengthFolder) -> None:
        """Put on disk all that a length's prompts depend on, before any is sent."""
        assert self.backend
        manifest = folder.manifest
        self.workspace.prompts.describe_in(manifest)
        manifest.provider, manifest.given_up = self.backend.provider, None
        needed = self.window_needed(manifest.length)
        if self.settings.tpm and needed > self.settings.tpm:
            raise UsageError(f"One request at length {manifest.length} is more than --tpm allows. Raise --tpm.")
        if self.backend.window and needed > self.backend.window:
            reason = f"the server's context window is {self.backend.window} tokens"
            self.dispatcher.give_up(manifest.length, PastWindow(reason, self.backend.window))
        else:
            for name, task in self.workspace.tasks.items():
                if not manifest.tasks[name].made_elsewhere:
                    self.workspace.prompts.calibrate(task, manifest.length, manifest.tasks[name])
        folder.save()

    def window_needed(self, length: int) -> int:
        """Prompts are sized with each task's own answer tokens, whatever --tokens_to_generate is."""
        return length + max(self.asker.max_tokens(task) - task.answer_tokens for task in self.workspace.tasks.values())

    def why_given_up(self, length: int) -> str | None:
        fault = self.dispatcher.reason_for(length) if self.backend else None
        if fault is None:
            return None
        if not (isinstance(fault, PastWindow) and fault.window):
            return f"{fault}." if length in self.dispatcher.given_up else "not tried, as a shorter length was given up."
        extra = self.window_needed(length) - length
        if length > fault.window:
            fix = f"The longest --max_seq_length that fits is {fault.window - extra}."
        elif extra > 0:
            fix = (
                f"Only --tokens_to_generate is in the way: with it, --max_seq_length {fault.window - extra} would fit."
            )
        else:
            fix = "By our count the prompts fit, so check --tokenizer_path, or keep some room with --margin."
            if any((folder := self.workspace.lengths[length]).replies.values()):
                fix += f" That changes the prompts: move {folder.paths.root} away first."
        if fault.window - extra <= 0:
            fix = "--tokens_to_generate alone is more than that: lower it."
        return f"{fault}. {fix}"

    def __enter__(self) -> Session:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        interrupted = isinstance(error, KeyboardInterrupt)
        try:
            if interrupted:
                self.files.stop()
            if self.backend:
                self.dispatcher.close(_GRACE_SECONDS if interrupted else None)
                self.backend.close()
            if (problem := self.files.wait()) and not error:
                raise problem
        finally:
            self.files.close()
            self._save_all(failing=error is not None)
        if isinstance(error, Unreachable):
            raise self._nothing_listens(error) from error

    def _save_all(self, failing: bool) -> None:
        if failing and not self.backend:
            return  # refused before anything was sent
        for length, folder in self.workspace.lengths.items():
            if self.backend:
                add_once(folder.manifest.adaptations, self.backend.adaptations)
                add_once(folder.manifest.remarks, self.workspace.prompts.materials.remarks.get(length, []))
                folder.manifest.given_up = self.why_given_up(length)
            try:
                # A search opens every candidate, and may reach only some.
                if folder.paths.manifest.exists() or any(
                    entry.requested or entry.summary_only for entry in folder.manifest.tasks.values()
                ):
                    folder.write_scores()
            except RulerError as error:
                if not failing:
                    raise
                self.progress.warn(str(error))  # the first error is the one to raise

    def _nothing_listens(self, error: Unreachable) -> RulerError:
        url = self.workspace.endpoint.shown if self.workspace.endpoint else ""
        local = urlsplit(url).hostname in container.LOOPBACK_HOSTS
        hint = f" {container.LOCALHOST_HINT}" if local and container.in_container() else ""
        return RulerError(f"Nothing answers at {url}: {error}. Check --url, and that the server is up.{hint}")
