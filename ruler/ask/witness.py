"""What it takes to place a fault: with the server, with a length, or with a sample."""

import threading
from collections.abc import Hashable
from typing import Protocol

from ruler.ask.pool import Job
from ruler.core import clock
from ruler.core.records import Completion

ENOUGH_FAILURES = 8  # with no answer among them, to doubt the length or the server and not the samples
SHORT_OUTAGE_SECONDS = 30


class Witness(Protocol):
    def requests_at(self, length: int) -> int: ...

    def context_of(self, job: Job) -> Hashable | None:
        """What the jobs whose prompts start with the same context have in common. None if it has its own."""

    def answered_at(self, length: int) -> Job | None:
        """A sample to which the model has written a reply, in this run or an earlier one."""

    def answers_again(self, job: Job) -> bool:
        """Send an answered sample once more. Its reply is not recorded."""

    def answers_shorter(self, job: Job) -> bool:
        """Send a short sample of the same task. Its reply is not recorded."""

    def accepts(self, completion: Completion) -> bool:
        """Whether a reply that seemed not to be generated has since been shown to be."""


def pause_in_outage(away_since: float, stopping: threading.Event) -> None:
    clock.sleep(min(30, 0.5 + (clock.now() - away_since) / 4), stopping)
