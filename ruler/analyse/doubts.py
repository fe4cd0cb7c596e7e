"""What shows that a length's scores are not the model's own at that length. Such a length gets no verdict."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ruler.core.records import Reply
from ruler.plan.source import falls_short
from ruler.record.reading import LengthResult, score_of
from ruler.scoring.answers import STARVED_FIX, AnswerFinder, tolerated_starvation
from ruler.scoring.count_check import TRUNCATION_FIX
from ruler.suites.catalog import built_in_scorers
from ruler.suites.suite import Suite
from ruler.text.reasoning import reasoning_format
from ruler.text.tool_calls import PARSER_FIX, calls_in, has_call_markup

_FEW = 0.02  # of a length's replies. They move its average by at most 2 points, and get a note
_FAR_LONGER = 1.2  # a prompt by the server's count, as a share of its length
_AFRESH = "Run again with a new --run_name."


def doubt_of(result: LengthResult, suite: Suite) -> str | None:
    """The cause and the fix."""
    if not (replies := _scored_replies(result)):
        return None
    checks = (_starvation, _unparsed_calls, _stale_answers, _unclosed_reasoning, _wrong_sizes, _recorded)
    return next((doubt for check in checks for doubt in check(result, suite, replies)), None)


def is_starved(result: LengthResult, suite: Suite) -> bool:
    return any(_starvation(result, suite, _scored_replies(result)))


def _scored_replies(result: LengthResult) -> list[Reply]:
    return [reply for task in result.scored.values() for reply in task.replies]


def _unparsed_calls(result: LengthResult, suite: Suite, replies: Sequence[Reply]) -> Iterator[str]:
    """In a long history, a model may stop calling tools, or garble a call. A parser would have taken a sound one."""
    scorers = {name: built_in_scorers().get(task.entry.metric) for name, task in result.tasks.items()}
    own = [reply for reply in replies if (scorer := scorers[reply.task]) and scorer._needs_calls]
    as_text = [reply.answer for reply in own if not (reply.tool_calls or reply.score)]
    marked = list(filter(has_call_markup, as_text))
    has_no_call = bool(as_text) and not any(reply.tool_calls for reply in own)
    if sum(bool(calls_in(text)) for text in marked) > _FEW * len(own) or (has_no_call and 2 * len(marked) > len(own)):
        yield f"the server passes the model's tool calls on as text. {PARSER_FIX} Then add --redo all."
    elif has_no_call and 2 * len(as_text) > len(own) and result.length <= suite.baseline_length:
        yield f"no reply calls a tool, so the model may not see them. {PARSER_FIX} Then add --redo all."


def _stale_answers(result: LengthResult, suite: Suite, replies: Sequence[Reply]) -> Iterator[str]:
    manifest, known = result.manifest, reasoning_format()
    checked = manifest.generated_here if manifest.answer_rules == AnswerFinder(manifest).rules else {}
    stale = []
    for reply in (reply for reply in replies if reply.task not in checked):
        answer = known.read(reply.answer, reply.cut_off, reply.references).answer
        scorer = built_in_scorers().get(manifest.tasks[reply.task].metric)
        if answer != reply.answer and not (scorer and score_of(replace(reply, answer=answer), scorer) == reply.score):
            stale.append(reply)
    if stale:
        command = f"ruler score {shlex.quote(str(result.paths.root.parent.parent))}"
        fix = f"This corrects it at no cost: {command}" if stale[0].task in manifest.generated_here else _AFRESH
        yield f"reasoning, or text past the end of the turn, was scored in {len(stale):,} replies. {fix}"


def _starvation(result: LengthResult, suite: Suite, replies: Sequence[Reply]) -> Iterator[str]:
    finder, tolerated = AnswerFinder(result.manifest), tolerated_starvation(result.manifest, suite.name)
    if (starved := sum(map(finder.is_starved, replies))) > tolerated * len(replies):
        yield f"the model reasons, and the limit cut off {starved:,} of its {len(replies):,} replies. {STARVED_FIX}"
    if tolerated == 1 or (room_helped := result.manifest.room_helped.get(suite.name)) is False:
        return
    if room_helped:
        yield f"the model answers only when it has more room than the limit leaves. {STARVED_FIX}"
    # Reasoning may have no markup. No model that is sound fails an anchor task on a short text.
    anchors, settings = [reply for reply in replies if reply.task in suite.anchors], result.manifest.settings
    is_chat = settings.get("mode") != "completion" or settings.get("chat_template")
    is_all_cut = bool(anchors) and all(reply.cut_off and reply.score == 0 for reply in anchors)
    if is_all_cut and is_chat and result.length <= suite.baseline_length:
        yield f"the limit cut off every reply to {anchors[0].task} before any answer. {STARVED_FIX}"


def unclosed_reasoning(result: LengthResult, replies: Sequence[Reply]) -> int:
    """How many replies end inside the reasoning that our own rendering of the chat template opened."""
    if not result.manifest.settings.get("chat_template"):
        return 0
    ended = (r for r in replies if r.finish_reason == "stop" and result.tasks[r.task].entry.opens_reasoning)
    return sum(bool(reply.answer) and reply.raw is None and not reply.reasoning for reply in ended)


def _unclosed_reasoning(result: LengthResult, suite: Suite, replies: Sequence[Reply]) -> Iterator[str]:
    if (count := unclosed_reasoning(result, replies)) > _FEW * len(replies):
        yield (
            f"the chat template opens the reasoning, and {count:,} replies end without closing it. If the server drops "
            """special tokens, add --extra_body '{"skip_special_tokens": false}', under a new --run_name."""
        )


def short_prompts(result: LengthResult, replies: Sequence[Reply]) -> list[Reply]:
    fitted = (reply for reply in replies if not result.tasks[reply.task].entry.rows)
    scales = {name: result.manifest.scale(name) for name in result.tasks}
    return [each for each in fitted if each.length and falls_short(each.length, result.length, scales[each.task])]


def _wrong_sizes(result: LengthResult, suite: Suite, replies: Sequence[Reply]) -> Iterator[str]:
    few = _FEW * len(replies)
    if len(short := short_prompts(result, replies)) > few:
        yield (
            f"{len(short):,} prompts of {', '.join(dict.fromkeys(reply.task for reply in short))} fall short of the "
            f"length, with {min(reply.length or 0 for reply in short):,} tokens in the shortest. "
            "Leave out that task or this length, under a new --run_name."
        )
    cut = sum(reply.looks_truncated and not result.tasks[reply.task].entry.allow_truncation for reply in replies)
    if cut > few:
        yield (
            f"the server counts far fewer tokens than we do in {cut:,} prompts, so it may have cut them. "
            f"{TRUNCATION_FIX}, or check --tokenizer_path. --allow_truncation takes the scores as they are."
        )
    sizes = (reply.input_tokens or 0 for reply in replies if not result.tasks[reply.task].entry.rows)
    if (long := sum(size > _FAR_LONGER * result.length + 200 for size in sizes)) > len(replies) / 2:
        yield f"by the server's count, {long:,} prompts are far over the length. Check --tokenizer_path. {_AFRESH}"


def _recorded(result: LengthResult, suite: Suite, replies: Sequence[Reply]) -> Iterator[str]:
    yield from (task.entry.doubt for task in result.scored.values() if task.entry.doubt)
