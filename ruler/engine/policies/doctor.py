"""The policy of `ruler doctor`: it turns the examination's probes into requests, and their replies into results."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, partial
from itertools import chain, count

from ruler.analyse.doctor.diagnosis import Diagnosis, finding_of
from ruler.analyse.doctor.examination import OPTIONAL, examine, verdicts
from ruler.analyse.doctor.lengths import UNKNOWN_WINDOW
from ruler.analyse.doctor.records import Check, Outcome, Probe, Result, Round
from ruler.analyse.doctor.session import SHORT, Session
from ruler.ask.backend import Cause, Fault, PastRateLimit, PastWindow, Refused, TooLong, Transient, Unreachable
from ruler.ask.http.client import HttpBackend
from ruler.core import clock
from ruler.core.errors import UsageError
from ruler.core.messages import Request
from ruler.core.records import PROBE, Completion, Sample, SampleKey
from ruler.core.settings import Settings
from ruler.cost.caps import OverBudget
from ruler.cost.forecast import Forecast
from ruler.engine import outcome
from ruler.engine.job import Job
from ruler.engine.policy import Goal, Policy, Step
from ruler.engine.probes import Exchange
from ruler.engine.samples import Demand
from ruler.engine.target import Target
from ruler.plan.needle_prompts import NeedlePrompts
from ruler.plan.plan import generous_reply_limit
from ruler.plan.tokenizer_choice import TokenizerChoice
from ruler.record.layout import DIAGNOSIS, DOCTOR
from ruler.suites.catalog import DEFAULT_SUITE
from ruler.suites.suite import Bar
from ruler.text.estimate import TYPICAL
from ruler.text.reasoning import reasoning_format
from ruler.text.turn_end import split_turn

_TASK = DEFAULT_SUITE.tasks[DEFAULT_SUITE.anchors[0]]
_BOOKED_AT = 1024  # the length whose folder keeps the bill
_SMALLEST_WINDOW, _ROOM_TO_REASON = 1024, 4096
_SECONDS = {"s": 1, "m": 60, "h": 3600}
_SHOWN = 100  # characters of a reply


@dataclass
class Visit:
    """What is asked of the doctor, and what it then says."""

    seconds: float
    skipped: Collection[str]
    diagnosis: Diagnosis | None = field(default=None, init=False)

    @classmethod
    def of(cls, time: str | float | None, skip: str | Sequence[str] | None) -> Visit:
        written = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?(?:([smh])[a-z]*)?", str("5m" if time is None else time).strip())
        if not (written and float(written[1])):
            raise UsageError(f"--time takes a duration such as 90s, 20m or 1h, not {time!r}.")
        skipped = re.findall(r"[^,\s]+", skip) if isinstance(skip, str) else list(skip or ())
        if name := next((name for name in skipped if name not in OPTIONAL), None):
            raise UsageError(f"--skip takes any of {', '.join(OPTIONAL)}, and not {name!r}.")
        return cls(float(written[1]) * _SECONDS[written[2] or "s"], skipped)


def doctor_settings(settings: Settings) -> Settings:
    """Each visit has a folder and prompts of its own, as it asks about the server as it is now."""
    if not settings.url:
        raise UsageError("--url is missing. Give the endpoint, such as http://localhost:8000.")
    now = datetime.now()
    seed = settings.random_seed if settings.was_given("random_seed") else int(now.timestamp() * 1000) % 2**31
    return replace(
        settings,
        run_name=f"{DOCTOR}/{now:%Y-%m-%d-%H%M%S-%f}",
        random_seed=seed,
        max_seq_length=_BOOKED_AT,
        max_retries=0,
        threads=8,
        temperature=0.0,
        batch=False,
        shard=None,
    )


def doctor_goal(target: Target, visit: Visit) -> Goal:
    return Goal(target.settings, [_TASK], Bar(), partial(Doctor, visit=visit))


class Doctor(Policy):
    def __init__(self, job: Job, visit: Visit) -> None:
        super().__init__(job)
        self._visit, self._numbers = visit, count(1)
        self._longest = 0
        self._scale = 1.0  # the server's tokens for each of ours
        self._requests: dict[Probe, Request] = {}
        self._sizes: dict[int, int] = {}  # by our count, for each text
        self._values: set[str] = set()
        self._session: Session | None = None

    @cached_property
    def _window(self) -> int | None:
        listed, claimed = self.job.target.window(), self.job.target.claimed
        if listed and claimed and claimed > 1.05 * listed:  # 128k may stand for 128,000
            raise UsageError(
                f"--claimed is {claimed:,} tokens, but the server lists a window of {listed:,}. "
                "Serve a longer one, or drop --claimed to check what it lists."
            )
        window = min(filter(None, [listed, claimed]), default=None)
        if window and window < _SMALLEST_WINDOW:
            raise UsageError(f"A window of {window:,} tokens is too small to check. It takes {_SMALLEST_WINDOW:,}.")
        return window

    @cached_property
    def _prompts(self) -> NeedlePrompts:
        return NeedlePrompts(self.job.prompts.materials, self.job.prompts.framing(_TASK))

    def begin(self) -> Sequence[SampleKey]:
        job = self.job
        job.target.choose_tokenizer(job.prompts)
        if job.prompts.is_calibrated:  # the probes' own counts calibrate it, which saves the time for fitting one
            job.prompts.choice = TokenizerChoice("server", weights=TYPICAL)
        return super().begin()

    def likely(self) -> Demand:
        window = self._window or UNKNOWN_WINDOW
        return {(_BOOKED_AT, _TASK.name): 16, (window // 2, _TASK.name): 21, (window, _TASK.name): 3}

    def most(self) -> Demand:
        return {column: 5 * requests for column, requests in self.likely().items()}

    def forecast(self) -> Forecast:
        return self.job.forecast(self.likely(), self.most(), with_probes=False)

    def dry_run(self) -> list[str]:
        forecast = self.forecast()
        return [forecast.likely_line("If the server is sound"), forecast.line("At the most")]

    def steps(self) -> Generator[Step, None, None]:
        job, settings = self.job, self.job.plan.settings
        limit = job.plan.max_tokens[_TASK.name]
        room = min(_ROOM_TO_REASON, generous_reply_limit(self._window))
        limit = limit if settings.tokens_to_generate else min(limit, room)
        if self._window and 2 * limit > self._window:
            raise UsageError(f"A reply limit of {limit:,} leaves no room for probes. Lower --tokens_to_generate.")
        self._session = session = Session(
            self._window, self._visit.seconds, limit, settings.random_seed or 0, clock.now
        )
        session.is_exact = not job.prompts.is_calibrated
        examination = examine(session, room, settings.is_chat or settings.renders_template, self._visit.skipped)
        try:
            wanted = next(examination)
            while True:
                exchanges = [self._exchange(probe, wanted.seconds) for probe in wanted.probes]
                yield Step([], exchanges=exchanges)
                wanted = examination.send(self._results(wanted, exchanges))
        except StopIteration:
            return

    def _exchange(self, probe: Probe, seconds: float) -> Exchange:
        if (request := self._requests.get(probe)) is None:
            # Padded forms of a probe must keep its text, whatever is learnt of the server's count meanwhile.
            prompts, tokens = self._prompts, self._sizes.setdefault(probe.text, int(probe.tokens / self._scale))
            prompt = (
                prompts.prompt(tokens, probe.depth, probe.text, probe.opening, probe.padding)
                if tokens
                else prompts.greeting()
            )
            sample = Sample(PROBE, prompt, [], probe.tokens, round(prompts.count(prompt) * self._scale))
            request = replace(self.job.plan.request(_TASK.name, sample), max_tokens=probe.reply_limit)
            self._requests[probe] = request
            self._values.add(prompts.value(probe.text))
        if probe.tokens > 1.2 * self._longest and not self.job.store.is_preview:
            self._longest = probe.tokens
            self.job.progress.note(f"Trying {probe.tokens:,} tokens.")
        return Exchange(SampleKey(_BOOKED_AT, _TASK.name, -next(self._numbers)), replace(request, seconds=seconds))

    def _results(self, wanted: Round, exchanges: Sequence[Exchange]) -> list[Result]:
        results = list(map(self._result, wanted.probes, exchanges))
        if waits := [each.outcome.wait or 1 for each in exchanges if isinstance(each.outcome, Transient)]:
            assert self._session and self.job.backend
            if max(waits) < self._session.seconds_left:
                clock.sleep(max(waits), self.job.backend.stopping)
            elif max(waits) > 1:
                self._session.lacked_time = True
                self._session.stopped = (
                    f"there was no time for the wait of {max(waits):.0f} s that the server asked for"
                )
        return results

    def _result(self, probe: Probe, exchange: Exchange) -> Result:
        reply, sent = exchange.outcome, exchange.request.prompt_tokens
        if not isinstance(reply, Completion):
            assert reply
            said, window = str(reply)[: 2 * _SHOWN], (reply.window or 0) if isinstance(reply, PastWindow) else None
            return Result(probe, self._outcome_of(reply), exchange.seconds, said, sent, window=window)
        is_cut_off, value = reply.finish_reason == "length", self._prompts.value(probe.text)
        reading = reasoning_format().read(reply.raw, is_cut_off)
        # A number may be written with commas, and an echo of the prompt is no answer.
        numbers = set(re.findall(r"\d+", re.sub(r"(?<=\d),(?=\d{3})", "", reading.answer[-5000:])))
        is_reasoning = is_cut_off and not reading.answer.strip()
        is_void = (is_reasoning and probe.tokens) or reply.filtered
        has_other_turn = split_turn(reply.raw)[1]
        said = " ".join((reply.raw if has_other_turn else reading.answer).split())[:_SHOWN]
        if reply.input_tokens and value in numbers:
            self._rescale(probe, reply.input_tokens / sent)
        return Result(
            probe=probe,
            outcome="found" if value in numbers else "void" if is_void else "missed",
            seconds=reply.seconds or exchange.seconds,
            said="cut off while reasoning: raise --tokens_to_generate" if is_reasoning else said,
            sent_tokens=sent,
            counted_tokens=reply.input_tokens,
            cached_tokens=reply.cached_tokens,
            ran_on=not is_reasoning and (is_cut_off or has_other_turn),
            is_reasoning=is_reasoning,
            is_foreign=bool(numbers & self._values - {value}),
        )

    def _rescale(self, probe: Probe, ratio: float) -> None:
        """A long prompt that is counted low may have been cut, and a repeated one may be counted without its cache."""
        assert self._session
        is_new = all(each.probe.text != probe.text for each in self._session.results)
        if is_new and probe.tokens >= self._session.reached and ratio > (0.5 if probe.tokens <= SHORT else 0.9):
            self._scale = ratio * probe.tokens / self._sizes[probe.text]

    def _outcome_of(self, fault: Fault) -> Outcome:
        assert self._session
        cause = fault.cause if isinstance(fault, Transient) else None
        if cause is Cause.UNREACHABLE and not self._session.results:
            raise Unreachable(str(fault))
        if isinstance(fault, OverBudget):
            self._session.stopped = f"it was stopped, as {fault}"
        if cause is Cause.THROTTLED or isinstance(fault, PastRateLimit | OverBudget):
            return "void"
        if isinstance(fault, TooLong | Refused):
            return "refused"
        return "late" if cause in (Cause.LATE, Cause.CANCELLED) else "error"

    def conclude(self, error: BaseException | None) -> outcome.Outcome:
        job, backend = self.job, self.job.backend
        if self._session and self._session.results and isinstance(backend, HttpBackend):
            checks = map(self._with_answer, verdicts(self._session, self._visit.skipped))
            findings = [finding_of(check, backend.provider, self._command(check, backend)) for check in checks]
            self._visit.diagnosis = Diagnosis(
                model=job.plan.settings.model or "",
                url=backend.shown_url,
                window=self._window,
                reached=self._session.reached,
                weak_from=self._session.fades_at,
                seconds=round(self._visit.seconds - self._session.seconds_left),
                lacked_time=self._session.lacked_time,
                folder=str(job.store.path),
                checks=findings,
            )
            job.store.save_file(DIAGNOSIS, self._visit.diagnosis.as_json().encode())
        return super().conclude(error)

    def _with_answer(self, check: Check) -> Check:
        texts = {probe.text for probe in chain(*check.shown_by) if probe.tokens}
        if len(texts) != 1 or check.name in ("window", "cache_speed"):
            return check
        return replace(check, text=f"{check.text} The saved request's answer is {self._prompts.value(texts.pop())}.")

    def _command(self, check: Check, backend: HttpBackend) -> str | None:
        """Saves the requests that show a fault, and returns the command that sends them again."""
        numbers = {probe: number for number, probe in enumerate(dict.fromkeys(chain(*check.shown_by)), 1)}

        def curl(probe: Probe) -> str:
            body = backend.shown_body(self._requests[probe])
            path = self.job.store.save_file(f"{check.name}-{numbers[probe]}.json", body)
            headers = (f'-H "{name}: {value}"' for name, value in backend.shown_headers.items())
            return f"curl -s {shlex.quote(backend.shown_url)} {' '.join(headers)} -d @{shlex.quote(str(path))}"

        def rounds() -> Iterator[str]:
            for probes in check.shown_by:
                yield curl(probes[0]) if len(probes) == 1 else " & ".join([*map(curl, probes), "wait"])

        return "; ".join(rounds()) or None
