"""How a job tells its caller what is going on."""

from __future__ import annotations

import logging


class Progress:
    """Receives a job's progress. This one ignores it; subclass it to show it."""

    def note(self, message: str) -> None:
        """Something the user should know."""

    def warn(self, message: str) -> None:
        """Something that may make a number wrong."""

    def plan(self, length: int, samples: int) -> None:
        """This many more samples are due at a length."""

    def advance(self, length: int) -> None:
        """One sample is done."""

    def tally(self, length: int, average: float, spent: float | None) -> None:
        """A length's average score so far, and the dollars that this job has spent, if the price is known."""

    def restart(self) -> None:
        """The job starts again, so the samples that were due or done no longer count."""

    def confirm(self, question: str) -> bool:
        """Whether the user says yes to spending money. Where nobody can be asked, the answer is no."""
        return False

    def named(self, name: str) -> Progress:
        """Receives the progress of one of several models, which may run at the same time."""
        return NamedProgress(self, name)


class NamedProgress(Progress):
    def __init__(self, whole: Progress, name: str) -> None:
        self._whole, self._name, self._prefix = whole, name, name and f"{name}: "
        self._said: set[str] = set()  # a model's job is started again when it is given more money

    def note(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._whole.note(self._prefix + message)

    def warn(self, message: str) -> None:
        self._whole.warn(self._prefix + message)

    def plan(self, length: int, samples: int) -> None:
        self._whole.plan(length, samples)

    def advance(self, length: int) -> None:
        self._whole.advance(length)

    def restart(self) -> None:
        self._whole.restart()


class LoggedProgress(Progress):
    """The default in Python: notes and warnings go to the `ruler` logger."""

    def note(self, message: str) -> None:
        logging.getLogger("ruler").info("%s", message)

    def warn(self, message: str) -> None:
        logging.getLogger("ruler").warning("%s", message)
