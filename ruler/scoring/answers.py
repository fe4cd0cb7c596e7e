"""Finds the answer in a reply: what is left without an echo of the prompt and without the reasoning."""

import re
from collections import Counter
from dataclasses import replace

from ruler.core.messages import Prompt
from ruler.core.records import Reply
from ruler.plan.plan import generous_reply_limit
from ruler.record.manifest import Manifest
from ruler.text.reasoning import Reading, reasoning_format

VERSION = 2  # raise it when the same reply gets another answer
_EDGE = 60  # characters that identify each end of the prompt
_TEMPLATE_ROOM = 500  # characters that a chat template may put before an echoed prompt
_ENOUGH_EVIDENCE = 100  # finished replies
_ROOM_TO_REASON = 1024  # tokens. A limit as high as that was chosen with reasoning in mind
STARVED_FIX = "Run it with --reasoning, and with a far higher --tokens_to_generate or none, under a new --run_name."


class AnswerFinder:
    """For one length's folder. But for the size of an echo, it needs only the manifest and the reply's log row."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        markers = [*manifest.declared_markers, *filter(None, [manifest.reasoning_markers])]
        self._format = reasoning_format(*((opening, closing) for opening, closing in markers))
        opened = [name for name, entry in manifest.tasks.items() if entry.opens_reasoning]
        self.rules = f"{VERSION} {markers} {bool(opened)}"
        self._started_inside: Counter[tuple[str, bool]] = Counter()  # finished replies, by suite

    def echo_in(self, raw: str, prompt: Prompt) -> int:
        """How many characters at the start only repeat the prompt, or the start that we gave the reply."""
        own = _without_echo(raw, prompt)
        answer = self._format.split(own).answer
        if (rest := _after(answer, prompt.prefill)) != answer:
            own = own[own.rfind(answer) + len(answer) - len(rest) :]
        return len(raw) - len(own)

    def observe(self, reply: Reply) -> bool:
        """Learn from a finished reply whether replies start inside reasoning. Returns whether that changed our mind."""
        suite, seen = self._manifest.tasks[reply.task].suite, self._started_inside
        if seen[suite, True] + seen[suite, False] >= _ENOUGH_EVIDENCE or reply.finish_reason != "stop":
            return False
        before, split = self._evidence(suite), self._format.split(reply.text)
        if reply.text.strip() and not (split.opened or reply.reasoning):
            seen[suite, split.closed] += 1
        return before != self._evidence(suite)

    def with_answer(self, reply: Reply) -> Reply:
        """The reply with its answer found anew. The score is not touched."""
        text, echoed = reply.text, reply.echoed
        settings = self._manifest.settings_of(self._manifest.tasks[reply.task].suite)
        reading = self._format.read(text[echoed:], reply.cut_off, reply.references, self._manifest.end_token)
        is_unanswered = reply.refused or (not reading.has_ended and self._never_left_reasoning(reply))
        answer = "" if is_unanswered else reading.answer
        for marker in filter(None, settings.get("stop") or ()):  # in case the server refused or ignored them
            answer = answer.partition(marker)[0]
        if reply.tool_calls:  # so that all which shows or counts answers has them too
            calls = (f"{call['name']}({call['arguments']})" for call in reply.tool_calls)
            answer = "\n".join([answer, *calls]).strip()
        return replace(reply, answer=answer, raw=None if text == answer else text)

    def reading(self, reply: Reply) -> Reading:
        return self._format.read(reply.text[reply.echoed :], reply.cut_off, reply.references, self._manifest.end_token)

    def shows_reasoning(self, reply: Reply) -> bool:
        if reply.reasoning_tokens or (reply.reasoning.strip() and reply.reasoning != reply.text):
            return True
        own = reply.text[reply.echoed :]
        if reply.cut_off and not (reply.text or reply.refused):
            return reply.output_tokens != 0  # it is hidden
        if reply.raw is None or not own.strip():
            return False
        reading = self.reading(reply)
        return reading.has_thought or (not (reading.has_ended or reply.answer) and self._never_left_reasoning(reply))

    def is_starved(self, reply: Reply) -> bool:
        """Whether it is wrong, and reasoning took up the tokens that its answer needed."""
        return reply.cut_off and reply.score < 1 and self.shows_reasoning(reply) and not self.reading(reply).has_ended

    def _evidence(self, suite: str) -> bool | None:
        lead = self._started_inside[suite, True] - self._started_inside[suite, False]
        return lead > 0 if lead else None

    def _never_left_reasoning(self, reply: Reply) -> bool:
        """When the template opens the reasoning, a reply that is cut off inside it has neither marker."""
        if not reply.cut_off or reply.reasoning or self._format.split(reply.text).closed:
            return False
        entry = self._manifest.tasks[reply.task]
        if entry.opens_reasoning and self._manifest.settings.get("chat_template"):
            return True  # we rendered it ourselves
        # A server may render another template than ours, or ours with thinking off.
        if (evidence := self._evidence(entry.suite)) is not None:
            return evidence
        extra = entry.thinking_off_tokens
        thinking_off = abs(extra) > 1 and reply.input_tokens == (reply.prompt_tokens or 0) + extra
        return entry.opens_reasoning and not thinking_off


def tolerated_starvation(manifest: Manifest, suite: str) -> float:
    """The share of starved replies up to which a score is still the model's. Under a generous limit, it always is."""
    limit = manifest.settings_of(suite).get("tokens_to_generate") or 0
    if limit >= generous_reply_limit(manifest.window):
        return 1
    return 0.5 if limit >= _ROOM_TO_REASON else 0.02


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
