"""A user's documents as passages with a BM25 index. It is built once, and kept until a file changes."""

import hashlib
import json
import math
import shutil
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import count, groupby
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from ruler.core.errors import RulerError, UsageError
from ruler.core.files import MEGABYTE, cache_dir, open_text, write_whole
from ruler.core.progress import Progress
from ruler.suites.documents.conversion import CONVERTERS, MOST_TEXT, Document, Unreadable, document_at, has_converter
from ruler.suites.documents.folder import Listing, list_documents
from ruler.suites.documents.passages import passages_of
from ruler.text.credentials import MOST_NAMED, PRIVATE_REASONS, removal_note
from ruler.text.words import words_of

_VERSION = 4  # raise it when the same files give other passages or words
_MOST_PASSAGES = 1_000_000
_NAMED = 5  # of the files that are skipped for one everyday reason


class Library:
    def __init__(self, home: Path) -> None:
        self.home = home
        facts = json.loads((home / "facts.json").read_bytes())
        self.sha256: str = facts["sha256"]
        self.names: list[str] = facts["names"]
        self.skipped: dict[str, str] = facts["skipped"]
        self.removed: dict[str, int] = facts["removed"]  # how many credentials each file lost
        self.textless: dict[str, list[int]] = facts["textless"]  # each file's pages that have no text
        self.file_of, self._offsets = np.load(home / "files.npy"), np.load(home / "offsets.npy")
        self.sizes = np.diff(self._offsets)
        self._text = np.memmap(home / "passages.txt", mode="r").view(np.ndarray)
        self._index = _bm25().load(home, mmap=True, show_progress=False)

    def __len__(self) -> int:
        return len(self.sizes)

    def text(self, number: int) -> str:
        return self._text[self._offsets[number] : self._offsets[number + 1]].tobytes().decode()

    def headed(self, number: int) -> str:
        return f"=== {' '.join(self.names[self.file_of[number]].split())} ===\n{self.text(number)}"

    def scores(self, words: Iterable[str]) -> NDArray[np.float32]:
        """BM25's score of each passage."""
        known = [word for word in words if self.has_word(word)]
        return np.asarray(self._index.get_scores(known)) if known else np.zeros(len(self), np.float32)

    def has_word(self, word: str) -> bool:
        return word in self._index.vocab_dict

    @property
    def words(self) -> Iterable[str]:
        return list(self._index.vocab_dict)

    def having(self, words: Iterable[str]) -> NDArray[np.bool_]:
        """Whether each passage, or the name of its file, has any of these words."""
        return self.scores(words) > 0

    def having_all(self, words: Iterable[str]) -> NDArray[np.bool_]:
        return np.asarray(np.logical_and.reduce([self.having([word]) for word in words]))

    def weights(self, words: Iterable[str]) -> dict[str, float]:
        """How rare each is. One that no passage has weighs as much as one that a tenth of them have."""
        counts = {word: int(self.having([word]).sum()) or len(self) / 10 for word in sorted(words)}
        return {word: math.log(1 + len(self) / count) for word, count in counts.items()}

    @cached_property
    def summary(self) -> str:
        kinds = Counter(Path(name).suffix.lower() or "other" for name in self.names)
        each = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common(8)) + ", ..." * (len(kinds) > 8)
        size = f"{len(self):,} passages, {self.sizes.sum() / 1e6:,.2f} MB of text"
        return f"Read {len(self.names):,} files ({each}): {size}."


def open_library(root: Path, chunk_size: int, left_out: Collection[Path], progress: Progress) -> Library:
    listing = list_documents(root, left_out)
    stamps = [(name, path.stat().st_size, path.stat().st_mtime_ns) for name, path in listing.files.items()]
    shelf = cache_dir() / "documents" / _digest(str(root), chunk_size)
    home = shelf / _digest(_VERSION, stamps, has_converter())
    try:
        shelf.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(shelf / ".lock"):
            if not (home / "facts.json").exists():
                _check_size(root, listing)
                progress.note(f"Indexing {len(stamps):,} files. The index is kept in {shelf}.")
                _build(root, listing, chunk_size, home)
            library = _load(home)
    except OSError as error:
        raise RulerError(
            f"Cannot keep the index in {shelf}: {error.strerror}. Delete that folder, or set RULER_CACHE_DIR."
        ) from error
    for line in (library.summary, *_skipped_lines(library.skipped | listing.skipped)):
        progress.note(line)
    if library.textless:
        progress.note(_textless_note(library.textless))
    if library.removed:
        progress.note(removal_note(library.removed))
    return library


_load = lru_cache(maxsize=2)(Library)


def _bm25() -> Any:
    from bm25s import BM25

    return BM25


def _digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def _skipped_lines(skipped: dict[str, str]) -> Iterator[str]:
    by_reason = defaultdict(list)
    for name, reason in skipped.items():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        most = MOST_NAMED if reason in PRIVATE_REASONS else _NAMED
        more = f" and {len(names) - most:,} more" if len(names) > most else ""
        yield f"Skipped {', '.join(names[:most])}{more}: {reason}."


def _textless_note(textless: dict[str, list[int]]) -> str:
    lines = []
    for name, pages in list(textless.items())[:MOST_NAMED]:
        runs = [[page for _, page in run] for _, run in groupby(enumerate(pages), lambda pair: pair[1] - pair[0])]
        lines.append(f"{name}: {', '.join(f'{run[0]}-{run[-1]}' if run[1:] else str(run[0]) for run in runs):.200}")
    lines += [f"and {len(textless) - MOST_NAMED:,} more files"] if len(textless) > MOST_NAMED else []
    total = sum(map(len, textless.values()))
    pages_have = "1 page has" if total == 1 else f"{total:,} pages have"
    return "\n  ".join([f"{pages_have} no text. If that is a scan, it needs OCR to be used:", *lines])


def _check_size(root: Path, listing: Listing) -> None:
    """Before anything is read in full. Large files that are not text do not count."""
    sizes = {path: path.stat().st_size for path in listing.files.values() if path.suffix.lower() not in CONVERTERS}
    total = sum(sizes.values())
    for path in (path for path, size in sizes.items() if size > MEGABYTE) if total > MOST_TEXT else ():
        try:
            with open_text(path, sizes[path]):
                pass
        except UsageError:
            total -= sizes[path]
    if total > MOST_TEXT:
        raise _too_large(root)


def _too_large(root: Path) -> UsageError:
    return UsageError(
        f"The text in {root} is past the limit of {MOST_TEXT // MEGABYTE} MB or {_MOST_PASSAGES:,} passages. "
        "Give a part of it, or name what to leave out in a .gitignore."
    )


def _build(root: Path, listing: Listing, chunk_size: int, home: Path) -> None:
    for stale in home.parent.iterdir():
        if stale.is_dir() and stale.name != "converted":
            shutil.rmtree(stale)
    home.mkdir()
    numbers: defaultdict[str, int] = defaultdict(count().__next__)
    names: list[str] = []
    skipped: dict[str, str] = {}
    removed: dict[str, int] = {}
    textless: dict[str, Iterable[int]] = {}
    file_of, offsets, words, digest = [], [0], [], hashlib.sha256()
    with (home / "passages.txt").open("wb") as file:
        for name, document in _documents(listing, home.parent / "converted", skipped):
            if document.removed:
                removed[name] = document.removed
            if document.textless_pages:
                textless[name] = document.textless_pages
            in_name = words_of(name)
            for passage in passages_of(document.text, chunk_size):
                offsets.append(offsets[-1] + file.write(content := passage.encode()))
                digest.update(b"\0".join([name.encode(), content, b""]))
                file_of.append(len(names))
                words.append([numbers[word] for word in in_name + words_of(passage)])
                if offsets[-1] > MOST_TEXT or len(words) > _MOST_PASSAGES:
                    raise _too_large(root)
            names.append(name)
    if not numbers:
        fix = " ".join(_skipped_lines(skipped | listing.skipped)) or "Give a file or a folder of documents."
        raise UsageError(f"There is no text in {root}. {fix}")
    index = _bm25()()
    index.index((words, dict(numbers)), create_empty_token=False, show_progress=False)
    index.save(home, show_progress=False)
    np.save(home / "files.npy", file_of)
    np.save(home / "offsets.npy", offsets)
    facts = {"sha256": digest.hexdigest(), "names": names, "skipped": skipped, "removed": removed, "textless": textless}
    write_whole(home / "facts.json", json.dumps(facts))


def _documents(listing: Listing, converted: Path, skipped: dict[str, str]) -> Iterator[tuple[str, Document]]:
    """A conversion is slow, so its text is kept for when only other files change."""
    unused = set(converted.glob("*"))
    for name, path in listing.files.items():
        kept = converted / _digest(_VERSION, name, path.stat().st_size, path.stat().st_mtime_ns)
        try:
            document = Document(*json.loads(kept.read_bytes())) if kept in unused else document_at(path)
        except Unreadable as reason:
            skipped[name] = str(reason)
            continue
        if path.suffix.lower() in CONVERTERS and kept not in unused:
            write_whole(kept, json.dumps(document))
        unused.discard(kept)
        yield name, document
    for path in unused:
        path.unlink()
