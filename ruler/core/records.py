"""The records that pass from step to step: a sample, the completion for it, the reply and its score."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any, NamedTuple

from annotated_types import Interval

from ruler.core.messages import Prompt, ToolCall

# The bounds are checked when a record is read from a file.
Count = Annotated[int, Interval(ge=0, le=10**13)]
Share = Annotated[float, Interval(ge=0, le=1)]
Money = Annotated[float, Interval(ge=0, le=10**9)]  # dollars
Seconds = Annotated[float, Interval(ge=0, le=10**11)]

RULES, RULES_ALONE = "the rules", "the rules, which were not sure"  # as graders
_FAR_LOWER = 0.8  # a server's count of a prompt, as a share of ours
_UNGUESSABLE = 5  # characters


class Item(NamedTuple):
    """One request of a task. Most samples have one question, and some ask several about one context."""

    sample: int
    question: int = 0

    def __str__(self) -> str:
        return f"{self.sample}.{self.question}" if self.question else str(self.sample)


PROBE = -1  # in place of a sample's index


class SampleKey(NamedTuple):
    """Names one request among all those of a model's folder."""

    length: int
    task: str
    sample: int
    question: int = 0

    @property
    def item(self) -> Item:
        return Item(self.sample, self.question)


@dataclass(frozen=True)
class Sample:
    """One prompt at one length, with what is right. It is plain data."""

    index: int
    prompt: Prompt
    references: Sequence[str]  # empty when the right answer is nothing
    length: int  # the prompt's tokens plus the task's answer tokens
    prompt_tokens: int | None = None  # by our count; None for a prompt that another harness made
    depths: Sequence[float] = ()
    query: str = ""  # the key or the question, for reports
    metadata: Mapping[str, Any] = field(default_factory=dict)  # JSON, for the task's scorer
    question: int = 0

    @property
    def item(self) -> Item:
        return Item(self.index, self.question)


@dataclass(frozen=True)
class Completion:
    """What a backend got for a request. Token counts are the server's, and None where it gave none."""

    raw: str = ""
    reasoning: str = ""
    finish_reason: str | None = None
    filtered: bool = False  # a content filter refused the prompt
    is_abandoned: bool = False  # the server stopped the model at a deadline of its own. That is billed, and no answer
    input_tokens: int | None = None  # with those read from a cache or written to one
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None  # with those of the reasoning
    reasoning_tokens: int | None = None
    seconds: float | None = None
    first_token_seconds: float | None = None  # when the reply was streamed
    received: float | None = None  # Unix time
    served_by: str | None = None  # the model's name, as the server gave it
    in_batch: bool = False  # and so at a lower price
    tool_calls: Sequence[ToolCall] = ()
    service_tier: str | None = None
    cost: float | None = None  # in dollars, where the server says what it bills

    @property
    def may_be_billed(self) -> bool:
        return bool(self.input_tokens) or not (self.is_ungenerated or self.filtered)

    @property
    def is_ungenerated(self) -> bool:
        """Whether the server's own account says that the model wrote nothing."""
        if self.filtered or self.is_abandoned:
            return False
        blank = not (self.raw.strip() or self.reasoning or self.tool_calls)
        return self.output_tokens == 0 or (blank and self.output_tokens is None and self.finish_reason is None)


@dataclass(frozen=True)
class Expense:
    """A request that may have been billed, and gave no row in the reply log: a probe, a grade, or a lost reply."""

    task: str
    index: int
    received: Seconds
    prompt_tokens: Count
    input_tokens: Count | None = None
    cached_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    output_tokens: Count | None = None
    is_lost: bool = False  # the counts are then the most that it can have taken
    for_search: bool = False
    question: Count = 0
    in_batch: bool = False
    reply_limit: Count | None = None
    service_tier: str | None = None
    cost: Money | None = None
    for_judge: bool = False  # its `cost` is then always there, as the judge has a price of its own

    def with_completion(self, completion: Completion) -> "Expense":
        return replace(self, **{name: value for name, value in vars(completion).items() if hasattr(self, name)})

    @property
    def item(self) -> Item:
        return Item(self.index, self.question)


@dataclass(frozen=True)
class Score:
    """What a stored reply is worth. It is stored after the reply, and a later score takes its place."""

    task: str
    index: Count
    question: Count
    received: Seconds | None  # that of the reply
    answer: str | None  # None if it is the reply's whole text
    score: Share
    distractors: list[Any] | None = None
    truncated: bool = False
    undercounted: bool = False
    grader: str | None = None  # RULES, RULES_ALONE or a judge's name, where the task has more than one
    reason: str | None = None
    unscored: bool = False  # the judge is yet to grade it, and the score is only the rules' guess

    @property
    def item(self) -> Item:
        return Item(self.index, self.question)


@dataclass(frozen=True)
class Reply:
    """A reply with its latest score: all that scoring and reports need, and no prompt."""

    task: str
    index: Count
    answer: str
    references: list[str]
    score: Share
    prompt_sha256: str
    length: Count | None = None
    prompt_tokens: Count | None = None
    query: str = ""
    depths: list[Annotated[float, Interval(ge=-1e9, le=1e9)]] = field(default_factory=list)
    distractors: list[Any] | None = None  # those that the answer names; None when unknown
    raw: str | None = None  # None when it equals the answer
    reasoning: str = ""
    finish_reason: str | None = None
    refused: bool = False  # by a content filter
    truncated: bool = False
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    seconds: Seconds | None = None
    received: Seconds | None = None  # Unix time
    for_search: bool = False
    metadata: dict[str, Any] = field(default_factory=dict)
    cached_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    reasoning_tokens: Count | None = None
    echoed: Count = 0  # how much of `raw` repeats the prompt or the prefill
    served_by: str | None = None
    undercounted: bool = False  # `input_tokens` leaves out a part that the model is shown to have read
    redone: str | None = None  # "all" or "empty", if --redo asked for it
    distractors_in_raw: list[Any] | None = None  # for when the answer is found anew
    first_token_seconds: Seconds | None = None
    empty_tries: Count = 0  # how often this sample first came back with nothing generated
    question: Count = 0
    unscored: bool = False  # it has no score yet, and so does not count
    in_batch: bool = False
    tool_calls: list[dict[str, str]] = field(default_factory=list)  # each with its id, name and arguments
    reply_limit: Count | None = None
    service_tier: str | None = None
    cost: Money | None = None  # as the server reported it
    grader: str | None = None
    reason: str | None = None

    @classmethod
    def awaited(cls, task: str, sample: Sample, reply_limit: int) -> "Reply":
        """All that is known of a reply when its request is sent."""
        return cls(
            task=task,
            index=sample.index,
            question=sample.question,
            answer="",
            references=list(sample.references),
            score=0.0,
            unscored=True,
            prompt_sha256=sample.prompt.sha256,
            length=sample.length,
            prompt_tokens=sample.prompt_tokens,
            query=sample.query,
            depths=list(sample.depths),
            metadata=dict(sample.metadata),
            reply_limit=reply_limit,
        )

    def with_completion(self, completion: Completion) -> "Reply":
        same = {name: value for name, value in vars(completion).items() if name != "raw" and hasattr(self, name)}
        same["tool_calls"] = list(map(asdict, completion.tool_calls))
        return replace(self, answer=completion.raw, refused=completion.filtered, **same)

    @property
    def item(self) -> Item:
        return Item(self.index, self.question)

    @property
    def is_lost(self) -> bool:
        return False

    @property
    def for_judge(self) -> bool:
        return False

    @property
    def awaits_judge(self) -> bool:
        return self.unscored and self.grader is not None

    @property
    def is_judged(self) -> bool:
        return not self.unscored and self.grader not in (None, RULES, RULES_ALONE)

    @property
    def text(self) -> str:
        """All that the model wrote, but for a separate field of reasoning."""
        return self.answer if self.raw is None else self.raw

    @property
    def distractors_in_text(self) -> list[Any] | None:
        return self.distractors if self.raw is None else self.distractors_in_raw

    def as_score(self) -> Score:
        answer = None if self.raw is None else self.answer
        rest = self.truncated, self.undercounted, self.grader, self.reason, self.awaits_judge
        return Score(self.task, self.index, self.question, self.received, answer, self.score, self.distractors, *rest)

    def with_score(self, score: Score) -> "Reply":
        is_whole = score.answer is None
        return replace(
            self,
            answer=self.text if score.answer is None else score.answer,
            raw=None if is_whole else self.text,
            score=score.score,
            distractors=score.distractors,
            distractors_in_raw=None if is_whole else self.distractors_in_text,
            truncated=score.truncated,
            undercounted=score.undercounted,
            grader=score.grader,
            reason=score.reason,
            unscored=score.unscored,
        )

    @property
    def cut_off(self) -> bool:
        return self.finish_reason == "length"

    @property
    def is_surely_right(self) -> bool:
        """Right, and not by the luck that finds "no" in any text."""
        return self.score == 1 and len("".join(self.references)) >= _UNGUESSABLE and bool(self.answer.strip())

    @property
    def holds_the_answer(self) -> bool:
        """The same as far as it shows with no scorer."""
        text = self.text.lower()
        return len("".join(self.references)) >= _UNGUESSABLE and all(each.lower() in text for each in self.references)

    @property
    def looks_truncated(self) -> bool:
        ours, theirs = self.prompt_tokens, self.input_tokens
        return self.truncated or bool(ours and theirs and theirs < _FAR_LOWER * ours and not self.undercounted)
