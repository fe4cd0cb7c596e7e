"""Gives tasks their judge, and lets their suite go on as the folder was begun."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ruler.core.errors import UsageError
from ruler.core.progress import Progress
from ruler.core.settings import Settings
from ruler.engine.judge_target import JudgeTarget
from ruler.plan.choosing import suites_of
from ruler.record.layout import LengthPaths, export_file, folder_of, lengths_in
from ruler.record.loading import load_log, load_manifest
from ruler.record.manifest import Manifest, TaskEntry
from ruler.suites.family import Task
from ruler.suites.suite import Begun


def settled_tasks(
    tasks: Sequence[Task],
    settings: Settings,
    judge: JudgeTarget | None,
    manifests: Mapping[LengthPaths, Manifest],
    progress: Progress,
) -> list[Task]:
    settled = {task.name: task for task in tasks}
    for suite in suites_of(tasks):
        own = [task for task in tasks if task.category in suite.categories]
        entries = _entries_of(suite.name, manifests)
        answered = {place: entry for place, entry in entries.items() if _is_answered(*place, entry)}
        if any(task.scorer._rules for task in own):
            judge_name = _judge_for(suite.name, settings, judge, list(answered.values()), progress)
            own = [replace(task, judge=judge_name) if task.scorer._rules else task for task in own]
        binding = answered or {place: entry for place, entry in entries.items() if _is_handed_out(*place)}
        if not binding and settings.share:  # it must be able to join the other shards
            others = _entries_of(suite.name, _other_shards(settings))
            binding = {place: entry for place, entry in others.items() if _is_answered(*place, entry)}
        begun = _begun(binding) if binding else None
        settled |= {task.name: task for task in suite.settled(own, settings, begun, progress)}
    return list(settled.values())


def _entries_of(suite: str, manifests: Mapping[LengthPaths, Manifest]) -> dict[tuple[LengthPaths, str], TaskEntry]:
    return {
        (paths, name): entry
        for paths, manifest in manifests.items()
        for name, entry in manifest.generated_here.items()
        if entry.suite == suite and not entry.is_control
    }


def _other_shards(settings: Settings) -> dict[LengthPaths, Manifest]:
    own = folder_of(settings)
    folders = sorted(own.parent.glob(f"*-of-{own.name.rpartition('-')[2]}"))
    return {paths: each for folder in folders for paths in lengths_in(folder) if (each := load_manifest(paths))}


def _is_answered(paths: LengthPaths, task: str, entry: TaskEntry) -> bool:
    return bool(entry.finished or paths.batches.exists() or (paths.has_replies and load_log(paths).replies[task]))


def _is_handed_out(paths: LengthPaths, task: str) -> bool:
    """Whether its prompts are in a data file, or in an export."""
    return paths.data(task).exists() or any(paths.root.parent.parent.glob(export_file("*")))


def _begun(entries: Mapping[tuple[LengthPaths, str], TaskEntry]) -> Begun:
    most = max(max(entry.requested, entry.finished) for entry in entries.values())
    old = [place for place, entry in entries.items() if entry.outdated]
    queries = {reply.query for paths, task in old for reply in load_log(paths).replies[task].values()}
    return Begun(next(iter(entries.values())).args, most, bool(old), queries)


def _judge_for(
    suite: str, settings: Settings, judge: JudgeTarget | None, entries: Sequence[TaskEntry], progress: Progress
) -> str | None:
    """A folder's grades give way only to a judge that was asked for and is fit, or to --no_judge."""
    earlier = next(filter(None, (entry.judge for entry in entries)), None)
    if earlier and settings.judge and not (judge and (judge.name == earlier or judge.is_named)):
        raise UsageError(
            f"The folder's replies were graded by {earlier}. To go on, name that judge with --judge_url and "
            "--judge_model. To grade them again, name another."
        )
    if judge and (failure := judge.failures.get(suite)):
        problem = f"The judge, {judge.name}, failed its test: {failure}."
        if earlier:
            raise UsageError(f"{problem} The replies keep the grades of {earlier}. Name that one, or a better one.")
        progress.warn(f"{problem} It is not used. Name a better one with --judge_url.")
        return None
    return judge.name if judge else None
