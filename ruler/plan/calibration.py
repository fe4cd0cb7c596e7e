"""How many tokens the server counts for each of ours in a task's prompts, and the margin that their spread needs."""

import math
import random
import statistics
from collections.abc import Callable

from ruler.core.records import Sample
from ruler.plan.source import SampleSource, Scale
from ruler.text.estimate import MEASURED_WORDS, PROBE_BYTES, TYPICAL, WORD_PROBE_BYTES

Count = Callable[[str], int | None]  # the server's count of a text; None if it refuses that text
_PROBE_TOKENS, _PROBE_SHARE = 3400, 0.85  # of the length, as the first estimate may be too low
_WHOLE_PROBE_TOKENS, _WHOLE_PROBE_SHARE = 9000, 0.75
_FEWEST_FURTHER_CALLS = 8  # that show what a call costs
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


def calibrate_whole(source_at: Callable[[Scale], SampleSource], count: Callable[[Sample], int | None]) -> Scale | None:
    """For prompts with tools, to which a server adds much that no text shows: a fixed part, and some for each call.

    A short prompt and a longer one tell the two apart.
    """
    full = source_at(Scale()).smallest_or_full(0)
    length, ours, calls, extras = full.length, [], [], []
    for tokens in (1, min(_WHOLE_PROBE_TOKENS, _WHOLE_PROBE_SHARE * length)):
        source = source_at(Scale(length / tokens, length / tokens))
        samples = [source.smallest_or_full(number) for number in range(_FEWEST_PROBES)]
        if not all(counts := [count(sample) or 0 for sample in samples]):
            return None
        ours.append(statistics.fmean(sample.prompt_tokens or 0 for sample in samples))
        calls.append(statistics.fmean(map(_calls_in, samples)))
        extras.append(statistics.fmean(counts) - ours[-1])
    if ours[1] + extras[1] < _PLAUSIBLE_RATIO * ours[1]:
        return Scale(1.0, 1 + _USUAL_MARGINS[1])  # the replies' counts then show what the server drops
    if calls[1] < calls[0] + _FEWEST_FURTHER_CALLS or (full.prompt_tokens or 0) <= ours[1]:
        mean = 1 + extras[1] / ours[1]
    else:
        per_call = (extras[1] - extras[0]) / (calls[1] - calls[0])
        # Along the line from the longer probe to a prompt of the whole length, by our count.
        more_tokens = (full.prompt_tokens or length) - ours[1]
        slope = 1 + per_call * (_calls_in(full) - calls[1]) / more_tokens
        mean = length / (ours[1] + (length - ours[1] - extras[1]) / slope)
    return Scale(round(mean, 4), round(mean * (1 + _SMALL_MARGIN), 4))


def _calls_in(sample: Sample) -> int:
    return sum(len(turn.tool_calls) for turn in sample.prompt.turns)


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
