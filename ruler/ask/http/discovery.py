"""Asks a server about itself: what it is, how large its window is, and how it counts a text."""

import difflib
from functools import reduce
from typing import Any, NamedTuple
from urllib.parse import quote

import orjson

from ruler.ask.backend import Fault
from ruler.ask.http.endpoint import WIRES, Endpoint
from ruler.ask.http.providers import GENERIC, PROVIDERS, TOKENIZERS, WINDOWS, Provider
from ruler.ask.http.transport import Transport
from ruler.core.errors import RulerError
from ruler.core.files import well_formed
from ruler.core.settings import ModelSpec

_PROBE_SECONDS = 3
_NAMES_SHOWN = 12
_LIST_SECONDS = 20


class Served(NamedTuple):
    provider: Provider
    window: int | None = None
    listed_model: str | None = None
    has_list: bool = False  # whether its list of models answered


class CountingRoute(NamedTuple):
    url: str
    headers: dict[str, str]
    shape: dict[str, Any]

    def body(self, model: str, text: str) -> bytes:
        def filled(part: Any) -> Any:
            if isinstance(part, dict):
                return {key: filled(value) for key, value in part.items()}
            return list(map(filled, part)) if isinstance(part, list) else {"TEXT": text, "MODEL": model}.get(part, part)

        return orjson.dumps(filled(self.shape["body"]))


def list_models(endpoint: Endpoint, transport: Transport, timeout: float) -> list[str]:
    """Empty if the server has no list. Raises a Fault if nothing answers, and a RulerError for a wrong key."""
    speaks = "messages" if endpoint.provider.name in WIRES["messages"].counting else None
    response = transport.send(endpoint.beside("./models"), endpoint.headers(speaks=speaks), min(_LIST_SECONDS, timeout))
    if response.status in (401, 403):
        raise RulerError(f"The server does not accept the key (HTTP {response.status}). {endpoint.key_advice}")
    listed = _at(response.json(), "data") if response.status == 200 else None
    names = (entry.get("id") for entry in listed if isinstance(entry, dict)) if isinstance(listed, list) else ()
    return [well_formed(name) for name in names if name and isinstance(name, str)]


def served_names(names: list[str], wanted: str | None) -> str:
    """A sentence that lists them, the likeliest first."""
    ranked = difflib.get_close_matches(wanted, names, n=len(names), cutoff=0) if wanted else names
    more = f", and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return f"The server has: {', '.join(name[:100] for name in ranked[:_NAMES_SHOWN])}{more}."


def identify(endpoint: Endpoint, spec: ModelSpec, transport: Transport) -> Served:
    """Most routes are missing on most servers, so a failure only means "unknown"."""
    provider, window, listed_model, model = endpoint.provider, None, None, spec.model or ""
    asked: set[str] = set()
    has_list = False
    while window is None and (name := next((name for name in provider.window if name not in asked), None)):
        asked.add(name)
        probe = WINDOWS[name]
        url, headers = _beside(endpoint, probe["route"], model), endpoint.headers(speaks=probe.get("speaks"))
        try:
            response = transport.send(url, headers, min(_PROBE_SECONDS, spec.timeout))
        except Fault:
            break
        if response.status in (401, 403):
            break
        content = response.json() if response.status == 200 else None
        listed = _at(content, probe["list"]) if "list" in probe else [content]
        entries = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
        has_list |= bool(entries) and "list" in probe
        ours = [
            entry for entry in entries if {model, f"{model}:latest"} & {str(entry.get(key)) for key in ("id", "name")}
        ]
        if len(entries) == 1 and not probe.get("by_name_only"):  # a server with one model may take any name for it
            ours = entries
        ignored = probe.get("of_any_vendor", ()) if endpoint.pins_vendor else ()
        fields = [path for path in probe["fields"] if path not in ignored]
        parents = [
            entry for entry in entries if entry.get("id") and any(each.get("parent") == entry["id"] for each in ours)
        ]
        sizes = [
            size
            for entry in ours + parents
            for path in fields
            if type(size := _at(entry, path)) is int and 0 < size < 10**12
        ]
        names = (entry.get(field) for entry in ours for field in probe.get("names", ()))
        listed_model = listed_model or next((each for each in names if each and isinstance(each, str)), None)
        window = min(sizes, default=None)
        if provider is GENERIC and "implies" in probe:
            provider = (
                PROVIDERS[probe["implies"]] if window or ("list" in probe and isinstance(listed, list)) else provider
            )
        elif provider is GENERIC and entries:
            owner = (ours or entries)[0].get("owned_by")
            provider = next((known for known in PROVIDERS.values() if owner and known.owner == owner), GENERIC)
    return Served(provider, window, listed_model and endpoint.redact(well_formed(listed_model))[:300], has_list)


def counting_routes(endpoint: Endpoint, spec: ModelSpec) -> list[CountingRoute]:
    """Those that may count a text here, likeliest first."""
    names = ["gemini"] if spec.tokenizer_type == "gemini" else [*endpoint.wire.counting, *endpoint.provider.tokenize]
    return [
        CountingRoute(
            _beside(endpoint, shape["route"], spec.model or ""),
            endpoint.headers(shape.get("key_header"), shape.get("speaks")),
            shape,
        )
        for shape in map(TOKENIZERS.__getitem__, dict.fromkeys(names))
    ]


def _beside(endpoint: Endpoint, route: str, model: str) -> str:
    return endpoint.beside(route.format(model=quote(model.removeprefix("models/"), safe="")))


def token_count(content: Any, path: str) -> int | None:
    found = _at(content, path) if path else content
    count = len(found) if isinstance(found, list) else found
    return count if type(count) is int and count > 0 else None


def _at(content: Any, path: str) -> Any:
    return reduce(lambda node, key: node.get(key) if isinstance(node, dict) else None, path.split("."), content)
