"""What is done at each length before its first request, and when the job ends."""

from ruler.ask.backend import PastWindow, Unfillable
from ruler.core.errors import RulerError, UsageError
from ruler.engine.job import Job
from ruler.engine.pipeline import Pipeline
from ruler.engine.refusals import refusal_at


def check_length(job: Job, length: int, window: int | None) -> None:
    """Gives it up if it cannot fit."""
    needed = job.plan.window_needed(length)
    if needed > (job.plan.settings.tpm or needed):
        raise UsageError(f"One request at length {length} is more than --tpm allows. Raise --tpm.")
    if longest := job.samples.longest_instead_of(length):
        job.failures.give_up(length, Unfillable(longest))
    elif needed > (window or needed):
        job.failures.give_up(length, PastWindow(f"the server's context window is {window} tokens", window))


def prepare(job: Job, pipeline: Pipeline, length: int) -> None:
    """Check a length, and put all that its prompts depend on on disk before any is sent."""
    folder = job.store.lengths[length]
    check_length(job, length, pipeline.backend.window)
    folder.note_outcome(None, None)
    job.store.note_server(length, pipeline.backend, job.target.known_window, job.target.findings)
    job.store.fix_prompts(length)
    pipeline.scoring.open(folder)
    folder.save()


def save_all(job: Job, is_failing: bool) -> None:
    for length, folder in job.store.lengths.items():
        refusal = refusal_at(job, length)
        if job.backend:
            job.store.note_findings(length, job.backend.adaptations, job.target.findings, job.backend.window)
        is_capped = (refusal.kind if refusal else folder.manifest.given_up_as) == "capped"
        if is_capped and _is_whole(job, length):  # a cap at a shorter length took nothing from this one
            folder.note_outcome(None, None)
        elif job.backend or refusal:
            folder.note_outcome(refusal.text if refusal else None, refusal.kind if refusal else None)
        try:
            if folder.is_in_use:  # a search opens every candidate, and may reach only some
                folder.write_scores()
                folder.write_replies()
        except RulerError as error:
            if not is_failing:
                raise
            job.progress.warn(str(error))  # the first error is the one to raise


def _is_whole(job: Job, length: int) -> bool:
    folder = job.store.lengths[length]
    return all(folder.is_settled(name, job.samples.count(name, length)) for name in job.plan.tasks)
