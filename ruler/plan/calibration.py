"""How many tokens the server counts for each of ours in a task's prompts, and the margin that their spread needs."""

import math
import random
import statistics
from collections.abc import Callable

from ruler.plan.source import SampleSource, Scale
from ruler.text.estimate import MEASURED_WORDS, PROBE_BYTES, TYPICAL, WORD_PROBE_BYTES

Count = Callable[[str], int | None]  # the server's count of a text; None if it refuses that text
_PROBE_TOKENS, _PROBE_SHARE = 3400, 0.85  # of the length, as the first estimate may be too low
_SLICES = 24
_FEWEST_PROBES, _MOST_PROBES, _MOST_FREE_PROBES = 3, 20, 48
_LEAST_MARGIN, _SMALL_MARGIN = 0.01, 0.025
_USUAL_MARGINS = 0.033, 0.042  # for tasks whose prompts vary. More would leave them under 95% full
_WIDE_SPREAD = 0.03
_FRAME = 80  # tokens that a server may add to a message
_MOST_MISJUDGED = 2  # the server's tokens for one of ours, in a bound on the cost
_PLAUSIBLE_RATIO = 0.7  # for the estimate. A lower one means that the server truncates even the probes


def most_probes(length: int) -> list[int]:
    """The most input tokens of each probe that one task may need at a length."""
    return [_MOST_MISJUDGED * min(length, _PROBE_TOKENS)] * _MOST_PROBES


def usual_probes(length: int) -> list[int]:
    return [min(length, _PROBE_TOKENS)] * (2 * _FEWEST_PROBES)


def most_first_probes() -> list[int]:
    """The same for the probes that fit the estimate to a server, once."""
    return [PROBE_BYTES + _FRAME] * (len(TYPICAL) + 1) + [WORD_PROBE_BYTES + _FRAME] * len(MEASURED_WORDS)


def calibrate(source_at: Callable[[Scale], SampleSource], count: Count, is_free: bool) -> Scale | None:
    """The result depends on the task, the length and the server alone. None if the server counted nothing."""
    source = source_at(Scale())
    tokenizer, few_words = source.tokenizer, source.family._has_few_words

    def ratio_of(number: int) -> float | None:
        sample = source.smallest_or_full(number % source.task.samples_for(_MOST_FREE_PROBES))
        share = min(_PROBE_TOKENS, _PROBE_SHARE * source.length) / source.scale.expected / (sample.prompt_tokens or 1)
        text = _excerpt(str(sample.prompt.text), share, random.Random(number))
        theirs = count(text)
        return theirs / tokenizer.count(text) if theirs else None

    # The ratio can change with a prompt's size, as when its items are numbered. So the first probe only finds that.
    first = max(_PLAUSIBLE_RATIO, ratio_of(0) or 1)
    source = source_at(Scale(first, first * (1 + _SMALL_MARGIN)))
    ratios: list[float] = []
    for number in range(1, _MOST_FREE_PROBES if is_free else _MOST_PROBES):
        ratios += filter(None, [ratio_of(number)])
        if len(ratios) >= _FEWEST_PROBES and not few_words and _reach(ratios) <= _SMALL_MARGIN:
            break
    if len(ratios) < _FEWEST_PROBES:
        return None
    mean = statistics.fmean(ratios)
    if mean < _PLAUSIBLE_RATIO and not tokenizer.adds_up:
        return Scale(1.0, 1 + _USUAL_MARGINS[1])  # the replies' counts then give the truncation away
    spread, highest = statistics.stdev(ratios) / mean, max(ratios) / mean - 1
    # A rare prompt that is a little too long is reported, and does less harm than making all of them short.
    usual = min(max(_USUAL_MARGINS[0], highest + 0.005), _USUAL_MARGINS[1])
    # A long prompt evens out what makes its excerpts differ, and the doubt about their mean remains.
    wide = (highest + spread) * math.sqrt(min(1, _PROBE_TOKENS / _PROBE_SHARE / source.length + 1 / len(ratios)))
    margin = min(_reach(ratios), usual if spread < _WIDE_SPREAD else max(usual, wide))
    margin = 1.25 * _reach(ratios) if few_words else margin
    return Scale(round(mean, 4), round(mean * (1 + max(_LEAST_MARGIN, margin)), 4))


def _reach(ratios: list[float]) -> float:
    """How far above their mean nearly all further ratios lie, as a share of it. Few ratios leave more doubt."""
    deviations = (3 + 12 / math.pow(len(ratios) - 1, 1.3)) * math.sqrt(1 + 1 / len(ratios))
    return deviations * statistics.stdev(ratios) / statistics.fmean(ratios)


def _excerpt(text: str, share: float, rng: random.Random) -> str:
    """Slices from all along a prompt, whose end may differ from its start."""
    if share >= 1:
        return text
    step = len(text) / _SLICES
    starts = (int(step * (place + rng.random() * (1 - share))) for place in range(_SLICES))
    slices = (text[start : start + int(step * share)] for start in starts)
    return " ".join(part.partition(" ")[2].rpartition(" ")[0] or part for part in slices)
