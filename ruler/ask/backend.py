"""What a backend is, and the ways in which a request can fail."""

import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import Enum

from ruler.core.errors import RulerError
from ruler.core.messages import Request
from ruler.core.records import Completion


class Fault(Exception):
    """One request got no answer. What makes the whole run pointless is a RulerError instead."""

    def __init__(self, message: str = "", billable: bool = False) -> None:
        """`billable` says that the model may have run."""
        super().__init__(message)
        self.billable = billable


class Rejected(Fault):
    """Sending the same request again would not help."""


class Refused(Rejected):
    """The server turned the request down, in words that we do not know."""


class Abandoned(Rejected):
    """The server stopped the model before it had answered, and would bill as much for another try."""


class TooLong(Fault):
    """This length, and so every longer one, is more than the server takes."""


class PastWindow(TooLong):
    """The reason is the model's context window, not an account's limit or a gateway's."""

    def __init__(self, message: str, window: int | None = None) -> None:
        super().__init__(message)
        self.window = window


class PastRateLimit(TooLong):
    """One prompt is more than the account's rate limit or plan allows, which says nothing of the model."""

    def __init__(self, message: str, fitting: int | None = None) -> None:
        """`fitting` is the most tokens, by our count, of a prompt and its reply limit."""
        super().__init__(message)
        self.fitting = fitting


class Unfillable(TooLong):
    """The tasks' material does not fill this length, which says nothing of the model."""

    def __init__(self, longest: int) -> None:
        super().__init__(f"the text at hand fills only {longest:,} tokens, and no other is added")
        self.longest = longest


class Cause(Enum):
    UNREACHABLE = "no connection"
    AWAY = "the server or its gateway says that it is down"
    THROTTLED = "a rate limit"
    CANCELLED = "a gateway gave up on the model"
    LATE = "no reply in time"
    BROKEN = "an error, or a reply that is cut or garbled"
    EMPTY = "a reply in which nothing was generated"


class Transient(Fault):
    """Worth another try. `wait` is the server's own advice."""

    def __init__(self, message: str, cause: Cause, wait: float | None = None, billable: bool = False) -> None:
        super().__init__(message, billable)
        self.cause, self.wait = cause, wait


class Ungenerated(Transient):
    """The model wrote nothing. That is a fault of the server, unless it is shown to be the model's own reply."""

    def __init__(self, completion: Completion) -> None:
        text = f"{completion.raw.strip()[:200]!r}" if completion.raw.strip() else "empty"
        count = "no count of tokens" if completion.output_tokens is None else "0 output tokens"
        super().__init__(f"the reply is {text}, with {count}", Cause.EMPTY, billable=bool(completion.input_tokens))
        self.completion = completion


class Stopped(Fault):
    """The run is stopping, so the request was not sent."""


class Unreachable(RulerError):
    """Nothing listens at the URL."""


def drop_locals(error: BaseException | None) -> None:
    """A failed request's frames hold its prompt, in cycles that only a late garbage collection would free."""
    while error:
        traceback.clear_frames(error.__traceback__)
        cause = error.__context__
        error.__traceback__ = None
        error = cause


class Backend(ABC):
    """Requests in, completions or faults out."""

    provider = "local"
    on_callers_thread = False  # whether `complete` must run on the thread that started the job
    tunes_threads = False  # whether `threads` is only the most

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.overloaded = threading.Event()  # set by a 429 or a time-out, even if a retry then succeeds
        self.stopping = threading.Event()
        self.interrupted = threading.Event()  # stands for Ctrl-C, which reaches only the main thread
        self.adaptations: list[str] = []
        self.window: int | None = None  # the context size, where it is known
        self.listed_model: str | None = None  # what the server says it has loaded

    @abstractmethod
    def complete(self, request: Request, pay_again: Callable[[], None] | None = None) -> Completion:
        """Raises a Fault or a RulerError. `pay_again` is called after a lost reply that may have been billed."""

    def counting_route(self) -> Callable[[str], int | None] | None:
        """A way to have a text counted for free, if there is one. It gives None for a text that is refused."""
        return None

    def adapted(self, message: str) -> None:
        """A parameter was changed, as the server refuses it."""
        self.adaptations.append(message)

    def close(self) -> None:  # noqa: B027
        """Release connections."""


class NoBackend(Backend):
    """For a job whose requests and replies travel in files."""

    def complete(self, request: Request, pay_again: Callable[[], None] | None = None) -> Completion:
        raise Rejected("there is no endpoint")
