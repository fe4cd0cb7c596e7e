"""What a wire format is: the shape of one API's requests and replies, with no input or output of its own."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from sseclient import SSEClient

from ruler.ask.backend import Cause, Transient
from ruler.ask.http.providers import FINISH_REASONS, Provider
from ruler.ask.http.server_error import ServerError
from ruler.ask.http.transport import Response, parse_json
from ruler.core.files import well_formed
from ruler.core.messages import Prompt, Request, ToolCall
from ruler.core.records import Completion
from ruler.core.settings import ModelSpec

_STREAM_START = re.compile(r"\s*(data|event|error|id|retry)?:")
_SOME_TEXT = re.compile(rb'"(?:content|text|reasoning|reasoning_content|thinking|delta)": ?"[^"]')
_ERROR_LINE = re.compile(rb"^error:", re.MULTILINE)  # older llama.cpp sends these, which are no part of the standard


class Wire(ABC):
    route: str  # what follows /v1 in the URL
    own_fields: Sequence[str] = ()  # that --extra_body must not set
    headers: Mapping[str, str] = MappingProxyType({})
    key_header: str | None = None  # beside the provider's
    counting: Sequence[str] = ()  # its own way to count a text, from providers.yaml
    can_prefill = True
    takes_penalties = False
    caches_by_default = False  # whether OpenAI writes a prompt to its cache unless it is told not to
    cache_marker: str | None = None  # the one that it always needs, from providers.yaml

    @abstractmethod
    def encode(self, request: Request, provider: Provider, marker: Mapping[str, Any] = {}) -> dict[str, Any]:
        """The fields of a body that hold the prompt. `marker` goes on a context that is shared, to have it cached."""

    @abstractmethod
    def options(self, spec: ModelSpec, seed: int | None) -> dict[str, Any]:
        """The fields that are the same in every request. None leaves one out."""

    @abstractmethod
    def limit_field(self, provider: Provider) -> str:
        """The name of the field that limits the reply."""

    @abstractmethod
    def decode(self, response: Response, request: Request) -> Completion:
        """Raises ServerError for an error under any status, and Transient for a reply that is not whole."""


def messages_of(prompt: Prompt, marker: Mapping[str, Any], kind: str = "text") -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = [
        {"role": turn.role, "content": turn.content, **turn.tool_fields()} for turn in prompt.turns
    ]
    if marker and prompt.context_id:
        last = messages[-2 if prompt.prefill else -1]
        context, question = prompt.divided(last["content"])
        last["content"] = [{"type": kind, "text": context, **marker}, {"type": kind, "text": question}]
    return messages


class CallParts:
    """Puts together the tool calls of a reply, which a stream sends in pieces."""

    def __init__(self) -> None:
        self._calls: dict[object, list[str]] = {}

    def add(self, place: object, call_id: str, name: str, arguments: Any) -> None:
        call = self._calls.setdefault(str(place), ["", "", ""])
        call[0], call[1] = call[0] or call_id, call[1] or name
        call[2] += arguments if isinstance(arguments, str) else "" if arguments is None else json.dumps(arguments)

    def whole(self) -> list[ToolCall]:
        return [ToolCall(*map(well_formed, (id_, name, text or "{}"))) for id_, name, text in self._calls.values()]


def is_stream(response: Response) -> bool:
    return response.status == 200 and bool(_STREAM_START.match(response.text))


def events_in(response: Response) -> Iterator[Any]:
    """The JSON of each event in a stream, or of the whole reply. What is not JSON is None."""
    if not 200 <= response.status < 300:
        content = response.json()
        raise ServerError(response.status, response.text if content is None else content, response.headers)
    if not is_stream(response):
        yield response.json()
        return
    for event in SSEClient(iter([_ERROR_LINE.sub(b"event: error\ndata:", response.body)])).events():
        content = parse_json(event.data)
        if event.event == "error":
            raise ServerError(response.status, content or event.data, response.headers)
        if event.data.strip() not in ("", "[DONE]"):
            yield content


def object_in(event: Any, response: Response) -> dict[str, Any]:
    """Raises if the event is an error, or no JSON object."""
    if isinstance(event, list) and event and isinstance(event[0], dict) and "error" in event[0]:
        event = event[0]
    if not isinstance(event, dict):
        kind = "an HTML page" if response.text.lstrip().startswith("<") else "cut off or not JSON"
        raise garbled(f"the reply is {kind}")
    if event.get("error") or "error" in (event.get("object"), event.get("type")):
        raise ServerError(response.status, event, response.headers)
    return event


def first_token_seconds(response: Response) -> float | None:
    first = _SOME_TEXT.search(response.body) if is_stream(response) else None
    return next((round(seconds, 4) for size, seconds in response.arrivals if first and size >= first.end()), None)


def part(content: Any, name: str) -> dict[str, Any]:
    found = content.get(name) if isinstance(content, dict) else None
    return found if isinstance(found, dict) else {}


def text_in(content: Any, name: str) -> str:
    found = content.get(name) if isinstance(content, dict) else None
    return well_formed(found) if isinstance(found, str) else ""


def count_in(usage: Any, name: str) -> int | None:
    value = usage.get(name) if isinstance(usage, dict) else None
    return value if type(value) is int and 0 <= value < 10**12 else None


def billing_in(reply: Any, usage: Any) -> dict[str, Any]:
    """The fields of a Completion that change what its tokens cost.

    With the user's own key at a vendor, a router's `cost` is only its fee. A gateway that knows no price reports 0.
    """
    upstream = part(usage, "cost_details").get("upstream_inference_cost") if usage.get("is_byok") is True else 0
    amounts: list[Any] = [usage.get("cost"), upstream]
    is_whole = all(type(each) in (int, float) and 0 <= each < 10**6 for each in amounts)
    tier = text_in(reply, "service_tier") or text_in(usage, "service_tier")
    return {
        "cost": (sum(amounts) or None) if is_whole else None,
        "service_tier": tier if re.fullmatch(r"[a-z_]{1,20}", tier) else None,
    }


def collect(content: Any, texts: list[str], reasoning: list[str]) -> None:
    """Sort the parts of a message into its answer and its reasoning."""
    if isinstance(content, str):
        texts.append(content)
    elif isinstance(content, list):
        for each in content:
            collect(each, texts, reasoning)
    elif isinstance(content, dict):
        is_answer = content.get("type", "text") in ("text", "output_text", "text_delta")
        collect(content.get("text") or content.get("thinking"), texts if is_answer else reasoning, reasoning)


def means(kind: str, finish: str | None) -> bool:
    return (finish or "").startswith(FINISH_REASONS[kind])


def garbled(message: str) -> Transient:
    return Transient(message, Cause.BROKEN, billable=True)
