"""The one estimator. Dry runs, caps and advice all price their requests with `estimate`."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from typing import NamedTuple

from ruler.core.records import Expense, Reply
from ruler.cost.prices import Price

_GROWTH = 1.2  # replies at the next length may be longer than those so far
_USUAL_REASONING = 1000  # tokens
_QUESTION_TOKENS = 120  # at most, in a prompt whose context is shared


def usual_reply(answer_tokens: int, reasons: bool) -> int:
    """The tokens to expect of a reply until some have come. A task allows several times what a right answer takes."""
    return answer_tokens // 4 + (_USUAL_REASONING if reasons else 0)


@dataclass(frozen=True)
class Load:
    """Some requests of one size."""

    requests: int
    input_tokens: int  # the most in one
    reply_limit: int
    task: str | None = None  # None for a probe, which is always sent live
    usual_reply: int = 0  # the tokens to expect of a reply until some have come
    questions: int = 1  # about each context
    cost: float | None = None  # of one, in dollars, where they go to the judge

    @property
    def repeats(self) -> int:
        """The requests that ask a further question about a context."""
        return self.requests - math.ceil(self.requests / self.questions)


class Size(NamedTuple):
    """The most that a request which has given no reply can take."""

    input_tokens: int
    reply_limit: int
    cost: float | None = None

    @classmethod
    def of(cls, lost: Reply | Expense) -> "Size":
        return cls(lost.input_tokens or 0, lost.output_tokens or 0, lost.cost if lost.for_judge else None)

    def load(self, requests: int, task: str | None = None) -> Load:
        return Load(requests, self.input_tokens, self.reply_limit, task, cost=self.cost)


@dataclass(frozen=True)
class Tariff:
    price: Price | None
    writes_cache: bool = False  # which may cost extra
    share: float = 1.0  # of the price; less in a batch
    has_cache: bool = True
    markup: float = 1.0  # the factor of the service tier that is asked for


@dataclass(frozen=True)
class Outlook:
    """What the replies so far lead one to expect. The default expects the most that the request itself allows."""

    overcount: float = 1.0  # the server's tokens for one of ours
    overrun: int = 0  # output tokens that are billed beyond the reply limit
    markup: float = 1.0  # what is billed for a dollar of the list price
    mean_replies: Mapping[str, float] | None = None  # in tokens, by task. None stands for the longest reply
    cached: float = 0.0  # the share of a repeated context's input that a cache serves

    def reply_tokens(self, load: Load) -> float:
        longest, means = load.reply_limit + self.overrun, self.mean_replies
        if means is None or load.task is None:
            return longest
        if load.task in means:
            return min(longest, _GROWTH * means[load.task])
        return min(longest, max(load.usual_reply, self.overrun, sum(means.values()) / max(1, len(means))))


@dataclass
class Estimate:
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    money: float = 0.0
    cached_tokens: int = 0  # of the input

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Estimate") -> "Estimate":
        return Estimate(*map(sum, zip(astuple(self), astuple(other), strict=True)))


def estimate(loads: Iterable[Load], tariff: Tariff, outlook: Outlook) -> Estimate:
    total, price = Estimate(), tariff.price
    for load in loads:
        if load.cost is not None:
            total += Estimate(
                load.requests,
                load.requests * load.input_tokens,
                load.requests * load.reply_limit,
                load.requests * load.cost,
            )
            continue
        read, written = load.input_tokens * outlook.overcount, outlook.reply_tokens(load)
        shared = 1 - _QUESTION_TOKENS / max(_QUESTION_TOKENS, load.input_tokens)
        cached = min(outlook.cached, shared) if tariff.has_cache else 0
        total.requests += load.requests
        total.input_tokens += math.ceil(load.requests * read)
        total.output_tokens += math.ceil(load.requests * written)
        total.cached_tokens += int(load.repeats * read * cached)
        if price:
            first = price.most(read, written, tariff.writes_cache)
            repeat = price.most(read, written, tariff.writes_cache, cached)
            listed = (load.requests - load.repeats) * first + load.repeats * repeat
            total.money += listed * outlook.markup * (tariff.share if load.task else 1)
    return total
