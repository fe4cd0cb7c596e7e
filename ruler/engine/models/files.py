"""A model whose requests leave in one file, and whose replies come back in others."""

import hashlib
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from ruler.ask.backend import Fault
from ruler.ask.http.batch_rows import RowId
from ruler.ask.http.endpoint import Endpoint
from ruler.ask.http.transport import parse_json
from ruler.core.errors import UsageError
from ruler.core.files import MEGABYTE, open_text, output_file, without_marks
from ruler.core.records import SampleKey
from ruler.engine.job import Job
from ruler.engine.models.rows import RowModel
from ruler.engine.pipeline import Pipeline

NO_ADDRESS = "http://localhost/v1"  # gives rows their route. Nothing is sent to it
_LARGEST_FILE = 16_384 * MEGABYTE


class _FileModel(RowModel):
    def __init__(self, job: Job, pipeline: Pipeline) -> None:
        endpoint = Endpoint(replace(job.plan.settings, url=NO_ADDRESS))
        endpoint.resets_penalties = job.target.resets_penalties
        super().__init__(job, pipeline, endpoint)


class ExportFile(_FileModel):
    """It takes all its requests at once, and never answers."""

    def __init__(self, output: Path, kept: str, written: list[SampleKey], job: Job, pipeline: Pipeline) -> None:
        """`kept` is the settings, with which `import` builds the same prompts. `written` gets each request."""
        super().__init__(job, pipeline)
        self._output, self._kept, self._written = output, kept, written

    def submit(self, keys: Sequence[SampleKey]) -> None:
        job, redoes = self.job, bool(self.job.plan.redone)
        # After a redo, the withdrawn replies must not be imported again.
        name = uuid.uuid4().hex[:8] if redoes else hashlib.sha256(self._kept.encode()).hexdigest()[:8]
        job.store.save_export(name, self._kept, replaces_others=redoes)
        with output_file(self._output) as file:
            for (length, task), own in groupby(keys, lambda key: key[:2]):
                self.pipeline.calibrator.calibrate(length, task)
                for item in job.samples.source(task, length).in_cache_order(key.item for key in own):
                    key = SampleKey(length, task, *item)
                    file.write(self.codec.encode(name, key, self.pipeline.request(key)) + b"\n")
                    job.progress.advance(length)
                    self._written.append(key)
                job.prompts.release(task, length)
        job.store.commit_redo()


class ImportFiles(_FileModel):
    """It answers those requests that the files have a result for."""

    def __init__(self, files: Sequence[Path], job: Job, pipeline: Pipeline) -> None:
        super().__init__(job, pipeline)
        self._rows: Iterator[tuple[RowId, dict[str, Any]]] | None = result_rows(files)
        self._due: set[SampleKey] = set()
        self._faults: dict[SampleKey, Fault] = {}

    def submit(self, keys: Sequence[SampleKey]) -> None:
        self._due.update(keys)

    @property
    def is_busy(self) -> bool:
        return self._rows is not None

    def poll(self) -> list[SampleKey]:
        if self._rows and (found := next(self._rows, None)):
            key = found[0].key(self.job.plan.tasks)
            if (
                key
                and key in self._due
                and self.job.samples.is_due(key)
                and (fault := self.take_row(key, found[1], ()))
            ):
                self._faults[key] = fault
        else:
            self._rows = None
            for key, fault in self._faults.items():
                if self.job.samples.is_due(key):
                    self.failed(key, fault)
        return self.answered()


def result_rows(files: Sequence[Path]) -> Iterator[tuple[RowId, dict[str, Any]]]:
    for path in files:
        with open_text(path, _LARGEST_FILE) as file:
            for number, line in enumerate(file, 1):
                if not (text := without_marks(line).strip(" \t\n\x1a")):
                    continue
                if not isinstance(row := parse_json(text), dict):
                    raise UsageError(
                        f"{path}, line {number}, is not a JSON object. If it is cut off, delete that line."
                    )
                if not (row_id := RowId.in_row(row)):
                    raise UsageError(f"{path}, line {number}: its custom_id is not one that `ruler export` wrote.")
                if row.keys().isdisjoint(("response", "error")):
                    raise UsageError(f"{path} holds requests. Give the file with their results.")
                yield row_id, row
