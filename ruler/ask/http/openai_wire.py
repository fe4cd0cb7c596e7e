"""OpenAI's chat and completions routes, which nearly every server speaks."""

from typing import Any

from ruler.ask.http.providers import FINISH_REASONS, Provider
from ruler.ask.http.server_error import ServerError
from ruler.ask.http.transport import Response
from ruler.ask.http.wire import Wire, events_in, garbled, is_stream
from ruler.core.files import well_formed
from ruler.core.records import Completion, Request
from ruler.core.settings import ModelSpec


class CompletionsWire(Wire):
    route = "/completions"

    def encode(self, request: Request, provider: Provider) -> dict[str, Any]:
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

    def decode(self, response: Response) -> Completion:
        answer: list[str] = []
        reasoning: list[str] = []
        usage: dict[str, Any] = {}
        served_by = None
        streamed, finish, filtered, answered = is_stream(response), None, False, False
        for event in events_in(response):
            choice = _choice(event, response)
            served_by = event["model"] if isinstance(event.get("model"), str) and event["model"] else served_by
            usage = event["usage"] if isinstance(event.get("usage"), dict) else usage
            message = choice.get("message") or choice.get("delta")
            message = message if isinstance(message, dict) else {"content": choice.get("text")}
            _collect(message.get("content"), answer, reasoning)
            thoughts = message.get("reasoning_content") or message.get("reasoning") or message.get("reasoning_details")
            _collect(thoughts, reasoning, reasoning)
            finish = str(choice.get("finish_reason") or finish or "").lower() or None
            filtered = filtered or bool(message.get("refusal")) or _means("filtered", finish)
            answered = answered or filtered or "message" in choice or "text" in choice
        if _means("failed", finish) or not (finish if streamed else answered):
            problem = "the stream ended early" if streamed else f"the reply holds no answer (finish reason: {finish})"
            raise garbled(problem)
        read, cached = _count(usage, "prompt_tokens"), _count(usage.get("prompt_tokens_details"), "cached_tokens")
        return Completion(
            raw=well_formed("".join(answer)),
            reasoning=well_formed("".join(reasoning)),
            finish_reason="length" if _means("cut_off", finish) else finish and well_formed(finish),
            filtered=filtered,
            input_tokens=(read + cached if read and cached and cached > read else read) or None,  # some leave those out
            cached_tokens=cached,
            cache_write_tokens=_count(usage.get("prompt_tokens_details"), "cache_write_tokens"),
            output_tokens=_count(usage, "completion_tokens"),
            reasoning_tokens=_count(usage.get("completion_tokens_details"), "reasoning_tokens"),
            served_by=served_by and well_formed(served_by),
        )


class ChatWire(CompletionsWire):
    route = "/chat/completions"

    def encode(self, request: Request, provider: Provider) -> dict[str, Any]:
        messages, prefill = [turn._asdict() for turn in request.content.turns], request.content.prefill
        if prefill and provider.trim_prefill:
            messages[-1]["content"] = prefill.rstrip()
        return {"messages": messages, **(provider.prefill or {} if prefill else {})}

    def limit_field(self, provider: Provider) -> str:
        return provider.chat_limit_field


def _means(kind: str, finish: str | None) -> bool:
    return (finish or "").startswith(FINISH_REASONS[kind])


def _choice(event: Any, response: Response) -> dict[str, Any]:
    if isinstance(event, list) and event and isinstance(event[0], dict) and "error" in event[0]:
        event = event[0]
    if not isinstance(event, dict):
        kind = "an HTML page" if response.text.lstrip().startswith("<") else "cut off or not JSON"
        raise garbled(f"the reply is {kind}")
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


def _count(usage: Any, name: str) -> int | None:
    value = usage.get(name) if isinstance(usage, dict) else None
    return value if type(value) is int and 0 <= value < 10**12 else None
