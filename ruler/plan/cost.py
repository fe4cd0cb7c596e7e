"""What a job will cost, and what it did cost."""

from __future__ import annotations

from dataclasses import dataclass

from ruler.core.records import Reply

Prices = tuple[float, float] | None


def money(input_tokens: float, output_tokens: float, prices: tuple[float, float]) -> float:
    return (input_tokens * prices[0] + output_tokens * prices[1]) / 1e6


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 or amount == 0 else f"${amount:.2g}"


@dataclass
class Estimate:
    """Upper bounds: prompts are taken as full, and replies as long as their limit."""

    requests: int = 0
    done: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: Estimate) -> Estimate:
        return Estimate(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def line(self, label: str, prices: Prices) -> str:
        cost = f", at most {dollars(money(self.input_tokens, self.output_tokens, prices))}" if prices else ""
        done = f"; {self.done:,} already done" if self.done else ""
        return (
            f"{label}: {self.requests:,} requests, {self.input_tokens:,} input tokens, "
            f"up to {self.output_tokens:,} output tokens{cost}{done}"
        )


@dataclass
class Usage:
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    uncounted: int = 0  # replies for which the server gave no usage

    def add(self, reply: Reply) -> None:
        self.requests += 1
        self.input_tokens += reply.input_tokens or reply.prompt_tokens or 0
        self.output_tokens += reply.output_tokens or 0
        self.uncounted += reply.input_tokens is None

    def line(self, prices: Prices) -> str:
        cost = f", {dollars(money(self.input_tokens, self.output_tokens, prices))}" if prices else ""
        source = (
            f" ({self.uncounted:,} replies came with no usage: input by our count, output unknown)"
            if self.uncounted
            else ""
        )
        return (
            f"Used: {self.requests:,} requests, {self.input_tokens:,} input tokens, "
            f"{self.output_tokens:,} output tokens{cost}{source}"
        )
