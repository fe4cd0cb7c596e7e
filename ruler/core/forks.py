"""Runs pieces of work in copies of this process, so that they use every core and share what is already loaded."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from queue import Queue
from typing import Any, Generic, TypeVar

from ruler.core.errors import RulerError

T = TypeVar("T")
R = TypeVar("R")
_MOST_COPIES = 8
_STUCK_SECONDS = 30


def usable_cores() -> int:
    """Only Linux copies a process safely, and the worker of a multiprocessing pool may not be copied."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 1
    return min(_MOST_COPIES, len(os.sched_getaffinity(0)))


def in_copies(work: Callable[[T], R], pieces: Sequence[T], at_once: int) -> Iterator[tuple[T, R]]:
    """Each piece with its result, as they end. A copy does one piece, so none is left waiting if this one is killed."""
    context, waiting = multiprocessing.get_context("fork"), list(pieces)
    running: dict[Any, tuple[T, Any]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                ours, theirs = context.Pipe(duplex=False)
                process = context.Process(target=_work_in_copy, args=(work, waiting[0], theirs), daemon=True)
                process.start()
                theirs.close()
                running[ours] = waiting.pop(0), process
            for pipe in wait(list(running)):
                yield running[pipe][0], _result(pipe, running.pop(pipe)[1])
    finally:
        for _, process in running.values():
            process.kill()
            process.join()


def _set_up_copy() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the first process stops it
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # its threads are not copied, and would be waited for in vain


def _work_in_copy(work: Callable[[T], R], piece: T, pipe: Connection) -> None:
    _set_up_copy()
    try:
        pipe.send((work(piece), None))
    except RulerError as error:
        pipe.send((None, error))


def _result(pipe: Any, process: Any) -> Any:
    try:
        with pipe:
            result, error = pipe.recv()
    except EOFError:
        raise RulerError("A worker process died. If memory ran out, give fewer --tasks at a time.") from None
    finally:
        process.join()
    if error:
        raise error
    return result


class Stream(Generic[T]):
    """What a copy produces, up to `ahead` values before they are received. It ends early if the copy fails or hangs."""

    def __init__(self, produce: Callable[[], Iterable[T]], ahead: int) -> None:
        context, self._receiving = multiprocessing.get_context("fork"), threading.Lock()
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_stream_from_copy, args=(produce, ahead, theirs), daemon=True)
        with theirs, contextlib.suppress(OSError):  # no room for another process
            self._process.start()

    def receive(self) -> T | None:
        """None at the end."""
        with self._receiving, contextlib.suppress(EOFError, OSError):
            if self._pipe.poll(_STUCK_SECONDS):
                value: T = self._pipe.recv()
                return value
        return None

    def close(self) -> None:
        if self._process.pid:
            self._process.kill()
            self._process.join()
        with self._receiving:
            self._pipe.close()


def _stream_from_copy(produce: Callable[[], Iterable[T]], ahead: int, pipe: Connection) -> None:
    _set_up_copy()
    # If the first process is killed, no lock or connection of its may live on here.
    os.closerange(3, pipe.fileno())
    os.closerange(pipe.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
    waiting: Queue[bytes] = Queue(ahead)

    def send() -> None:
        with contextlib.suppress(OSError):  # the first process is gone
            while message := waiting.get():
                pipe.send_bytes(message)
        os._exit(0)

    threading.Thread(target=send).start()
    with contextlib.suppress(Exception):  # the receiver does the rest of the work itself, and reports the error then
        for value in produce():
            waiting.put(pickle.dumps(value))
    waiting.put(b"")
