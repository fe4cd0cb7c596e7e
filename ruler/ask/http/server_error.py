"""An error reply, in any server's shape."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ruler.ask.http.providers import PHRASES


@dataclass
class ServerError(Exception):
    """An error as the server gave it, under any HTTP status."""

    status: int
    content: Any  # parsed JSON, or text
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def error(self) -> Any:
        content = self.content[0] if isinstance(self.content, list) and self.content else self.content
        return content.get("error") or content if isinstance(content, dict) else content

    def field(self, name: str) -> Any:
        return self.error.get(name) if isinstance(self.error, dict) else None

    @property
    def message(self) -> str:
        message = self.field("message") or self.field("detail") or self.field("title") or self.error or ""
        if isinstance(message, list):  # a validation error, which quotes the whole request under `input`
            message = [
                {k: v for k, v in item.items() if k != "input"} if isinstance(item, dict) else item for item in message
            ]
        text = message if isinstance(message, str) else json.dumps(message)
        if re.match(r"\s*<(!doctype|html|head|body)", text, re.IGNORECASE):
            title = re.search(r"<title>(.{0,200}?)</title>", text[:5000], re.IGNORECASE | re.DOTALL)
            text = f"an HTML page{f' titled {title[1]}' if title else ''}"
        return " ".join(text[:20_000].split())

    def find(self, kind: str) -> re.Match[str] | None:
        return next(self.find_all(kind), None)

    def find_all(self, kind: str) -> Iterator[re.Match[str]]:
        rest = (
            {k: v for k, v in self.error.items() if k not in ("message", "detail")}
            if isinstance(self.error, dict)
            else ""
        )
        return PHRASES[kind].finditer(f"{json.dumps(rest)[:4000]} {self.message[:1000]}")
