"""The few records that every layer shares."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ruler.long_text import LongText

Message = dict[str, str]

# The paper's 13 tasks, in the order of summary.csv.
OFFICIAL_TASKS = {
    "niah_single_1": "retrieval",
    "niah_single_2": "retrieval",
    "niah_single_3": "retrieval",
    "niah_multikey_1": "retrieval",
    "niah_multikey_2": "retrieval",
    "niah_multikey_3": "retrieval",
    "niah_multivalue": "retrieval",
    "niah_multiquery": "retrieval",
    "vt": "tracing",
    "cwe": "aggregation",
    "fwe": "aggregation",
    "qa_1": "qa",
    "qa_2": "qa",
}
SINGLE_NEEDLE_TASKS = ("niah_single_2", "niah_single_1", "niah_single_3")
OFFICIAL_SAMPLES = 500
PAPER_LENGTHS = (4096, 8192, 16384, 32768, 65536, 131072)
BAR = 85.6  # Llama-2-7B's score at 4K
_FAR_LOWER = 0.8  # a server's count of a prompt, as a share of ours


@dataclass(frozen=True)
class Task:
    """A family with its arguments."""

    name: str
    family: str
    args: Mapping[str, Any]
    category: str
    metric: str
    answer_tokens: int
    # Changes whenever the task's prompts would, so that replies to different prompts never mix.
    version: str
    max_samples: int | None = None  # a question set's size

    def samples_for(self, wanted: int) -> int:
        return min(wanted, self.max_samples or wanted)


class Turn(NamedTuple):
    role: str
    content: LongText

    @property
    def message(self) -> Message:
        return {"role": self.role, "content": str(self.content)}


@dataclass(frozen=True)
class Prompt:
    """What is sent: `input + answer_prefix` to a completions route, `turns` to a chat route."""

    input: LongText
    answer_prefix: str
    turns: Sequence[Turn] = ()

    @property
    def text(self) -> LongText:
        return self.input + self.answer_prefix

    @property
    def prefill(self) -> str:
        """The start of the reply that a chat server is asked to continue."""
        return str(self.turns[-1].content) if self.turns and self.turns[-1].role == "assistant" else ""

    @property
    def sha256(self) -> str:
        return self.text.sha256()


@dataclass(frozen=True)
class Sample:
    """One question at one length."""

    index: int
    prompt: Prompt
    references: Sequence[str]
    prompt_tokens: int
    length: int  # prompt_tokens plus the task's answer tokens
    depths: Sequence[float]
    distractors_in: Callable[[str], list[str]]
    query: str = ""  # the key or the question, for reports


@dataclass(frozen=True)
class Completion:
    """What a backend got for a prompt."""

    raw: str = ""
    reasoning: str = ""
    finish_reason: str | None = None
    refused: bool = False
    input_tokens: int | None = None
    output_tokens: int | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class Reply:
    """One row of the reply log: all that scoring and reports need, and no prompt."""

    task: str
    index: int
    answer: str
    references: list[str]
    score: float  # 0 to 1
    prompt_sha256: str
    length: int | None = None
    prompt_tokens: int | None = None
    query: str = ""
    depths: list[float] = field(default_factory=list)
    distractors: list[str] | None = None  # those that the answer names; None when unknown
    raw: str | None = None  # None when it equals the answer
    reasoning: str = ""
    finish_reason: str | None = None
    refused: bool = False
    truncated: bool = False
    input_tokens: int | None = None
    output_tokens: int | None = None
    seconds: float | None = None
    received: float | None = None  # Unix time
    for_search: bool = False

    @property
    def cut_off(self) -> bool:
        return self.finish_reason == "length"

    @property
    def looks_truncated(self) -> bool:
        ours, theirs = self.prompt_tokens, self.input_tokens
        return self.truncated or bool(ours and theirs and theirs < _FAR_LOWER * ours)


class Progress:
    """Receives a job's progress. This one ignores it; subclass it to show it."""

    def note(self, message: str) -> None:
        """Something the user should know."""

    def warn(self, message: str) -> None:
        """Something that may make a number wrong."""

    def plan(self, length: int, samples: int) -> None:
        """This many more samples are due at a length."""

    def advance(self, length: int) -> None:
        """One sample is done."""
