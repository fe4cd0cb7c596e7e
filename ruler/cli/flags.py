"""Flags, in the groups that --help shows. Those that fill in `Settings` are made from its declarations."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import click

from ruler.core.declaration import flag_name
from ruler.core.errors import UsageError
from ruler.core.files import well_formed
from ruler.core.settings import DECLARED, DEFAULTS, Settings
from ruler.core.suggestions import nearest_setting

_IN_SHORT = {
    "url": "The endpoint. Its key is read from API_KEY.",
    "model": "The model's name, if the server has several.",
    "tokenizer_path": "The model's tokenizer, if it is not found.",
    "max_seq_length": "The lengths, such as 4k,32k or 4k-128k.",
    "claimed": "The length that the model claims, such as 128k.",
    "need": "Only ask whether this length holds, such as 16k.",
    "tasks": "Which tasks, such as smoke. See `ruler tasks`.",
    "suite": "Another suite than RULER, such as frontier.",
    "num_samples": "Samples per task.  [default: 500]",
    "documents": "Test on your own files, with --questions FILE.",
    "config": "Compare the models in a YAML file.",
    "time": "The longest that it may take.  [default: 5m]",
    "max_cost": "The most to spend.",
    "dry_run": "Print the cost, and send nothing.",
    "result_dir": "Where the results go.",
    "run_name": "A name that keeps this run apart from others.",
    "output": "Where to write the requests.",
}
WHERE = ("url", "model", "tokenizer_path")
WHAT = ("max_seq_length", "tasks", "suite", "num_samples", "documents")
HOW = ("config", "max_cost", "dry_run", "result_dir", "run_name")


class Flag(click.Option):
    """A flag that is not given is None. `default` is only what --help says of that case."""

    def __init__(
        self, name: str, metavar: str | None, help: str, heading: str = "Options", default: object = None, **extra: Any
    ) -> None:
        self.heading, self.description, self.stated_default = heading, help, default
        kind = {"is_flag": True} if metavar is None else {"metavar": metavar}
        super().__init__([f"--{name}"], help=f"{help}  [default: {default}]" if default else help, **kind, **extra)


class Command(click.Command):
    """--help shows the flags that most users need, and --help_all shows all of them under their headings."""

    common: Mapping[str, str] = {}  # with a short description. Where there are none, all are shown

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        flags = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        groups: dict[str, list[tuple[str, str]]] = {}
        for flag in flags:
            if record := flag.get_help_record(ctx):
                groups.setdefault(getattr(flag, "heading", "Options"), []).append(record)
        if self.common and not ctx.meta.get("shows_all"):
            usages = {flag.name: f"{flag.opts[0]} {flag.metavar or ''}".strip() for flag in flags}
            shown = {**self.common, "help_all": f"Show all {len(flags)} flags."}
            groups = {"Flags": [(usages[name], text) for name, text in shown.items()]}
        for title, records in groups.items():
            with formatter.section(title):
                formatter.write_dl(records)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            known = [each.opts[0].lstrip("-") for each in self.params if isinstance(each, click.Option)]
            nearest, listing = nearest_setting(error.option_name, known), "--help_all" if self.common else "--help"
            advice = f"Did you mean --{nearest}?" if nearest else f"`{ctx.command_path} {listing}` lists the flags."
            raise UsageError(f"There is no flag {error.option_name}. {advice}") from None


def _show_all(ctx: click.Context, parameter: click.Parameter, is_given: bool) -> None:
    if is_given:
        ctx.meta["shows_all"] = True
        click.echo(ctx.get_help())
        ctx.exit()


def command_with(
    flags: Sequence[click.Parameter], common: Sequence[str] = (), **details: Any
) -> Callable[[Callable[..., Any]], click.Command]:
    help_all = Flag("help_all", None, "Show every flag.", is_eager=True, expose_value=False, callback=_show_all)

    def make(function: Callable[..., Any]) -> click.Command:
        command = click.command(cls=Command, params=[*flags, help_all] if common else list(flags), **details)(function)
        command.common = {name: _IN_SHORT[name] for name in common}
        return command

    return make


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
LIMITS = [
    Flag(
        "max_drop",
        "POINTS",
        "A gate on a new build: exit 0 if a larger drop from the baseline is ruled out at every length, 3 if one is "
        "shown, 4 if the samples cannot tell.",
        "Comparison",
        type=float,
    ),
    Flag("max_task_drop", "POINTS", "The same gate for each task by itself.", "Comparison", type=float),
]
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
