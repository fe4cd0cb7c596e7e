"""Fits a made-up history of tool calls to what a model or its server wants of one."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from ruler.ask.http.providers import CALL_IDS, HISTORY_FIELDS

_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}  # Gemini's own dummy


def fit_history(messages: Sequence[dict[str, Any]], model: str, fields: Collection[str]) -> None:
    """It changes these messages, which are in the shape of OpenAI's chat route."""
    if re.search(CALL_IDS["models"], model, re.IGNORECASE):
        _rename_calls(messages)
    for number, message in enumerate((each for each in messages if each["role"] == "assistant"), start=1):
        if "reasoning_content" in fields:  # the same words in every turn make a model write nothing
            message["reasoning_content"] = f"This is step {number}."
        if "thought_signature" in fields:
            for call in message.get("tool_calls", ()):
                call["extra_content"] = _SIGNATURE


def lacking_field(messages: Sequence[dict[str, Any]], refusal: str) -> str | None:
    """The field that a refusal asks for, unless these messages had it."""
    first = next((each for each in messages if each.get("tool_calls")), None)
    if first is None:
        return None
    is_sent = {
        "reasoning_content": "reasoning_content" in first,
        "thought_signature": "extra_content" in first["tool_calls"][0],
    }
    asked = (name for name, words in HISTORY_FIELDS.items() if re.search(words, refusal, re.IGNORECASE))
    return next((name for name in asked if not is_sent[name]), None)


def _rename_calls(messages: Sequence[dict[str, Any]]) -> None:
    ids: dict[str, str] = {}
    calls = (call for message in messages for call in message.get("tool_calls", ()))
    for index, call in enumerate(calls):
        ids[call["id"]] = CALL_IDS["shape"].format(name=call["function"]["name"], index=index)
        call["id"] = ids[call["id"]]
    for message in messages:
        if message.get("tool_call_id") in ids:
            message["tool_call_id"] = ids[message["tool_call_id"]]
