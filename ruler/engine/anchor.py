"""The anchor gate: a healthy model finds one needle in a short text, so a low score there means a broken set-up."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from ruler.core.addresses import host_of
from ruler.core.errors import GateFailed
from ruler.core.files import as_path
from ruler.core.records import Reply
from ruler.engine.job import Job
from ruler.plan.plan import Plan
from ruler.record.finding import models_under
from ruler.record.layout import LengthPaths
from ruler.record.loading import load_log, load_manifest
from ruler.suites.catalog import SUITES
from ruler.suites.scoring import is_null, task_score

LONGEST_ANCHOR = 4096
_LOWEST_SCORE = 75
_MOST_NULLS = 0.1
_EXAMPLES = 3
_VOUCHING = 20  # samples of each task
_OUT_OF_TOKENS = (
    "a reasoning model that runs out of tokens: add --reasoning, or raise --tokens_to_generate, under a new --run_name"
)
_CAUSES = [
    "a base model in chat mode, or a chat model with no template: check --mode and --chat_template, "
    "under a new --run_name",
    "a server with a wrong template, a small context size, or another model than --model names: mend it, "
    "and ask again with --redo all --max_seq_length {length}",
]


def anchor_task(plan: Plan) -> str | None:
    return next((name for suite in SUITES.values() for name in suite.anchors if name in plan.tasks), None)


def check_anchor(job: Job, length: int, saved: Iterable[Reply]) -> None:
    task = anchor_task(job.plan)
    replies = sorted((each for each in saved if not each.unscored), key=lambda each: each.index)
    if not (findings := _findings(task, replies)):
        return
    if baseline := next((each for each in _baselines(job) if _vouches(job, each, length, replies)), None):
        job.progress.warn(
            f"At length {length}, {', and '.join(findings)}. The job goes on, as {baseline.name} passes there, "
            "so the loss is this variant's own."
        )
        return
    nulls, is_low = _nulls(replies), _anchor_score(task, replies) < _LOWEST_SCORE
    examples = [each for each in replies if each.task == task and each.score < 1] if is_low else []
    lines = [f"The anchor gate failed at length {length}: {', and '.join(findings)}. Longer lengths were not run."]
    for reply in (examples or nulls)[:_EXAMPLES]:
        if reply.task in job.store.generated_tasks(length) or job.store.lengths[length].paths.data(reply.task).exists():
            ending = str(job.samples.source(reply.task, length).build(*reply.item).sample.prompt.text)[-200:]
            lines.append(f"\n  prompt ends: ...{ending!r}")
        cut = " (cut off)" if reply.cut_off else ""
        lines += [
            f"  expected   : {', '.join(reply.references)}",
            f"  reply      : {(reply.raw or reply.answer)[:200]!r}{cut}",
        ]
    causes = [_OUT_OF_TOKENS, *_CAUSES] if any(reply.cut_off for reply in (*examples, *nulls)) else _CAUSES
    lines += ["", "Likely causes:", *(f"  - {cause.format(length=length)}" for cause in causes)]
    if job.target.endpoint:
        lines.append("`ruler doctor`, with the same --url and --model, looks for a fault in the server.")
    raise GateFailed(*lines, "--no_anchor_gate goes on anyway, and reuses these replies.")


def _nulls(replies: Sequence[Reply]) -> list[Reply]:
    return [reply for reply in replies if is_null(reply.answer, reply.score) and not reply.refused]


def _anchor_score(task: str | None, replies: Sequence[Reply]) -> float:
    """A job without that task has missed nothing."""
    scores = [reply.score for reply in replies if reply.task == task]
    return task_score(scores) if scores else 100


def _findings(task: str | None, replies: Sequence[Reply]) -> list[str]:
    findings = []
    if (score := _anchor_score(task, replies)) < _LOWEST_SCORE:
        findings.append(f"{task} scores {score:g}, where a healthy model is near 100")
    if len(nulls := _nulls(replies)) > max(1, _MOST_NULLS * len(replies)):
        findings.append(f"{len(nulls)} of {len(replies)} replies are empty")
    return findings


def _baselines(job: Job) -> Iterable[Path]:
    """The folders that it may be a variant of. Unless the user says so, a model that may cost money is no variant."""
    listed, settings, price = job.target.baseline, job.plan.settings, job.plan.model.price
    is_free = price.is_free if price else not settings.url or host_of(settings.url)[0] == "localhost"
    if listed and (listed.is_named or is_free):
        return listed.looks()
    # The oldest is the likeliest to be the baseline.
    return sorted(models_under(as_path(settings.result_dir)), key=lambda each: each.stat().st_mtime) if is_free else []


def _vouches(job: Job, folder: Path, length: int, replies: Sequence[Reply]) -> bool:
    """Whether it passes the gate on the same samples. One that nobody named must have had the very same prompts."""
    paths, is_named = LengthPaths.of(folder, length), bool(job.target.baseline and job.target.baseline.is_named)
    if folder == job.store.path or not (manifest := load_manifest(paths)):
        return False
    if job.target.endpoint and not is_named and manifest.settings.get("model") != job.plan.settings.model:
        return False
    saved, same = load_log(paths).replies, []
    for own in replies:
        other = saved.get(own.task, {}).get(own.item)
        if other and not other.unscored and (is_named or other.prompt_sha256 == own.prompt_sha256):
            same.append(other)
    has, wanted = (Counter(reply.task for reply in each) for each in (same, replies))
    is_enough = all(has[task] >= min(count, _VOUCHING) for task, count in wanted.items())
    return is_enough and not _findings(anchor_task(job.plan), same)
