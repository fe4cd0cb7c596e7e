"""The lines that make each agent tool compact its history at a number of tokens."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from string import Template

import yaml


@dataclass(frozen=True)
class _Way:
    """compaction.yaml says what the fields mean."""

    unit: str
    line: str
    plus: int = 0
    of: int | None = None
    least: float = 0
    most: float = math.inf
    most_of_window: float | None = None

    @property
    def needs_window(self) -> bool:
        return "$window" in self.line or not (self.unit == "tokens" or self.of)

    def value(self, tokens: int, window: int | None) -> float:
        amount = tokens + self.plus
        if window and self.most_of_window:
            amount = min(amount, int(self.most_of_window * window))
        if self.unit == "tokens":
            return min(amount, self.most)
        percent = 100 * amount // (self.of or window or 1)
        return min(percent if self.unit == "percent" else percent / 100, self.most)

    def lines(self, value: float, tokens: int, window: int | None) -> list[str]:
        return Template(self.line).substitute(value=value, window=window, reserved=value - tokens).split("\n")


def lines_for(tokens: int, window: int | None) -> Iterator[str]:
    for name, tool in yaml.safe_load(Path(__file__).with_name("compaction.yaml").read_bytes()).items():
        yield f"{name}:"
        yield from (f"  {line}" for line in _setting([_Way(**way) for way in tool["ways"]], tokens, window))


def _setting(ways: list[_Way], tokens: int, window: int | None) -> list[str]:
    if not window and ways[0].needs_window:
        return ["It goes by the model's window. Give that as --claimed."]
    for way in ways:
        if (value := way.value(tokens, window)) >= way.least:
            return way.lines(value, tokens, window)
    lowest = ways[-1].lines(ways[-1].least, tokens, window)
    return ["It cannot compact that early, so do that yourself. Its lowest setting is:", *lowest]
