"""The whole job: every task at every length, asking only for what is missing."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from ruler.errors import KEPT, RulerError
from ruler.pipeline.anchor import LONGEST_ANCHOR, check_anchor
from ruler.pipeline.dispatch import Job
from ruler.pipeline.session import Outcome, Session
from ruler.pipeline.spending import Estimate
from ruler.pipeline.workspace import Workspace
from ruler.records import Progress, Reply
from ruler.results.folder import LengthFolder
from ruler.results.foreign import DataFile
from ruler.results.layout import LengthPaths
from ruler.results.manifest import Manifest
from ruler.results.reading import read_length, unanswered
from ruler.settings import Settings

_LARGE_POOL = 32
Missing = dict[str, list[int]]


def dry_run(settings: Settings, progress: Progress) -> list[str]:
    """What a run would send, from the folder alone: no request, no tokenizer, and nothing written."""
    workspace = Workspace(settings, progress)
    estimates = {}
    for length in settings.lengths:
        paths = LengthPaths.of(workspace.folder, length)
        result = read_length(paths)
        manifest = result.manifest
        workspace.enter_job(paths, manifest)
        workspace.request_all(manifest)
        estimates[length] = _estimate(workspace, manifest, _missing_in(workspace, manifest, result.replies))
    lines = [estimate.line(f"{length:>8}", settings.prices) for length, estimate in estimates.items()]
    return [*lines, sum(estimates.values(), Estimate()).line("To send", settings.prices)]


def run(settings: Settings, progress: Progress) -> Outcome:
    """Raises what is wrong before any request; what goes wrong later is in the outcome."""
    with Workspace(settings, progress) as workspace:
        return _Run(workspace).outcome()


def _missing_in(workspace: Workspace, manifest: Manifest, replies: Mapping[str, Mapping[int, Reply]]) -> Missing:
    return {
        name: unanswered(manifest, name, replies.get(name, {}), manifest.tasks[name].requested)
        for name in workspace.tasks
    }


def _estimate(workspace: Workspace, manifest: Manifest, missing: Missing) -> Estimate:
    due = {name: len(indexes) for name, indexes in missing.items()}
    wanted = sum(len(manifest.indexes(manifest.tasks[name].requested)) for name in due)
    return workspace.estimate(manifest.length, due, wanted - sum(due.values()))


class _Run:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._settings = workspace, workspace.settings
        self._session = Session(workspace)
        self._ended = threading.Event()
        self._folders = {length: workspace.open(length) for length in self._settings.lengths}
        for folder in self._folders.values():
            workspace.request_all(folder.manifest)
        self._missing = {length: self._missing_in(folder) for length, folder in self._folders.items()}
        self._due = Counter(
            {(length, name): len(indexes) for length, tasks in self._missing.items() for name, indexes in tasks.items()}
        )

    def outcome(self) -> Outcome:
        outcome, session = Outcome(self._workspace.folder), self._session
        self._announce()
        try:
            with session:
                self._work()
            outcome.error = self._incomplete()
        except RulerError as error:
            if not session.backend:
                raise
            outcome.error = error
        outcome.last_lines = [session.asker.usage.line(self._settings.prices) if session.backend else self._reused()]
        return outcome

    def _missing_in(self, folder: LengthFolder) -> Missing:
        return _missing_in(self._workspace, folder.manifest, folder.replies)

    def _announce(self) -> None:
        total, saved_tokens, spooled_tokens = Estimate(), 0, 0
        for length, folder in self._folders.items():
            manifest, missing = folder.manifest, self._missing[length]
            total += _estimate(self._workspace, manifest, missing)
            unsaved = [name for name in missing if self._session.files.are_due(folder, name)]
            saved_tokens += 2 * length * sum(len(manifest.indexes(manifest.tasks[name].requested)) for name in unsaved)
            spooled_tokens = max(spooled_tokens, length * max(map(len, missing.values())))
        self._workspace.progress.note(total.line("To send", self._settings.prices))
        prompt_tokens = saved_tokens + spooled_tokens if self._settings.save_prompts else 0
        self._workspace.check_storage(prompt_tokens, total.requests)

    def _work(self) -> None:
        session = self._session
        unfinished = [folder for length, folder in self._folders.items() if any(self._missing[length].values())]
        unwritten = [
            (folder, name)
            for length, folder in self._folders.items()
            for name, indexes in self._missing[length].items()
            if not indexes and session.files.are_due(folder, name)
        ]
        if unfinished:
            session.start(unfinished[0], self._ask, self._done)
            for folder in unfinished:
                session.prepare(folder)
        elif unwritten and self._settings.save_prompts:
            self._workspace.load_tokenizer()
        for folder, name in unwritten:
            session.files.write(folder, name)
        if not unfinished:
            return

        shortest = min(self._folders)
        gated = self._settings.anchor_gate and shortest <= LONGEST_ANCHOR and unfinished[-1].manifest.length > shortest
        for length, missing in self._missing.items():
            if any(missing.values()) and not session.dispatcher.is_given_up(length):
                self._workspace.progress.plan(length, sum(map(len, missing.values())))
        with ThreadPoolExecutor(1) as planner:
            try:
                self._send_all(planner, shortest if gated else None)
            finally:
                self._ended.set()

    def _send_all(self, planner: ThreadPoolExecutor, anchor: int | None) -> None:
        """The next task is set up on the planner's thread, while this one keeps the pool full."""
        dispatcher = self._session.dispatcher
        for length, missing in self._missing.items():
            for name in missing:
                jobs = planner.submit(self._jobs, length, name)
                dispatcher.run(until=jobs.done)
                dispatcher.run(until=dispatcher.is_running_low)
                dispatcher.add(jobs.result())
                if dispatcher.threads >= _LARGE_POOL:  # an error here comes again when the sample is sent
                    planner.submit(self._count_ahead, jobs.result())
            if length == anchor:
                dispatcher.run()
                self._gate(self._folders[length])
        dispatcher.run()

    def _count_ahead(self, jobs: list[Job]) -> None:
        """A QA sample first meets hundreds of uncounted paragraphs, and a large pool would wait for that."""
        for job in jobs:
            source = self._workspace.samples(job.task, job.length)
            if self._ended.is_set() or isinstance(source, DataFile) or source.task.family != "qa":
                return
            source.count_ahead(job.sample)

    def _jobs(self, length: int, name: str) -> list[Job]:
        indexes = self._missing[length][name]
        if not indexes or self._session.dispatcher.is_given_up(length):
            return []
        source = self._workspace.samples(name, length)
        ordered = indexes if isinstance(source, DataFile) else source.in_cache_order(indexes)
        return [Job(length, name, index) for index in ordered]

    def _gate(self, folder: LengthFolder) -> None:
        length = folder.manifest.length
        if not self._session.dispatcher.is_given_up(length):
            with folder.guard:
                replies = [reply for name in self._workspace.tasks for reply in folder.replies[name].values()]
            check_anchor(self._workspace, length, sorted(replies, key=lambda reply: reply.index))

    def _ask(self, job: Job) -> None:
        self._session.files.keep(self._folders[job.length], job.task, self._session.asker.ask(job))

    def _done(self, job: Job) -> None:
        self._workspace.progress.advance(job.length)
        self._due[job.length, job.task] -= 1
        if not self._due[job.length, job.task]:
            self._session.files.write(self._folders[job.length], job.task)

    def _incomplete(self) -> RulerError | None:
        lines = []
        for length, folder in self._folders.items():
            missing = {name: indexes for name, indexes in self._missing_in(folder).items() if indexes}
            if missing and folder.manifest.given_up:
                lines.append(f"Length {length} was given up: {folder.manifest.given_up}")
            elif missing:
                failures = self._session.dispatcher.failures
                for name, indexes in missing.items():
                    reason = failures.get(Job(length, name, indexes[0]), "not sent")
                    lines.append(
                        f"{name} at {length} is incomplete: {len(indexes)} failed, such as sample {indexes[0]}: "
                        f"{reason}."
                    )
        return RulerError("\n".join(["The run is incomplete.", *lines, KEPT])) if lines else None

    def _reused(self) -> str:
        times = [
            reply.received or folder.paths.pred.stat().st_mtime
            for folder in self._folders.values()
            for name in self._workspace.tasks
            for reply in folder.replies[name].values()
        ]
        ends = [min(times), max(times)] if times else []
        dates = dict.fromkeys(datetime.fromtimestamp(end).astimezone().strftime("%Y-%m-%d %H:%M %Z") for end in ends)
        when = f"replies of {' to '.join(dates)}" if dates else "another harness's summary"
        return f"Nothing was sent: the scores are reused, from {when}. To measure again, add --run_name NAME."
