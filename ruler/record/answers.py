"""Finds the answer in a reply: what is left without an echo of the prompt and without the reasoning."""

import re
from collections.abc import Sequence

from ruler.core.records import Completion, Prompt

_OPENING = re.compile(r"<(?:think|thinking|thought)>|\[THINK\]")
_CLOSING = re.compile(r"</(?:think|thinking|thought)>|\[/THINK\]")
_EDGE = 60  # characters that identify each end of the prompt
_TEMPLATE_ROOM = 500  # characters that a chat template may put before an echoed prompt


def extract_answer(completion: Completion, prompt: Prompt, stop: Sequence[str], starts_thinking: bool) -> str:
    """`starts_thinking` says that the chat template opens the reasoning, so the reply has no opening tag."""
    if completion.filtered:
        return ""
    text = _without_echo(completion.raw, prompt)
    *reasoning, text = _CLOSING.split(text)
    if starts_thinking and not reasoning and not completion.reasoning and completion.finish_reason == "length":
        return ""
    text = _OPENING.split(text, maxsplit=1)[0]
    if prompt.prefill:
        text = _after(text, prompt.prefill)
    if reasoning:
        text = text.lstrip()
    for marker in filter(None, stop):  # in case the server refused or ignored them
        text = text.partition(marker)[0]
    return text


def _without_echo(text: str, prompt: Prompt) -> str:
    # By its two ends and its size, since servers re-space an echo and drop special tokens from it.
    if len(text) < 0.8 * len(prompt.input):
        return text
    question = str(prompt.input).strip()
    if text.lstrip().startswith(question):
        return _after(text.lstrip()[len(question) :], prompt.answer_prefix)
    plain = re.sub(r"<[^<>\s]{1,40}>", "", question).strip()
    lines = [line.strip() for line in plain.split("\n") if len(line.strip()) > 20] or [plain]
    start = text.find(lines[0][:_EDGE], 0, _TEMPLATE_ROOM + _EDGE)
    end = text.find(lines[-1][-_EDGE:], start + int(0.8 * len(plain)) - _EDGE)
    if start < 0 or end < 0:
        return text
    return _after(text[end + len(lines[-1][-_EDGE:]) :], prompt.answer_prefix)


def _after(text: str, start: str) -> str:
    start = start.strip()
    return text.lstrip()[len(start) :] if start and text.lstrip().startswith(start) else text
