"""The anchor gate: a healthy model finds one needle in a short text, so a low score there means a broken set-up."""

from __future__ import annotations

from collections.abc import Sequence

from ruler.errors import GateFailed
from ruler.pipeline.workspace import Workspace
from ruler.records import SINGLE_NEEDLE_TASKS, Reply
from ruler.tasks.metrics import cleaned, task_score

LONGEST_ANCHOR = 4096
_LOWEST_SCORE = 75
_MOST_NULLS = 0.1
_EXAMPLES = 3
_CAUSES = """Likely causes:
  - a reasoning model that runs out of tokens: raise --tokens_to_generate, and use --answer_prefix none
  - a base model in chat mode, or a chat model with no template: check --mode and --chat_template
  - a server with a wrong template, a small context size, or another model than --model names
--no_anchor_gate goes on anyway, and reuses these replies."""


def check_anchor(workspace: Workspace, length: int, replies: Sequence[Reply]) -> None:
    task = next((name for name in SINGLE_NEEDLE_TASKS if any(reply.task == name for reply in replies)), None)
    needles = [reply for reply in replies if reply.task == task]
    nulls = [reply for reply in replies if not cleaned(reply.answer) and not reply.refused]
    findings, examples = [], []
    if needles and (score := task_score([reply.score for reply in needles])) < _LOWEST_SCORE:
        findings.append(f"{task} scores {score:g}, where a healthy model is near 100")
        examples = [reply for reply in needles if reply.score < 1]
    if len(nulls) > max(1, _MOST_NULLS * len(replies)):
        findings.append(f"{len(nulls)} of {len(replies)} replies are empty")
    if not findings:
        return
    lines = [f"The anchor gate failed at length {length}: {', and '.join(findings)}. Longer lengths were not run."]
    for reply in (examples or nulls)[:_EXAMPLES]:
        entry = workspace.lengths[length].manifest.tasks[reply.task]
        if not entry.made_elsewhere or workspace.lengths[length].paths.data(reply.task).exists():
            ending = str(workspace.samples(reply.task, length).sample(reply.index).prompt.text)[-200:]
            lines.append(f"\n  prompt ends: ...{ending!r}")
        cut = " (cut off)" if reply.cut_off else ""
        lines += [
            f"  expected   : {', '.join(reply.references)}",
            f"  reply      : {(reply.raw or reply.answer)[:200]!r}{cut}",
        ]
    raise GateFailed("\n".join([*lines, "", _CAUSES]))
