"""OpenAI's Responses API."""

from collections.abc import Mapping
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


class ResponsesWire(Wire):
    route = "/responses"
    own_fields = ("input", "instructions", "truncation", "background", "previous_response_id")
    counting = ("openai",)
    can_prefill = False
    takes_penalties = True
    caches_by_default = True

    def encode(self, request: Request, provider: Provider, marker: Mapping[str, Any] = {}) -> dict[str, Any]:
        items = [item for each in messages_of(request.content, marker, "input_text") for item in _items(each)]
        tools = [
            {"type": "function", "parameters": None, "strict": False, **tool["function"]} for tool in request.tools
        ]
        return {"input": items, **({"tools": tools} if tools else {})}

    def options(self, spec: ModelSpec, seed: int | None) -> dict[str, Any]:
        return {
            "temperature": spec.temperature,
            "top_p": None if spec.top_p == 1 else spec.top_p,
            "top_k": spec.top_k or None,
            "store": False,
            "stream": spec.stream or None,
        }

    def limit_field(self, provider: Provider) -> str:
        return "max_output_tokens"

    def decode(self, response: Response, request: Request) -> Completion:
        events = [object_in(each, response) for each in events_in(response)]
        # A stream's last event holds the whole reply.
        whole = object_in(next((event["response"] for event in events[::-1] if "response" in event), {}), response)
        whole = whole if is_stream(response) else events[0]
        if whole.get("status") not in ("completed", "incomplete") or not isinstance(whole.get("output"), list):
            raise garbled(f"the reply is not whole (status: {text_in(whole, 'status')[:50] or None})")
        answer: list[str] = []
        reasoning: list[str] = []
        items = [item for item in whole["output"] if isinstance(item, dict)]
        calls = CallParts()
        for place, item in enumerate(items):
            if item.get("type") == "function_call":
                calls.add(place, text_in(item, "call_id"), text_in(item, "name"), item.get("arguments"))
            is_answer = item.get("type") == "message" and item.get("phase") != "commentary"
            collect([item.get("summary"), item.get("content")], answer if is_answer else reasoning, reasoning)
        contents = (each for item in items if isinstance(item.get("content"), list) for each in item["content"])
        usage, reason = part(whole, "usage"), text_in(part(whole, "incomplete_details"), "reason")
        details, written = part(usage, "input_tokens_details"), count_in(usage, "output_tokens")
        # llama.cpp calls a reply that reached its limit completed.
        is_cut_off = means("cut_off", reason) or (not reason and (written or 0) >= request.max_tokens)
        is_abandoned = means("abandoned", reason)
        if whole["status"] == "incomplete" and not (is_cut_off or means("filtered", reason) or is_abandoned):
            raise garbled(f"the reply is incomplete ({reason[:50] or 'no reason is given'})")
        return Completion(
            raw=well_formed("".join(answer)),
            reasoning=well_formed("".join(reasoning)),
            finish_reason="length" if is_cut_off else reason or "stop",
            filtered=means("filtered", reason) or any(text_in(each, "refusal") for each in contents),
            is_abandoned=is_abandoned,
            input_tokens=count_in(usage, "input_tokens") or None,
            cached_tokens=count_in(details, "cached_tokens"),
            cache_write_tokens=count_in(details, "cache_write_tokens"),
            output_tokens=written,
            reasoning_tokens=count_in(part(usage, "output_tokens_details"), "reasoning_tokens"),
            served_by=text_in(whole, "model") or None,
            tool_calls=calls.whole(),
            **billing_in(whole, usage),
        )


def _items(message: dict[str, Any]) -> list[dict[str, Any]]:
    """A call and a result are items of their own."""
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}]
    calls = [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
        for call in map(ToolCall.of, message.get("tool_calls", ()))
    ]
    text = {"role": message["role"], "content": message["content"]}
    if message["role"] == "assistant":
        text["type"] = "message"  # llama.cpp refuses it otherwise
    return [text, *calls] if len(message["content"]) or not calls else calls
