"""How a setting is declared. Its flag, its checks, its NeMo key and its place in a result folder follow from that."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from enum import Enum
from functools import cache
from typing import Any, Literal, get_type_hints

from ruler.core.checks import check_between, checked


class Effect(Enum):
    """What a setting changes. A result folder never mixes two values of one that changes prompts or replies."""

    PROMPTS = "prompts"
    REPLIES = "replies"
    PROCESS = "how the run goes"  # recorded in the folder, but free to change
    NOTHING = "nothing that is recorded"


@dataclass(frozen=True)
class Declaration:
    heading: str  # in --help
    metavar: str | None  # None for a switch
    help: str
    changes: Effect = Effect.NOTHING
    choices: Sequence[str] = ()
    between: tuple[float, float] | None = None
    expected: str | None = None  # what it takes, for an error, where the type's name would not say
    parse: Callable[[Any], Any] | None = None  # runs before the type is checked
    repeatable: bool = False
    words: int = 1  # how many follow the flag
    by_content: bool = False  # a file, which a folder knows by its hash, wherever it lies
    is_path: bool = False  # in a config file, it is relative to that file
    per_suite: bool = False  # a suite may have its own default, and its own value in a shared folder
    suite: str | None = None  # the only one that it applies to, and so implies. Its tasks record it as an argument
    variable: str | None = None  # an environment variable that the command line reads it from
    nemo: str | Literal[False] | None = None  # its key under config.params; None is extra.<name>, and False is none


def setting(default: Any, heading: str, metavar: str | None, help: str, secret: bool = False, **details: Any) -> Any:
    """A dataclass field with its `Declaration`. A value that may hold a secret stays out of `repr`."""
    metadata = {"declaration": Declaration(heading, metavar, help, **details)}
    if default == {}:
        return field(default_factory=dict, repr=not secret, metadata=metadata)
    return field(default=default, repr=not secret, metadata=metadata)


@cache
def declarations(shape: Any) -> dict[str, Declaration]:
    return {each.name: each.metadata["declaration"] for each in fields(shape) if each.metadata}


def checked_setting(shape: Any, name: str, value: Any, in_range: bool = True) -> Any:
    declared = declarations(shape)[name]
    value = declared.parse(value) if declared.parse else value
    if value is None and declared.metavar is None:
        return False  # a switch
    kind: Any = Literal[tuple(declared.choices)] if declared.choices else _types(shape)[name]
    value = checked(f"--{name}", value, kind, declared.expected)
    if declared.between and in_range and not isinstance(value, str):
        check_between(f"--{name}", value, *declared.between)
    return value


@cache
def _types(shape: Any) -> dict[str, Any]:
    return get_type_hints(shape)


def flag_name(name: str, default: Any) -> str:
    """A switch that is on by default has a flag that turns it off."""
    return f"no_{name}" if default is True else name


def flag_words(name: str, value: Any, default: Any) -> list[str]:
    """The command-line words that give a setting this value."""
    if value in (None, [], {}, default):
        return []
    flag = f"--{flag_name(name, default)}"
    if isinstance(value, bool):
        return [flag]
    if isinstance(value, list):
        return [word for item in value for word in (flag, str(item).replace("\n", "\\n"))]
    return [flag, json.dumps(value) if isinstance(value, dict) else str(value)]
