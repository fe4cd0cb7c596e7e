"""Which tasks and lengths the settings name."""

from collections.abc import Sequence
from dataclasses import replace

from ruler.core.errors import UsageError
from ruler.core.files import as_path
from ruler.core.lengths import counterpart, short_length
from ruler.core.progress import Progress
from ruler.core.settings import Settings
from ruler.suites.catalog import CUSTOM, load_catalog, select, suite_named, suite_of
from ruler.suites.family import Task
from ruler.suites.scoring import Scorer
from ruler.suites.suite import Suite


def choose_tasks(settings: Settings, progress: Progress) -> list[Task]:
    catalog = load_catalog(as_path(settings.task_file) if settings.task_file else None)
    if made := suite_named(settings.suite).tasks_from(settings, progress) if settings.suite else []:
        if len(select(catalog | {task.name: task for task in made}, settings.tasks, settings.suite)) < len(made):
            progress.note(f"The tasks of the suite {settings.suite} are always run together.")
        return made
    chosen = select(catalog, settings.tasks, settings.suite)
    if CUSTOM in suites_of(list(catalog.values())) and CUSTOM not in suites_of(chosen):
        progress.note("No task of --task_file is selected. Name them in --tasks, or use --suite custom.")
    if (settings.judge_url or settings.judge_model) and not any(task.scorer._rules for task in chosen):
        progress.note("The judge is not used: it grades only --questions and the suite aa_lcr.")
    adapted = {suite: suite.tasks_for(settings) for suite in suites_of(chosen)}
    return [adapted[suite_of(task.category)].get(task.name, task) for task in chosen]


def given_lengths(tasks: Sequence[Task]) -> list[int]:
    """The only lengths that published rows have. Empty for tasks that are generated at any length."""
    kinds = {tuple(task.lengths): task.name for task in tasks}
    if len(kinds) > 1:
        raise UsageError(f"{' and '.join(kinds.values())} do not have the same lengths. Run each with its own command.")
    return list(next(iter(kinds)))


def at_given_lengths(settings: Settings, tasks: Sequence[Task], progress: Progress) -> Settings:
    """The settings, with each length as the bin that it names."""
    if not (bins := given_lengths(tasks)):
        if settings.dataset_path:
            raise UsageError("--dataset_path is for a published suite. Name one with --suite.")
        return settings
    if not settings.was_given("max_seq_length"):
        return settings
    named = {length: counterpart(length, bins) for length in settings.lengths}
    listed = ", ".join(map(short_length, bins))
    if not any(named.values()):
        raise UsageError(f"--max_seq_length names no bin of {tasks[0].name}. Its bins are {listed}.")
    if unknown := [short_length(length) for length, found in named.items() if not found]:
        progress.note(f"Left out, as {tasks[0].name} has no such bin: {', '.join(unknown)}. Its bins are {listed}.")
    return replace(settings, max_seq_length=list(filter(None, named.values())))


def for_a_run(settings: Settings, tasks: Sequence[Task], progress: Progress) -> Settings:
    """With no length given, a published suite is run at its baseline."""
    if (bins := given_lengths(tasks)) and not settings.was_given("max_seq_length"):
        return replace(settings, max_seq_length=min(length for length in bins if length >= Suite.baseline_length))
    return at_given_lengths(settings, tasks, progress)


def with_scorer(tasks: Sequence[Task], scorer: Scorer) -> list[Task]:
    if fixed := [suite.name for suite in suites_of(tasks) if suite.tasks]:
        raise UsageError(f"`scorer` is for your own documents and tasks. The suite {fixed[0]} keeps its own scores.")
    return [replace(task, scorer=scorer) for task in tasks]


def suites_of(tasks: Sequence[Task]) -> list[Suite]:
    return list(dict.fromkeys(suite_of(task.category) for task in tasks))
