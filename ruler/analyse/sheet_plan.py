"""A search on a sheet of questions, whose chance level a control measures by asking each with no context.

The lengths are tested shortest first, and none passes above one that has not. So each may take the whole error, and
the budget is still too long in no more than that share of searches.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ruler.analyse.bar import CLEARLY_ABOVE
from ruler.analyse.search_plan import MostSamples, Precision, Scores, SearchPlan, assuming
from ruler.analyse.sequential import LengthTest
from ruler.analyse.sheet_test import Paired, SheetTest
from ruler.suites.suite import Bar


class SheetSearchPlan(SearchPlan):
    def __init__(
        self,
        candidates: Sequence[int],
        most_samples: MostSamples,
        bar: Bar,
        control: Mapping[int, float | None],
        precision: Precision,
    ) -> None:
        self.baseline, self._bar, self._control = bar.baseline, bar, control
        super().__init__(candidates, most_samples, 50, replace(precision, tolerance=0))
        if self.baseline:
            error = 1 - precision.confidence
            self.tests[self.baseline] = SheetTest(self._most_at(self.baseline), error, error, worst=1)

    def _candidate_test(self, length: int) -> LengthTest:
        undecided = [each for each in self._with("too_close") if each < length]
        return self._new_test(self._most_at(length), 0 if undecided else self._error, self._error / len(self._shares))

    def _new_test(self, most: Mapping[str, int], false_pass: float, false_fail: float) -> LengthTest:
        return SheetTest(most, false_pass, false_fail)

    def record(self, length: int, scores: Mapping[int, Scores]) -> None:
        test = self.tests[length]
        assert isinstance(test, SheetTest)
        ((task, taken),) = test.next_round().items()

        def paired(failed: float) -> Paired:
            own = assuming(failed, scores[length])[task]
            if not (self.baseline and self._bar.keep):
                return Paired(own, [(self._bar.threshold or 0) / 100] * len(own))
            known = assuming(1 - failed, {task: [self._control[index] for index in taken]})[task]
            if length == self.baseline:
                return Paired(own, [each + CLEARLY_ABOVE / 100 for each in known])
            keep, base = self._bar.keep / 100, assuming(1 - failed, scores[self.baseline])[task]
            return Paired(own, [keep * at_base + (1 - keep) * each for at_base, each in zip(base, known, strict=True)])

        test.record_against(paired(0), paired(1))
