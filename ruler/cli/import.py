from typing import Any

import click

from ruler.cli import flags
from ruler.cli.output import finish
from ruler.cli.progress import ConsoleProgress

_FILES = click.Argument(["files"], nargs=-1, required=True, metavar="FILE...")
_SETTINGS = (
    *("result_dir", "tokenizer_path", "price", "max_cost", "allow_failures", "allow_truncation", "same_endpoint"),
    *("judge_url", "judge_model", "judge_key_env", "judge_price"),
)


@flags.command_with([_FILES, *flags.setting_flags(only=_SETTINGS)])
def command(**values: Any) -> None:
    """Record the results of the requests that `ruler export` wrote, and report."""
    from ruler import api

    with ConsoleProgress() as progress:
        ending = api.import_results(values["files"], flags.given_settings(values), progress)
    finish(ending)
