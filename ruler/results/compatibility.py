"""Keeps replies that were got under different settings, or from different vendors, out of one folder."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ruler.container import LOOPBACK_HOSTS
from ruler.errors import UsageError
from ruler.results.manifest import Manifest, TaskEntry

# Two names may stand for one tokenizer, so it is compared by its hash.
TOKENIZER_SETTINGS = ("tokenizer_type", "tokenizer_path")


def shown(value: Any) -> str:
    if isinstance(value, Mapping) and "sha256" in value:
        return f"{value['path']} (sha256 {value['sha256'][:10]})"
    return "not set" if value in (None, [], {}) else str(value)


def differences(saved: Mapping[str, Any], wanted: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
    """The settings that both know and on which they differ, with the two values. A file is known by its content."""

    def essence(value: Any) -> Any:
        return value["sha256"] if isinstance(value, Mapping) and "sha256" in value else value

    return {
        name: (shown(saved[name]), shown(value))
        for name, value in wanted.items()
        if name in saved and name not in TOKENIZER_SETTINGS and essence(saved[name]) != essence(value)
    }


def refusal(folder: Path, changed: Mapping[str, tuple[str, str]]) -> UsageError:
    lines = [f"  {name}: {before} there, {now} now" for name, (before, now) in changed.items()]
    ways_out = "Go back to the folder's settings, or keep both runs: add --run_name NAME, or use another --result_dir."
    return UsageError("\n".join([f"{folder} holds results that were made with other settings:", *lines, ways_out]))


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


def check_endpoint(manifest: Manifest, folder: Path, url: str, same_endpoint: bool) -> str | None:
    """Refuse another host. Returns a remark when only the port or the path differs."""
    if not manifest.endpoints or url in manifest.endpoints:
        return None
    if _host(url) not in map(_host, manifest.endpoints) and not same_endpoint:
        raise UsageError(
            f"{folder} holds replies from {manifest.endpoints[-1]}, but --url is {url}. Another host may be another "
            "vendor. Add --run_name NAME to keep the two apart, or --same_endpoint if the same deployment has moved."
        )
    return (
        f"Earlier replies came from {manifest.endpoints[-1]}; {url} (another host, "
        "port or path) is taken to be the same."
    )


def _host(url: str) -> str | None:
    host = urlsplit(url).hostname
    return "localhost" if host in LOOPBACK_HOSTS else host
