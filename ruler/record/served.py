"""Keeps the replies of two models out of one folder, going by the names that the server gives."""

import threading
from collections.abc import Iterable
from pathlib import Path

from ruler.core.errors import RulerError, UsageError
from ruler.core.progress import Progress


class OtherModel(RulerError):
    """A reply came from another model than the folder's."""


class ServedNames:
    """The names of one kind, those in replies or those in the server's list, that a model's folder has met."""

    def __init__(self, folder: Path, known: Iterable[str | None], same_endpoint: bool, progress: Progress) -> None:
        self._folder, self._same_endpoint, self._progress = folder, same_endpoint, progress
        self.known = list(dict.fromkeys(filter(None, known)))
        self._lock = threading.Lock()

    def check(self, name: str | None, error: type[RulerError] = UsageError) -> None:
        with self._lock:
            if name is None or name in self.known:
                return
            change = f"The server now names its model {name!r}, but the replies in {self._folder} came from "
            change += f"{' and '.join(map(repr, self.known))}."
            if self.known and not self._same_endpoint:
                raise error(
                    f"{change} Nothing from the new one is scored. Run the command again when the first model is back, "
                    "or keep the two apart with --run_name NAME, or add --same_endpoint if they are one model."
                )
            if self.known:
                self._progress.warn(f"{change} With --same_endpoint they count as one.")
            self.known.append(name)
