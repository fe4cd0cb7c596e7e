"""The healthy baseline beside a variant that is meant to be lossy, whose low anchor score is then a true result."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class ListedBaseline:
    """That of a config file, whose job may be running beside the variant's."""

    folder: Path
    is_named: bool  # by `baseline` or by a limit on the drop. Otherwise it is only the first in the file
    is_idle: threading.Event

    def looks(self) -> Iterator[Path]:
        """Its folder again and again, and a last time when its job has ended."""
        while not self.is_idle.is_set():
            yield self.folder
            self.is_idle.wait(_POLL_SECONDS)
        yield self.folder
