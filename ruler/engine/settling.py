"""Gives tasks their judge, and lets their suite go on as the folder was begun."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ruler.core.errors import UsageError
from ruler.core.progress import Progress
from ruler.core.settings import Settings
from ruler.engine.judge_target import JudgeTarget
from ruler.plan.choosing import suites_of
from ruler.record.layout import LengthPaths, export_file
from ruler.record.loading import load_log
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
        if not any(task.family.scorer._rules for task in own):
            continue
        name = own[0].name
        entries = {paths: each.tasks[name] for paths, each in manifests.items() if name in each.tasks}
        answered = [entry for paths, entry in entries.items() if _is_answered(name, entry, paths)]
        if own[0].scorer._rules:
            judge_name = _judge_for(suite.name, settings, judge, answered, progress)
            own = [replace(task, judge=judge_name) for task in own]
        binding = answered or [entry for paths, entry in entries.items() if _is_exported(paths)]
        begun = None
        if binding:
            most = max(max(entry.requested, entry.finished) for entry in binding)
            old = [paths for paths, entry in entries.items() if entry.outdated]
            queries = {reply.query for paths in old for reply in load_log(paths).replies[name].values()}
            begun = Begun(binding[0].args, most, bool(old), queries)
        settled |= {task.name: task for task in suite.settled(own, settings, begun, progress)}
    return list(settled.values())


def _is_answered(task: str, entry: TaskEntry, paths: LengthPaths) -> bool:
    return bool(entry.finished or paths.batches.exists() or load_log(paths).replies[task])


def _is_exported(paths: LengthPaths) -> bool:
    return any(paths.root.parent.parent.glob(export_file("*")))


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
