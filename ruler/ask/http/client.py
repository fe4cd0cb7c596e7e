"""The client for OpenAI-compatible endpoints and NVCF: one request in, one completion out, with bounded retries."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential, wait_random

from ruler.ask.backend import Backend, Cause, Fault, Rejected, Transient, drop_locals
from ruler.ask.http import discovery, nvcf
from ruler.ask.http.diagnosis import Filtered, NotFound, diagnose
from ruler.ask.http.endpoint import Endpoint
from ruler.ask.http.pacing import Pacer
from ruler.ask.http.parameters import RequestBuilder
from ruler.ask.http.server_error import ServerError
from ruler.ask.http.transport import Transport
from ruler.core import clock
from ruler.core.errors import RulerError
from ruler.core.long_text import to_json
from ruler.core.progress import Progress
from ruler.core.records import Completion, Request
from ruler.core.settings import ModelSpec

T = TypeVar("T")

_BACKOFF = wait_exponential(multiplier=0.5, max=30)
_JITTER = wait_random(0.6, 1.0)
# Further tries at these are pointless or costly: the dispatcher waits for the server, or stops the run.
_FEW_RETRIES = {Cause.UNREACHABLE: 2, Cause.CANCELLED: 2, Cause.LATE: 3}


class HttpBackend(Backend):
    def __init__(self, spec: ModelSpec, seed: int | None, prefills: bool, progress: Progress) -> None:
        super().__init__(spec.threads)
        self._spec, self._progress = spec, progress
        self._endpoint = endpoint = Endpoint(spec)
        self._transport = Transport(spec.threads)
        if endpoint.provider.window:
            endpoint.provider, self.window = discovery.identify(endpoint, spec.model or "", self._transport)
        self.provider = endpoint.provider.name
        self._jobs = nvcf.Jobs(spec, endpoint, self._transport)
        self._builder = RequestBuilder(spec, endpoint, seed, prefills, self._adapted)
        self._pacer = Pacer(spec.threads, spec.rpm, spec.tpm, self.stopping)
        self._has_answered = False

    def complete(self, request: Request, pay_again: Callable[[], None] | None = None) -> Completion:
        completion = self._with_retries(lambda: self._attempt(request), pay_again)
        self._has_answered = True
        prompt = request.content.input
        raw, reasoning = (self._endpoint.redact(text, prompt) for text in (completion.raw, completion.reasoning))
        return replace(completion, raw=raw, reasoning=reasoning)

    def count_tokens(self, text: str) -> int:
        kind = self._spec.tokenizer_type
        problem = "it has no such route"
        for route in discovery.tokenize_routes(self._endpoint, self._spec.model or "", text, kind):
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
            response = self._transport.send(url, headers, self._spec.timeout, body)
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
            cause, most = fault_of(state).cause, self._spec.max_retries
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

    def _attempt(self, request: Request) -> Completion:
        while True:  # each round gives up a parameter, so there are only a few
            body = self._builder.body(request)
            try:
                return self._exchange(body, request.prompt_tokens + request.max_tokens)
            except ServerError as error:
                outcome = diagnose(error, self._endpoint)
                if isinstance(outcome, Filtered):
                    return Completion(finish_reason="content_filter", filtered=True)
                if isinstance(outcome, Rejected) and self._builder.adapt(body, error, str(outcome)):
                    continue
                raise self._after_error(outcome, error.status) from None

    def _exchange(self, body: dict[str, Any], tokens: int) -> Completion:
        payload = to_json(body)
        with self._pacer.turn(tokens):
            started = time.perf_counter()
            completion = self._endpoint.wire.decode(self._jobs.post(payload))
            self._pacer.succeeded()
        self._builder.accepted(body)
        return replace(completion, seconds=round(time.perf_counter() - started, 4))

    def _after_error(self, outcome: Exception, status: int) -> Exception:
        """Slow the pool down if the server asks for that, and return what to raise."""
        if isinstance(outcome, NotFound) and self._has_answered and status == 404:
            return Transient(str(outcome), Cause.AWAY)  # a gateway whose server is restarting
        if isinstance(outcome, Transient):
            if outcome.wait and outcome.wait > max(self._spec.patience, 120):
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
