"""The prompts' wording: the official file, with a user's own entries laid over it."""

from __future__ import annotations

import string
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ruler.errors import UsageError, suggestion
from ruler.files import read_yaml_mapping
from ruler.text import datafiles

# For each entry, the placeholders that it must have and those that it may have.
_ENTRIES: dict[str, tuple[set[str], set[str]]] = {
    "noise": (set(), set()),
    "niah.template": ({"context", "query"}, {"type_needle_v"}),
    "niah.answer_prefix": (set(), {"query", "type_needle_v"}),
    "niah.template_singular": ({"context", "query"}, {"type_needle_v"}),
    "niah.answer_prefix_singular": (set(), {"query", "type_needle_v"}),
    "niah.needle": ({"key", "value"}, {"type_needle_v"}),
    "variable_tracking.template": ({"context", "query"}, {"num_v"}),
    "variable_tracking.answer_prefix": (set(), {"query", "num_v"}),
    "common_words_extraction.template": ({"context"}, {"num_cw"}),
    "common_words_extraction.answer_prefix": (set(), {"num_cw"}),
    "freq_words_extraction.template": ({"context"}, set()),
    "freq_words_extraction.answer_prefix": (set(), set()),
    "qa.template": ({"context", "query"}, set()),
    "qa.answer_prefix": (set(), {"query"}),
    "qa.document": ({"document"}, {"i"}),
    "hard_needle.template": ({"context", "query"}, set()),
    "hard_needle.template_absent": ({"context", "query"}, set()),
    "hard_needle.answer_prefix": (set(), {"query"}),
}
# These hold one form a line: the plain one, and then its paraphrases.
_FORM_LISTS: dict[str, tuple[set[str], set[str]]] = {
    f"hard_needle.{kind}_{part}": (required, set())
    for kind in ("project_code", "deadline", "budget", "lead")
    for part, required in (("fact", {"key", "value"}), ("question", {"key"}))
}
_ENTRIES |= _FORM_LISTS
_FAMILIES = sorted({name.split(".")[0] for name in _ENTRIES if "." in name})
_TO_SINGULAR = (("Some", "A"), ("are all", "is"), ("are", "is"), ("answers", "answer"))


@dataclass(frozen=True)
class OwnWording:
    """A user's entries, by dotted name such as `niah.template`."""

    texts: dict[str, str]
    answer_tokens: dict[str, int]


def read_own_wording(path: Path) -> OwnWording:
    own = OwnWording({}, {})
    for name, value in _flatten(read_yaml_mapping(path)).items():
        family, _, key = name.partition(".")
        if key == "tokens_to_generate" and family in _FAMILIES:
            if type(value) is not int or value < 1:
                raise UsageError(f"{path}: {name} must be a positive whole number, not {value!r}.")
            own.answer_tokens[family] = value
        elif name in _FORM_LISTS:
            forms = value.strip().split("\n") if isinstance(value, str) else value
            forms = forms if isinstance(forms, list) and forms else [None]
            own.texts[name] = "\n".join(" ".join(_checked(form, name, path).split()) for form in forms)
        elif name in _ENTRIES:
            own.texts[name] = _checked(value, name, path)
        else:
            raise UsageError(f"{path}: there is no wording entry {name!r}. {suggestion(name, _ENTRIES)}")
    return own


def load_wording(own: OwnWording | None) -> dict[str, str]:
    """Every entry, by dotted name."""
    official = _flatten(yaml.safe_load(datafiles.read(datafiles.WORDING)))
    texts = {name: text for name, text in official.items() if name in _ENTRIES}
    own_texts = own.texts if own else {}
    merged = texts | own_texts
    for part in ("template", "answer_prefix"):
        # The English replacements would damage a user's words ("share", "prepare"), so those stay as written.
        singular = merged[f"niah.{part}"]
        if singular == texts[f"niah.{part}"]:
            for plural, single in _TO_SINGULAR:
                singular = singular.replace(plural, single)
        merged.setdefault(f"niah.{part}_singular", singular)
        name = f"common_words_extraction.{part}"
        if merged[name] == texts[name]:
            merged[name] = merged[name].replace("10", "{num_cw}")
    return merged


def _flatten(content: dict[Any, Any]) -> dict[str, Any]:
    flat = {}
    for name, value in content.items():
        flat.update(
            {f"{name}.{key}": text for key, text in value.items()} if isinstance(value, dict) else {str(name): value}
        )
    return flat


def _checked(text: Any, name: str, path: Path) -> str:
    required, optional = _ENTRIES[name]
    if not isinstance(text, str) or (name == "noise" and not text.strip()):
        raise UsageError(f"{path}: {name} must be text in quotes.")
    if name == "noise":
        return text
    if name == "hard_needle.template_absent" and "unknown" not in text.lower():
        raise UsageError(f'{path}: {name} must tell the model to reply "unknown", as that word is what is scored.')
    try:
        fields = [(field, spec or conversion) for _, field, spec, conversion in string.Formatter().parse(text)]
    except ValueError as error:
        raise UsageError(f"{path}: {name} has a lone brace. Write a literal brace twice.") from error
    found = [field for field, _ in fields if field is not None]
    for field, formatting in fields:
        if field is not None and (formatting or field not in required | optional):
            allowed = ", ".join(f"{{{known}}}" for known in sorted(required | optional)) or "none"
            raise UsageError(f"{path}: {name} has an unknown placeholder {{{field}}}. It can have: {allowed}.")
    for field in sorted(required):
        if field not in found or (field != "query" and found.count(field) > 1):
            raise UsageError(f"{path}: {name} must have the placeholder {{{field}}} once.")
    return text
