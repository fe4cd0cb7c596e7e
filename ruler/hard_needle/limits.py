"""The sizes that may be asked for, and the token limit."""

import operator
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruler.core.errors import UsageError
from ruler.text.tokenizers import Tokenizer, load_tokenizer, tiktoken_knows

MAX_EXAMPLES = 100_000_000
MAX_CHARACTERS = 100_000_000
MAX_TOKENS = 16 * 1024**2
MAX_CHARACTERS_IN_MEMORY = 10**10


def named(argument: str) -> str:
    """One message serves the library and the command line."""
    return f"{argument} (--{argument.replace('_', '-')})"


def whole_number(argument: str, given: Any, low: int, high: int) -> int:
    if not hasattr(given, "__index__") or not low <= given <= high:
        raise UsageError(f"{named(argument)} must be a whole number from {low:,} to {high:,}, not {given!r:.40}.")
    return operator.index(given)


class _Encoder(Tokenizer):
    """Any object with Hugging Face's `encode`."""

    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def count_each(self, texts: Sequence[str]) -> list[int]:
        try:
            return [len(self._inner.encode(text, add_special_tokens=False)) for text in texts]
        except (AttributeError, TypeError) as error:
            raise UsageError(
                "tokenizer must be an object with encode(text, add_special_tokens=False), "
                f"such as AutoTokenizer.from_pretrained(name) gives ({error})."
            ) from error

    def fingerprint(self) -> str:
        raise NotImplementedError("only a run's manifest needs one")


class TokenLimit:
    def __init__(self, tokens: int, tokenizer: Any) -> None:
        from ruler.text.counting import PieceCounter  # brings NumPy, which nothing else here needs

        self.tokens = tokens
        counter = PieceCounter(tokenizer if isinstance(tokenizer, Tokenizer) else _Encoder(tokenizer))
        self.count = counter.tokenizer.count
        self.estimate = counter.count  # far faster, and the same for nearly every tokenizer


def check_token_limit(tokens: int | None, tokenizer: Any) -> None:
    if (tokens is None) != (tokenizer is None):
        raise UsageError(f"{named('ctx_tokens')} and {named('tokenizer')} go together. Give both, or neither.")
    if tokens is not None:
        whole_number("ctx_tokens", tokens, 1, MAX_TOKENS)


def token_limit(tokens: int | None, tokenizer: Any) -> TokenLimit | None:
    check_token_limit(tokens, tokenizer)
    return None if tokens is None else TokenLimit(int(tokens), tokenizer)


def tokenizer_named(name: str) -> Tokenizer:
    is_encoding = re.fullmatch(r"[a-z]+\d+k_[a-z]+", name) and not Path(name).exists()
    try:
        return load_tokenizer(name, "openai" if is_encoding or tiktoken_knows(name) else "hf")
    except UsageError as error:
        message = str(error).replace("--tokenizer_path", "--tokenizer")
        raise UsageError(message.replace("add --trust_remote_code", "load it yourself and use the library")) from error
