"""The four confusable-needle tasks."""

from pathlib import Path

from ruler.suites.hard.needles import HardNeedle
from ruler.suites.hard.pools import TYPES
from ruler.suites.hard.spellings import UNKNOWN
from ruler.suites.suite import Suite
from ruler.suites.wording import Entry

SUITE = Suite(
    name="hard",
    description="Confusable needles: one fact among several that look alike, with a strict score.",
    categories={"hard": "confusable needles"},
    table=Path(__file__).with_name("tasks.yaml"),
    families={"hard_needle": HardNeedle},
    wording={
        "hard_needle.template": Entry({"context", "query"}),
        "hard_needle.template_absent": Entry({"context", "query"}, scored_word=UNKNOWN),
        "hard_needle.answer_prefix": Entry((), {"query"}),
        **{f"hard_needle.{kind}_fact": Entry({"key", "value"}, forms=True) for kind in TYPES},
        **{f"hard_needle.{kind}_question": Entry({"key"}, forms=True) for kind in TYPES},
    },
    has_strict_score=False,
    distractor_row="took a twin's value",
)
