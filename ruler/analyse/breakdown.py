"""What lies behind a score: kinds of wrong answer, accuracy by depth, and speed."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ruler.core.records import Reply
from ruler.record.reading import LengthResult, TaskResult, key_of
from ruler.suites.catalog import built_in_families, built_in_scorers
from ruler.suites.family import Measure
from ruler.suites.scoring import SHARE_FOUND, cleaned, found, task_score

DEPTH_BINS = 10
_ANSWERED = 0.5
WRONG_KINDS = {
    "distractor": "a distractor's value",
    "partial": "a partial answer",
    "stale": "a stale value, or another thing's",
    "invented": "an invented value",
    "missing": "a value left out",
    "wrong_tool": "a wrong tool",
    "look_up": "asked or looked it up again",
    "no_call": "no call",
    "syntax": "a call with broken syntax",
    "empty": "empty",
    "cut_off": "cut off",
    "format": "not in the form asked for",
    "other": "other",
}


def wrong_kind(task: TaskResult, reply: Reply, score: float) -> str | None:
    if score == 1:
        return None
    if reply.distractors:
        return "distractor"
    if reply.cut_off:
        return "cut_off"
    if not cleaned(reply.answer):
        return "empty"
    scorer = built_in_scorers().get(task.entry.metric)
    own = scorer._mistake(reply.answer, key_of(reply)) if scorer else None
    return own or ("partial" if score > 0 else "other")


@dataclass(frozen=True)
class Breakdown:
    strict: float | None  # None where the distractors are unknown
    wrong: dict[str, int]
    named_distractor: int
    cut_off: int
    refused: int
    truncated: int
    by_depth: list[tuple[float, int]]  # for each tenth of the context: needles found, and needles


def break_down(task: TaskResult) -> Breakdown | None:
    replies = task.replies
    if not replies:
        return None
    pairs = task.scored_replies
    kinds = Counter(wrong_kind(task, reply, score) for reply, score in pairs)
    known = all(reply.distractors is not None for reply in replies)
    hits, totals = [0.0] * DEPTH_BINS, [0] * DEPTH_BINS
    for reply, score in pairs:
        one_each = task.entry.metric == SHARE_FOUND.name and len(reply.depths) == len(reply.references) > 1
        outcomes: Sequence[float] = found(reply.answer, reply.references) if one_each else [score] * len(reply.depths)
        for depth, outcome in zip(reply.depths, outcomes, strict=True):
            tenth = max(0, min(DEPTH_BINS - 1, int(depth * DEPTH_BINS)))
            hits[tenth] += outcome
            totals[tenth] += 1
    return Breakdown(
        strict=task_score([0 if reply.distractors else score for reply, score in pairs]) if known else None,
        wrong={kind: kinds[kind] for kind in WRONG_KINDS},
        named_distractor=sum(bool(reply.distractors) for reply in replies),
        cut_off=sum(reply.cut_off for reply in replies),
        refused=sum(reply.refused for reply in replies),
        truncated=sum(reply.looks_truncated for reply in replies),
        by_depth=list(zip(hits, totals, strict=True)),
    )


def measures_of(task: TaskResult) -> dict[Measure, float]:
    family = None if task.entry.metric == "own" else built_in_families().get(task.entry.family or "")
    values = {each: list(map(each.of, task.replies)) for each in (family.measures if family else ())}
    known = {each: [value for value in found if isinstance(value, int | float)] for each, found in values.items()}
    return {each: float(np.mean(found)) for each, found in known.items() if found}


def first_breaks(lengths: Sequence[LengthResult]) -> list[tuple[int, Reply]]:
    """The questions that are answered at the first length, each with where it first loses over half of its score."""
    breaks = {}
    for name, start in lengths[0].scored.items() if lengths else ():
        before = start.scores_by_index
        for result in (result for result in reversed(lengths[1:]) if name in result.scored):
            task = result.scored[name]
            now = task.scores_by_index
            for reply, score in task.scored_replies:
                if _ANSWERED <= before.get(reply.index, 0) > 2 * max(score, now[reply.index]):
                    breaks[name, reply.index] = result.length, reply
    return sorted(breaks.values(), key=lambda each: (each[0], each[1].index))


@dataclass(frozen=True)
class Speed:
    median_seconds: float
    p95_seconds: float
    input_tokens_per_second: float  # of the whole pool, while any request was out
    output_tokens_per_second: float | None
    median_first_token_seconds: float | None


def speed(replies: Iterable[Reply]) -> Speed | None:
    timed = [
        (reply.received - reply.seconds, reply.received, reply) for reply in replies if reply.seconds and reply.received
    ]
    busy, reached = 0.0, 0.0
    for start, end, _ in sorted(timed, key=lambda entry: entry[0]):
        busy += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    if not busy:
        return None
    median, p95 = np.percentile([end - start for start, end, _ in timed], [50, 95])
    read = sum(reply.input_tokens or reply.prompt_tokens or 0 for *_, reply in timed)
    written = sum(reply.output_tokens or 0 for *_, reply in timed)
    firsts = [reply.first_token_seconds for *_, reply in timed if reply.first_token_seconds is not None]
    first = float(np.median(firsts)) if firsts else None
    return Speed(float(median), float(p95), read / busy, written / busy or None, first)
