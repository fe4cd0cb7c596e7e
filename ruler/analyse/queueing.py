"""Tells from the times of the replies whether requests waited in the server's queue."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ruler.core.records import Reply

_SLOWER = 1.6
_NOTICEABLE_SECONDS = 0.25
_FEWEST, _MOST = 8, 2000  # replies, the earliest
_EXCEPTIONS = 0.02
_AT_ONCE = 0.02  # of a latency. Requests that are sent so close together may arrive in any order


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
    ahead = np.array([(ends[:at] > start).sum() for at, start in enumerate(starts)])
    earlier = np.searchsorted(starts, starts - _AT_ONCE * np.median(seconds))
    overtaken = np.array([(ends[:before] > end).sum() for before, end in zip(earlier, ends, strict=True)])
    in_flight = int(np.median(ahead)) + 1
    early = ahead < max(1, in_flight // 4)
    if in_flight < 2 or np.mean(overtaken >= in_flight / 2) > _EXCEPTIONS:
        return None
    alike = np.isin(tasks, tasks[early])  # tasks differ in how long their replies take
    usual, unqueued = (
        float(np.median(seconds[alike] if alike.sum() >= early.sum() + _FEWEST else seconds)),
        float(np.median(seconds[early])),
    )
    return Queueing(in_flight, usual, unqueued) if usual > max(_SLOWER * unqueued, _NOTICEABLE_SECONDS) else None
