"""Writes what follows from the flags' declarations: docs/reference.md, and the list of keys in framework.yml."""

import re
import textwrap
from pathlib import Path

import click

from ruler.cli.program import COMMANDS, load_command
from ruler.nemo.config import RENAMED, flags_of
from ruler.suites.catalog import built_in_tasks

ROOT = Path(__file__).parent.parent.parent
_INTRODUCTION = """# Reference

`make docs` writes this page from the program. Without a command, `ruler` means `ruler run`, and hyphens work in place
of underscores. A flag is described once, under the first command that has it.
"""
_VARIABLES = """## Environment variables

| Variable | Meaning |
|---|---|
| `API_KEY`, `HF_TOKEN` | The endpoint's key, and the token for a gated tokenizer |
| `HTTPS_PROXY`, `HTTP_PROXY`, `NO_PROXY` | The proxy, and the hosts to reach without it |
| `REQUESTS_CA_BUNDLE` | The certificate file of your own certificate authority |
| `RULER_DATA_DIR`, `RULER_CACHE_DIR` | Where to keep the benchmark's data, and the caches |
| `RULER_RESULT_DIR` | The default for `--result_dir` |
| `RULER_PLAIN` | If set, progress is a plain line every 30 seconds |
"""


def _row(flag):
    default = getattr(flag, "stated_default", flag.default if flag.show_default else None)
    usage = " ".join(filter(None, [flag.opts[0], flag.metavar]))
    cells = f"`{usage}`", getattr(flag, "description", flag.help), "" if default is None else str(default)
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _table(header, rows):
    return "\n".join([f"| {' | '.join(header)} |", f"|{'---|' * len(header)}", *rows, ""])


def _commands():
    described = set()
    for name in COMMANDS:
        command, groups, repeated = load_command(name), {}, []
        arguments = [each.metavar or each.name.upper() for each in command.params if isinstance(each, click.Argument)]
        flags = [each for each in command.params if isinstance(each, click.Option) and each.expose_value]
        for flag in flags:
            if _row(flag) in described:
                repeated.append(f"`{flag.opts[0]}`")
            else:
                groups.setdefault(getattr(flag, "heading", "Options"), []).append(_row(flag))
        described.update(map(_row, flags))
        yield f"## `{' '.join(['ruler', name, *arguments])}`\n"
        also = f" It takes {', '.join(repeated)}." if repeated and "`--url`" not in repeated else ""
        yield " ".join(command.help.split()) + also + "\n"
        yield from (_table([heading, "Meaning", "Default"], rows) for heading, rows in groups.items())


def reference_page():
    keys = (f"| `{key}` | `--{name}` |" for name, key in RENAMED.items())
    tasks = (
        f"| `{task.name}` | {task.category} | {task.answer_tokens} | {task.description} |"
        for task in built_in_tasks().values()
        if not task.lengths
    )
    return "\n".join(
        [
            _INTRODUCTION,
            *_commands(),
            _VARIABLES,
            "## NeMo Evaluator\n",
            _table(["Key of `config.params`", "Flag"], keys),
            "## Tasks\n",
            _table(["Task", "Category", "Answer tokens", "The model must"], tasks),
        ]
    )


def framework():
    keys = sorted({*flags_of("run"), *flags_of("search"), *flags_of("doctor"), "extra.average_as_task", "task"})
    listed = textwrap.indent(textwrap.fill(", ".join(f"config.params.{key}" for key in keys), 116), "    ")
    return re.sub(r"(?<=\{\{ \[\n).*?(?=\n    \] \}\})", listed, (ROOT / "framework.yml").read_text(), flags=re.DOTALL)


GENERATED = {ROOT / "docs/reference.md": reference_page, ROOT / "framework.yml": framework}

if __name__ == "__main__":
    for path, make in GENERATED.items():
        path.write_text(make(), encoding="utf-8")
