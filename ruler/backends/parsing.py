"""Reads a reply, whole or streamed, into a completion."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from ruler.backends.base import Cause, Transient
from ruler.backends.diagnosis import ServerError
from ruler.backends.providers import FINISH_REASONS
from ruler.backends.transport import Response, parse_json
from ruler.files import well_formed
from ruler.records import Completion

_STREAM_START = re.compile(r"\s*(data|event|error|id|retry)?:")


def parse_reply(response: Response) -> Completion:
    """Raises ServerError for an error under any status, and Transient for a reply that is not whole."""
    text = response.text
    streamed = response.status == 200 and bool(_STREAM_START.match(text))
    content = None if streamed else parse_json(text)
    if not 200 <= response.status < 300:
        raise ServerError(response.status, text if content is None else content, response.headers)

    answer: list[str] = []
    reasoning: list[str] = []
    usage: dict[str, Any] = {}
    finish, refused, answered = None, False, False
    events: Iterable[Any] = _events(text) if streamed else [content]
    for event in events:
        choice = _choice(event, response)
        usage = event["usage"] if isinstance(event.get("usage"), dict) else usage
        message = choice.get("message") or choice.get("delta")
        message = message if isinstance(message, dict) else {"content": choice.get("text")}
        _collect(message.get("content"), answer, reasoning)
        _collect(
            message.get("reasoning_content") or message.get("reasoning") or message.get("reasoning_details"),
            reasoning,
            reasoning,
        )
        finish = str(choice.get("finish_reason") or finish or "").lower() or None
        refused = refused or bool(message.get("refusal")) or _means("refused", finish)
        answered = answered or refused or "message" in choice or "text" in choice
    never_ran = not finish and not any(answer) and usage.get("prompt_tokens") == 0
    if _means("failed", finish) or never_ran or not (finish if streamed else answered):
        raise _garbled("the stream ended early" if streamed else f"the reply holds no answer (finish reason: {finish})")
    return Completion(
        raw=well_formed("".join(answer)),
        reasoning=well_formed("".join(reasoning)),
        finish_reason="length" if _means("cut_off", finish) else finish and well_formed(finish[:100]),
        refused=refused,
        input_tokens=_count(usage.get("prompt_tokens")) or None,
        output_tokens=_count(usage.get("completion_tokens")),
    )


def _means(kind: str, finish: str | None) -> bool:
    return (finish or "").startswith(FINISH_REASONS[kind])


def _events(stream: str) -> Iterator[Any]:
    # Not splitlines(): JSON may hold other line separators unescaped.
    for line in stream.split("\n"):
        name, _, value = line.strip().partition(":")
        if name == "error":
            yield {"error": parse_json(value) or value or "error"}
        elif name == "data" and value.strip() not in ("", "[DONE]"):
            yield parse_json(value)


def _choice(event: Any, response: Response) -> dict[str, Any]:
    if isinstance(event, list) and event and isinstance(event[0], dict) and "error" in event[0]:
        event = event[0]
    if not isinstance(event, dict):
        kind = "an HTML page" if response.text.lstrip().startswith("<") else "cut off or not JSON"
        raise _garbled(f"the reply is {kind}")
    choices = event.get("choices")
    choice: dict[str, Any] = (
        choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
    )
    if event.get("error") or event.get("object") == "error" or choice.get("error"):
        raise ServerError(response.status, choice if choice.get("error") else event, response.headers)
    return choice


def _collect(content: Any, texts: list[str], reasoning: list[str]) -> None:
    if isinstance(content, str):
        texts.append(content)
    elif isinstance(content, list):
        for part in content:
            _collect(part, texts, reasoning)
    elif isinstance(content, dict):
        is_answer = content.get("type", "text") in ("text", "output_text")
        _collect(content.get("text") or content.get("thinking"), texts if is_answer else reasoning, reasoning)


def _count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 10**12 else None


def _garbled(message: str) -> Transient:
    return Transient(message, Cause.BROKEN, billable=True)
