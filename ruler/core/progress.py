"""How a job tells its caller what is going on."""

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


class LoggedProgress(Progress):
    """The default in Python: notes and warnings go to the `ruler` logger."""

    def note(self, message: str) -> None:
        logging.getLogger("ruler").info("%s", message)

    def warn(self, message: str) -> None:
        logging.getLogger("ruler").warning("%s", message)
