"""Refuses a job that would buy what is paid for already: the rows of an open batch, or the replies of a shard."""

from itertools import product
from pathlib import Path

from ruler.core.errors import UsageError
from ruler.cost.prices import costs_money
from ruler.plan.plan import Plan
from ruler.record.batches import Batch, open_batches
from ruler.record.layout import SHARDS, LengthPaths, whole_model
from ruler.record.loading import load_log

_FEW = 0.1


class BatchesInTheWay(UsageError):
    """The message names the run that collects them."""


def check_nothing_is_bought_twice(folder: Path, plan: Plan) -> None:
    settings, (model, shard) = plan.settings, whole_model(folder)

    def is_planned(batch: Batch) -> bool:
        return batch.length in settings.lengths and batch.rows.keys() <= plan.tasks.keys()

    if (batches := open_batches(folder)) and not (settings.batch and all(map(is_planned, batches))):
        raise _collect_first(folder, batches)
    # The shards of one split have no sample in common.
    split = shard and shard.partition("-")[2]
    others = [each for each in sorted(model.glob(f"{SHARDS}/*-of-*")) if each.name.partition("-")[2] != split]
    for other in [*others, model] if shard else others:
        if batches := [each for each in open_batches(other) if each.length in settings.lengths]:
            raise _collect_first(other, batches)
    if shard and (plan.redone or not costs_money(plan.model.price)):
        return
    for other, length in product([*others, model] if shard else others, settings.lengths):
        _check_not_answered(folder, other, length, plan)


def _check_not_answered(folder: Path, other: Path, length: int, plan: Plan) -> None:
    """Shards may repeat a few samples, as after a trial run."""
    own, (number, shards) = load_log(LengthPaths.of(folder, length)), plan.settings.share or (0, 1)
    again = {
        (reply.task, reply.index)
        for reply in load_log(LengthPaths.of(other, length)).in_force
        if reply.index < plan.samples.get(reply.task, 0) and reply.index % shards == number and not reply.truncated
        if not (reply.item in own.replies[reply.task] or reply.item in own.withdrawals[reply.task])
    }
    if len(again) > (_FEW * sum(plan.samples.values()) / shards if plan.settings.share else 0):
        is_shard = whole_model(other)[1]
        finish = "Finish those shards and join them with `ruler merge`" if is_shard else "Finish it without --shard"
        raise UsageError(
            f"{other} has replies at {length} that this job would pay for again. {finish}, or add --run_name NAME."
        )


def _collect_first(folder: Path, batches: list[Batch]) -> BatchesInTheWay:
    lengths = sorted({each.length for each in batches})
    tasks = {name: None for each in batches for name in each.rows}
    shard = whole_model(folder)[1]
    share = f" --shard {shard.replace('-of-', '/')}" if shard else ""
    return BatchesInTheWay(
        f"{folder} has batches that are not yet collected. First make a run with --batch, or with --cancel_batches, "
        f"that covers --max_seq_length {','.join(map(str, lengths))} --tasks {','.join(tasks)}{share}."
    )
