"""OpenAI's chat and completions routes, which nearly every server speaks."""

from collections.abc import Mapping
from typing import Any

from ruler.ask.http.providers import Provider
from ruler.ask.http.server_error import ServerError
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
from ruler.core.messages import Request
from ruler.core.records import Completion
from ruler.core.settings import ModelSpec

_SIDES = ("prompt_tokens", "completion_tokens")


class CompletionsWire(Wire):
    route = "/completions"
    takes_penalties = True

    def encode(self, request: Request, provider: Provider, marker: Mapping[str, Any] = {}) -> dict[str, Any]:
        return {"prompt": request.content.text}

    def options(self, spec: ModelSpec, seed: int | None) -> dict[str, Any]:
        sampling = spec.temperature > 0
        return {
            "temperature": spec.temperature,  # always: servers' own defaults are not 0
            "top_p": spec.top_p if spec.top_p != 1 or sampling else None,
            "top_k": spec.top_k or None,
            "seed": seed if sampling else None,
            "stop": list(spec.stop) or None,
            "stream": spec.stream or None,
            "stream_options": {"include_usage": True} if spec.stream else None,
        }

    def limit_field(self, provider: Provider) -> str:
        return "max_tokens"

    def decode(self, response: Response, request: Request) -> Completion:
        answer: list[str] = []
        reasoning: list[str] = []
        usage: dict[str, Any] = {}
        timings: dict[str, Any] = {}
        tiered: dict[str, Any] = {}
        served_by, calls = None, CallParts()
        streamed, finish, filtered, answered = is_stream(response), None, False, False
        for event in (object_in(each, response) for each in events_in(response)):
            choice = _choice(event, response)
            served_by = text_in(event, "model") or served_by
            tiered = event if event.get("service_tier") else tiered
            usage, timings = part(event, "usage") or usage, part(event, "timings") or timings
            message = choice.get("message") or choice.get("delta")
            message = message if isinstance(message, dict) else {"content": choice.get("text")}
            collect(message.get("content"), answer, reasoning)
            listed = message.get("tool_calls")
            for place, call in enumerate(listed if isinstance(listed, list) else []):
                function, index = part(call, "function"), count_in(call, "index")
                place = place if index is None else index
                calls.add(place, text_in(call, "id"), text_in(function, "name"), function.get("arguments"))
            thoughts = message.get("reasoning_content") or message.get("reasoning") or message.get("reasoning_details")
            collect(thoughts, reasoning, reasoning)
            finish = str(choice.get("finish_reason") or finish or "").lower() or None
            filtered = filtered or bool(message.get("refusal")) or means("filtered", finish)
            answered = answered or filtered or "message" in choice or "text" in choice
        if means("failed", finish) or not (finish if streamed else answered):
            problem = "the stream ended early" if streamed else f"the reply holds no answer (finish reason: {finish})"
            raise garbled(problem)
        return Completion(
            raw=well_formed("".join(answer)),
            reasoning=well_formed("".join(reasoning)),
            finish_reason="length" if means("cut_off", finish) else finish and well_formed(finish),
            filtered=filtered,
            served_by=served_by,
            tool_calls=calls.whole(),
            **_counts(usage, timings),
            **billing_in(tiered, usage),
        )


class ChatWire(CompletionsWire):
    route = "/chat/completions"
    caches_by_default = True

    def encode(self, request: Request, provider: Provider, marker: Mapping[str, Any] = {}) -> dict[str, Any]:
        messages, prefill = messages_of(request.content, marker), request.content.prefill
        if prefill and provider.trim_prefill:
            messages[-1]["content"] = prefill.rstrip()
        tools = {"tools": request.tools} if request.tools else {}
        return {"messages": messages, **tools, **(provider.prefill or {} if prefill else {})}

    def limit_field(self, provider: Provider) -> str:
        return provider.chat_limit_field


def _choice(event: dict[str, Any], response: Response) -> dict[str, Any]:
    choices = event.get("choices")
    choice: dict[str, Any] = (
        choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
    )
    if choice.get("error"):
        raise ServerError(response.status, choice, response.headers)
    return choice


def _counts(usage: dict[str, Any], timings: dict[str, Any]) -> dict[str, Any]:
    details, read, written = part(usage, "prompt_tokens_details"), *(count_in(usage, name) for name in _SIDES)
    places = ((details, "cached_tokens"), (usage, "prompt_cache_hit_tokens"), (timings, "cache_n"))
    cached = next((count for place in places if (count := count_in(*place)) is not None), None)
    reasoning = count_in(part(usage, "completion_tokens_details"), "reasoning_tokens")
    if read and cached and cached > read:  # some servers leave those out
        read += cached
    hidden = (count_in(usage, "total_tokens") or 0) - (read or 0) - (written or 0)
    if read and hidden > 0:  # Gemini bills its thinking, and counts it only in the total
        written, reasoning = (written or 0) + hidden, reasoning or hidden
    return {
        "input_tokens": read or None,
        "cached_tokens": cached,
        "cache_write_tokens": count_in(details, "cache_write_tokens"),
        "output_tokens": written,
        "reasoning_tokens": reasoning,
    }
