"""Builds request bodies, and changes them, once, when the server refuses a parameter."""

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ruler.ask.http.endpoint import Endpoint
from ruler.ask.http.histories import fit_history, lacking_field
from ruler.ask.http.openai_wire import ChatWire
from ruler.ask.http.providers import CACHE_MARKERS, CACHE_WRITES, PROVIDERS, Provider
from ruler.ask.http.server_error import ServerError
from ruler.core.errors import RulerError, UsageError
from ruler.core.messages import Request
from ruler.core.settings import ModelSpec

_FOR_A_CACHE = (
    *CACHE_WRITES["opt_out"],
    *CACHE_MARKERS,
    *{key for each in PROVIDERS.values() for key in each.cache_keys},
)
# When an error names two, the first is given up: `temperature` matters most to the score.
_OPTIONAL = (
    *_FOR_A_CACHE,
    *dict.fromkeys(name for each in PROVIDERS.values() for name in each.penalties),
    "stream_options",
    "store",
    "seed",
    "top_k",
    "top_p",
    "stop",
    "stop_sequences",
    "temperature",
)
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
_OURS = ("model", "messages", "prompt", "stream", "n", "truncate_prompt_tokens")
NO_PREFILL_FIX = "Use --answer_prefix user, or --mode completion --chat_template to render the prompt here."


class RequestBuilder:
    def __init__(
        self, spec: ModelSpec, endpoint: Endpoint, seed: int | None, prefills: bool, adapted: Callable[[str], None]
    ) -> None:
        wire, provider = endpoint.wire, endpoint.provider
        if not spec.extra_body.keys().isdisjoint((*_LIMIT_FIELDS, wire.limit_field(provider))):
            raise UsageError(
                "--extra_body cannot set the reply's limit, which costs and windows depend on. "
                "Use --tokens_to_generate."
            )
        for name in (*_OURS, *wire.own_fields):
            if name in spec.extra_body:
                raise UsageError(f"--extra_body cannot set {name!r}: that would change or cut the prompt or the reply.")
        if prefills and (provider.prefill is None or not wire.can_prefill):
            who = provider.name if wire.can_prefill else f"--mode {spec.mode}"
            raise UsageError(f"{who} cannot continue a reply, as --answer_prefix assistant needs. {NO_PREFILL_FIX}")
        self._model, self._wire, self._provider, self._adapted = spec.model, wire, provider, adapted
        self._limit_field = wire.limit_field(provider)
        self._limit_renamed = False
        self._accepted: set[str] = set()
        self._history_fields: frozenset[str] = frozenset()
        self._lock = threading.Lock()
        opt_out = CACHE_WRITES["opt_out"] if wire.caches_by_default and _may_charge_for_cache(spec, provider) else {}
        penalties = provider.penalties if endpoint.resets_penalties and wire.takes_penalties else {}
        wanted = {**wire.options(spec, seed), **penalties, **opt_out, **_merged(provider.body, spec.extra_body)}
        self._options = {name: value for name, value in wanted.items() if value is not None}
        _check_forwarded(spec, provider, self._options)
        marker = wire.cache_marker or provider.cache_marker or (CACHE_WRITES["marker"] if opt_out else None)
        self._caching = {*filter(None, [marker]), *(() if wire.cache_marker else provider.cache_keys)} - {
            *spec.extra_body
        }
        for name in provider.refuses:
            if self._options.pop(name, None) is not None and name != "seed":
                adapted(f"{provider.name} does not take {name}, so it is left out.")

    def body(self, request: Request) -> dict[str, Any]:
        with self._lock:
            options = {self._limit_field: request.max_tokens, **self._options}
            caching = sorted(self._caching) if request.content.context_id else []
        marker = {name: CACHE_MARKERS[name] for name in caching if name in CACHE_MARKERS}
        keys = {name: request.content.context_id for name in caching if name not in marker}
        encoded = self._wire.encode(request, self._provider, marker)
        if request.tools and isinstance(self._wire, ChatWire):
            fit_history(encoded["messages"], self._model or "", self._history_fields)
        return {"model": self._model, **encoded, **options, **keys}

    @property
    def parameters(self) -> list[str]:
        return [self._limit_field, *self._options]

    def keep_to(self, parameters: Sequence[str]) -> None:
        """Go on as an earlier job had to."""
        self._limit_field = parameters[0]
        for name in [name for name in self._options if name in _OPTIONAL and name not in parameters]:
            del self._options[name]
            if name not in _FOR_A_CACHE:
                self._adapted(f"The server refused {name}, so it is left out.")

    def accepted(self, sent: dict[str, Any]) -> None:
        """These parameters stay from now on: dropping one in mid-run would mix two kinds of reply."""
        self._accepted.update(sent)

    def check_prefill(self, sent: dict[str, Any], error: ServerError, said: str) -> None:
        if "messages" in sent and sent["messages"][-1]["role"] == "assistant" and error.find("no_prefill"):
            raise RulerError(
                "The server cannot continue a reply, as --answer_prefix assistant needs "
                f"(HTTP {error.status}: {said}). {NO_PREFILL_FIX}"
            )

    def adapt(self, sent: dict[str, Any], error: ServerError, said: str) -> bool:
        """Whether a refused request is worth sending again in today's form."""
        if "tools" in sent and (field := lacking_field(sent.get("messages") or [], error.message)):
            with self._lock:
                if field not in self._history_fields:
                    self._history_fields |= {field}
                    self._adapted(f"The server wants a {field} in the agent's earlier turns, so one is made up.")
            return True
        candidates = [
            name
            for name in (*_OPTIONAL, *_LIMIT_FIELDS, self._limit_field)
            if (name in sent or name in _markers_in(sent)) and name not in self._accepted
        ]
        named = [name for name in candidates if name == error.field("param")]
        named += [name for name in candidates if re.search(rf"\b{name}\b", error.message[:400])]
        if not named:
            return False
        name = named[0]
        with self._lock:
            if name in _FOR_A_CACHE:  # a model that does not know one of these does without
                self._options.pop(name, None)
                self._caching -= {name, *([CACHE_WRITES["marker"]] if name in CACHE_WRITES["opt_out"] else [])}
            elif name in self._options:
                del self._options[name]
                effect = " The server's own default applies, so answers may vary." if name == "temperature" else ""
                self._adapted(f"The server refused {name} ({said}), so it is left out.{effect}")
            elif name == self._limit_field:
                if self._limit_renamed or name not in _LIMIT_FIELDS or not error.find("unsupported"):
                    raise RulerError(f"The server refuses the reply's limit ({said}). Change --tokens_to_generate.")
                self._limit_field, self._limit_renamed = _LIMIT_FIELDS[name == "max_tokens"], True
                self._adapted(f"The server refused {name}, so {self._limit_field} is sent instead.")
        return True  # also when another thread has just made the change


def _merged(ours: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The user's fields win. In a list of entries with ids, that holds for each entry."""
    merged = {**ours, **given}
    for name, entries in ours.items():
        if isinstance(entries, list) and isinstance(theirs := given.get(name), list):
            ids = [each.get("id") for each in theirs if isinstance(each, dict)]
            merged[name] = [*theirs, *(each for each in entries if each["id"] not in ids)]
    return merged


def _check_forwarded(spec: ModelSpec, provider: Provider, options: Mapping[str, Any]) -> None:
    matters = [*spec.extra_body, *(["top_k"] if spec.temperature > 0 else [])]
    for name in matters:
        if provider.forwards is not None and name in options and name not in provider.forwards:
            raise UsageError(
                f"{provider.name} drops {name} without a word, so the scores would not be for these settings. "
                "Leave it out, or set it in the deployment, or give the function's own URL."
            )


def _markers_in(sent: dict[str, Any]) -> set[str]:
    contents = (message["content"] for message in (sent.get("messages") or sent.get("input") or [])[-2:])
    return {name for content in contents if isinstance(content, list) for name in CACHE_MARKERS if name in content[0]}


def _may_charge_for_cache(spec: ModelSpec, provider: Provider) -> bool:
    is_newer, is_older = (re.match(CACHE_WRITES[age], spec.model or "") for age in ("newer", "older"))
    return bool(is_newer) or (provider.hides_model_names and not is_older)
