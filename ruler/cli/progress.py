"""Progress on standard error: bars on a terminal, a plain line now and then in a log."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections import Counter
from datetime import timedelta
from typing import Any

import click

from ruler.core.files import printable
from ruler.core.lengths import short_length
from ruler.core.progress import NamedProgress, Progress

_LOG_SECONDS = 30


class ConsoleProgress(Progress):
    def __init__(self) -> None:
        # RULER_PLAIN is for wrappers that put a pseudo-terminal between us and a log.
        self._is_terminal = sys.stderr.isatty() and not os.environ.get("RULER_PLAIN")
        self._wants_bars = self._is_terminal and os.environ.get("TERM") != "dumb"
        self._bars: Any = None
        self._lock = threading.RLock()
        self._counts = _Counts(self, "")

    def __enter__(self) -> ConsoleProgress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bars:
            self._bars.stop()
            self._bars = None

    @property
    def bars(self) -> Any:
        with self._lock:
            self._bars = self._bars or (_start_bars() if self._wants_bars else None)
        return self._bars

    def note(self, message: str) -> None:
        with self._lock:
            if self._bars:
                self._bars.console.print(printable(message), markup=False, highlight=False, emoji=False, soft_wrap=True)
            else:
                print(printable(message), file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        self.note(f"warning: {message}")

    def plan(self, length: int, samples: int) -> None:
        self._counts.plan(length, samples)

    def tally(self, length: int, average: float, spent: float | None) -> None:
        self._counts.tally(length, average, spent)

    def advance(self, length: int) -> None:
        self._counts.advance(length)

    def restart(self) -> None:
        self._counts.restart()

    def confirm(self, question: str) -> bool:
        if not (self._is_terminal and sys.stdin and sys.stdin.isatty()) or os.environ.get("CI"):
            return False
        with contextlib.ExitStack() as paused, contextlib.suppress(click.Abort):
            if self._bars:
                self._bars.stop()
                paused.callback(self._bars.start)
            return click.confirm(printable(question), err=True)
        return False

    def named(self, name: str) -> Progress:
        return _Counts(self, name)


class _Counts(NamedProgress):
    """One model's rows."""

    def __init__(self, console: ConsoleProgress, name: str) -> None:
        super().__init__(console, name)
        self._console = console
        self._rows: dict[int, Any] = {}
        self._total: Counter[int] = Counter()
        self._done: Counter[int] = Counter()
        self._started: dict[int, float] = {}
        self._tallies: dict[int, str] = {}
        self._last_reply = self._last_line = time.monotonic()

    def plan(self, length: int, samples: int) -> None:
        if not self._done:
            self._last_reply = time.monotonic()
        self._total[length] += samples
        if bars := self._console.bars:
            if length not in self._rows:
                self._rows[length] = bars.add_task(printable(f"{self._name} {short_length(length)}"), pace="")
            bars.update(self._rows[length], total=self._total[length])

    def restart(self) -> None:
        for counts in (self._total, self._done, self._started):
            counts.clear()

    def tally(self, length: int, average: float, spent: float | None) -> None:
        self._tallies[length] = f", avg {average:.1f}" + ("" if spent is None else f", ${spent:,.2f} spent")

    def advance(self, length: int) -> None:
        now = time.monotonic()
        started = self._started.setdefault(length, self._last_reply)  # a length's clock starts when its turn comes
        self._last_reply = now
        self._done[length] += 1
        done, total = self._done[length], self._total[length]
        rate = done / max(now - started, 1e-6)
        speed = f"{rate:,.1f}/s" if rate >= 1 else f"{60 * rate:.1f}/min"
        pace = f"{speed}, {timedelta(seconds=round(max(0, total - done) / rate))} left{self._tallies.get(length, '')}"
        if bars := self._console.bars:
            bars.update(self._rows[length], completed=done, pace=pace)
        elif now - self._last_line >= _LOG_SECONDS:
            self._last_line = now
            self._console.note(f"{self._prefix}Length {length}: {done:,} of {total:,} samples, {pace}")


def _start_bars() -> Any:
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description:>8}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[pace]}"),
        console=Console(stderr=True),
        refresh_per_second=4,
        redirect_stdout=False,
    )
    bars.start()
    return bars
