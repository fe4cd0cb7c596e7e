"""Decides what follows from an error reply: a retry, a length that is given up, or the end of the run."""

import contextlib
import re
import time
from email.utils import parsedate_to_datetime

from ruler.ask.backend import Cause, Fault, PastRateLimit, PastWindow, Refused, Rejected, TooLong, Transient
from ruler.ask.http.endpoint import Endpoint
from ruler.ask.http.server_error import ServerError
from ruler.core.errors import RulerError
from ruler.core.messages import Request
from ruler.core.records import Completion

_AWAY = {502, 503, 529}
_GATEWAY_TIMEOUTS = {504, 524, 598, 599}
_USUAL_CHARACTERS = 4  # per token, where a rate limit goes by the size of a prompt
_FILTER_STATUSES = {400, 403, 422, 451}
_RETRIED = {408, 409, 424, 425}
_DURATION = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h)")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_TOOL_FIXES = {
    "no_tool_parser": "Start it with --enable-auto-tool-choice and the model's --tool-call-parser.",
    "no_jinja": "Start it with --jinja.",
    "tools_need_responses": "Add --mode responses.",
    "no_tools": "Choose a model or a vendor that does.",
}


class NotFound(RulerError):
    """The model or the route does not exist."""


def diagnose(error: ServerError, endpoint: Endpoint, request: Request | None = None) -> Fault | RulerError | Completion:
    """Some errors are the endpoint's answer: a content filter's refusal, and a reply that reached its limit."""
    status = error.status
    if status < 300:  # inside a 200 or a stream, the code may say what the status would have been
        code = str(error.field("code"))
        status = int(code) if re.fullmatch(r"[45]\d\d", code) else 500
    said = f"HTTP {error.status}: {endpoint.redact(error.message)[:400] or 'an empty reply'}"

    if request and request.tools and (fix := next((fix for kind, fix in _TOOL_FIXES.items() if error.find(kind)), "")):
        return RulerError(f"The server does not take tools ({said}). {fix}")
    if status == 402 and (error.find("credit_on_hold") or _advised_wait(error)):
        return Transient(said, Cause.THROTTLED, _advised_wait(error))
    if status == 402 or error.find("no_credit"):
        return RulerError(
            f"The account is out of credit or over its spending limit ({said}). Top it up, "
            f"or change {endpoint.key_variable or 'the key'}."
        )
    fitting = _size_within_rate_limit(error, endpoint, request) if request and status == 429 else None
    if fitting is not None or error.find("over_rate_limit"):
        return PastRateLimit(
            f"one prompt is over the account's rate limit, in tokens per minute or by plan ({said})", fitting
        )
    if status == 429 and error.find("daily_quota"):
        return RulerError(f"The daily quota is used up ({said}). Raise it, or go on tomorrow.")
    if status == 400 and error.find("cut_off"):
        return Completion(finish_reason="length")
    if status != 429 and error.find("too_long"):
        # Where a message can be read in two ways, the larger number is the prompt's.
        stated = (int(next(filter(None, match.groups())).replace(",", "")) for match in error.find_all("window"))
        return PastWindow(f"the server refuses the prompt as too long ({said})", min(stated, default=None))
    if status == 413 or error.find("body_too_large"):
        return TooLong(f"the request is larger than the server or its gateway accepts ({said})")
    if (status in _FILTER_STATUSES or (error.status < 300 and error.field("code") == "content_filter")) and error.find(
        "filtered"
    ):
        return Completion(finish_reason="content_filter", filtered=True)
    if status in (401, 403, 407) or (status == 400 and error.find("bad_key")):
        return RulerError(f"The server does not accept the key ({said}). {endpoint.key_advice}")
    if status in (404, 405, 410) or (status < 500 and status != 429 and error.find("unknown_model")):
        return NotFound(
            f"The model or the route is unknown or retired at {endpoint.shown} ({said}). Check --model and --url."
        )
    return _passing_or_not(error, status, said)


def _passing_or_not(error: ServerError, status: int, said: str) -> Fault:
    advice = error.headers.get("x-should-retry")
    is_late = status in _GATEWAY_TIMEOUTS or bool(
        status >= 500 and error.find("late") and not error.find("unconnected")
    )
    if status == 429:
        cause = Cause.THROTTLED
    elif status == 504 and not error.message:
        cause = Cause.CANCELLED
    elif is_late:
        cause = Cause.LATE
    elif status in _AWAY or error.find("outage"):
        cause = Cause.AWAY
    elif status >= 500 or status in _RETRIED or advice == "true":
        cause = Cause.BROKEN
    else:
        return Refused(said)
    # A gateway that gives up does not stop the model, nor its bill.
    billable, wait = error.status < 300 or is_late or status in (408, 520), _advised_wait(error)
    if advice == "false" and not (status == 429 and wait):  # NVCF says that of any wait over a minute
        return Rejected(said, billable)
    return Transient(said, cause, wait, billable)


def _size_within_rate_limit(error: ServerError, endpoint: Endpoint, request: Request) -> int | None:
    """For a request that is over the whole limit, so that no wait helps: the size that would pass, in our tokens."""
    stated = re.search(r"\bLimit:? (\d{1,12}), Requested:? (\d{1,12})", error.message)
    header = re.fullmatch(r"[1-9]\d{0,12}", error.headers.get("x-ratelimit-limit-tokens", "").strip())
    ours, per_token = request.prompt_tokens + request.max_tokens, endpoint.provider.characters_per_token
    if stated and error.find("over_rate_limit"):
        limit, theirs = int(stated[1]), float(stated[2])
    elif header:
        by_size = len(request.content.text) / (per_token or _USUAL_CHARACTERS) + request.max_tokens
        limit, theirs = int(header[0]), by_size if per_token else min(ours, by_size)
    else:
        return None
    return int(min(limit, ours * limit / theirs)) if theirs > limit else None


def _advised_wait(error: ServerError) -> float | None:
    headers = error.headers
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) * unit
    with contextlib.suppress(ValueError):  # not a date either, so there is no advice in it
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    details = error.field("details")
    durations = (
        [str(item.get("retryDelay")) for item in details if isinstance(item, dict)] if isinstance(details, list) else []
    )
    durations += [
        headers.get(f"x-ratelimit-reset-{kind}", "")
        for kind in ("requests", "tokens")
        if headers.get(f"x-ratelimit-remaining-{kind}") == "0"
    ]
    waits = [sum(float(amount) * _SECONDS[unit] for amount, unit in _DURATION.findall(text)) for text in durations]
    return max(waits, default=0) or None
