"""The tokenizer, the wording and the sample sources of a job. Each loads only when a prompt is first needed."""

import hashlib
import threading
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

from ruler.core.errors import UsageError
from ruler.core.files import MEGABYTE, as_path, read_text
from ruler.core.progress import Progress
from ruler.core.settings import Settings
from ruler.plan.repeated_source import RepeatedSource
from ruler.plan.row_source import RowSource
from ruler.plan.source import SampleSource, Scale
from ruler.plan.tokenizer_choice import CALIBRATED_KINDS, NO_TOKENIZER, TokenizerChoice, find_tokenizer
from ruler.suites.catalog import DEFAULT_SUITE, SUITES, suite_of
from ruler.suites.family import Task
from ruler.suites.materials import Materials
from ruler.suites.rows import Shelf
from ruler.suites.suite import Suite
from ruler.suites.wording import read_own_wording
from ruler.text import corpora, datafiles
from ruler.text.counting import PieceCounter
from ruler.text.framing import Framing
from ruler.text.own_material import Corpus
from ruler.text.tokenizers import Tokenizer

_SHORT_LENGTH = 128
_SURELY_FITS = 16  # times the length that usually does, even with a tokenizer that is far off
_PLAIN_TEXT = "A model with an ordinary vocabulary needs about one token for each of these common words."


class TooSmall(UsageError):
    """A length does not hold some task's smallest sample."""


class Prompts:
    def __init__(
        self,
        settings: Settings,
        progress: Progress,
        models_tokenizer: Tokenizer | None = None,
        reasoning_suites: Collection[str] = (),
    ) -> None:
        """`reasoning_suites` are set up as --reasoning asks, without that flag."""
        self._settings, self._progress, self.models_tokenizer = settings, progress, models_tokenizer
        self._reasoning_suites = set(reasoning_suites)
        entries = {name: entry for suite in SUITES.values() for name, entry in suite.wording.items()}
        self.own_wording = read_own_wording(as_path(settings.wording), entries) if settings.wording else None
        self._corpus = Corpus(as_path(settings.haystack)) if settings.haystack else None
        if self._corpus:
            for note in self._corpus.notes():
                progress.note(note)
        template = settings.chat_template_file
        self._template = read_text(as_path(template), limit=MEGABYTE) if template else None
        self.shelf = Shelf(
            as_path(settings.dataset_path) if settings.dataset_path else None, settings.random_seed, progress
        )
        self._sources: dict[tuple[str, int], SampleSource] = {}
        self._locks: dict[tuple[str, int], threading.Lock] = {}
        kind, path = settings.tokenizer_type, settings.tokenizer_path and str(settings.tokenizer_path)
        # It may be replaced until the tokenizer is first used.
        self.choice = TokenizerChoice(kind, path or None) if path or kind in CALIBRATED_KINDS else None

    def settings_of(self, suite: Suite) -> Settings:
        reasons = suite.name in self._reasoning_suites
        return suite.settings_for(replace(self._settings, reasoning=True) if reasons else self._settings)

    @cached_property
    def file_hashes(self) -> dict[str, str]:
        """For each setting that names a file, the hash of what was read from it."""
        own = self.own_wording
        contents = {
            "chat_template_file": self._template,
            "wording": own and (sorted(own.texts.items()), sorted(own.answer_tokens.items())),
        }
        hashes = {name: hashlib.sha256(repr(content).encode()).hexdigest() for name, content in contents.items()}
        return hashes | ({"haystack": self._corpus.sha256} if self._corpus else {})

    @property
    def is_calibrated(self) -> bool:
        return bool(self.choice and self.choice.is_calibrated)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        settings = self._settings
        if self.choice is None and self.models_tokenizer:
            return self.models_tokenizer
        if self.choice is None:
            if not settings.model:
                raise UsageError(NO_TOKENIZER)
            is_hosted = settings.backend == "http"
            try:
                self.choice = find_tokenizer(
                    settings.model, settings.tokenizer_type, is_hosted, settings.trust_remote_code
                )
            except UsageError as error:
                if not is_hosted:
                    raise
                raise UsageError(f"{NO_TOKENIZER}\n--model was tried in its place. {error}") from error
            self._progress.note(f"No --tokenizer_path: using the tokenizer of --model, {settings.model}.")
        return self.choice.load(settings.trust_remote_code)

    @cached_property
    def tokenizer_sha256(self) -> str:
        digest, choice = self.tokenizer.fingerprint(), self.choice
        return (
            hashlib.sha256(f"{choice.kind} {digest}".encode()).hexdigest()
            if choice and choice.is_calibrated
            else digest
        )

    @cached_property
    def _framing(self) -> Framing:
        settings = self._settings
        options = {"enable_thinking": False} if settings.extra_body.get("reasoning_effort") == "none" else {}
        if isinstance(given := settings.extra_body.get("chat_template_kwargs"), dict):
            options |= given
        return Framing(
            self.tokenizer,
            settings.is_chat,
            settings.answer_prefix,
            settings.renders_template,
            self._template,
            options,
            self.choice.overhead if self.choice else None,
        )

    def framing(self, task: Task) -> Framing:
        return self.framings[suite_of(task.category).name]

    @cached_property
    def framings(self) -> dict[str, Framing]:
        return {
            name: replace(self._framing, answer_prefix=self.settings_of(suite).answer_prefix)
            for name, suite in SUITES.items()
        }

    @cached_property
    def materials(self) -> Materials:
        tokenizer = self._framing.tokenizer
        datafiles.fetch_if_missing(self._progress)
        counter = PieceCounter(tokenizer)
        own = self.own_wording.texts if self.own_wording else {}
        wording = {name: text for suite in SUITES.values() for name, text in suite.texts(own).items()}
        return Materials(counter, wording, self._settings.random_seed, self._corpus, self._progress, self.shelf)

    def approximate(self, margin: float) -> str | None:
        """Why the lengths are not exact, if they are not."""
        reasons = []
        if self.is_calibrated:
            reasons.append("a local count is calibrated against the server's, with a margin for its spread")
        elif self._framing.reserved_tokens:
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
            if source is None or source.scale != scale:
                kind = (
                    RowSource
                    if task.lengths
                    else RepeatedSource
                    if task.family._repeats(task.args) > 1
                    else SampleSource
                )
                source = self._sources[key] = kind(task, length, self.materials, self.framing(task), scale)
            return source

    def short_source(self, task: Task) -> SampleSource:
        """The task at about its shortest, to see whether a server refuses its prompts or only their length."""
        return self.easy_source(task) if task.lengths else self._shortest(task, self.framing(task))

    def easy_source(self, like: Task) -> SampleSource:
        """A short task that any healthy model passes, in the form that this task's prompts have."""
        return self._shortest(DEFAULT_SUITE.tasks[DEFAULT_SUITE.anchors[0]], self.framing(like))

    def _shortest(self, task: Task, framing: Framing) -> SampleSource:
        length = _SHORT_LENGTH + task.answer_tokens
        for _ in range(2):
            source = SampleSource(task, length, self.materials, framing, Scale())
            length = source.length_that_works([0])
        return source

    def release(self, name: str, length: int) -> None:
        """Free a finished task's filler, which can take several times the memory of a prompt."""
        self._sources.pop((name, length), None)

    def check_fit(self, length: int, tasks: list[tuple[Task, int, Scale]]) -> None:
        """Refuse, before any request, damaged data, and a length that some of each task's samples do not fit in."""
        too_small, skipped = {}, False
        is_ordinary = not self.is_calibrated and self.tokenizer.count(_PLAIN_TEXT) < len(_PLAIN_TEXT) / 4
        for task, samples, scale in tasks:
            usual = None if self.own_wording else suite_of(task.category).fits_from
            if (
                usual
                and length >= (usual if is_ordinary and scale.most == 1 else _SURELY_FITS * usual)
                and not self._corpus
            ):
                skipped = True  # so that the task's large pool of filler is not made before its turn
                continue
            indexes = range(1 if usual and length >= usual else samples)
            if (needed := self.source(task, length, scale).length_that_works(indexes)) > length:
                too_small[task.name] = needed
        if skipped:
            datafiles.verify(self._progress)
        if too_small:
            each = ", ".join(f"{name} (needs {needed})" for name, needed in too_small.items())
            raise TooSmall(
                f"--max_seq_length {length} is too small for {each}. "
                f"The smallest length that works is {max(too_small.values())}."
            )
