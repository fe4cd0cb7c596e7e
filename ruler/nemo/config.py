"""The evaluator's run_config.yml, as a command of ours and its flags."""

import json
from collections.abc import Iterator, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import click
import yaml

from ruler.ask.http.endpoint import mode_for
from ruler.cli.flags import settings_from
from ruler.cli.program import load_command
from ruler.core.errors import UsageError, suggestion
from ruler.core.files import read_yaml_mapping
from ruler.core.settings import DECLARED, Settings
from ruler.suites.catalog import chosen_suite

# Flags that go by another name in a config. Every other flag is a key of `extra`, under its own name.
RENAMED = {name: declared.nemo for name, declared in DECLARED.items() if declared.nemo}
# These come from the evaluator's target, leave no whole result, or need no endpoint.
_NOT_OFFERED = {
    "dry_run",
    "version",
    "config",
    "baseline",
    "max_drop",
    "max_task_drop",
    "format",
    "output",
    *(name for name, declared in DECLARED.items() if declared.nemo is False),
}
_MODES = {"chat": "chat", "completions": "completion"}


class RunConfig:
    def __init__(self, output_dir: Path) -> None:
        self.output_dir = output_dir
        self.content = read_yaml_mapping(output_dir / "run_config.yml")
        self.endpoint: dict[str, Any] = self.content["target"]["api_endpoint"]
        self._params: dict[str, Any] = self.content["config"]["params"]
        self.extra = {key: value for key, value in (self._params["extra"] or {}).items() if value is not None}

        # The evaluator lets `ruler.<anything>` through, with the framework's defaults.
        self.type: str = self.content["config"]["type"].removeprefix("ruler.")
        if self.type not in (known := known_types()):
            raise UsageError(f"There is no evaluation type {self.type!r}. {suggestion(self.type, known)}")
        if self.endpoint["type"] not in _MODES:
            raise UsageError(f"target.api_endpoint.type must be chat or completions, not {self.endpoint['type']}.")
        native = self.endpoint["type"] == "chat" and self.endpoint.get("url") and mode_for(self.endpoint["url"])
        self.mode = native or _MODES[self.endpoint["type"]]
        self.command = next((each for each in ("search", "doctor") if self.type.startswith(f"ruler-{each}-")), "run")
        if self.command == "run" and "max_seq_length" not in self.extra:
            raise UsageError(
                f"{self.type} has no length of its own. Set config.params.extra.max_seq_length, "
                f"or use a type such as ruler-4k-{self.endpoint['type']}."
            )
        self.average_as_task = _switch("extra.average_as_task", self.extra.get("average_as_task", False))
        self._flags = flags_of(self.command)

    def ignored_keys(self) -> Iterator[str]:
        """They are no error: a launcher config shares its `extra` among all its harnesses."""
        known = [key.removeprefix("extra.") for key in self._flags if key.startswith("extra.")] + ["average_as_task"]
        for key, value in self.extra.items():
            if key not in known and (key, value) != ("subtasks", "all"):  # the framework gives every type that
                yield f"{self.type} ignores extra.{key}. {suggestion(key, known)}"

    def words(self, **defaults: Any) -> list[str]:
        """The flags, with the config's own values in place of `defaults`."""
        words = [f"--model={self.endpoint['model_id']}", f"--mode={self.mode}", f"--result_dir={self.output_dir}"]
        defaults = {"stream": self.endpoint.get("stream"), **defaults}
        given = {**self._params, **{f"extra.{key}": value for key, value in self.extra.items()}}
        given["limit_samples"] = _sample_count(given.get("limit_samples"), self.extra.get("suite"))
        for key, flag in self._flags.items():
            value = given.get(key, defaults.get(flag.name))
            if value is not None:
                words += _as_words(key, flag, value)
        return words

    def settings(self) -> Settings:
        """Those of the job, but for where its requests go."""
        return settings_from(load_command(self.command).make_context("ruler", self.words()).params)


def known_types() -> list[str]:
    framework = yaml.safe_load(files("core_evals.ruler").joinpath("framework.yml").read_bytes())
    return [evaluation["defaults"]["config"]["type"] for evaluation in framework["evaluations"]]


def flags_of(command: str) -> dict[str, click.Option]:
    """The flags that a config can set, by their keys under `config.params`."""
    left_out = _NOT_OFFERED if command == "search" else {*_NOT_OFFERED, "need"}
    return {
        RENAMED.get(flag.name, f"extra.{flag.name}"): flag
        for flag in load_command(command).params
        if isinstance(flag, click.Option) and flag.expose_value and flag.name not in left_out
    }


def _sample_count(limit: float | None, suite: Any) -> int | None:
    """The evaluator's limit may also be a share of the samples."""
    if limit is None:
        return None
    if 0 < limit < 1:
        return max(1, round(limit * chosen_suite([], suite and str(suite)).full_samples))
    if not float(limit).is_integer():
        raise UsageError(f"limit_samples takes a whole number, or a share below 1, not {limit}.")
    return int(limit)


def _switch(key: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{key} takes true or false, without quotes, not {value!r}.")
    return value


def _as_words(key: str, flag: click.Option, value: Any) -> list[str]:
    if flag.is_flag:
        return [f"--{flag.name}"] if _switch(key, value) else []
    if isinstance(value, Mapping):
        if flag.name not in ("header", "extra_body"):
            raise UsageError(f"{key} takes a value or a list, not `name: value` entries.")
        is_header = flag.name == "header"
        value = [f"{name}: {text}" for name, text in value.items()] if is_header else json.dumps(value, default=str)
    texts = [str(item) for item in (value if isinstance(value, list) else [value])]
    if flag.nargs > 1:
        if len(texts) != flag.nargs:
            raise UsageError(f"{key} takes a list of {flag.nargs} texts.")
        return [f"--{flag.name}", *texts]
    return [f"--{flag.name}={text}" for text in (texts if flag.multiple else [",".join(texts)])]
