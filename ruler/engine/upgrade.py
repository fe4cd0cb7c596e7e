"""Goes on with a task whose prompts an earlier release built otherwise. A reply stays if its prompt is the same."""

import time

from ruler.core.progress import Progress
from ruler.core.records import Reply
from ruler.core.settings import MAX_SAMPLES
from ruler.plan.plan import Plan
from ruler.plan.prompts import Prompts
from ruler.plan.source import SampleSource
from ruler.record.length_folder import LengthFolder
from ruler.record.log import Withdrawal


def carry_over(folder: LengthFolder, plan: Plan, prompts: Prompts, progress: Progress) -> None:
    """The other replies leave the scores and stay in the log, so that their samples are asked for again."""
    manifest = folder.manifest
    folder.is_held = True  # as for --redo: a job that gets no reply leaves the old scores as they were
    for name, task in plan.tasks.items():
        if not (name in manifest.tasks and manifest.tasks[name].outdated):
            continue
        source, replies = prompts.source(task, manifest.length, manifest.scale(name)), folder.replies[name]
        is_too_long = task.family._longest_length(task.args, prompts.materials, manifest.length)
        count = task.samples_for(MAX_SAMPLES)
        changed = [
            item
            for item, reply in sorted(replies.items())
            if is_too_long or item.sample >= count or not _is_the_same(reply, source, manifest.length)
        ]
        if changed:
            progress.note(
                f"At {manifest.length}, {len(changed):,} of the {len(replies):,} replies to {name} were for samples of "
                "an earlier ruler that are built otherwise now. They stay in the log, and are asked for again."
            )
            folder.withdraw(Withdrawal.of(name, changed, "upgrade", time.time()))
        folder.note_upgrade(task, count)


def _is_the_same(reply: Reply, source: SampleSource, length: int) -> bool:
    if source.length_that_works([reply.index]) != length:
        return False
    sample = source.build(*reply.item).sample
    return (sample.prompt.sha256, list(sample.references)) == (reply.prompt_sha256, list(reply.references))
