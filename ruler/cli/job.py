"""What the commands run and search share."""

from typing import Any

import click
from click.core import ParameterSource

from ruler.cli import flags
from ruler.cli.output import Output, finish
from ruler.cli.progress import ConsoleProgress
from ruler.core.config_file import OPTIONS

FLAGS = [flags.CLAIMED, *flags.BAR, flags.CONFIG, flags.BASELINE, *flags.LIMITS]


def start(values: dict[str, Any], searches: bool) -> None:
    from ruler import launch

    given = flags.given_settings(values) | {name: values[name] for name in OPTIONS if values.get(name) is not None}
    is_default = click.get_current_context().get_parameter_source("result_dir") is ParameterSource.ENVIRONMENT
    result_dir = given.pop("result_dir", None) if is_default else None
    output = Output.of(values["format"], values["output"]) if searches else None
    with ConsoleProgress() as progress:
        ending = launch.flags_job(values["config"], given, searches, progress, values["dry_run"], result_dir)
    finish(ending, output)
