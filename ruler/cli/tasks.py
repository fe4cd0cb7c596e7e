from __future__ import annotations

from pathlib import Path

import click

from ruler.cli.flags import Flag, command_with
from ruler.files import printable


@command_with([Flag("task_file", "FILE", "Check this file, and list its tasks too.")])
def command(task_file: str | None) -> None:
    """List the tasks, and the groups that --tasks takes."""
    from ruler.tasks.catalog import SMOKE, load_catalog

    tasks = load_catalog(Path(task_file).expanduser() if task_file else None).values()
    width = max(len(task.name) for task in tasks)
    click.echo(f"{'task':<{width}}  {'category':<11}  answer tokens  family and arguments")
    for task in tasks:
        args = ", ".join(f"{key}={value}" for key, value in task.args.items())
        click.echo(
            printable(f"{task.name:<{width}}  {task.category:<11}  {task.answer_tokens:>13}  {task.family}: {args}")
        )
    click.echo(f"\n--tasks takes names, a category, all (the 13 official tasks), or smoke ({', '.join(SMOKE)}).")
