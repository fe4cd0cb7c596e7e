"""One deadline for a whole HTTP exchange. A socket's own time-out starts anew with every byte that arrives."""

import contextlib
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

_TICK = 0.1
_this_thread = threading.local()


@dataclass(eq=False)
class Deadline:
    at: float
    has_passed: bool = False
    connection: Any = None
    socket: Any = None  # kept apart, as a connection lets go of it when the reply is its last


class Watchdog:
    """Shuts down the socket of an exchange that is late, which wakes the thread that waits on it."""

    def __init__(self) -> None:
        self._deadlines: set[Deadline] = set()
        self._lock = threading.Lock()
        self._is_watching = False

    @contextlib.contextmanager
    def deadline(self, seconds: float) -> Iterator[Deadline]:
        deadline = _this_thread.deadline = Deadline(time.monotonic() + seconds)
        with self._lock:
            self._deadlines.add(deadline)
            if not self._is_watching:
                self._is_watching = True
                threading.Thread(target=self._watch, daemon=True).start()
        try:
            yield deadline
        finally:
            with self._lock:
                self._deadlines.remove(deadline)

    def _watch(self) -> None:
        while self._is_watching:
            time.sleep(_TICK)
            with self._lock:
                if not self._deadlines:
                    self._is_watching = False
                    return
                for late in (each for each in self._deadlines if each.at < time.monotonic()):
                    late.has_passed = True
                    if waiting := late.socket or getattr(late.connection, "sock", None):
                        with contextlib.suppress(OSError):  # it has just been closed
                            socket.socket.shutdown(getattr(waiting, "socket", waiting), socket.SHUT_RDWR)


class _Watched:
    """Makes a connection known to the deadline of the thread that uses it."""

    sock: Any

    def connect(self) -> None:
        _this_thread.deadline.connection = self
        super().connect()  # type: ignore[misc]

    def request(self, *args: Any, **kwargs: Any) -> None:
        _this_thread.deadline.connection = self
        super().request(*args, **kwargs)  # type: ignore[misc]

    def getresponse(self) -> Any:
        _this_thread.deadline.socket = self.sock
        return super().getresponse()  # type: ignore[misc]


@cache
def watched(connection_class: type) -> type:
    if issubclass(connection_class, _Watched):
        return connection_class
    return type(connection_class.__name__, (_Watched, connection_class), {})
