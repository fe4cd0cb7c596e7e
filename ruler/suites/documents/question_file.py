"""Reads the rows of a question sheet from CSV, Excel, JSON or YAML."""

import csv
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import yaml

from ruler.core.errors import UsageError
from ruler.core.files import MEGABYTE, read_text
from ruler.suites.documents.columns import Cells, Row, choose_columns, flattened, named, no_columns, row_of
from ruler.suites.documents.conversion import MISSING_EXTRA, has_converter
from ruler.suites.documents.workbook import sheets_of
from ruler.text.own_material import json_rows

MOST_QUESTIONS, MOST_BYTES = 10_000, 64 * MEGABYTE
_TITLE_ROWS = 20  # that may stand above the header

Table = Iterator[tuple[str, Cells]]  # each row with its place in the file
Given = Mapping[str, str]  # the columns that the user named, by kind


def read_question_file(path: Path, given: Mapping[str, str] = {}) -> tuple[list[Row], dict[str, str]]:
    """The rows, and the columns that they were taken from."""
    if not path.is_file():
        raise UsageError(f"--questions: there is no file {path}.")
    if path.stat().st_size > MOST_BYTES:
        raise UsageError(f"{path} is past the limit of {MOST_BYTES // MEGABYTE} MB. Use fewer questions.")
    rows: list[Row] = []
    used: dict[str, str] = {}
    for table in _tables(path, given):
        filled = ((where, flattened(cells)) for where, cells in table if any(cells.values()))
        listed = list(islice(filled, MOST_QUESTIONS + 1))
        if len(rows) + len(listed) > MOST_QUESTIONS:
            raise UsageError(f"{path} is past the limit of {MOST_QUESTIONS:,} questions. Use a sample of them.")
        if listed:
            columns = choose_columns([cells for _, cells in listed], given, str(path))
            rows += [row for each in listed if (row := row_of(*each, columns)).question or row.answers]
            used = columns | used
    if not rows:
        raise UsageError(f"{path} has no questions. Write one in each row, with its answer.")
    return rows, used


def _tables(path: Path, given: Given) -> list[Table]:
    match path.suffix.lower():
        case ".xlsx":
            return _from_excel(path, given)
        case ".json" | ".jsonl" | ".ndjson":
            return [_from_json(path, given)]
        case ".yaml" | ".yml":
            return [_from_yaml(path, given)]
    return [_from_csv(path, given)]


def _from_json(path: Path, given: Given) -> Table:
    try:
        whole = json.loads(read_text(path, MOST_BYTES), strict=False)
    except json.JSONDecodeError as error:
        if path.suffix.lower() == ".json" and error.doc.strip() and error.msg != "Extra data":  # else it has lines
            raise UsageError(f"{path}, line {error.lineno}: not valid JSON. {error.msg}.") from error
        whole = None
    except (ValueError, RecursionError):
        whole = None
    if isinstance(whole, dict):
        return _numbered(path, _listed_in(whole, given))
    return (_checked(path, where.rpartition(", ")[2], row) for where, row in json_rows(path))


def _from_yaml(path: Path, given: Given) -> Table:
    try:  # with no types, as YAML would take No for false and 02134 for an octal number
        whole = yaml.load(read_text(path, MOST_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{path} is not valid YAML: {' '.join(str(error).split()):.200}") from error
    return _numbered(
        path, _listed_in(whole, given) if isinstance(whole, dict) else whole if isinstance(whole, list) else []
    )


def _listed_in(whole: dict[str, Any], given: Given) -> list[Any]:
    """An object may hold a list of rows, or a list for each column, or be the only row."""
    lists = {name: value for name, value in whole.items() if isinstance(value, list)}
    for rows in lists.values():
        if rows and isinstance(rows[0], dict) and named("question", flattened(rows[0]), given):
            return rows
    if named("question", lists, given):
        return [dict(zip(lists, row, strict=True)) for row in zip_longest(*lists.values())]
    return [whole]


def _numbered(path: Path, rows: Sequence[Any]) -> Table:
    return (_checked(path, f"item {number}", row) for number, row in enumerate(rows, start=1))


def _checked(path: Path, where: str, row: Any) -> tuple[str, Cells]:
    if not isinstance(row, dict):
        raise UsageError(f"{path}, {where}: each question must be an object with a question and an answer.")
    return where, row


def _from_csv(path: Path, given: Given) -> Table:
    text = read_text(path, MOST_BYTES)
    csv.field_size_limit(max(MOST_BYTES, csv.field_size_limit()))
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=delimiter != "\t")
        header = None
        try:
            header = next((row for row in islice(reader, _TITLE_ROWS) if _is_header(row, given)), None)
            if header:
                yield from (
                    _under(header, cells, path, f"line {reader.line_num}") for cells in reader if cells != header
                )
                return
        except csv.Error as error:
            if header:
                raise UsageError(
                    f"{path}, line {reader.line_num}: a quotation mark is out of place. Inside quotes, write it twice."
                ) from error
    raise no_columns(str(path), text.strip().partition("\n")[:1])


def _from_excel(path: Path, given: Given) -> list[Table]:
    """Every tab that has questions."""
    if not has_converter():
        raise UsageError(f"{path} {MISSING_EXTRA}. Or save it as CSV.")
    try:
        tabs = list(sheets_of(io.BytesIO(path.read_bytes()), 2 * MOST_QUESTIONS, with_hidden_cells=True))
    except Exception as error:  # the reader fails in many ways
        raise UsageError(f"{path} is damaged or protected by a password. Save it again, or as CSV.") from error
    tables = []
    for name, rows in tabs:
        if (place := next((n for n, row in enumerate(rows[:_TITLE_ROWS]) if _is_header(row, given)), None)) is not None:
            header, tab = rows[place], f"{name}, " if len(tabs) > 1 else ""
            below = enumerate(rows[place + 1 :], start=place + 2)
            tables.append(
                iter([_under(header, row[: len(header)], path, f"{tab}row {n}") for n, row in below if row != header])
            )
    if not tables:
        raise no_columns(str(path), (cell for _, rows in tabs for row in rows[:3] for cell in row if cell))
    return tables


def _is_header(cells: Sequence[str], given: Given) -> bool:
    """With a column that the user has misspelt, the other is enough to find the header, and to say what it has."""
    names = flattened(dict.fromkeys(cells, ""))
    if {"inputs", "outputs"} <= names.keys():
        return True
    found = [bool(named(kind, names, given) or named(kind, names)) for kind in ("question", "answer")]
    return all(found) or (bool(given) and any(found) and sum(map(bool, cells)) > 1)


def _under(header: Sequence[str], cells: Sequence[str], path: Path, where: str) -> tuple[str, Cells]:
    if any(cell.strip() for cell in cells[len(header) :]):
        raise UsageError(f"{path}, {where}: there are more cells than columns. Put quotes around a text with a comma.")
    names = [f"{name} {place + 1}" if name in header[:place] else name for place, name in enumerate(header)]
    return where, dict(zip_longest(names, cells[: len(header)], fillvalue=""))
