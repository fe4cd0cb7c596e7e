"""Suites: choosing one, several in one folder, and the search, gates, shards and formats of each."""

import csv
import dataclasses
import json
import re
import shlex
import zlib

import pytest

import ruler
from ruler.suites import catalog
from ruler.suites.ruler.niah import Niah
from ruler.suites.suite import Suite
from tests.conftest import ROOT
from tests.support import agent_solver, frontier_solvers, hard_reader, reader
from tests.support.cases import slow
from tests.support.made_up_results import write_replies
from tests.support.official import HARD_TASKS, OFFICIAL_TASKS
from tests.support.recount import counter_for
from tests.support.results import manifest, replies, scores
from tests.support.server import Response, error

HARD = dict.fromkeys(HARD_TASKS, "hard")


def reading(request):
    return (hard_reader if "office notes" in request.prompt else reader).read(request.prompt)


@pytest.fixture(autouse=True)
def reads_every_suite(server):
    server.on_post = reading


@pytest.fixture
def hard(run):
    return lambda *words, **flags: run(*words, **{"suite": "hard", "tasks": None, **flags})


@pytest.fixture
def fades(server, tokenizer):
    """fades({4096: 95, 8192: 40}) makes the endpoint right that often, at lengths up to each."""

    def set_up(accuracy):
        def answer(request):
            tokens = counter_for(tokenizer)(request)
            length = next(length for length in accuracy if tokens <= length)
            return reading(request) if zlib.crc32(request.prompt.encode()) % 100 < accuracy[length] else "I cannot say."

        server.on_post = answer

    return set_up


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ({"suite": "hard"}, HARD_TASKS),
        ({"suite": "hard", "tasks": "all"}, HARD_TASKS),
        ({"tasks": "hard"}, HARD_TASKS),
        ({"suite": "hard", "tasks": "hard_needle"}, ["hard_needle"]),
        ({"suite": "ruler", "tasks": "aggregation"}, ["cwe", "fwe"]),
        ({"suite": "custom"}, ["vt_two_chains", "niah_eight_values", "handbook"]),
        ({}, OFFICIAL_TASKS),
    ],
)
def test_which_tasks_the_flags_choose(run, folder, flags, names):
    flags = {"tasks": None, "task_file": ROOT / "data/examples/tasks.yaml", **flags}
    assert run("generate", **flags, max_seq_length=4000, num_samples=1).code == 0
    assert list(manifest(folder(4000))["tasks"]) == list(names)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"suite": "hrad"}, "Did you mean 'hard'?"),
        ({"suite": "hard", "tasks": "vt"}, "--tasks vt belongs to the suite ruler, but --suite chooses the suite hard"),
        ({"suite": "custom", "tasks": None}, "from --task_file"),
    ],
)
def test_a_wrong_choice_is_refused(run, server, flags, message):
    ran = run(**flags)
    assert (ran.code, server.posts) == (2, []) and message in ran.err


def test_the_listing_has_a_sentence_for_every_task(cli, tmp_path):
    (tmp_path / "tasks.yaml").write_text("mine: {task: niah, description: Find my needle.}")
    out = cli("tasks", task_file=tmp_path / "tasks.yaml").out
    assert re.findall(r"^(\w+)(?: \(the default\))?: ", out, re.MULTILINE) == [
        "ruler",
        "hard",
        "custom",
        "documents",
        "frontier",
        "agent",
        *("mrcr", "mrcr_deepmind", "graphwalks", "babilong", "aa_lcr"),
    ]
    assert re.findall(r"^  (\w+) +\w+  +[A-Z].*\.$", out, re.MULTILINE) == [
        *OFFICIAL_TASKS,
        *HARD_TASKS,
        "mine",
        *frontier_solvers.TASKS,
        *agent_solver.TASKS,
        *(name for name, task in catalog.built_in_tasks().items() if task.lengths),
    ]
    assert "variable_tracking: num_chains=1, num_hops=4" in cli("tasks", arguments=True).out


def test_a_folder_without_ruler_tasks_shows_no_ruler_verdict(hard, cli, job):
    out = hard(max_seq_length="1k,2k", baseline_length="1k").out
    assert "effective length (hard): 2048 (" in out and "baseline (hard) : avg 100.0" in out
    assert (
        "effective length:" not in out
        and "effective length:" not in cli("report", job["result_dir"], format="html").out
    )
    (model,) = json.loads(cli("report", job["result_dir"], format="json").out)["models"]
    assert (model["effective_length"], list(model["suites"])) == (None, ["hard"])
    assert model.keys() - model["suites"]["hard"].keys() == {"name", "folder", "suites", "cost", "found"}
    assert ruler.report(job["result_dir"], suite="hard").effective_length == 2048


@pytest.fixture
def mixed(tmp_path):
    """RULER holds at 8K, and the hard tasks do not."""
    write_replies(tmp_path / "m", {4096: 99, 8192: 98})
    return write_replies(tmp_path / "m", {4096: 90, 8192: 40, 16384: 10}, tasks=HARD)


def test_each_suite_of_a_folder_has_its_own_verdict_in_every_format(cli, mixed, tmp_path):
    for form in ("table", "markdown", "html"):
        out = cli("report", mixed, format=form).out
        assert "effective length: 8192 (" in out and "effective length (hard): 4096 (" in out
        assert "cliff (hard) at 8192: avg 40.0" in out and "cliff at" not in out
    assert out.count("<svg") == 2 and ruler.report(mixed).effective_lengths == {"ruler": 8192, "hard": 4096}
    averages = [
        row for row in csv.DictReader(cli("report", mixed, format="csv").out.splitlines()) if "average" in row["task"]
    ]
    assert [(row["task"], row["score"], row["effective_length"]) for row in averages] == [
        ("average", "99.0", "8192"),
        ("average", "98.0", "8192"),
        ("average (hard)", "90.0", "4096"),
        ("average (hard)", "40.0", "4096"),
        ("average (hard)", "10.0", "4096"),
    ]
    assert "niah" not in cli("report", mixed, suite="hard", plot=tmp_path / "hard.png").out
    assert cli("report", mixed, plot=tmp_path / "both.png").code == 0
    assert (tmp_path / "both.png").stat().st_size > 1.5 * (tmp_path / "hard.png").stat().st_size


def test_a_gate_is_on_the_only_suite_or_the_named_one_or_else_ruler(cli, mixed, tmp_path):
    assert (
        cli("report", mixed, min_effective="8k").code,
        cli("report", mixed, min_effective="8k", suite="hard").code,
    ) == (0, 3)
    alone = write_replies(tmp_path / "alone", {4096: 90, 8192: 40}, tasks=HARD)
    ran = cli("report", alone, min_effective="8k")
    assert ran.code == 3 and "gate: FAIL. Suite hard: The effective length is 4K; the least allowed is 8K." in ran.out
    write_replies(alone, {4096: 90}, tasks={"mine": "custom"})
    ran = cli("report", alone, min_effective="8k")
    assert ran.code == 4 and "--suite chooses another" in ran.out

    write_replies(tmp_path / "new", {4096: 99, 8192: 98})
    new = write_replies(tmp_path / "new", {4096: 60, 8192: 40, 16384: 10}, tasks=HARD)
    assert (cli("compare", mixed, new, max_drop=2).code, cli("compare", mixed, new, max_drop=2, suite="hard").code) == (
        0,
        3,
    )
    assert "The gate does not cover the suite hard" in cli("compare", mixed, new, max_drop=2).out
    data = ruler.compare([new, mixed]).to_dict()
    assert [change["length"] for change in data["changes"][0]["lengths"]] == [4096, 8192, 16384]
    assert [row["name"] for row in data["suites"]["hard"]["ranking"]] == ["m", "new"]
    first = data["changes"][0]["lengths"][0]
    assert (first["change"], first["tasks"]["hard_needle"]["change"]) == (0, 30)


@pytest.mark.parametrize("form", ["table", slow("markdown"), "json", slow("csv"), slow("html")])
def test_a_model_without_a_suite_is_named_in_its_comparison(cli, mixed, tmp_path, form):
    ran = cli("compare", write_replies(tmp_path / "plain", {4096: 99}), mixed, format=form, plot=tmp_path / "curve.svg")
    assert ran.code == 0 and (form == "csv" or "There are no scores (hard) for plain." in ran.out)


def test_a_base_without_ruler_is_held_to_each_of_its_suites(cli, mixed, tmp_path):
    base = write_replies(tmp_path / "base", {4096: 90}, tasks=HARD)
    assert cli("compare", base, mixed, max_drop=2).code == 0
    write_replies(base, {4096: 90}, tasks={"mine": "custom"})
    assert cli("compare", base, base, max_drop=5).code == 0
    write_replies(mixed, {4096: 20}, tasks={"mine": "custom"})
    ran = cli("compare", base, mixed, max_drop=2, format="json")
    assert (ran.code, json.loads(ran.out)["gate"]["outcome"]) == (3, "fail")


def test_a_searchs_baseline_is_named_where_it_is_not_used_and_kept_in_the_command(hard, cli, fades, job):
    fades({2048: 100, 4096: 40})
    assert (
        "effective length (hard): 2048"
        in hard("search", max_seq_length="2k,4k", baseline_length="1k", num_samples=99).out
    )
    assert "It had --baseline_length 1024." in cli("compare", job["result_dir"], job["result_dir"]).out
    out = hard(max_seq_length="1k,2k,4k", baseline_length="1k", keep=80).out
    assert "--num_samples 500 --keep 80 --baseline_length 1024\n" in out


def test_a_search_finds_the_cliff_of_an_endpoint_that_fades(hard, cli, server, fades, folder, job):
    fades({4096: 90, 8192: 90, 32768: 35})
    flags = {"max_seq_length": None, "claimed": "64k", "num_samples": 300, "no_save_prompts": True}
    ran = hard("search", **flags)
    assert ran.code == 0 and "search bracket (hard): at least 8192 and below 16384 (95% confidence)" in ran.out
    assert "effective length (hard): 8192" in ran.out and not folder(65536).exists() and len(server.posts) < 900
    lines = [line for line in ran.out.splitlines() if "(hard)" in line]
    assert lines == [line for line in cli("report", job["result_dir"]).out.splitlines() if "(hard)" in line]
    assert [cli("report", job["result_dir"], min_effective=length).code for length in ("8k", "16k")] == [0, 3]
    assert cli("report", job["result_dir"], min_effective="8k", keep=99).code == 4
    assert "Nothing was sent" in hard("search", **flags).out


def test_a_search_always_measures_its_baseline_and_narrows_from_it(hard, fades, folder):
    fades({4096: 100, 6144: 100, 8192: 0})
    ran = hard("search", max_seq_length="8k", num_samples=100, resolution="2k")
    assert "at least 6144 and below 8192" in ran.out and scores(folder(4096))["hard_needle"] == 100


@pytest.mark.slow
def test_a_gate_does_not_take_a_lenient_baseline_from_a_search(hard, cli, fades, job):
    fades({4096: 100, 6144: 50})
    hard(max_seq_length="4k", num_samples=20)
    assert "at least 6144" in hard("search", max_seq_length="6k", baseline_length="5k", num_samples=400, keep=60).out
    gate = {"min_effective": "6k", "keep": 60}
    assert cli("report", job["result_dir"], **gate, baseline_length="5k").code == 0
    assert cli("report", job["result_dir"], **gate).code == 4


def test_a_search_stops_at_a_baseline_that_is_not_above_chance(hard, server, folder):
    server.on_post = lambda request: "unknown"
    ran = hard("search", max_seq_length="1k,2k", baseline_length="1k", num_samples=200)
    assert ran.code == 1 and "n/a (the baseline is not clearly above chance)" in ran.out
    assert "--baseline_length" in ran.err and not folder(2048).exists()


def test_a_refused_baseline_names_the_fix(hard, server):
    server.on_get = lambda request: Response({"data": [{"id": "acme/small", "max_model_len": 3000}]})
    ran = hard("search", max_seq_length="2k,8k", num_samples=50)
    assert (ran.code, server.posts) == (1, []) and "Give a shorter --baseline_length, such as 750" in ran.err
    assert (
        "at least 2048 and below 8192"
        in hard("search", max_seq_length="2k,8k", num_samples=50, baseline_length=750).out
    )


def test_the_searches_of_two_suites_keep_their_own_verdicts_and_budgets(run, hard, cli, job):
    flags = {"max_seq_length": "1k,2k", "num_samples": 100, "budget": "400k"}
    ran = run("search", **flags, tasks="niah_single_1,hard_needle", threshold=60)
    assert "Of ruler and hard, this is of ruler" in ran.err and "hard_needle" not in ran.out
    assert hard("search", **flags, baseline_length="1k").code == 0
    suites = ruler.report(job["result_dir"]).to_dict()["models"][0]["suites"]
    assert [(each["search"]["passes"], each["search"]["finished"], each["keep"]) for each in suites.values()] == [
        (2048, True, None),
        (2048, True, 85),
    ]
    logged = sum(row["prompt_tokens"] for path in job["result_dir"].rglob("synthetic/*") for row in replies(path))
    assert sum(each["search"]["input_tokens"] for each in suites.values()) == logged


def test_a_search_of_one_task_does_not_speak_for_the_others(run, cli, server, job):
    server.on_post = lambda request: reading(request) if reader.family_of(request.prompt) == "niah" else "?"
    run(tasks="niah_single_1,vt", num_samples=5)
    run("search", num_samples=200)
    assert "effective length: 0 " in cli("report", job["result_dir"]).out


@pytest.fixture
def wordy_suite(monkeypatch, tmp_path):
    """A suite with defaults of its own, added as docs/architecture.md says."""
    (tmp_path / "table.yaml").write_text("essay_needle: {task: needle, category: wordy}")
    defaults = {"answer_prefix": "none", "tokens_to_generate": 700, "num_samples": 3}
    suite = Suite(
        "wordy", "Long replies.", {"wordy": "wordy"}, tmp_path / "table.yaml", {"needle": Niah}, defaults=defaults
    )
    monkeypatch.setitem(catalog.SUITES, "wordy", suite)


def sent(server):
    """The reply's limit and whether there is an answer prefix, for each request since the last call."""
    found = [(request.body["max_tokens"], not request.prompt.endswith("?")) for request in server.posts]
    server.posts.clear()
    return found


def test_suites_with_their_own_defaults_share_a_folder(wordy_suite, run, cli, server, folder, job):
    flags = {"tasks": "niah_single_1,essay_needle", "num_samples": None, "threads": 1, "no_save_prompts": True}
    assert run(**flags, dry_run=True).out.count("503 requests") == 2
    assert run(tasks="essay_needle", num_samples=None, no_save_prompts=True).code == 0
    assert sent(server) == [(700, False)] * 3
    assert run(**{**flags, "num_samples": 4}).code == 0
    assert sent(server) == [(128, True)] * 4 + [(700, False)]

    ran = run(tasks="essay_needle", answer_prefix="user")
    assert ran.code == 2 and "--answer_prefix: none there, user now" in ran.err
    assert run(tasks="essay_needle", temperature=1).code == run(answer_prefix="none").code == 2
    model = ruler.report(job["result_dir"]).to_dict()["models"][0]
    assert [each["settings"]["answer_prefix"] for each in (model, *model["suites"].values())] == [
        "user",
        "user",
        "none",
    ]
    assert "its hash matches" in cli("show", folder(), "essay_needle", 0).out


def test_what_the_user_gives_wins_over_a_suites_default_even_if_it_is_the_usual_one(wordy_suite, job, server):
    settings = ruler.Settings(**{**job, "tasks": "essay_needle", "num_samples": 1}, answer_prefix="user")
    ruler.run(dataclasses.replace(settings, threads=1))
    assert sent(server) == [(700, True)]


def test_a_suites_first_try_that_got_no_reply_binds_nobody(run, hard, server):
    run()
    server.on_post = lambda request: error(401, "no")
    assert hard(answer_prefix="none").code == 1
    server.on_post = reading
    assert hard(tokens_to_generate=99).code == 0 and run().code == 0


def test_shards_of_a_second_suite_join_a_folder_with_another_prefix(run, hard, cli, folder, job):
    run()
    for shard in ("0/2", "1/2"):
        hard(shard=shard, answer_prefix="none")
    assert "effective length (hard): 1024" in cli("merge", job["result_dir"]).out
    assert list(scores(folder())) == ["niah_single_1", *HARD_TASKS]
    assert "Nothing was sent" in run().out and "Nothing was sent" in hard(answer_prefix="none").out


def test_the_command_that_completes_a_shard_stays_in_that_shard(hard, cli):
    out = hard(shard="1/2").out
    words = shlex.split(next(line for line in out.splitlines() if line.startswith("To complete it: ")))[4:]
    assert "To send: 992 requests" in cli(*words, dry_run=True).out


def test_the_command_that_completes_a_suite_keeps_its_flags(hard, cli):
    out = hard(tasks="hard_needle", answer_prefix="none", stop="\\n\\n", no_save_prompts=True).out
    words = shlex.split(next(line for line in out.splitlines() if line.startswith("To complete it: ")))[4:]
    assert "To send: 1,996 requests" in cli(*words, dry_run=True).out and "--no_save_prompts" in words
