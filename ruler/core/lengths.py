"""Context lengths, as users write them."""

import re
from collections.abc import Iterable, Sequence

from ruler.core.errors import UsageError

MAX_LENGTH = 16 * 1024**2

NO_FILLER = 512  # what the label 0k stands for, as a folder's length cannot be 0
_SHORTEST_IN_RANGE = 129  # in 4-128k, the 4 has lost its k
Length = int | str
Lengths = Length | Sequence[Length]

_POWER_OF_TWO_FOR = {1000 * 2**power: 1024 * 2**power for power in range(2, 11)} | {1_000_000: 1024**2}


def parse_lengths(given: Lengths, flag: str) -> list[int]:
    """Read `4k,32k,128000`, in the order given. `4k-128k` stands for the doubling lengths."""
    parts = str(given).split(",") if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    filled = [part for part in parts if str(part).strip()]
    if any(re.fullmatch(r"0\d+", str(part).strip()) for part in filled):
        raise UsageError(f"{flag}: commas separate lengths, so write {given!r} without a thousands separator.")
    return [length for part in filled or [""] for length in _one_or_range(part, flag)]


def _one_or_range(given: Length, flag: str) -> list[int]:
    ends = re.fullmatch(r"\s*(\d[^-\u2013]*)[-\u2013]\s*(\d.*)", str(given))
    if not ends:
        return [parse_length(given, flag)]
    shortest, longest = (parse_length(end, flag) for end in ends.groups())
    if shortest > longest or shortest < _SHORTEST_IN_RANGE:
        raise UsageError(f"{flag}: write a range from short to long, with both units, such as 4k-128k, not {given!r}.")
    return doubling(shortest, longest)


def doubling(shortest: int, longest: int) -> list[int]:
    """The shortest length and its doubles, up to and with the longest."""
    doubles = (shortest * 2**power for power in range(longest.bit_length()))
    return [*(length for length in doubles if length < longest), longest]


def parse_length(given: Length, flag: str) -> int:
    """Read a number of tokens, with k for 1024 and m for 1024²."""
    if flag in ("--max_seq_length", "--baseline_length") and str(given).strip().lower() == "0k":
        return NO_FILLER
    match = re.fullmatch(r"(\d{1,15}(?:\.\d{1,6})?)\s*([km]?)", str(given).strip().lower())
    tokens = float(match[1]) * {"": 1, "k": 1024, "m": 1024**2}[match[2]] if match else 0.0
    if tokens < 1 or not tokens.is_integer():
        raise UsageError(f"{flag} takes a whole number of tokens, such as 4000, 32k or 1m, not {given!r}.")
    if tokens > MAX_LENGTH:
        raise UsageError(f"{flag} {given} is past the limit of {MAX_LENGTH:,} tokens (16m).")
    return int(tokens)


def optional_length(given: Length | None, flag: str) -> int | None:
    return None if given is None else parse_length(given, flag)


def short_length(length: int) -> str:
    """For people: 128K for 131,072. Other lengths stay in full, so that 128,000 is not mistaken for it."""
    for unit, size in (("M", 1024**2), ("K", 1024)):
        if length % size == 0 and length % 1000:  # 128,000 happens to be 125 times 1024
            return f"{length // size}{unit}"
    return f"{length:,}"


def nominal(length: int) -> int:
    """32,768 for 32,000, and so on. NVIDIA's lengths are round thousands where the paper's are powers of two."""
    return _POWER_OF_TWO_FOR.get(length, length)


def counterpart(length: int, among: Iterable[int]) -> int | None:
    """The length itself if it is among those, or else one that counts as the same."""
    alike = (other for other in among if nominal(other) == nominal(length))
    return min(alike, key=lambda other: other != length, default=None)
