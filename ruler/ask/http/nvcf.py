"""NVCF's long jobs: a 202 is polled and a 302 is fetched. Neither is ever posted again, as that is a second job."""

import io
import threading
import zipfile
import zlib
from urllib.parse import quote, urljoin

from ruler.ask.backend import Rejected, Transient
from ruler.ask.http.endpoint import Endpoint
from ruler.ask.http.transport import MAX_REPLY_BYTES, Response, Transport
from ruler.core import clock
from ruler.core.errors import RulerError
from ruler.core.settings import ModelSpec

_GRACE = 5  # NVCF answers 2 s after the window ends, and we must still be reading
_STATUS_ROUTES = ("/v2/nvcf/pexec/status", "/v1/status")
_REDIRECTS = {301, 302, 303, 307, 308}
_SHORTEST_POLL = 0.5
_NEVER = threading.Event()  # a job that is paid for is followed up even while the run stops


class Jobs:
    """Posts a request and follows it to its final reply. Other servers answer at once, and need no following."""

    def __init__(self, spec: ModelSpec, endpoint: Endpoint, transport: Transport) -> None:
        self._spec, self._endpoint, self._transport = spec, endpoint, transport
        poll_seconds = int(min(3600, max(1, spec.timeout - _GRACE)))
        self._read_seconds = max(spec.timeout, poll_seconds + _GRACE)
        self._headers = endpoint.headers()
        wants_header = endpoint.provider.poll_window and "nvcf-poll-seconds" not in map(str.lower, self._headers)
        self._poll_header = {"NVCF-POLL-SECONDS": str(poll_seconds)} if wants_header else {}
        self._headers |= self._poll_header
        if spec.stream and "/pexec/" in endpoint.parts.path and "accept" not in map(str.lower, self._headers):
            self._headers["Accept"] = "text/event-stream"  # that route streams only for exactly this

    def post(self, body: bytes, seconds: float | None = None) -> Response:
        timeout = self._read_seconds if self._endpoint.provider.holds_requests else self._spec.timeout
        response = self._transport.send(self._endpoint.url, self._headers, seconds or timeout, body)
        deadline = clock.now() + (seconds or self._spec.timeout + self._spec.patience)
        if response.status == 202:
            response = self._poll(response, deadline)
        if response.status in _REDIRECTS:
            response = self._download(response, deadline)
        return response

    def _status_urls(self, job: str) -> list[str]:
        job = quote(job, safe="")
        if configured := self._endpoint.status_url:
            base, mark, query = configured.partition("?")
            return [
                configured.replace("{id}", job) if "{id}" in configured else f"{base.rstrip('/')}/{job}{mark}{query}"
            ]
        routes = _STATUS_ROUTES[:1] if "/pexec/" in self._endpoint.parts.path else _STATUS_ROUTES[::-1]
        return [f"{self._endpoint.origin}{route}/{job}" for route in routes]

    def _poll(self, response: Response, deadline: float) -> Response:
        job = response.headers.get("nvcf-reqid")
        if not job:
            raise Rejected("HTTP 202 with no NVCF-REQID header to poll", billable=True)
        urls = self._status_urls(job)
        known = False
        while clock.now() < deadline:
            started = clock.now()
            response = self._get(urls[0], self._endpoint.headers(to=urls[0]) | self._poll_header, deadline)
            if response.status in (404, 405):
                if known:
                    raise Rejected("NVCF no longer knows the job", billable=True)
                urls.pop(0)
                if not urls:
                    raise RulerError(
                        f"NVCF accepted a job, but its status route answers HTTP {response.status}. Give --status_url, "
                        "such as https://api.nvcf.nvidia.com/v2/nvcf/pexec/status, and use no proxy that refuses GET."
                    )
            elif response.status != 202:
                return response
            else:
                known = True
                clock.sleep(max(0, started + _SHORTEST_POLL - clock.now()), _NEVER)
        raise Rejected("the NVCF job did not finish within --timeout plus --patience", billable=True)

    def _download(self, response: Response, deadline: float) -> Response:
        location = urljoin(self._endpoint.origin + self._endpoint.parts.path, response.headers.get("location", ""))
        moved = RulerError(
            f"The server redirects (HTTP {response.status}) to {self._endpoint.redact(location.partition('?')[0])}, "
            "and the key never follows a redirect. If you trust that address, give it as --url."
        )
        if response.status not in (302, 303) or not location.startswith(("http://", "https://")):
            raise moved
        result = self._get(location, {}, deadline)
        try:
            with zipfile.ZipFile(io.BytesIO(result.body)) as archive:
                entry = next(entry for entry in archive.infolist() if entry.filename.endswith(".response"))
                if entry.file_size > MAX_REPLY_BYTES:
                    raise Rejected("the zipped reply is past the size limit", billable=True)
                return Response(200, {}, archive.read(entry))
        except (zipfile.BadZipFile, zlib.error, StopIteration) as error:
            if "nvcf-reqid" not in response.headers and not result.body.startswith(b"PK"):
                raise moved from error
            raise Rejected(
                f"NVCF's result link gave no zip with a response in it (HTTP {result.status})", billable=True
            ) from error

    def _get(self, url: str, headers: dict[str, str], deadline: float) -> Response:
        """GET, riding out passing faults. A failure of the job itself is returned."""
        pause = _SHORTEST_POLL
        while True:
            try:
                response = self._transport.send(url, headers, self._read_seconds)
                passing = response.status in (408, 429) or response.status >= 500
                if not passing or response.headers.get("nvcf-status") == "errored":
                    return response
                problem = f"HTTP {response.status}"
            except Transient as fault:
                problem = str(fault)
            if clock.now() + pause >= deadline:
                raise Rejected(
                    f"the NVCF job's result could not be fetched within --patience: {problem}", billable=True
                )
            clock.sleep(pause, _NEVER)
            pause = min(30, 2 * pause)
