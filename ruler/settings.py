"""The settings of a job, one field a flag, checked when they are made."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ruler.errors import UsageError, suggestion
from ruler.records import OFFICIAL_SAMPLES

MAX_LENGTH = 16 * 1024**2
MAX_SAMPLES = 100_000
MAX_THREADS = 2048

PathLike = str | os.PathLike[str]
Lengths = int | str | Sequence[int | str]

CHOICES = {
    "mode": ("chat", "completion"),
    "backend": ("http", "hf"),
    "answer_prefix": ("user", "assistant", "none"),
    "tokenizer_type": ("hf", "openai", "nemo", "sentencepiece", "server", "gemini"),
    "dtype": ("auto", "float32", "float16", "bfloat16"),
}
_RANGES = {
    "num_samples": (1, MAX_SAMPLES),
    "threads": (1, MAX_THREADS),
    "temperature": (0, 100),
    "top_p": (0, 1),
    "top_k": (-1, 10**9),
    "tokens_to_generate": (1, MAX_LENGTH),
    "timeout": (0.001, 10**6),
    "max_retries": (0, 1000),
    "patience": (0, 10**7),
    "rpm": (0.001, 10**12),
    "tpm": (1, 10**15),
    "margin": (0, 50),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each field has the meaning and the default of the flag with its name."""

    url: str | None = field(default=None, repr=False)  # may hold a secret
    model: str | None = None
    mode: str = "chat"
    backend: str = "http"

    tasks: str | Sequence[str] = "all"
    max_seq_length: Lengths = 4000
    num_samples: int = OFFICIAL_SAMPLES
    random_seed: int = 42

    tokenizer_path: PathLike | None = None
    tokenizer_type: str = "hf"
    trust_remote_code: bool = False
    margin: float = 0.0

    answer_prefix: str = "user"
    chat_template: bool = False
    chat_template_file: PathLike | None = None
    haystack: PathLike | None = None
    task_file: PathLike | None = None
    wording: PathLike | None = None

    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int | None = None
    tokens_to_generate: int | None = None
    stop: Sequence[str] = ()
    extra_body: Mapping[str, Any] = field(default_factory=dict, repr=False)

    provider: str | None = None
    api_key_env: str | None = None
    header: Sequence[str] = field(default=(), repr=False)
    status_url: str | None = field(default=None, repr=False)
    stream: bool = False
    threads: int = 4
    timeout: float = 300.0
    max_retries: int = 8
    patience: float = 900.0
    rpm: float | None = None
    tpm: float | None = None
    price: str | None = None

    device_map: str = "auto"
    dtype: str = "auto"

    result_dir: PathLike = "./"
    run_name: str | None = None
    same_endpoint: bool = False
    save_prompts: bool = True
    anchor_gate: bool = True
    allow_truncation: bool = False
    shard: str | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise UsageError(
                    f"--{name} cannot be {getattr(self, name)!r}. {suggestion(getattr(self, name), choices)}"
                )
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                raise UsageError(f"--{name} must be from {low:,} to {high:,}, not {value:,}.")
        if self.renders_template and self.mode == "chat":
            raise UsageError("--chat_template is for a completions endpoint: add --mode completion, or drop it.")
        for name in ("stop", "header"):
            if isinstance(getattr(self, name), str):
                object.__setattr__(self, name, (getattr(self, name),))
        _ = self.lengths, self.prices, self.share  # parse now, so that a mistake shows before any work

    @property
    def lengths(self) -> list[int]:
        """The lengths to run, shortest first."""
        given = self.max_seq_length
        return sorted(set(parse_lengths(given, "--max_seq_length")))

    @property
    def renders_template(self) -> bool:
        return self.chat_template or self.chat_template_file is not None

    @property
    def prices(self) -> tuple[float, float] | None:
        """The price of a million input tokens and of a million output tokens."""
        if self.price is None:
            return None
        try:
            prices = [float(part.strip().lstrip("$")) for part in str(self.price).split(",")]
        except ValueError:
            prices = []
        if len(prices) not in (1, 2) or not all(0 <= price < math.inf for price in prices):
            raise UsageError(f"--price takes IN or IN,OUT per million tokens, such as 0.15,0.60, not {self.price!r}.")
        return prices[0], prices[-1]

    @property
    def share(self) -> tuple[int, int] | None:
        """This shard's number, from 0, and the count of shards. N/N is 0/N, so both ways of counting work."""
        if self.shard is None:
            return None
        match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", self.shard.strip())
        if not match or int(match[1]) > int(match[2]) or not 1 <= int(match[2]) <= self.num_samples:
            raise UsageError(
                f"--shard takes I/N, such as 0/4, with I at most N and N at most --num_samples, not {self.shard!r}."
            )
        return int(match[1]) % int(match[2]), int(match[2])


def parse_lengths(given: Lengths, flag: str) -> list[int]:
    """Read `4k,32k,128000`, in the order given."""
    parts = str(given).split(",") if isinstance(given, int | str) else list(given)
    filled = [part for part in parts if str(part).strip()]
    if any(re.fullmatch(r"0\d+", str(part).strip()) for part in filled):
        raise UsageError(f"{flag}: commas separate lengths, so write {given!r} without a thousands separator.")
    return [parse_length(part, flag) for part in filled or [""]]


def parse_length(given: int | str, flag: str) -> int:
    """Read a number of tokens, with k for 1024 and m for 1024²."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d{1,6})?)\s*([km]?)", str(given).strip().lower())
    tokens = float(match[1]) * {"": 1, "k": 1024, "m": 1024**2}[match[2]] if match else 0.0
    if tokens < 1 or not tokens.is_integer():
        raise UsageError(f"{flag} takes a whole number of tokens, such as 4000, 32k or 1m, not {given!r}.")
    if tokens > MAX_LENGTH:
        raise UsageError(f"{flag} {given} is past the limit of {MAX_LENGTH:,} tokens (16m).")
    return int(tokens)
