"""The structure and the docs stay true."""

import re

import pytest

from ruler.cli.program import COMMANDS, load_command
from tests.conftest import ROOT
from tests.support import reference
from tests.support.official import HARD_TASKS, OFFICIAL_TASKS
from tests.support.reader import wording

PAGES = [ROOT / "README.md", ROOT / "data/README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("path", reference.GENERATED, ids=lambda path: path.name)
def test_what_is_generated_from_the_flags_is_current(path):
    assert path.read_text(encoding="utf-8") == reference.GENERATED[path](), "Run `make docs`."


def test_nothing_outside_a_suites_folder_names_its_tasks_or_its_bar():
    names = "|".join([*OFFICIAL_TASKS, *HARD_TASKS[1:], "nth_reply|graph_walk|state_tracking|implied_needle", r"85\.6"])
    outside = [path for path in (ROOT / "ruler").rglob("*.py") if path.parent.parent.name != "suites"]
    assert [path.name for path in outside if re.search(rf"\b({names})\b", path.read_text())] == [] and outside


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_links_lead_somewhere_and_its_commands_have_real_flags(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    for name, rest in re.findall(r"^ *ruler ([a-z-]* ?)(.*)", text.replace("\\\n", ""), re.MULTILINE):
        command = load_command(name.strip() if name.strip() in COMMANDS else "run")
        known = {option.replace("-", "_") for parameter in command.params for option in parameter.opts} | {"__help"}
        assert {flag.replace("-", "_") for flag in re.findall(r"(?<!\S)--[\w-]+", name + rest)} <= known, rest


def test_the_official_wording_is_not_in_the_repository():
    texts = [
        wording()["noise"],
        *(text for family in wording().values() if isinstance(family, dict) for text in family.values()),
    ]
    phrases = [
        phrase.strip() for text in texts for phrase in re.split(r"\{\w+\}|[\n.?]", str(text)) if len(phrase.split()) > 4
    ]
    files = [path for name in ("ruler", "tests", "docs", "data", "benchmarks") for path in (ROOT / name).rglob("*")]
    content = b"".join(
        path.read_bytes() for path in files if path.is_file() and not {"__pycache__", "downloads"} & set(path.parts)
    )
    assert len(phrases) > 10 and [phrase for phrase in phrases if phrase.encode() in content] == []
