"""Every wait goes through here, so that tests can skip it."""

import threading
import time


def now() -> float:
    return time.monotonic()


def sleep(seconds: float, unless: threading.Event) -> None:
    unless.wait(seconds)
