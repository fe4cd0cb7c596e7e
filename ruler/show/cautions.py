"""What in one length's replies may make its scores other than the model's own."""

import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from ruler.analyse.length_card import LengthCard
from ruler.analyse.scorecard import Scorecard
from ruler.core.records import Reply
from ruler.plan.source import falls_short
from ruler.record.compatibility import counts_sentences
from ruler.record.count_check import OVER_LENGTH, meaning_of
from ruler.record.nvidia.reading import first_row
from ruler.record.reading import LengthResult
from ruler.suites.haystacks import UNEVEN
from ruler.text.reasoning import marker_like, reasoning_format

_FULL_FROM, _LEAST_FILL = 4000, 0.95


def cautions(card: Scorecard, length: LengthCard) -> Iterator[str]:
    result = length.result
    replies = [reply for task in result.tasks.values() for reply in task.replies]
    yield from _reasoning(card, result, replies)
    yield from _misplaced_prefix(card, result, replies)
    yield from _bunched_needles(result)
    for name, task in result.tasks.items():
        sizes = [reply.length for reply in task.replies if reply.length and not task.entry.rows]
        if short := [size for size in sizes if falls_short(size, result.length, result.manifest.scale(name))]:
            yield (
                f"{len(short)} of the {len(sizes)} prompts of {name} fall short of the length, with {min(short):,} "
                "tokens in the shortest. Its score is not one for this length."
            )
    if length.failed:
        counts = ", ".join(
            f"{len(task.failed)} of {task.asked} in {name}" for name, task in result.tasks.items() if task.failed
        )
        why = "some rows do not fit the window" if length.is_partial else "samples kept failing"
        worst, best = (
            sum(task.assuming(score).score or 0 for task in result.scored.values()) / len(result.scored)
            for score in (0, 1)
        )
        yield (
            f"{why}, and are in no score: {counts}. "
            f"The average is {worst:.1f} if they are all wrong, and {best:.1f} if they are all right."
        )
    if length.is_partial:
        yield "the bin is partial, and takes no part in the verdict. If the window grows, add --redo empty."
    if count := sum(reply.redone == "empty" for reply in replies):
        yield f"{count:,} samples were asked again with --redo empty, as nothing had been generated."
    if count := sum(bool(reply.empty_tries and reply.text.strip()) for reply in replies):
        yield (
            f"{count:,} samples first came back with nothing generated, and were answered when asked again. "
            "If that was the model and not the server, the scores are too high."
        )
    if redone := dict.fromkeys(reply.task for reply in replies if reply.redone == "all"):
        yield f"asked again with --redo: {', '.join(redone)}. The earlier replies stay in the log."


def _reasoning(card: Scorecard, result: LengthResult, replies: Sequence[Reply]) -> Iterator[str]:
    command, stale = f"ruler score {shlex.quote(str(card.model.folder))}", result.with_reasoning
    known = Counter(reply.task in result.manifest.generated_here for reply in stale)
    unknown = Counter(filter(None, (marker_like(reply.answer) for reply in replies if not stale)))
    if known[True]:
        yield f"reasoning was scored as the answer in {known[True]:,} replies. This corrects it at no cost: {command}"
    if known[False]:
        yield f"{known[False]:,} of another program's predictions hold reasoning, which is scored with their answers."
    if unknown:
        markers = ", ".join(marker for marker, _ in unknown.most_common(3))
        yield (
            f"reasoning may have been scored: answers hold {markers}, which is no marker that we know. "
            f"If it marks reasoning: {command} --reasoning_markers OPEN CLOSE"
        )
    if result.manifest.settings.get("chat_template"):
        ended = [
            r for r in replies if r.finish_reason == "stop" and r.answer and result.tasks[r.task].entry.opens_reasoning
        ]
        if any(reply.raw is None and not reply.reasoning for reply in ended):
            yield (
                "reasoning may have been scored: the chat template opens it, and some replies end without closing it. "
                """If the server drops special tokens, run again with --extra_body '{"skip_special_tokens": false}'."""
            )


def _misplaced_prefix(card: Scorecard, result: LengthResult, replies: Sequence[Reply]) -> Iterator[str]:
    """Earlier releases put the prefix after the opening of a new turn, whatever the template."""
    settings = result.manifest.settings_of(card.suite.name)
    old = [name for name, task in result.scored.items() if task.entry.continues_turn is None]
    if not (old and settings.get("chat_template") and settings.get("answer_prefix") == "assistant"):
        return
    prompt = str(first_row(result.paths.data(old[0])).get("input", ""))
    fix = "the scores are not the model's. Run again with a new --run_name."
    if reasoning_format().cannot_be_answered_after(prompt) or any(
        reasoning_format().split(r.text).closed for r in replies
    ):
        yield f"warning: an earlier ruler put the answer prefix inside the reasoning or before a header, so {fix}"
    elif not prompt:
        yield f"made by an earlier ruler. If the template opens the reasoning, the answer prefix lay in it, and {fix}"


def _bunched_needles(result: LengthResult) -> Iterator[str]:
    """The text is not at hand, so the depths must show it: by Kolmogorov's distance from an even spread."""
    names = [name for name in counts_sentences(result.manifest) if name in result.tasks]
    depths = sorted(depth for name in names for reply in result.tasks[name].replies for depth in reply.depths)
    if not depths:
        return
    distance = max(abs(depth - (place + 0.5) / len(depths)) for place, depth in enumerate(depths))
    luck, made = 1.36 / math.sqrt(len(depths)), "an earlier ruler placed the needles by counting sentences"
    if distance > max(UNEVEN, luck):
        yield f"warning: {made}, which bunched them in this text. The scores mislead: run again with a new --run_name."
    elif luck > 2 * UNEVEN:
        yield f"{made}, which bunches them in a text with logs or tables. These samples are too few to tell."


def count_cautions(card: Scorecard) -> Iterator[str]:
    """How the prompts' sizes, by the server's own count, differ from their lengths. Each is said once."""
    warnings = [warning for length in card.lengths for warning in length.result.manifest.warnings]
    yield from {meaning_of(each): each for each in reversed(warnings) if OVER_LENGTH not in each}.values()
    excesses, fills = [], defaultdict(list)
    for result in (length.result for length in card.lengths if length.result.manifest.approximate):
        for name, task in (pair for pair in result.tasks.items() if not pair[1].entry.rows):
            counted = [r for r in task.replies if r.input_tokens and not (r.looks_truncated or r.undercounted)]
            sizes = [(r.input_tokens or 0) + (task.entry.answer_tokens or 0) for r in counted]
            excesses += [size / result.length - 1 for size in sizes if size > result.length]
            sizes = sizes or [reply.length for reply in task.replies if reply.length]
            fill = fmean(sizes) / result.length + result.manifest.margin / 100 if sizes else 1
            if task.entry.calibration and result.length >= _FULL_FROM and fill < _LEAST_FILL:
                fills[name].append(f"{int(100 * fmean(sizes) / result.length)}% at {result.length}")
    if excesses:
        yield f"By the server's count, {len(excesses):,} prompts were over their length, by up to {max(excesses):.1%}."
    if fills:
        each = "; ".join(f"{name} fills {', '.join(shares)}" for name, shares in fills.items())
        yield f"With no tokenizer, a wider margin keeps some tasks within their length. On average, {each}."
