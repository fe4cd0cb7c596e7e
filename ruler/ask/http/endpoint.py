"""Where requests go, with which headers, and how its secrets stay out of everything that we print or store."""

import base64
import json
import os
import re
from collections.abc import Container
from dataclasses import replace
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlsplit

from ruler.ask.http.messages_wire import MessagesWire
from ruler.ask.http.openai_wire import ChatWire, CompletionsWire
from ruler.ask.http.pacing import Account
from ruler.ask.http.providers import PROVIDERS, provider_for
from ruler.ask.http.responses_wire import ResponsesWire
from ruler.core.errors import UsageError
from ruler.core.messages import Request
from ruler.core.records import Completion
from ruler.core.secrets import HIDDEN, SECRET_NAME, SECRET_SHAPE, body_secrets, header_secrets
from ruler.core.settings import ModelSpec

WIRES = {"chat": ChatWire(), "completion": CompletionsWire(), "messages": MessagesWire(), "responses": ResponsesWire()}
_NATIVE_MODES = ("messages", "responses")
_BASE_URL = re.compile(r"(/v1(beta/openai)?|/endpoints/openapi)$")
_PUBLIC_QUERY = {"api-version"}
_SHORTEST_SECRET, _LONGEST_NAME = 4, 300


def mode_for(url: str) -> str | None:
    """The native route that a URL chooses by itself, if any."""
    parts = _split(url.strip(), "--url")
    path = parts.path.rstrip("/")
    if not path and parts.hostname == "api.anthropic.com":
        return "messages"
    return next((mode for mode in _NATIVE_MODES if path.endswith(WIRES[mode].route)), None)


class Endpoint:
    def __init__(self, spec: ModelSpec) -> None:
        if not spec.url:
            raise UsageError("--url is missing. Give the endpoint, such as http://localhost:8000.")
        self.wire = WIRES[spec.mode]
        self.url = _with_route(spec.url.strip(), spec.mode)
        self.parts = _split(self.url, "--url")
        self.shown = _without_secrets(self.parts)
        self._own_headers = dict(map(_header, spec.header))
        host = next((value for name, value in self._own_headers.items() if name.lower() == "host"), None)
        self.provider = provider_for(self.url, spec.provider, host)
        self.resets_penalties = True  # unless the folder's earlier replies were asked for without that
        self.batch_prefixes = list(self.provider.batch_prefixes)  # the first are in use
        path = self.parts.path.rstrip("/")
        self.has_route = path.endswith(self.wire.route)
        # A URL with no route is tried as it is, and then with a route under each of these.
        self.other_bases = (
            [] if self.has_route else list(dict.fromkeys([f"{path}/v1", self.provider.base or path, path]))
        )
        self._base = path.removesuffix(self.wire.route) if self.has_route else self.other_bases[0]
        self.account = Account()
        self._named_key = spec.api_key_env is not None
        self.key_variable = spec.api_key_env or _key_variable(self.parts, spec.default_key)
        self.key = os.environ.get(self.key_variable, "").strip() if self.key_variable else ""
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
    def recorded(self) -> dict[str, Any]:
        """The settings that may hold secrets, without those."""
        return {
            "header": [
                f"{name}: {HIDDEN if header_secrets(name, value) else value}"
                for name, value in self._own_headers.items()
            ],
            "status_url": self.status_url and _without_secrets(_split(self.status_url, "--status_url")),
        }

    def try_next_base(self) -> str:
        """Returns the new URL, without its secrets."""
        self._base = self.other_bases.pop(0)
        self.url = self.beside(f".{self.wire.route}")
        return self.current_url

    @property
    def current_url(self) -> str:
        """Without its secrets."""
        return _without_secrets(urlsplit(self.url))

    def shown_headers(self) -> dict[str, str]:
        """For a shell, between double quotes: the key is its variable, and any other secret is hidden."""
        shown = {"Content-Type": "application/json"}
        for name, value in self.headers().items():
            parts = value.split(self.key) if self.key else [value]
            plain = (re.sub(r'[\\"$`]', r"\\\g<0>", self.redact(part)) for part in parts)
            shown[name] = f"${self.key_variable}".join(plain)
        return shown

    def beside(self, route: str) -> str:
        """Another route of the same server: `./models` lies beside the chat route, `/info` at the root."""
        path = self._base + route[1:] if route.startswith("./") else _BASE_URL.sub("", self._base) + route
        return self.parts._replace(path=path).geturl()

    @property
    def key_advice(self) -> str:
        if self.key:
            return f"Check the key in {self.key_variable}, or name another variable with --api_key_env."
        if not self.key_variable:
            return "No key was sent, as this model names none. Name its variable in api_key_env, even if it is API_KEY."
        variables = (known.key_variable for known in PROVIDERS.values() if known.key_variable)
        others = [name for name in variables if os.environ.get(name, "").strip()]
        if others:
            return (
                f"{self.key_variable} is not set. {' and '.join(others)} is, but goes only to its vendor's own host. "
                f"To send it here, add --api_key_env {others[0]}."
            )
        return f"{self.key_variable} is not set: export your key in it, or name another variable with --api_key_env."

    def headers(
        self, key_header: str | None = None, speaks: str | None = None, to: str | None = None
    ) -> dict[str, str]:
        """`to` is the URL, where that may be on another host."""
        wire = WIRES[speaks] if speaks else self.wire
        if self._named_key and not self.key:
            raise UsageError("--api_key_env names a variable that is not set. Give the variable's name, not the key.")
        if not (self.key.isascii() and self.key.isprintable()):
            raise UsageError(f"{self.key_variable} holds a line break or a non-ASCII character. Copy the key again.")
        headers = dict(wire.headers)
        is_vendors = not self._named_key and self.key_variable != "API_KEY"
        if self.key and not (to and is_vendors and _vendors_variable(urlsplit(to)) != self.key_variable):
            is_entra_token = self.key.startswith("eyJ") and self.key.count(".") == 2
            name = key_header or ("Authorization" if is_entra_token else self.provider.key_header)
            if wire.key_header:
                headers[wire.key_header] = self.key
            if not (wire.key_header and wire.counting[0] == self.provider.name):  # others who speak it differ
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

    def redacted(self, completion: Completion, request: Request) -> Completion:
        prompt, finish, name = request.content.input, completion.finish_reason, completion.served_by
        return replace(
            completion,
            raw=self.redact(completion.raw, prompt),
            reasoning=self.redact(completion.reasoning, prompt),
            finish_reason=finish if finish in (None, "stop", "length") else self.redact(finish or "")[:_LONGEST_NAME],
            tool_calls=[replace(call, arguments=self.redact(call.arguments, prompt)) for call in completion.tool_calls],
            served_by=name and self.redact(name)[:_LONGEST_NAME],
        )

    def _basic_credentials(self) -> str:
        pair = unquote(f"{self.parts.username}:{self.parts.password or ''}")
        return base64.b64encode(pair.encode()).decode() if self.parts.username else ""


def _key_variable(parts: SplitResult, may_be_default: bool) -> str | None:
    """API_KEY if it is set and may be sent, or else the vendor's usual variable."""
    if not may_be_default:
        return _vendors_variable(parts)
    return "API_KEY" if os.environ.get("API_KEY", "").strip() else _vendors_variable(parts) or "API_KEY"


def _vendors_variable(parts: SplitResult) -> str | None:
    """The usual variable of the vendor whose own host this is."""
    for known in PROVIDERS.values():
        if parts.scheme == "https" and known.key_variable and re.fullmatch(known.key_hosts or "", parts.hostname or ""):
            return known.key_variable
    return None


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
    if not path:
        usual = "/v1" if mode in _NATIVE_MODES else ""
        path = provider_for(parts._replace(path="/").geturl(), None).base or usual
    if _BASE_URL.search(path):
        return parts._replace(path=path + WIRES[mode].route).geturl()
    route_mode = next((name for name in ("chat", "completion") if path.endswith(WIRES[name].route)), mode)
    if route_mode != mode:
        raise UsageError(
            f"--url ends in {WIRES[route_mode].route}, a {route_mode} route, but --mode is {mode}. "
            f"Use --mode {route_mode}, or a URL that ends in /v1{WIRES[mode].route}."
        )
    return url


def _header(given: str) -> tuple[str, str]:
    match = re.fullmatch(r"\s*([\w-]+)\s*[:=]\s*([ -~]*?)\s*", given, re.ASCII)
    if not match:
        raise UsageError("--header takes 'Name: value', on one line and in ASCII.")
    return match[1], match[2]
