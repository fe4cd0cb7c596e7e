"""Gives tasks their judge, and lets their suite go on as the folder was begun."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ruler.core.errors import UsageError
from ruler.core.progress import Progress
from ruler.core.settings import Settings
from ruler.engine.judge_target import JudgeTarget
from ruler.plan.choosing import suites_of
from ruler.record.layout import LengthPaths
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
        entries = _answered(own[0].name, manifests)
        if own[0].scorer._rules:
            name = _judge_for(suite.name, settings, judge, entries, progress)
            own = [replace(task, judge=name) for task in own]
        begun = None
        if entries:
            most = max(max(entry.requested, entry.finished) for entry in entries)
            begun = Begun(entries[0].args, most, any(entry.outdated for entry in entries))
        settled |= {task.name: task for task in suite.settled(own, settings, begun, progress)}
    return list(settled.values())


def _answered(task: str, manifests: Mapping[LengthPaths, Manifest]) -> list[TaskEntry]:
    return [
        manifest.tasks[task]
        for paths, manifest in manifests.items()
        if task in manifest.tasks
        and (manifest.tasks[task].finished or paths.batches.exists() or load_log(paths).replies[task])
    ]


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
