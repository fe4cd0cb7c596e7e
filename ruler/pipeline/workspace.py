"""A model's folder, opened for one job: its lengths locked, and their settings checked against the job's."""

from __future__ import annotations

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruler import container
from ruler.backends.endpoint import Endpoint, without_secrets
from ruler.errors import RulerError, UsageError
from ruler.pipeline.prompts import Prompts, as_path
from ruler.pipeline.spending import Estimate
from ruler.records import Progress, Task
from ruler.results import compatibility
from ruler.results.folder import LengthFolder
from ruler.results.foreign import DataFile
from ruler.results.layout import LengthPaths, lengths_in, model_folder, shard_folder
from ruler.results.manifest import Manifest, TaskEntry, add_once, load_manifest
from ruler.settings import Settings
from ruler.tasks.source import SampleSource

_PROMPT_BYTES_A_TOKEN = 4.0
_BYTES_A_REPLY = 2000
_RECORDED_OPTIONS = (
    "run_name", "num_samples", "provider", "api_key_env", "stream", "threads", "timeout", "max_retries",
    "trust_remote_code", "save_prompts",
)  # fmt: skip


def folder_of(settings: Settings) -> Path:
    name = (
        settings.run_name
        or settings.model
        or (settings.tokenizer_path and str(settings.tokenizer_path).removesuffix("/"))
    )
    if not name:
        raise UsageError("--model is missing. Give the name that the endpoint knows the model by.")
    if not (settings.run_name or settings.model) and as_path(name).exists():
        name = as_path(name).resolve().name
    folder = model_folder(as_path(settings.result_dir), str(name))
    return shard_folder(folder, settings.share) if settings.share else folder


def reply_identity(settings: Settings) -> dict[str, Any]:
    """The settings that change the reply to a given prompt."""
    if not settings.model:
        raise UsageError("--model is missing. Give the name that the endpoint knows the model by.")
    identity = {
        "model": settings.model,
        "backend": settings.backend,
        "dtype": settings.dtype if settings.backend == "hf" else None,
        "temperature": settings.temperature,
        "top_p": settings.top_p,
        "top_k": settings.top_k or None,
        "tokens_to_generate": settings.tokens_to_generate,
        "stop": list(settings.stop),
        "extra_body": without_secrets(settings.extra_body),
    }
    return dict(json.loads(json.dumps(identity)))


class Workspace:
    def __init__(self, settings: Settings, progress: Progress, asks_model: bool = True) -> None:
        self.settings, self.progress = settings, progress
        self.endpoint = Endpoint(settings) if asks_model and settings.backend == "http" else None
        reply_settings = reply_identity(settings) if asks_model else {}
        self.prompts = Prompts(settings, progress)
        self.tasks = {task.name: task for task in self.prompts.tasks}
        self.identity = {**reply_settings, **self.prompts.identity}
        self.folder = folder_of(settings)
        self.lengths: dict[int, LengthFolder] = {}
        self._tokenizers: dict[Path, Manifest] = {}  # the folders whose tokenizer ours must equal
        self._data_files: dict[Path, DataFile] = {}
        self._asks_model = asks_model
        self._said: set[str] = set()
        for paths in lengths_in(self.folder):
            self._check(paths, load_manifest(paths.manifest))

    def __enter__(self) -> Workspace:
        return self

    def __exit__(self, *_: object) -> None:
        for folder in reversed(self.lengths.values()):
            folder.close()

    def samples_of(self, task: Task) -> int:
        count = task.samples_for(self.settings.num_samples)
        if count < self.settings.num_samples:
            self._say_once(f"{task.name} has {count} questions, so it gets {count} samples.")
        return count

    def estimate(self, length: int, due: Mapping[str, int], done: int = 0) -> Estimate:
        limit = self.settings.tokens_to_generate
        sizes = [(count, self.tasks[name].answer_tokens) for name, count in due.items()]
        input_tokens = sum(count * max(0, length - tokens) for count, tokens in sizes)
        return Estimate(
            sum(due.values()), done, input_tokens, sum(count * (limit or tokens) for count, tokens in sizes)
        )

    def open(self, length: int) -> LengthFolder:
        """Lock a length's folder, and enter this job's tasks in its manifest, which is not yet saved."""
        if length not in self.lengths:
            folder = self.lengths[length] = LengthFolder(LengthPaths.of(self.folder, length), self.progress)
            self._check(folder.paths, folder.manifest)  # again, now that nobody else can change it
            folder.remove_partial_files()
            self.enter_job(folder.paths, folder.manifest)
        return self.lengths[length]

    def enter_job(self, paths: LengthPaths, manifest: Manifest) -> None:
        settings = self.settings
        if not _has_replies(paths):  # a first try that got nothing binds nobody
            manifest.endpoints, manifest.warnings, manifest.adaptations = [], [], []
            manifest.tasks = {
                name: entry
                for name, entry in manifest.tasks.items()
                if entry.made_elsewhere or paths.data(name).exists()
            }
        manifest.settings.update(self.identity)
        manifest.shard = list(settings.share) if settings.share else None
        if self._asks_model:
            manifest.options = {name: getattr(settings, name) for name in _RECORDED_OPTIONS}
            add_once(manifest.endpoints, [self.endpoint.shown] if self.endpoint else [])
        for task in self.tasks.values():
            entry = manifest.tasks.setdefault(task.name, _entry_for(task))
            entry.allow_truncation = settings.allow_truncation if self._asks_model else entry.allow_truncation
            entry.args = entry.args if entry.made_elsewhere else dict(task.args)  # a question file may have moved

    def request_all(self, manifest: Manifest) -> None:
        """Ask for --num_samples of each task."""
        for task in self.tasks.values():
            entry, count = manifest.tasks[task.name], self.samples_of(task)
            if not entry.made_elsewhere:
                entry.requested, entry.stopped_early = count, entry.stopped_early and count < entry.finished
                if entry.finished > count:
                    self._say_once(
                        f"Tasks that already have more than {count} samples are scored on all that they have."
                    )
            elif entry.requested not in (0, count):
                self._say_once(
                    f"Tasks begun by another harness keep their own {entry.requested} samples; "
                    "--run_name starts afresh."
                )

    def samples(self, name: str, length: int) -> SampleSource | DataFile:
        folder = self.lengths[length]
        entry = folder.manifest.tasks[name]
        if not entry.made_elsewhere:
            return self.prompts.source(self.tasks[name], length, entry)
        path = folder.paths.data(name)
        with folder.guard:
            if path not in self._data_files:
                self._data_files[path] = DataFile(path, chat=self.settings.mode == "chat")
            return self._data_files[path]

    def load_tokenizer(self) -> None:
        """Load it, and check it against the folder's."""
        for root, manifest in self._tokenizers.items():
            self._check_tokenizer(root, manifest)
        self._tokenizers.clear()
        if self.prompts.approximate:
            self._say_once(f"Lengths are approximate: {self.prompts.approximate}.")

    def check_storage(self, prompt_tokens: int, replies: int) -> None:
        """`prompt_tokens` are those that will be written, every copy counted."""
        if container.in_container() and not container.is_on_mount(self.folder):
            self.progress.warn(
                f"{self.folder} is not on a mount, so the results vanish with the container. "
                'Add -v "$PWD/results:/results" to `docker run`, and keep --result_dir under /results.'
            )
        existing = next(folder for folder in (self.folder, *self.folder.absolute().parents) if folder.exists())
        needed, free = (
            prompt_tokens * _PROMPT_BYTES_A_TOKEN + replies * _BYTES_A_REPLY,
            shutil.disk_usage(existing).free,
        )
        if needed > free:
            fix = "add --no_save_prompts, " if prompt_tokens and self._asks_model else ""
            raise RulerError(
                f"This needs about {needed / 1e9:,.2f} GB in {self.folder}, and {free / 1e9:,.2f} GB are free. "
                f"Free some space, {fix}or change --result_dir."
            )

    def _check(self, paths: LengthPaths, manifest: Manifest | None) -> None:
        if manifest is None or not (_has_replies(paths) or any(paths.root.glob("data/*/validation.jsonl"))):
            return
        changed = compatibility.differences(manifest.settings, self.identity)
        if paths.length not in self.settings.lengths:
            changed.pop("margin", None)  # it is often needed only at the length that fills the window
        if not _has_replies(paths):
            changed = {name: values for name, values in changed.items() if name in self.prompts.identity}
        changed = {f"--{name}": values for name, values in changed.items()}
        for name in self.tasks.keys() & manifest.tasks.keys():
            if change := compatibility.task_change(manifest.tasks[name], _entry_for(self.tasks[name])):
                changed[f"task {name}"] = change
        if changed:
            raise compatibility.refusal(paths.root, changed)
        if self.endpoint and _has_replies(paths):
            remark = compatibility.check_endpoint(
                manifest, paths.root, self.endpoint.shown, self.settings.same_endpoint
            )
            self._say_once(remark)
        if manifest.tokenizer_sha256:
            if any(manifest.settings.get(name) != self.identity[name] for name in compatibility.TOKENIZER_SETTINGS):
                self._check_tokenizer(paths.root, manifest)
            self._tokenizers[paths.root] = manifest

    def _check_tokenizer(self, root: Path, manifest: Manifest) -> None:
        if manifest.tokenizer_sha256 != self.prompts.tokenizer_sha256:
            before, now = (
                f"{settings.get('tokenizer_path') or 'that of --model'} ({settings.get('tokenizer_type')}, "
                f"sha256 {str(digest)[:10]})"
                for settings, digest in (
                    (manifest.settings, manifest.tokenizer_sha256),
                    (self.identity, self.prompts.tokenizer_sha256),
                )
            )
            raise compatibility.refusal(root, {"--tokenizer_path": (before, now)})

    def _say_once(self, message: str | None) -> None:
        if message and message not in self._said:
            self._said.add(message)
            self.progress.note(message)


def _entry_for(task: Task) -> TaskEntry:
    return TaskEntry(task.category, task.metric, task.family, dict(task.args), task.answer_tokens, task.version)


def _has_replies(paths: LengthPaths) -> bool:
    return paths.log.exists() and paths.log.stat().st_size > 0
