"""A large run has a second process build its prompts. That changes nothing but the time that it takes."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

import ruler
from ruler.core.errors import RulerError
from ruler.plan.source import SampleSource
from tests.conftest import as_flags
from tests.support.reader import reading
from tests.support.results import manifest, replies, rows
from tests.support.server import DROP

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux copies a process")
FAMILIES = "niah_single_2,niah_multikey_2,vt,cwe,fwe,qa_1"
LOWERED = "import ruler.cli, ruler.jobs.ahead as a; a._WORTH_A_COPY, a.usable_cores = 1, lambda: 2; ruler.cli.main()"


@pytest.fixture
def ahead(monkeypatch):
    """ahead() makes every run large enough. It returns the samples that this process builds from then on."""

    def start(in_copy=lambda index: None):
        here, first, build = [], os.getpid(), SampleSource.build

        def watched(self, index, question=0):
            (here.append if os.getpid() == first else in_copy)(index)
            return build(self, index, question)

        monkeypatch.setattr(SampleSource, "build", watched)
        monkeypatch.setattr("ruler.jobs.ahead._WORTH_A_COPY", 1)
        monkeypatch.setattr("ruler.jobs.ahead._TOKENS_PER_PARCEL", 4096)
        monkeypatch.setattr("ruler.jobs.ahead.usable_cores", lambda: 2)
        return here

    return start


def scored(length_folder):
    names = ("task", "index", "prompt_sha256", "score", "distractors")
    return [[row[name] for name in names] for row in replies(length_folder)]


def test_the_requests_and_the_results_are_the_same(run, server, folder, ahead):
    server.on_post = lambda request: request.prompt[-1500:].replace(". ", "\n")  # names many distractors
    flags = {"tasks": FAMILIES, "max_seq_length": "4k", "threads": 1, "num_samples": 3}
    assert run(**flags, run_name="alone").code == 0
    here = ahead()
    assert (run(**flags).code, here, multiprocessing.active_children()) == (0, [], [])

    prompts = [request.prompt for request in server.posts]
    assert prompts[:18] == prompts[18:] and scored(folder(4096)) == scored(folder(4096, "alone"))
    assert {row["task"] for row in replies(folder(4096)) if row["distractors"]} >= {"niah_multikey_2", "cwe", "fwe"}
    for path in (f"pred/{task}.jsonl" for task in FAMILIES.split(",")):
        assert rows(folder(4096) / path) == rows(folder(4096, "alone") / path)


def test_a_shard_gets_its_own_samples(run, job, ahead):
    here = ahead()
    assert (run(shard="1/2", num_samples=6).code, here) == (0, [])
    assert sorted(row["index"] for row in rows(next(job["result_dir"].rglob("replies.ndjson")))) == [1, 3, 5]


def test_what_the_copy_notices_is_said_once_and_recorded(run, folder, ahead, tmp_path):
    (tmp_path / "notes.txt").write_text("".join(f"Note {number} is about nothing much. " for number in range(40)))
    here = ahead()
    ran = run(tasks="niah_single_2", haystack=tmp_path / "notes.txt", max_seq_length="2k")
    assert (ran.code, here, ran.err.count("so the text repeats")) == (0, [], 1)
    assert "so the text repeats" in str(manifest(folder(2048)))


@pytest.mark.parametrize("end", ["killed", "raises", "hangs"])
def test_the_run_goes_on_without_the_copy(run, folder, ahead, monkeypatch, end):
    def fail(index):
        if index == 6 and end == "raises":
            raise MemoryError
        if index == 6:
            os.kill(os.getpid(), signal.SIGKILL if end == "killed" else signal.SIGSTOP)

    flags = {"tasks": "vt", "num_samples": 10, "threads": 1}
    run(**flags, run_name="alone")
    here = ahead(fail)
    monkeypatch.setattr("ruler.core.forks._STUCK_SECONDS", 0.5 if end == "hangs" else 30)
    assert (run(**flags).code, multiprocessing.active_children()) == (0, [])
    assert here[-6:] == [4, 5, 6, 7, 8, 9] and scored(folder()) == scored(folder(model="alone"))


def test_a_sample_that_cannot_be_built_still_gets_its_message(run, folder, ahead, monkeypatch):
    build = SampleSource.build

    def failing(self, index, question=0):
        if index == 6:
            raise RulerError("Sample 6 is impossible.")
        return build(self, index, question)

    monkeypatch.setattr(SampleSource, "build", failing)
    ahead()
    ran = run(tasks="vt", num_samples=10, threads=1)
    assert (ran.code, ran.err.count("Sample 6 is impossible."), len(replies(folder()))) == (1, 1, 6)


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_run_leaves_no_process_and_resumes(run, job, server, folder, stop, code):
    reached, released = threading.Event(), threading.Event()

    def hang_at_the_fourth(request):
        if request.number < 3:
            return reading(request)
        reached.set()
        released.wait(120)
        return DROP

    server.on_post = hang_at_the_fourth
    flags = {**job, "tasks": "vt", "threads": 1, "max_seq_length": "8k", "num_samples": 5000, "no_save_prompts": True}
    command = [sys.executable, "-c", LOWERED, *as_flags(flags)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        assert reached.wait(120)
        assert len(psutil.Process(process.pid).children()) == 1
        (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)  # Ctrl-C reaches both
        errors = process.communicate(timeout=60)[1]  # the copy holds this pipe open for as long as it lives
    released.set()
    assert process.returncode == code and "Traceback" not in errors

    server.on_post = reading
    assert (run(**{**flags, "num_samples": 5}).code, len(server.posts)) == (0, 4 + 2)


def test_the_worker_of_a_pool_generates_on_one_core(tokenizer, folder, job, monkeypatch):
    monkeypatch.setattr("ruler.jobs.generate._WORTH_COPIES", 0)
    settings = {name: job[name] for name in ("model", "tokenizer_path", "result_dir", "max_seq_length", "num_samples")}
    worker = multiprocessing.get_context("fork").Process(
        target=lambda: ruler.generate(ruler.Settings(**settings, tasks="vt,cwe")), daemon=True
    )
    worker.start()
    worker.join(120)
    assert worker.exitcode == 0 and len(rows(folder() / "data/cwe/validation.jsonl")) == 4


def test_nothing_is_said_about_a_length_that_is_never_sent(run, ahead, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("".join(f"Note {number} is about nothing much. " for number in range(500)))
    flags = {"tasks": "niah_single_2", "haystack": tmp_path / "notes.txt", "max_seq_length": "2k,16k", "threads": 1}
    ahead()
    monkeypatch.setattr("ruler.jobs.ahead._TOKENS_PER_PARCEL", 16_384)
    capped = run(**flags, no_anchor_gate=True, price="100,1", max_cost=1)
    assert "--max_cost" in capped.err and "so the text repeats" not in capped.err + capped.out
    assert "At 16384: the haystack" in run(**flags, no_anchor_gate=True).err


def test_the_tokenizers_own_threads_do_not_hang_a_copy(job, folder):
    lowered = "g._WORTH_COPIES, g.usable_cores = 0, lambda: 2"
    program = f"import ruler.cli, ruler.jobs.generate as g; {lowered}; ruler.cli.main()"
    flags = as_flags({**job, "url": None, "tasks": "vt,niah_single_2,qa_1", "max_seq_length": "32k"})
    environment = {**os.environ, "TOKENIZERS_PARALLELISM": "true"}
    with subprocess.Popen([sys.executable, "-c", program, "generate", *flags], env=environment) as process:
        try:
            assert process.wait(60) == 0
        finally:
            process.terminate()
    assert len(rows(folder(32768) / "data/qa_1/validation.jsonl")) == 4
