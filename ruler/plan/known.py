"""What is known of the model beyond the settings."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ruler.plan.prices import Price
from ruler.text.tokenizers import Tokenizer

GENEROUS_REPLY_LIMIT = 16_384


@dataclass
class Known:
    claimed: int | None = None
    window: int | None = None  # as the server or the price library gives it
    price: Price | None = None
    tokenizer: Tokenizer | None = None  # that of a loaded model
    reply_limit: Callable[[str], int] = lambda suite: GENEROUS_REPLY_LIMIT  # for a model that reasons
    has_cache: bool = True  # unless its route is known to have none
    found: dict[str, str] = field(default_factory=dict)  # in words: what no flag gave, and how it was found
