"""What a model is to the loop: it takes requests, and hands each reply to the pipeline when it comes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence

from ruler.core.records import SampleKey
from ruler.engine.job import Job
from ruler.engine.pipeline import Pipeline


class Model(ABC):
    def __init__(self, job: Job, pipeline: Pipeline) -> None:
        self.job, self.pipeline = job, pipeline

    @abstractmethod
    def submit(self, keys: Sequence[SampleKey]) -> None:
        """Take on these requests. One that it has already is not sent twice."""

    @property
    def room(self) -> int:
        """How many requests it is worth sending ahead of need."""
        return 0

    @property
    def is_busy(self) -> bool:
        """Whether polling can still bring a reply."""
        return False

    def poll(self) -> list[SampleKey]:
        """Work for a moment. Returns the requests that have been answered since the last call.

        One that fails for good is entered in `job.failures`.
        """
        return []

    def sent(self) -> Collection[SampleKey]:
        """The requests that are on their way, and so are held against the caps."""
        return ()

    def withdraw(self) -> list[SampleKey]:
        """Give back the requests that are not yet on their way."""
        return []

    def close(self) -> list[SampleKey]:
        """Send no more, and wait for what is in flight. Returns the requests that are still answered."""
        return []


OpenModel = Callable[[Job, Pipeline], Model]
