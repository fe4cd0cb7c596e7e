"""A config file: the flags of one run, or of several models that are to be compared."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import yaml

from ruler.core import container
from ruler.core.addresses import host_of
from ruler.core.checks import checked
from ruler.core.errors import UsageError, suggestion
from ruler.core.files import as_path, read_yaml_with_lines
from ruler.core.lengths import parse_length
from ruler.core.secrets import SECRET_NAME, SECRET_SHAPE, header_secrets, without_secrets
from ruler.core.settings import DECLARED, DEFAULTS, Settings
from ruler.core.suggestions import setting_suggestion

MOST_MODELS = 100
# Flags that are no settings, with their types. They say how results are judged.
LENGTH_OPTIONS = ("claimed", "baseline_length", "resolution", "need")
OPTIONS = {
    "threshold": float,
    "keep": float,
    "confidence": float,
    "tolerance": float,
    "bracket": float,
    "max_drop": float,
    "max_task_drop": float,
    "baseline": str,
    **dict.fromkeys(LENGTH_OPTIONS, str),
}
_FOR_ALL_MODELS = {"result_dir", "threshold", "keep", "baseline_length", "need", "baseline", "shard"}
_FOR_ALL_MODELS |= {"max_drop", "max_task_drop", "judge", "judge_url", "judge_model", "judge_key_env", "judge_price"}
_CAPS = ("max_cost", "budget")
_NAMES = (
    "model",
    "judge_model",
    "run_name",
    "baseline",
    "question_column",
    "answer_column",
    "evidence_column",
)  # YAML may take one for a number
_NO_KEYS = "Keys come from the environment, never from this file: name the variable in api_key_env."


@dataclass(frozen=True)
class Entry:
    settings: Settings
    options: Mapping[str, Any]

    @property
    def name(self) -> str:
        """Until the server says which model it has, its address stands for it."""
        settings = self.settings
        return settings.run_name or settings.model or urlsplit(settings.url or "").netloc.rpartition("@")[2]


@dataclass(frozen=True)
class Config:
    entries: list[Entry]
    is_lineup: bool  # whether the file lists `models`
    caps: Mapping[str, float] = field(default_factory=dict)  # for all of them together, by the setting's name
    file_name: str = ""

    @property
    def options(self) -> Mapping[str, Any]:
        """For those that hold for all the models."""
        return self.entries[0].options

    @property
    def baseline(self) -> Entry:
        names, name = [entry.name for entry in self.entries], self.options.get("baseline")
        if name is not None and name not in names:
            raise UsageError(f"baseline takes a model's run_name, and none is {name!r}. {suggestion(name, names)}")
        return self.entries[names.index(name) if name else 0]


def load_config(path: Path, overrides: Mapping[str, Any], result_dir: str | None = None) -> Config:
    """`overrides` come from the command line, and `result_dir` is the default from the environment."""
    content, root = read_yaml_with_lines(path)
    if unknown := overrides.keys() - DECLARED.keys() - OPTIONS.keys():
        raise UsageError(
            f"There is no setting {min(unknown)!r}. {setting_suggestion(min(unknown), [*DECLARED, *OPTIONS])}"
        )
    overrides = {name: value for name, value in overrides.items() if not (name in _CAPS and value is None)}
    is_lineup, models = "models" in content, content.pop("models", None)
    shared = _values(path, content, root)
    # A file that is mounted alone lies in no folder that outlasts the container.
    if result_dir and container.in_container() and not container.is_on_mount(shared.get("result_dir", Path())):
        shared.pop("result_dir", None)
    shared = {"result_dir": result_dir, **shared} if result_dir else shared
    if not is_lineup:
        return Config([_entry(f"{path}", {**shared, **overrides})], is_lineup=False)
    listed = _node_of(root, "models")
    if not (isinstance(models, list) and 0 < len(models) <= MOST_MODELS):
        raise UsageError(f"{_at(path, listed)}: models must be a list of 1 to {MOST_MODELS} entries.")
    top = Settings(**{name: overrides.get(name, shared.pop(name, None)) for name in _CAPS})
    overrides = {name: value for name, value in overrides.items() if name not in _CAPS}
    shared |= {"max_cost": "none"} if top.max_cost == "none" else {}
    entries: dict[str, Entry] = {}
    for model, node in zip(models, listed.value, strict=True):
        if not isinstance(model, dict):
            raise UsageError(
                f"{_at(path, node)}: a model needs `key: value` entries, such as {{url: ..., model: ...}}."
            )
        entry = _entry(_at(path, node), {**shared, **_values(path, model, node, is_model=True), **overrides})
        if not (entry.settings.url or entry.settings.backend != "http"):
            raise UsageError(f"{_at(path, node)}: url is missing.")
        if entries.setdefault(entry.name.lower(), entry) is not entry:
            raise UsageError(
                f"{_at(path, node)}: two models are named {entry.name!r}. Give each a run_name of its own."
            )
    caps = {
        name: amount
        for name, amount in zip(_CAPS, (top.most_dollars, top.most_tokens), strict=True)
        if amount is not None
    }
    return Config(_without_default_key(list(entries.values())), True, caps, path.name)


def _without_default_key(entries: list[Entry]) -> list[Entry]:
    """API_KEY is for one host. Among several, nothing but api_key_env tells which."""
    if len({host_of(entry.settings.url) for entry in entries if entry.settings.url}) < 2:
        return entries
    return [
        entry if entry.settings.api_key_env else replace(entry, settings=replace(entry.settings, default_key=False))
        for entry in entries
    ]


def without_file(values: Mapping[str, Any], result_dir: str | None) -> Config:
    return Config([_entry(None, {**({"result_dir": result_dir} if result_dir else {}), **values})], is_lineup=False)


def _entry(where: str | None, values: Mapping[str, Any]) -> Entry:
    try:
        settings = Settings(**{name: value for name, value in values.items() if name in DECLARED})
    except UsageError as error:
        raise UsageError(f"{where}: {error}" if where else str(error)) from None
    options = {name: value for name, value in values.items() if name in OPTIONS and value is not None}
    return Entry(settings, options | {n: parse_length(options[n], f"--{n}") for n in options.keys() & LENGTH_OPTIONS})


def _values(path: Path, given: Mapping[Any, Any], node: yaml.Node, is_model: bool = False) -> dict[str, Any]:
    values = {}
    for key, written, value in _pairs(given):
        name = written.strip().lstrip("-").replace("-", "_").lower()
        try:
            if DEFAULTS.get(name.removeprefix("no_")) is True and name.startswith("no_"):
                name, value = name.removeprefix("no_"), not checked(name, value, bool)
            if is_model and name in _FOR_ALL_MODELS:
                raise UsageError("It holds for all the models, so it belongs at the top of the file.")
            if (value := _value(name, value, path.parent)) is not None:
                values[name] = value
        except UsageError as error:
            raise UsageError(f"{_at(path, _node_of(node, key, of_key=True))}, {written:.60}: {error}") from None
    return values


def _pairs(given: Mapping[Any, Any]) -> Iterator[tuple[Any, str, Any]]:
    """Each key, with the flag that it stands for and its value. Under `judge` are the keys of a model."""
    for key, value in given.items():
        if key == "judge" and isinstance(value, dict):
            yield from ((key, f"judge_{name}".replace("api_key_env", "key_env"), each) for name, each in value.items())
        else:
            yield key, str(key), value


def _value(name: str, value: Any, folder: Path) -> Any:
    if name not in DECLARED and name not in OPTIONS:
        if SECRET_NAME.search(name) and not name.startswith(("token", "max_")):
            raise UsageError(_NO_KEYS)
        if re.fullmatch(r"[\d.]+[km]?", name):
            raise UsageError('Inside {...}, a value with a comma needs quotes, as in price: "1.25,10".')
        raise UsageError(f"There is no such key. {setting_suggestion(name, [*DECLARED, *OPTIONS, 'models'])}")
    if value is None and name in (*_CAPS, "price"):
        raise UsageError(
            f"It has no value. Give it one{', write none for no cap,' if name == 'max_cost' else ''} or delete it."
        )
    if value is None:
        return None
    value = str(value) if name in _NAMES and type(value) in (int, float) else value
    if name in OPTIONS:
        return parse_length(value, name) if name in LENGTH_OPTIONS else checked(name, value, OPTIONS[name])
    if name == "header" and isinstance(value, dict):
        value = [f"{header}: {text}" for header, text in value.items()]
    if name in ("price", "judge_price") and isinstance(value, list):
        value = ",".join(f"{each}.0" if each == 0 else str(each) for each in value)
    # The other settings are such that no value of this one clashes with them.
    value = getattr(replace(Settings(mode="completion", num_samples=100_000), **{name: value}), name)
    if _holds_a_key(name, value):
        raise UsageError(_NO_KEYS)
    is_local_tokenizer = name == "tokenizer_path" and (str(value)[:1] == "." or (folder / value).exists())
    return (
        folder / as_path(value) if DECLARED[name].is_path or DECLARED[name].by_content or is_local_tokenizer else value
    )


def _holds_a_key(name: str, value: Any) -> bool:
    if name in ("api_key_env", "judge_key_env"):
        return not value.isidentifier() or bool(SECRET_SHAPE.search(value))
    if name == "header":
        return any(header_secrets(*re.split("[:=]|$", header, maxsplit=1)) for header in value)
    if name in ("url", "status_url", "judge_url"):
        query = parse_qsl(value.partition("?")[2])
        return bool(re.match(r"\w+://[^/]*@", value)) or any(SECRET_NAME.search(key) for key, _ in query)
    return name == "extra_body" and "'***'" in repr(without_secrets(value))


def _node_of(mapping: yaml.Node, key: Any, of_key: bool = False) -> yaml.Node:
    """The mapping itself, if the key came from a merge."""
    pairs = (pair for pair in mapping.value if pair[0].value == str(key))
    found: yaml.Node = next(pairs, (mapping, mapping))[not of_key]
    return found


def _at(path: Path, node: yaml.Node) -> str:
    return f"{path}, line {node.start_mark.line + 1}"
