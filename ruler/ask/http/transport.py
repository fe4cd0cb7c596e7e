"""One HTTP exchange, bounded in time and size. It never follows a redirect, and adds no credentials of its own."""

import json
import socket
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter

from ruler.ask.backend import Cause, Rejected, Transient
from ruler.ask.http.deadline import Watchdog, watched
from ruler.core.errors import RulerError
from ruler.core.files import MEGABYTE
from ruler.version import __version__

MAX_REPLY_BYTES = 32 * MEGABYTE
_CONNECT_SECONDS = 10
_HEADERS = {"User-Agent": f"ruler/{__version__}", "Accept": "*/*"}
_CANNOT_CONNECT = (
    urllib3.exceptions.ConnectTimeoutError,
    requests.exceptions.ProxyError,
    requests.exceptions.InvalidURL,
)


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]
    body: bytes
    arrivals: Sequence[tuple[int, float]] = ()  # how many bytes had come after how many seconds

    @property
    def text(self) -> str:
        return self.body.decode("utf-8-sig", errors="replace")

    def json(self) -> Any:
        """The parsed body, or None. The standard parser, unlike orjson, accepts lone surrogates and raw NULs."""
        return parse_json(self.text)


def parse_json(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None


class _Adapter(HTTPAdapter):
    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        pool.ConnectionCls = watched(pool.ConnectionCls)
        return pool

    def init_poolmanager(self, *args: Any, **kwargs: Any) -> None:
        """Firewalls drop connections that stay silent while a long prompt is read; TCP keep-alives prevent that."""
        options = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1), (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
        if hasattr(socket, "TCP_KEEPIDLE"):
            options.append((socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60))
        super().init_poolmanager(*args, **kwargs, socket_options=options)


class Transport:
    def __init__(self, connections: int) -> None:
        # No Session: it would let ~/.netrc replace the key, and cookies tie the run to one replica.
        self._adapter = _Adapter(pool_maxsize=connections + 1)
        self._watchdog = Watchdog()
        # Preparing a request takes as long as sending a short prompt. NVCF polls one URL for each job.
        self._prepared = lru_cache(maxsize=2 * connections + 16)(_prepare)

    def send(
        self,
        url: str,
        headers: Mapping[str, str],
        timeout: float,
        body: bytes | None = None,
        method: str | None = None,
        limit: int | None = None,
    ) -> Response:
        """Unless another method is named, POST the body, or GET when there is none."""
        method, limit = method or ("GET" if body is None else "POST"), limit or MAX_REPLY_BYTES
        late = f"no complete reply within {timeout:g} s (--timeout)"
        with self._watchdog.deadline(timeout) as deadline:
            try:
                response = self._exchange(method, url, headers, timeout, body, limit)
            except (urllib3.exceptions.HTTPError, OSError) as error:
                raise _failure(error, late, deadline.has_passed) from None  # its text holds the whole URL
        if deadline.has_passed:  # a reply that gives no length seems whole when it is cut
            raise Transient(late, Cause.LATE, billable=True)
        return response

    def _exchange(
        self, method: str, url: str, headers: Mapping[str, str], timeout: float, body: bytes | None, limit: int
    ) -> Response:
        blank, environment = self._prepared(url, tuple(headers.items()), method)
        request, started, arrivals = blank.copy(), time.perf_counter(), []
        request.prepare_body(body, files=None)
        with self._adapter.send(request, timeout=(min(_CONNECT_SECONDS, timeout), timeout), **environment) as reply:
            content = bytearray()
            while chunk := reply.raw.read1(MEGABYTE, decode_content=True):
                content += chunk
                arrivals.append((len(content), time.perf_counter() - started))
                if len(content) > limit:
                    raise Rejected(f"the reply is past the limit of {limit // MEGABYTE} MB", billable=True)
            return Response(reply.status_code, reply.headers, bytes(content), arrivals)

    def close(self) -> None:
        self._prepared.cache_clear()
        self._adapter.close()


def _prepare(
    url: str, headers: tuple[tuple[str, str], ...], method: str
) -> tuple[requests.PreparedRequest, dict[str, Any]]:
    """A request without its body, and the proxy and the certificates that the environment names for it."""
    with requests.Session() as session:
        found = dict(session.merge_environment_settings(url, {}, True, None, None))
    if url.startswith("https") and isinstance(found["verify"], str) and not Path(found["verify"]).exists():
        raise RulerError(f"There is no certificate file {found['verify']}. Check REQUESTS_CA_BUNDLE.")
    kind = {"Content-Type": "application/json"} if method == "POST" else {}
    return requests.Request(method, url, {**_HEADERS, **kind, **dict(headers)}).prepare(), found


def _failure(error: BaseException, late: str, is_late: bool) -> Exception:
    chain: list[BaseException] = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) is not None and len(chain) < 10:
        chain.append(cause)
    root = getattr(chain[-1], "strerror", None) or type(chain[-1]).__name__

    def has(*kinds: type[BaseException]) -> bool:
        return any(isinstance(link, kinds) for link in chain)

    if isinstance(error, requests.exceptions.SSLError) and "EOF" not in str(root) and not is_late:
        return RulerError(
            f"TLS failed ({root}). Check whether --url should start with http://, "
            "or set REQUESTS_CA_BUNDLE to your certificate authority's file."
        )
    if has(*_CANNOT_CONNECT):
        return Transient(f"cannot connect ({root})", Cause.UNREACHABLE)
    if is_late or has(urllib3.exceptions.ReadTimeoutError, TimeoutError):
        return Transient(late, Cause.LATE, billable=True)
    return Transient(f"the connection was dropped ({root})", Cause.AWAY, billable=True)
