"""A user's --wording file, checked against the entries that the suites declare."""

import string
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruler.core.errors import UsageError, suggestion
from ruler.core.files import read_yaml_mapping


@dataclass(frozen=True)
class Entry:
    """One text of a suite's wording, and the placeholders that it must have and may have."""

    required: Collection[str] = ()
    optional: Collection[str] = ()
    forms: bool = False  # it has one form on each line: the plain one, and then its paraphrases
    verbatim: bool = False  # it is never formatted, so its braces are plain text
    scored_word: str | None = None  # a word that it must ask the model for


@dataclass(frozen=True)
class OwnWording:
    """A user's entries by dotted name, which is the family's name and the entry's."""

    texts: dict[str, str]
    answer_tokens: dict[str, int]


def read_own_wording(path: Path, entries: Mapping[str, Entry]) -> OwnWording:
    own = OwnWording({}, {})
    for name, value in flattened(read_yaml_mapping(path)).items():
        family, _, key = name.partition(".")
        if key == "tokens_to_generate" and any(known.startswith(f"{family}.") for known in entries):
            if type(value) is not int or value < 1:
                raise UsageError(f"{path}: {name} must be a positive whole number, not {value!r}.")
            own.answer_tokens[family] = value
        elif name not in entries:
            raise UsageError(f"{path}: there is no wording entry {name!r}. {suggestion(name, entries)}")
        elif entries[name].forms:
            forms = value.strip().split("\n") if isinstance(value, str) else value
            forms = forms if isinstance(forms, list) and forms else [None]
            texts = (_checked(form, entries[name], f"{path}: {name}") for form in forms)
            own.texts[name] = "\n".join(" ".join(text.split()) for text in texts)
        else:
            own.texts[name] = _checked(value, entries[name], f"{path}: {name}")
    return own


def flattened(content: dict[Any, Any]) -> dict[str, Any]:
    flat = {}
    for name, value in content.items():
        flat.update(
            {f"{name}.{key}": text for key, text in value.items()} if isinstance(value, dict) else {str(name): value}
        )
    return flat


def _checked(text: Any, entry: Entry, where: str) -> str:
    if not isinstance(text, str) or (entry.verbatim and not text.strip()):
        raise UsageError(f"{where} must be text in quotes.")
    if entry.verbatim:
        return text
    if entry.scored_word and entry.scored_word not in text.lower():
        raise UsageError(f'{where} must tell the model to reply "{entry.scored_word}", as that word is what is scored.')
    try:
        fields = [(field, spec or conversion) for _, field, spec, conversion in string.Formatter().parse(text)]
    except ValueError as error:
        raise UsageError(f"{where} has a lone brace. Write a literal brace twice.") from error
    found, known = [field for field, _ in fields if field is not None], sorted([*entry.required, *entry.optional])
    for field, formatting in fields:
        if field is not None and (formatting or field not in known):
            allowed = ", ".join(f"{{{name}}}" for name in known) or "none"
            raise UsageError(f"{where} has an unknown placeholder {{{field}}}. It can have: {allowed}.")
    for field in sorted(entry.required):
        if field not in found or (field != "query" and found.count(field) > 1):
            raise UsageError(f"{where} must have the placeholder {{{field}}} once.")
    return text
