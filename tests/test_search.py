"""The search: its statistics in simulation, and the command against an endpoint that fades with length."""

import json
import random
import re
import statistics
import time
import zlib

import numpy as np
import pytest

import ruler
from ruler.analyse.search_plan import Precision, SearchPlan, doubling_lengths
from ruler.analyse.sequential import LengthTest
from ruler.suites.ruler.leaderboard import published
from tests.support import reader, toy_tokenizers
from tests.support.official import BAR, OFFICIAL_TASKS
from tests.support.results import manifest, replies
from tests.support.server import DROP, Response, completion, error
from tests.support.simulated_models import draw_scores, simulate_search, task_means


def test_the_published_models_get_their_verdict_for_far_fewer_tokens():
    runs = [
        simulate_search(row.averages, (number, seed)) for number, row in enumerate(published()) for seed in range(2)
    ]
    assert statistics.median(run.saving for run in runs) >= 30  # 88 runs are too few for the benchmark's figure
    assert statistics.fmean(run.answered for run in runs) >= 0.97
    assert statistics.fmean(run.wrong for run in runs) <= 0.05


@pytest.mark.parametrize("unevenness", [0, 1, 3])
def test_looking_after_every_round_keeps_the_error(unevenness):
    verdicts = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        means, test = task_means(BAR, rng, unevenness), LengthTest(dict.fromkeys(OFFICIAL_TASKS, 60), BAR, 0.1, 0.1)
        while not test.verdict:
            test.record(
                {task: draw_scores(task, means[task], len(taken), rng) for task, taken in test.next_round().items()}
            )
        verdicts.append(test.verdict)
    assert verdicts.count("pass") <= 15 and verdicts.count("fail") <= 15


def test_tasks_that_vary_get_more_samples():
    test, rng = LengthTest({"steady": 500, "varying": 500}, 75, 0.001, 0.001), random.Random(0)
    while test.samples < 400:
        test.record(
            {
                task: [1 if task == "steady" else rng.randrange(2) for _ in taken]
                for task, taken in test.next_round().items()
            }
        )
    assert test.counts["varying"] > 1.7 * test.counts["steady"]


def test_a_rise_with_length_is_flagged():
    plan = SearchPlan([4096, 8192], {"vt": 200}, 50, Precision())
    while length := plan.next_length():
        taken = plan.tests[length].next_round()["vt"]
        plan.tests[length].record({"vt": [index % 2 if length == 4096 else 1 for index in taken]})
    assert (plan.tests[4096].verdict, plan.passes, plan.contrary_evidence()) == ("too_close", 8192, [(4096, 8192)])


def test_the_candidates_double_up_to_the_claim():
    assert doubling_lengths(32768) == [4096, 8192, 16384, 32768]
    assert doubling_lengths(20000) == [4096, 8192, 16384, 20000]


@pytest.fixture
def fading(server, tokenizer):
    """fading(9000) reads well up to that many tokens, and beyond it misses half, by the prompt's hash."""
    count = toy_tokenizers.counter(tokenizer)

    def install(limit, jitter=0.0):
        def answer(request):
            time.sleep(random.random() * jitter)
            tokens = count(request.prompt) + 30
            missed = tokens > limit and zlib.crc32(request.prompt.encode()) % 2
            return completion(request, "?" if missed else reader.read(request.prompt), prompt_tokens=tokens)

        server.on_post = answer
        return answer

    return install


@pytest.fixture
def search(run):
    defaults = {"tasks": "all", "max_seq_length": None, "num_samples": None, "claimed": "32k", "no_save_prompts": True}
    return lambda **changes: run("search", **{**defaults, **changes})


def saved_search(folder):
    return json.loads((folder().parent.parent / "search.json").read_text())


def test_it_finds_the_cliff_and_a_full_run_reuses_its_replies(search, fading, run, cli, server, folder, job):
    fading(9000)
    ran = search(no_save_prompts=None)
    assert ran.code == 0, ran.text
    assert "effective length: 8192 (largest length with avg >= 85.6)\ncliff at 16384" in ran.out
    assert "search bracket  : at least 8192 and below 16384 (95% confidence)" in ran.out
    at_the_cliff = saved_search(folder)["lengths"]["16384"]["estimate"]
    assert ran.out.splitlines()[-3:] == [
        "acme/small holds to 8K tokens of the 32K claimed.",
        f"It scores 100.0 at 8K and {at_the_cliff:.1f} at 16K, against a bar of 85.6.",
        "With 95% confidence, no pass or fail is wrong, except where the true score is within 1 point of the bar.",
    ]
    assert len(server.posts) < 400 and sum(saved_search(folder)["lengths"]["32768"]["taken"].values()) <= 26
    assert (folder(8192) / "pred/summary.csv").exists() and (folder(8192) / "pred/qa_2.jsonl").exists()

    report = cli("report", job["result_dir"]).out
    assert report == re.sub(r"Results are in .*\nUsed: .*\n\n", "", ran.out) and "stopped early by a search" in report
    assert cli("report", job["result_dir"], min_effective="8k").code == 0
    assert cli("report", job["result_dir"], min_effective="16k").code == 3

    sent = len(server.posts)
    assert "Nothing was sent" in search().out and len(server.posts) == sent
    known = len(replies(folder(8192)))
    assert run(tasks="all", max_seq_length="8k", num_samples=15).code == 0
    assert len(server.posts) == sent + 13 * 15 - known
    assert not any(task["stopped_early"] for task in manifest(folder(8192))["tasks"].values())


def test_the_samples_that_count_depend_on_neither_timing_nor_interruptions(search, fading, server, folder):
    fading(5000)
    search(claimed="8k", threads=1, run_name="steady")
    expected = json.loads((folder(model="steady").parent.parent / "search.json").read_text())["lengths"]

    answer, stop_at = fading(5000, jitter=0.02), len(server.posts) + 60
    server.on_post = lambda request: error(402, "no credit") if request.number >= stop_at else answer(request)
    assert search(claimed="8k", threads=16).code == 1
    assert not saved_search(folder)["finished"]
    server.on_post = answer
    assert search(claimed="8k", threads=7).code == 0
    assert saved_search(folder)["lengths"] == expected


def test_a_resolution_narrows_the_cliff(search, fading):
    fading(6500)
    assert "at least 6144 and below 7168" in search(claimed="8k", resolution="1k", tasks="niah_single_2,vt").out


def test_a_length_on_the_bar_is_too_close_to_call(search, fading):
    fading(5000)
    ran = search(claimed="8k", tasks="niah_single_2,vt", threshold=50, num_samples=20)
    assert ran.code == 0 and "too close to call at 8192" in ran.out
    assert "effective length: 4096 " in ran.out and "search bracket  : at least 4096 (95%" in ran.out


@pytest.mark.parametrize("cap", [{"budget": "600k"}, {"max_cost": 1.2, "price": 2}])
def test_the_budget_is_never_exceeded(search, fading, server, cap):
    answer, billed = fading(10**6), []

    def billing(request):
        response = answer(request)
        billed.append(response.body["usage"]["prompt_tokens"] + 7)
        return DROP if request.number % 9 == 5 else response  # billed, but lost

    server.on_post = billing
    for _ in range(2):  # the second run is the same search, on the same budget
        ran = search(**cap, threads=8)
        assert ran.code == 0 and "stopped at its budget" in ran.out
    assert 400_000 < sum(billed) <= 600_000


def test_a_window_just_under_a_candidate_is_tested_in_its_place(search, server):
    server.on_get = lambda request: Response({"data": [{"id": "acme/small", "max_model_len": 8000}]})
    ran = search(tasks="niah_single_2,vt")
    assert ran.code == 0 and "effective length: 8000 (largest length with avg >= 85.6) [screening read]" in ran.out
    assert "8192 does not pass, as the server refuses it as too long" in ran.out


def test_a_length_that_the_server_refuses_does_not_pass(job, server):
    too_long = error(400, "This model's maximum context length is 6000 tokens.")
    server.on_post = lambda request: too_long if len(request.prompt) > 20_000 else reader.reading(request)
    settings = ruler.Settings(**{**job, "tasks": "niah_single_2", "num_samples": 500, "max_seq_length": "4k,8k,16k"})
    report = ruler.search(settings)
    assert report.effective_length == 4096
    assert "maximum context length is 6000" in report.render() and "lower bound" not in report.render()


def test_a_broken_setup_stops_at_the_anchor(search, server):
    server.on_post = lambda request: "no idea"
    ran = search()
    assert (ran.code, len(server.posts)) == (3, 20)


@pytest.mark.parametrize("flags", [{"tasks": "niah_single_1"}, {"confidence": 0.5}, {"threshold": 50}])
def test_a_laxer_search_passes_no_gate(search, cli, job, flags):
    assert search(claimed="4k", **flags).code == 0
    assert cli("report", job["result_dir"], min_effective="4k").code == 4


def test_a_fuller_run_has_the_last_word_before_or_after_a_search(search, run, server):
    server.on_get = lambda request: Response({"data": [{"id": "acme/small", "max_model_len": 5000}]})
    assert "below 8192" in search(tasks="vt", threshold=50).out
    server.on_get = lambda request: Response("", 404)
    assert "search bracket  : at least 4096 (" in run(tasks="vt", max_seq_length="8k", threshold=50).out
    assert (
        "effective length: 8192 (largest length with avg >= 85.6)"
        in run(tasks="vt", max_seq_length="4k", num_samples=60).out
    )
    assert "effective length: 8192 " in search(tasks="vt", claimed="8k", num_samples=2).out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"budget": "150k"}, "before any verdict"),
        ({"budget": "100k", "max_seq_length": "16k,32k"}, "before any verdict"),
        ({"tokens_to_generate": 32000}, "Only --tokens_to_generate is in the way"),
    ],
)
def test_a_search_that_measured_nothing_gives_no_effective_length(search, server, flags, message):
    server.on_get = lambda request: Response({"data": [{"id": "acme/small", "max_model_len": 32768}]})
    ran = search(**flags)
    assert ran.code == 1 and message in ran.err and not re.search(r"effective length: \d", ran.out)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"claimed": None}, "needs --claimed"),
        ({"bracket": 1}, "--bracket must be"),
        ({"tolerance": -1}, "--tolerance must be"),
        ({"need": "much"}, "--need takes"),
        ({"max_drop": 3}, "lists `models`"),
        ({"output": "gate.pdf"}, "no format for .pdf"),
        ({"bracket": 2, "resolution": "1k"}, "Give one of the two"),
        ({"batch": True}, "A search cannot use --batch"),
        ({"confidence": 95}, "such as 0.95"),
        ({"budget": "lots"}, "--budget takes tokens"),
        ({"budget": "$5"}, "use --max_cost"),
    ],
)
def test_wrong_usage(search, server, flags, message):
    ran = search(**flags)
    assert (ran.code, server.posts) == (2, []) and message in ran.err


def test_an_outage_in_the_first_rounds_is_waited_for(run, server, waits):
    back = waits.now() + 600
    server.on_post = lambda request: (
        error(503, "Down") if request.number and waits.now() < back else reader.reading(request)
    )
    ran = run("search", no_anchor_gate=True, num_samples=40)
    assert ran.code == 0 and "The server is back" in ran.err and "effective length: 1024" in ran.out
