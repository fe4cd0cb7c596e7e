"""Asks a server about itself: what it is, how large its window is, and how it counts a text."""

from functools import reduce
from typing import Any, NamedTuple
from urllib.parse import quote

import orjson

from ruler.ask.backend import Fault
from ruler.ask.http.endpoint import Endpoint
from ruler.ask.http.providers import GENERIC, PROVIDERS, TOKENIZERS, WINDOWS, Provider
from ruler.ask.http.transport import Transport
from ruler.core.files import well_formed
from ruler.core.settings import ModelSpec

_PROBE_SECONDS = 3
Route = tuple[str, dict[str, str], bytes, str]  # URL, headers, body, and the field that holds the count


class Identified(NamedTuple):
    provider: Provider
    window: int | None
    listed_model: str | None


def identify(endpoint: Endpoint, spec: ModelSpec, transport: Transport) -> Identified:
    """Most routes are missing on most servers, so a failure only means "unknown"."""
    provider, window, listed_model, model = endpoint.provider, None, None, spec.model or ""
    asked: set[str] = set()
    while window is None and (name := next((name for name in provider.window if name not in asked), None)):
        asked.add(name)
        probe = WINDOWS[name]
        url = endpoint.beside(probe["route"])
        try:
            response = transport.send(url, endpoint.headers(), min(_PROBE_SECONDS, spec.timeout)) if url else None
        except Fault:
            break
        if response is None or response.status in (401, 403):
            break
        content = response.json() if response.status == 200 else None
        listed = _at(content, probe["list"]) if "list" in probe else [content]
        entries = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
        ours = [
            entry for entry in entries if {model, f"{model}:latest"} & {str(entry.get(key)) for key in ("id", "name")}
        ]
        if len(entries) == 1 and not probe.get("by_name_only"):  # a server with one model may take any name for it
            ours = entries
        ignored = probe.get("of_any_vendor", ()) if endpoint.pins_vendor else ()
        fields = [path for path in probe["fields"] if path not in ignored]
        sizes = [size for entry in ours for path in fields if type(size := _at(entry, path)) is int and size > 0]
        names = (entry.get(field) for entry in ours for field in probe.get("names", ()))
        listed_model = listed_model or next((each for each in names if each and isinstance(each, str)), None)
        window = min(sizes, default=None)
        if provider is GENERIC and entries:
            owner = (ours or entries)[0].get("owned_by")
            by_owner = next((known for known in PROVIDERS.values() if owner and known.owner == owner), GENERIC)
            provider = PROVIDERS[probe["implies"]] if window and "implies" in probe else by_owner
    return Identified(provider, window, listed_model and endpoint.redact(well_formed(listed_model))[:300])


def tokenize_routes(endpoint: Endpoint, model: str, text: str, kind: str) -> list[Route]:
    """The requests that may count a text here, likeliest first."""

    def filled(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: filled(value) for key, value in part.items()}
        return list(map(filled, part)) if isinstance(part, list) else {"TEXT": text, "MODEL": model}.get(part, part)

    shapes = [TOKENIZERS[name] for name in ([kind] if kind in TOKENIZERS else endpoint.provider.tokenize)]
    return [
        (url, endpoint.headers(shape.get("key_header")), orjson.dumps(filled(shape["body"])), shape["count"])
        for shape in shapes
        if (url := endpoint.beside(shape["route"].format(model=quote(model.removeprefix("models/"), safe=""))))
    ]


def token_count(content: Any, path: str) -> int | None:
    found = _at(content, path) if path else content
    count = len(found) if isinstance(found, list) else found
    return count if type(count) is int and count > 0 else None


def _at(content: Any, path: str) -> Any:
    return reduce(lambda node, key: node.get(key) if isinstance(node, dict) else None, path.split("."), content)
