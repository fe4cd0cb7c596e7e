"""One HTTP exchange, bounded in time and size. It never follows a redirect, and adds no credentials of its own."""

from __future__ import annotations

import json
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import requests
import urllib3
from requests.adapters import HTTPAdapter

from ruler.backends.base import Cause, Rejected, Transient
from ruler.errors import RulerError
from ruler.files import MEGABYTE
from ruler.version import __version__

MAX_REPLY_BYTES = 32 * MEGABYTE
_CONNECT_SECONDS = 10
_HEADERS = {"User-Agent": f"ruler/{__version__}", "Accept": "*/*"}
_CANNOT_CONNECT = (
    urllib3.exceptions.ConnectTimeoutError,
    urllib3.exceptions.ProxyError,
    urllib3.exceptions.LocationValueError,
    requests.exceptions.InvalidURL,
)
_ONE_RAW_EXCHANGE = {"retries": False, "redirect": False, "assert_same_host": False, "preload_content": False}


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]
    body: bytes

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


class _KeepAliveAdapter(HTTPAdapter):
    """Firewalls drop connections that stay silent while a long prompt is read; TCP keep-alives prevent that."""

    def init_poolmanager(self, *args: Any, **kwargs: Any) -> None:
        options = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1), (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
        if hasattr(socket, "TCP_KEEPIDLE"):
            options.append((socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60))
        super().init_poolmanager(*args, **kwargs, socket_options=options)


class _Route(NamedTuple):
    pool: Any  # of connections, with the proxy and the certificates that the environment names
    target: str
    headers: dict[str, str]


class Transport:
    def __init__(self, connections: int) -> None:
        # No Session: it would let ~/.netrc replace the key, and cookies tie the run to one replica.
        self._adapter = _KeepAliveAdapter(pool_maxsize=connections + 1)
        # Working a route out takes as long as sending a short prompt along it. NVCF polls one for each job.
        self._route = lru_cache(maxsize=2 * connections + 16)(self._find_route)

    def send(self, url: str, headers: Mapping[str, str], timeout: float, body: bytes | None = None) -> Response:
        """POST the body, or GET when there is none."""
        deadline = time.monotonic() + timeout
        late = f"no complete reply within {timeout:g} s (--timeout)"
        method = "GET" if body is None else "POST"
        limits = urllib3.Timeout(connect=min(_CONNECT_SECONDS, timeout), read=timeout)
        try:
            pool, target, sent_headers = self._route(method, url, tuple(headers.items()))
            reply = pool.urlopen(method, target, body, sent_headers, timeout=limits, **_ONE_RAW_EXCHANGE)
            try:
                content = bytearray()
                while chunk := reply.read1(MEGABYTE, decode_content=True):
                    content += chunk
                    if len(content) > MAX_REPLY_BYTES:
                        raise Rejected(f"the reply is past the limit of {MAX_REPLY_BYTES // MEGABYTE} MB")
                    if time.monotonic() > deadline:
                        raise Transient(late, Cause.LATE, billable=True)
                return Response(reply.status, reply.headers, bytes(content))
            except urllib3.exceptions.SSLError as error:  # past the handshake, so no setting is at fault
                raise urllib3.exceptions.ProtocolError from error
            finally:
                reply.close()  # drops the connection, unless the reply was read to its end
                reply.release_conn()
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise _failure(error, late) from None  # its text holds the whole URL

    def close(self) -> None:
        self._route.cache_clear()
        self._adapter.close()

    def _find_route(self, method: str, url: str, headers: tuple[tuple[str, str], ...]) -> _Route:
        json_type = {"Content-Type": "application/json"} if method == "POST" else {}
        request = requests.Request(method, url, {**_HEADERS, **json_type, **dict(headers)}).prepare()
        request.headers.pop("Content-Length", None)  # each body has its own
        with requests.Session() as trusting:
            found = trusting.merge_environment_settings(url, {}, None, None, None)
        proxies, verify = found["proxies"], found["verify"] if url.startswith("https") else True
        pool = self._adapter.get_connection_with_tls_context(request, verify, proxies)
        try:
            self._adapter.cert_verify(pool, url, verify, None)  # type: ignore[no-untyped-call]
        except OSError as error:
            raise RulerError(f"There is no certificate file {verify}. Check REQUESTS_CA_BUNDLE.") from error
        return _Route(pool, self._adapter.request_url(request, proxies), dict(request.headers))


def _failure(error: BaseException, late: str) -> Exception:
    chain: list[BaseException] = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) is not None and len(chain) < 10:
        chain.append(cause)
    root = getattr(chain[-1], "strerror", None) or type(chain[-1]).__name__

    def has(*kinds: type[BaseException]) -> bool:
        return any(isinstance(link, kinds) for link in chain)

    if isinstance(error, urllib3.exceptions.SSLError) and "EOF" not in str(root):
        return RulerError(
            f"TLS failed ({root}). Check whether --url should start with http://, "
            "or set REQUESTS_CA_BUNDLE to your certificate authority's file."
        )
    if has(*_CANNOT_CONNECT):
        return Transient(f"cannot connect ({root})", Cause.UNREACHABLE)
    if has(urllib3.exceptions.ReadTimeoutError, TimeoutError):
        return Transient(late, Cause.LATE, billable=True)
    return Transient(f"the connection was dropped ({root})", Cause.AWAY, billable=True)
