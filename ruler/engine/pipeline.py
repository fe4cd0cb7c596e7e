"""The path of one request: build it, meter it, store its reply, score that, and store the score."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import replace

from ruler.ask.backend import Abandoned, Fault, PastWindow, Ungenerated
from ruler.ask.http.parameters import NO_PREFILL_FIX
from ruler.core.errors import RulerError
from ruler.core.messages import Request
from ruler.core.records import Completion, Reply, Sample, SampleKey
from ruler.cost.caps import OverBudget
from ruler.cost.meter import Bill
from ruler.engine.blanks import Blanks
from ruler.engine.calibrator import Calibrator
from ruler.engine.job import Job
from ruler.engine.oversize import Oversize
from ruler.plan.plan import generous_reply_limit
from ruler.plan.source import Built
from ruler.record.served import OtherModel, ServedNames
from ruler.scoring.reasoning_watch import ReasoningWatch
from ruler.scoring.replies import Scoring
from ruler.suites.catalog import suite_of
from ruler.suites.scoring import cleaned
from ruler.text.reasoning import is_misfiled

_PROBE_MARGIN = 64  # tokens


class Pipeline:
    """A model calls it on whichever thread gets a reply, so that the reply is on disk at once."""

    def __init__(self, job: Job, calibrator: Calibrator) -> None:
        assert job.backend
        self._job, self._plan, self._store, self._meter = job, job.plan, job.store, job.meter
        self.backend, self.calibrator = job.backend, calibrator
        saved = list(job.store.replies())
        self.blanks = Blanks(job.store, saved)
        self.scoring = Scoring(job.plan, job.prompts.is_calibrated, job.progress)
        self.watch = ReasoningWatch(job.store, saved, job.samples.requests_at)
        names = (reply.served_by for reply in saved)
        self._served = ServedNames(job.store.path, names, job.plan.settings.same_endpoint, job.progress)
        self._oversize = Oversize(job, self.backend.window or job.target.known_window)
        framing = job.prompts.framing(next(iter(job.plan.tasks.values())))
        self._closed_turn_tokens = (framing.closed_turn_tokens() or 0) if job.plan.prefills else 0

    def request(self, key: SampleKey) -> Request:
        return self._plan.request(key.task, self._job.samples.build(key).sample)

    def ask(self, key: SampleKey) -> None:
        """Send a live request, and record its reply. Raises a Fault if there is none that counts."""
        built = self._job.samples.build(key)
        request, folder = self._plan.request(key.task, built.sample), self._store.lengths[key.length]
        most_input = max(self._job.samples.most_input(key.task, key.length), request.prompt_tokens)
        with self._oversize.leaving_out(key):
            self._oversize.check(key, request)
            with self._meter.asking(self.backend, key, request, most_input) as bill:
                reply = self._admitted(key, built, bill.completion)
                self.watch.check_first_replies(self.scoring.finders[key.length], reply)
                reply = self._record(key, built, reply, bill)
            if self._job.samples.awaits_judge(key):
                with contextlib.suppress(Fault):  # the loop comes back to it, and then gets the same fault
                    self._job.judge.grade(key)
                    reply = folder.replies[key.task][key.item]
            self.watch.check_room(folder, self.scoring.finders[key.length], reply)
            if self.watch.suspects(folder, reply):
                try:
                    self.look_for_reasoning(key, built)
                except Fault as fault:
                    self._job.progress.note(f"A request to see if the model reasons failed: {fault}.")

    def receive(self, key: SampleKey, decode: Callable[[Request], Completion]) -> None:
        """Record a reply that came in a batch or a file. Raises a Fault if it does not count."""
        built, settings = self._job.samples.build(key), self._plan.settings
        request = self._plan.request(key.task, built.sample)
        with self._oversize.leaving_out(key):
            completion = replace(decode(request), in_batch=settings.batch)
            with self._meter.receiving(key, request, completion) as bill:
                try:
                    self._record(key, built, self._admitted(key, built, bill.completion), bill)
                except RulerError:
                    bill.is_deferred = settings.batch and not settings.cancel_batches
                    raise

    def accept(self, key: SampleKey, completion: Completion) -> None:
        """Record a reply that was turned down as blank, and is the model's own after all. It is billed already."""
        built = self._job.samples.build(key)
        self._record(key, built, self._as_reply(key, built, completion), Bill(completion))

    def _record(self, key: SampleKey, built: Built, reply: Reply, bill: Bill) -> Reply:
        folder = self._store.lengths[key.length]
        self._check_continued(built.sample, reply)
        self._served.check(reply.served_by, OtherModel)
        self._store.commit_redo()
        folder.add(reply)  # first, as it is paid for and a scorer may fail
        bill.reply = reply
        self._job.samples.keep(key, built.sample)
        scored = self.scoring.scored(key.length, reply, built)
        self.scoring.store(folder, scored)
        return scored

    def _admitted(self, key: SampleKey, built: Built, completion: Completion) -> Reply:
        if completion.is_abandoned:
            raise Abandoned(f"the server stopped the model ({completion.finish_reason}); try a lower reasoning effort")
        reply = self._as_reply(key, built, completion)
        if not self.blanks.generation.is_generated(completion, reply):
            raise Ungenerated(completion)
        self.blanks.answered(key)
        return replace(reply, empty_tries=turns) if (turns := self.blanks.turns[key]) else reply

    def _as_reply(self, key: SampleKey, built: Built, completion: Completion) -> Reply:
        sample, text = built.sample, completion.raw
        if sample.prompt.prefill and is_misfiled(text, completion.reasoning, completion.finish_reason):
            text = completion.reasoning
        echoed = self.scoring.finders[key.length].echo_in(text, sample.prompt)
        return replace(
            self.awaited(key, sample).with_completion(replace(completion, raw=text)),
            distractors=built.distractors_in(cleaned(text[echoed:])),
            received=completion.received or round(time.time(), 6),
            echoed=echoed,
        )

    def awaited(self, key: SampleKey, sample: Sample) -> Reply:
        withdrawal = self._store.lengths[key.length].log.withdrawals[key.task].get(key.item)
        return replace(
            Reply.awaited(key.task, sample, self._plan.max_tokens[key.task]),
            for_search=self._job.books.searched_suite is not None,
            redone=withdrawal.reason if withdrawal else None,
        )

    def _check_continued(self, sample: Sample, reply: Reply) -> None:
        """A server that ignores the request to continue gives itself away by counting a closed turn."""
        extra = self._closed_turn_tokens
        if sample.prompt.prefill and extra > 1 and reply.input_tokens == (sample.prompt_tokens or 0) + extra:
            raise RulerError(
                "The server cannot continue a reply, as --answer_prefix assistant needs: its token count shows that "
                f"it closed the turn and began a new one. {NO_PREFILL_FIX}"
            )

    def answers(self, key: SampleKey, built: Built) -> bool:
        """Whether the model writes a reply to this sample now. The probe is billed, and is not recorded."""
        try:
            reply, completion = self._probe(key, built, self._plan.request(key.task, built.sample))
        except OverBudget:
            raise
        except Fault:
            return False
        return self.blanks.generation.is_generated(completion, reply) and not completion.filtered

    def probe_for_reasoning(self, key: SampleKey, built: Built, answer_tokens: int, limit: int) -> bool | None:
        """Reasoning with no markup shows in a right answer that takes more than the task's own tokens.

        None if the reply is cut off with no sign of either.
        """
        request = replace(self._plan.request(key.task, built.sample), max_tokens=limit)
        reply, completion = self._probe(key, built, request)
        finder = self.scoring.finders[key.length]
        reply = finder.with_answer(reply)
        size = max(completion.output_tokens or 0, self._job.prompts.materials.count(completion.raw))
        if finder.shows_reasoning(reply) or (reply.holds_the_answer and size > answer_tokens and not reply.cut_off):
            return True
        return None if reply.cut_off and not reply.holds_the_answer else False

    def look_for_reasoning(self, key: SampleKey, built: Built | None = None) -> None:
        """Ask an easy sample with a generous limit. On a harder one, a model that is only wordy needs more room too."""
        task = self._plan.tasks[key.task]
        if built is None or key.task not in suite_of(task.category).anchors:
            source = self._job.prompts.easy_source(task)
            built, task = source.build(0), source.task
        window = self.backend.window or self._job.target.known_window
        room = min(generous_reply_limit(window), (window or math.inf) - built.sample.length - _PROBE_MARGIN)
        limit = max(self._plan.max_tokens[key.task], int(room))
        try:
            reasons = self.probe_for_reasoning(key, built, task.answer_tokens, limit)
        except PastWindow as fault:  # the window was not known
            reasons = self.probe_for_reasoning(
                key, built, task.answer_tokens, generous_reply_limit(fault.window or limit)
            )
        self.watch.conclude(key.task, bool(reasons))

    def _probe(self, key: SampleKey, built: Built, request: Request) -> tuple[Reply, Completion]:
        with self._meter.asking(self.backend, key, request, built.sample.length) as bill:
            return self._as_reply(key, built, bill.completion), bill.completion
