"""How two sets of recorded settings differ."""

import json
from collections.abc import Mapping
from typing import Any

from ruler.core.settings import DEFAULTS, PROMPTS, REPLIES, settings_that_change
from ruler.record.manifest import TaskEntry

# Two names may stand for one tokenizer, so it is compared by its hash.
TOKENIZER_SETTINGS = ("tokenizer_type", "tokenizer_path")


def shown(value: Any) -> str:
    if isinstance(value, Mapping) and "sha256" in value:
        return f"{value['path']} (sha256 {value['sha256'][:10]})"
    return "not set" if value in (None, [], {}) else str(value)


def _with_defaults(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """A folder that is older than a setting was made with that setting's default."""
    filled = dict(recorded)
    for names in (settings_that_change(PROMPTS), settings_that_change(REPLIES)):
        if not recorded.keys().isdisjoint(names):  # else they are unknown, as after `ruler generate`
            filled = {name: as_recorded(DEFAULTS[name]) for name in names} | filled
    return filled


def as_recorded(value: Any) -> Any:
    return json.loads(json.dumps(value, default=str))


def differences(saved: Mapping[str, Any], wanted: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
    """The settings that both know and on which they differ, with the two values. A file is known by its content."""

    def essence(value: Any) -> Any:
        return value["sha256"] if isinstance(value, Mapping) and "sha256" in value else value

    saved, wanted = _with_defaults(saved), _with_defaults(wanted)
    return {
        name: (shown(saved[name]), shown(value))
        for name, value in wanted.items()
        if name in saved and name not in TOKENIZER_SETTINGS and essence(saved[name]) != essence(value)
    }


def task_change(saved: TaskEntry, wanted: TaskEntry) -> tuple[str, str] | None:
    if saved.made_elsewhere or (saved.version, saved.answer_tokens) == (wanted.version, wanted.answer_tokens):
        return None
    before, now = (
        {"task": entry.family, "answer tokens": entry.answer_tokens, **entry.args} for entry in (saved, wanted)
    )
    keys = [key for key in {**before, **now} if before.get(key) != now.get(key)]
    if not keys:
        return f"version {saved.version}", f"version {wanted.version} (its questions or its generator changed)"
    return ", ".join(f"{key}={before.get(key)}" for key in keys), ", ".join(f"{key}={now.get(key)}" for key in keys)
