"""What a policy is: it looks at the scores so far, and says which samples to ask for next."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass

from ruler.core.errors import RulerError
from ruler.core.records import SampleKey
from ruler.core.settings import Settings
from ruler.cost.forecast import Forecast
from ruler.engine.job import Job
from ruler.engine.outcome import Outcome
from ruler.engine.probes import Exchange
from ruler.engine.redo import redo
from ruler.engine.samples import Demand
from ruler.record.reading import ModelResult
from ruler.suites.family import Task
from ruler.suites.suite import Bar


@dataclass(frozen=True)
class Step:
    """Requests that are wanted together. Under a cap, all of them are sent or none, as a part would decide nothing."""

    keys: Sequence[SampleKey]
    further: Iterable[SampleKey] = ()  # those that later steps will most likely want, in order
    ahead: int = 0  # how many of those may be sent meanwhile, to keep the model busy
    exchanges: Sequence[Exchange] = ()  # requests that are no samples. Each has its outcome after the yield


class Policy(ABC):
    """It sends nothing itself, and reads the scores from `job.samples`."""

    def __init__(self, job: Job) -> None:
        self.job = job

    def begin(self) -> Sequence[SampleKey]:
        """Open the lengths, and apply --redo. Returns the requests that are sure to be wanted, if that is known."""
        job, lengths = self.job, self.job.plan.settings.lengths
        job.open(lengths)
        job.samples.fetch(lengths, job.target.window)
        redo(job)
        return []

    @abstractmethod
    def steps(self) -> Generator[Step, None, None]:
        """After a yield, each of the step's requests has a score, has failed, or is at a length that is given up."""

    @abstractmethod
    def most(self) -> Demand:
        """The most requests that it may make, by length and task. A dry run prices them."""

    def likely(self) -> Demand:
        """Those that it will probably still make, from where its steps have got to."""
        return self.most()

    def forecast(self) -> Forecast:
        return self.job.forecast(self.likely(), self.most())

    def dry_run(self) -> list[str]:
        return [self.forecast().line("To send")]

    def conclude(self, error: BaseException | None) -> Outcome:
        """Store what it has found out. `error` is what stopped the job, if anything did."""
        return Outcome(error if isinstance(error, RulerError) else None, self.job.failures.cap)

    def explain(self, error: RulerError) -> RulerError:
        """An error that came before any request, with this policy's own advice."""
        return error


@dataclass(frozen=True)
class Goal:
    """What a job is for. It settles the lengths and the tasks, and makes the policy for each attempt."""

    settings: Settings
    tasks: list[Task]
    bar: Bar
    policy: Callable[[Job], Policy]
    suite: str | None = None  # the one that the verdict is about

    def result(self, model: ModelResult) -> ModelResult:
        """The part of a folder that the job's report is of."""
        return model
