"""expenses.ndjson: what a length may have cost beside the replies in its log."""

import contextlib
import json
from collections.abc import Iterable, Sequence

from ruler.core.checks import as_record
from ruler.core.records import Expense, Reply
from ruler.record.layout import LengthPaths


def read_expenses(paths: LengthPaths) -> list[Expense]:
    found = []
    for line in paths.expenses.read_bytes().splitlines() if paths.expenses.exists() else ():
        with contextlib.suppress(json.JSONDecodeError, UnicodeDecodeError):  # a kill may have torn it
            found.append(as_record(Expense, json.loads(line), paths.expenses))
    return found


def append_expenses(paths: LengthPaths, expenses: Iterable[Expense]) -> None:
    if lines := [json.dumps(vars(expense), separators=(",", ":")) for expense in expenses]:
        with paths.expenses.open("a+b", buffering=0) as file:
            file.seek(max(0, file.tell() - 1))
            file.write(("\n" * (file.read(1) not in (b"", b"\n")) + "\n".join(lines) + "\n").encode())


def billed(replies: Sequence[Reply], expenses: Sequence[Expense]) -> list[Reply | Expense]:
    """Each request once. An empty reply is first an expense, and may then be accepted as the model's own."""
    ours = [reply for reply in replies if reply.received]
    logged = {(reply.task, reply.index, reply.received) for reply in ours} if expenses else set()
    return [*ours, *(each for each in expenses if each.is_lost or (each.task, each.index, each.received) not in logged)]
