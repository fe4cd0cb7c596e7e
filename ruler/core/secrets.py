"""What counts as a secret in a header or in a request's body."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

HIDDEN = "***"
SECRET_NAME = re.compile(r"key|token|secret|passw|auth|cookie|signature|credential", re.IGNORECASE)
# A long run of letters and digits may be a key. Model names and function ids have shorter runs.
SECRET_SHAPE = re.compile(
    r"^(sk|nvapi|hf)[-_].{8}|(?=[A-Za-z]{0,200}\d)[A-Za-z0-9]{20}|^Bearer |"
    r"""://[^/\s:]{0,200}:[^/\s]{1,200}@|(?i:key|token|secret|password)(": ?"|=)[^\s"]{6}"""
)
_MARKER = re.compile(r"\s*(<.{1,30}>|\[.{1,30}\]|/[a-z_]{1,20})\s*")  # a token in a language model's sense
_LEAST_SECRET_NUMBER = 10**8  # smaller ones are counts of tokens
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
        names_one = len(body) == 2 and _is_secret_name(body[0]) and " " not in body[0]
        return [without_secrets(item, is_secret or (names_one and place == 1)) for place, item in enumerate(body)]
    if not isinstance(body, str):
        return HIDDEN if is_secret and type(body) is int and body >= _LEAST_SECRET_NUMBER else body
    if is_secret:
        return body if _MARKER.fullmatch(body) else HIDDEN
    # What only looks like a key may be a revision or an adapter's name, and two of those must be told apart.
    return HIDDEN + hashlib.sha256(body.encode()).hexdigest()[:8] if SECRET_SHAPE.search(body) else body


def may_be_same(recorded: Any, body: Any) -> bool:
    """Whether two bodies are equal, as far as what was hidden in the first lets us tell."""
    if isinstance(recorded, dict) and isinstance(body, dict):
        return recorded.keys() == body.keys() and all(may_be_same(recorded[key], body[key]) for key in body)
    return recorded in (HIDDEN, body)


def body_secrets(body: Any) -> list[str]:
    def pairs(given: Any, safe: Any) -> Iterator[tuple[Any, Any]]:
        if isinstance(given, Mapping):
            given, safe = list(given.values()), list(safe.values())
        if isinstance(given, list | tuple):
            for one, other in zip(given, safe, strict=True):
                yield from pairs(one, other)
        else:
            yield given, safe

    return [part for given, safe in pairs(body, without_secrets(body)) if safe != given for part in _parts(str(given))]


def header_secrets(name: str, value: str) -> list[str]:
    return _parts(value) if _is_secret_name(name) or SECRET_SHAPE.search(value) else []


def _parts(value: str) -> list[str]:
    """A server may repeat the whole of `Bearer x`, `a=x; b=y` or `{"a": "x"}`, or only the x."""
    words = [word for word in re.split(r"[\s;,]+", value) if word.lower() not in _SCHEMES]
    return [value, *words, *re.findall(r"""[=:] ?"?([^\s;,&@"/][^\s;,&@"]*)""", value)]


def _is_secret_name(name: Any) -> bool:
    return isinstance(name, str) and bool(SECRET_NAME.search(name))
