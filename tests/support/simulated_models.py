"""Made-up sample scores with a given average, spread unevenly over the tasks as real models' are."""

import math
from dataclasses import dataclass

import numpy as np

from ruler.analyse.search_plan import Precision, SearchPlan
from tests.support.official import BAR, OFFICIAL_SAMPLES, OFFICIAL_TASKS, PAPER_LENGTHS

# The shape of a real model: Phi-3-mini-128k at 16K (average 90.7), as RULER's maintainer posted it in the discussion
# "Detailed scores of Phi-3-mini-128k" of the NVIDIA/RULER repository. A perfect score counts as half a miss in 500.
_REAL_SCORES = (99.9, 99.9, 99.9, 95.4, 99.9, 98.6, 92.8, 98.0, 99.3, 78.7, 86.7, 78.8, 50.2)
DIFFICULTY = {task: math.log(100 / score - 1) for task, score in zip(OFFICIAL_TASKS, _REAL_SCORES, strict=True)}
REFERENCES = {"niah_multivalue": 4, "niah_multiquery": 4, "vt": 5, "cwe": 10, "fwe": 3}
ANCHOR_TOKENS = 20 * PAPER_LENGTHS[0]


def task_means(average, rng, unevenness=1.0):
    difficulty = unevenness * (np.array(list(DIFFICULTY.values())) + rng.normal(0, 0.8, len(DIFFICULTY)))
    low, high = -40.0, 40.0
    for _ in range(50):
        ability = (low + high) / 2
        means = 1 / (1 + np.exp(difficulty - ability))
        low, high = (ability, high) if 100 * means.mean() < average else (low, ability)
    return dict(zip(DIFFICULTY, means, strict=True))


def draw_scores(task, mean, count, rng):
    """A sample's references tend to be found or missed together."""
    references = REFERENCES.get(task, 1)
    chances = rng.beta(mean + 1e-9, 1 - mean + 1e-9, count) if references > 1 else mean
    return (rng.binomial(references, chances, count) / references).tolist()


def halves(rows):
    """Those that the search's constants were chosen on, and those held out. Each has half of the makers' rows."""
    groups = [[row for row in rows if row.by_maker is by_maker] for by_maker in (False, True)]
    return [[row for group in groups for row in group[start::2]] for start in (0, 1)]


def full_run(lengths):
    return len(OFFICIAL_TASKS) * OFFICIAL_SAMPLES * sum(lengths)


def sent_ahead(samples, threads):
    """Past a verdict, and never taken."""
    return min(threads, samples, len(OFFICIAL_TASKS) * OFFICIAL_SAMPLES - samples)


@dataclass
class Searched:
    tokens: int
    full: int
    answered: bool  # no length is left open up to the first that fails
    wrong: bool  # a length that it says is held is under the bar, or the next is not, by more than the tolerance
    names_dip: bool

    @property
    def saving(self):
        return self.full / self.tokens


def simulate_search(averages, seed, unevenness=1.0, threads=4, **precision):
    """`averages` gives each candidate's true average; lengths between them are interpolated."""
    rng, lengths, precision = np.random.default_rng(seed), sorted(averages), Precision(**{"tolerance": 1} | precision)
    plan = SearchPlan(lengths, dict.fromkeys(OFFICIAL_TASKS, OFFICIAL_SAMPLES), BAR, precision)
    truth, means = dict(averages), {}
    while (length := plan.next_length()) is not None:
        truth.setdefault(length, np.interp(length, lengths, [averages[known] for known in lengths]))
        if length not in means:
            means[length] = task_means(truth[length], rng, unevenness)
        test = plan.tests[length]
        test.record(
            {task: draw_scores(task, means[length][task], len(taken), rng) for task, taken in test.next_round().items()}
        )
    tokens = ANCHOR_TOKENS + sum(at * (t.samples + sent_ahead(t.samples, threads)) for at, t in plan.tests.items())
    verdicts = {length: test.verdict for length, test in plan.tests.items()}
    under = [length for length in truth if length < (plan.fails or math.inf)]
    too_long = any(truth[length] < BAR - precision.tolerance for length in under if verdicts[length] == "pass")
    too_short = plan.fails is not None and truth[plan.fails] >= BAR + precision.tolerance
    answered = all(verdicts[length] == "pass" for length in under)
    return Searched(
        tokens, full_run(lengths), answered, too_long or too_short, verdicts.get(plan.past_the_cliff) == "pass"
    )
