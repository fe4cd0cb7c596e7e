"""Holds requests back: for --rpm and --tpm, and for the whole pool after a 429."""

import contextlib
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from ruler.ask.backend import Stopped
from ruler.core import clock

_MINUTE = 60.0
_DEFAULT_PAUSE = 1.0


@dataclass
class Account:
    """What a rate limit remembers. Jobs that follow each other on one account share it."""

    paused_until: float = 0.0
    next_request: float = 0.0
    spent: deque[tuple[float, int]] = field(default_factory=deque)  # tokens, with the time of their request


class Pacer:
    def __init__(
        self, threads: int, rpm: float | None, tpm: float | None, stopping: threading.Event, account: Account
    ) -> None:
        self._threads, self._rpm, self._tpm, self._stopping = threads, rpm, tpm, stopping
        self._changed = threading.Condition()
        self._allowed = float(threads)  # halved by a 429, and won back by successes
        self._active = 0
        self._account = account

    @contextlib.contextmanager
    def turn(self, tokens: int) -> Iterator[None]:
        while (delay := self._try_to_start(tokens)) > 0:
            clock.sleep(delay, self._stopping)
        try:
            yield
        finally:
            with self._changed:
                self._active -= 1
                self._changed.notify(2)

    def throttled(self, wait: float | None) -> None:
        with self._changed:
            now = clock.now()
            if now >= self._account.paused_until:  # one burst of 429s is one signal
                self._allowed = max(1.0, self._allowed / 2)
            self._account.paused_until = max(
                self._account.paused_until, now + (_DEFAULT_PAUSE if wait is None else wait)
            )

    def succeeded(self) -> None:
        with self._changed:
            self._allowed = min(self._threads, self._allowed + 0.5)

    def _try_to_start(self, tokens: int) -> float:
        """Take a place and return 0, or return how long to wait."""
        with self._changed:
            while self._active >= int(self._allowed) and not self._stopping.is_set():
                self._changed.wait(0.5)
            if self._stopping.is_set():
                raise Stopped
            now = clock.now()
            while self._account.spent and self._account.spent[0][0] + _MINUTE <= now:
                self._account.spent.popleft()
            start = max(self._account.paused_until, self._account.next_request)
            if (
                self._tpm
                and self._account.spent
                and sum(spent for _, spent in self._account.spent) + tokens > self._tpm
            ):
                start = max(start, self._account.spent[0][0] + _MINUTE)
            if start > now:
                return start - now
            self._active += 1
            if self._rpm:
                self._account.next_request = now + _MINUTE / self._rpm
            if self._tpm:
                self._account.spent.append((now, tokens))
            return 0
