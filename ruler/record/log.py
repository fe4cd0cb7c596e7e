"""The record of truth: an append-only log of replies and scores, one JSON object per line, with no prompts in it."""

import json
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import orjson

from ruler.core.checks import as_record
from ruler.core.errors import RulerError
from ruler.core.records import Item, Reply, Score
from ruler.record.manifest import FORMAT

_SYNC_SECONDS = 1.0
# The fields of a reply that its score gives.
_OF_THE_SCORE = (
    "answer",
    "raw",
    "score",
    "distractors_in_raw",
    "truncated",
    "undercounted",
    "unscored",
    "grader",
    "reason",
)
# As --redo names it; a merge that replaces them; a fresh start, as the model turns out to reason; or new prompts.
Reason = Literal["all", "empty", "merge", "reasoning", "upgrade"]
Grades = dict[object, tuple[int, str]]  # each with the judge's reason, by `grade_key`


def grade_key(reply: Reply) -> object:
    """The judge, and all that it sees."""
    return reply.grader, str(reply.metadata.get("question")), tuple(reply.references), reply.answer.strip()


@dataclass(frozen=True)
class Withdrawal:
    """A row that takes the replies above it out of the scores, so that those samples are asked for again."""

    task: str
    withdrawn: list[int]
    reason: Reason
    begun: float  # Unix time. The rows of one redo share it
    questions: list[int] = field(default_factory=list)  # one for each index; if there are none, all are 0

    @classmethod
    def of(cls, task: str, items: Sequence[Item], reason: Reason, begun: float) -> "Withdrawal":
        questions = [item.question for item in items]
        return cls(task, [item.sample for item in items], reason, begun, questions if any(questions) else [])

    @property
    def items(self) -> list[Item]:
        return list(map(Item, self.withdrawn, self.questions or [0] * len(self.withdrawn)))


LogRow = Reply | Score | Withdrawal


@dataclass
class LogContent:
    replies: defaultdict[str, dict[Item, Reply]] = field(default_factory=lambda: defaultdict(dict))
    withdrawals: defaultdict[str, dict[Item, Withdrawal]] = field(default_factory=lambda: defaultdict(dict))
    former: list[Reply] = field(default_factory=list)  # paid for, and then withdrawn or asked for again
    grades: Grades = field(default_factory=dict)  # all that judges have given, also those that no longer count
    damaged_lines: list[int] = field(default_factory=list)
    torn_bytes: int = 0  # of a last line that a killed run did not finish

    def take(self, row: LogRow) -> None:
        """A later row for the same sample takes the place of an earlier one."""
        replies = self.replies[row.task]
        if isinstance(row, Score):
            if (reply := replies.get(row.item)) and reply.received == row.received:
                replies[row.item] = reply = reply.with_score(row)
                if reply.is_judged:
                    self.grades[grade_key(reply)] = round(reply.score), reply.reason or ""
            return
        if isinstance(row, Withdrawal):
            self.withdrawals[row.task].update(dict.fromkeys(row.items, row))
            self.former += [replies.pop(item) for item in row.items if item in replies]
            return
        if (earlier := replies.get(row.item)) and earlier.received != row.received:
            self.former.append(earlier)
        replies[row.item] = row

    @property
    def in_force(self) -> list[Reply]:
        # Copies, as other threads may be adding replies.
        return [reply for task in list(self.replies.values()) for reply in list(task.values())]

    @property
    def paid_for(self) -> list[Reply]:
        """Each once, although a merge may bring back one that was withdrawn."""
        if not self.former:
            return self.in_force
        return list({(each.task, each.item, each.received): each for each in self.former + self.in_force}.values())


def rows_of(reply: Reply) -> list[LogRow]:
    """Those that enter a reply in a log, with its score if it has one."""
    return [reply] if reply.unscored and not reply.awaits_judge else [reply, reply.as_score()]


def as_line(row: LogRow) -> bytes:
    fields = vars(row)
    if isinstance(row, Reply):
        fields = {name: value for name, value in fields.items() if name not in _OF_THE_SCORE}
        fields |= {"text": row.text, "distractors": row.distractors_in_text}
    return json_line({"kind": type(row).__name__.lower(), **fields})


def json_line(fields: Mapping[str, Any]) -> bytes:
    # ASCII only, so that no reply can break a line or reach a terminal through `cat`.
    return json.dumps({"format": FORMAT, **fields}, separators=(",", ":")).encode() + b"\n"


def lines_in(path: Path) -> Iterator[bytes]:
    if path.exists():
        with path.open("rb") as file:
            yield from file


def parse_log(lines: Iterable[bytes], path: Path) -> LogContent:
    content = LogContent()
    for number, line in enumerate(lines, start=1):
        try:
            fields = orjson.loads(line)
            if fields["format"] > FORMAT:
                raise RulerError(f"{path} has rows from a newer ruler. Upgrade ruler.")
            content.take(_as_row(fields, f"{path}, line {number},"))
        except (ValueError, TypeError, KeyError):
            if not line.endswith(b"\n"):
                content.torn_bytes = len(line)
            elif line.strip():
                content.damaged_lines.append(number)
    return content


def _as_row(fields: dict[str, Any], where: str) -> LogRow:
    if fields["kind"] == "reply":
        return as_record(Reply, fields | {"answer": fields["text"], "score": 0, "unscored": True}, where)
    shapes: dict[str, type[LogRow]] = {"score": Score, "withdrawal": Withdrawal}
    return as_record(shapes[fields["kind"]], fields, where)


class LogWriter:
    """Each row reaches the operating system before `append` returns, and the disk within about a second."""

    def __init__(self, path: Path, torn_bytes: int) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("a+b", buffering=0)
        self._lock = threading.Lock()
        self._synced = 0.0
        self._size = self._file.seek(0, os.SEEK_END) - torn_bytes
        self._file.truncate(self._size)
        self._file.seek(max(0, self._size - 1))
        if self._file.read(1) not in (b"", b"\n"):
            self._write(b"\n")

    def append(self, row: LogRow) -> None:
        line = as_line(row)
        with self._lock:
            self._write(line)
            if time.monotonic() - self._synced > _SYNC_SECONDS:
                os.fsync(self._file.fileno())
                self._synced = time.monotonic()

    def close(self) -> None:
        with self._lock:
            os.fsync(self._file.fileno())
            self._file.close()

    def _write(self, content: bytes) -> None:
        try:
            written = 0
            while written < len(content):
                written += self._file.write(content[written:])
        except OSError:
            self._file.truncate(self._size)  # on a full disk, half a row would spoil the next
            raise
        self._size += len(content)
