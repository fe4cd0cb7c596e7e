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
    key_header: str = "Authorization"
    chat_limit_field: str = "max_tokens"
    # The fields that make it continue a last assistant message; None when it cannot.
    prefill: Mapping[str, Any] | None = field(
        default_factory=lambda: {"continue_final_message": True, "add_generation_prompt": False}
    )
    trim_prefill: bool = False
    refuses: Sequence[str] = ()
    body: Mapping[str, Any] = field(default_factory=dict)
    poll_window: bool = False  # whether to send NVCF's header that says how long a request may wait
    holds_requests: bool = False  # whether it does keep a request open for all of that time
    window: Sequence[str] = ("models",)
    tokenize: Sequence[str] = ()


_DATA = yaml.safe_load(Path(__file__).with_name("providers.yaml").read_bytes())
PROVIDERS = {name: Provider(name, **fields) for name, fields in _DATA["providers"].items()}
GENERIC = PROVIDERS["generic"]
WINDOWS: dict[str, dict[str, Any]] = _DATA["windows"]
TOKENIZERS: dict[str, dict[str, Any]] = _DATA["tokenizers"]
FINISH_REASONS: dict[str, tuple[str, ...]] = {kind: tuple(starts) for kind, starts in _DATA["finish_reasons"].items()}
PHRASES = {kind: re.compile("|".join(patterns), re.IGNORECASE) for kind, patterns in _DATA["phrases"].items()}


def provider_for(url: str, named: str | None) -> Provider:
    if named is None:
        return next((known for known in PROVIDERS.values() if known.url and re.search(known.url, url)), GENERIC)
    if named not in PROVIDERS:
        raise UsageError(f"--provider cannot be {named!r}. {suggestion(named, PROVIDERS)}")
    return PROVIDERS[named]
