"""One table of what the models of a config file will be asked, and what their checks found."""

from collections.abc import Sequence

from ruler.core.lengths import short_length
from ruler.jobs.lineup import Contender
from ruler.jobs.search import quick_estimate
from ruler.plan.cost import dollars, dollars_at_most
from ruler.show.blocks import MISSING, Cell, Lines, Row, Table, as_text

_COLUMNS = ["window", "lengths", "price in, out", "requests, at most", "cost, at most", "if all pass easily", "check"]


def plan_text(contenders: Sequence[Contender], max_cost: float | None) -> str:
    searches = any(each.job and each.job.goal for each in contenders)
    columns = [name for name in _COLUMNS if searches or name != "if all pass easily"]
    figures = [_figures(each) for each in contenders]
    rows = [
        Row(each.name, [Cell(texts[name]) if name in texts else MISSING for name in columns])
        for each, (texts, _) in zip(contenders, figures, strict=True)
    ]
    unknown = ", and the models with no price" if any(most is None for _, most in figures) else ""
    total = f"In all, at most {dollars_at_most(sum(most or 0 for _, most in figures))}{unknown}."
    cap = "" if max_cost is None else f" max_cost allows {dollars(max_cost)}."
    return as_text([Table("", ["model", *columns], rows), Lines([total + cap])]).rstrip()


def _figures(contender: Contender) -> tuple[dict[str, str], float | None]:
    texts = {"check": "failed" if contender.problem else "ok"}
    if not (job := contender.job):
        return texts, 0
    known, most, lengths = job.plan.known, job.most(), job.settings.lengths
    texts["window"] = short_length(known.window) if known.window else "unknown"
    texts["lengths"] = " to ".join(dict.fromkeys(map(short_length, (lengths[0], lengths[-1]))))
    texts["requests, at most"] = f"{most.requests:,}"
    if not known.price:
        return texts | {"price in, out": "unknown"}, None
    texts["price in, out"] = f"${known.price.rates[0].input:g}, ${known.price.rates[0].output:g}"
    texts["cost, at most"] = dollars_at_most(most.money)
    if job.goal:
        texts["if all pass easily"] = dollars(quick_estimate(job.plan, job.goal).money)
    return texts, most.money
