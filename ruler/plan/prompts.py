"""The tokenizer, the wording and the sample sources of a job. Each loads only when a prompt is first needed."""

import hashlib
import statistics
import threading
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property

from ruler.core.errors import UsageError
from ruler.core.files import MEGABYTE, as_path, read_text
from ruler.core.progress import Progress
from ruler.core.settings import Settings
from ruler.plan.source import SampleSource, Scale
from ruler.suites.catalog import SUITES, suite_of
from ruler.suites.family import Task
from ruler.suites.materials import Materials
from ruler.suites.wording import read_own_wording
from ruler.text import corpora, datafiles
from ruler.text.counting import PieceCounter
from ruler.text.framing import Framing
from ruler.text.own_material import read_corpus
from ruler.text.tokenizers import RoughTokenizer, Tokenizer, load_tokenizer, tiktoken_knows

_CALIBRATED = ("server", "gemini")
_CALIBRATION_SAMPLES, _SHORTEST_CALIBRATION = 5, 4000
_SHORT_LENGTH = 128
_SURELY_FITS = 16  # times the length that usually does, even with a tokenizer that is far off


class Prompts:
    def __init__(self, settings: Settings, progress: Progress, models_tokenizer: Tokenizer | None = None) -> None:
        self._settings, self._progress, self._models_tokenizer = settings, progress, models_tokenizer
        entries = {name: entry for suite in SUITES.values() for name, entry in suite.wording.items()}
        self.own_wording = read_own_wording(as_path(settings.wording), entries) if settings.wording else None
        self._corpus = read_corpus(as_path(settings.haystack)) if settings.haystack else None
        if self._corpus and self._corpus.skipped:
            progress.note(self._corpus.skipped_note())
        template = settings.chat_template_file
        self._template = read_text(as_path(template), limit=MEGABYTE) if template else None
        self._sources: dict[tuple[str, int], SampleSource] = {}
        self._locks: dict[tuple[str, int], threading.Lock] = {}
        self.is_calibrated = settings.tokenizer_type in _CALIBRATED

    @cached_property
    def file_hashes(self) -> dict[str, str]:
        """For each setting that names a file, the hash of what was read from it."""
        own = self.own_wording
        contents = {
            "chat_template_file": self._template,
            "wording": own and (sorted(own.texts.items()), sorted(own.answer_tokens.items())),
            "haystack": self._corpus and self._corpus.text,
        }
        return {name: hashlib.sha256(repr(content).encode()).hexdigest() for name, content in contents.items()}

    @cached_property
    def tokenizer(self) -> Tokenizer:
        settings = self._settings
        kind, trust = settings.tokenizer_type, settings.trust_remote_code
        if self.is_calibrated:
            return (
                load_tokenizer(str(settings.tokenizer_path), "hf", trust)
                if settings.tokenizer_path
                else RoughTokenizer()
            )
        if settings.tokenizer_path:
            return load_tokenizer(str(settings.tokenizer_path), kind, trust)
        if self._models_tokenizer:
            return self._models_tokenizer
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
        return hashlib.sha256(f"{kind} {digest}".encode()).hexdigest() if self.is_calibrated else digest

    @cached_property
    def _framing(self) -> Framing:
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

    def framing(self, task: Task) -> Framing:
        return self.framings[suite_of(task.category).name]

    @cached_property
    def framings(self) -> dict[str, Framing]:
        return {
            name: replace(self._framing, answer_prefix=suite.settings_for(self._settings).answer_prefix)
            for name, suite in SUITES.items()
        }

    @cached_property
    def materials(self) -> Materials:
        counter = PieceCounter(self._framing.tokenizer)
        datafiles.fetch_if_missing(self._progress)
        own_text = self._corpus.text if self._corpus else None
        own = self.own_wording.texts if self.own_wording else {}
        wording = {name: text for suite in SUITES.values() for name, text in suite.texts(own).items()}
        return Materials(counter, wording, self._settings.random_seed, own_text, self._progress)

    def approximate(self, margin: float) -> str | None:
        """Why the lengths are not exact, if they are not."""
        reasons = []
        if self.is_calibrated:
            reasons.append("a local count is calibrated against the server's, with a margin for its spread")
        if self._framing.reserved_tokens:
            reasons.append(
                f"the tokenizer has no chat template, so {self._framing.reserved_tokens} tokens are kept free for it"
            )
        if margin:
            reasons.append(f"a margin of {margin:g}% is kept free")
        return "; ".join(reasons) or None

    @cached_property
    def data_sha256(self) -> dict[str, str]:
        words = hashlib.sha256(" ".join(corpora.listed_words()).encode()).hexdigest()
        return {**datafiles.SHA256, "wonderwords": words}

    def source(self, task: Task, length: int, scale: Scale) -> SampleSource:
        key = task.name, length
        with self._locks.setdefault(key, threading.Lock()):
            source = self._sources.get(key)
            if source is None:
                source = self._sources[key] = SampleSource(task, length, self.materials, self.framing(task), scale)
            return source

    def short_source(self, task: Task) -> SampleSource:
        """The task at about its shortest, to see whether a server refuses its prompts or only their length."""
        length = _SHORT_LENGTH + task.answer_tokens
        for _ in range(2):
            source = SampleSource(task, length, self.materials, self.framing(task), Scale())
            length = source.length_that_works([0])
        return source

    def release(self, name: str, length: int) -> None:
        """Free a finished task's filler, which can take several times the memory of a prompt."""
        self._sources.pop((name, length), None)

    def calibration(self, task: Task, length: int, count_at_server: Callable[[str], int]) -> dict[str, float]:
        """How many tokens the server counts for each of ours, from a few of the task's prompts."""
        source = SampleSource(task, max(length, _SHORTEST_CALIBRATION), self.materials, self.framing(task), Scale())
        indexes = range(task.samples_for(_CALIBRATION_SAMPLES))
        texts = (str(source.build(index).sample.prompt.text) for index in indexes)
        ratios = [count_at_server(text) / self.materials.count(text) for text in texts]
        mean, spread = statistics.fmean(ratios), statistics.stdev(ratios) if len(ratios) > 1 else 0
        return asdict(Scale(round(mean, 5), round(1.01 * (mean + 5 * spread), 5)))

    def check_fit(self, length: int, tasks: list[tuple[Task, int, Scale]]) -> None:
        """Refuse, before any request, damaged data, and a length that some of each task's samples do not fit in."""
        too_small, skipped = {}, False
        for task, samples, scale in tasks:
            usual = None if self.own_wording else suite_of(task.category).fits_from
            if usual and length >= _SURELY_FITS * usual and not self._corpus:
                skipped = True  # so that the task's large pool of filler is not made before its turn
                continue
            indexes = range(1 if usual and length >= usual else samples)
            if (needed := self.source(task, length, scale).length_that_works(indexes)) > length:
                too_small[task.name] = needed
        if skipped:
            datafiles.verify(self._progress)
        if too_small:
            each = ", ".join(f"{name} (needs {needed})" for name, needed in too_small.items())
            raise UsageError(
                f"--max_seq_length {length} is too small for {each}. "
                f"The smallest length that works is {max(too_small.values())}."
            )
