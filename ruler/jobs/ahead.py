"""Builds a large run's short prompts on a second core, which leaves this one free to send them."""

import threading
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from ruler.ask.pool import Job
from ruler.core.forks import Stream, usable_cores
from ruler.core.progress import Progress
from ruler.core.records import Item
from ruler.plan.source import Built
from ruler.record.model_folder import ModelFolder

_WORTH_A_COPY = 1000  # requests
_LONGEST = 32_768  # beyond it, servers are far slower than one core, and a second set of filler takes much memory
_TOKENS_PER_PARCEL = 2**17
_PARCELS_AHEAD = 128  # about 64 MB
_MOST_UNCLAIMED = 512  # samples that are held here so as to reach a later one

Column = tuple[int, str]  # a length and a task
Due = Mapping[Column, list[Item]]  # in the order of their turns
_Key = Job | Column  # of a sample, or of the order in which a task's samples are sent
_Parcel = tuple[dict[_Key, Any], dict[int, list[str]]]  # with the remarks on each length so far


def worth_building_ahead(folder: ModelFolder, due: Due) -> Due:
    is_one_of_several = threading.current_thread() is not threading.main_thread()
    # A calibration is known only when its task's turn comes.
    if folder.plan.prompts.is_calibrated or is_one_of_several or usable_cores() == 1:
        return {}
    chosen = {
        (length, name): items
        for (length, name), items in due.items()
        if length <= _LONGEST and name in folder.generated_tasks(length) and folder.plan.tasks[name].family._pickles
    }
    return chosen if sum(map(len, chosen.values())) >= _WORTH_A_COPY else {}


class SamplesAhead:
    """It is only a short cut. A caller who gets None does the same work itself, and so meets any error in it."""

    def __init__(self, folder: ModelFolder) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._parcels: Stream[_Parcel] | None = None
        self._coming: set[_Key] = set()
        self._ready: dict[_Key, Any] = {}
        self._remarks: dict[int, list[str]] = {}

    def start(self, due: Due) -> None:
        """No other thread may be building samples meanwhile, as the copy would find their locks taken."""
        self._coming = {*due, *(Job(*column, *item) for column, items in due.items() for item in items)}
        self._parcels = Stream(partial(_parcels, self._folder, due), _PARCELS_AHEAD)

    def __contains__(self, job: Job) -> bool:
        return job in self._coming or job in self._ready

    def in_cache_order(self, length: int, name: str) -> list[Item] | None:
        items: list[Item] | None = self._take((length, name))
        return items

    def built(self, job: Job) -> Built | None:
        built: Built | None = self._take(job)
        for message in self._remarks.get(job.length, []):  # not sooner, as a length may never be reached
            self._folder.plan.prompts.materials.remark(job.length, message)
        return built

    def close(self) -> None:
        if self._parcels:
            self._parcels.close()

    def _take(self, key: _Key) -> Any:
        with self._lock:
            while self._parcels and key in self._coming and len(self._ready) < _MOST_UNCLAIMED:
                if parcel := self._parcels.receive():
                    self._unpack(parcel)
                else:
                    self._coming.clear()
            self._coming.discard(key)
            return self._ready.pop(key, None)

    def _unpack(self, parcel: _Parcel) -> None:
        contents, self._remarks = parcel
        self._ready |= {key: value for key, value in contents.items() if key in self._coming}
        self._coming -= set(contents)


def _parcels(folder: ModelFolder, due: Due) -> Iterator[_Parcel]:
    """A task's order goes before the samples of the task before it, as the run plans one task ahead."""
    materials = folder.plan.prompts.materials
    materials.progress = Progress()

    def samples(length: int, name: str, items: list[Item]) -> Iterator[_Parcel]:
        source, size = folder.source(name, length), _TOKENS_PER_PARCEL // length
        for start in range(0, len(items), size):
            some = items[start : start + size]
            yield {Job(length, name, *item): source.build(*item) for item in some}, materials.remarks
        folder.plan.prompts.release(name, length)

    previous: Iterator[_Parcel] = iter(())
    for (length, name), items in due.items():
        ordered = folder.source(name, length).in_cache_order(items)
        yield {(length, name): ordered}, materials.remarks
        yield from previous
        previous = samples(length, name, ordered)
    yield from previous
