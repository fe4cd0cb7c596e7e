"""What the families of one run share: the counter, the wording, and corpora that are counted once."""

import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from ruler.core.progress import Progress
from ruler.suites.haystacks import RunningText
from ruler.text import corpora
from ruler.text.counting import PieceCounter
from ruler.text.own_material import Corpus

T = TypeVar("T")


class Materials:
    def __init__(
        self,
        counter: PieceCounter,
        wording: Mapping[str, str],
        seed: int | None,
        own_text: Corpus | None,
        progress: Progress,
        shelf: Any = None,
    ) -> None:
        self.shelf = shelf  # of published rows
        self.counter = counter
        self.wording = wording
        self.seed = seed
        self.own_text = own_text
        self.progress = progress
        self._shared: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}
        self._remarking = threading.Lock()
        self.remarks: dict[int, list[str]] = {}

    def count(self, text: str) -> int:
        """The tokens in a text."""
        return self.counter.count(text)

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """Make something once for the whole run."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._shared:
                self._shared[key] = make()
            made: T = self._shared[key]
            return made

    def remark(self, length: int, message: str) -> None:
        """Say, once, how a length was filled when the usual material did not suffice."""
        with self._remarking:
            remarks = self.remarks.setdefault(length, [])
            if message not in remarks:
                remarks.append(message)
                self.progress.note(f"At {length}: {message}")

    def running_text(self, length: int) -> RunningText:
        """The essays, or the user's text in their place."""
        start = self.own_text.start if self.own_text else lambda characters: corpora.essays()[:characters]
        haystack = self.shared(
            ("running text", length), lambda: RunningText(start, self.counter, length, bool(self.own_text))
        )
        if haystack.tokens < length:
            name = "the haystack is too short: it has" if self.own_text else "the essays have"
            self.remark(length, f"{name} about {haystack.tokens:,} tokens, so the text repeats.")
        return haystack
