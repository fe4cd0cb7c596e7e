"""Goes on with a task whose prompts an earlier release built otherwise. A reply stays if its prompt is the same."""

import time

from ruler.core.progress import Progress
from ruler.plan.plan import Plan
from ruler.plan.prompts import Prompts
from ruler.record.length_folder import LengthFolder
from ruler.record.log import Withdrawal


def carry_over(folder: LengthFolder, plan: Plan, prompts: Prompts, progress: Progress) -> None:
    """The other replies leave the scores and stay in the log, so that their samples are asked for again."""
    manifest = folder.manifest
    for name, task in plan.tasks.items():
        if not (name in manifest.tasks and manifest.tasks[name].outdated):
            continue
        source, replies = prompts.source(task, manifest.length, manifest.scale(name)), folder.replies[name]
        count, fits = (
            task.samples_for(10**9),
            not task.family._longest_length(task.args, prompts.materials, manifest.length),
        )
        changed = [
            item
            for item, reply in sorted(replies.items())
            if not (fits and item.sample < count and source.length_that_works([item.sample]) == manifest.length)
            or source.build(*item).sample.prompt.sha256 != reply.prompt_sha256
        ]
        if changed:
            progress.note(
                f"At {manifest.length}, {len(changed):,} of the {len(replies):,} replies to {name} were for prompts of "
                "an earlier ruler that are built otherwise now. They stay in the log, and are asked for again."
            )
            folder.withdraw(Withdrawal.of(name, changed, "upgrade", time.time()))
        folder.note_upgrade(task, count)
        folder.save()
