"""Requests as the rows of a batch, and the rows that come back as completions."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ruler.ask.backend import Cause, Rejected, Transient
from ruler.ask.http.diagnosis import diagnose
from ruler.ask.http.endpoint import Endpoint
from ruler.ask.http.parameters import RequestBuilder
from ruler.ask.http.server_error import ServerError
from ruler.ask.http.transport import Response
from ruler.ask.http.wire import count_in, part, text_in
from ruler.core.errors import RulerError
from ruler.core.long_text import to_json
from ruler.core.messages import Request
from ruler.core.records import Completion, SampleKey
from ruler.core.settings import ModelSpec


class OtherPrompt(Rejected):
    """The result is not for the prompt that is built here."""


class Hopeless(Rejected):
    """One row's error says that no other would be answered either."""


class RowId(NamedTuple):
    """A row's `custom_id`, which may have only 64 letters, digits and hyphens."""

    origin: str  # the name of its batch or its export
    length: int
    task: str  # a hash of its name
    sample: int
    question: int
    request: str  # a hash

    @classmethod
    def of(cls, origin: str, key: SampleKey, request: Request) -> "RowId":
        return cls(origin, key.length, _hash(key.task, 8), *key.item, _request_hash(request))

    @classmethod
    def in_row(cls, row: Any) -> "RowId | None":
        try:
            origin, length, task, sample, question, request = text_in(row, "custom_id").split("-")
            return cls(origin, int(length), task, int(sample), int(question), request) if origin.isalnum() else None
        except ValueError:
            return None

    def key(self, tasks: Iterable[str]) -> SampleKey | None:
        name = next((name for name in tasks if _hash(name, 8) == self.task), None)
        return SampleKey(self.length, name, self.sample, self.question) if name else None

    def __str__(self) -> str:
        return "-".join(map(str, self))


def _hash(text: str, size: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:size]


def _request_hash(request: Request) -> str:
    return _hash(f"{request.content.sha256} {request.max_tokens}", 16)


class RowCodec:
    def __init__(
        self, spec: ModelSpec, endpoint: Endpoint, seed: int | None, prefills: bool, adapted: Callable[[str], None]
    ) -> None:
        self._endpoint, self._is_anthropics = endpoint, spec.mode == "messages"
        self._builder = RequestBuilder(replace(spec, stream=False), endpoint, seed, prefills, adapted)

    def encode(self, origin: str, key: SampleKey, request: Request) -> bytes:
        # Rows run at the same time, so each could pay for writing to the cache, and none for reading.
        request = replace(request, content=replace(request.content, context_id=None))
        body, url = self._builder.body(request), self._endpoint.batch_prefixes[0][1] + self._endpoint.wire.route
        rest = {"params": body} if self._is_anthropics else {"method": "POST", "url": url, "body": body}
        return to_json({"custom_id": str(RowId.of(origin, key, request)), **rest})

    @property
    def parameters(self) -> list[str]:
        return self._builder.parameters

    def keep_to(self, parameters: Sequence[str]) -> None:
        self._builder.keep_to(parameters)

    def decode(self, row: Any, parameters: Sequence[str], request: Request) -> Completion:
        """Raises a Fault. Of the parameters that the row was sent with, one that its error names is given up."""
        if not text_in(row, "custom_id").endswith(_request_hash(request)):
            raise OtherPrompt("its result is for another prompt than is built here")
        return self.completion_in(row, parameters, request)

    def completion_in(self, row: Any, parameters: Sequence[str], request: Request) -> Completion:
        sent = dict.fromkeys(parameters)
        try:
            completion = self._endpoint.wire.decode(_as_response(row), request)
        except ServerError as error:
            outcome = diagnose(error, self._endpoint)
            if isinstance(outcome, Completion):
                return outcome
            try:
                self._builder.check_prefill(
                    self._builder.body(request), error, self._endpoint.redact(error.message)[:400]
                )
                if isinstance(outcome, Rejected):
                    self._builder.adapt(sent, error, str(outcome))
                raise outcome from None
            except RulerError as problem:
                raise Hopeless(str(problem).rstrip(".")) from None
        self._builder.accepted(sent)
        return self._endpoint.redacted(completion, request)


def _as_response(row: Any) -> Response:
    """What a live request would have got."""
    result, response = part(row, "result"), part(row, "response")
    kind = text_in(result, "type") or text_in(part(row, "error"), "code").removeprefix("batch_")
    if kind in ("expired", "canceled", "cancelled"):
        raise Transient(f"its batch was {kind} first", Cause.AWAY)
    if result:
        is_refused = text_in(part(part(result, "error"), "error"), "type") not in ("api_error", "overloaded_error")
        status = 200 if kind == "succeeded" else 400 if is_refused else 500
        return Response(status, {}, json.dumps(result.get("message") or result.get("error")).encode())
    status, body = count_in(response, "status_code") or 500, response.get("body")
    status = 500 if status == 200 and not body else status
    return Response(status, {}, json.dumps(body or part(row, "error") or {"error": row.get("error")}).encode())
