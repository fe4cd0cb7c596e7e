"""The command that continues a folder's run, built from its recorded settings."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ruler.analyse.scorecard import Scorecard
from ruler.core.declaration import flag_words
from ruler.core.settings import DECLARED, DEFAULTS
from ruler.suites.catalog import DEFAULT_SUITE
from ruler.suites.suite import Bar, Suite


def run_command(card: Scorecard, lengths: Iterable[int], tasks: Iterable[str] = (), samples: int | None = None) -> str:
    """With no tasks and no number of samples, it is the suite's full run."""
    made_here = [length.result.manifest for length in card.lengths if length.result.manifest.settings]
    values: dict[str, Any] = {"url": "URL", "model": card.model.name, "tokenizer_path": "TOKENIZER"}
    if made_here:
        latest = max(made_here, key=lambda manifest: manifest.updated)
        values = {
            "url": next(reversed(latest.endpoints), None),
            **latest.settings_of(card.suite.name),
            **latest.options,
        }
        values["task_file"] = values.get("task_file") or (None if card.suite.tasks else "TASK_FILE")
    shard = made_here[0].shard if made_here else None
    values["result_dir"] = _result_dir(card, card.model.folder.parent.parent if shard else card.model.folder)
    values["shard"] = "{}/{}".format(*shard) if shard else None
    scope = {
        "max_seq_length": ",".join(map(str, lengths)),
        **({} if card.suite is DEFAULT_SUITE else {"suite": card.suite.name}),
        "tasks": ",".join(tasks) or "all",
        "num_samples": samples or card.suite.full_samples,
    }
    bar = bar_flags(card.bar, card.suite)
    if values.get("backend") not in (None, *DECLARED["backend"].choices):  # a Python function has no command line
        return (
            f"ruler.run again, with {', '.join(f'{name}={value!r}' for name, value in scope.items())} in its Settings"
        )
    defaults, words = {**DEFAULTS, **card.suite.defaults}, ["ruler"]
    for name, value in values.items():
        if name in DECLARED and name not in scope:
            words += flag_words(name, value["path"] if value and DECLARED[name].by_content else value, defaults[name])
    return shlex.join(
        [*words, *(word for name, value in {**scope, **bar}.items() for word in (f"--{name}", str(value)))]
    )


def bar_flags(bar: Bar, suite: Suite) -> dict[str, str]:
    """The flags that ask for this bar in place of the suite's own."""
    values = {
        "threshold": (bar.threshold, suite.bar.threshold),
        "keep": (bar.keep, suite.bar.keep),
        "baseline_length": (bar.baseline, suite.baseline_length),
    }
    return {name: f"{value:.10g}" for name, (value, usual) in values.items() if value not in (None, usual)}


def _result_dir(card: Scorecard, folder: Path) -> Path:
    depth = len([part for part in card.model.name.split("/") if part])
    if len(folder.parts) < depth:
        return folder.joinpath(*[".."] * depth).resolve()
    # NVIDIA's package spells a name with slashes as one folder.
    ours = all(
        len(length.result.manifest.generated_here) == len(length.result.manifest.tasks) for length in card.lengths
    )
    return folder.parents[depth - 1 if ours or folder.name == card.model.name.rpartition("/")[2] else 0]
