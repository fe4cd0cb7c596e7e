from typing import Any

import click

import ruler
from ruler.cli import flags
from ruler.cli.flags import Flag
from ruler.cli.progress import ConsoleProgress
from ruler.core.files import printable

_OUTPUT = Flag("output", "FILE", "Write one .parquet or .jsonl file instead, with kvpress's columns.", "Output")


@flags.command_with(
    [*flags.setting_flags(without=["save_prompts", *flags.OF_BATCHES]), _OUTPUT],
    ["tokenizer_path", *flags.WHAT, "result_dir", "output"],
)
def command(**values: Any) -> None:
    """Write the data files only. It takes the settings of a run, but needs no URL and no model."""
    with ConsoleProgress() as progress:
        path = ruler.generate(flags.settings_from(values), output=values["output"], progress=progress)
    click.echo(printable(f"The data is in {path}"))
