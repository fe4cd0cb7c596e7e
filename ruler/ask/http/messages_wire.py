"""Anthropic's Messages API."""

import json
from collections.abc import Iterable, Mapping
from itertools import groupby
from types import MappingProxyType
from typing import Any

from ruler.ask.http.providers import Provider
from ruler.ask.http.transport import Response
from ruler.ask.http.wire import (
    CallParts,
    Wire,
    billing_in,
    collect,
    count_in,
    events_in,
    garbled,
    is_stream,
    means,
    messages_of,
    object_in,
    part,
    text_in,
)
from ruler.core.files import well_formed
from ruler.core.messages import Request, ToolCall
from ruler.core.records import Completion
from ruler.core.settings import ModelSpec

_ENDED = ("end_turn", "stop_sequence")


class MessagesWire(Wire):
    route = "/messages"
    headers = MappingProxyType({"anthropic-version": "2023-06-01"})  # later versions take no temperature
    key_header = "x-api-key"
    own_fields = ("system",)
    counting = ("anthropic",)
    cache_marker = "cache_control"

    def encode(self, request: Request, provider: Provider, marker: Mapping[str, Any] = {}) -> dict[str, Any]:
        turns, prefill = request.content.turns, request.content.prefill
        messages = _with_blocks(each for each in messages_of(request.content, marker) if each["role"] != "system")
        if prefill:
            messages[-1]["content"] = prefill.rstrip()
        system = [{"type": "text", "text": turn.content} for turn in turns if turn.role == "system"]
        tools = [_tool(tool["function"]) for tool in request.tools]
        return {
            name: value for name, value in {"messages": messages, "system": system, "tools": tools}.items() if value
        }

    def options(self, spec: ModelSpec, seed: int | None) -> dict[str, Any]:
        return {
            "temperature": spec.temperature,
            "top_p": None if spec.top_p == 1 else spec.top_p,
            "top_k": spec.top_k if (spec.top_k or 0) > 0 else None,
            "stop_sequences": [text for text in spec.stop if text.strip()] or None,  # we apply the others ourselves
            "stream": spec.stream or None,
        }

    def limit_field(self, provider: Provider) -> str:
        return "max_tokens"

    def decode(self, response: Response, request: Request) -> Completion:
        answer: list[str] = []
        reasoning: list[str] = []
        usage: dict[str, Any] = {}
        finish, served_by, has_content, calls = "", "", False, CallParts()
        for event in (object_in(each, response) for each in events_in(response)):
            message, delta = part(event, "message") or event, part(event, "delta")
            collect([message.get("content"), event.get("content_block"), delta], answer, reasoning)
            _collect_calls(event, calls)
            usage |= {name: count for name, count in part(message, "usage").items() if count is not None}
            finish = text_in(delta, "stop_reason") or text_in(message, "stop_reason") or finish
            served_by, has_content = text_in(message, "model") or served_by, "content" in message
        if means("failed", finish) or not (finish if is_stream(response) else has_content):
            raise garbled("the stream ended early" if is_stream(response) else "the reply holds no answer")
        plain, cached, stored = (
            count_in(usage, f"{kind}input_tokens") for kind in ("", "cache_read_", "cache_creation_")
        )
        return Completion(
            raw=well_formed("".join(answer)),
            reasoning=well_formed("".join(reasoning)),
            finish_reason="length" if means("cut_off", finish) else "stop" if finish in _ENDED else finish or None,
            filtered=means("filtered", finish),
            input_tokens=(plain or 0) + (cached or 0) + (stored or 0) or None,
            cached_tokens=cached,
            cache_write_tokens=stored,
            output_tokens=count_in(usage, "output_tokens"),
            reasoning_tokens=count_in(part(usage, "output_tokens_details"), "thinking_tokens"),
            served_by=served_by or None,
            tool_calls=calls.whole(),
            **billing_in({}, usage),
        )


def _tool(function: Mapping[str, Any]) -> dict[str, Any]:
    described = {name: function[name] for name in ("name", "description") if name in function}
    return {**described, "input_schema": function.get("parameters", {"type": "object"})}


def _with_blocks(messages: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """A call is a block of the assistant's message, and the results of its calls are blocks of one user message."""
    sent: list[dict[str, Any]] = []
    for role, group in groupby(messages, lambda message: message["role"]):
        if role == "tool":
            results = [
                {"type": "tool_result", "tool_use_id": each["tool_call_id"], "content": each["content"]}
                for each in group
            ]
            sent.append({"role": "user", "content": results})
        else:
            sent += [_with_calls(each) if "tool_calls" in each else each for each in group]
    return sent


def _with_calls(message: dict[str, Any]) -> dict[str, Any]:
    text = [{"type": "text", "text": message["content"]}] if len(message["content"]) else []
    calls = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": json.loads(call.arguments)}
        for call in map(ToolCall.of, message["tool_calls"])
    ]
    return {"role": message["role"], "content": [*text, *calls]}


def _collect_calls(event: dict[str, Any], calls: CallParts) -> None:
    content, started, delta = event.get("content"), part(event, "content_block"), part(event, "delta")
    for place, block in enumerate(content if isinstance(content, list) else []):
        if text_in(block, "type") == "tool_use":
            calls.add(place, text_in(block, "id"), text_in(block, "name"), block.get("input"))
    if started.get("type") == "tool_use":
        calls.add(event.get("index"), text_in(started, "id"), text_in(started, "name"), None)
    if delta.get("type") == "input_json_delta":
        calls.add(event.get("index"), "", "", text_in(delta, "partial_json"))
