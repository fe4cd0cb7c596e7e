"""Writes the files of NVIDIA's layout, which existing scripts read."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

from ruler.errors import RulerError
from ruler.files import replacing, write_whole
from ruler.long_text import one_line_json
from ruler.records import Reply, Sample
from ruler.results.layout import LengthPaths
from ruler.results.reading import TaskResult
from ruler.tasks.metrics import cleaned

_Encoded = list[bytes | memoryview]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class EncodedSample(NamedTuple):
    """What the files hold of a sample."""

    number: int
    input_json: bytes
    rest: dict[str, Any]

    @classmethod
    def of(cls, sample: Sample) -> EncodedSample:
        rest = {
            "answer_prefix": sample.prompt.answer_prefix,
            "outputs": sample.references,
            "length": sample.length,
            "depths": sample.depths,
        }
        return cls(sample.index, sample.prompt.input.as_json(), rest)


def as_csv(rows: Sequence[Sequence[Any]], header: Sequence[Any]) -> str:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    import pandas

    cells = [
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell for cell in row]
        for row in rows
    ]
    return str(pandas.DataFrame(cells, columns=header, dtype=object).to_csv(index=False, lineterminator="\n"))


def write_scores(paths: LengthPaths, tasks: Mapping[str, TaskResult]) -> None:
    """summary.csv, per_sample_scores.json and submission.csv, over every finished task."""
    scored = [task for task in tasks.values() if task.score is not None]
    if not scored:
        for stale in (paths.summary, paths.per_sample_scores, paths.submission):
            stale.unlink(missing_ok=True)
        return
    rows: list[list[Any]] = [
        ["Tasks", *(task.name for task in scored)],
        ["Score", *(task.score for task in scored)],
        ["Nulls", *("" if task.nulls is None else f"{task.nulls}/{task.samples}" for task in scored)],
    ]
    submission = [(task.name, reply.index, cleaned(reply.answer)) for task in scored for reply in task.replies]
    write_whole(paths.per_sample_scores, _per_sample_scores(tasks))
    write_whole(paths.submission, as_csv(submission, ["Task", "ID", "Prediction"]))
    write_whole(paths.summary, as_csv(rows, range(len(scored) + 1)))
    # NVIDIA's NeMo parser refuses a folder in which two files match summary*.csv.
    for single in paths.pred.glob("summary-*.csv"):
        single.replace(single.with_name(f"imported-{single.name}"))


def scores_are_current(paths: LengthPaths, tasks: Mapping[str, TaskResult]) -> bool:
    """summary.csv is written last, so if it is the newest file, the others are whole."""
    inputs = paths.log, paths.submission, paths.per_sample_scores
    if not all(path.exists() for path in (*inputs, paths.summary)):
        return False
    is_newest = all(path.stat().st_mtime_ns <= paths.summary.stat().st_mtime_ns for path in inputs)
    return is_newest and paths.per_sample_scores.read_text() == _per_sample_scores(tasks)


def _per_sample_scores(tasks: Mapping[str, TaskResult]) -> str:
    return json.dumps({name: [score * 100 for score in task.scores] for name, task in tasks.items() if task.scores})


def keep_their_summary(paths: LengthPaths) -> None:
    """Ours leaves out what another harness scored half done, so a copy of theirs stays."""
    kept = paths.summary.with_name("imported-summary.csv")
    if paths.summary.exists() and not kept.exists():
        write_whole(kept, paths.summary.read_bytes())


def write_data(paths: LengthPaths, task: str, samples: Iterable[EncodedSample]) -> None:
    with replacing(paths.data(task)) as file:
        for sample in samples:
            _write_data_row(file, sample)


def write_predictions(
    paths: LengthPaths, task: str, replies: Iterable[tuple[Reply, EncodedSample | None]], with_data: bool
) -> None:
    """A task's predictions, and its data file beside them. With no sample, a row has only the prompt's hash."""
    with contextlib.ExitStack() as files:
        predictions = files.enter_context(replacing(paths.predictions(task)))
        data = files.enter_context(replacing(paths.data(task))) if with_data else None
        for reply, sample in replies:
            if sample and data:
                _write_data_row(data, sample)
            # The input and the answer prefix as one string: the quotes between them are left out.
            text: _Encoded = (
                [memoryview(sample.input_json)[:-1], one_line_json(sample.rest["answer_prefix"])[1:]]
                if sample
                else [b'""']
            )
            rest = {
                "outputs": reply.references,
                "others": {},
                "truncation": -1,
                "length": reply.length,
                "prompt_sha256": reply.prompt_sha256,
            }
            _write_row(predictions, {"index": reply.index, "pred": reply.answer}, text, rest)


def check_same_prompt(sample: Sample, reply: Reply, paths: LengthPaths) -> None:
    if sample.prompt.sha256 != reply.prompt_sha256:
        raise RulerError(
            f"Sample {reply.index} of {reply.task} in {paths.root} was answered for another prompt than is built here. "
            "Its score stands. To rebuild its prompt, use the ruler version, "
            "tokenizer and files that the manifest names."
        )


def _write_data_row(file: BinaryIO, sample: EncodedSample) -> None:
    _write_row(file, {"index": sample.number}, [sample.input_json], sample.rest)


def _write_row(file: BinaryIO, before: dict[str, Any], text: _Encoded, after: dict[str, Any]) -> None:
    """One JSON object, with `input` between the other fields. It is written in parts, which spares a copy of it."""
    file.writelines([one_line_json(before)[:-1], b',"input":', *text, b",", one_line_json(after)[1:], b"\n"])
