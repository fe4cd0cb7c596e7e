"""Which suites and tasks exist: the built-in ones, a user's task file, and families from other packages."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from ruler.core.errors import UsageError, suggestion
from ruler.core.settings import DECLARED
from ruler.suites.aa_lcr import suite as aa_lcr
from ruler.suites.agent import suite as agent
from ruler.suites.babilong import suite as babilong
from ruler.suites.custom import suite as custom
from ruler.suites.documents import suite as documents
from ruler.suites.family import Family, Task
from ruler.suites.frontier import suite as frontier
from ruler.suites.graphwalks import suite as graphwalks
from ruler.suites.hard import suite as hard
from ruler.suites.mrcr import suite as mrcr
from ruler.suites.ruler import suite as official
from ruler.suites.scoring import SUBSTRING_SCORERS, Scorer
from ruler.suites.suite import Suite
from ruler.suites.task_file import read_tasks, scorer_of

ENTRY_POINT_GROUP = "ruler.families"
GIVEN = "given"  # the metric of a task whose scorer came from the caller
DEFAULT_SUITE, CUSTOM = official.SUITE, custom.SUITE
# In the order that reports show them.
_PUBLISHED = (mrcr.OPENAI, mrcr.DEEPMIND, graphwalks.SUITE, babilong.SUITE, aa_lcr.SUITE)
_GENERATED = (DEFAULT_SUITE, hard.SUITE, CUSTOM, documents.SUITE, frontier.SUITE, agent.SUITE)
SUITES = {suite.name: suite for suite in (*_GENERATED, *_PUBLISHED)}


def suite_named(name: str) -> Suite:
    if name not in SUITES:
        raise UsageError(f"There is no suite {name!r}. {suggestion(name, SUITES)}")
    return SUITES[name]


def suite_of(category: str) -> Suite:
    return next((suite for suite in SUITES.values() if category in suite.categories), CUSTOM)


def chosen_suite(present: Sequence[Suite], named: str | None) -> Suite:
    """The suite that a gate or a search applies to: the named one, or the only one there is, or else the default."""
    return suite_named(named) if named else present[0] if len(present) == 1 else DEFAULT_SUITE


def built_in_tasks() -> dict[str, Task]:
    return {name: task for suite in SUITES.values() for name, task in suite.tasks.items()}


def built_in_families() -> dict[str, type[Family]]:
    return {name: family for suite in SUITES.values() for name, family in suite.families.items()}


@cache
def built_in_scorers() -> dict[str, Scorer]:
    return SUBSTRING_SCORERS | {scorer.name: scorer for scorer in map(scorer_of, built_in_families().values())}


def installed_scorer(metric: str, family: str | None, category: str) -> Scorer | None:
    """The scorer of a task in a result folder. None if it is the caller's, or a missing plugin's."""
    if metric == GIVEN:
        return None
    with contextlib.suppress(ValueError):
        if family:
            return scorer_of(family_named(family, category))
    return built_in_scorers().get(metric)


def family_named(name: str, category: str = "") -> type[Family]:
    """`category` is that of the task, where it is known."""
    families = built_in_families()
    if any(name in suite.families for suite in (DEFAULT_SUITE, suite_of(category))):
        return families[name]
    plugins = entry_points(group=ENTRY_POINT_GROUP)
    if name not in plugins.names:
        if name in families:
            return families[name]
        raise ValueError(f"task: there is no family {name!r}. {suggestion(name, [*families, *plugins.names])}")
    try:
        family = plugins[name].load()
    except Exception as error:  # someone else's import can fail in any way
        raise ValueError(f"task: the family {name!r} ({plugins[name].value}) does not load: {error!r}") from error
    if not (isinstance(family, type) and issubclass(family, Family)):
        raise ValueError(f"task: {plugins[name].value} is not a subclass of ruler.Family")
    return family


def load_catalog(task_file: Path | None = None) -> dict[str, Task]:
    """Only RULER reserves its names, as its scores are compared with published ones."""
    tasks = built_in_tasks()
    groups = {"all", *DEFAULT_SUITE.categories, *DEFAULT_SUITE.groups, *CUSTOM.categories}
    for name, task in (read_tasks(task_file, family_named, next(iter(CUSTOM.categories))) if task_file else {}).items():
        twin = next((known for known in tasks.values() if known.name.lower() == name.lower()), None)
        if name.lower() in groups:
            raise UsageError(f"{task_file}: task {name!r} has the name of a group of tasks. Give it another.")
        if twin is None or suite_of(twin.category) is not DEFAULT_SUITE:
            tasks.pop(twin.name if twin else name, None)
            tasks[name] = task
        elif (twin.name, twin.version) != (name, task.version):
            changed = [key for key, value in task.args.items() if twin.args.get(key) != value]
            raise UsageError(
                f"{task_file}: task {name!r} redefines {twin.name} ({', '.join(changed) or 'its name or family'}), "
                f"so its score would pass for that task's. Give it a name of its own, such as my_{name}."
            )
    return tasks


def select(
    catalog: Mapping[str, Task], wanted: str | Sequence[str], suite_name: str | None = None, flag: str = "--tasks"
) -> list[Task]:
    """The tasks that --tasks and --suite name, in the catalog's order. `all` is all of the suite's."""
    suite = suite_named(suite_name) if suite_name else DEFAULT_SUITE
    groups: dict[str, Sequence[str]] = {"all": list(suite.categories)}
    for known in SUITES.values():
        groups |= {known.name: list(known.categories), **{name: [name] for name in known.categories}, **known.groups}
    words = re.findall(r"[^,\s]+", wanted if isinstance(wanted, str) else ",".join(wanted))
    if not words:
        raise UsageError(f"{flag} is empty. Give task names, a category, or all; `ruler tasks` lists them.")
    chosen: set[str] = set()
    for word in words:
        plain = word.lower().replace("-", "_")
        members = [word] if word in catalog else [plain] if plain in catalog else groups.get(plain)
        if members is None:
            raise UsageError(f"{flag}: there is no task {word!r}. {suggestion(word, [*catalog, *groups])}")
        names = [task.name for task in catalog.values() if task.name in members or task.category in members]
        if not names:
            empty = suite_of(members[0])
            raise UsageError(
                f"The suite {empty.name} has no tasks. It runs {empty.description[0].lower()}{empty.description[1:]}"
            )
        if suite_name and (other := suite_of(catalog[names[0]].category)) is not suite:
            raise UsageError(
                f"--tasks {word} belongs to the suite {other.name}, but {_flags_that_choose(suite)} the suite "
                f"{suite.name}. Drop one of the two: --tasks alone can name tasks of several suites."
            )
        chosen.update(names)
    return [task for task in catalog.values() if task.name in chosen]


def _flags_that_choose(suite: Suite) -> str:
    own = [f"--{name}" for name, declared in DECLARED.items() if declared.suite == suite.name]
    return f"{' or '.join(['--suite', *own])} chooses"
