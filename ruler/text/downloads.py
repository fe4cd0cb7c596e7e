"""Fetches a published data set's files into the cache, or finds them in a local copy."""

import hashlib
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruler.core.errors import RulerError, UsageError
from ruler.core.files import MEGABYTE, cache_dir, replacing
from ruler.core.progress import Progress
from ruler.text.wheels import Wheel

_TIMEOUT = 60


@dataclass(frozen=True)
class File:
    home: str  # the URL of the folder that the publisher keeps it in, at one revision
    name: str
    wheel: Wheel | None = None  # if it is a package, which the user's index has

    @classmethod
    def of_wheel(cls, wheel: Wheel) -> "File":
        return cls("your package index", wheel.name, wheel)

    @classmethod
    def on_hub(cls, dataset: str, revision: str, name: str) -> "File":
        hub = os.environ.get("HF_ENDPOINT", "").rstrip("/") or "https://huggingface.co"
        return cls(f"{hub}/datasets/{dataset}/resolve/{revision}", name)

    @property
    def url(self) -> str:
        return f"{self.home}/{self.name}"

    @property
    def where(self) -> str:
        return f"`{self.wheel.command}` gets it." if self.wheel else f"It is published at {self.url}"

    @property
    def cached(self) -> Path:
        return cache_dir() / "published" / hashlib.sha256(self.home.encode()).hexdigest()[:16] / self.name


def in_copy(file: File, copy: Path) -> Path | None:
    """As the publisher lays it out, or without the folders above it."""
    parts = Path(file.name).parts
    if copy.is_file():
        return copy if copy.name == parts[-1] else None
    if not copy.is_dir():
        raise UsageError(f"--dataset_path: there is no file or folder {copy}.")
    return next(filter(Path.is_file, (copy.joinpath(*parts[start:]) for start in range(len(parts)))), None)


def download(files: Sequence[File], progress: Progress) -> None:
    """Those that the cache lacks. Their size is said first."""
    if not (missing := [file for file in dict.fromkeys(files) if not file.cached.exists()]):
        return
    size = sum(_fetch(file, None) for file in missing) / MEGABYTE
    names = missing[0].name if len(missing) == 1 else f"{len(missing)} files"
    progress.note(f"Downloading {names} ({size:,.1f} MB) from {missing[0].home} into {cache_dir() / 'published'}.")
    for file in missing:
        _fetch(file, file.cached)


def _fetch(file: File, path: Path | None) -> int:
    """Returns the file's size. With no path, its content is not read."""
    if file.wheel:
        return _fetch_wheel(file.wheel, path)
    import requests
    from urllib3.util import Retry

    retries = Retry(3, backoff_factor=1, status_forcelist=(429, 500, 502, 503, 504), respect_retry_after_header=False)
    plain: dict[str, Any] = {"headers": {"Accept-Encoding": "identity"}, "stream": True, "timeout": _TIMEOUT}
    try:
        with requests.Session() as session:
            session.mount(file.home, requests.adapters.HTTPAdapter(max_retries=retries))
            with session.request("GET" if path else "HEAD", file.url, **plain) as reply:
                reply.raise_for_status()
                if path:
                    with replacing(path) as saved:
                        saved.writelines(reply.iter_content(MEGABYTE))
                return int(reply.headers.get("Content-Length", 0))
    except requests.RequestException as error:
        why = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
        raise RulerError(
            f"Cannot download {file.url} ({why}). Try again, or copy it here and give its folder as --dataset_path."
        ) from error


def _fetch_wheel(wheel: Wheel, path: Path | None) -> int:
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            try:
                wheel.download(Path(scratch)).replace(path)
            except RulerError as reason:
                fix = f"Try again, or run `{wheel.command}` elsewhere and give the file as --dataset_path."
                raise RulerError(f"Cannot download {wheel.requirement} ({reason}). {fix}") from None
    return int(wheel.megabytes * MEGABYTE)
