"""expenses.ndjson: what a length may have cost beside the replies in its log."""

import json
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from ruler.core.checks import as_record
from ruler.core.files import replacing
from ruler.core.records import Expense, Reply
from ruler.record.layout import LengthPaths


def read_expenses(paths: LengthPaths) -> list[Expense]:
    return _read(paths.expenses)


def note_in_flight(paths: LengthPaths, expense: Expense) -> None:
    """The note stays until the next `reset_in_flight`, but any later record of its request outdates it."""
    with paths.in_flight.open("ab", buffering=0) as file:
        file.write(json.dumps(vars(expense)).encode() + b"\n")


def reset_in_flight(paths: LengthPaths, expenses: Sequence[Expense]) -> None:
    if expenses:
        with replacing(paths.in_flight) as file:
            file.write("".join(json.dumps(vars(expense)) + "\n" for expense in expenses).encode())
    else:
        paths.in_flight.unlink(missing_ok=True)


def read_in_flight(paths: LengthPaths) -> list[Expense]:
    return _read(paths.in_flight)


def left_in_flight(paths: LengthPaths, replies: Sequence[Reply]) -> list[Expense]:
    """The requests that a killed job had sent, and whose replies it did not record."""
    noted = read_in_flight(paths)
    ended: list[Reply | Expense] = [*replies, *read_expenses(paths)] if noted else []
    latest = {(each.task, each.item): each.received or 0 for each in sorted(ended, key=lambda each: each.received or 0)}
    return [each for each in noted if latest.get((each.task, each.item), 0) < each.received]


def expenses_in(lines: Iterable[bytes], path: Path) -> list[Expense]:
    return list(filter(None, (_expense_in(line, path) for line in lines)))


@lru_cache(maxsize=4096)  # what is in flight is read before every request
def _expense_in(line: bytes, path: Path) -> Expense | None:
    try:
        return as_record(Expense, json.loads(line), path)
    except (json.JSONDecodeError, UnicodeDecodeError):  # a kill may have torn it
        return None


def _read(path: Path) -> list[Expense]:
    try:
        return expenses_in(path.read_bytes().splitlines(), path)
    except FileNotFoundError:
        return []


def append_expenses(paths: LengthPaths, expenses: Iterable[Expense]) -> None:
    if lines := [json.dumps(vars(expense), separators=(",", ":")) for expense in expenses]:
        with paths.expenses.open("a+b", buffering=0) as file:
            file.seek(max(0, file.tell() - 1))
            file.write(("\n" * (file.read(1) not in (b"", b"\n")) + "\n".join(lines) + "\n").encode())


def billed(replies: Sequence[Reply], expenses: Sequence[Expense]) -> list[Reply | Expense]:
    """Each request once. An empty reply is first an expense, and may then be accepted as the model's own."""
    ours = [reply for reply in replies if reply.received]
    logged = {(reply.task, reply.item, reply.received) for reply in ours} if expenses else set()
    return [*ours, *(each for each in expenses if each.is_lost or (each.task, each.item, each.received) not in logged)]
