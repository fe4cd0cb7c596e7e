"""The structure and the docs stay true."""

import re
import subprocess
from dataclasses import fields

import pytest

import ruler
from ruler.cli.program import COMMANDS, load_command
from ruler.core.records import Reply, Score
from ruler.core.settings import PROMPTS, REPLIES, settings_that_change
from ruler.engine.measurement import Measurement
from ruler.engine.policy import Goal
from ruler.record import migration
from ruler.record.log import Withdrawal
from ruler.record.manifest import Manifest, TaskEntry
from ruler.record.search_file import SearchRecord
from tests.conftest import ROOT
from tests.support import reference
from tests.support.official import HARD_TASKS, OFFICIAL_TASKS
from tests.support.reader import reading, wording
from tests.support.server import Response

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
    own = (path for name in ("ruler", "tests", "docs", "data", "benchmarks") for path in (ROOT / name).rglob("*"))
    files = {path for path in own if not {"__pycache__", "downloads"} & set(path.parts)}
    # In a checkout, also whatever else git would commit, such as a stray result folder.
    listed = subprocess.run(["git", "ls-files", "-zco", "--exclude-standard"], cwd=ROOT, capture_output=True, text=True)
    files |= {ROOT / name for name in listed.stdout.split("\0")}
    content = b"".join(path.read_bytes() for path in files if path.is_file())
    assert len(phrases) > 10 and [phrase for phrase in phrases if phrase.encode() in content] == []


def test_only_the_store_writes_a_result_folder():
    writing = r"\b(write_whole|replacing|writing_to)\(|\b(manifest|entry)\.\w+ [|+]?= "
    above = [
        path for name in ("engine", "scoring", "cost", "plan", "ask") for path in (ROOT / "ruler" / name).rglob("*.py")
    ]
    assert [path.name for path in above if re.search(writing, path.read_text())] == [] and above


@pytest.mark.parametrize("record", [Manifest, TaskEntry, Reply, Score, Withdrawal, SearchRecord])
def test_the_formats_page_names_every_stored_field(record):
    page = (ROOT / "docs/formats.md").read_text()
    assert [field.name for field in fields(record) if f"`{field.name}`" not in page] == []


def test_the_migration_knows_what_old_folders_were_made_with():
    """A new setting that changes answers needs the value that folders older than it had."""
    known = {name for defaults in migration._OLD_DEFAULTS for name in defaults}
    assert known == set(settings_that_change(PROMPTS, REPLIES))


@pytest.fixture
def by_the_docs(job, monkeypatch):
    """Every run gets the policy that the docs show."""
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)[1]
    exec(code, names := {})

    def measurement_of(target, tasks, bar, searching, progress, ledger):
        return Measurement(target, Goal(target.settings, tasks, bar, names["UntilWrong"]), progress, ledger)

    monkeypatch.setattr("ruler.engine.measurement.measurement_of", measurement_of)
    job.update(max_seq_length="512,2k,4k")


def test_a_new_policy_gets_caps_windows_shards_and_redo_from_the_loop(by_the_docs, run, server):
    capped = run(budget=1500)
    assert capped.code == 1 and "--budget allows" in capped.err and len(server.posts) == 2
    assert run(redo="all", max_seq_length=512).code == 0 and len(server.posts) == 4
    assert run(shard="1/2").code == 0 and len(server.posts) == 4 + 3
    server.on_get = lambda request: Response({"data": [{"id": "acme/small", "max_model_len": 1000}]})
    refused = run(run_name="narrow")
    assert refused.code == 1 and "Length 2048 was given up" in refused.err


def test_the_policy_in_the_docs_runs_through_the_loop(by_the_docs, run, job, server):
    server.on_post = lambda request: reading(request) if len(request.prompt) < 5000 else "No."
    assert "To send: 6 requests" in run(dry_run=True).out and not server.posts
    assert run().code == 0
    assert ruler.report(job["result_dir"]).scores == {512: {"niah_single_1": 100}, 2048: {"niah_single_1": 0}}
