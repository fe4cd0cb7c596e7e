"""What a model is asked: messages, the prompt that they make, and the request for it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ruler.core.long_text import LongText

ChatMessage = dict[str, Any]  # in the shape of OpenAI's chat route
Tool = Mapping[str, Any]  # a function's definition, in that shape too


def function_tool(name: str, description: str, /, optional: Sequence[str] = (), **parameters: Any) -> Tool:
    """Each parameter is given by its schema, or by its description if it is a string."""
    schemas = {
        key: {"type": "string", "description": each} if isinstance(each, str) else each
        for key, each in parameters.items()
    }
    shape = {"type": "object", "properties": schemas, "required": [key for key in schemas if key not in optional]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": shape}}


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON as it was written, which a model's may not be

    @classmethod
    def of(cls, call: Mapping[str, Any]) -> "ToolCall":
        arguments = call["function"]["arguments"]
        return cls(
            call["id"], call["function"]["name"], arguments if isinstance(arguments, str) else json.dumps(arguments)
        )

    def as_chat(self, is_parsed: bool = False) -> dict[str, Any]:
        """A chat template takes the arguments parsed, and a server takes them as text."""
        arguments = json.loads(self.arguments) if is_parsed else self.arguments
        return {"id": self.id, "type": "function", "function": {"name": self.name, "arguments": arguments}}


@dataclass(frozen=True)
class Message:
    """Text, an assistant's tool calls with or without text, or a tool's result."""

    role: str
    content: LongText
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None  # of the call that it is the result of

    @classmethod
    def of(cls, message: Mapping[str, Any], content: LongText) -> "Message":
        calls = tuple(map(ToolCall.of, message.get("tool_calls") or ()))
        return cls(message["role"], content, calls, message.get("tool_call_id"))

    def tool_fields(self, is_parsed: bool = False) -> dict[str, Any]:
        fields = {
            "tool_calls": [call.as_chat(is_parsed) for call in self.tool_calls],
            "tool_call_id": self.tool_call_id,
        }
        return {name: value for name, value in fields.items() if value}

    def as_chat(self, is_parsed: bool = False) -> ChatMessage:
        return {"role": self.role, "content": str(self.content), **self.tool_fields(is_parsed)}


class Split(NamedTuple):
    """A prompt's parts, with no chat template. Joined, they are its plain text."""

    context: LongText
    question: str  # with the white space before the prefix
    answer_prefix: str


@dataclass(frozen=True)
class Prompt:
    """What is sent: `input + answer_prefix` to a completions route, `turns` to a chat route."""

    input: LongText
    answer_prefix: str
    turns: Sequence[Message] = ()
    is_conversation: bool = False  # whether the task has turns of its own, of which `input` is only a transcript
    # Where several prompts share a context: a name for it, and the question that follows it in the last user turn.
    context_id: str | None = None
    ending: str = ""
    tools: Sequence[Tool] = ()
    split: Split | None = None  # where it splits so

    @property
    def text(self) -> LongText:
        return self.input + self.answer_prefix

    @property
    def prefill(self) -> str:
        """The start of the reply that a chat server is asked to continue."""
        return str(self.turns[-1].content) if self.turns and self.turns[-1].role == "assistant" else ""

    def divided(self, content: LongText) -> tuple[LongText, LongText]:
        """The last user turn, as the shared context and the rest."""
        place = content.parts.index(self.ending)
        return LongText(*content.parts[:place]), LongText(*content.parts[place:])

    @property
    def sha256(self) -> str:
        if not self.is_conversation:
            return self.text.sha256()
        turns: list[object] = [(turn.role, turn.content.sha256(), *turn.tool_fields().values()) for turn in self.turns]
        return hashlib.sha256(repr([*turns, *map(json.dumps, self.tools)]).encode()).hexdigest()


@dataclass(frozen=True)
class Request:
    """What a model is asked. It holds nothing that gives the answer away."""

    content: Prompt = field(repr=False)
    max_tokens: int
    prompt_tokens: int
    mode: str  # chat or completion
    temperature: float
    top_p: float | None
    top_k: int | None
    stop: Sequence[str]
    seconds: float | None = field(default=None, repr=False)  # its deadline, in place of --timeout

    @property
    def prompt(self) -> str:
        """The whole prompt as one text."""
        return str(self.content.text)

    @property
    def messages(self) -> list[ChatMessage]:
        """The prompt as chat messages. If the last is the assistant's, the reply continues it."""
        return [turn.as_chat() for turn in self.content.turns or [Message("user", self.content.text)]]

    @property
    def tools(self) -> list[Tool]:
        return list(self.content.tools)

    @property
    def context(self) -> str | None:
        """All that comes before the question, with no chat template. None if the prompt does not split so."""
        return str(self.content.split.context) if self.content.split else None

    @property
    def question(self) -> str | None:
        return self.content.split.question if self.content.split else None

    @property
    def answer_prefix(self) -> str:
        return (self.content.split or self.content).answer_prefix
