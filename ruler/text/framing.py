"""Puts a question into the form that is sent, and counts it as the server will."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ruler.core.errors import UsageError
from ruler.core.long_text import LongText
from ruler.core.records import Prompt, Turn
from ruler.text.tokenizers import Tokenizer

# Kept free in chat mode when the template is unknown. Llama 3.2's takes 35 tokens, and SmolLM2's 30.
TEMPLATE_MARGIN = 40

Exchange = tuple[str, str]  # a worked example's question and answer


@dataclass(frozen=True)
class Framing:
    tokenizer: Tokenizer
    chat: bool = True
    answer_prefix: str = "user"
    render_template: bool = False
    template: str | None = None  # in place of the tokenizer's own
    template_options: Mapping[str, Any] = field(default_factory=dict)  # such as enable_thinking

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
        return TEMPLATE_MARGIN if self.chat and not self.tokenizer.has_template else 0

    def prefix_sent(self, prefix: str) -> str:
        return "" if self.answer_prefix == "none" else prefix

    def prompt(
        self, question: LongText, prefix: str, example: Exchange | None = None, history: Sequence[Turn] = ()
    ) -> Prompt:
        """`history` holds the turns of a conversation that come before the question."""
        prefix = self.prefix_sent(prefix)
        turns = list(history)
        plain = LongText(*example, "\n", *question.parts) if example else question
        if self.answer_prefix == "assistant":
            turns += [_user(example[0]), _assistant(example[1])] if example else []
            turns.append(Turn("user", question))
        elif self.chat or self.render_template:
            turns.append(Turn("user", plain + prefix))

        if history:
            plain = _transcript([*history, Turn("user", plain)])
        if self.chat:
            prefill = [_assistant(prefix)] if self.answer_prefix == "assistant" and prefix else []
            return Prompt(plain, prefix, turns + prefill, bool(history))
        if self.render_template:
            rendered = self.tokenizer.without_start_token(self._render(turns))
            return Prompt(LongText(rendered), prefix if self.answer_prefix == "assistant" else "")
        return Prompt(plain, prefix)

    def count(self, prompt: Prompt, count_text: Callable[[str], int]) -> int:
        if not self.chat:
            return count_text(str(prompt.text)) + self.tokenizer.start_tokens
        return count_text(self._render(prompt.turns) if self.tokenizer.has_template else str(prompt.text))

    def starts_thinking(self) -> bool:
        """Whether the template opens a reasoning block, which the reply then continues."""
        templated = self.render_template or (self.chat and self.tokenizer.has_template)
        if not templated or self.answer_prefix == "assistant":
            return False
        return self._render([_user("a")]).rstrip().endswith("<think>")

    def closed_turn_tokens(self) -> int | None:
        """How many more tokens a server counts when it closes a prefilled turn and starts a new one."""
        if not (self.chat and self.tokenizer.has_template):
            return None
        turns = [_user("a"), _assistant("b")]
        closed, left_open = self._render(turns, close=True), self._render(turns)
        return self.tokenizer.count(closed) - self.tokenizer.count(left_open)

    def _render(self, turns: Sequence[Turn], close: bool = False) -> str:
        return self.tokenizer.render([turn.message for turn in turns], self.template, close, **self.template_options)


def _transcript(turns: Sequence[Turn]) -> LongText:
    """A conversation as plain text, for a completions route with no chat template."""
    parts = [part for turn in turns for part in (f"{turn.role.capitalize()}: ", *turn.content.parts, "\n\n")]
    return LongText(*parts, "Assistant:")


def _user(content: str) -> Turn:
    return Turn("user", LongText(content))


def _assistant(content: str) -> Turn:
    return Turn("assistant", LongText(content))
