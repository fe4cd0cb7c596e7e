"""--redo: which saved replies are withdrawn, so that their samples are asked for again."""

import time

from ruler.core.errors import UsageError
from ruler.engine.job import Job
from ruler.record.log import Withdrawal
from ruler.record.manifest import Manifest
from ruler.scoring.generation_check import ungenerated


def redo(job: Job, resumes: bool = True) -> None:
    """At the lengths that are open. If it `resumes` an interrupted redo, what that has withdrawn is left alone."""
    plan, folders = job.plan, {length: (each.manifest, each.log) for length, each in job.store.lengths.items()}
    reason = "empty" if plan.redoes_empty else "all"
    begun = {
        (length, name): {row.begun for row in log.withdrawals[name].values() if row.reason == reason}
        for length, (_, log) in folders.items()
        for name in plan.redone
    }
    unfinished = {
        row.begun
        for manifest, log in folders.values()
        for name in plan.redone
        for item, row in log.withdrawals[name].items()
        if row.reason == reason and item not in log.replies[name] and _is_due(manifest, name, item.sample)
        if resumes and row.begun > manifest.redo_ended
    }
    found: dict[int, list[Withdrawal]] = {length: [] for length in folders}
    resumed = max(unfinished, default=plan.redo_begun if resumes else None)
    now = resumed or time.time()
    for (length, name), earlier in begun.items():
        manifest, log = folders[length]
        if manifest.tasks[name].made_elsewhere and not plan.redoes_empty:
            raise UsageError(f"Another harness began {name} at {length}, so it cannot be redone. Use --run_name NAME.")
        if earlier.isdisjoint(unfinished) and name in manifest.generated_here:
            replies = ungenerated(log.in_force) if plan.redoes_empty else log.replies[name].values()
            older = (reply for reply in replies if not (resumed and (reply.received or 0) > resumed))
            if items := sorted(reply.item for reply in older if reply.task == name):
                found[length].append(Withdrawal.of(name, items, "empty" if plan.redoes_empty else "all", now))
    count = sum(len(row.withdrawn) for rows in found.values() for row in rows)
    if resumed and plan.redone:
        job.progress.note("Going on with the redo that was interrupted.")
    elif plan.redone:
        done = f"{count:,} replies leave the scores, and stay in the log" if count else "no saved reply is of that kind"
        job.progress.note(f"--redo: {done}.")
    for length, rows in found.items():
        for row in rows:
            job.store.withdraw(length, row)


def _is_due(manifest: Manifest, name: str, index: int) -> bool:
    entry = manifest.tasks[name]
    return index < entry.requested and index not in entry.excused
