"""The command that continues a folder's run, built from its recorded settings."""

import contextlib
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ruler.analyse.scorecard import Scorecard
from ruler.core.declaration import flag_words
from ruler.core.errors import UsageError
from ruler.core.secrets import HIDDEN
from ruler.core.settings import DECLARED, DEFAULTS
from ruler.record.layout import model_folder
from ruler.show.needs import needs_of
from ruler.suites.catalog import CUSTOM, DEFAULT_SUITE
from ruler.suites.suite import Bar, Suite

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


def completing_notes(card: Scorecard) -> list[str]:
    is_over = card.search and card.search.finished
    passed_by = [
        each for each in card.lengths if is_over and each.searched and each.searched.verdict in ("open", "refused")
    ]
    lengths = [each for each in card.lengths if not any(each is other for other in passed_by)] or card.lengths
    return command_notes("To complete it", card, [length.length for length in lengths])


def command_notes(
    label: str, card: Scorecard, lengths: Sequence[int], tasks: Sequence[str] = (), samples: int | None = None
) -> list[str]:
    """A command, and what it takes. With no tasks and no number of samples, it is the suite's full run."""
    needs = needs_of(card, lengths, tasks, samples or card.suite.full_samples)
    command = _run_command(card, lengths, tasks, samples, needs.caps)
    cap = f" {needs.remark}" if needs.caps else ""
    secrets = f" Put your secrets in place of {HIDDEN}." if HIDDEN in command else ""
    return [f"{label}: {command}", f"That command sends up to {needs.input_tokens:,} input tokens.{cap}{secrets}"]


def _run_command(
    card: Scorecard, lengths: Iterable[int], tasks: Iterable[str], samples: int | None, caps: Mapping[str, str]
) -> str:
    made_here = [length.result.manifest for length in card.lengths if length.result.manifest.settings]
    values: dict[str, Any] = {"url": "URL", "model": card.model.name, "tokenizer_path": "TOKENIZER"}
    if made_here:
        # A length that got no reply may have been tried with other settings.
        answered = [length.result.manifest for length in card.lengths if length.result.scored]
        latest = max(made_here, key=lambda manifest: (manifest in answered, manifest.updated))
        values = {
            "url": next(reversed(latest.endpoints), None),
            **latest.settings_of(card.suite.name),
            **latest.options,
        }
        values["task_file"] = values.get("task_file") or ("TASK_FILE" if card.suite is CUSTOM else None)
        args = next((task.entry.args for length in card.lengths for task in length.result.tasks.values()), {})
        values |= {name: args.get(name) for name, declared in DECLARED.items() if declared.suite == card.suite.name}
    shard = made_here[0].shard if made_here else None
    values |= _place(card.model.folder.parent.parent if shard else card.model.folder, values)
    values["shard"] = "{}/{}".format(*shard) if shard else None
    scope = {
        "max_seq_length": ",".join(map(str, lengths)),
        **({} if card.suite is DEFAULT_SUITE else {"suite": card.suite.name}),
        "tasks": ",".join(tasks) or "all",
        "num_samples": samples or card.suite.full_samples,
        **caps,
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
    words += [word for name, value in {**scope, **bar}.items() for word in (f"--{name}", str(value))]
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    if not _CONTROL.search(word):
        return shlex.quote(word)
    escaped = word.replace("\\", "\\\\").replace("'", "\\'")
    return "$'" + _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", escaped) + "'"


def bar_flags(bar: Bar, suite: Suite) -> dict[str, str]:
    """The flags that ask for this bar in place of the suite's own."""
    values = {
        "threshold": (bar.threshold, suite.bar.threshold),
        "keep": (bar.keep, suite.bar.keep),
        "baseline_length": (bar.baseline, suite.baseline_length),
    }
    return {name: f"{value:.10g}" for name, (value, usual) in values.items() if value not in (None, usual)}


def _place(folder: Path, values: dict[str, Any]) -> dict[str, Any]:
    """The flags that lead to this folder, whatever it has been renamed to."""
    name, whole = str(values.get("run_name") or values.get("model")), folder.resolve()
    for result_dir in (*folder.parents, *whole.parents):
        with contextlib.suppress(UsageError):  # a name that cannot be a folder's leads nowhere
            if model_folder(result_dir, name).resolve() == whole:
                return {"result_dir": result_dir}
    return {"result_dir": folder.parent if folder.name == whole.name else whole.parent, "run_name": whole.name}
