"""Which tasks exist: the built-in ones, a user's task file, and families from other packages."""

from __future__ import annotations

import dataclasses
import hashlib
import re
import typing
from collections.abc import Mapping, Sequence
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal

from ruler.errors import UsageError, suggestion
from ruler.files import read_yaml_mapping
from ruler.records import OFFICIAL_TASKS, Task
from ruler.tasks import qa
from ruler.tasks.common_words import CommonWords
from ruler.tasks.family import Family
from ruler.tasks.frequent_words import FrequentWords
from ruler.tasks.hard_needle import HardNeedle
from ruler.tasks.niah import Niah
from ruler.tasks.variable_tracking import VariableTracking
from ruler.text.own_material import read_questions

ENTRY_POINT_GROUP = "ruler.families"
SMOKE = ("niah_single_2", "niah_multikey_2", "niah_multiquery", "vt", "fwe", "qa_2")
FAMILIES: dict[str, type[Family]] = {
    "niah": Niah,
    "variable_tracking": VariableTracking,
    "common_words_extraction": CommonWords,
    "freq_words_extraction": FrequentWords,
    "qa": qa.Qa,
    "hard_needle": HardNeedle,
}
_GROUP_ALIASES = {"niah": "retrieval", "multi_hop_tracing": "tracing", "question_answering": "qa"}
_GROUPS = {"all", "smoke", "hard", "custom", *OFFICIAL_TASKS.values(), *_GROUP_ALIASES}
_TASK_NAME = re.compile(r"(?!(?i:con|prn|aux|nul|com\d|lpt\d)(?:\.|$))\w[\w.-]{0,63}(?<!\.)")
_KINDS = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}


def family_named(name: str) -> type[Family]:
    if name in FAMILIES:
        return FAMILIES[name]
    plugins = entry_points(group=ENTRY_POINT_GROUP)
    if name not in plugins.names:
        raise ValueError(f"task: there is no family {name!r}. {suggestion(name, [*FAMILIES, *plugins.names])}")
    try:
        family = plugins[name].load()
    except Exception as error:  # someone else's import can fail in any way
        raise ValueError(f"task: the family {name!r} ({plugins[name].value}) does not load: {error!r}") from error
    if not (isinstance(family, type) and issubclass(family, Family)):
        raise ValueError(f"task: {plugins[name].value} is not a subclass of ruler.Family")
    return family


def load_catalog(task_file: Path | None = None) -> dict[str, Task]:
    tasks = _read_tasks(Path(__file__).with_name("tasks.yaml"), "hard")
    for name, task in (_read_tasks(task_file, "custom") if task_file else {}).items():
        twin = next((known for known in tasks.values() if known.name.lower() == name.lower()), None)
        if twin is None:
            tasks[name] = task
        elif (twin.name, twin.version) != (name, task.version):
            changed = [key for key, value in task.args.items() if twin.args.get(key) != value]
            raise UsageError(
                f"{task_file}: task {name!r} redefines {twin.name} ({', '.join(changed) or 'its name or family'}), "
                f"so its score would pass for that task's. Give it a name of its own, such as my_{name}."
            )
    return tasks


def select(catalog: Mapping[str, Task], wanted: str | Sequence[str]) -> list[Task]:
    """The tasks that `--tasks` names, in the catalog's order."""
    groups = {"all": list(OFFICIAL_TASKS), "smoke": list(SMOKE)}
    for task in catalog.values():
        groups.setdefault(task.category, []).append(task.name)
    words = re.findall(r"[^,\s]+", wanted if isinstance(wanted, str) else ",".join(wanted))
    if not words:
        raise UsageError("--tasks is empty. Give task names, a category, smoke or all; `ruler tasks` lists them.")
    chosen: set[str] = set()
    for word in words:
        plain = word.lower().replace("-", "_")
        names = (
            [word] if word in catalog else [plain] if plain in catalog else groups.get(_GROUP_ALIASES.get(plain, plain))
        )
        if names is None:
            raise UsageError(f"--tasks: there is no task {word!r}. {suggestion(word, [*catalog, *groups])}")
        chosen.update(names)
    return [task for task in catalog.values() if task.name in chosen]


def _read_tasks(path: Path, category: str) -> dict[str, Task]:
    tasks = {}
    for name, entry in read_yaml_mapping(path).items():
        try:
            tasks[name] = _task(name, entry, OFFICIAL_TASKS.get(name, category), path.parent)
        except ValueError as error:
            raise UsageError(
                f"{path}: task {name!r}: {str(error).rstrip('.?')}{'?' if str(error)[-1] == '?' else '.'}"
            ) from error
    return tasks


def _task(name: Any, entry: Any, category: str, folder: Path) -> Task:
    if not isinstance(name, str) or not _TASK_NAME.fullmatch(name) or name.lower() in _GROUPS:
        raise ValueError("a name takes up to 64 letters, digits, _ . and -, and cannot be a group's, such as all")
    if not isinstance(entry, dict):
        raise ValueError("it must have the keys `task` (the family) and `args`")
    _check_keys(entry, ["task", "args"])
    if not isinstance(entry.get("task"), str):
        raise ValueError(f"`task` must name a family: {', '.join(FAMILIES)}")
    family = family_named(entry["task"])
    args = dataclasses.asdict(_parse_args(family.Args, entry.get("args") or {}))
    identity, size = dict(args), None
    if family is qa.Qa:
        args["dataset"], identity["dataset"], size = _question_set(args["dataset"], folder)
    version = hashlib.sha256(repr((entry["task"], family.version, sorted(identity.items()))).encode()).hexdigest()
    metric = "own" if "score" in vars(family) else family.metric
    return Task(name, entry["task"], args, category, metric, family.answer_tokens, version[:16], size)


def _question_set(dataset: str, folder: Path) -> tuple[str, str, int]:
    """Where a question set is, what identifies it, and its size."""
    if dataset in qa.BUILT_IN:
        return dataset, dataset, qa.QUESTION_COUNTS[dataset]
    candidates = [folder / Path(dataset).expanduser(), Path(dataset)]
    path = next((path for path in candidates if path.is_file()), None)
    if path is None:
        raise ValueError(f"dataset must be squad, hotpotqa or a JSONL file, and there is no file {candidates[0]}")
    content = read_questions(path)
    return str(path.absolute()), hashlib.sha256(repr(content).encode()).hexdigest(), len(content.questions)


def _check_keys(given: Mapping[Any, Any], known: Sequence[str]) -> None:
    for key in given:
        if key not in known:
            raise ValueError(f"unknown key {key!r}. {suggestion(key, known) if known else 'It takes none'}")


def _parse_args(shape: type[Any], given: Any) -> Any:
    if not isinstance(given, dict):
        raise ValueError("`args` must hold `key: value` entries")
    fields = {field.name: field for field in dataclasses.fields(shape)}
    _check_keys(given, list(fields))
    for key, field in fields.items():
        if key not in given and field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
            raise ValueError(f"the key {key!r} is missing from `args`")
    kinds = typing.get_type_hints(shape)
    return shape(**{key: _typed(key, value, kinds[key]) for key, value in given.items()})


def _typed(key: str, value: Any, kind: Any) -> Any:
    if typing.get_origin(kind) is Literal:
        if value not in typing.get_args(kind):
            raise ValueError(f"{key} cannot be {value!r:.60}. {suggestion(value, map(str, typing.get_args(kind)))}")
    elif kind in (int, float) and type(value) in (int, float, str) and re.fullmatch(r"-?\d+(\.0*)?", str(value)):
        return kind(float(value))  # 4.0 and "4" are how editors and spreadsheets write 4
    elif kind is float and isinstance(value, str) and re.fullmatch(r"\d*\.\d+", value):
        return float(value)
    elif kind in _KINDS and type(value) is not kind:
        raise ValueError(f"{key} must be {_KINDS[kind]}, not {value!r:.60}")
    return value
