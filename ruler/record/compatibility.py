"""How two sets of recorded settings differ."""

import json
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

from ruler.core.secrets import may_be_same
from ruler.core.settings import DECLARED
from ruler.record.manifest import Manifest, TaskEntry
from ruler.suites.catalog import SUITES

# Two names may stand for one tokenizer, so it is compared by its hash.
TOKENIZER_SETTINGS = ("tokenizer_type", "tokenizer_path")


def shown(value: Any) -> str:
    if isinstance(value, Mapping) and "sha256" in value:
        return f"{value['path']} (sha256 {value['sha256'][:10]})"
    return "not set" if value in (None, [], {}) else str(value)


def as_recorded(value: Any) -> Any:
    return json.loads(json.dumps(value, default=str))


def differences(saved: Mapping[str, Any], wanted: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
    """The settings that both know and on which they differ, with the two values. A file is known by its content."""

    def essence(value: Any) -> Any:
        return value["sha256"] if isinstance(value, Mapping) and "sha256" in value else value

    return {
        name: (shown(saved[name]), shown(value))
        for name, value in wanted.items()
        if name in saved and name not in TOKENIZER_SETTINGS and not may_be_same(essence(saved[name]), essence(value))
    }


def task_change(saved: TaskEntry, wanted: TaskEntry) -> tuple[str, str] | None:
    if (
        saved.made_elsewhere
        or saved.outdated != wanted.outdated
        or (saved.version, saved.answer_tokens) == (wanted.version, wanted.answer_tokens)
    ):
        return None
    before, now = (
        {"task": entry.family, "answer tokens": entry.answer_tokens, **entry.args} for entry in (saved, wanted)
    )
    keys = [key for key in {**before, **now} if before.get(key) != now.get(key)]
    if not keys:
        return f"version {saved.version}", f"version {wanted.version} (its questions or its generator changed)"
    return ", ".join(f"{key}={before.get(key)}" for key in keys), ", ".join(f"{key}={now.get(key)}" for key in keys)


def suite_changes(saved: Iterable[TaskEntry], wanted: Iterable[TaskEntry]) -> dict[str, tuple[str, str]]:
    """A setting that belongs to one suite holds for all its tasks, which record it among their arguments."""
    sides = list(saved), list(wanted)
    # An earlier release got other hashes from the same files, so those are known by their names.
    by_name = len({any(entry.outdated for entry in side) for side in sides}) > 1

    def file(own: Mapping[str, Any], name: str) -> Any:
        return PurePath(own[name]).name if by_name else {"path": own[name], "sha256": own[f"{name}_sha256"]}

    def values(entries: Iterable[TaskEntry]) -> dict[str, Any]:
        args = {entry.suite: entry.args for entry in entries if entry.args}
        return {
            name: file(own, name) if declared.is_path and own[name] else own[name]
            for name, declared in DECLARED.items()
            if name in (own := args.get(declared.suite or "", {}))
        }

    return differences(*map(values, sides))


def manifest_differences(one: Manifest, other: Manifest) -> dict[str, tuple[str, str]]:
    """What keeps two folders' replies from belonging to one run. They may be of different lengths."""
    shared = {entry.suite for entry in one.tasks.values()} & {entry.suite for entry in other.tasks.values()}
    changed = {
        f"--{name}": values
        for suite in SUITES
        for name, values in differences(one.settings_of(suite), other.settings_of(suite)).items()
        if suite in shared or not DECLARED[name].per_suite
    }
    if one.tokenizer_sha256 and other.tokenizer_sha256 and one.tokenizer_sha256 != other.tokenizer_sha256:
        before, now = (
            f"{each.settings.get('tokenizer_path')} (sha256 {each.tokenizer_sha256:.10})" for each in (one, other)
        )
        changed["--tokenizer_path"] = before, now
    of_suites = suite_changes(one.tasks.values(), other.tasks.values())
    changed |= {f"--{name}": values for name, values in of_suites.items()}
    for name in () if of_suites else one.generated_here.keys() & other.generated_here.keys():
        mine, theirs = one.tasks[name], other.tasks[name]
        if change := task_change(mine, theirs):
            changed[f"task {name}"] = change
        elif mine.outdated != theirs.outdated:
            changed["the prompts"] = _either(mine.outdated, "an earlier ruler's", "today's")
        elif mine.judge != theirs.judge and not (_judges_itself(one, mine) and _judges_itself(other, theirs)):
            changed["the judge"] = shown(mine.judge), shown(theirs.judge)
        elif one.tokenizer_sha256 and other.tokenizer_sha256 and mine.continues_turn != theirs.continues_turn:
            changed["the answer prefix's place"] = _either(mine.continues_turn, "in a turn", "after a turn's opening")
    if one.length != other.length:
        changed.pop("--margin", None)  # a margin is often needed only at the length that fills the window
    return changed


def _judges_itself(manifest: Manifest, entry: TaskEntry) -> bool:
    """Such a judge is named after its server, and each shard may have one of its own."""
    return bool(entry.judge) and not (manifest.options.get("judge_url") or manifest.options.get("judge_model"))


def _either(is_first: bool, first: str, second: str) -> tuple[str, str]:
    return (first, second) if is_first else (second, first)
