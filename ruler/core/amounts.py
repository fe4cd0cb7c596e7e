"""Prices and numbers of tokens, as users write them."""

import math
import re

from ruler.core.errors import UsageError

_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_DEAREST_OUTPUT = 20  # times the price of input. No vendor comes near it


def parse_prices(given: str | float) -> tuple[float, ...]:
    parts = [part.strip().lstrip("$") for part in str(given).split(",")]
    try:
        prices = [float(part) for part in parts]
    except ValueError:
        prices = []
    if not 1 <= len(prices) <= 4 or not all(0 <= price < math.inf for price in prices):
        raise UsageError(
            f"--price takes IN, IN,OUT or IN,OUT,CACHED per million tokens, such as 0.15,0.60, not {given!r}."
        )
    if len(parts) > 1 and parts[0].isdecimal() and parts[1].isdecimal():
        is_odd = prices[1] > _DEAREST_OUTPUT * prices[0] or any(cached > prices[0] for cached in prices[2:3])
        if is_odd or re.fullmatch(r"0\d+", parts[1]):
            raise UsageError(
                f"--price {given} would mean ${prices[0]:g} for input and ${prices[1]:g} for output, as a comma "
                f"separates prices. Write decimals with a point, as in {parts[0]}.{parts[1]}. "
                f"If it is as you meant, write {parts[0]}.0,{','.join(parts[1:])}."
            )
    if any(cached > prices[0] for cached in prices[2:3]):
        raise UsageError(
            f"--price {given} would make cached input dearer than other input. A comma separates prices, so write "
            "decimals with a point."
        )
    return prices[0], *(prices[1:] or prices)


def parse_tokens(given: str | float) -> float:
    match = re.fullmatch(
        r"(\d{1,30}(?:\.\d+)?(?:e\+?\d{1,2})?)\s*([kmb]?)", str(given).strip().lower().replace("_", "")
    )
    if not match:
        raise UsageError(f"--budget takes tokens, such as 50m, not {given!r:.60}. For dollars, use --max_cost.")
    return float(match[1]) * _MULTIPLES[match[2]]
