"""The client for OpenAI-compatible endpoints and NVCF: one request in, one completion out, with bounded retries."""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential, wait_random

from ruler.ask.backend import Backend, Cause, Fault, PastWindow, Rejected, Transient, Ungenerated, drop_locals
from ruler.ask.http import discovery, nvcf
from ruler.ask.http.diagnosis import NotFound, diagnose
from ruler.ask.http.endpoint import Endpoint
from ruler.ask.http.pacing import Pacer
from ruler.ask.http.parameters import RequestBuilder
from ruler.ask.http.server_error import ServerError
from ruler.ask.http.transport import Transport
from ruler.ask.http.wire import first_token_seconds
from ruler.ask.tuning import MOST_THREADS
from ruler.core import clock
from ruler.core.errors import RulerError
from ruler.core.long_text import to_json
from ruler.core.messages import Request
from ruler.core.progress import Progress
from ruler.core.records import Completion
from ruler.core.secrets import without_secrets
from ruler.core.settings import ModelSpec

T = TypeVar("T")

_BACKOFF = wait_exponential(multiplier=0.5, max=30)
_JITTER = wait_random(0.6, 1.0)
# Further tries at these are pointless or costly: the dispatcher waits for the server, or stops the run.
_FEW_RETRIES = {Cause.UNREACHABLE: 2, Cause.CANCELLED: 2, Cause.LATE: 3, Cause.EMPTY: 3}


class HttpBackend(Backend):
    def __init__(
        self,
        spec: ModelSpec,
        endpoint: Endpoint,
        served: discovery.Served,
        seed: int | None,
        prefills: bool,
        progress: Progress,
        found: Callable[[str, str], None],
        found_window: Callable[[int], None],
    ) -> None:
        super().__init__(MOST_THREADS if spec.threads == "auto" else spec.threads)
        self.tunes_threads = spec.threads == "auto"
        self._spec, self._endpoint, self._served, self._progress, self._found = spec, endpoint, served, progress, found
        self._transport = Transport(self.threads)
        self.provider, self.window, self.listed_model = served.provider.name, served.window, served.listed_model
        self._jobs = nvcf.Jobs(spec, endpoint, self._transport)
        self._builder = RequestBuilder(spec, endpoint, seed, prefills, self.adapted)
        self._pacer = Pacer(self.threads, spec.rpm, spec.tpm, self.stopping, endpoint.account)
        self._found_window, self._has_answered = found_window, False
        self._new_route: str | None = None
        self._moving = threading.Lock()

    def complete(self, request: Request, pay_again: Callable[[], None] | None = None) -> Completion:
        if self._has_answered:
            self._check_uncut(request)
        try:
            completion = self._with_retries(lambda: self._attempt(request), pay_again)
        except NotFound as error:
            raise self._with_served_names(error) from None
        with self._moving:
            if self._new_route and not self._has_answered:
                self._found("route", f"{self._new_route}, as nothing is served at the URL itself")
            if self._served.provider.loads_on_demand and not self._has_answered:
                self._read_window()
            self._has_answered = True
        self._check_uncut(request, billable=True)
        return completion

    def _read_window(self) -> None:
        if window := discovery.identify(self._endpoint, self._spec, self._transport).window:
            self.window = window
            self._found_window(window)

    def _check_uncut(self, request: Request, billable: bool = False) -> None:
        """Such a server does not refuse what is too long. It drops a part, and answers."""
        is_past = request.prompt_tokens + request.max_tokens > (self.window or math.inf)
        if is_past and self._served.provider.loads_on_demand:
            fault = PastWindow(f"the server has loaded the model with a window of {self.window} tokens", self.window)
            fault.billable = billable
            raise fault

    def counting_route(self) -> Callable[[str], int | None] | None:
        # A proxy with no routes of its own would pass a text to count on to the model.
        has_routes = self._endpoint.has_route or self._served.has_list
        for route in discovery.counting_routes(self._endpoint, self._spec) if has_routes else ():
            with contextlib.suppress(Fault, RulerError):  # most servers have none; a wrong key shows with the probes
                self._count(route, "a")
                return partial(self._count_or_none, route)
        return None

    @property
    def shown_url(self) -> str:
        return self._endpoint.current_url

    @property
    def shown_headers(self) -> dict[str, str]:
        return self._endpoint.shown_headers()

    def shown_body(self, request: Request) -> bytes:
        """As it is sent, but without any secret."""
        body = self._builder.body(request)
        return to_json(body | without_secrets({name: body[name] for name in self._spec.extra_body if name in body}))

    def close(self) -> None:
        self._transport.close()

    def _with_served_names(self, error: NotFound) -> NotFound:
        with contextlib.suppress(Fault, RulerError):
            names = discovery.list_models(self._endpoint, self._transport, self._spec.timeout)
            if names and self._spec.model not in names:
                return NotFound(f"{error} {self._endpoint.redact(discovery.served_names(names, self._spec.model))}")
        return error

    def _count_or_none(self, route: discovery.CountingRoute, text: str) -> int | None:
        try:
            return self._with_retries(lambda: self._count(route, text))
        except Rejected:
            return None

    def _count(self, route: discovery.CountingRoute, text: str) -> int:
        with self._pacer.turn(0):
            body = route.body(self._spec.model or "", text)
            response = self._transport.send(route.url, route.headers, self._spec.timeout, body)
        if response.status != 200:
            error = ServerError(response.status, response.json() or response.text, response.headers)
            outcome = diagnose(error, self._endpoint)
            raise Rejected("the server refuses the text") if isinstance(outcome, Completion) else outcome
        count = discovery.token_count(response.json(), route.shape["count"])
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
            if cause in (Cause.THROTTLED, Cause.LATE):
                self.overloaded.set()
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
        while True:  # each round gives up a parameter or a route, so there are only a few
            body, url = self._builder.body(request), self._endpoint.url
            try:
                return self._exchange(body, request)
            except Transient as fault:
                if not (fault.cause is Cause.BROKEN and self._served.has_list and self._moved_from(url)):
                    raise
            except ServerError as error:
                is_no_route = error.status in (404, 405) or (self._served.has_list and error.status in (200, 422))
                if is_no_route and not error.find("unknown_model") and self._moved_from(url):
                    continue
                outcome = diagnose(error, self._endpoint, request)
                if isinstance(outcome, Completion):
                    return outcome
                self._builder.check_prefill(body, error, self._endpoint.redact(error.message)[:400])
                if isinstance(outcome, Rejected) and self._builder.adapt(body, error, str(outcome)):
                    continue
                raise self._after_error(outcome, error.status) from None

    def _moved_from(self, url: str) -> bool:
        """Whether there is another route to try than this one, which has never answered."""
        with self._moving:
            if url == self._endpoint.url and self._endpoint.other_bases and not self._has_answered:
                self._new_route = self._endpoint.try_next_base()
            return url != self._endpoint.url

    def _exchange(self, body: dict[str, Any], request: Request) -> Completion:
        payload = to_json(body)
        # Who sets a deadline also does the waiting.
        with nullcontext() if request.seconds else self._pacer.turn(request.prompt_tokens + request.max_tokens):
            started = time.perf_counter()
            try:
                response = self._jobs.post(payload, request.seconds)
                completion = self._endpoint.wire.decode(response, request)
            except Fault as fault:
                fault.args = (self._endpoint.redact(str(fault))[:600],)
                raise
            self._pacer.succeeded()
        self._builder.accepted(body)
        if self._spec.stream:
            completion = replace(completion, first_token_seconds=first_token_seconds(response))
        completion = replace(
            self._endpoint.redacted(completion, request), seconds=round(time.perf_counter() - started, 4)
        )
        if completion.is_ungenerated and not (completion.finish_reason or completion.raw or completion.reasoning):
            raise Ungenerated(completion)  # no model ends like that, so it is retried at once
        return completion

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

    def adapted(self, message: str) -> None:
        super().adapted(message)
        self._progress.warn(message)
