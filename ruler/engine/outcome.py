"""How a job ended, and its last line."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from ruler.core.errors import RulerError
from ruler.cost.caps import Cap
from ruler.engine.job import Job


@dataclass
class Outcome:
    """With an error, the folder still holds all that was paid for."""

    error: RulerError | None = None
    cap: Cap | None = None  # the one that stopped it
    is_broken: bool = True  # whether the error is more than a cap, or than lengths that are past the window
    last_line: str = ""
    reused: list[float] | None = None  # where nothing had to be sent: the Unix time of each saved reply


def reuse_text(times: Sequence[float]) -> str:
    ends = [min(times), max(times)] if times else []
    dates = dict.fromkeys(datetime.fromtimestamp(end).astimezone().strftime("%Y-%m-%d %H:%M %Z") for end in ends)
    source = f"replies of {' to '.join(dates)}" if dates else "another harness's summary"
    return f"the scores are reused, from {source}"


def sum_up(outcome: Outcome, job: Job) -> None:
    """Give an outcome its last line: what the job used, or that its scores are old ones."""
    if job.has_sent:
        outcome.last_line = job.used.line("Used")
        _warn_if_over_a_cap(job)
    elif outcome.error:
        outcome.last_line = "Nothing was sent."
    else:
        outcome.reused = [
            reply.received or folder.paths.pred.stat().st_mtime
            for folder in job.store.lengths.values()
            for name in job.plan.tasks
            for reply in folder.replies[name].values()
        ]
        again = "add --run_name NAME, or --redo TASKS to replace these replies"
        outcome.last_line = f"Nothing was sent: {reuse_text(outcome.reused)}. To measure again, {again}."


def _warn_if_over_a_cap(job: Job) -> None:
    if not (job.used.requests and job.habits.have_surprised):
        return
    for cap, usage in job.meter.usages().items():
        if (spent := usage.spent - cap.before) > cap.amount > 0:
            job.progress.warn(
                f"The server billed more than it had let us know, so {cap.shown(spent)} may be spent of a cap of {cap}."
            )
            return
