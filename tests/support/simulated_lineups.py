"""Random models, windows and stopped jobs, as the results that a run or the real search logic would leave."""

import random
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ruler.analyse.search_plan import Precision, RelativeSearchPlan, SearchPlan
from ruler.core.records import Reply
from ruler.cost.prices import Price
from ruler.record.layout import LengthPaths
from ruler.record.log import LogContent
from ruler.record.manifest import Manifest, TaskEntry
from ruler.record.reading import LengthResult, ModelResult, score_tasks
from ruler.record.search_file import SearchedLength, SearchRecord

LENGTHS = [4096, 8192, 16384, 32768]
TASKS = ["one", "two"]


@dataclass
class Model:
    name: str
    curve: list  # its true score at each length
    price: float | None = 1
    samples: int = 60
    window: int | None = None
    is_searched: bool = False
    tolerance: float = 0
    stops_after: int | None = None  # tasks, counted through the lengths

    def __post_init__(self):
        self.result = cache(self._result)

    def scores(self, length, task):
        """Each sample is as hard for every model, so that a lower curve is never better on any sample."""
        hardness = random.Random(f"{length} {task}")
        return [float(100 * hardness.random() < self.curve[LENGTHS.index(length)]) for _ in range(self.samples)]

    def _result(self, bar):
        fitting = [length for length in LENGTHS if length <= (self.window or length)]
        search = self._search(bar, fitting) if self.is_searched and self.stops_after is None else None
        if search:
            counts = {int(length): entry.taken for length, entry in search.lengths.items()}
        else:
            done = [(length, task) for length in fitting for task in TASKS][: self.stops_after]
            counts = {length: {task: self.samples for at, task in done if at == length} for length in LENGTHS}
        lengths = [self._length(length, taken, length in fitting) for length, taken in counts.items()]
        problem = None if self.stops_after is None else "The account is out of credit."
        return ModelResult(self.name, Path(self.name), lengths, {"custom": search} if search else {}, problem=problem)

    def _length(self, length, counts, fits):
        manifest, log = Manifest(length, window=self.window, given_up_as=None if fits else "refused"), LogContent()
        for task in TASKS:
            count = counts.get(task, 0)
            manifest.tasks[task] = TaskEntry(
                "custom", "own", requested=count or self.samples, stopped_early=0 < count < self.samples
            )
            for index, score in enumerate(self.scores(length, task)[:count]):
                log.take(Reply(task, index, "", [], score, f"{task} {index}", input_tokens=length, received=1))
        price = None if self.price is None else Price.given((self.price, self.price))
        return LengthResult(LengthPaths(Path()), manifest, score_tasks(manifest, log.replies), log, price=price)

    def _search(self, bar, fitting):
        most = dict.fromkeys(TASKS, self.samples)
        if bar.keep:
            plan = RelativeSearchPlan(LENGTHS, most, LENGTHS[0], bar.keep, 0, Precision(tolerance=self.tolerance))
        else:
            plan = SearchPlan(LENGTHS, most, bar.threshold, Precision(tolerance=self.tolerance))
        scores = {length: {task: self.scores(length, task) for task in TASKS} for length in fitting}
        while (length := plan.next_length()) is not None:
            if length not in fitting:
                plan.refuse(length, None)
                continue
            wanted = plan.tests[length].next_round()
            taken = {
                at: {task: scores[at][task][indexes.start : indexes.stop] for task, indexes in wanted.items()}
                for at in plan.lengths_for(length)
            }
            plan.record(length, taken)
        lengths = {}
        for length, test in sorted(plan.tests.items()):
            verdict, taken = (
                "refused" if length in plan.refused else test.verdict or "open",
                plan.taken().get(length, {}),
            )
            lengths[str(length)] = SearchedLength(verdict, None, taken, taken)
        return SearchRecord(
            **{"claimed": None, "threshold": bar.threshold, "keep": bar.keep, "baseline": plan.baseline},
            **{"confidence": 0.95, "passes": plan.passes, "fails": plan.fails, "finished": True, "lengths": lengths},
            **{"input_tokens": 0, "lost_tokens": [0, 0], "full_tokens": 0, "notes": []},
        )


def random_model(name, rng):
    """A plateau with a slope, and often a cliff or a dip."""
    top, slope = rng.choice([100, 100, 99, 97, 93, 88, 70, 40]), rng.choice([0, 0, 1, 4])
    curve = [top - slope * step for step in range(len(LENGTHS))]
    place, low = rng.randrange(1, len(LENGTHS)), rng.choice([0, 6, 50, 80])
    last = rng.choice([place, place + 1, len(LENGTHS), len(LENGTHS)])
    curve[place:last] = [min(score, low) for score in curve[place:last]]
    return Model(
        name,
        curve,
        price=rng.choice([None, 0, 1, 1, 3, 9]),
        samples=rng.choice([1, 20, 60, 60, 150]),
        window=rng.choice([None, None, None, 4096, 8192, 16384]),
        is_searched=rng.random() < 0.4,
        tolerance=rng.choice([0, 1]),
        stops_after=rng.choice([None] * 6 + [1, 2, 5]),
    )
