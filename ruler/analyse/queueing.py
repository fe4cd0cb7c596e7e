"""Tells from the times of the replies whether requests waited in the server's queue."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ruler.core.records import Reply

_SLOWER = 1.6
_NOTICEABLE_SECONDS = 0.25
_FEWEST, _MOST = 8, 2000  # replies, the earliest
_EXCEPTIONS = 0.02


class Queueing(NamedTuple):
    in_flight: int
    usual_seconds: float
    unqueued_seconds: float


def queueing(replies: Iterable[Reply]) -> Queueing | None:
    """Two signs must agree: requests sent to a nearly idle server were much quicker, and few overtook many others."""
    timed = sorted((r.received - r.seconds, r.received, r.task) for r in replies if r.seconds and r.received)[:_MOST]
    if len(timed) < _FEWEST:
        return None
    starts, ends, tasks = map(np.array, zip(*timed, strict=True))
    seconds = ends - starts
    ahead, overtaken = (np.array([(ends[:at] > each).sum() for at, each in enumerate(when)]) for when in (starts, ends))
    in_flight = int(np.median(ahead)) + 1
    early = ahead < max(1, in_flight // 4)
    if in_flight < 2 or np.mean(overtaken >= in_flight / 2) > _EXCEPTIONS:
        return None
    alike = np.isin(tasks, tasks[early])  # tasks differ in how long their replies take
    usual, unqueued = float(np.median(seconds[alike])), float(np.median(seconds[early]))
    return Queueing(in_flight, usual, unqueued) if usual > max(_SLOWER * unqueued, _NOTICEABLE_SECONDS) else None
