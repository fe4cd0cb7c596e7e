"""Where things are in a result folder."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from ruler.core.errors import UsageError
from ruler.core.files import as_path, well_formed
from ruler.core.settings import Settings

BENCHMARK = "synthetic"
SHARDS = "shards"
DOCTOR, DIAGNOSIS = "ruler-doctor", "doctor.json"  # it has a folder for each visit, with that file and no scores
NO_MODEL = "--model is missing. Give the name that the endpoint knows the model by. It also names the result folder."
_UNSAFE = re.compile(r'[<>:"\\|?*\x00-\x1f\x7f]|^[. ]|[. ]$')
_RESERVED = re.compile(rf"(con|prn|aux|nul|com\d|lpt\d)(\.|$)|({BENCHMARK}|{SHARDS})$", re.IGNORECASE)
_LONGEST_NAME = 100
DEEPEST_SEARCH = 10


@dataclass(frozen=True)
class LengthPaths:
    root: Path
    # In a layout that is not ours, the folder's name need not be the length, and the summary may lie anywhere.
    named_length: int | None = None
    named_summary: Path | None = None

    @classmethod
    def of(cls, model_folder: Path, length: int) -> LengthPaths:
        return cls(model_folder / BENCHMARK / str(length))

    @property
    def length(self) -> int:
        return self.named_length or int(self.root.name)

    @property
    def manifest(self) -> Path:
        return self.root / "manifest.json"

    @property
    def expenses(self) -> Path:
        return self.root / "expenses.ndjson"

    @property
    def in_flight(self) -> Path:
        return self.root / "in_flight.ndjson"

    @property
    def batches(self) -> Path:
        return self.root / "batches.json"

    @property
    def pred(self) -> Path:
        return self.named_summary.parent if self.named_summary else self.root / "pred"

    @property
    def log(self) -> Path:
        return self.pred / "log.ndjson"  # not .jsonl, which scripts take for a task's predictions

    @property
    def replies(self) -> Path:
        return self.pred / "replies.ndjson"

    @property
    def summary(self) -> Path:
        return self.pred / "summary.csv"

    @property
    def summaries(self) -> list[Path]:
        """Ours, and those that other harnesses write for single tasks."""
        named = [self.named_summary] if self.named_summary and self.named_summary.is_file() else []
        return list(dict.fromkeys([*named, *sorted(self.pred.glob("summary*.csv"), reverse=True)]))

    @property
    def per_sample_scores(self) -> Path:
        return self.pred / "per_sample_scores.json"

    @property
    def submission(self) -> Path:
        return self.pred / "submission.csv"

    @property
    def has_replies(self) -> bool:
        """Here, or on their way in a batch. Either binds the folder to its settings."""
        return any(path.exists() and path.stat().st_size for path in (self.log, self.replies, self.batches))

    @property
    def has_content(self) -> bool:
        return self.has_replies or any(self.root.glob("data/*/validation.jsonl"))

    def awaited(self, batch: str) -> Path:
        return self.root / f"batch-{batch}.json"

    def data(self, task: str) -> Path:
        return self.root / "data" / task / "validation.jsonl"

    def predictions(self, task: str) -> Path:
        return self.pred / f"{task}.jsonl"


def export_file(name: str) -> str:
    return f"export-{name}.json"


def folder_of(settings: Settings) -> Path:
    """Where a job's results go."""
    name = settings.run_name or settings.model or str(settings.tokenizer_path or "").removesuffix("/")
    if not name:
        raise UsageError(NO_MODEL)
    if not (settings.run_name or settings.model) and as_path(name).exists():
        name = as_path(name).resolve().name
    folder = model_folder(as_path(settings.result_dir), name)
    return folder / SHARDS / "{}-of-{}".format(*settings.share) if settings.share else folder


def whole_model(folder: Path) -> tuple[Path, str | None]:
    """The model's folder that a job's folder is, or is a shard of; and that shard's name."""
    is_shard = folder.parent.name == SHARDS and re.fullmatch(r"\d+-of-\d+", folder.name)
    return (folder.parent.parent, folder.name) if is_shard else (folder, None)


def model_folder(result_dir: Path, name: str) -> Path:
    """The name as typed, made safe everywhere. A folder in NVIDIA's spelling is used if only that one exists."""
    parts = [_safe(part) for part in well_formed(name).split("/") if part]
    if not parts or len(parts) > DEEPEST_SEARCH - 2:
        raise UsageError(f"{name!r} cannot name a folder. Give --run_name a plain name.")
    ours = result_dir.joinpath(*parts)
    if ours.is_file():  # a server may name its model after a file that lies here
        ours = ours.with_name(f"{ours.name}-results")
    theirs = result_dir / re.sub(r"[^A-Za-z0-9_-]", "_", name)[:200]
    return theirs if not lengths_in(ours) and _begun_elsewhere(theirs) else ours


def _begun_elsewhere(folder: Path) -> bool:
    # Otherwise it is our own folder for a model whose name really has those underscores.
    return any(
        not paths.manifest.exists() or b'"made_elsewhere": true' in paths.manifest.read_bytes()
        for paths in lengths_in(folder)
    )


def _safe(part: str) -> str:
    safe = _UNSAFE.sub("_", part)
    if len(safe.encode()) > _LONGEST_NAME:
        start = safe.encode()[: _LONGEST_NAME - 9].decode(errors="ignore")
        safe = f"{start}-{hashlib.sha256(part.encode()).hexdigest()[:8]}"
    return f"_{safe}" if _RESERVED.match(safe) else safe


def lengths_in(folder: Path) -> list[LengthPaths]:
    """A model's length folders that hold anything, shortest first."""
    found = [LengthPaths(path) for path in (folder / BENCHMARK).glob("*") if re.fullmatch(r"[1-9][0-9]*", path.name)]
    filled = [
        paths for paths in found if paths.manifest.exists() or paths.pred.is_dir() or (paths.root / "data").is_dir()
    ]
    return sorted(filled, key=lambda paths: paths.length)


def is_locked(paths: LengthPaths) -> bool:
    """Whether a job is at work in this folder."""
    if not (paths.root / ".lock").exists():
        return False
    try:
        with FileLock(paths.root / ".lock", timeout=0):
            return False
    except OSError as error:  # a folder that we may not write to is nobody's work in progress that we could see
        return isinstance(error, Timeout)
