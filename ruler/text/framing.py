"""Puts a question into the form that is sent, and counts it as the server will."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, cycle
from typing import Any

from ruler.core.errors import UsageError
from ruler.core.long_text import LongText
from ruler.core.messages import ChatMessage, Message, Prompt, Tool, ToolCall, function_tool
from ruler.text.reasoning import Markers, ReasoningFormat, declared_markers, reasoning_format
from ruler.text.tokenizers import Tokenizer

# Kept free in chat mode when the template is unknown. Llama 3.2's takes 35 tokens, and SmolLM2's 30.
TEMPLATE_MARGIN = 40
_UNSEEN_PER_TURN = 3  # what an unknown template takes for a turn of a conversation, beyond its label in a transcript
_UNSEEN_PER_CALL = 10  # the same for a tool call with its result
_FURTHER_TURNS = 12  # tokens for the turns of a worked example and a prefill

_PROBE_TOOL = function_tool("probe", "DESCRIPTION", text="Any.")

Exchange = tuple[str, str]  # a worked example's question and answer


@dataclass(frozen=True)
class Framing:
    tokenizer: Tokenizer
    chat: bool = True
    answer_prefix: str = "user"
    render_template: bool = False
    template: str | None = None  # in place of the tokenizer's own
    template_options: Mapping[str, Any] = field(default_factory=dict)  # such as enable_thinking
    measured_overhead: int | None = None  # what the server was seen to add to a message

    def __post_init__(self) -> None:
        if not self.render_template:
            return
        if not (self.tokenizer.has_template or (self.template and self.tokenizer.renders_templates)):
            raise UsageError(
                "The tokenizer has no chat template. Use a Hugging Face tokenizer that has one, "
                "or one with --chat_template_file, or drop --chat_template."
            )
        if self._render([_user("\x07 probe")]).count("\x07 probe") != 1:
            raise UsageError("The chat template must print the user's message once. Check --chat_template_file.")

    @property
    def reserved_tokens(self) -> int:
        if self.measured_overhead is not None:
            return self.measured_overhead + _FURTHER_TURNS * (self.answer_prefix == "assistant")
        return TEMPLATE_MARGIN if self.chat and not self.tokenizer.has_template else 0

    def prefix_sent(self, prefix: str) -> str:
        return "" if self.answer_prefix == "none" else prefix

    def prompt(
        self,
        question: LongText,
        prefix: str,
        example: Exchange | None = None,
        history: Sequence[Message] = (),
        tools: Sequence[Tool] = (),
    ) -> Prompt:
        """`history` holds the turns that come before the question. With no question, the last of them is answered."""
        prefix = self.prefix_sent(prefix)
        turns = list(history)
        plain = _with_example(question, example)
        asked = [Message("user", plain)] if len(question) or not history else []
        if asked and self.answer_prefix == "assistant":
            turns += [_user(example[0]), _assistant(example[1])] if example else []
            turns.append(Message("user", question))
        elif asked and (self.chat or self.render_template):
            turns.append(Message("user", plain + prefix))
        if history or tools:
            plain = _transcript([*history, *asked], tools) + "Assistant:"
        if self.chat:
            prefill = [_assistant(prefix)] if self.answer_prefix == "assistant" and prefix else []
            return Prompt(plain, prefix, turns + prefill, bool(history or tools), tools=tools)
        if prefix and self.continues_turn:
            rendered = self.tokenizer.without_start_token(self._render([*turns, _assistant(prefix)], tools=tools))
            kept = next((form for form in (prefix, prefix.strip()) if rendered.endswith(form)), "")
            return Prompt(LongText(rendered.removesuffix(kept)), kept)
        if self.render_template:
            rendered = self.tokenizer.without_start_token(self._render(turns, tools=tools))
            return Prompt(LongText(rendered), prefix if self.answer_prefix == "assistant" else "")
        return Prompt(plain, prefix)

    def count(self, prompt: Prompt, count_text: Callable[[str], int]) -> int:
        if not self.chat:
            return count_text(str(prompt.text)) + self.tokenizer.start_tokens
        if self.tokenizer.has_template:
            return count_text(self._render(prompt.turns, tools=prompt.tools))
        if not prompt.is_conversation:
            return count_text(str(prompt.text))
        calls = sum(len(turn.tool_calls) for turn in prompt.turns)
        return count_text(str(prompt.text)) + _UNSEEN_PER_TURN * (len(prompt.turns) - 1) + _UNSEEN_PER_CALL * calls

    def turn_tokens(self, turns: Sequence[Message], count_text: Callable[[str], int]) -> int:
        """What turns that start with the assistant's, and end with another's, add in the middle of a conversation."""

        if self._is_templated and not self._prints_tools:
            raise UsageError(
                "The chat template leaves out tools, calls or their results, so the model would not see them. Use a "
                "model that takes tools. If its server has another template, give --tokenizer_path a copy with that."
            )
        return self.count(self._conversation_with(turns), count_text) - self._tokens_without_turns

    def _conversation_with(self, middle: Sequence[Message]) -> Prompt:
        """It has a tool, as a template may print calls only then."""
        return self.prompt(LongText("a"), "", None, [_user("a"), *middle, _assistant("a")], [_PROBE_TOOL])

    @cached_property
    def _tokens_without_turns(self) -> int:
        return self.count(self._conversation_with([]), self.tokenizer.count)

    @cached_property
    def _prints_tools(self) -> bool:
        call = ToolCall("a1b2c3d4e", "probe", '{"text": "ARGUMENT"}')
        turns = [_user("a"), Message("assistant", LongText(""), (call,))]
        turns += [Message("tool", LongText("RESULT"), (), call.id), _assistant("a"), _user("a")]
        rendered = self._render(turns, tools=[_PROBE_TOOL])
        return all(part in rendered for part in ("DESCRIPTION", "ARGUMENT", "RESULT"))

    def middle_tokens(self, history: Sequence[tuple[str, str]], count_text: Callable[[str], int]) -> int | None:
        """What all but the first and last two turns of a long conversation add, without rendering them.

        None unless the user and the assistant take turns, and the template puts the same texts between those.
        """
        roles, texts = zip(*history, strict=True)
        if not self._separators or roles != ("user", "assistant") * (len(roles) // 2):
            return None
        joined = "".join(chain.from_iterable(zip(texts[1:-2], cycle(self._separators))))
        return count_text(joined + texts[-2]) - count_text(texts[1] + self._separators[0] + texts[-2])

    @cached_property
    def _separators(self) -> list[str] | None:
        """What stands before a user's turn, and before the assistant's."""
        if not self._is_templated:
            return None
        turns = [turn("\x07 probe") for turn in (_user, _assistant) * 4]
        between = self._render(turns[:-1]).split("\x07 probe")[2:-2]
        return between[:2] if len(between) == 4 and between[:2] == between[2:] else None

    @cached_property
    def declared_markers(self) -> list[Markers]:
        def render(messages: list[ChatMessage]) -> str | None:
            try:
                return self.tokenizer.render(messages, self.template, close=True, **self.template_options)
            except UsageError:
                return None  # a template need not take a turn that has reasoning

        return declared_markers(self.tokenizer.response_template, render if self._is_templated else lambda _: None)

    @cached_property
    def continues_turn(self) -> bool:
        """Whether the prefix must be rendered as part of a turn, because it cannot follow the opening of a new one.

        That opening may start the reasoning, or lack the answer's header. A difference in spaces, or in a block of
        reasoning that is empty, does not count.
        """
        if not (self.render_template and self.answer_prefix == "assistant"):
            return False
        openings = self._opening, self._continued_opening
        if self._reasoning.is_open_after(openings[1]):
            raise UsageError(
                "The chat template opens the reasoning even in a reply that it continues, so the answer prefix would "
                "land inside the reasoning. Use --answer_prefix none."
            )
        new, continued = ("".join(self._reasoning.without_empty_blocks(text).split()) for text in openings)
        return new != continued

    def opens_reasoning(self) -> bool:
        """Whether the template opens a reasoning block, which the reply then continues."""
        return self._is_templated and self.answer_prefix != "assistant" and self._reasoning.is_open_after(self._opening)

    def thinking_off_tokens(self) -> int:
        """How many more tokens a server counts if it renders the template with thinking off."""
        off = replace(self, template_options={**self.template_options, "enable_thinking": False, "thinking": False})
        return self.tokenizer.count(off._opening) - self.tokenizer.count(self._opening) if self.opens_reasoning() else 0

    def closed_turn_tokens(self) -> int | None:
        """How many more tokens a server counts when it closes a prefilled turn and starts a new one."""
        if not (self.chat and self.tokenizer.has_template):
            return None
        turns = [_user("a"), _assistant("b")]
        closed, left_open = self._render(turns, close=True), self._render(turns)
        return self.tokenizer.count(closed) - self.tokenizer.count(left_open)

    @property
    def _is_templated(self) -> bool:
        return self.render_template or (self.chat and self.tokenizer.has_template)

    @property
    def _reasoning(self) -> ReasoningFormat:
        return reasoning_format(*self.declared_markers)

    @cached_property
    def _opening(self) -> str:
        """A short prompt up to where a new reply starts."""
        return self._render([_user("a")])

    @cached_property
    def _continued_opening(self) -> str:
        """The same for a reply that is continued."""
        try:
            return self._render([_user("a"), _assistant("\x07 probe")]).removesuffix("\x07 probe")
        except UsageError:
            return self._opening  # the template prints no turn of the assistant

    def _render(self, turns: Sequence[Message], close: bool = False, tools: Sequence[Tool] = ()) -> str:
        options = {**self.template_options, "tools": list(tools)} if tools else self.template_options
        return self.tokenizer.render([turn.as_chat(is_parsed=True) for turn in turns], self.template, close, **options)


def context_before(start: LongText, example: Exchange | None, history: Sequence[Message]) -> LongText:
    """All that comes before a question, as plain text. `start` is what the last message has of it."""
    return LongText(*_transcript(history).parts, *_with_example(start, example).parts)


def _with_example(question: LongText, example: Exchange | None) -> LongText:
    return LongText(*example, "\n", *question.parts) if example else question


def _transcript(turns: Sequence[Message], tools: Sequence[Tool] = ()) -> LongText:
    """A conversation as plain text, for a route with no chat template."""
    labels = {role: f"{role.capitalize()}: " for role in {turn.role for turn in turns}}
    parts = [f"Tools: {json.dumps(list(tools))}\n\n"] if tools else []
    for turn in turns:
        calls = [f"\n{call.name}({call.arguments})" for call in turn.tool_calls]
        parts += [labels[turn.role], *turn.content.parts, *calls, "\n\n"]
    return LongText(*parts)


def _user(content: str) -> Message:
    return Message("user", LongText(content))


def _assistant(content: str) -> Message:
    return Message("assistant", LongText(content))
