"""Refuses a job that would buy what is paid for already: the rows of an open batch, or the replies of a shard."""

from pathlib import Path

from ruler.core.errors import UsageError
from ruler.plan.plan import Plan
from ruler.record.batches import Batch, open_batches
from ruler.record.layout import SHARDS, LengthPaths, whole_model
from ruler.record.loading import load_log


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
    for length in settings.lengths if others and not shard else ():
        _check_merged(model, others, length, plan)


def _check_merged(model: Path, shards: list[Path], length: int, plan: Plan) -> None:
    merged = load_log(LengthPaths.of(model, length))
    for shard in shards:
        for reply in load_log(LengthPaths.of(shard, length)).in_force:
            is_wanted = reply.index < plan.samples.get(reply.task, 0) and not reply.truncated
            if is_wanted and not (
                reply.item in merged.replies[reply.task] or reply.item in merged.withdrawals[reply.task]
            ):
                raise UsageError(
                    f"{shard} has replies that this job would pay for again. Finish the shards and join them with "
                    f"`ruler merge`, or move {shard.parent} away to do without them."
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
