"""Flags, in the groups that --help shows. Those that fill in `Settings` are made from its declarations."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click

from ruler.core.declaration import flag_name
from ruler.core.errors import UsageError
from ruler.core.files import well_formed
from ruler.core.settings import DECLARED, DEFAULTS, Settings


class Flag(click.Option):
    """A flag that is not given is None. `default` is only what --help says of that case."""

    def __init__(
        self, name: str, metavar: str | None, help: str, heading: str = "Options", default: object = None, **extra: Any
    ) -> None:
        self.heading, self.description, self.stated_default = heading, help, default
        kind = {"is_flag": True} if metavar is None else {"metavar": metavar}
        super().__init__([f"--{name}"], help=f"{help}  [default: {default}]" if default else help, **kind, **extra)


class Command(click.Command):
    """Shows its flags under the headings of their groups."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                groups.setdefault(getattr(parameter, "heading", "Options"), []).append(record)
        for title, records in groups.items():
            with formatter.section(title):
                formatter.write_dl(records)


def command_with(flags: Sequence[click.Parameter], **details: Any) -> Callable[[Callable[..., Any]], click.Command]:
    return click.command(cls=Command, params=list(flags), **details)


def setting_flags(without: Iterable[str] = (), only: Iterable[str] = DECLARED) -> list[click.Parameter]:
    flags: list[Flag] = []
    for name, declared in DECLARED.items():
        default = DEFAULTS[name]
        stated = f"{default:g}" if type(default) in (int, float) else default if isinstance(default, str) else None
        extra: dict[str, Any] = {"multiple": declared.repeatable, "envvar": declared.variable}
        extra |= {"nargs": declared.words} if declared.words > 1 else {}
        if name in only and name not in without:
            flags.append(
                Flag(flag_name(name, default), declared.metavar, declared.help, declared.heading, stated, **extra)
            )
    return [*sorted(flags, key=lambda flag: flag.heading not in ("Model", "Tasks"))]


def settings_from(values: dict[str, Any]) -> Settings:
    return Settings(**given_settings(values))


def given_settings(values: dict[str, Any]) -> dict[str, Any]:
    """The settings' flags among `values` that were typed."""
    given: dict[str, Any] = {}
    for name, default in DEFAULTS.items():
        value = values.get(flag_name(name, default))
        if any(
            isinstance(text, str) and well_formed(text) != text
            for text in (value if isinstance(value, tuple) else [value])
        ):
            raise UsageError(f"--{name} holds bytes that are not UTF-8. Type it again.")
        if value not in (None, False, ()):
            given[name] = not default if value is True else value
    for name in given.keys() & {"stop", "reasoning_markers"}:
        given[name] = [text.replace("\\n", "\n") for text in given[name]]
    return given


OF_BATCHES = ("batch", "resubmit", "cancel_batches")
SUITE = Flag(
    "suite",
    "NAME",
    "Show only this suite, and apply a gate to it. A gate is otherwise on the only suite there is, or else on ruler.",
    "Verdict",
)
CONFIG = Flag("config", "FILE", "Take the flags, or several models to compare, from a YAML file.", "Config file")
NEED = Flag("need", "LENGTH", "Say which models hold this length, the cheapest first.", "Comparison")
BASELINE = Flag("baseline", "NAME", "The model that changes are measured from.", "Comparison", "the first")
CLAIMED = Flag("claimed", "LENGTH", "The context length that the model claims, such as 128k.", "Verdict")
BAR = [
    Flag(
        "threshold",
        "SCORE",
        "A fixed bar: the average that a length must reach. `ruler tasks` gives each suite's own bar.",
        "Verdict",
        type=float,
    ),
    Flag(
        "keep",
        "PERCENT",
        "A relative bar: the share of its own baseline score, above chance, that the model must keep, such as 85.",
        "Verdict",
        type=float,
    ),
    Flag(
        "baseline_length",
        "LENGTH",
        "The baseline of a relative bar. By default it is 4096, or the nearest shorter length in the folder.",
        "Verdict",
    ),
]
