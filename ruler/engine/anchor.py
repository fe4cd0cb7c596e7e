"""The anchor gate: a healthy model finds one needle in a short text, so a low score there means a broken set-up."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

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
_VOUCHING = 8  # samples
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
    task, replies = (
        anchor_task(job.plan),
        sorted((each for each in saved if not each.unscored), key=lambda each: each.index),
    )
    needles = [reply for reply in replies if reply.task == task]
    nulls = [reply for reply in replies if is_null(reply.answer, reply.score) and not reply.refused]
    findings, examples = [], []
    if needles and (score := task_score([reply.score for reply in needles])) < _LOWEST_SCORE:
        findings.append(f"{task} scores {score:g}, where a healthy model is near 100")
        examples = [reply for reply in needles if reply.score < 1]
    if len(nulls) > max(1, _MOST_NULLS * len(replies)):
        findings.append(f"{len(nulls)} of {len(replies)} replies are empty")
    if not findings:
        return
    if baseline := next((each for each in _baselines(job) if _vouches(job, each, length, needles)), None):
        job.progress.warn(
            f"At length {length}, {', and '.join(findings)}. The job goes on, as {baseline.name} passes there, "
            "so the loss is this variant's own."
        )
        return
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


def _baselines(job: Job) -> Iterator[Path]:
    """The folders that it may be a variant of."""
    listed, settings = job.target.baseline, job.plan.settings
    price = job.plan.model.price
    if listed and listed.is_named:
        yield from listed.looks()
    elif not job.target.endpoint or not price or price.is_free:  # a vendor's broken model must not be paid for
        if listed:
            yield from listed.looks()
        else:  # the oldest first, which is the likeliest to be the baseline
            yield from sorted(models_under(as_path(settings.result_dir)), key=lambda each: each.stat().st_mtime)


def _vouches(job: Job, folder: Path, length: int, needles: Sequence[Reply]) -> bool:
    """Whether it passes the same samples. One that nobody named must have had the very same prompts."""
    paths = LengthPaths.of(folder, length)
    if not (needles and folder != job.store.path and (manifest := load_manifest(paths))):
        return False
    saved = load_log(paths).replies.get(needles[0].task, {})
    pairs = [(own, saved[own.item]) for own in needles if own.item in saved and not saved[own.item].unscored]
    if not (job.target.baseline and job.target.baseline.is_named):
        if job.target.endpoint and manifest.settings.get("model") != job.plan.settings.model:
            return False
        pairs = [(own, other) for own, other in pairs if own.prompt_sha256 == other.prompt_sha256]
    is_enough = len(pairs) >= min(len(needles), _VOUCHING)
    return is_enough and task_score([other.score for _, other in pairs]) >= _LOWEST_SCORE
