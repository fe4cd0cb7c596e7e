"""ruler report and ruler compare."""

import csv
import json
import os
import shlex
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

import ruler
from ruler.suites.ruler.leaderboard import published
from tests.conftest import ROOT
from tests.support.made_up_results import write_replies, write_summaries
from tests.support.official import OFFICIAL_TASKS
from tests.support.reader import needles_in, read
from tests.support.results import summary
from tests.support.server import completion

HOSTILE = '<script>document.title="owned"</script><img src=x onerror="document.title=1"> | **b** $x^$ \x1b[2J'


def test_the_lines_that_scripts_grep(cli, tmp_path):
    write_summaries(tmp_path / "model", {4096: 96, 32768: 90, 131072: 55.2})
    assert (
        "claimed length  : 131072\n"
        "effective length: 32768 (largest length with avg >= 85.6)\n"
        "cliff at 131072: avg 55.2 drops below the bar\n"
    ) in cli("report", tmp_path, claimed="128k").out
    assert "effective length: 4096 (largest length with avg >= 91)\n" in cli("report", tmp_path, threshold=91).out


@pytest.mark.parametrize(
    ("averages", "lines"),
    [
        ({4096: 60}, ["effective length: 0 ("]),
        (
            {4096: 96, 8192: 85.6},
            ["effective length: 8192 (", "a lower bound", "too close to call at 8192", "no practical number"],
        ),
        ({4096: 85.58}, ["effective length: 0 (", "avg 85.58 drops"]),
        ({4096: 86.2}, ["too close to call at 4096", "about 2000 samples per task should settle it"]),
        ({4096: 70, 8192: 95, 16384: 10}, ["effective length: 8192 (", "dip at 4096", "cliff at 16384"]),
    ],
)
def test_the_verdicts_edge_cases(cli, tmp_path, averages, lines):
    out = cli("report", write_summaries(tmp_path, averages)).out
    assert [line for line in lines if line not in out] == []


def test_the_published_figures_follow_from_the_published_scores(tmp_path):
    measured = [row for row in published() if not row.by_maker]
    for number, row in enumerate(measured):
        (model,) = ruler.report(write_summaries(tmp_path / str(number), row.averages)).to_dict()["models"]
        assert (model["effective_length"], model["lower_bound"]) == (row.effective, row.lower_bound), row.model
        assert model["paper_averages"] == pytest.approx(row.paper_averages, abs=0.1), row.model
    assert len(measured) == 32


def test_a_length_with_other_tasks_is_left_out_and_a_missing_score_is_no_zero(cli, tmp_path):
    write_summaries(tmp_path, {4096: 96, 8192: 70})
    write_summaries(tmp_path, {16384: 100}, tasks=["niah_single_1", "vt"])
    write_summaries(tmp_path, {32768: ""})
    out = cli("report", tmp_path).out
    assert "effective length: 4096 " in out and "At 16K: 2 official tasks have a score" in out
    lengths = json.loads(cli("report", tmp_path, format="json").out)["models"][0]["lengths"]
    assert [(length["average"], length["counted"]) for length in lengths] == [
        (96, True),
        (70, True),
        (100, False),
        (None, False),
    ]


def test_a_screening_read_gives_the_command_that_completes_it(run, cli, folder):
    out = run(model="acme/it's $(small)", random_seed=0, mode="completion", stop="a b", max_seq_length="2k").out
    assert "[screening read]" in out and "1 of the 13 tasks, with 4 samples per task" in out
    words = shlex.split(next(line for line in out.splitlines() if line.startswith("To complete it: ")))[4:]
    assert cli(*words, "--dry_run").out.splitlines()[-1].startswith("To send: 6,496 requests")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff0,1,2\r\nTasks,vt,fwe\r\nScore,96.4,100\r\nNulls,2/500,0/500\r\n",
        "sep=;\n0;1;2;\n\nTasks;vt;fwe;\n;;;\nScore;96,4;100,0;\nNulls;2/500;0/500;\n",
        'My results\n,Tasks, vt ,,"fwe"\n,Score,"96,4%",,100.0\n,Nulls,\'2/500,,0/500',
        "Tasks\tvt\tfwe\nScore\t96.4\t100\nNulls\t2/500\t0/500\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_summary_that_went_through_a_spreadsheet_reads_the_same(tmp_path, text, encoding):
    path = write_summaries(tmp_path, {4096: 0}) / "synthetic/4096/pred/summary.csv"
    path.write_bytes(text.encode(encoding))
    tasks = ruler.report(tmp_path).to_dict()["models"][0]["lengths"][0]["tasks"]
    assert {name: (task["score"], task["nulls"], task["samples"]) for name, task in tasks.items()} == {
        "vt": (96.4, 2, 500),
        "fwe": (100, 0, 500),
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Tasks,vt\nScore,96,4\nNulls,0/5", "decimal commas"),
        ("Tasks,vt\nScore,964\nNulls,0/5", "from 0 to 100"),
        ("Tasks,vt\nScore,96\nNulls,20-Feb", "made it a date"),
        ("Tasks,Score\nvt,96", "not a RULER summary"),
        ("", "not a RULER summary"),
    ],
)
def test_a_summary_that_cannot_be_read_names_the_cause(cli, tmp_path, text, cause):
    (write_summaries(tmp_path, {4096: 0}) / "synthetic/4096/pred/summary.csv").write_text(text)
    ran = cli("report", tmp_path)
    assert ran.code == 2 and cause in ran.err and "summary.csv" in ran.err


def test_wrong_answers_are_sorted_and_the_strict_score_counts_distractors(run, server, job):
    def answer(request):
        right, everything = read(request.prompt), [value for _, value in needles_in(request.prompt)]
        other = next(value for value in everything if value != right)
        replies = [right, " ".join(everything), other, "", completion(request, "it is", "length"), "no idea"]
        return replies[request.number] if request.number < 6 else right.split(", ")[0]

    server.on_post = answer
    run(tasks="niah_multikey_2,niah_multiquery", num_samples=6, threads=1)
    tasks = ruler.report(job["result_dir"]).to_dict()["models"][0]["lengths"][0]["tasks"]
    keys, queries = tasks["niah_multikey_2"], tasks["niah_multiquery"]["breakdown"]
    assert (keys["score"], keys["breakdown"]["strict"]) == (33.33, 16.67)
    wrong = keys["breakdown"]["wrong"]
    assert [wrong[kind] for kind in ("distractor", "empty", "cut_off", "other")] == [1, 1, 1, 1]
    assert sum(wrong.values()) == 4 and wrong["partial"] == wrong["format"] == 0
    assert queries["wrong"]["partial"] == 6 and [sum(column) for column in zip(*queries["by_depth"], strict=True)] == [
        6,
        24,
    ]


def test_depth_shows_a_model_that_loses_the_start(run, server, job):
    server.on_post = lambda request: read(request.prompt[request.prompt.index("\n") + len(request.prompt) // 2 :])
    out = run(tasks="niah_single_2", max_seq_length="4k", num_samples=60).out
    accuracy = {line.split()[0]: line.split()[1] for line in out.splitlines() if "% " in line and "(of " in line}
    assert [accuracy[depth] for depth in ("0-20%", "20-40%", "60-80%", "80-100%")] == ["0", "0", "100", "100"]
    assert "median latency, s" in out and "input tokens/s" in out


def test_collapsed_tracing_is_pointed_out(run, server):
    server.on_post = lambda request: "no idea" if "VAR" in request.prompt else read(request.prompt)
    assert "single-needle retrieval holds while tracing collapsed" in run(tasks="niah_single_1,vt").out


@pytest.mark.parametrize(
    ("averages", "tasks", "code"),
    [
        ({32000: 95}, OFFICIAL_TASKS, 0),
        ({32768: 70, 65536: 95}, OFFICIAL_TASKS, 0),
        ({4096: 95, 32768: 70}, OFFICIAL_TASKS, 3),
        ({4096: 70}, OFFICIAL_TASKS, 3),
        ({32768: 86}, OFFICIAL_TASKS, 4),
        ({4096: 95}, OFFICIAL_TASKS, 4),
        ({4096: 95, 65536: 70}, OFFICIAL_TASKS, 4),
        ({32768: 100}, list(OFFICIAL_TASKS)[1:], 4),
    ],
)
def test_the_min_effective_gate(cli, tmp_path, averages, tasks, code):
    assert cli("report", write_summaries(tmp_path, averages, tasks=tasks), min_effective="32k").code == code


@pytest.mark.parametrize(
    ("new", "changes", "code", "words"),
    [
        ({4096: 95, 32768: 90}, {}, 0, "gate: PASS"),
        ({4096: 95, 32000: 91}, {}, 0, "Counted as one length: 32,000 and 32K"),
        ({4096: 95, 32768: 85}, {}, 3, "at 32768: the change is -5.0"),
        ({4096: 95, 32768: 90}, {"prompts": "other"}, 4, "samples per task should settle it"),
        ({4096: 95}, {}, 4, "at 32768: the new run has no score"),
        ({4096: 100, 32768: 100}, {"tasks": list(OFFICIAL_TASKS)[1:]}, 4, "lacks niah_single_1"),
    ],
)
def test_the_regression_gate(cli, tmp_path, new, changes, code, words):
    base = write_replies(tmp_path / "base", {4096: 95, 32768: 90})
    ran = cli("compare", base, write_replies(tmp_path / "new", new, **changes), max_drop=2)
    assert ran.code == code and words in ran.out


def test_a_comparison_pairs_samples_names_flips_and_lists_differences_first(cli, tmp_path):
    base = write_replies(tmp_path / "base", {4096: 90}, tasks=["vt"])
    new = write_replies(tmp_path / "new", {4096: 88}, tasks=["vt"], mode="completion")
    other = write_replies(tmp_path / "other", {4096: 88}, tasks=["vt"], prompts="other")
    paired, unpaired = (pair["lengths"][0] for pair in ruler.compare([base, new, other]).to_dict()["changes"])
    assert (paired["paired"], unpaired["paired"], paired["change"], unpaired["change"]) == (True, False, -2, -2)
    assert unpaired["interval"][0] < paired["interval"][0] < -2 < paired["interval"][1] < unpaired["interval"][1]
    first, second = paired["tasks"]["vt"]["worse"]
    out = cli("compare", base, new).out
    assert (
        out.startswith("Differs in mode: chat for base; completion for new.")
        and f"2 samples got worse: vt {first}, {second}\n" in out
    )


def test_models_are_ranked_among_the_published_ones(cli, tmp_path):
    write_summaries(tmp_path / "weak", {4096: 90, 131072: 20})
    write_summaries(tmp_path / "strong", {4096: 99, 131072: 99})
    ranking = json.loads(cli("compare", tmp_path, leaderboard=True, claimed="128k,1m", format="json").out)["ranking"]
    assert len(ranking) == 46 and (ranking[0]["name"], ranking[0]["claimed_length"]) == ("strong", 131072)
    assert next(row for row in ranking if row["name"] == "weak")["claimed_length"] == 2**20
    out = cli("compare", tmp_path / "weak", leaderboard=True).out
    assert "Qwen3-8B (8B) [maker's own]" in out and "Hsieh et al." in out
    assert cli("compare", tmp_path, claimed="1k,2k,3k").code == cli("compare", tmp_path / "weak").code == 2


def test_every_format_and_plot_is_written_and_keeps_text_as_text(cli, tmp_path):
    model = write_replies(tmp_path / "model", {4096: 95, 8192: 50}, samples=20, wrong=HOSTILE, model=f"={HOSTILE}")
    for command in (["report", model], ["compare", model, "--leaderboard"]):
        for name, picture in (("r.md", "c.png"), ("r.csv", "c.svg"), ("r.json", None), ("r.txt", None)):
            assert cli(*command, output=tmp_path / name, plot=picture and tmp_path / picture).code == 0
            assert "\x1b" not in (tmp_path / name).read_text() or name == "r.csv"
        assert "<script>" not in (tmp_path / "r.md").read_text() and "\\| \\*\\*b" in (tmp_path / "r.md").read_text()
        row = next(
            row for row in csv.DictReader((tmp_path / "r.csv").read_text().splitlines()) if row["task"] == "average"
        )
        assert (row["model"][:3], row["length"], row["score"], row["effective_length"]) == (
            "'=<",
            "4096",
            "95.0",
            "4096",
        )
        assert json.loads((tmp_path / "r.json").read_text())["format"] == 1
        assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG") and ElementTree.parse(
            tmp_path / "c.svg"
        ).getroot().tag.endswith("svg")
    assert cli("report", model, plot=tmp_path / "c.gif").code == cli("report", model, format="pdf").code == 2


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
@pytest.mark.parametrize("command", ["report", "compare"])
def test_the_page_opens_in_a_browser_and_a_models_text_stays_text(cli, tmp_path, command):
    for name in ("one", "two"):
        write_replies(
            tmp_path / "results" / name, {4096: 95, 8192: 50}, samples=20, wrong=HOSTILE, model=name + HOSTILE
        )
    page = tmp_path / "report.html"
    assert cli(command, tmp_path / "results", claimed="8k", output=page).code == 0
    flags = [
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    flags += ["--disable-sync", "--disable-quic", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    dom = subprocess.run(
        ["chromium", *flags, page.as_uri()], capture_output=True, text=True, timeout=180, check=True
    ).stdout
    assert "<title>RULER: one&lt;script&gt;" in dom and "4K tokens of the 8K claimed" in dom
    assert all(part in dom for part in ("<svg", "Accuracy by depth", "Failing examples", "Settings"))
    assert not any(part in dom for part in ("<script", "<img", "<link", 'href="http', "url(http"))


def test_a_folder_of_format_1_opens_whole(cli, tmp_path):
    """Every later release must pass this unchanged: see docs/formats.md."""
    root = shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "results")
    expected = json.loads((root / "expected.json").read_text())
    assert {str(length): tasks for length, tasks in ruler.report(root / "small").scores.items()} == expected
    before = {path: summary(path) for path in root.glob("*/synthetic/*")}
    assert cli("score", root).code == cli("report", root, format="html").code == 0
    assert {path: summary(path) for path in before} == before and before
    assert "search bracket  : " in cli("report", root / "searched").out
    flags = {
        "backend": "hf",
        "dtype": "float32",
        "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "wording": root / "wording.yaml",
    }
    flags |= {"tasks": "niah_single_1,niah_multikey_2", "max_seq_length": "400,512", "num_samples": 2}
    assert "Nothing was sent" in cli(**flags, result_dir=root, run_name="small").out
