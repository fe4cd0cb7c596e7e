"""Checks values and saved records against their declared types. pydantic does the work, and the messages are ours."""

from functools import cache
from typing import Any, Literal, TypeVar, get_args, get_origin

from ruler.core.errors import RulerError, UsageError, suggestion

T = TypeVar("T")
RESTORE = "Restore it from a copy, or start afresh with --run_name."

PLAIN_KINDS = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}


@cache
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def checked(name: str, value: Any, kind: Any, expected: str | None = None) -> Any:
    """The value as that type. "4" and 4.0 are taken for 4, and "false" for False, as editors and shells write them."""
    from pydantic import ValidationError

    options = get_args(kind) or (kind,)
    try:
        # YAML reads a bare `yes` as True, which pydantic would take for 1.
        if not isinstance(value, bool) or bool in options:
            return _adapter(kind).validate_python(value)
    except ValidationError:
        pass
    if get_origin(kind) is Literal:
        raise UsageError(f"{name} cannot be {value!r:.60}. {suggestion(value, map(str, options))}")
    if expected:  # these may hold a secret, so the value is not repeated
        raise UsageError(f"{name} takes {expected}.")
    raise UsageError(f"{name} must be {PLAIN_KINDS.get(options[0], 'text')}, not {value!r:.60}.")


def check_between(name: str, value: float | None, low: float, high: float) -> None:
    if value is not None and not low <= value <= high:
        raise UsageError(f"{name} must be from {low:,} to {high:,}, not {value:,}.")


def check_format(format: str) -> None:
    formats = ("table", "markdown", "json", "csv", "html", "junit")
    if format not in formats:
        raise UsageError(f"There is no format {format!r}. {suggestion(format, formats)}")


def as_record(shape: type[T], content: Any, where: object, fix: str = RESTORE) -> T:
    """A dataclass from parsed JSON. Fields that a later release added are ignored."""
    from pydantic import ValidationError

    kind: Any = shape
    try:
        record: T = _adapter(kind).validate_python(content)
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ").rstrip(".")
        raise damaged(where, f"{'.'.join(map(str, first['loc'])) or 'its content'}: {problem}", fix) from None
    return record


def damaged(where: object, problem: object, fix: str = RESTORE) -> RulerError:
    return RulerError(f"{where} is damaged ({problem}). {fix}")
