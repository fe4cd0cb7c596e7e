"""What a wire format is: the shape of one API's requests and replies, with no input or output of its own."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from sseclient import SSEClient

from ruler.ask.backend import Cause, Transient
from ruler.ask.http.providers import Provider
from ruler.ask.http.server_error import ServerError
from ruler.ask.http.transport import Response, parse_json
from ruler.core.records import Completion, Request
from ruler.core.settings import ModelSpec

_STREAM_START = re.compile(r"\s*(data|event|error|id|retry)?:")
_ERROR_LINE = re.compile(rb"^error:", re.MULTILINE)  # older llama.cpp sends these, which are no part of the standard


class Wire(ABC):
    route: str  # what follows /v1 in the URL

    @abstractmethod
    def encode(self, request: Request, provider: Provider) -> dict[str, Any]:
        """The fields of a body that hold the prompt."""

    @abstractmethod
    def options(self, spec: ModelSpec, seed: int | None) -> dict[str, Any]:
        """The fields that are the same in every request. None leaves one out."""

    @abstractmethod
    def limit_field(self, provider: Provider) -> str:
        """The name of the field that limits the reply."""

    @abstractmethod
    def decode(self, response: Response) -> Completion:
        """Raises ServerError for an error under any status, and Transient for a reply that is not whole."""


def is_stream(response: Response) -> bool:
    return response.status == 200 and bool(_STREAM_START.match(response.text))


def events_in(response: Response) -> Iterator[Any]:
    """The JSON of each event in a stream, or of the whole reply. What is not JSON is None."""
    if not 200 <= response.status < 300:
        content = response.json()
        raise ServerError(response.status, response.text if content is None else content, response.headers)
    if not is_stream(response):
        yield response.json()
        return
    for event in SSEClient(iter([_ERROR_LINE.sub(b"event: error\ndata:", response.body)])).events():
        content = parse_json(event.data)
        if event.event == "error":
            raise ServerError(response.status, content or event.data, response.headers)
        if event.data.strip() not in ("", "[DONE]"):
            yield content


def garbled(message: str) -> Transient:
    return Transient(message, Cause.BROKEN, billable=True)
