"""A model's folder, opened for one job. All that a job writes there goes through this, or a length that it opened."""

from __future__ import annotations

import contextlib
import hashlib
import json
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from ruler.ask.backend import Backend
from ruler.core import container
from ruler.core.checks import as_record, damaged
from ruler.core.errors import RulerError, UsageError
from ruler.core.files import write_whole
from ruler.core.progress import Progress
from ruler.core.records import Reply, Sample
from ruler.core.settings import PROCESS, settings_that_change
from ruler.plan.plan import Plan
from ruler.plan.prompts import Prompts
from ruler.record.compatibility import as_recorded
from ruler.record.disk import writing_to
from ruler.record.expenses import append_expenses, left_in_flight, reset_in_flight
from ruler.record.identity import Identity, Origin
from ruler.record.layout import LengthPaths, export_file, folder_of, is_locked, lengths_in
from ruler.record.length_folder import LengthFolder
from ruler.record.loading import load_log, load_manifest
from ruler.record.log import Grades, LogContent, Withdrawal
from ruler.record.manifest import Manifest, TaskEntry, add_once
from ruler.record.nvidia import writing
from ruler.record.search_file import SearchRecord, load_search
from ruler.record.served import ServedNames
from ruler.suites.catalog import GIVEN, SUITES, suite_of

_BYTES_PER_PROMPT_TOKEN = 4.0
_BYTES_PER_REPLY = 3000
T = TypeVar("T")


class Store:
    """Making one checks the folder against the plan, and writes nothing."""

    def __init__(
        self, plan: Plan, prompts: Prompts, origin: Origin | None, progress: Progress, is_preview: bool = False
    ) -> None:
        """A preview shows what the job would find, and locks and writes nothing."""
        self.plan, self.origin, self.is_preview = plan, origin, is_preview
        self._prompts, self._progress, self._say_once = prompts, progress, cache(progress.note)
        self._warn_once = cache(progress.warn)
        self._identity = Identity(plan, prompts, origin, self._say_once)
        self.path = folder_of(plan.settings)
        self.lengths: dict[int, LengthFolder] = {}
        self._committing = threading.Lock()
        self._manifests = {paths: load_manifest(paths) for paths in lengths_in(self.path)}
        begun = {paths: manifest for paths, manifest in self._manifests.items() if manifest and paths.has_content}
        self.has_tokenizer = self._adopt_tokenizer(begun.values())
        for paths, manifest in self._manifests.items():
            self._identity.check(paths, manifest)
        self._identity.check_margin(
            {
                paths.root: each.margin
                for paths, each in begun.items()
                if each.settings and paths.length in plan.settings.lengths
            }
        )
        for suite in SUITES:
            load_search(self.path, suite)  # a damaged file must show before anything is paid for
        self._markers = next(filter(None, (each.reasoning_markers for each in begun.values())), None)
        listed = (name for paths, each in begun.items() if paths.has_replies for name in each.listed_models)
        self.listed_names = ServedNames(self.path, listed, plan.settings.same_endpoint, progress)
        if plan.settings.share:
            self._warn_of_unlike_lengths(self.path.parent.parent)

    def _adopt_tokenizer(self, manifests: Iterable[Manifest]) -> bool:
        """A job that names no other tokenizer goes on with the folder's."""
        prompts, settings = self._prompts, self.plan.settings
        saved = next(filter(None, (manifest.tokenizer for manifest in manifests)), None)
        is_open = prompts.choice is None and settings.backend == "http" and not prompts.models_tokenizer
        is_same = (
            saved and prompts.choice and prompts.choice.kind == saved.kind and not (prompts.choice.path or saved.path)
        )
        if saved and (is_open or is_same):
            prompts.choice = saved
        return saved is not None

    def _warn_of_unlike_lengths(self, joined: Path) -> None:
        try:
            identity = Identity(
                self.plan, self._prompts, self.origin and replace(self.origin, url=None), self._say_once
            )
            for paths in lengths_in(joined):
                identity.check(paths, load_manifest(paths))
        except UsageError as refusal:
            self._progress.warn(f"`ruler merge` will need --output for this shard, as {refusal}")

    @property
    def has_moved(self) -> bool:
        return self._identity.has_moved

    @property
    def has_other_markers(self) -> bool:
        """Whether the job gives --reasoning_markers that some of the folder's answers were not found with."""
        given = list(self.plan.settings.reasoning_markers)
        return bool(given) and any(each and each.reasoning_markers != given for each in self._manifests.values())

    @property
    def has_other_scorer(self) -> bool:
        """Whether the job has a scorer of the caller's, or a judge, that some of the folder's scores are not from."""
        return any(
            (entry.scorer, entry.judge) != (task.scorer.label, task.judge)
            for name, task in self.plan.tasks.items()
            if TaskEntry.of(task).metric == GIVEN or task.scorer._rules
            for length, entry in self.entries(name).items()
            if not entry.outdated and LengthPaths.of(self.path, length).has_replies
        )

    @property
    def outdated_lengths(self) -> list[int]:
        return sorted({at for name in self.plan.tasks for at, entry in self.entries(name).items() if entry.outdated})

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            for folder in self.lengths.values():
                closing.callback(folder.close)

    def open(self, length: int) -> LengthFolder:
        """Lock a length's folder, and enter this job in its manifest, which is not yet saved."""
        if length not in self.lengths:
            paths = LengthPaths.of(self.path, length)
            folder = self.lengths[length] = LengthFolder(paths, self._progress, is_preview=self.is_preview)
            if not self.is_preview:
                self._identity.check(paths, folder.manifest)  # again, now that nobody else can change it
                folder.remove_partial_files()
                append_expenses(paths, left_in_flight(paths, folder.log.paid_for))
                reset_in_flight(paths, [])
            self._enter_job(paths, folder.manifest)
        return self.lengths[length]

    def _enter_job(self, paths: LengthPaths, manifest: Manifest) -> None:
        settings = self.plan.settings
        if not paths.has_replies:  # a first try that got nothing binds nobody
            manifest.endpoints, manifest.adaptations, manifest.listed_models = [], [], []
            manifest.count_warnings, manifest.room_helped = {}, {}
            for name in manifest.generated_here:
                if not paths.data(name).exists():
                    del manifest.tasks[name]
        margin = manifest.margin if manifest.settings and paths.has_content else settings.margin
        manifest.bind(self._identity.by_suite)
        manifest.settings["margin"] = margin
        reasons = {suite: own.reasoning for suite, own in self.plan.suite_settings.items()}
        kept = [suite for suite in manifest.reasoning_suites if suite not in reasons]
        manifest.reasoning_suites = [*kept, *filter(reasons.get, reasons)]
        manifest.reasoning_markers = list(settings.reasoning_markers) or manifest.reasoning_markers or self._markers
        known = self.plan.model
        manifest.claimed, manifest.price = known.claimed or manifest.claimed, known.price or manifest.price
        manifest.shard = list(settings.share) if settings.share else None
        if self.origin:
            options = {name: getattr(settings, name) for name in settings_that_change(PROCESS)}
            without_secrets = {
                name: self.origin.options.get(name) for name in options if name in ("header", "status_url", "judge_url")
            }
            manifest.resets_penalties = self.origin.resets_penalties
            manifest.options = as_recorded(options | without_secrets)
            add_once(manifest.endpoints, [self.origin.url] if self.origin.url else [])
        for name, task in self.plan.tasks.items():
            entry = manifest.tasks.setdefault(name, TaskEntry.of(task))
            if name in self.plan.redone:
                entry.too_long = []  # the window may have grown
            entry.chance, entry.questions = task.chance, task.questions_at(manifest.length)
            entry.repeats = task.family._repeats(task.args)
            entry.allow_truncation = settings.allow_truncation if self.origin else entry.allow_truncation
            if name in manifest.generated_here:  # its question file may have moved, or its scorer changed
                entry.args, entry.metric = dict(task.args), TaskEntry.of(task).metric

    def check_other_jobs(self) -> None:
        """Call it with our manifests saved. Of two unlike jobs that start together, one then sees the other."""
        for paths in lengths_in(self.path):
            if paths.length not in self.lengths:
                self._identity.check(paths, load_manifest(paths), at_work=is_locked(paths))

    def replies(self) -> Iterator[Reply]:
        """Those of every length, open or not, with those that a redo is about to withdraw."""
        for paths in lengths_in(self.path):
            folder = self.lengths.get(paths.length)
            yield from (folder.log if folder and not folder.is_held else load_log(paths)).in_force

    def log_at(self, length: int) -> LogContent:
        return self.lengths[length].log if length in self.lengths else load_log(LengthPaths.of(self.path, length))

    def grades(self) -> Grades:
        return {key: grade for each in lengths_in(self.path) for key, grade in self.log_at(each.length).grades.items()}

    def suite_of(self, task: str) -> str | None:
        """That of a task which this job or an earlier one ran."""
        if task in self.plan.tasks:
            return suite_of(self.plan.tasks[task].category).name
        return next((entry.suite for entry in self.entries(task).values()), None)

    def entries(self, task: str) -> dict[int, TaskEntry]:
        """A task's entry at each length that has one, open or not."""
        saved = {each.length: each for each in self._manifests.values() if each}
        manifests = saved | {length: folder.manifest for length, folder in self.lengths.items()}
        return {length: each.tasks[task] for length, each in sorted(manifests.items()) if task in each.tasks}

    def withdraw(self, length: int, row: Withdrawal) -> None:
        """For --redo. Nothing is saved at that length until `commit_redo`."""
        self.lengths[length].withdraw(row)
        self.lengths[length].is_held = True

    def start_over(self, suites: Collection[str]) -> None:
        """Withdraw what this job has got for some suites, so that they can be set up for reasoning."""
        for folder in self.lengths.values():
            add_once(folder.manifest.reasoning_suites, sorted(suites))
            for name, entry in folder.manifest.generated_here.items():
                if entry.suite in suites and folder.replies[name]:
                    folder.withdraw(Withdrawal.of(name, sorted(folder.replies[name]), "reasoning", time.time()))
                    folder.paths.data(name).unlink(missing_ok=True)

    def note_room(self, suite: str, helped: bool) -> None:
        for folder in list(self.lengths.values()):
            with folder.guard:
                folder.manifest.room_helped[suite] = helped

    def commit_redo(self) -> None:
        """Call it when a reply has come. A redo that gets none leaves the old scores as they were."""
        with self._committing:
            for folder in [folder for folder in list(self.lengths.values()) if folder.is_held]:
                folder.is_held = False
                folder.save()

    def end_redo(self) -> None:
        """The same command would start another."""
        for folder in self.lengths.values():
            folder.manifest.redo_ended = time.time()

    def generated_tasks(self, length: int) -> list[str]:
        """The plan's tasks, but for those that another harness began."""
        ours = self.lengths[length].manifest.generated_here
        return [name for name in self.plan.tasks if name in ours]

    def check_tokenizer(self) -> None:
        """Load the tokenizer, and refuse one with which the folder's prompts were not made."""
        self._identity.check_tokenizer()

    def fix_prompts(self, length: int) -> None:
        """Enter all that a length's prompts depend on in its manifest, so that later jobs build the same ones."""
        prompts, manifest = self._prompts, self.lengths[length].manifest
        manifest.tokenizer_sha256, manifest.approximate = prompts.tokenizer_sha256, prompts.approximate(manifest.margin)
        manifest.data_sha256, manifest.tokenizer = prompts.data_sha256, prompts.choice
        manifest.end_token = prompts.tokenizer.end_token
        for name in self.generated_tasks(length):
            entry, framing = manifest.tasks[name], prompts.framing(self.plan.tasks[name])
            entry.continues_turn, entry.opens_reasoning = framing.continues_turn, framing.opens_reasoning()
            entry.thinking_off_tokens = framing.thinking_off_tokens()
            manifest.declared_markers = list(map(list, framing.declared_markers))

    def note_server(self, length: int, backend: Backend, window: int | None, found: Mapping[str, str]) -> None:
        manifest = self.lengths[length].manifest
        manifest.provider, manifest.window = backend.provider, window
        add_once(manifest.listed_models, list(filter(None, [backend.listed_model])))
        self.note_findings(length, backend.adaptations, found)

    def note_findings(
        self, length: int, adaptations: Sequence[str] = (), found: Mapping[str, str] = {}, window: int | None = None
    ) -> None:
        manifest = self.lengths[length].manifest
        manifest.window = window or manifest.window
        manifest.found |= found
        add_once(manifest.adaptations, list(adaptations))
        add_once(manifest.remarks, self._prompts.materials.remarks.get(length, []))

    def save_search(self, suite: str, record: SearchRecord) -> None:
        with writing_to(self.path):
            record.save(self.path, suite)

    def save_file(self, name: str, content: bytes) -> Path:
        with writing_to(self.path):
            write_whole(self.path / name, content)
        return self.path / name

    def save_export(self, name: str, settings: str, replaces_others: bool) -> None:
        with writing_to(self.path):
            if replaces_others:
                for earlier in self.path.glob(export_file("*")):
                    earlier.unlink()
            write_whole(self.path / export_file(name), settings + "\n")

    def begin_data(self, length: int, counts: Mapping[str, int]) -> None:
        """Call it before `write_data`, so that no file is ever taken for another harness's."""
        for name, count in counts.items():
            self.lengths[length].manifest.tasks[name].generated = count
        self.lengths[length].save()

    def write_data(self, length: int, task: str, samples: Iterable[Sample]) -> None:
        with writing_to(self.lengths[length].paths.root):
            writing.write_data(self.lengths[length].paths, task, samples)

    def shared_calibration(self, subject: str, model: str | None, shape: type[T], measure: Callable[[], T]) -> T:
        """Shards that share a folder take the first one's result, in case the server's counts vary."""
        if not self.plan.settings.share:
            return measure()
        path = self.path.with_name("calibration.json")
        key = f"{subject} {hashlib.sha256(json.dumps([self._identity.by_suite, model]).encode()).hexdigest():.16}"
        with FileLock(path.with_name(".calibration.lock")):
            try:
                saved: dict[str, Any] = dict(json.loads(path.read_bytes())) if path.exists() else {}
            except (ValueError, TypeError) as error:
                raise damaged(path, error) from error
            if key not in saved:
                saved[key] = vars(measure())
                write_whole(path, json.dumps(saved, indent=2) + "\n")
        return as_record(shape, saved[key], path)

    def check_storage(self, prompt_tokens: int, replies: int) -> None:
        """`prompt_tokens` are those that will be written, every copy counted."""
        if container.in_container() and not container.is_on_mount(self.path):
            self._warn_once(
                f"{self.path} is not on a mount, so the results vanish with the container. "
                'Add -v "$PWD/results:/results" to `docker run`, and keep --result_dir under /results.'
            )
        existing = next(folder for folder in (self.path, *self.path.absolute().parents) if folder.exists())
        needed = prompt_tokens * _BYTES_PER_PROMPT_TOKEN + replies * _BYTES_PER_REPLY
        if needed > (free := shutil.disk_usage(existing).free):
            fix = "add --no_save_prompts, " if prompt_tokens and self.origin else ""
            raise RulerError(
                f"This needs about {needed / 1e9:,.2f} GB in {self.path}, and {free / 1e9:,.2f} GB are free. "
                f"Free some space, {fix}or change --result_dir."
            )
