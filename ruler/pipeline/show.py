"""Finds one sample: its reply in the log, and its prompt on disk or by building it again."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ruler.errors import UsageError, suggestion
from ruler.pipeline.prompts import Prompts
from ruler.records import Progress, Reply, Sample, Task
from ruler.results.exports import check_same_prompt
from ruler.results.foreign import DataFile
from ruler.results.layout import find_models
from ruler.results.manifest import Manifest
from ruler.results.reading import read_length
from ruler.settings import Settings
from ruler.tasks.catalog import family_named

_PROMPT_SETTINGS = (
    "model", "mode", "answer_prefix", "chat_template", "chat_template_file", "random_seed", "tokenizer_type",
    "tokenizer_path", "margin", "wording", "haystack", "extra_body",
)  # fmt: skip


@dataclass(frozen=True)
class Shown:
    length: int
    sample: Sample
    reply: Reply | None
    rebuilt: bool


def show(start: Path, name: str, index: int, length: int | None, moved: dict[str, Any], progress: Progress) -> Shown:
    """`moved` gives today's place of files that the manifest names, such as the tokenizer."""
    found = [paths for lengths in find_models(start).values() for paths in lengths if length in (None, paths.length)]
    if len(found) != 1:
        choices = "".join(f"\n  {paths.root}" for paths in found)
        raise UsageError(
            f"{start} holds {len(found)} folders that match. Give one length's folder, or --max_seq_length.{choices}"
        )
    paths, result = found[0], read_length(found[0])
    if name not in result.tasks:
        raise UsageError(f"{paths.root} has no task {name!r}. {suggestion(name, result.tasks)}")
    reply = result.replies.get(name, {}).get(index)
    saved = DataFile(paths.data(name), chat=False)
    if index < len(saved) and not result.manifest.shard:
        sample = saved.sample(index)
        if reply is None or reply.prompt_sha256 == sample.prompt.sha256 or result.tasks[name].entry.made_elsewhere:
            return Shown(paths.length, sample, reply, rebuilt=False)
    if reply is None or result.tasks[name].entry.made_elsewhere:
        raise UsageError(f"{paths.root} has no sample {index} of {name} to show. Indexes start at 0.")
    sample = _rebuild(result.manifest, name, index, moved, progress)
    check_same_prompt(sample, reply, paths)
    return Shown(paths.length, sample, reply, rebuilt=True)


def _rebuild(manifest: Manifest, name: str, index: int, moved: dict[str, Any], progress: Progress) -> Sample:
    recorded = {key: manifest.settings[key] for key in _PROMPT_SETTINGS if key in manifest.settings}
    values: dict[str, Any] = {
        key: value["path"] if key != "extra_body" and isinstance(value, dict) else value
        for key, value in recorded.items()
    }
    settings = replace(Settings(**values), **{key: value for key, value in moved.items() if value})
    entry = manifest.tasks[name]
    try:
        family_named(entry.family or "")
    except ValueError as error:
        raise UsageError(f"Install the package that has this task's family ({error})") from error
    task = Task(
        name,
        entry.family or "",
        entry.args,
        entry.category,
        entry.metric,
        entry.answer_tokens or 0,
        entry.version or "",
    )
    return Prompts(settings, progress).source(task, manifest.length, entry).sample(index)
