"""One model's job, ready to be priced or started. Making one checks it, and sends no prompt."""

from collections.abc import Sequence
from dataclasses import replace

from ruler.ask.backend import PastWindow
from ruler.ask.http.batch_routes import check_has_batches
from ruler.core.progress import Progress
from ruler.cost.account import Account
from ruler.cost.caps import Cap
from ruler.cost.spending import Spending
from ruler.engine.job import Job
from ruler.engine.judge import UnfitJudge
from ruler.engine.loop import carry_out
from ruler.engine.models.batch import BatchModel, ChangedPrompts
from ruler.engine.models.live import LiveModel
from ruler.engine.outcome import Outcome
from ruler.engine.policies.everything import RunGoal
from ruler.engine.policies.question import Searching
from ruler.engine.policies.search_goal import SearchGoal
from ruler.engine.policy import Goal
from ruler.engine.rehearsal import Rehearsal
from ruler.engine.target import Target
from ruler.plan.plan import generous_reply_limit
from ruler.record.layout import whole_model
from ruler.record.ledger import Ledger
from ruler.record.reading import ModelResult, read_model
from ruler.scoring.reasoning_watch import Reasons
from ruler.suites.family import Task
from ruler.suites.suite import Bar


class Measurement:
    def __init__(self, target: Target, goal: Goal, progress: Progress, ledger: Ledger) -> None:
        self.target, self.goal, self._progress, self.ledger = target, goal, progress, ledger
        if goal.settings.batch:
            check_has_batches(target.endpoint, goal.settings.mode)
        self.plan, self.prompts = target.plan(goal.settings, goal.tasks)
        self.path = self._job(progress, is_preview=True).store.path
        self.used = Spending(self.plan.model.price)
        self.outcome: Outcome | None = None  # of the latest start

    def rehearse(self, progress: Progress | None = None, caps: Sequence[Cap] = ()) -> Rehearsal:
        job = self._job(progress or Progress(), is_preview=True)
        job.outer_caps = caps
        return Rehearsal(self.goal.policy(job))

    def account(self) -> Account:
        return self.ledger.open(whole_model(self.path)[0], self.plan.tariff, self.plan.max_tokens)

    def start(self, caps: Sequence[Cap] = ()) -> Outcome:
        """`caps` hold beside those of its settings. It may be started again, with others."""
        if self.outcome:
            self._progress.restart()
        job, outcome = self._attempt(caps)
        if isinstance(outcome.error, UnfitJudge):
            job, outcome = self._again(caps)
        if isinstance(outcome.error, Reasons):
            self._progress.note("The first replies show that the model reasons, and are not scored.")
            self.target.reasoning_suites |= outcome.error.suites
            self.target.found("reasoning", "seen in the first replies, so the job is set up as --reasoning does")
            job, outcome = self._again(caps)
        if window := _window_too_small_for_our_limit(job):
            self.target.known_window = window
            self.target.found("served window", f"{window:,} tokens, according to the server's refusal")
            job, outcome = self._again(caps)
        if isinstance(outcome.error, ChangedPrompts):
            raise outcome.error
        self.outcome = outcome
        return outcome

    def result(self) -> ModelResult:
        return replace(self.goal.result(read_model(self.path)), awaits_redo=bool(self.plan.redone))

    def _again(self, caps: Sequence[Cap]) -> tuple[Job, Outcome]:
        """With a new plan, from what the last attempt has shown."""
        self._progress.restart()
        plan, self.prompts = self.target.plan(self.plan.settings, self.goal.tasks)
        self.plan = replace(plan, redo_begun=self.plan.redo_begun)
        return self._attempt(caps)

    def _attempt(self, caps: Sequence[Cap]) -> tuple[Job, Outcome]:
        plan, job = self.plan, self._job(self._progress)
        job.used, job.outer_caps = self.used, caps
        outcome = carry_out(job, self.goal.policy(job), BatchModel if plan.settings.batch else LiveModel)
        if not any(folder.is_held for folder in job.store.lengths.values()):  # else a redo is yet to begin
            self.plan = replace(plan, settings=replace(plan.settings, redo=None, resubmit=False), redone=())
        return job, outcome

    def _job(self, progress: Progress, is_preview: bool = False) -> Job:
        return Job(self.plan, self.prompts, self.target, progress, self.target.origin, is_preview, self.ledger)


def _window_too_small_for_our_limit(job: Job) -> int | None:
    """A server that lists no window may state it when it refuses the reply limit that we chose for reasoning."""
    limits, faults = job.plan.model.reply_limits, job.failures.lengths.values()
    window = next((fault.window for fault in faults if isinstance(fault, PastWindow)), None)
    if not (window and limits and generous_reply_limit(window) < min(limits.values())):
        return None
    return None if any(job.store.suite_of(reply.task) in limits for reply in job.store.replies()) else window


def measurement_of(
    target: Target, tasks: list[Task], bar: Bar, searching: Searching | None, progress: Progress, ledger: Ledger
) -> Measurement:
    """This is where a job gets its policy."""
    if searching:
        return Measurement(target, SearchGoal.of(target, tasks, bar, searching, progress), progress, ledger)
    return Measurement(target, RunGoal.of(target, tasks, bar, progress), progress, ledger)
