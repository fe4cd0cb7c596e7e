"""How far one model is shown to hold."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ruler.analyse.intervals import interval, z_for
from ruler.analyse.length_card import LengthCard
from ruler.analyse.scorecard import Scorecard
from ruler.analyse.search_plan import doubling_lengths
from ruler.core.lengths import counterpart, nominal

Outcome = Literal["pass", "fail", "too_close"]
Holds = Literal["yes", "too_close", "untested", "no"]

_GLANCE_Z = z_for(0.005)  # for a length that a search left open, after looking at it more than once
_FEWEST_SAMPLES = 20  # on fewer, even a perfect score would be too close to call at any other length


@dataclass(frozen=True)
class Reach:
    outcomes: Mapping[int, Outcome]  # by length. One that is not tested has none
    window: int | None

    @classmethod
    def of(cls, card: Scorecard) -> "Reach":
        outcomes = {length.length: outcome for length in card.lengths if (outcome := _outcome(card, length))}
        return cls(outcomes, card.model.stored("window"))

    def combined_with(self, other: "Reach") -> "Reach":
        """Under two bars at once: a length fails if it fails either, and passes if it passes both."""
        outcomes = dict(other.outcomes)
        for length, outcome in self.outcomes.items():
            if outcomes.get(length) == "fail" or outcome == "fail":
                outcomes[length] = "fail"
            elif outcomes.get(length) != outcome:
                outcomes[length] = "too_close"
        return Reach(outcomes, self.window)

    @property
    def fails_at(self) -> float:
        """The shortest length that is shown to fail, or that the server refuses."""
        return min(self._lengths("fail"), default=math.inf)

    @property
    def longest_pass(self) -> int:
        return max(self._lengths("pass"), default=0)

    @property
    def held(self) -> int:
        """The longest length that is shown to pass, with none under it that is shown to fail; or 0."""
        return max((length for length in self._lengths("pass") if length < self.fails_at), default=0)

    def unchecked(self, longest: int) -> list[int]:
        """The standard lengths under this one that have no outcome."""
        return [each for each in doubling_lengths(nominal(longest))[:-1] if not counterpart(each, self.outcomes)]

    def rules_out(self, length: int) -> bool:
        limits = [nominal(each) for each in self._lengths("fail")]
        return min(limits, default=math.inf) <= nominal(length) or nominal(self.window or length) < nominal(length)

    def holds(self, need: int) -> Holds:
        """That length decides, or else the next one that was tested."""
        if self.rules_out(need):
            return "no"
        deciding = min((length for length in self.outcomes if nominal(length) >= nominal(need)), default=None)
        if deciding is None or self.outcomes[deciding] == "fail":
            return "untested"
        return "yes" if self.outcomes[deciding] == "pass" else "too_close"

    def _lengths(self, outcome: Outcome) -> list[int]:
        return [length for length, each in self.outcomes.items() if each == outcome]


def _outcome(card: Scorecard, length: LengthCard) -> Outcome | None:
    if length.state == "refused":
        return "fail"
    if not (length.counted and card.level):
        return None
    if (
        card.baseline
        and length.length == card.baseline.length
        and length.passes
        and not (length.searched or card.is_on_a_sheet)
    ):
        # It passes its own bar by definition, which shows nothing where a few samples are all that it has.
        samples = sum(stratum.count for stratum in length.strata)
        return "too_close" if length.strata and samples < _FEWEST_SAMPLES else "pass"
    if length.too_close:
        return "too_close"
    if length.passes is not None:
        return "pass" if length.passes else "fail"
    if length.failed:
        return "too_close"  # the samples that kept failing decide it
    if length.strata and interval(length.strata, _GLANCE_Z).high < card.level.score:
        return "fail"
    return None
