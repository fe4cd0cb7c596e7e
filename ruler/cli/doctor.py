from typing import Any

import click

from ruler.cli import flags
from ruler.cli.flags import Flag
from ruler.cli.output import OUTPUT_FILE, Output, print_ending
from ruler.cli.progress import ConsoleProgress
from ruler.core.errors import GateFailed, GateUndecided

_EXIT_CODES = {"sound": 0, "faulty": GateFailed.exit_code, "unknown": GateUndecided.exit_code}
_OWN = [
    Flag("time", "DURATION", "The longest that its checks may take, such as 90s or 20m.", "Doctor", "5m"),
    Flag("claimed", "LENGTH", "The window to check up to, if the server lists none or a longer one.", "Doctor"),
    Flag(
        "skip",
        "CHECKS",
        "Checks to leave out: stop, remainder, cache_answer, cache_speed, concurrency or leak.",
        "Doctor",
    ),
    Flag("dry_run", None, "Print what the checks should cost, and send nothing.", "Doctor"),
    Flag("format", "FORMAT", "table, markdown, json or junit.", "Output", "by --output's ending, else table"),
]
_SETTINGS = (
    *("url", "model", "mode", "provider", "api_key_env", "default_key", "header", "status_url", "extra_body", "stream"),
    *("tokenizer_path", "tokenizer_type", "trust_remote_code", "chat_template", "chat_template_file", "answer_prefix"),
    *("reasoning", "tokens_to_generate", "price", "max_cost", "budget", "result_dir", "random_seed"),
)


@flags.command_with(
    [*_OWN, OUTPUT_FILE, *flags.setting_flags(only=_SETTINGS)],
    [*flags.WHERE, "time", "claimed", "max_cost", "dry_run", "result_dir"],
)
def command(**values: Any) -> None:
    """Check whether a deployment is sound up to its served window.

    It exits with 0 if so, 3 if it is faulty, and 4 if the checks could not tell.
    """
    from ruler import DoctorReport, launch

    output = Output.of(values["format"], values["output"])
    DoctorReport._check_format(output.format)
    asked = values["time"], values["claimed"], values["skip"]
    with ConsoleProgress() as progress:
        ending = launch.doctor_job(flags.settings_from(values), *asked, progress, values["dry_run"])
    print_ending(ending, output)
    if isinstance(ending.report, DoctorReport):
        raise click.exceptions.Exit(_EXIT_CODES[ending.report.verdict])
