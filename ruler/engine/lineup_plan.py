"""One table of what the models of a config file will be asked, and what their checks found."""

import contextlib
from collections.abc import Mapping, Sequence

from ruler.core.errors import RulerError
from ruler.core.lengths import short_length
from ruler.cost.caps import Cap
from ruler.cost.forecast import Forecast
from ruler.cost.spending import dollars, dollars_at_most
from ruler.engine.consent import dry_run_lines, lacks_a_cap
from ruler.engine.lineup import ListedModel
from ruler.show.blocks import MISSING, Cell, Lines, Row, Table, as_text

_COLUMNS = ["window", "lengths", "price in, out", "requests, at most", "cost, about", "cost, at most", "check"]


def plan_text(models: Sequence[ListedModel], caps: Mapping[str, float], is_dry: bool) -> str:
    forecasts: dict[ListedModel, Forecast] = {}
    for each in models:
        with contextlib.suppress(RulerError):  # its start says what is wrong
            forecasts |= {each: each.job.rehearse().forecast} if each.job else {}
    texts = {each: _texts(each, forecasts.get(each)) for each in models}
    rows = [
        Row(each.name, [Cell(own[name]) if name in own else MISSING for name in _COLUMNS])
        for each, own in texts.items()
    ]
    priced = [each.is_priced for each in forecasts.values()]
    unknown = ", without the models that have no price" if any(priced) and not all(priced) else ""
    total = f"In all, {Forecast.total(list(forecasts.values())).amounts(in_money=any(priced) or not priced)}{unknown}."
    lines = [total + "".join(f" {name} allows {Cap(name, amount)}." for name, amount in caps.items())]
    if is_dry and not caps:
        lines += dry_run_lines(
            sum(own.likely.money for each, own in forecasts.items() if each.job and lacks_a_cap(each.job))
        )
    return as_text([Table("", ["model", *_COLUMNS], rows), Lines(lines)]).rstrip()


def _texts(model: ListedModel, forecast: Forecast | None) -> dict[str, str]:
    texts = {"check": "failed" if model.problem else "ok"}
    if not (model.job and forecast):
        return texts
    price, window, lengths = model.job.plan.model.price, model.job.target.known_window, model.job.plan.settings.lengths
    texts["window"] = short_length(window) if window else "unknown"
    texts["lengths"] = " to ".join(dict.fromkeys(map(short_length, (lengths[0], lengths[-1]))))
    texts["requests, at most"] = f"{forecast.most.requests:,}"
    if not price:
        return texts | {"price in, out": "unknown"}
    texts["price in, out"] = f"${price.rates[0].input:g}, ${price.rates[0].output:g}"
    return texts | {
        "cost, about": dollars(forecast.likely.money),
        "cost, at most": dollars_at_most(forecast.most.money),
    }
