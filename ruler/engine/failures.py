"""What a job could not get: requests that failed, and lengths that are given up."""

from ruler.ask.backend import Fault
from ruler.core.records import SampleKey
from ruler.cost.caps import Cap, OverBudget

ENOUGH_FAILURES = 8  # with no answer among them, to doubt the length or the server and not the samples


class Failures:
    def __init__(self) -> None:
        self.requests: dict[SampleKey, Fault] = {}
        self.lengths: dict[int, Fault] = {}  # longer lengths are given up with each

    def give_up(self, length: int, reason: Fault) -> None:
        self.lengths.setdefault(length, reason)

    def reason_for(self, length: int) -> Fault | None:
        """Why a length is given up, be it for its own sake or for a shorter one's."""
        shorter = [each for each in list(self.lengths) if each <= length]  # a copy: other threads ask too
        return self.lengths[max(shorter)] if shorter else None

    @property
    def cap(self) -> Cap | None:
        """The one that has stopped the job."""
        return next((fault.cap for fault in self.lengths.values() if isinstance(fault, OverBudget)), None)

    def is_given_up(self, length: int) -> bool:
        return bool(self.lengths) and self.reason_for(length) is not None
