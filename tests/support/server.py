"""An OpenAI-compatible endpoint on loopback, whose behaviour a function decides."""

import contextlib
import json
import socket
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DROP = object()  # close the connection with no reply


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: dict
    number: int  # among the requests of its method, from 0

    @property
    def prompt(self):
        if "messages" in self.body:
            return "".join(message["content"] for message in self.body["messages"])
        return self.body.get("prompt", "")


@dataclass
class Response:
    body: object = b""  # JSON, text or bytes
    status: int = 200
    headers: dict = field(default_factory=dict)


def completion(request, text, finish="stop", prompt_tokens=None, **message):
    choice = (
        {"message": {"role": "assistant", "content": text, **message}} if "messages" in request.body else {"text": text}
    )
    usage = {"usage": {"prompt_tokens": prompt_tokens, "completion_tokens": 7}} if prompt_tokens else {}
    return Response({"choices": [{"index": 0, "finish_reason": finish, **choice}], **usage})


def with_fields(response, **fields):
    return Response({**response.body, **fields})


def ungenerated(request, text="", finish=None):
    """What a server that ran no model gives."""
    return with_fields(completion(request, text, finish), usage={"prompt_tokens": 0, "completion_tokens": 0})


def error(status, message, headers=None, **fields):
    return Response({"error": {"message": message, **fields}}, status, headers or {})


def stream(*events):
    lines = [event if isinstance(event, str) else f"data: {json.dumps(event)}" for event in events]
    return Response("\n\n".join(lines) + "\n\n", headers={"Content-Type": "text/event-stream"})


class _Listener(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], ConnectionError):  # clients are killed on purpose
            super().handle_error(request, client_address)


class Server:
    """`on_post` and `on_get` take a Request, and return a Response, DROP, or the text of an answer."""

    def __init__(self, on_post, on_get=None, port=0, keep_requests=True, tls=None):
        self.on_post = on_post
        self.on_get = on_get or (lambda request: Response("Not Found", 404))
        self.posts, self.gets = [], []
        self.counts = Counter()
        self.port = port
        self._keep_requests, self._tls = keep_requests, tls
        self._lock = threading.Lock()
        self._connections = set()
        self.start()

    @property
    def origin(self):
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"

    @property
    def url(self):
        return f"{self.origin}/v1"

    def start(self):
        self._listener = _Listener(("127.0.0.1", self.port), self._handler())
        self.port = self._listener.server_address[1]
        if self._tls:
            self._listener.socket = self._tls.wrap_socket(self._listener.socket, server_side=True)
        threading.Thread(target=self._listener.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        """Like a server that dies: open connections go too."""
        self._listener.shutdown()
        self._listener.server_close()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def _answer(self, method, path, headers, body):
        with self._lock:
            request = Request(method, path, headers, body, self.counts[method])
            self.counts[method] += 1
            if self._keep_requests:
                (self.posts if method == "POST" else self.gets).append(request)
        response = (self.on_post if method == "POST" else self.on_get)(request)
        return completion(request, response) if isinstance(response, str) else response

    def _handler(server):
        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle(self):
                with server._lock:
                    server.counts["connections"] += 1
                server._connections.add(self.connection)
                try:
                    super().handle()
                finally:
                    server._connections.discard(self.connection)

            def do_POST(self):
                size = int(self.headers.get("Content-Length", 0))
                raw = self.rfile.read(size)
                headers = {name.lower(): value for name, value in self.headers.items()}
                whole = len(raw) == size
                is_json = whole and not headers.get("content-type", "").startswith("multipart")
                content = json.loads(raw or "{}") if is_json else raw
                response = server._answer(self.command, self.path, headers, content) if whole else DROP
                if response is DROP:
                    self.close_connection = True
                    return
                body = response.body if isinstance(response.body, str | bytes) else json.dumps(response.body)
                body = body.encode() if isinstance(body, str) else body
                self.send_response(response.status)
                for name, value in {
                    "Content-Type": "application/json",
                    "Content-Length": len(body),
                    **response.headers,
                }.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else body)

            do_GET = do_HEAD = do_DELETE = do_POST

            def log_message(self, *_):
                pass

        return Handler


class Slots:
    """An `on_post` that works on so many requests at once, in the order of their coming."""

    def __init__(self, count, seconds, answer=lambda request: "answer"):
        self._workers, self._seconds, self._answer = ThreadPoolExecutor(count), seconds, answer
        self.spans = []

    def __call__(self, request):
        came = time.time()
        self._workers.submit(time.sleep, self._seconds(request)).result()
        self.spans.append((came, time.time()))
        return self._answer(request)
