"""What a model's tokens cost: as --price says, or as the genai-prices library knows. Neither needs the network."""

from __future__ import annotations

import importlib.util
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta, timezone
from typing import Annotated, Any, NamedTuple

from annotated_types import Interval, MinLen

from ruler.core.records import Expense, Reply

Dollars = Annotated[float, Interval(ge=0, le=1e15)]  # per million tokens
BATCH_SHARE = 0.5  # of the price, at every provider that has batches
_USUAL_WRITE_SURCHARGE = 1.25
_DEARER_TIERS = {"priority": 2.0, "fast": 2.0, "ultrafast": 3.0}  # OpenAI's usual factors
_USUAL_TIERS = {**_DEARER_TIERS, "flex": 0.5}
_MINUTES_A_DAY = 24 * 60
_KINDS = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")


@dataclass(frozen=True)
class Rate:
    input: Dollars
    output: Dollars
    cached: Dollars
    cache_write: Dollars
    above: int = 0  # past this many input tokens, it holds for the whole request
    from_minute: int = 0  # of the day in UTC, where some hours are cheaper


@dataclass(frozen=True)
class Price:
    rates: Annotated[list[Rate], MinLen(1)]  # by their minute, and then by their tier
    source: str
    stated: float  # Unix time. A folder goes by its latest price
    service_tiers: dict[str, Dollars] = field(default_factory=_USUAL_TIERS.copy)  # each one's factor on the rates

    @classmethod
    def given(cls, figures: Sequence[float], service_tiers: Mapping[str, float] = _USUAL_TIERS) -> Price:
        usual = (*figures[:2], figures[0], _USUAL_WRITE_SURCHARGE * figures[0])
        input_price, output, cached, cache_write = *figures, *usual[len(figures) :]
        rates = [Rate(input_price, output, cached, cache_write)]
        return cls(rates, "--price", round(time.time(), 3), dict(service_tiers))

    @property
    def is_free(self) -> bool:
        return not self.most(10**9, 10**9)

    def factor(self, service_tier: object) -> float:
        return self.service_tiers.get(str(service_tier), 1.0)

    def of(self, billed: Reply | Expense, unknown_output: int = 0) -> float:
        """What was billed. A gateway may put a nominal cost on a model that the user knows to be free."""
        if billed.cost is not None and not self.is_free:
            return billed.cost
        return self.listed(billed, unknown_output) * (1 if billed.in_batch else self.factor(billed.service_tier))

    def listed(self, billed: Reply | Expense, unknown_output: int = 0) -> float:
        """Where the server gave no count, ours stands in for the input, and `unknown_output` for the output."""
        read, written = input_of(billed), unknown_output if billed.output_tokens is None else billed.output_tokens
        minute = (billed.received or 0) // 60 % _MINUTES_A_DAY
        begun = (rate for rate in reversed(self.rates) if rate.from_minute <= minute and rate.above < read)
        rate = next(begun, self.rates[0])
        cached, stored = billed.cached_tokens or 0, billed.cache_write_tokens or 0
        plain = max(0, read - cached - stored)
        live = (plain * rate.input + cached * rate.cached + stored * rate.cache_write + written * rate.output) / 1e6
        return live * BATCH_SHARE if billed.in_batch else live

    def most(self, input_tokens: float, output_tokens: float, writes_cache: bool = False, cached: float = 0) -> float:
        """For one request, at any hour. `cached` is the share of its input that a cache serves."""
        return max(
            (
                input_tokens * (cached * rate.cached + (1 - cached) * max(rate.input, rate.cache_write * writes_cache))
                + output_tokens * rate.output
            )
            / 1e6
            for rate in self.rates
            if rate.above < input_tokens or rate is self.rates[0]
        )

    def __str__(self) -> str:
        dearest = max(self.rates, key=lambda rate: (not rate.above, rate.input))
        rates = [rate for rate in self.rates if rate.from_minute == dearest.from_minute]
        tiers = "".join(
            f"; ${rate.input:g} and ${rate.output:g} above {rate.above:,} input tokens" for rate in rates[1:]
        )
        hours = "; less at some hours" if len(rates) < len(self.rates) else ""
        return f"${dearest.input:g} in and ${dearest.output:g} out per million tokens{tiers}{hours}; from {self.source}"


def costs_money(price: Price | None) -> bool:
    """Whether a model is known to."""
    return price is not None and not price.is_free


def cost_of(billed: Reply | Expense, price: Price | None, unknown_output: int = 0) -> float:
    """As far as it is known. `price` is the model's."""
    if billed.for_judge:
        return billed.cost or 0.0
    return price.of(billed, unknown_output) if price else 0.0


def input_of(billed: Reply | Expense) -> int:
    was_turned_away = isinstance(billed, Reply) and billed.refused
    return billed.input_tokens or (0 if was_turned_away else billed.prompt_tokens or 0)


class Listing(NamedTuple):
    price: Price | None = None
    window: int | None = None


def has_price_library() -> bool:
    return importlib.util.find_spec("genai_prices") is not None


def look_up(model: str, url: str, vendor: str | None) -> Listing:
    """A model's name alone says nothing of its price, so the URL or the provider must be a known vendor's."""
    if not (has_price_library() and (vendor or url.startswith("https://"))):
        return Listing()
    import genai_prices

    place: dict[str, Any] = {"provider_id": vendor} if vendor else {"provider_api_url": url}
    for name in (model, model.partition("/")[2]):  # as in models/gemini-... or google/gemini-...
        try:
            found = genai_prices.calc_price(genai_prices.Usage(), name, **place)
        except LookupError:
            continue
        today = datetime.now(timezone.utc).replace(hour=0, minute=0, second=0)
        source = f"genai-prices {genai_prices.__version__}, read on {today:%Y-%m-%d}"
        rates = _rates_on(today, found.model)
        price = Price(rates, source, round(time.time(), 3), _service_tiers(today, found.model)) if rates else None
        return Listing(price, found.model.context_window)
    return Listing()


def _service_tiers(day: datetime, model: Any) -> dict[str, float]:
    """The library gives the usual price for a tier that it does not know."""
    factors, usual = dict(_DEARER_TIERS), _tiers(model.get_prices(day))[0]
    for name in _USUAL_TIERS:
        rate = _tiers(model.get_prices(day, {"service_tier": name}))[0]
        if usual.input and rate != usual:
            factors[name] = rate.input / usual.input
    return factors


def _rates_on(day: datetime, model: Any) -> list[Rate]:
    rates: list[Rate] = []
    before = None
    for minute in range(0, _MINUTES_A_DAY, 30):
        prices = model.get_prices(day + timedelta(minutes=minute))
        if prices.input_mtok is None or prices.output_mtok is None or prices.requests_kcount:
            return []
        if prices != before:
            rates += [replace(rate, from_minute=minute) for rate in _tiers(prices)]
        before = prices
    return rates


def _tiers(prices: Any) -> list[Rate]:
    each = [prices.input_mtok if getattr(prices, kind) is None else getattr(prices, kind) for kind in _KINDS]

    def at(price: Any, above: int) -> float:
        passed = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= above]
        return float(passed[-1] if passed else getattr(price, "base", price))

    starts = sorted({0, *(tier.start for price in each for tier in getattr(price, "tiers", ()))})
    return [
        Rate(at(each[0], start), at(each[1], start), at(each[2], start), at(each[3], start), start) for start in starts
    ]
