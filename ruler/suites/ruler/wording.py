"""The official wording, which is downloaded, with a user's own entries laid over it."""

from collections.abc import Mapping

import yaml

from ruler.suites.wording import Entry, flattened
from ruler.text import datafiles

ENTRIES = {
    "noise": Entry(verbatim=True),
    "niah.template": Entry({"context", "query"}, {"type_needle_v"}),
    "niah.answer_prefix": Entry((), {"query", "type_needle_v"}),
    "niah.template_singular": Entry({"context", "query"}, {"type_needle_v"}),
    "niah.answer_prefix_singular": Entry((), {"query", "type_needle_v"}),
    "niah.needle": Entry({"key", "value"}, {"type_needle_v"}),
    "variable_tracking.template": Entry({"context", "query"}, {"num_v"}),
    "variable_tracking.answer_prefix": Entry((), {"query", "num_v"}),
    "common_words_extraction.template": Entry({"context"}, {"num_cw"}),
    "common_words_extraction.answer_prefix": Entry((), {"num_cw"}),
    "freq_words_extraction.template": Entry({"context"}),
    "freq_words_extraction.answer_prefix": Entry(),
    "qa.template": Entry({"context", "query"}),
    "qa.answer_prefix": Entry((), {"query"}),
    "qa.document": Entry({"document"}, {"i"}),
}
_TO_SINGULAR = (("Some", "A"), ("are all", "is"), ("are", "is"), ("answers", "answer"))


def load_wording(own: Mapping[str, str]) -> dict[str, str]:
    official = flattened(yaml.safe_load(datafiles.read(datafiles.WORDING)))
    merged = {name: text for name, text in official.items() if name in ENTRIES} | dict(own)
    for part in ("template", "answer_prefix"):
        # The English replacements would damage a user's words ("share", "prepare"), so those stay as written.
        singular = merged[f"niah.{part}"]
        if singular == official[f"niah.{part}"]:
            for plural, single in _TO_SINGULAR:
                singular = singular.replace(plural, single)
        merged.setdefault(f"niah.{part}_singular", singular)
        name = f"common_words_extraction.{part}"
        if merged[name] == official[name]:
            merged[name] = merged[name].replace("10", "{num_cw}")
    return merged
