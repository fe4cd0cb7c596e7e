"""Tokenizers of every kind behind one small interface."""

import hashlib
import os
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import datetime
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from ruler.core.errors import UsageError
from ruler.core.messages import ChatMessage

# Some templates print today's date, which would change the prompts from day to day. transformers passes no functions
# to a template, so this macro goes in front of it and hides the real clock.
_DATE_FIELDS = {f"%{code}": datetime(2024, 7, 26).strftime(f"%{code}") for code in "aAbBdHIjmMpSyYzZ"}
_DATE_FIELDS |= {"%-d": "26", "%e": "26", "%-m": "7", "%F": "2024-07-26"}
_REPLACEMENTS = "".join(f" | replace({code!r}, {text!r})" for code, text in _DATE_FIELDS.items())
_FIXED_CLOCK = "{% macro strftime_now(format) %}{{ format" + _REPLACEMENTS + " }}{% endmacro %}{{ '' }}"
_HUB_SECONDS = 10
_TOKENIZER_FILES = (
    "*config.json",
    "token*",
    "*tokens*.json",
    "vocab*",
    "merges.txt",
    "*.model",
    "*.tiktoken",
    "*.jinja",
    "*.py",
)
_LOADING = threading.Lock()  # transformers imports its parts on first use, which two threads cannot do at once
_PROBE = "Probe 1234567: naïve VAR X = 3f2a-9c.\n\n  Two spaces… 日本語"


class Tokenizer(ABC):
    """Counts tokens. Only Hugging Face tokenizers have chat templates."""

    start_tokens = 0  # what a server adds around a completions prompt
    renders_templates = False
    has_template = False
    end_token: str | None = None
    response_template: Any = None  # the format of a reply, where the tokenizer declares it
    adds_up = True  # whether a text's count may be the sum of its words' counts
    beats_lookups = False  # whether it counts a paragraph faster than its words can be looked up
    measured_words: Sequence[str] = ()  # where it only estimates: those whose tokens the server has counted

    @abstractmethod
    def count_each(self, texts: Sequence[str]) -> list[int]:
        """The tokens in each text, with no start token."""

    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of the behaviour, the same wherever the files lie."""

    def count(self, text: str) -> int:
        return self.count_each([text])[0]

    def render(
        self, messages: Sequence[ChatMessage], template: str | None = None, close: bool = False, **options: Any
    ) -> str:
        """The chat template around the messages. A last message from the assistant is left open, unless `close`."""
        raise NotImplementedError

    def without_start_token(self, rendered: str) -> str:
        """Drop the start token of a rendered template when a completions server would add a second."""
        return rendered


class HuggingFaceTokenizer(Tokenizer):
    renders_templates = True

    def __init__(self, tokenizer: Any) -> None:
        self.inner = tokenizer
        self.has_template, self.end_token = bool(tokenizer.chat_template), tokenizer.eos_token
        self.response_template = getattr(tokenizer, "response_template", tokenizer.init_kwargs.get("response_template"))
        self._fast = getattr(tokenizer, "backend_tokenizer", None)
        with_specials = tokenizer.encode("a")
        self._adds_bos = with_specials[:1] == [tokenizer.bos_token_id]
        self.start_tokens = len(with_specials) - len(tokenizer.encode("a", add_special_tokens=False))
        if self._fast is not None:
            # A tokenizer.json may carry either setting, and would then miscount silently.
            self._fast.no_truncation()
            self._fast.no_padding()

    def count_each(self, texts: Sequence[str]) -> list[int]:
        if self._fast is None:
            return [len(self.inner.encode(text, add_special_tokens=False, verbose=False)) for text in texts]
        return [len(encoding) for encoding in self._fast.encode_batch_fast(texts, add_special_tokens=False)]

    def fingerprint(self) -> str:
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        probe = self.inner.encode(_PROBE)
        return _digest(sorted(self.inner.get_vocab().items()), probe, self.inner.chat_template)

    def render(
        self, messages: Sequence[ChatMessage], template: str | None = None, close: bool = False, **options: Any
    ) -> str:
        from jinja2 import TemplateError

        prefilled = messages[-1]["role"] == "assistant" and not close
        try:
            template = template or self.inner.get_chat_template(tools=options.get("tools"))
            rendered = self.inner.apply_chat_template(
                list(messages),
                chat_template=_FIXED_CLOCK + template if "strftime_now" in template else template,
                tokenize=False,
                add_generation_prompt=not prefilled,
                continue_final_message=prefilled,
                **options,
            )
        except (TemplateError, ValueError, TypeError) as error:
            reason = str(error).splitlines()[0][:200]
            raise UsageError(f"The chat template fails: {reason}. Check it, or give --chat_template_file.") from error
        return str(rendered)

    def without_start_token(self, rendered: str) -> str:
        return rendered.removeprefix(self.inner.bos_token) if self._adds_bos else rendered


class TiktokenTokenizer(Tokenizer):
    beats_lookups = True

    def __init__(self, name: str) -> None:
        import tiktoken

        known = tiktoken.list_encoding_names()
        try:
            encoding = name if name in known else tiktoken.encoding_name_for_model(name.removeprefix("openai/"))
        except KeyError as error:
            raise UsageError(
                f"tiktoken knows no encoding or model {name!r}. Give --tokenizer_path one of: {', '.join(known)}."
            ) from error
        try:
            self._encoding = tiktoken.get_encoding(encoding)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"Cannot download the tiktoken encoding {encoding} ({type(error).__name__}). "
                "Without a network, point TIKTOKEN_CACHE_DIR at a copy of tiktoken's cache."
            ) from error

    def count_each(self, texts: Sequence[str]) -> list[int]:
        return [len(tokens) for tokens in map(self._encoding.encode_ordinary, texts)]

    def fingerprint(self) -> str:
        return _digest(self._encoding.name)


class SentencePieceTokenizer(Tokenizer):
    def __init__(self, path: str) -> None:
        import sentencepiece

        try:
            self._model = sentencepiece.SentencePieceProcessor(model_file=path)
        except (OSError, RuntimeError) as error:
            raise UsageError(f"{path} is not a readable SentencePiece .model file. Check --tokenizer_path.") from error
        self.start_tokens = int(self._model.bos_id() >= 0 or self._model.eos_id() >= 0)

    def count_each(self, texts: Sequence[str]) -> list[int]:
        return [len(self._model.encode(text)) for text in texts]

    def fingerprint(self) -> str:
        return _digest(self._model.serialized_model_proto())


class RoughTokenizer(Tokenizer):
    """Splits text about as tokenizers do. Folders that were calibrated with it go on with it."""

    _TOKEN = re.compile(r"[A-Za-z]{1,6}|\d|\S|\n")

    def count_each(self, texts: Sequence[str]) -> list[int]:
        return [self._TOKEN.subn("", text)[1] for text in texts]

    def fingerprint(self) -> str:
        return _digest(self._TOKEN.pattern)


def tiktoken_knows(model: str) -> bool:
    """Whether this is one of OpenAI's hosted models. GPT-2 and gpt-oss have their own files on Hugging Face."""
    from tiktoken.model import MODEL_PREFIX_TO_ENCODING, MODEL_TO_ENCODING

    name = model.removeprefix("openai/")
    known = name in MODEL_TO_ENCODING or name.startswith(tuple(MODEL_PREFIX_TO_ENCODING))
    return known and not name.startswith(("gpt2", "gpt-oss")) and not _is_local(model)


@cache
def load_tokenizer(path: str, kind: str = "hf", trust_remote_code: bool = False) -> Tokenizer:
    is_encoding = re.fullmatch(r"\w\w?\d+k_(base|edit|harmony)", path) and not _is_local(path)
    if kind == "openai" or (kind == "hf" and (is_encoding or tiktoken_knows(path))):
        return TiktokenTokenizer(path)
    if kind in ("nemo", "sentencepiece") or path.endswith(".model"):
        return SentencePieceTokenizer(str(Path(path).expanduser()))
    with _LOADING:
        return HuggingFaceTokenizer(_load_hugging_face(path, trust_remote_code))


def import_transformers() -> Any:
    # Its notices (no PyTorch, over-long input) would only mislead here.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    import transformers

    return transformers


def _load_hugging_face(name: str, trust_remote_code: bool) -> Any:
    transformers = import_transformers()
    local = Path(name).expanduser()
    if not local.exists() and (name.startswith((".", "/", "~")) or name.endswith(".json")):
        raise UsageError(f"There is no tokenizer at {name}. Check --tokenizer_path.")
    try:
        if local.is_file():
            if local.name != "tokenizer.json" or not local.with_name("tokenizer_config.json").exists():
                return transformers.PreTrainedTokenizerFast(tokenizer_file=str(local))
            local = local.parent  # the chat template lies beside it
        source = past_results(str(local) if local.exists() else name, _TOKENIZER_FILES)
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            source,
            trust_remote_code=trust_remote_code,
            local_files_only=must_use_local_files(source),
            mistral_format=False,  # or an installed mistral-common takes over, and it has no chat template
        )
    except Exception as error:  # the libraries raise every kind, down to a bare Exception from Rust
        raise UsageError(f"Cannot load the tokenizer {name!r}. {hub_advice(error)}") from error
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UsageError(f"{name} has no vocabulary. Point --tokenizer_path at a folder with tokenizer.json.")
    return tokenizer


def _is_local(name: str) -> bool:
    """With the default --result_dir, a model's results lie in a folder that has its name."""
    path = Path(name)
    has_results = any((path / inner).is_dir() for inner in ("synthetic", "shards"))
    return path.exists() and not (has_results and not any(path.glob("*config.json")) and not any(path.glob("token*")))


def past_results(name: str, files: Sequence[str]) -> str:
    """What to load from. transformers would take a result folder for the model whose name it has."""
    from huggingface_hub import snapshot_download

    if _is_local(name) or not Path(name).exists():
        return name
    return str(snapshot_download(name, allow_patterns=list(files), local_files_only=must_use_local_files(name)))


def must_use_local_files(name: str) -> bool:
    """With no network, the hub's client would retry for minutes before it turned to its cache."""
    import requests
    from huggingface_hub import constants

    if _is_local(name) or constants.HF_HUB_OFFLINE:
        return True
    try:
        requests.head(constants.ENDPOINT, timeout=_HUB_SECONDS)
    except requests.RequestException:
        return True
    return False


def hub_advice(error: Exception) -> str:
    """What to do about a failure to load from Hugging Face."""
    text = str(error).strip() or type(error).__name__
    if "trust_remote_code" in text:
        return "It needs to run its own code. If you trust it, add --trust_remote_code."
    if re.search(r"gated|\b40[13]\b", text):
        return "It is gated, private or misspelt: accept its licence on huggingface.co and set HF_TOKEN to your token."
    return f"Check the name or path, and set HF_TOKEN if it is gated or private. ({text.splitlines()[0][:200]})"


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()
