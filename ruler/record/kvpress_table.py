"""Samples as the data set that kvpress's evaluation loads, in Parquet or JSON lines."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from ruler.core.errors import UsageError
from ruler.core.files import output_file
from ruler.core.records import Sample
from ruler.text.row_store import library

Row = dict[str, Any]
_TEXTS = ("context", "question", "answer_prefix")
_GROUP_CHARACTERS = 2**25  # of contexts, which are held until their row group is written


def check_path(path: Path) -> None:
    if path.suffix.lower() not in (".parquet", ".jsonl"):
        raise UsageError(f"--output must end in .parquet or .jsonl, and {path.name} does not.")
    if path.suffix.lower() == ".parquet":
        library("pyarrow", path)


def row_of(task: str, sample: Sample, reply_limit: int) -> Row:
    if sample.prompt.tools:
        raise UsageError(f"The prompts of {task} have tools, and kvpress's columns cannot hold them. Drop --output.")
    if not (split := sample.prompt.split):
        raise UsageError(f"The prompts of {task} do not split into a context and a question. Drop --output.")
    texts = dict(zip(_TEXTS, map(str, split), strict=True))
    return {**texts, "answer": list(sample.references), "task": task, "max_new_tokens": reply_limit}


def write_table(path: Path, rows: Iterable[Row]) -> None:
    with output_file(path) as file:
        if path.suffix.lower() == ".jsonl":
            file.writelines(f"{json.dumps(row)}\n".encode() for row in rows)
        else:
            _write_parquet(file, rows, path)


def _write_parquet(file: BinaryIO, rows: Iterable[Row], path: Path) -> None:
    arrow, parquet = library("pyarrow", path), library("pyarrow.parquet", path)
    types = dict.fromkeys(_TEXTS, arrow.string())
    types |= {"answer": arrow.list_(arrow.string()), "task": arrow.string(), "max_new_tokens": arrow.int64()}
    with parquet.ParquetWriter(file, arrow.schema(types)) as writer:
        for group in _groups(rows):
            writer.write_table(arrow.Table.from_pylist(group, writer.schema))


def _groups(rows: Iterable[Row]) -> Iterator[list[Row]]:
    group, size = [], 0
    for row in rows:
        group.append(row)
        size += len(row["context"])
        if size > _GROUP_CHARACTERS:
            yield group
            group, size = [], 0
    if group:
        yield group
