"""Where requests go, with which headers, and how its secrets stay out of everything that we print or store."""

import base64
import json
import os
import re
from collections.abc import Container
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlsplit

from ruler.ask.http.openai_wire import ChatWire, CompletionsWire
from ruler.ask.http.providers import provider_for
from ruler.core.errors import UsageError
from ruler.core.secrets import HIDDEN, SECRET_NAME, SECRET_SHAPE, body_secrets, header_secrets
from ruler.core.settings import ModelSpec

WIRES = {"chat": ChatWire(), "completion": CompletionsWire()}  # by --mode
_ROUTES = {mode: wire.route for mode, wire in WIRES.items()}
_BASE_URL = re.compile(r"/v1(beta/openai)?$")
_PUBLIC_QUERY = {"api-version"}
_SHORTEST_SECRET = 4


class Endpoint:
    def __init__(self, spec: ModelSpec) -> None:
        if not spec.url:
            raise UsageError("--url is missing. Give the endpoint, such as http://localhost:8000/v1.")
        self.url = _with_route(spec.url.strip(), spec.mode)
        self.wire = WIRES[spec.mode]
        self.parts = _split(self.url, "--url")
        self.provider = provider_for(self.url, spec.provider)
        self.key_variable = spec.api_key_env or "API_KEY"
        self.key = os.environ.get(self.key_variable, "").strip()
        self._named_key = spec.api_key_env is not None
        self._own_headers = dict(map(_header, spec.header))
        self.status_url = spec.status_url
        self.pins_vendor = "provider" in spec.extra_body  # as OpenRouter's field is called

        secrets = [self.key, *_url_secrets(self.parts), *body_secrets(spec.extra_body)]
        secrets += _url_secrets(_split(self.status_url, "--status_url")) if self.status_url else []
        secrets += [secret for header in self._own_headers.items() for secret in header_secrets(*header)]
        secrets += [self._basic_credentials()]
        spellings = {form for secret in secrets for form in (secret, quote(secret, safe=""), json.dumps(secret)[1:-1])}
        self._secrets = sorted((form for form in spellings if len(form) >= _SHORTEST_SECRET), key=len, reverse=True)

    @property
    def origin(self) -> str:
        return f"{self.parts.scheme}://{self.parts.netloc.rpartition('@')[2]}"

    @property
    def shown(self) -> str:
        """The URL with no secret in it."""
        return _without_secrets(self.parts)

    @property
    def recorded(self) -> dict[str, Any]:
        """The settings that may hold secrets, without those."""
        return {
            "header": [
                f"{name}: {HIDDEN if header_secrets(name, value) else value}"
                for name, value in self._own_headers.items()
            ],
            "status_url": self.status_url and _without_secrets(_split(self.status_url, "--status_url")),
        }

    def beside(self, route: str) -> str | None:
        """Another route of the same server: `./models` lies beside the chat route, `/info` at the root."""
        base, matched = re.subn(f"{self.wire.route}/?$", "", self.parts.path)
        if not matched:
            return None
        path = base + route[1:] if route.startswith("./") else _BASE_URL.sub("", base) + route
        return self.parts._replace(path=path).geturl()

    def headers(self, key_header: str | None = None) -> dict[str, str]:
        if self._named_key and not self.key:
            raise UsageError("--api_key_env names a variable that is not set. Give the variable's name, not the key.")
        if not (self.key.isascii() and self.key.isprintable()):
            raise UsageError(f"{self.key_variable} holds a line break or a non-ASCII character. Copy the key again.")
        headers = {}
        if self.key:
            is_entra_token = self.key.startswith("eyJ") and self.key.count(".") == 2
            name = key_header or ("Authorization" if is_entra_token else self.provider.key_header)
            headers[name] = f"Bearer {self.key}" if name == "Authorization" else self.key
        if self.parts.username:
            headers["Authorization"] = f"Basic {self._basic_credentials()}"
        own = {name.lower() for name in self._own_headers}
        return {name: value for name, value in headers.items() if name.lower() not in own} | self._own_headers

    def redact(self, text: str, unless_in: Container[str] = "") -> str:
        """Hide the secrets. A dummy key such as `test` is left alone where the prompt holds that word too."""
        for secret in self._secrets:
            if secret.lower() in text.lower() and secret not in unless_in:
                text = re.sub(f"(?i){re.escape(secret)}", lambda hit: hit[0] if hit[0] in unless_in else HIDDEN, text)
        return text

    def _basic_credentials(self) -> str:
        pair = unquote(f"{self.parts.username}:{self.parts.password or ''}")
        return base64.b64encode(pair.encode()).decode() if self.parts.username else ""


def _without_secrets(parts: SplitResult) -> str:
    path = "/".join(HIDDEN if SECRET_SHAPE.search(part) else part for part in parts.path.split("/"))
    pairs = [pair.partition("=") for pair in parts.query.split("&") if pair]
    query = "&".join(
        f"{name}={value if name in _PUBLIC_QUERY else HIDDEN}" if value else HIDDEN for name, _, value in pairs
    )
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}" + (f"?{query}" if query else "")


def _url_secrets(parts: SplitResult) -> list[str]:
    pairs = [pair.partition("=") for pair in parts.query.split("&")]
    values = [value or name for name, _, value in pairs if SECRET_NAME.search(name) or len(value or name) >= 12]
    values = [value for value in values if f"api-version={value}" not in parts.query]
    values += [parts.password or parts.username or "", *filter(SECRET_SHAPE.search, parts.path.split("/"))]
    return values + [unquote(value) for value in values]


def _split(url: str, flag: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        valid = (
            parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and parts.hostname.encode("idna")
        )
    except ValueError:
        valid = False
    if not valid or re.search(r"\s", parts.netloc):
        raise UsageError(
            f"{flag} must start with http:// or https:// and name a host, such as http://localhost:8000/v1."
        )
    return parts


def _with_route(url: str, mode: str) -> str:
    parts = _split(url, "--url")
    path = parts.path.rstrip("/")
    if _BASE_URL.search(path):
        return parts._replace(path=path + _ROUTES[mode]).geturl()
    route_mode = next((name for name, route in _ROUTES.items() if path.endswith(route)), mode)
    if route_mode != mode:
        raise UsageError(
            f"--url ends in {_ROUTES[route_mode]}, a {route_mode} route, but --mode is {mode}. "
            f"Use --mode {route_mode}, or a URL that ends in /v1{_ROUTES[mode]}."
        )
    return url


def _header(given: str) -> tuple[str, str]:
    match = re.fullmatch(r"\s*([\w-]+)\s*[:=]\s*([ -~]*?)\s*", given, re.ASCII)
    if not match:
        raise UsageError("--header takes 'Name: value', on one line and in ASCII.")
    return match[1], match[2]
