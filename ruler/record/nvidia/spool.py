"""Keeps a task's prompts on disk from when they are sent until its files are written, so that each is built once."""

import contextlib
import pickle
import tempfile
import threading
from pathlib import Path

from ruler.core.records import Item, Sample

_BUFFER = 2**16  # a few short prompts: each read, in another order than they were written, fills it anew


class Spool:
    """Its file has no name, so a killed run leaves nothing behind. Any thread may put, until the first get."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder, buffering=_BUFFER)  # noqa: SIM115
        self._offsets: dict[Item, int] = {}
        self._lock = threading.Lock()

    def put(self, sample: Sample) -> None:
        with self._lock:
            offset = self._file.tell()
            pickle.dump(sample, self._file)
            self._offsets[sample.item] = offset

    def get(self, item: Item) -> Sample | None:
        with self._lock:
            if item not in self._offsets:
                return None
            self._file.seek(self._offsets[item])
            sample: Sample = pickle.load(self._file)
            return sample

    def close(self) -> None:
        with self._lock, contextlib.suppress(OSError):  # what it could not flush is no longer needed
            self._file.close()
