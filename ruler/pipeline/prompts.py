"""From settings to samples. The tokenizer and the data load only when a prompt is first needed."""

from __future__ import annotations

import hashlib
import statistics
import threading
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ruler.errors import UsageError
from ruler.files import MEGABYTE, read_text
from ruler.records import OFFICIAL_TASKS, Progress, Task
from ruler.results.manifest import Manifest, TaskEntry
from ruler.settings import PathLike, Settings
from ruler.tasks.catalog import load_catalog, select
from ruler.tasks.materials import Materials
from ruler.tasks.source import SampleSource, Scale
from ruler.text import corpora, datafiles
from ruler.text.counting import PieceCounter
from ruler.text.framing import Framing
from ruler.text.own_material import read_corpus
from ruler.text.tokenizers import RoughTokenizer, Tokenizer, load_tokenizer, tiktoken_knows
from ruler.text.wording import load_wording, read_own_wording

CALIBRATED = ("server", "gemini")
_CALIBRATION_SAMPLES = 5
_USUALLY_FITS = 4000  # the official tasks, with any real tokenizer
_SURELY_FITS = 65_536  # with any at all, so a task's large pool of filler is not made before its turn


def as_path(given: PathLike) -> Path:
    return Path(given).expanduser()


class Prompts:
    def __init__(self, settings: Settings, progress: Progress) -> None:
        self._settings, self._progress = settings, progress
        self._wording = read_own_wording(as_path(settings.wording)) if settings.wording else None
        self._corpus = read_corpus(as_path(settings.haystack)) if settings.haystack else None
        if self._corpus and self._corpus.skipped:
            progress.note(self._corpus.skipped_note())
        template = settings.chat_template_file
        self._template = read_text(as_path(template), limit=MEGABYTE) if template else None
        self._sources: dict[tuple[str, int], SampleSource] = {}
        self._locks: dict[tuple[str, int], threading.Lock] = {}
        self.count_at_server: Callable[[str], int] | None = None

    @cached_property
    def tasks(self) -> list[Task]:
        settings = self._settings
        catalog = load_catalog(as_path(settings.task_file) if settings.task_file else None)
        chosen = select(catalog, settings.tasks)
        if any(task.category == "custom" for task in catalog.values()) and all(
            task.category != "custom" for task in chosen
        ):
            self._progress.note("No task of --task_file is selected. Name them in --tasks, or use --tasks custom.")
        own_tokens = self._wording.answer_tokens if self._wording else {}
        return [replace(task, answer_tokens=own_tokens.get(task.family, task.answer_tokens)) for task in chosen]

    @cached_property
    def identity(self) -> dict[str, Any]:
        """The settings that change prompts."""
        settings = self._settings

        def file(path: PathLike | None, content: object) -> dict[str, str] | None:
            return {"path": str(path), "sha256": hashlib.sha256(repr(content).encode()).hexdigest()} if path else None

        wording = self._wording and (sorted(self._wording.texts.items()), sorted(self._wording.answer_tokens.items()))
        return {
            "mode": settings.mode,
            "answer_prefix": settings.answer_prefix,
            "chat_template": settings.renders_template,
            "chat_template_file": file(settings.chat_template_file, self._template),
            "random_seed": settings.random_seed,
            "tokenizer_type": settings.tokenizer_type,
            "tokenizer_path": str(settings.tokenizer_path) if settings.tokenizer_path else None,
            "margin": settings.margin,
            "wording": file(settings.wording, wording),
            "haystack": file(settings.haystack, self._corpus and self._corpus.text),
        }

    @cached_property
    def tokenizer(self) -> Tokenizer:
        settings = self._settings
        kind, trust = settings.tokenizer_type, settings.trust_remote_code
        if kind in CALIBRATED:
            return (
                load_tokenizer(str(settings.tokenizer_path), "hf", trust)
                if settings.tokenizer_path
                else RoughTokenizer()
            )
        if settings.tokenizer_path:
            return load_tokenizer(str(settings.tokenizer_path), kind, trust)
        missing = (
            "--tokenizer_path is missing. Give the model's own tokenizer, as a wrong one gives wrong lengths; "
            "for a model with none in public, see --tokenizer_type."
        )
        if not settings.model:
            raise UsageError(missing)
        if kind == "hf" and settings.backend == "http" and tiktoken_knows(settings.model):
            kind = "openai"
        try:
            tokenizer = load_tokenizer(settings.model, kind, trust)
        except UsageError as error:
            if settings.backend == "hf":
                raise
            raise UsageError(f"{missing}\n--model was tried in its place. {error}") from error
        self._progress.note(f"No --tokenizer_path: using the tokenizer of --model, {settings.model}.")
        return tokenizer

    @cached_property
    def tokenizer_sha256(self) -> str:
        kind, digest = self._settings.tokenizer_type, self.tokenizer.fingerprint()
        return hashlib.sha256(f"{kind} {digest}".encode()).hexdigest() if kind in CALIBRATED else digest

    @cached_property
    def framing(self) -> Framing:
        settings = self._settings
        options = {"enable_thinking": False} if settings.extra_body.get("reasoning_effort") == "none" else {}
        if isinstance(given := settings.extra_body.get("chat_template_kwargs"), dict):
            options |= given
        return Framing(
            self.tokenizer,
            settings.mode == "chat",
            settings.answer_prefix,
            settings.renders_template,
            self._template,
            options,
        )

    @cached_property
    def materials(self) -> Materials:
        counter = PieceCounter(self.framing.tokenizer)
        datafiles.fetch_if_missing(self._progress)
        own_text = self._corpus.text if self._corpus else None
        return Materials(counter, load_wording(self._wording), self._settings.random_seed, own_text, self._progress)

    @property
    def approximate(self) -> str | None:
        """Why the lengths are not exact, if they are not."""
        settings, reasons = self._settings, []
        if settings.tokenizer_type in CALIBRATED:
            reasons.append("a local count is calibrated against the server's, with a margin for its spread")
        if self.framing.reserved_tokens:
            reasons.append(
                f"the tokenizer has no chat template, so {self.framing.reserved_tokens} tokens are kept free for it"
            )
        if settings.margin:
            reasons.append(f"a margin of {settings.margin:g}% is kept free")
        return "; ".join(reasons) or None

    def describe_in(self, manifest: Manifest) -> None:
        manifest.tokenizer_sha256, manifest.approximate = self.tokenizer_sha256, self.approximate
        words = hashlib.sha256(" ".join(corpora.listed_words()).encode()).hexdigest()
        manifest.data_sha256 = {**datafiles.SHA256, "wonderwords": words}

    def source(self, task: Task, length: int, entry: TaskEntry) -> SampleSource:
        key = task.name, length
        with self._locks.setdefault(key, threading.Lock()):
            source = self._sources.get(key)
            if source is None:
                self.calibrate(task, length, entry)
                scale = Scale(**entry.calibration or {})
                scale = replace(scale, most=scale.most / (1 - self._settings.margin / 100))
                source = self._sources[key] = SampleSource(task, length, self.materials, self.framing, scale)
            return source

    def release(self, name: str, length: int) -> None:
        """Free a finished task's filler, which can take several times the memory of a prompt."""
        self._sources.pop((name, length), None)

    def calibrate(self, task: Task, length: int, entry: TaskEntry) -> None:
        """The calibration is frozen in `entry`, so that every later run builds the same prompts."""
        if self._settings.tokenizer_type in CALIBRATED and entry.calibration is None:
            entry.calibration = asdict(self._scale_at_server(task, length))

    def check_fit(self, length: int, entries: dict[str, TaskEntry]) -> None:
        """Refuse, before any request, a length that some task's samples do not fit in, and damaged data."""
        ours = [task for task in self.tasks if task.name in entries and not entries[task.name].made_elsewhere]
        plain = [task for task in ours if task.name in OFFICIAL_TASKS and not self._wording and length >= _USUALLY_FITS]
        if plain and length >= _SURELY_FITS and not self._corpus:
            datafiles.verify(self._progress)
            ours = [task for task in ours if task not in plain]
        too_small = {}
        for task in ours:
            indexes = range(1 if task in plain else task.samples_for(self._settings.num_samples))
            needed = self.source(task, length, entries[task.name]).length_that_works(indexes)
            if needed > length:
                too_small[task.name] = needed
        if too_small:
            each = ", ".join(f"{name} (needs {needed})" for name, needed in too_small.items())
            raise UsageError(
                f"--max_seq_length {length} is too small for {each}. "
                f"The smallest length that works is {max(too_small.values())}."
            )

    def _scale_at_server(self, task: Task, length: int) -> Scale:
        if self.count_at_server is None:
            raise UsageError(f"--tokenizer_type {self._settings.tokenizer_type} needs --url and --model.")
        source = SampleSource(task, max(length, _USUALLY_FITS), self.materials, self.framing, Scale())
        indexes = range(task.samples_for(_CALIBRATION_SAMPLES))
        texts = (str(source.sample(index).prompt.text) for index in indexes)
        ratios = [self.count_at_server(text) / self.materials.count(text) for text in texts]
        mean, spread = statistics.fmean(ratios), statistics.stdev(ratios) if len(ratios) > 1 else 0
        return Scale(round(mean, 5), round(1.01 * (mean + 5 * spread), 5))
