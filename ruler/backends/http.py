"""The client for OpenAI-compatible endpoints and NVCF: one sample in, one completion out, with bounded retries."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import orjson
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential, wait_random

from ruler import clock
from ruler.backends import discovery, nvcf
from ruler.backends.base import Backend, Cause, Fault, Rejected, Transient, drop_locals
from ruler.backends.diagnosis import Filtered, NotFound, ServerError, diagnose
from ruler.backends.endpoint import Endpoint
from ruler.backends.pacing import Pacer
from ruler.backends.parsing import parse_reply
from ruler.backends.request import RequestBuilder
from ruler.backends.transport import Transport
from ruler.errors import RulerError
from ruler.records import Completion, Progress, Sample
from ruler.settings import Settings

T = TypeVar("T")

_BACKOFF = wait_exponential(multiplier=0.5, max=30)
_JITTER = wait_random(0.6, 1.0)
# Further tries at these are pointless or costly: the dispatcher waits for the server, or stops the run.
_FEW_RETRIES = {Cause.UNREACHABLE: 2, Cause.CANCELLED: 2, Cause.LATE: 3}


class HttpBackend(Backend):
    def __init__(self, settings: Settings, progress: Progress) -> None:
        super().__init__()
        self._settings, self._progress = settings, progress
        self._endpoint = endpoint = Endpoint(settings)
        self._transport = Transport(settings.threads)
        if endpoint.provider.window:
            endpoint.provider, self.window = discovery.identify(endpoint, settings.model or "", self._transport)
        self.provider = endpoint.provider.name
        self._headers = endpoint.headers()
        if endpoint.provider.poll_window and "nvcf-poll-seconds" not in map(str.lower, self._headers):
            self._headers["NVCF-POLL-SECONDS"] = str(nvcf.poll_seconds(settings.timeout))
        self._timeout = nvcf.read_seconds(settings.timeout) if self.provider == "nvcf" else settings.timeout
        self._builder = RequestBuilder(settings, endpoint.provider, self._adapted)
        self._pacer = Pacer(settings.threads, settings.rpm, settings.tpm, self.stopping)
        self._jobs = nvcf.Jobs(settings, endpoint, self._transport)
        self._has_answered = False

    def complete(self, sample: Sample, max_tokens: int, pay_again: Callable[[], None] | None = None) -> Completion:
        completion = self._with_retries(lambda: self._attempt(sample, max_tokens), pay_again)
        self._has_answered = True
        prompt = sample.prompt.input
        raw, reasoning = (self._endpoint.redact(text, prompt) for text in (completion.raw, completion.reasoning))
        return replace(completion, raw=raw, reasoning=reasoning)

    def count_tokens(self, text: str) -> int:
        """The server's own count of a text."""
        kind = self._settings.tokenizer_type
        problem = "it has no such route"
        for route in discovery.tokenize_routes(self._endpoint, self._settings.model or "", text, kind == "gemini"):
            try:
                return self._with_retries(lambda route=route: self._count(route))  # type: ignore[misc]
            except (Fault, NotFound, Filtered) as fault:
                problem = str(fault)
                if isinstance(fault, Transient):
                    break
        raise RulerError(
            f"--tokenizer_type {kind}: {self._endpoint.origin} does not count tokens ({problem}). "
            "Check --url, or give the model's tokenizer, or a similar one, "
            "with --tokenizer_path and --tokenizer_type hf."
        )

    def close(self) -> None:
        self._transport.close()

    def _count(self, route: discovery.Route) -> int:
        url, headers, body, field = route
        with self._pacer.turn(0):
            response = self._transport.send(url, headers, self._timeout, body)
        if response.status != 200:
            raise diagnose(
                ServerError(response.status, response.json() or response.text, response.headers), self._endpoint
            )
        count = discovery.token_count(response.json(), field)
        if count is None:
            raise Rejected("the reply holds no count")
        return count

    def _with_retries(self, attempt: Callable[[], T], pay_again: Callable[[], None] | None = None) -> T:
        causes: list[Cause] = []

        def fault_of(state: RetryCallState) -> Any:
            return state.outcome and state.outcome.exception()

        def is_last(state: RetryCallState) -> bool:
            cause, most = fault_of(state).cause, self._settings.max_retries
            causes.append(cause)
            return len(causes) > most or causes.count(cause) > _FEW_RETRIES.get(cause, most)

        def pause(state: RetryCallState) -> float:
            advised: float | None = fault_of(state).wait
            return _BACKOFF(state) * _JITTER(state) if advised is None else advised * (1 + _JITTER(state) / 10)

        def before_pause(state: RetryCallState) -> None:
            drop_locals(fault_of(state))
            if pay_again and fault_of(state).billable:
                pay_again()

        retrying = Retrying(
            retry=retry_if_exception_type(Transient),
            stop=is_last,
            wait=pause,
            before_sleep=before_pause,
            sleep=lambda seconds: clock.sleep(seconds, self.stopping),
            reraise=True,
        )
        return retrying(attempt)

    def _attempt(self, sample: Sample, max_tokens: int) -> Completion:
        while True:  # each round gives up a parameter, so there are only a few
            body = self._builder.body(sample.prompt, max_tokens)
            try:
                return self._exchange(body, sample.prompt_tokens + max_tokens)
            except ServerError as error:
                outcome = diagnose(error, self._endpoint)
                if isinstance(outcome, Filtered):
                    return Completion(finish_reason="content_filter", refused=True)
                if isinstance(outcome, Rejected) and self._builder.adapt(body, error, str(outcome)):
                    continue
                raise self._heeding(outcome, error.status) from None

    def _exchange(self, body: dict[str, Any], tokens: int) -> Completion:
        payload = orjson.dumps(body, default=lambda text: orjson.Fragment(text.as_json()))
        with self._pacer.turn(tokens):
            started = time.perf_counter()
            response = self._transport.send(self._endpoint.url, self._headers, self._timeout, payload)
            completion = parse_reply(self._jobs.finish(response, self._headers))
            self._pacer.succeeded()
        self._builder.accepted(body)
        return replace(completion, seconds=round(time.perf_counter() - started, 4))

    def _heeding(self, outcome: Exception, status: int) -> Exception:
        if isinstance(outcome, NotFound) and self._has_answered and status == 404:
            return Transient(str(outcome), Cause.AWAY)  # a gateway whose server is restarting
        if isinstance(outcome, Transient):
            if outcome.wait and outcome.wait > max(self._settings.patience, 120):
                return RulerError(
                    f"The server asks for a wait of {outcome.wait:,.0f} s ({outcome}), which is more than --patience. "
                    "Go on later, or raise --patience."
                )
            if outcome.cause is Cause.THROTTLED:
                self._pacer.throttled(outcome.wait)
        return outcome

    def _adapted(self, message: str) -> None:
        self.adaptations.append(message)
        self._progress.warn(message)
