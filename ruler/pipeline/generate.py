"""Writes the data files only."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ruler.pipeline.prompts import CALIBRATED
from ruler.pipeline.session import connect
from ruler.pipeline.workspace import Workspace
from ruler.records import Progress
from ruler.results import exports
from ruler.results.exports import EncodedSample
from ruler.results.folder import LengthFolder, writing_to
from ruler.results.manifest import add_once
from ruler.settings import Settings


def generate(settings: Settings, progress: Progress) -> Path:
    """Returns the model's folder."""
    with Workspace(settings, progress, asks_model=False) as workspace:
        folders = [workspace.open(length) for length in settings.lengths]
        counts = {name: workspace.samples_of(task) for name, task in workspace.tasks.items()}
        workspace.check_storage(sum(settings.lengths) * sum(counts.values()), 0)
        workspace.load_tokenizer()
        if settings.tokenizer_type in CALIBRATED:
            connect(workspace)
        workspace.prompts.check_fit(settings.lengths[0], folders[0].manifest.tasks)
        for folder in folders:
            _write_length(workspace, folder, counts)
        return workspace.folder


def _write_length(workspace: Workspace, folder: LengthFolder, counts: dict[str, int]) -> None:
    manifest, length = folder.manifest, folder.manifest.length
    entries = {name: manifest.tasks[name] for name in counts}
    if kept := [name for name, entry in entries.items() if entry.made_elsewhere]:
        workspace.progress.note(f"At {length}, another harness's data is kept for {', '.join(kept)}.")
    # Never fewer samples than have replies.
    indexes = {
        name: manifest.indexes(max(counts[name], entry.finished)) for name, entry in entries.items() if name not in kept
    }
    workspace.progress.plan(length, sum(map(len, indexes.values())))
    workspace.prompts.describe_in(manifest)

    def samples(name: str) -> Iterator[EncodedSample]:
        source = workspace.samples(name, length)
        entries[name].generated = counts[name]
        folder.save()  # first, so that the file is never taken for another harness's
        for index in indexes[name]:
            yield EncodedSample.of(source.sample(index))
            workspace.progress.advance(length)

    for name in indexes:
        with writing_to(folder.paths.root):
            exports.write_data(folder.paths, name, samples(name))
        workspace.prompts.release(name, length)
    add_once(manifest.remarks, workspace.prompts.materials.remarks.get(length, []))
    folder.save()
