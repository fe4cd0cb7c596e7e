"""The batch routes of OpenAI and Azure, and of Anthropic. Each call is one try: the caller decides on another."""

import contextlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from urllib3 import encode_multipart_formdata

from ruler.ask.backend import Rejected
from ruler.ask.http.batch_rows import RowId
from ruler.ask.http.diagnosis import NotFound, diagnose
from ruler.ask.http.endpoint import Endpoint
from ruler.ask.http.server_error import ServerError
from ruler.ask.http.transport import Response, Transport, parse_json
from ruler.ask.http.wire import count_in, garbled, part, text_in
from ruler.core.errors import UsageError
from ruler.core.files import MEGABYTE
from ruler.core.records import Completion

# Well under every provider's limits, as a batch is held in memory while it is sent.
MOST_BYTES, MOST_ROWS = 100 * MEGABYTE, 10_000
_MOST_RESULT_BYTES = 2048 * MEGABYTE
_TRANSFER_SECONDS = 1800
_CLOCK_ERROR = 3600  # seconds, between this machine and the provider
_PAGE, _MOST_PAGES = 100, 200
_WRONG_ROUTE = re.compile(r"endpoint|\burl", re.IGNORECASE)
_QUEUE_FULL = re.compile("token_limit_exceeded|enqueued token", re.IGNORECASE)


class Gone(Rejected):
    """The provider does not know the batch or the file."""


class Unsure(Exception):
    """A batch at the provider may be ours, which shows only when it ends."""


@dataclass(frozen=True)
class Status:
    is_over: bool
    is_accepted: bool  # whether it has passed the provider's checks, among them that for room in the queue
    done: int
    problem: str = ""  # why it failed as a whole
    files: Sequence[str] = ()  # that hold its results


def is_queue_full(problem: str) -> bool:
    return bool(_QUEUE_FULL.search(problem))


def queue_limit(problem: str) -> int | None:
    stated = re.search(r"limit\W{1,3}(?:of |is )?(\d[\d,]{0,15})", problem, re.IGNORECASE)
    return int(stated[1].replace(",", "")) if stated else None


def check_has_batches(endpoint: Endpoint | None, mode: str) -> None:
    modes = endpoint.provider.batch_modes if endpoint else ()
    if not modes:
        raise UsageError(
            "--batch is for OpenAI, Azure and Anthropic. For a server with the same routes, add --provider openai. "
            "For `vllm run-batch`, use `ruler export`."
        )
    if mode not in modes:
        raise UsageError(f"This provider's batches need --mode {' or '.join(modes)}.")


def batch_route(endpoint: Endpoint, mode: str, timeout: float) -> "BatchRoute":
    return (_Anthropic if mode == "messages" else _OpenAi)(endpoint, timeout)


class BatchRoute(ABC):
    _batches: str
    _after: str  # the query that asks for a list's next page

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self._endpoint, self._timeout, self._transport = endpoint, timeout, Transport(1)

    def upload(self, name: str, rows: Sequence[bytes]) -> str | None:
        """The file's id, where rows go in a file."""
        return None

    def is_ready(self, file_id: str) -> bool:
        """Azure checks a file before a batch may use it."""
        return text_in(self._object(f"/files/{quote(file_id, safe='')}"), "status").lower() not in (
            "pending",
            "running",
        )

    def clean_up(self, name: str, files: Sequence[str]) -> None:  # noqa: B027
        """Delete a batch's files. With none named, look for one whose upload was cut short."""

    @abstractmethod
    def create(self, name: str, rows: Sequence[bytes], file_id: str | None) -> str: ...

    @abstractmethod
    def find(self, name: str, rows: int, since: float, others: Sequence[str]) -> str | None:
        """The id of a batch whose creation got no reply. `others` are known to be other batches. Raises Unsure."""

    @abstractmethod
    def status(self, batch_id: str) -> Status: ...

    @abstractmethod
    def results(self, batch_id: str, status: Status) -> Iterator[Any]: ...

    def adapts_to(self, problem: str) -> bool:
        """Whether a refused batch is worth submitting again, with another spelling of its route."""
        prefixes = self._endpoint.batch_prefixes
        if len(prefixes) < 2 or not _WRONG_ROUTE.search(problem):
            return False
        del prefixes[0]
        return True

    def cancel(self, batch_id: str) -> None:
        with contextlib.suppress(Rejected):  # it has just ended, or is being cancelled
            self._call(f"{self._batches}/{quote(batch_id, safe='')}/cancel", b"{}")

    def close(self) -> None:
        self._transport.close()

    def _call(
        self, route: str, body: bytes | None = None, query: str = "", kind: str = "", method: str | None = None
    ) -> Response:
        url = self._endpoint.beside(f".{route}")
        url += ("&" if "?" in url else "?") * bool(query) + query
        headers = self._endpoint.headers() | ({"Content-Type": kind} if kind else {})
        is_large = len(body or b"") > MEGABYTE or route.endswith(("/content", "/results"))
        timeout = max(self._timeout, _TRANSFER_SECONDS * is_large)
        response = self._transport.send(url, headers, timeout, body, method, _MOST_RESULT_BYTES)
        if 200 <= response.status < 300:
            return response
        outcome = diagnose(
            ServerError(response.status, response.json() or response.text, response.headers), self._endpoint
        )
        if isinstance(outcome, NotFound) and body is None:
            raise Gone(f"HTTP {response.status}")
        raise Rejected(f"HTTP {response.status}") if isinstance(outcome, Completion) else outcome

    def _object(self, route: str, body: bytes | None = None, kind: str = "") -> dict[str, Any]:
        content = self._call(route, body, kind=kind).json()
        if not text_in(content, "id"):
            raise garbled("the reply of the batch route has no id")
        return dict(content)

    def _rows(self, route: str) -> Iterator[Any]:
        lines = self._call(route).body.split(b"\n")
        rows = [parse_json(line.decode(errors="replace")) for line in lines if line.strip()]
        if None in rows:
            raise garbled("the batch's results are cut off or not JSON")
        return iter(rows)

    def _listed(self, route: str, since: float = 0, **query: str) -> Iterator[dict[str, Any]]:
        """The newest first."""
        for _ in range(_MOST_PAGES):
            page = self._call(route, query=urlencode({**query, "limit": _PAGE})).json()
            if not (isinstance(page, dict) and isinstance(page.get("data"), list)):
                raise garbled("the list of the batch route has no data")
            entries = [each for each in page["data"] if text_in(each, "id")]
            recent = [each for each in entries if _created(each) >= since - _CLOCK_ERROR]
            yield from recent
            if not (recent and page.get("has_more")):
                return
            query[self._after] = entries[-1]["id"]


def _created(entry: dict[str, Any]) -> float:
    with contextlib.suppress(ValueError):
        day_and_time = text_in(entry, "created_at")[:19]
        return count_in(entry, "created_at") or datetime.fromisoformat(f"{day_and_time}+00:00").timestamp()
    return float("inf")


class _OpenAi(BatchRoute):
    _batches, _after = "/batches", "after"

    def upload(self, name: str, rows: Sequence[bytes]) -> str:
        file = (f"ruler-{name}.jsonl", b"\n".join([*rows, b""]), "application/jsonl")
        return str(self._object("/files", *encode_multipart_formdata({"purpose": "batch", "file": file}))["id"])

    def clean_up(self, name: str, files: Sequence[str]) -> None:
        listed = () if files else self._listed("/files", purpose="batch")
        for file_id in files or [each["id"] for each in listed if each.get("filename") == f"ruler-{name}.jsonl"]:
            with contextlib.suppress(Gone):
                self._call(f"/files/{quote(file_id, safe='')}", method="DELETE")

    def create(self, name: str, rows: Sequence[bytes], file_id: str | None) -> str:
        route = self._endpoint.batch_prefixes[0][0] + self._endpoint.wire.route
        body = {"input_file_id": file_id, "endpoint": route, "completion_window": "24h"}
        return str(self._object(self._batches, json.dumps(body | {"metadata": {"ruler": name}}).encode())["id"])

    def find(self, name: str, rows: int, since: float, others: Sequence[str]) -> str | None:
        ours = (each for each in self._listed(self._batches, since) if part(each, "metadata").get("ruler") == name)
        return next((each["id"] for each in ours), None)

    def status(self, batch_id: str) -> Status:
        batch = self._object(f"{self._batches}/{quote(batch_id, safe='')}")
        state, counts = text_in(batch, "status").lower(), part(batch, "request_counts")
        problem = self._endpoint.redact(json.dumps(part(batch, "errors").get("data") or "no reason is given"))[:600]
        return Status(
            is_over=state in ("completed", "failed", "expired", "cancelled", "canceled"),
            is_accepted=state != "validating",
            done=sum(count_in(counts, name) or 0 for name in ("completed", "failed")),
            problem=problem if state == "failed" else "",
            files=list(filter(None, (text_in(batch, f"{kind}_file_id") for kind in ("output", "error")))),
        )

    def results(self, batch_id: str, status: Status) -> Iterator[Any]:
        return (row for file_id in status.files for row in self._rows(f"/files/{quote(file_id, safe='')}/content"))


class _Anthropic(BatchRoute):
    _batches, _after = "/messages/batches", "after_id"

    def create(self, name: str, rows: Sequence[bytes], file_id: str | None) -> str:
        return str(self._object(self._batches, b'{"requests":[%s]}' % b",".join(rows))["id"])

    def find(self, name: str, rows: int, since: float, others: Sequence[str]) -> str | None:
        """A batch has no name there, so one of the same size is known only by its rows."""
        running = []
        for each in self._listed(self._batches, since):
            counts = part(each, "request_counts")
            if each["id"] in others or sum(count_in(counts, kind) or 0 for kind in counts) != rows:
                continue
            if each.get("processing_status") != "ended":
                running.append(each["id"])
            elif (
                first := RowId.in_row(next(self.results(each["id"], Status(True, True, 0)), None))
            ) and first.origin == name:
                return str(each["id"])
        if running:
            raise Unsure(" or ".join(running))
        return None

    def status(self, batch_id: str) -> Status:
        batch = self._object(f"{self._batches}/{quote(batch_id, safe='')}")
        counts = part(batch, "request_counts")
        done = sum(count_in(counts, kind) or 0 for kind in counts if kind != "processing")
        return Status(batch.get("processing_status") == "ended", True, done)

    def results(self, batch_id: str, status: Status) -> Iterator[Any]:
        return self._rows(f"{self._batches}/{quote(batch_id, safe='')}/results")
