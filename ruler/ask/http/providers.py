"""Reads providers.yaml, the one place that says how servers differ."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ruler.core.errors import UsageError, suggestion


@dataclass(frozen=True)
class Provider:
    name: str
    url: str | None = None  # a pattern that recognises it
    owner: str | None = None  # or its `owned_by` in /v1/models
    base: str | None = None  # the path of its routes, for a URL that is only its host
    key_variable: str | None = None  # its usual one
    key_hosts: str | None = None  # a pattern for the only hosts that are sent that variable's key unasked
    vendor: str | None = None  # its name in genai-prices
    has_hub_models: bool = True  # whether its models' names may be those of Hugging Face
    hides_model_names: bool = False  # whether users name the models themselves
    key_header: str = "Authorization"
    chat_limit_field: str = "max_tokens"
    # The fields that make it continue a last assistant message; None when it cannot.
    prefill: Mapping[str, Any] | None = field(
        default_factory=lambda: {"continue_final_message": True, "add_generation_prompt": False}
    )
    trim_prefill: bool = False
    refuses: Sequence[str] = ()
    forwards: Sequence[str] | None = None  # a gateway's only options; it drops the others without a word
    # Neutral values, where the server would otherwise take the penalties that the model's own files name.
    penalties: Mapping[str, float] = field(default_factory=dict)
    loads_on_demand: bool = False  # so that its window shows only after a reply. It may cut a prompt to fit that
    characters_per_token: float | None = None  # by which its rate limit counts a prompt
    batch_prefixes: Sequence[Sequence[str]] = (("/v1", "/v1"),)  # of a batch's route and its rows', to try in turn
    body: Mapping[str, Any] = field(default_factory=dict)
    poll_window: bool = False  # whether to send NVCF's header that says how long a request may wait
    holds_requests: bool = False  # whether it does keep a request open for all of that time
    cache_marker: str | None = None  # what marks a shared context for its cache
    batch_modes: Sequence[str] = ()  # the routes that its batches take
    caches_chat: bool = True  # whether its OpenAI-compatible route has a cache
    cache_keys: Sequence[str] = ()  # the fields that send the requests on one context to one machine
    window: Sequence[str] = ("models",)
    tokenize: Sequence[str] = ()


_DATA = yaml.safe_load(Path(__file__).with_name("providers.yaml").read_bytes())
PROVIDERS = {name: Provider(name, **fields) for name, fields in _DATA["providers"].items()}
GENERIC = PROVIDERS["generic"]
WINDOWS: dict[str, dict[str, Any]] = _DATA["windows"]
TOKENIZERS: dict[str, dict[str, Any]] = _DATA["tokenizers"]
FINISH_REASONS: dict[str, tuple[str, ...]] = {kind: tuple(starts) for kind, starts in _DATA["finish_reasons"].items()}
CACHE_WRITES: dict[str, Any] = _DATA["cache_writes"]
CACHE_MARKERS: dict[str, Any] = _DATA["cache_markers"]
CALL_IDS: dict[str, str] = _DATA["call_ids"]
HISTORY_FIELDS: dict[str, str] = _DATA["history_fields"]
PHRASES = {kind: re.compile("|".join(patterns), re.IGNORECASE) for kind, patterns in _DATA["phrases"].items()}


def provider_for(url: str, named: str | None, host: str | None = None) -> Provider:
    """`host` is a Host header, by which a gateway may be reached under a bare address."""
    if named is None:
        url = re.sub("(?<=//)[^/]*", lambda _: host, url, count=1) if host else url
        return next((known for known in PROVIDERS.values() if known.url and re.search(known.url, url)), GENERIC)
    if named not in PROVIDERS:
        raise UsageError(f"--provider cannot be {named!r}. {suggestion(named, PROVIDERS)}")
    return PROVIDERS[named]
