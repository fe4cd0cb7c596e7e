"""The backend for a Python function: `model(request)` returns the reply's text, or its chat message."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ruler.ask.backend import Backend
from ruler.core.errors import UsageError
from ruler.core.files import well_formed
from ruler.core.messages import Request, ToolCall
from ruler.core.records import Completion
from ruler.text.tool_calls import calls_in_reply

ModelFunction = Callable[[Request], Any]


class DetailedText(str):
    """A reply's text that also knows its token counts, and keeps them when a user's wrapper passes it on."""

    completion: Completion


class FunctionBackend(Backend):
    """What the function raises is neither retried nor scored: it stops the job and reaches the caller as it is."""

    def __init__(self, function: ModelFunction, threads: int = 1, window: int | None = None) -> None:
        super().__init__(threads)
        self._function, self.window = function, window
        # There the user's `with torch.autocast(...)` and the like apply, and Ctrl-C stops the model at once.
        self.on_callers_thread = threads == 1

    def complete(self, request: Request, pay_again: Callable[[], None] | None = None) -> Completion:
        started = time.perf_counter()
        completion = _as_completion(self._function(request))
        if request.tools and not completion.tool_calls:  # there is no server to parse them
            calls = calls_in_reply(completion.raw, completion.finish_reason == "length")
            completion = replace(completion, tool_calls=calls)
        return replace(completion, seconds=round(time.perf_counter() - started, 4))


def _as_completion(reply: Any) -> Completion:
    if isinstance(reply, DetailedText):
        return reply.completion
    if isinstance(reply, str):
        return Completion(well_formed(str(reply)), finish_reason="stop")
    message = reply.model_dump() if hasattr(reply, "model_dump") else reply  # as OpenAI's client gives it
    with contextlib.suppress(KeyError, TypeError, AttributeError):
        if isinstance(text := message.get("content") or "", str) and {"content", "tool_calls"} & message.keys():
            calls = [ToolCall.of({"id": "", **call}) for call in message.get("tool_calls") or ()]
            return Completion(well_formed(text), finish_reason="stop", tool_calls=calls)
    raise UsageError(
        f"The model function must return the reply as a str or as a chat message, but it returned {reply!r:.80}."
    )
