"""Runs and searches on a made-up sheet of questions, whose true budget is known."""

from dataclasses import dataclass

import numpy as np

from ruler.analyse.bar import CLEARLY_ABOVE
from ruler.analyse.intervals import ALPHA
from ruler.analyse.search_plan import Precision
from ruler.analyse.sheet_plan import SheetSearchPlan
from ruler.analyse.sheet_test import Paired
from ruler.suites.suite import Bar

LENGTHS = [4096, 8192, 16384, 32768, 65536]
KEEP = 85


@dataclass
class Range:
    low: int  # 0 for no verdict
    high: int
    truth: int


def draw(kept, questions, repeats, by_question, seed, start=0.9, known=0.1):
    """The scores at each length and of the control. `kept` is each length's share of the baseline's lead over chance.

    With `by_question`, a question that breaks does so at every depth, so that asking it again shows nothing new.
    """
    rng = np.random.default_rng(seed)
    control = (rng.random(questions) < known).astype(float)
    ease, frailty = (
        rng.beta(2 * start, 2 * (1 - start), questions) if start < 1 else np.ones(questions),
        rng.random(questions),
    )
    scores = {}
    for length, share in zip(LENGTHS, [1, *kept], strict=True):
        chance = np.maximum(control, ease * ((frailty < share) if by_question else share))
        scores[length] = rng.binomial(repeats, chance) / repeats
    return scores, control


def true_budget(kept):
    return next((LENGTHS[place] for place, share in enumerate(kept) if 100 * share < KEEP), LENGTHS[-1])


def simulate_run(kept, scores, control):
    """As a report judges a folder."""
    base = scores[LENGTHS[0]]
    if not Paired(list(base), list(control + CLEARLY_ABOVE / 100), worst=1).passes(ALPHA):
        return Range(0, LENGTHS[-1], true_budget(kept))
    bars = list(KEEP / 100 * base + (1 - KEEP / 100) * control)
    paired = [Paired(list(scores[length]), bars) for length in LENGTHS[1:]]
    low = next((at for at, each in zip(LENGTHS, paired, strict=False) if not each.passes(ALPHA)), LENGTHS[-1])
    high = next((at for at, each in zip(LENGTHS, paired, strict=False) if each.fails(ALPHA / len(paired))), LENGTHS[-1])
    return Range(low, high, true_budget(kept))


def simulate_search(kept, scores, control):
    bar, most = Bar(keep=KEEP, baseline=LENGTHS[0]), {"task": len(control)}
    plan = SheetSearchPlan(LENGTHS, most, bar, dict(enumerate(control)), Precision(tolerance=1))
    while length := plan.next_length():
        taken = plan.tests[length].next_round()["task"]
        plan.record(length, {at: {"task": list(scores[at][taken])} for at in plan.lengths_for(length)})
    return Range(plan.passes, (plan.fails or 2 * LENGTHS[-1]) // 2, true_budget(kept))
