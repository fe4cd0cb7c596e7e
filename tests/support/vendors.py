"""A stand-in for a hosted API. It speaks three API shapes, counts by its own tokenizer, and keeps its own bill."""

import hashlib
import json
import threading
from dataclasses import dataclass
from itertools import takewhile

from tests.support.reader import read
from tests.support.server import Response, Server, error, stream

FRAME = 9  # tokens around each message


@dataclass
class Tariff:
    """Dollars per million tokens."""

    input: float = 1
    output: float = 2
    cached: float | None = None
    write: float | None = None  # where every prompt is written to the cache, unless the request opts out
    tier: tuple | None = None  # the input tokens past which it holds, and its factors for input and output
    needs_marker: bool = False  # whether only what a request marks is cached, as with Anthropic


def text_of(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def turns_of(body):
    given = body.get("messages") or body.get("input") or body.get("prompt") or ""
    turns = [given] if isinstance(given, str) else [text_of(turn["content"]) for turn in given]
    return [text_of(body["system"]), *turns] if "system" in body else turns


def marked_start(body):
    """The prompt up to the part that is marked for the cache, or nothing."""
    given, text = body.get("messages") or body.get("input"), ""
    for turn in given if isinstance(given, list) else ():
        for part in [{"text": turn["content"]}] if isinstance(turn["content"], str) else turn["content"]:
            text += part["text"]
            if part.keys() & {"cache_control", "prompt_cache_breakpoint"}:
                return text
    return ""


class Vendor(Server):
    def __init__(self, count, answer=None, tariff=None, models=None, window=None, counts=False, thinking=0, **options):
        self.count, self.answer, self.tariff = count, answer or _read_or_not, tariff or Tariff()
        self.models, self.window, self.has_counting_route, self.thinking = models, window, counts, thinking
        self.hidden = lambda prompt: 0  # tokens of thinking that are billed beyond the reply limit
        self.service_tier, self.markup = None, 1  # with no tier, a markup is reported in usage.cost
        self.dearest = 0.0  # of the requests
        self.bill, self.cached, self.limits, self.asked = 0.0, 0, {}, []
        self._last_prompt, self._marked, self._billing = "", set(), threading.Lock()
        super().__init__(self.post, self.get, **options)

    def get(self, request):
        entries = [{"id": name} if isinstance(name, str) else name for name in self.models or ()]
        if entries and request.path.endswith("/v1/models"):
            return Response({"data": entries})
        named = [entry for entry in entries if request.path.endswith(f"/v1/models/{entry['id']}")]
        return Response(named[0]) if named else Response("Not Found", 404)

    def post(self, request):
        body, route = request.body, request.path.partition("?")[0].rpartition("/")[2]
        is_counting = self.has_counting_route and route in ("count_tokens", "input_tokens")
        if route not in ("completions", "messages", "responses") and not is_counting:
            return Response("Not Found", 404)
        if self.models and body["model"] not in [name if isinstance(name, str) else name["id"] for name in self.models]:
            return error(404, f"The model {body['model']} does not exist", code="model_not_found")
        turns = turns_of(body)
        prompt = "".join(turns)
        tokens = self.count(prompt) + FRAME * len(turns)
        if is_counting:
            return Response({"input_tokens": tokens})
        limit = next(
            body[name] for name in ("max_tokens", "max_completion_tokens", "max_output_tokens") if name in body
        )
        if self.window and tokens + limit > self.window:
            return error(400, f"prompt is too long: {tokens + limit} tokens > {self.window} maximum")
        marked = marked_start(body)
        was_stored = hash(marked) in self._marked  # not before its first reply, so requests at the same time all miss
        text = self.answer(prompt)
        hidden = self.hidden(prompt)
        written = min(limit, self.count(text) + self.thinking) + hidden
        cached, stored, cost = self.charge(body, prompt, tokens, written, marked, was_stored)
        self.limits[hashlib.sha256(prompt.encode()).hexdigest()] = limit
        self.asked.append((tokens, limit))
        shape = {"completions": _chat, "messages": _message, "responses": _response}[route]
        response = shape(body, text, tokens, cached, stored, written, min(self.thinking + hidden, written))
        if self.service_tier:
            (response.body["usage"] if route == "messages" else response.body)["service_tier"] = self.service_tier
        elif self.markup != 1:
            response.body["usage"]["cost"] = cost
        return response

    def charge(self, body, prompt, tokens, written, marked, was_stored):
        tariff = self.tariff
        with self._billing:
            same = takewhile(lambda pair: pair[0] == pair[1], zip(prompt, self._last_prompt, strict=False))
            self._last_prompt = prompt
            caches = tariff.cached is not None and body.get("prompt_cache_options") != {"mode": "explicit"}
            cached = self.count(prompt[: sum(1 for _ in same)]) // 128 * 128 if caches else 0
            stored = tokens - cached if caches and tariff.write else 0
            if marked or tariff.needs_marker:
                cached, stored = (self.count(marked), 0) if was_stored else (0, self.count(marked))
                self._marked.add(hash(marked))
            dearer = tariff.tier[1:] if tariff.tier and tokens > tariff.tier[0] else (1, 1)
            read = (
                (tokens - cached - stored) * tariff.input + cached * (tariff.cached or 0) + stored * (tariff.write or 0)
            )
            cost = self.markup * (read * dearer[0] + written * tariff.output * dearer[1]) / 1e6
            self.bill, self.dearest = self.bill + cost, max(self.dearest, cost)
            self.cached += cached
        return cached, stored, cost


def _read_or_not(prompt):
    try:
        return read(prompt) or "?"
    except (ValueError, IndexError):  # a probe is no task
        return "?"


def _events(*events):
    return stream(*(f"event: {event['type']}\ndata: {json.dumps(event)}" for event in events))


def _chat(body, text, tokens, cached, stored, written, thought):
    """As Gemini does, it counts its thinking only in the total."""
    details = {"cached_tokens": cached, "cache_write_tokens": stored}
    usage = {"prompt_tokens": tokens, "completion_tokens": written - thought, "total_tokens": tokens + written}
    head = {"id": "1", "created": 1, "model": body["model"], "usage": usage | {"prompt_tokens_details": details}}
    choice, message = {"index": 0, "finish_reason": "stop"}, {"role": "assistant", "content": text}
    if body.get("stream"):
        return stream(
            head | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}, "data: [DONE]"
        )
    content = {"message": message} if "messages" in body else {"text": text}
    return Response(head | {"object": "chat.completion", "choices": [choice | content]})


def _message(body, text, tokens, cached, stored, written, thought):
    usage = {"input_tokens": tokens - cached - stored, "output_tokens": written}
    usage |= {"cache_read_input_tokens": cached, "cache_creation_input_tokens": stored}
    blocks = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}] * bool(thought) + [
        {"type": "text", "text": text}
    ]
    head = {"id": "1", "type": "message", "role": "assistant", "model": body["model"]}
    if not body.get("stream"):
        return Response(head | {"content": blocks, "stop_reason": "end_turn", "usage": usage})
    events = [{"type": "message_start", "message": head | {"content": [], "usage": usage | {"output_tokens": 1}}}]
    for index, block in enumerate(blocks):
        kind = block["type"]
        events.append({"type": "content_block_start", "index": index, "content_block": block | {kind: ""}})
        deltas = ({"type": f"{kind}_delta", kind: piece} for piece in (block[kind][:2], block[kind][2:]))
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events += [{"type": "content_block_stop", "index": index}, {"type": "ping"}]
    ending = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": written}}
    return _events(*events, ending, {"type": "message_stop"})


def _response(body, text, tokens, cached, stored, written, thought):
    usage = {"input_tokens": tokens, "output_tokens": written, "total_tokens": tokens + written}
    usage["input_tokens_details"] = {"cached_tokens": cached, "cache_write_tokens": stored}
    usage["output_tokens_details"] = {"reasoning_tokens": thought}
    content = [{"type": "output_text", "text": text, "annotations": []}]
    output = [{"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "Hm."}]}] * bool(thought)
    output.append({"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content})
    head = {"id": "1", "object": "response", "created_at": 1, "model": body["model"], "error": None}
    head |= {"parallel_tool_calls": False, "tool_choice": "auto", "tools": []}
    whole = head | {"status": "completed", "output": output, "usage": usage}
    if not body.get("stream"):
        return Response(whole)
    place = {"item_id": "m", "output_index": 0, "content_index": 0, "logprobs": []}
    return _events(
        {"type": "response.created", "sequence_number": 0, "response": head | {"status": "in_progress", "output": []}},
        {"type": "response.output_text.delta", "sequence_number": 1, "delta": text, **place},
        {"type": "response.completed", "sequence_number": 2, "response": whole},
    )
