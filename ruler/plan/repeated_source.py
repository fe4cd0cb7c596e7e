"""The samples of a task that asks each of its questions several times, in other contexts."""

from collections.abc import Sequence
from dataclasses import replace

from ruler.plan.source import Built, SampleSource, Scale
from ruler.suites.family import Task
from ruler.suites.materials import Materials
from ruler.text.framing import Framing


class RepeatedSource(SampleSource):
    """It builds each sample's first prompt, and has a source for each of the others."""

    def __init__(self, task: Task, length: int, materials: Materials, framing: Framing, scale: Scale) -> None:
        super().__init__(task, length, materials, framing, scale)
        self._others = [
            SampleSource(task, length, materials, framing, scale, each) for each in range(1, task.questions_at(length))
        ]

    def build(self, index: int, question: int = 0) -> Built:
        built = self._others[question - 1].build(index) if question else super().build(index)
        return built._replace(sample=replace(built.sample, question=question))

    def length_that_works(self, indexes: Sequence[int]) -> int:
        return max([super().length_that_works(indexes), *(each.length_that_works(indexes) for each in self._others)])
