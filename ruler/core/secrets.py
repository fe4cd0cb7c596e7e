"""What counts as a secret in a header or in a request's body."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

HIDDEN = "***"
SECRET_NAME = re.compile(r"key|token|secret|passw|auth|cookie|signature|credential", re.IGNORECASE)
# A long run of letters and digits may be a key. Model names and function ids have shorter runs.
SECRET_SHAPE = re.compile(r"^(sk|nvapi|hf)[-_].{8}|(?=[A-Za-z]{0,200}\d)[A-Za-z0-9]{20}|^Bearer ")
_SCHEMES = ("bearer", "basic", "token", "apikey")


def without_secrets(body: Any, is_secret: bool = False) -> Any:
    """A copy of --extra_body that is safe to store. All the text under a secret's name is hidden, however deep."""
    if isinstance(body, Mapping):
        names_one = _is_secret_name(body.get("name"))  # as in {"name": "X-Key", "value": "..."}
        return {
            key: without_secrets(value, is_secret or _is_secret_name(key) or (names_one and key == "value"))
            for key, value in body.items()
        }
    if isinstance(body, list | tuple):
        return [without_secrets(item, is_secret) for item in body]
    return HIDDEN if isinstance(body, str) and (is_secret or SECRET_SHAPE.search(body)) else body


def body_secrets(body: Any) -> list[str]:
    def pairs(given: Any, safe: Any) -> Iterator[tuple[Any, Any]]:
        if isinstance(given, Mapping):
            given, safe = list(given.values()), list(safe.values())
        if isinstance(given, list | tuple):
            for one, other in zip(given, safe, strict=True):
                yield from pairs(one, other)
        else:
            yield given, safe

    return [part for given, safe in pairs(body, without_secrets(body)) if safe == HIDDEN for part in _parts(given)]


def header_secrets(name: str, value: str) -> list[str]:
    return _parts(value) if _is_secret_name(name) or SECRET_SHAPE.search(value) else []


def _parts(value: str) -> list[str]:
    """A server may repeat the whole of `Bearer x` or of `a=x; b=y`, or only the x."""
    words = [word for word in re.split(r"[\s;,]+", value) if word.lower() not in _SCHEMES]
    return [value, *words, *(word.partition("=")[2].strip('"') for word in words)]


def _is_secret_name(name: Any) -> bool:
    return isinstance(name, str) and bool(SECRET_NAME.search(name))
