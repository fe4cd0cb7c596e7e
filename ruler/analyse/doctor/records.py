"""A probe, its result, and a check's verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

# `late` is past a generous deadline. `void` shows nothing of the server's health, as a rate limit does not.
Outcome = Literal["found", "missed", "refused", "error", "late", "void"]
Verdict = Literal["sound", "faulty", "unknown"]
CHECKS = (
    *("anchor", "stop", "window", "cut", "reach", "cliff"),
    *("remainder", "cache_answer", "cache_speed", "concurrency", "leak"),
)


@dataclass(frozen=True)
class Probe:
    """One needle in essays. Equal probes have equal prompts."""

    tokens: int  # 0 for a greeting, which has no needle
    reply_limit: int
    depth: float
    text: int  # chooses the needle
    opening: int  # chooses the first words, so that no cache serves it
    padding: int = 0  # further tokens before the needle


@dataclass(frozen=True)
class Round:
    """Probes that go out at once."""

    probes: Sequence[Probe]
    seconds: float  # their deadline


@dataclass(frozen=True)
class Result:
    probe: Probe
    outcome: Outcome
    seconds: float
    said: str  # the reply, or the error
    sent_tokens: int = 0  # as the server should count them
    counted_tokens: int | None = None
    cached_tokens: int | None = None
    window: int | None = None  # of a refusal that blames the window: its size, or else 0
    ran_on: bool = False  # to its limit, or into another turn
    is_reasoning: bool = False  # when it was cut off
    is_foreign: bool = False  # whether it has another request's needle

    @property
    def is_found(self) -> bool:
        return self.outcome == "found"

    @property
    def is_answered(self) -> bool:
        return self.outcome in ("found", "missed")

    @property
    def failure(self) -> str:
        return f"got no reply in {self.seconds:.0f} s" if self.outcome == "late" else f"failed ({self.said})"

    @property
    def window_faults(self) -> list[str]:
        """Those that fit its failure, if that was due to its length."""
        return ["hang", "wrong_window"] if self.outcome == "late" else ["wrong_window"]

    def is_counted_under(self, share: float) -> bool:
        return self.counted_tokens is not None and self.counted_tokens < share * self.sent_tokens


@dataclass(frozen=True)
class Check:
    name: str
    verdict: Verdict
    text: str
    kinds: Sequence[str] = ()  # of the known faults that it is consistent with, the likeliest first
    shown_by: Sequence[Sequence[Probe]] = ()  # the rounds that reproduce it
    starts_at: int | None = None  # the length in tokens
