"""Made-up sample scores with a given average, spread unevenly over the tasks as real models' are."""

import math
from dataclasses import dataclass

import numpy as np

from ruler.analyse.bracket import most_samples
from ruler.analyse.search_plan import SearchPlan, finer_lengths
from tests.support.official import BAR, OFFICIAL_SAMPLES, OFFICIAL_TASKS, PAPER_LENGTHS

# The shape of a real model: Phi-3-mini-128k at 16K (average 90.7), as RULER's maintainer posted it in the discussion
# "Detailed scores of Phi-3-mini-128k" of the NVIDIA/RULER repository. A perfect score counts as half a miss in 500.
_REAL_SCORES = (99.9, 99.9, 99.9, 95.4, 99.9, 98.6, 92.8, 98.0, 99.3, 78.7, 86.7, 78.8, 50.2)
DIFFICULTY = {task: math.log(100 / score - 1) for task, score in zip(OFFICIAL_TASKS, _REAL_SCORES, strict=True)}
REFERENCES = {"niah_multivalue": 4, "niah_multiquery": 4, "vt": 5, "cwe": 10, "fwe": 3}
FULL_MATRIX = len(OFFICIAL_TASKS) * OFFICIAL_SAMPLES * sum(PAPER_LENGTHS)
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


@dataclass
class Searched:
    saving: float
    tokens: int
    right: bool  # the exact effective length, with nothing left open
    wrong: bool  # the truth lies outside the bracket that it called certain


def simulate_search(averages, seed, unevenness=1.0, resolution=None):
    """`averages` gives each candidate's true average; lengths between them are interpolated."""
    rng = np.random.default_rng(seed)
    lengths = sorted(averages)
    plan = SearchPlan(lengths, dict.fromkeys(OFFICIAL_TASKS, OFFICIAL_SAMPLES), BAR, 0.95, resolution)
    truth, means, tokens = dict(averages), {}, ANCHOR_TOKENS
    while (length := plan.next_length()) is not None:
        truth.setdefault(length, np.interp(length, lengths, [averages[known] for known in lengths]))
        if length not in means:
            means[length] = task_means(truth[length], rng, unevenness)
        test = plan.tests[length]
        scores = {
            task: draw_scores(task, means[length][task], len(taken), rng) for task, taken in test.next_round().items()
        }
        tokens += length * sum(map(len, scores.values()))
        test.record(scores)
    effective = max((length for length, average in truth.items() if average >= BAR), default=0)
    fails = plan.fails or math.inf
    closed = not any(plan.passes < length < fails for length in truth)
    return Searched(
        FULL_MATRIX / tokens, tokens, closed and plan.passes == effective, not plan.passes <= effective < fails
    )


@dataclass
class Bracketed:
    tokens: int
    closed: bool
    wrong: bool

    @property
    def saving(self):
        return FULL_MATRIX / self.tokens


def simulate_bracket(averages, seed, unevenness=1.0, threads=4, is_sharp=False):
    """Scores between the given lengths are interpolated on a logarithmic scale, or fall at once if `is_sharp`."""
    rng, known, lengths = np.random.default_rng(seed), sorted(averages), finer_lengths(PAPER_LENGTHS[-1])
    truth = {at: np.interp(np.log(at), np.log(known), [averages[each] for each in known]) for at in lengths}
    if is_sharp:
        truth = {at: averages[min(each for each in known if each >= at)] for at in lengths}
    plan = SearchPlan(
        lengths,
        lambda at: dict.fromkeys(OFFICIAL_TASKS, most_samples(OFFICIAL_SAMPLES, at, lengths[-1])),
        BAR,
        0.95,
        bracket=2,
    )
    means, tokens = {}, ANCHOR_TOKENS
    while (length := plan.next_length()) is not None:
        if length not in means:
            means[length] = task_means(truth[length], rng, unevenness)
        test = plan.tests[length]
        scores = {
            task: draw_scores(task, means[length][task], len(taken), rng) for task, taken in test.next_round().items()
        }
        tokens += length * sum(map(len, scores.values()))
        test.record(scores)
    tokens += sum(at * min(threads, test.samples) for at, test in plan.tests.items())  # sent ahead, and never taken
    effective, fails = max((at for at in lengths if truth[at] >= BAR), default=0), plan.fails or math.inf
    closed = fails <= 2.002 * plan.passes or plan.passes == lengths[-1] or fails == lengths[0]
    return Bracketed(tokens, closed, not plan.passes <= effective < fails)


def deciding_gap(averages):
    """How far the last passing length and the one after it are from the bar, whichever is nearer."""
    lengths = sorted(averages)
    last = max((place for place, length in enumerate(lengths) if averages[length] >= BAR), default=-1)
    return round(min(abs(averages[length] - BAR) for length in lengths[max(0, last) : last + 2]), 6)
