"""With no cap, a job spends up to $25. For more, it needs a yes from the user."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from ruler.core.errors import KEPT, RulerError, UsageError
from ruler.core.progress import Progress
from ruler.cost.account import Covers
from ruler.cost.caps import MONEY, Cap
from ruler.cost.forecast import Forecast, cap_text
from ruler.cost.prices import costs_money
from ruler.cost.spending import dollars
from ruler.engine.measurement import Measurement
from ruler.record.batches import open_batches
from ruler.record.layout import whole_model

UNASKED = 25.0  # dollars


def lacks_a_cap(job: Measurement) -> bool:
    settings = job.plan.settings
    prices = job.plan.model.price, job.target.judge.price if job.target.judge else None
    return any(map(costs_money, prices)) and settings.max_cost is None and settings.budget is None


def dry_run_lines(likely: float) -> list[str]:
    rule = f"That is more than ${UNASKED:g}, so the job needs a yes at a terminal, --max_cost N or --max_cost none."
    return [rule] if likely > UNASKED else []


def spend(
    every_job: Sequence[Measurement], start: Callable[[Sequence[Cap]], object], progress: Progress
) -> UsageError | None:
    """`start` runs the jobs, and puts those that lack a cap under the one that it gets. Returns a refusal."""
    if not (jobs := [job for job in every_job if lacks_a_cap(job)]):
        start(())
        return None
    folders, shards = {whole_model(job.path) for job in jobs}, _shards(jobs)

    def start_with(allowed: float) -> bool:
        """Returns whether that was too little."""
        cap = Cap(MONEY, allowed, lambda purpose: (purpose.model, purpose.shard) in folders, is_unasked=True)
        cap = replace(cap, before=_committed(jobs, cap.covers), shards=shards)
        start([cap])
        return any(job.outcome and job.outcome.cap is cap for job in jobs)

    forecast = _forecast(jobs)
    if shards * forecast.likely.money <= UNASKED:
        if not start_with(UNASKED / shards):
            return None
        forecast = _forecast(jobs)
    while progress.confirm(f"{_estimate(jobs, forecast)} Go on, and spend up to ${cap_text(forecast.needs())}?"):
        sent = _sent(jobs)
        if not start_with(float(cap_text(forecast.needs()))):
            return None
        forecast = _forecast(jobs)
        if _sent(jobs) == sent:
            break
    if not any(job.outcome for job in jobs) and any(open_batches(job.path) for job in jobs):
        start_with(0)  # they are paid for
        forecast = _forecast(jobs)
    return _refusal(jobs, forecast, [job for job in every_job if job not in jobs])


def _forecast(jobs: Sequence[Measurement]) -> Forecast:
    forecasts = []
    for job in jobs:
        with contextlib.suppress(RulerError):  # its start says what is wrong, and sends nothing
            forecasts.append(job.rehearse().forecast)
    return Forecast.total(forecasts)


def _shards(jobs: Sequence[Measurement]) -> int:
    return share[1] if (share := jobs[0].plan.settings.share) else 1


def _sent(jobs: Sequence[Measurement]) -> int:
    return sum(len(job.used.billed) for job in jobs)


def _committed(jobs: Sequence[Measurement], covers: Covers) -> float:
    for job in jobs:
        job.account()
    with jobs[0].ledger.reading() as accounts:
        return Cap(MONEY, 0, covers).usage(accounts).committed


def _estimate(jobs: Sequence[Measurement], forecast: Forecast) -> str:
    what = "This job" if _shards(jobs) == 1 else f"This shard, one of {_shards(jobs)},"
    if spent := sum(job.used.money for job in jobs):
        return f"{what} has spent {dollars(spent)}, and the rest is expected to cost {forecast.amounts()}."
    return f"{what} is expected to cost {forecast.amounts()}."


def _refusal(jobs: Sequence[Measurement], forecast: Forecast, others: Sequence[Measurement]) -> UsageError:
    """The cap that it names covers the `others` of a config file too."""
    enough = _committed(jobs, lambda purpose: True) + _shards(jobs) * forecast.needs() + _forecast(others).needs()
    lines = [
        f"{_estimate(jobs, forecast)} With no cap, a job may spend ${UNASKED:g}.",
        f"To go on, add --max_cost {cap_text(enough)}, or --max_cost none for no limit.",
    ]
    if others:
        lines[0] += " That leaves out the models that have a cap of their own, or no price."
    if not all(job.plan.model.price for job in others):
        lines.append("A cap for all needs a price for each model. Write price: 0 for one that is free.")
    return UsageError(*lines, KEPT if _sent(jobs) else "No prompt was sent.")
