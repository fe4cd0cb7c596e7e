"""Writes what follows from the flags' declarations: docs/flags.md, and the list of keys in framework.yml."""

import re
import textwrap
from pathlib import Path

import click

from ruler.cli.program import COMMANDS, load_command
from ruler.nemo.config import flags_of

ROOT = Path(__file__).parent.parent.parent
_INTRODUCTION = """# Flags

This page lists every flag of every command. `ruler COMMAND --help` prints the same, and `make docs` writes this page
from the program. In a flag's name, hyphens work in place of underscores. Without a command, `ruler`
means `ruler run`.
"""


def _row(flag):
    default = getattr(flag, "stated_default", flag.default if flag.show_default else None)
    usage = " ".join(filter(None, [flag.opts[0], flag.metavar]))
    cells = f"`{usage}`", getattr(flag, "description", flag.help), "" if default is None else str(default)
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def flags_page():
    parts, of_a_run = [_INTRODUCTION], set()
    for name in COMMANDS:
        command, groups = load_command(name), {}
        arguments = [each.metavar or each.name.upper() for each in command.params if isinstance(each, click.Argument)]
        flags = [each for each in command.params if isinstance(each, click.Option)]
        parts += [
            f"## `{' '.join(['ruler', name, *arguments])}`\n",
            command.help.strip().replace("\n    ", "\n") + "\n",
        ]
        takes_run_flags = name != "run" and any(flag.name == "url" for flag in flags)
        for flag in flags:
            if not (takes_run_flags and _row(flag) in of_a_run):
                groups.setdefault(getattr(flag, "heading", "Options"), []).append(_row(flag))
        of_a_run = of_a_run or set(map(_row, flags))
        for heading, rows in groups.items():
            parts.append("\n".join([f"| {heading} | Meaning | Default |", "|---|---|---|", *rows, ""]))
    return "\n".join(parts)


def framework():
    keys = sorted({*flags_of("run"), *flags_of("search"), "extra.average_as_task", "task"})
    listed = textwrap.indent(textwrap.fill(", ".join(f"config.params.{key}" for key in keys), 116), "    ")
    return re.sub(r"(?<=\{\{ \[\n).*?(?=\n    \] \}\})", listed, (ROOT / "framework.yml").read_text(), flags=re.DOTALL)


GENERATED = {ROOT / "docs/flags.md": flags_page, ROOT / "framework.yml": framework}

if __name__ == "__main__":
    for path, make in GENERATED.items():
        path.write_text(make(), encoding="utf-8")
