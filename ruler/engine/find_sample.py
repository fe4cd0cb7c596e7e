"""Finds one sample: its reply in the log, and its prompt on disk or by building it again."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ruler.core.checks import damaged
from ruler.core.errors import UsageError, suggestion
from ruler.core.progress import Progress
from ruler.core.records import Item, Reply, Sample
from ruler.core.settings import DECLARED, PROMPTS, Settings, settings_that_change
from ruler.plan.prompts import Prompts
from ruler.plan.source import Source
from ruler.record.finding import find_models
from ruler.record.manifest import Manifest
from ruler.record.nvidia.reading import DataFile
from ruler.record.reading import LengthResult, read_length
from ruler.record.task_files import check_same_prompt
from ruler.suites.catalog import family_named
from ruler.suites.family import Task
from ruler.suites.task_file import parse_args, scorer_of


@dataclass(frozen=True)
class Found:
    length: int
    sample: Sample
    reply: Reply | None
    rebuilt: bool


def find_sample(
    start: Path, name: str, item: Item, length: int | None, moved: dict[str, Any], progress: Progress
) -> Found:
    """`moved` gives today's place of files that the manifest names, such as the tokenizer."""
    found = [paths for lengths in find_models(start).values() for paths in lengths if length in (None, paths.length)]
    if len(found) != 1:
        choices = "".join(f"\n  {paths.root}" for paths in found)
        raise UsageError(
            f"{start} holds {len(found)} folders that match. Give one length's folder, or --max_seq_length.{choices}"
        )
    result = read_length(found[0])
    if name not in result.tasks:
        raise UsageError(f"{result.paths.root} has no task {name!r}. {suggestion(name, result.tasks)}")
    return SampleFinder(result, name, moved, progress).find(item)


class SampleFinder:
    """For one task at one length."""

    def __init__(self, result: LengthResult, name: str, moved: dict[str, Any], progress: Progress) -> None:
        self._result, self._name = result, name
        self._saved = DataFile(result.paths.data(name), chat=False)
        self._source = cache(lambda: _source(result.manifest, name, moved, progress))

    def find(self, item: Item) -> Found:
        result, name, paths = self._result, self._name, self._result.paths
        reply, ours = result.replies.get(name, {}).get(item), name in result.manifest.generated_here
        if item in self._saved and not result.manifest.shard:
            sample = self._saved.build(*item).sample
            if reply is None or reply.prompt_sha256 == sample.prompt.sha256 or not ours:
                return Found(paths.length, sample, reply, rebuilt=False)
        if reply is None or not ours:
            question = f"question {item.question} of " if item.question else ""
            raise UsageError(
                f"{paths.root} has no {question}sample {item.sample} of {name} to show. Indexes start at 0."
            )
        sample = self._source().build(*item).sample
        check_same_prompt(sample, reply, paths)
        return Found(paths.length, sample, reply, rebuilt=True)


def _source(manifest: Manifest, name: str, moved: dict[str, Any], progress: Progress) -> Source:
    entry = manifest.tasks[name]
    recorded = manifest.settings_of(entry.suite)
    # The model may name the tokenizer, and the extra body may hold options for the chat template.
    names = [key for key in (*settings_that_change(PROMPTS), "model", "extra_body") if recorded.get(key) is not None]
    moved = {**moved, "dataset_path": moved.get("dataset_path") or manifest.options.get("dataset_path")}
    values = {key: recorded[key]["path"] if DECLARED[key].by_content else recorded[key] for key in names}
    settings = Settings(**values | {key: value for key, value in moved.items() if value})
    try:
        family = family_named(entry.family or "", entry.category)
    except ValueError as error:
        raise UsageError(f"Install the package that has this task's family ({error})") from error
    try:
        parse_args(family.Args, entry.args)
    except ValueError as error:
        raise damaged(f"The manifest of length {manifest.length}", f"tasks.{name}.args: {error}") from error
    # An earlier release got other hashes from the same files. The prompt's own hash is checked all the same.
    args = {key: value for key, value in entry.args.items() if not (entry.outdated and key.endswith("_sha256"))}
    task = Task(name, entry.family or "", family, args, entry.category, scorer_of(family), entry.answer_tokens or 0, "")
    prompts = Prompts(settings, progress)
    if manifest.tokenizer and not moved.get("tokenizer_path"):
        prompts.choice = manifest.tokenizer
    return prompts.source(task, manifest.length, manifest.scale(name))
