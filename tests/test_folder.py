"""Nothing paid for is lost, and nothing is mixed: stops, kills, changed settings, and other harnesses' folders."""

import json
import os
import resource
import shutil
import signal
import subprocess
import threading
from types import SimpleNamespace

import pytest

from ruler.ask.backend import Stopped
from ruler.core.lengths import parse_length
from ruler.record.task_files import TaskFiles
from tests.conftest import ROOT, RULER, as_flags
from tests.support.cases import slow
from tests.support.reader import read, reading
from tests.support.results import everything_in, manifest, replies, rows, scores, summary
from tests.support.server import DROP


def half_right(request):
    answer = read(request.prompt)
    return answer if sum(answer.encode()) % 2 else "no idea"


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), slow(signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_a_stopped_run_loses_only_what_was_in_flight(run, job, server, folder, stop, code):
    full, released = threading.Barrier(5, timeout=120), threading.Event()

    def hang_from_the_tenth(request):
        if request.number < 10:
            return half_right(request)
        full.wait()
        released.wait(120)
        return DROP

    server.on_post = hang_from_the_tenth
    flags = {"tasks": "niah_single_1,vt", "num_samples": 8, "threads": 4}
    # A shell that runs the tests in the background would hand down SIGINT as ignored.
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        [*RULER, *as_flags({**job, **flags})], stderr=subprocess.PIPE, text=True, preexec_fn=restore
    ) as process:
        full.wait()
        second = run(**flags)
        process.send_signal(stop)
        if stop is signal.SIGINT:
            assert any("Another Ctrl-C will not wait" in line for line in process.stderr)
            process.send_signal(stop)
        errors = process.communicate(timeout=60)[1]
    released.set()
    assert second.code == 1 and "Another run is using" in second.err
    assert process.returncode == code and "Traceback" not in errors and len(replies(folder())) == 10

    server.on_post = half_right
    assert (run(**flags).code, len(server.posts)) == (0, 14 + 6)
    run(**flags, run_name="unbroken")
    for name in ("summary.csv", "submission.csv", "vt.jsonl", "niah_single_1.jsonl"):
        assert (folder() / "pred" / name).read_bytes() == (folder(model="unbroken") / "pred" / name).read_bytes()


@pytest.mark.parametrize(("cut", "asked_again"), [(300, 1), (40, 0), (1, 0)], ids=["reply", "score", "newline"])
def test_a_torn_last_line_costs_at_most_that_reply(run, server, folder, cut, asked_again):
    run()
    log = folder() / "pred/log.ndjson"
    log.write_bytes(log.read_bytes()[:-cut])
    assert (run(num_samples=5).code, len(server.posts)) == (0, 5 + asked_again)
    assert sorted(row["index"] for row in replies(folder())) == [0, 1, 2, 3, 4]


def test_a_damaged_line_is_reported_and_asked_again(run, server, folder):
    run()
    log = folder() / "pred/log.ndjson"
    log.write_bytes(b"\0\0" + log.read_bytes())
    ran = run()
    assert (ran.code, len(server.posts), scores(folder())) == (
        0,
        5,
        {"niah_single_1": 100},
    ) and "damaged at line 1" in ran.err


@pytest.mark.parametrize(("length", "room"), [("1k", 6000), ("32k", 2 * 10**6)], ids=["the log", "the prompts"])
def test_a_full_disk_stops_the_run_and_keeps_what_was_written(run, job, server, folder, length, room):
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    command = [*RULER, *as_flags({**job, "num_samples": 40, "max_seq_length": length, "threads": 4})]
    ran = subprocess.run(
        command,
        capture_output=True,
        text=True,
        preexec_fn=small_disk,
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
    )
    kept = len(replies(folder(parse_length(length, "length"))))
    assert ran.returncode == 1 and "Free some space" in ran.stderr and "Traceback" not in ran.stderr
    assert kept > 5 and len(server.posts) <= kept + 4
    sent = len(server.posts)
    assert (run(num_samples=40, max_seq_length=length).code, len(server.posts)) == (0, sent + 40 - kept)


def test_room_is_checked_before_starting(run, server, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**6))
    ran = run(max_seq_length="128k")
    assert (ran.code, server.posts) == (1, []) and "--no_save_prompts" in ran.err
    assert run(max_seq_length="128k", no_save_prompts=True).code == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mode": "completion"}, "--mode: chat there, completion now"),
        ({"random_seed": 7}, "--random_seed: 42 there, 7 now"),
        ({"answer_prefix": "none"}, "--answer_prefix: user there, none now"),
        ({"temperature": 0.5}, "--temperature: 0.0 there, 0.5 now"),
        ({"tokens_to_generate": 999}, "--tokens_to_generate: not set there, 999 now"),
        ({"extra_body": '{"thinking": false}'}, "--extra_body: not set there"),
        ({"haystack": ROOT / "LICENSE"}, "--haystack: not set there"),
        ({"random_seed": 7, "max_seq_length": "2k"}, "--random_seed"),
    ],
)
def test_a_setting_that_changes_answers_is_refused(run, job, server, change, message):
    run()
    before = everything_in(job["result_dir"])
    ran = run(**change)
    assert (ran.code, len(server.posts)) == (2, 4) and message in ran.err and "--run_name" in ran.err
    assert everything_in(job["result_dir"]) == before
    assert run(**change, run_name="second").code == 0


def test_a_tokenizer_is_known_by_its_content(run, tokenizer, marking_tokenizer, tmp_path):
    moved = shutil.copytree(tokenizer, tmp_path / "moved")
    run()
    assert run(tokenizer_path=moved, num_samples=5).code == 0
    ran = run(tokenizer_path=marking_tokenizer)
    assert ran.code == 2 and "--tokenizer_path:" in ran.err


def test_a_folder_from_a_newer_release_is_refused_whole(run, cli, folder):
    run()
    (folder() / "manifest.json").write_text(json.dumps({**manifest(folder()), "format": 99}))
    assert "Upgrade ruler" in run().err and "Upgrade ruler" in cli("report", folder()).err


def write_foreign(root, style, task, total, answered):
    """Sample n asks for the word `wn`, and only the even ones were answered rightly."""
    data, predictions = [], []
    for number in range(total):
        question = f"Repeat w{number} of {task}."
        row = {"index": number, "input": f"{question} It is", "outputs": [f"w{number}"], "length": 900}
        if style == "repository":
            row |= {"index": 77, "input": question, "answer_prefix": " It is"}
        data.append(row)
        answer = "" if number % 2 else f"w{number}"
        predictions.append({**row, "input": f"{question} It is", "pred": answer, "others": {}, "truncation": -1})
    for path, lines in (
        (root / f"data/{task}/validation.jsonl", data),
        (root / f"pred/{task}.jsonl", predictions[::-1][:answered]),
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.mark.parametrize(("style", "spelling"), [("package", "acme_small"), ("repository", "acme/small")])
def test_a_folder_begun_by_nvidia_is_finished_from_its_own_data(run, cli, server, folder, style, spelling):
    root = folder(model=spelling)
    write_foreign(root, style, "niah_single_1", 4, answered=4)
    write_foreign(root, style, "vt", 4, answered=2)
    (root / "pred/summary-niah_single_1.csv").write_text("0,1\nTasks,niah_single_1\nScore,50.0\nNulls,2/4\n")
    theirs = (root / "pred/niah_single_1.jsonl").read_bytes(), (root / "data/vt/validation.jsonl").read_bytes()
    assert "unfinished: vt (2 of 4)" in cli("report", root).out

    server.on_post = lambda request: request.prompt.split()[1] if len(request.prompt) < 99 else reading(request)
    ran = run(tasks="niah_single_1,vt,fwe")
    assert ran.code == 0, ran.text
    assert sorted(request.prompt for request in server.posts if len(request.prompt) < 99) == [
        "Repeat w0 of vt. It is",
        "Repeat w1 of vt. It is",
    ]
    assert summary(root) == {"niah_single_1": (50, "2/4"), "vt": (75, "1/4"), "fwe": (100, "0/4")}
    assert theirs == (
        (root / "pred/niah_single_1.jsonl").read_bytes(),
        (root / "data/vt/validation.jsonl").read_bytes(),
    )
    assert len(rows(root / "pred/vt.jsonl")) == 4 and len(list(root.rglob("summary*.csv"))) == 1
    assert [task["made_elsewhere"] for task in manifest(root)["tasks"].values()] == [True, True, False]
    assert "made elsewhere, with settings unknown: niah_single_1, vt" in ran.out
    assert (run(tasks="niah_single_1,vt,fwe").code, len(server.posts)) == (0, 6)


def test_a_lone_summary_survives_a_run_beside_it(run, folder):
    (folder() / "pred").mkdir(parents=True)
    (folder() / "pred/summary.csv").write_text("0,1\nTasks,vt\nScore,61.5\nNulls,3/500\n")
    assert run().code == 0
    assert summary(folder()) == {"niah_single_1": (100, "0/4"), "vt": (61.5, "3/500")}


def test_scoring_leaves_a_foreign_folder_to_its_harness(cli, folder):
    write_foreign(folder(), "package", "vt", 4, answered=2)
    (folder() / "pred/summary.csv").write_text(theirs := "0,1\nTasks,vt\nScore,50.0\nNulls,1/2\n")
    assert "unfinished: vt (2 of 4)" in cli("score", folder()).out
    write_foreign(folder(), "package", "vt", 4, answered=4)
    assert cli("score", folder()).code == 0 and summary(folder()) == {"vt": (50, "2/4")}
    assert (folder() / "pred/imported-summary.csv").read_text() == theirs


def test_a_smaller_run_keeps_the_generated_data(run, folder):
    run("generate", num_samples=9)
    before = (folder() / "data/niah_single_1/validation.jsonl").read_bytes()
    assert run().code == 0 and (folder() / "data/niah_single_1/validation.jsonl").read_bytes() == before


def test_a_reply_that_comes_after_ctrl_c_does_not_turn_it_into_a_traceback(monkeypatch):
    def stopped(*_):
        raise Stopped

    monkeypatch.setattr(TaskFiles, "_finish", stopped)
    files = TaskFiles(True, None, None)
    files.stop()
    for name in ("first", "second"):
        files.write(None, name)
    assert files.wait() is None
