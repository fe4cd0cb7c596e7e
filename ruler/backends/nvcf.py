"""NVCF's long jobs: a 202 is polled and a 302 is fetched. Neither is ever posted again, as that is a second job."""

from __future__ import annotations

import io
import threading
import zipfile
import zlib
from urllib.parse import quote, urljoin

from ruler import clock
from ruler.backends.base import Rejected, Transient
from ruler.backends.endpoint import Endpoint
from ruler.backends.transport import MAX_REPLY_BYTES, Response, Transport
from ruler.errors import RulerError
from ruler.settings import Settings

_GRACE = 5  # NVCF answers 2 s after the window ends, and we must still be reading
_STATUS_ROUTES = ("/v2/nvcf/pexec/status", "/v1/status")
_REDIRECTS = {301, 302, 303, 307, 308}
_SHORTEST_POLL = 0.5
_NEVER = threading.Event()  # a job that is paid for is followed up even while the run stops


def poll_seconds(timeout: float) -> int:
    return int(min(3600, max(1, timeout - _GRACE)))


def read_seconds(timeout: float) -> float:
    return max(timeout, poll_seconds(timeout) + _GRACE)


class Jobs:
    def __init__(self, settings: Settings, endpoint: Endpoint, transport: Transport) -> None:
        self._settings, self._endpoint, self._transport = settings, endpoint, transport

    def finish(self, response: Response, headers: dict[str, str]) -> Response:
        """The final reply to a request, however it is delivered."""
        deadline = clock.now() + self._settings.timeout + self._settings.patience
        if response.status == 202:
            response = self._poll(response, headers, deadline)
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

    def _poll(self, response: Response, headers: dict[str, str], deadline: float) -> Response:
        job = response.headers.get("nvcf-reqid")
        if not job:
            raise Rejected("HTTP 202 with no NVCF-REQID header to poll")
        urls = self._status_urls(job)
        known = False
        while clock.now() < deadline:
            started = clock.now()
            response = self._get(urls[0], headers, deadline)
            if response.status in (404, 405):
                if known:
                    raise Rejected("NVCF no longer knows the job")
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
        raise Rejected("the NVCF job did not finish within --timeout plus --patience")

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
                    raise Rejected("the zipped reply is past the size limit")
                return Response(200, {}, archive.read(entry))
        except (zipfile.BadZipFile, zlib.error, StopIteration) as error:
            if "nvcf-reqid" not in response.headers and not result.body.startswith(b"PK"):
                raise moved from error
            raise Rejected(f"NVCF's result link gave no zip with a response in it (HTTP {result.status})") from error

    def _get(self, url: str, headers: dict[str, str], deadline: float) -> Response:
        """GET, riding out passing faults. A failure of the job itself is returned."""
        pause = _SHORTEST_POLL
        while True:
            try:
                response = self._transport.send(url, headers, read_seconds(self._settings.timeout))
                passing = response.status in (408, 429) or response.status >= 500
                if not passing or response.headers.get("nvcf-status") == "errored":
                    return response
                problem = f"HTTP {response.status}"
            except Transient as fault:
                problem = str(fault)
            if clock.now() + pause >= deadline:
                raise Rejected(f"the NVCF job's result could not be fetched within --patience: {problem}")
            clock.sleep(pause, _NEVER)
            pause = min(30, 2 * pause)
