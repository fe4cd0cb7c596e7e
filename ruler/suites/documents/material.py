"""All that the suite's tasks are made from, and the arguments that lead back to it."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from ruler.core.errors import RulerError
from ruler.core.files import MEGABYTE, read_text
from ruler.core.progress import Progress
from ruler.suites.documents.library import Library, open_library
from ruler.suites.documents.questions import Sheet, read_sheet
from ruler.text.credentials import removal_note, without_credentials


@dataclass(frozen=True)
class DocumentArgs:
    """The settings of these names, and the hash of what was read from each file."""

    documents: str
    chunk_size: int
    distractors: Literal["bm25", "random"]
    questions: str | None = None
    system_prompt: str | None = None
    documents_sha256: str = ""
    questions_sha256: str = ""
    system_prompt_sha256: str = ""
    question_column: str | None = None
    answer_column: str | None = None
    evidence_column: str | None = None
    max_evidence: int = 2000
    repeats: int = field(default=1, compare=False)
    # In a folder that was begun with no judge, the questions with long answers come last, for when there is one.
    short_first: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Material:
    args: DocumentArgs
    library: Library
    sheet: Sheet
    system_prompt: str


_LATEST: list[Material] = []


def load_material(args: DocumentArgs, progress: Progress) -> Material:
    system_prompt = _read_system_prompt(Path(args.system_prompt), progress) if args.system_prompt else ""
    own_files = [Path(name) for name in (args.questions, args.system_prompt) if name]
    library = open_library(Path(args.documents), args.chunk_size, own_files, progress)
    columns = {kind: name for kind in ("question", "answer", "evidence") if (name := getattr(args, f"{kind}_column"))}
    sheet = Sheet([], [], {})
    if args.questions:
        sheet = read_sheet(Path(args.questions), columns, library, args.max_evidence, progress)
    hashed = replace(
        args,
        documents_sha256=library.sha256[:16],
        questions_sha256=_sha256([question.wordings for question in sheet.questions]),
        system_prompt_sha256=_sha256(system_prompt),
    )
    _LATEST[:] = [Material(hashed, library, sheet, system_prompt)]
    return _LATEST[0]


def _read_system_prompt(path: Path, progress: Progress) -> str:
    cleaned = without_credentials(read_text(path, MEGABYTE).strip())
    if cleaned.removed:
        progress.note(removal_note({path.name: cleaned.removed}))
    return cleaned.text


def material_of(args: DocumentArgs) -> Material:
    """What these arguments were made from. A file that changes meanwhile, such as a log, must not stop a run."""
    material = next((each for each in _LATEST if each.args == args), None) or load_material(args, Progress())
    if material.args != args and args.documents_sha256:
        raise RulerError(f"{args.documents}, the questions or the system prompt have changed since this run began.")
    return material


def _sha256(content: object) -> str:
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:16] if content else ""
