"""Builds request bodies, and changes them, once, when the server refuses a parameter."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from typing import Any

from ruler.backends.diagnosis import ServerError
from ruler.backends.providers import Provider
from ruler.errors import RulerError, UsageError
from ruler.records import Prompt
from ruler.settings import Settings

# When an error names two, the first is given up: `temperature` matters most to the score.
_OPTIONAL = ("stream_options", "seed", "top_k", "top_p", "stop", "temperature")
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
_OURS = ("model", "messages", "prompt", "stream", "n", "truncate_prompt_tokens")
NO_PREFILL_FIX = "Use --answer_prefix user, or --mode completion --chat_template to render the prompt here."


class RequestBuilder:
    def __init__(self, settings: Settings, provider: Provider, adapted: Callable[[str], None]) -> None:
        if not settings.extra_body.keys().isdisjoint(_LIMIT_FIELDS):
            raise UsageError(
                "--extra_body cannot set the reply's limit, which costs and windows depend on. "
                "Use --tokens_to_generate."
            )
        for name in _OURS:
            if name in settings.extra_body:
                raise UsageError(f"--extra_body cannot set {name!r}: that would change or cut the prompt or the reply.")
        if settings.mode == "chat" and settings.answer_prefix == "assistant" and provider.prefill is None:
            raise UsageError(
                f"{provider.name} cannot continue a reply, as --answer_prefix assistant needs. {NO_PREFILL_FIX}"
            )
        self._settings, self._provider, self._adapted = settings, provider, adapted
        self._limit_field = provider.chat_limit_field if settings.mode == "chat" else "max_tokens"
        self._limit_renamed = False
        self._accepted: set[str] = set()
        self._lock = threading.Lock()
        self._options = self._wanted_options()
        for name in provider.refuses:
            if self._options.pop(name, None) is not None and name != "seed":
                adapted(f"{provider.name} does not take {name}, so it is left out.")

    def _wanted_options(self) -> dict[str, Any]:
        settings = self._settings
        sampling = settings.temperature > 0
        options = {
            "temperature": settings.temperature,  # always: servers' own defaults are not 0
            "top_p": settings.top_p if settings.top_p != 1 or sampling else None,
            "top_k": settings.top_k or None,
            "seed": settings.random_seed if sampling else None,
            "stop": list(settings.stop) or None,
            "stream": settings.stream or None,
            "stream_options": {"include_usage": True} if settings.stream else None,
        }
        merged = {**options, **self._provider.body, **settings.extra_body}
        return {name: value for name, value in merged.items() if value is not None}

    def body(self, prompt: Prompt, max_tokens: int) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self._settings.model}
        if self._settings.mode == "completion":
            body["prompt"] = prompt.text
        else:
            body["messages"] = [turn._asdict() for turn in prompt.turns]
            if prompt.prefill:
                body.update(self._provider.prefill or {})
                if self._provider.trim_prefill:
                    body["messages"][-1] = {"role": "assistant", "content": prompt.prefill.rstrip()}
        with self._lock:
            return {**body, self._limit_field: max_tokens, **self._options}

    def accepted(self, sent: dict[str, Any]) -> None:
        """These parameters stay from now on: dropping one in mid-run would mix two kinds of reply."""
        self._accepted.update(sent)

    def adapt(self, sent: dict[str, Any], error: ServerError, said: str) -> bool:
        """Whether a refused request is worth sending again in today's form."""
        if "messages" in sent and sent["messages"][-1]["role"] == "assistant" and error.find("no_prefill"):
            raise RulerError(
                f"The server cannot continue a reply, as --answer_prefix assistant needs ({said}). {NO_PREFILL_FIX}"
            )
        candidates = [name for name in (*_OPTIONAL, *_LIMIT_FIELDS) if name in sent and name not in self._accepted]
        named = [name for name in candidates if name == error.field("param")]
        named += [name for name in candidates if re.search(rf"\b{name}\b", error.message[:400])]
        if not named:
            return False
        name = named[0]
        with self._lock:
            if name in self._options:
                del self._options[name]
                effect = " The server's own default applies, so answers may vary." if name == "temperature" else ""
                self._adapted(f"The server refused {name} ({said}), so it is left out.{effect}")
            elif name == self._limit_field:
                if self._limit_renamed or not error.find("unsupported"):
                    raise RulerError(f"The server refuses the reply's limit ({said}). Change --tokens_to_generate.")
                self._limit_field, self._limit_renamed = _LIMIT_FIELDS[name == "max_tokens"], True
                self._adapted(f"The server refused {name}, so {self._limit_field} is sent instead.")
        return True  # also when another thread has just made the change
