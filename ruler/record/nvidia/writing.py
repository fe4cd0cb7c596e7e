"""Writes the files of NVIDIA's layout, which existing scripts read."""

import contextlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ruler.core.files import replacing, write_whole
from ruler.core.long_text import to_json
from ruler.core.records import Reply, Sample
from ruler.record.layout import LengthPaths
from ruler.record.reading import TaskResult
from ruler.suites.scoring import cleaned

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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


def write_data(paths: LengthPaths, task: str, samples: Iterable[Sample]) -> None:
    with replacing(paths.data(task)) as file:
        for sample in samples:
            file.write(_data_row(sample))


def write_predictions(
    paths: LengthPaths, task: str, replies: Iterable[tuple[Reply, Sample | None]], with_data: bool
) -> None:
    """A task's predictions, and its data file beside them. With no sample, a row has only the prompt's hash."""
    with contextlib.ExitStack() as files:
        predictions = files.enter_context(replacing(paths.predictions(task)))
        data = files.enter_context(replacing(paths.data(task))) if with_data else None
        for reply, sample in replies:
            if sample and data:
                data.write(_data_row(sample))
            row = _row(
                index=reply.index,
                pred=reply.answer,
                input=sample.prompt.text if sample else "",
                outputs=reply.references,
                others={},
                truncation=-1,
                length=reply.length,
                prompt_sha256=reply.prompt_sha256,
            )
            predictions.write(row)


def _data_row(sample: Sample) -> bytes:
    prompt = sample.prompt
    return _row(
        index=sample.index,
        input=prompt.input,
        answer_prefix=prompt.answer_prefix,
        outputs=sample.references,
        length=sample.length,
        depths=sample.depths,
        **({"turns": [list(turn) for turn in prompt.turns]} if prompt.is_conversation else {}),
        **({"metadata": sample.metadata} if sample.metadata else {}),
    )


def _row(**fields: Any) -> bytes:
    return to_json(fields, as_line=True)
