"""Which tokenizer sizes a job's prompts. A folder records the choice, so that later jobs need not find it again."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Annotated

from annotated_types import Interval

from ruler.core.records import Count
from ruler.text.estimate import EstimatingTokenizer
from ruler.text.tokenizers import RoughTokenizer, Tokenizer, load_tokenizer, tiktoken_knows

CALIBRATED_KINDS = ("server", "gemini")
_OPENAI_NAME = re.compile(r"(openai/)?(gpt-[4-9]|gpt-\d\d(?!-turbo)|o\d\b|chatgpt-)")
_NEWEST_OPENAI_ENCODING = "o200k_base"
NO_TOKENIZER = (
    "--tokenizer_path is missing. Give the model's own tokenizer, as a wrong one gives wrong lengths; "
    "or give --url and --model, and the lengths are calibrated against the server."
)


@dataclass(frozen=True)
class TokenizerChoice:
    kind: str  # as --tokenizer_type
    path: str | None = None
    # Where no tokenizer is at hand: what the server charges for each feature of a text, and for a message's frame.
    weights: dict[str, Annotated[float, Interval(ge=-100, le=100)]] | None = None
    overhead: Count | None = None

    @property
    def is_calibrated(self) -> bool:
        return self.kind in CALIBRATED_KINDS

    def load(self, trust_remote_code: bool) -> Tokenizer:
        if self.path:
            return load_tokenizer(self.path, "hf" if self.is_calibrated else self.kind, trust_remote_code)
        return EstimatingTokenizer(self.weights) if self.weights else RoughTokenizer()


def find_tokenizer(name: str, kind: str, is_hosted: bool, trust_remote_code: bool) -> TokenizerChoice:
    """That of a model with this name. Raises a UsageError if there is none."""
    choice = TokenizerChoice(kind, name)
    if kind in ("hf", "openai") and is_hosted and is_openai_model(name):
        choice = TokenizerChoice("openai", name if tiktoken_knows(name) else _NEWEST_OPENAI_ENCODING)
    choice.load(trust_remote_code)
    return choice


def is_openai_model(name: str) -> bool:
    return tiktoken_knows(name) or bool(_OPENAI_NAME.match(name))
