"""Several questions on one context: the cache, the bill, the statistics, and every other feature."""

import json
import re
import threading
import time
from collections import Counter

import pytest
from pydantic import TypeAdapter

import ruler
from benchmarks.frontier import coverage
from tests.support import toy_tokenizers
from tests.support.frontier_solvers import answering, turns_of
from tests.support.results import replies, scores
from tests.support.server import completion, error
from tests.support.vendors import Tariff, Vendor, marked_start
from tests.test_native_routes import PARAMETERS

ANTHROPIC = Tariff(1, 5, cached=0.1, write=1.25, needs_marker=True)


@pytest.fixture(autouse=True)
def small(job, server):
    job.update(tasks="tally,graph_walk", difficulty="easy", questions_per_context=4, max_seq_length="4k", num_samples=3)
    server.on_post = answering


@pytest.fixture
def vendor(tokenizer):
    with Vendor(toy_tokenizers.counter(tokenizer), lambda prompt: "Answer: 7", ANTHROPIC) as running:
        yield running


def context_of(request):
    return "".join(turns_of(request.body)).rpartition("Question:")[0]


def verdict(cli, folder, *words):
    return json.loads(cli("report", folder().parent.parent, *words, format="json").out)["models"][0]["suites"][
        "frontier"
    ]


def test_a_contexts_first_question_goes_alone_while_other_contexts_fill_the_pool(run, server):
    answered, early, active, lock = set(), Counter(), [0, 0], threading.Lock()

    def answer(request):
        with lock:
            early[context_of(request)] += context_of(request) not in answered
            active[:] = active[0] + 1, max(active[1], active[0] + 1)
        time.sleep(0.05)
        with lock:
            answered.add(context_of(request))
            active[0] -= 1
        return answering(request)

    server.on_post = answer
    ran = run(threads=4)
    assert ran.code == 0 and len(server.posts) == 24 and list(early.values()) == [1] * 6 and active[1] > 1
    assert ran.err.count("reports no cached tokens") == 1
    assert {request.body["max_tokens"] for request in server.posts} == {16_384}
    assert all(request.prompt.endswith("and nothing else.") for request in server.posts)


def test_the_context_is_the_sample(cli, run, server, folder):
    server.on_post = lambda request: "Let me think. " * 20 if "How many" in request.prompt else answering(request)
    ran = run(tasks="tally")
    task = verdict(cli, folder)["lengths"][0]["tasks"]["tally"]
    assert (task["score"], task["samples"], task["breakdown"]["wrong"]["format"]) == (50, 3, 6)
    assert json.loads((folder(4096) / "pred/per_sample_scores.json").read_text()) == {"tally": [50] * 3}
    assert sorted((row["index"], row["question"]) for row in replies(folder(4096))) == [divmod(n, 4) for n in range(12)]
    assert re.search(r"not in the form asked for +6", ran.out) and "Difficulty: easy." in ran.out
    assert "tally 1.1 at 4K" in cli("show", folder(4096), failed=True).out


@pytest.mark.parametrize("correlation", [0, 0.1, 0.5])
def test_intervals_cover_whatever_the_correlation_within_a_context(correlation):
    assert coverage(20, 8, correlation, runs=1500)[0] >= 0.94


def test_the_report_says_how_an_answer_was_wrong_in_its_tasks_own_terms(cli, run, server, folder):
    def answer(request):
        right = answering(request)
        if "clipping" in request.prompt:
            request.body["messages"][-1]["content"] = request.body["messages"][-1]["content"].replace(
                "number 2", "number 1"
            )
            return answering(request)
        if "How many" in request.prompt:
            return f"Answer: {int(right.split()[-1]) - 2}"
        return right.rpartition(",")[0] + ", zz0000, zz0001" if "distance" in request.prompt else right

    server.on_post = answer
    assert re.search(r"  copied an earlier reply +50%", run(tasks="nth_reply,graph_walk,tally").out)
    assert "Question: I asked several times" in cli("show", folder(4096), "nth_reply", failed=True).out
    found = {name: task["measures"] for name, task in verdict(cli, folder)["lengths"][0]["tasks"].items()}
    assert found["graph_walk"] == {"exact": 0, "missed": 1, "invented": 2}
    assert found["tally"] == {"count": 0, "off_by": 2, "too_low": 1, "top": 1, "quarter": 1}
    assert found["nth_reply"] == {"first": 1, "nth": 0, "earlier": 0.5, "later": 0, "neighbour": 0}


def test_anthropics_cache_is_asked_for_and_the_dry_run_foresees_the_bill(cli, run, vendor, folder):
    flags = {"url": f"{vendor.url}/messages", "price": "1,5,0.1", "tokens_to_generate": 16, "tasks": "tally,nth_reply"}
    foreseen = re.search(
        r"To send: 24 requests.*about \$(\S+), at most \$(\S+); a cache can serve 7\d%", run(dry_run=True, **flags).out
    )
    ran = run(**flags)
    with_hits, most = map(float, foreseen.groups())
    assert ran.code == 0 and "no cached tokens" not in ran.err, ran.text
    assert vendor.bill == pytest.approx(with_hits, rel=0.1) and vendor.bill < most / 2
    assert ruler.report(folder(4096)).to_dict()["models"][0]["cost"]["spent"] == pytest.approx(vendor.bill)
    assert all(marked_start(request.body) == context_of(request) + "Question:" for request in vendor.posts)


def test_a_cap_counts_on_the_hits_that_it_has_seen(run, vendor):
    flags = {"url": f"{vendor.url}/messages", "price": "1,5,0.1", "tokens_to_generate": 16, "threads": 1}
    ran = run(**flags, max_seq_length="4k,8k", max_cost=0.2, no_anchor_gate=True)
    assert ran.code == 0 and 0.1 < vendor.bill <= 0.2, ran.text  # uncached, 8K alone would cost more than that


@pytest.mark.parametrize(("route", "is_cached"), [("messages", True), ("chat/completions", False)])
def test_one_context_shows_whether_a_cap_that_needs_the_cache_is_enough(run, vendor, route, is_cached):
    ran = run(url=f"{vendor.url}/{route}", price="1,5,0.1", tokens_to_generate=16, max_cost=0.07)
    assert (ran.code, len(vendor.posts)) == ((0, 24) if is_cached else (1, 4)) and vendor.bill <= 0.07, ran.text


def test_no_saving_is_promised_on_a_route_with_no_cache(run):
    ran = run(provider="anthropic", price="1,5,0.1", dry_run=True)
    assert "cache hits" not in ran.out and "Use --mode messages" in ran.err


def test_a_capped_search_expects_replies_of_the_usual_size(run, vendor):
    ran = run("search", url=vendor.url, price="1,5", max_seq_length="4k", max_cost=0.3)
    assert vendor.posts and vendor.bill <= 0.3 and "budget" not in ran.text, ran.text


@pytest.mark.parametrize(
    ("provider", "mode", "model", "marker", "key"),
    [
        ("anthropic", "messages", "claude", "cache_control", None),
        ("openai", "chat", "gpt-6-luna", "prompt_cache_breakpoint", "prompt_cache_key"),
        ("openai", "responses", "gpt-6-luna", "prompt_cache_breakpoint", "prompt_cache_key"),
        ("openai", "chat", "gpt-4o", None, "prompt_cache_key"),
        ("openrouter", "chat", "anthropic/claude", "cache_control", "session_id"),
        ("vllm", "chat", "any", None, None),
    ],
)
def test_each_provider_gets_its_own_marker_and_key(run, vendor, provider, mode, model, marker, key):
    flags = {
        "url": vendor.url,
        "provider": provider,
        "mode": mode,
        "model": model,
        "stream": True,
        "tasks": "nth_reply",
    }
    assert run(**flags, num_samples=2).code == 0
    body = vendor.posts[0].body
    assert set(re.findall(r"cache_control|prompt_cache_breakpoint", json.dumps(body))) == {marker} - {None}
    assert body.keys() & {"prompt_cache_key", "session_id"} == {key} - {None}
    assert sorted(Counter(request.body.get(key) for request in vendor.posts).values()) == ([4, 4] if key else [8])
    shape = TypeAdapter(PARAMETERS[mode])  # it must outlive the lazy lists that it makes
    checked = shape.validate_python(body)
    last = list(checked.get("messages") or checked["input"])[-1]["content"]
    assert provider == "openrouter" or not marker or marker in next(iter(last))

    vendor.posts.clear()
    assert run(**flags, questions_per_context=1, run_name="alone").code == 0
    assert not re.search("cache_control|breakpoint|cache_key|session_id", json.dumps(vendor.posts[0].body))


def test_a_server_that_does_not_know_the_marker_is_asked_without_it(run, vendor):
    def older(request):
        known = not marked_start(request.body) and "prompt_cache_options" not in request.body
        return vendor.post(request) if known else error(400, "Unknown parameter: 'prompt_cache_options'.")

    vendor.on_post = older
    assert run(url=vendor.url, provider="azure").code == 0


def test_only_the_missing_question_is_sent_again_and_a_context_with_a_hole_has_no_score(cli, run, server, folder):
    server.on_post = lambda request: error(400, "no") if request.number == 2 else answering(request)
    assert run(tasks="tally", threads=1).code == 1 and len(replies(folder(4096))) == 11
    refused = server.posts[2].prompt
    server.on_post = lambda request: error(400, "no") if request.prompt == refused else answering(request)
    assert run(tasks="tally", allow_failures=50).code == 0
    task = verdict(cli, folder)["lengths"][0]["tasks"]["tally"]
    assert (task["samples"], task["failed"], len(server.posts)) == (2, 1, 13)
    server.on_post = answering
    assert run(tasks="tally").code == 0 and len(server.posts) == 14 and scores(folder(4096)) == {"tally": 100}


def test_redo_empty_asks_again_for_one_question_only(run, server, folder):
    blank = []

    def answer(request):
        blank[:] = blank or [request.prompt] * (request.number == 2)
        return completion(request, "") if request.prompt in blank else answering(request)

    server.on_post = answer
    assert run(tasks="tally", threads=1).code == 0 and scores(folder(4096)) == {"tally": 91.67}
    server.on_post, before = answering, len(server.posts)
    assert run(tasks="tally", redo="empty").code == 0 and scores(folder(4096)) == {"tally": 100}
    assert [request.prompt for request in server.posts[before:]] == blank


def test_shards_keep_contexts_whole_and_merge_into_the_files_of_one_run(cli, run, server, folder, job):
    run(run_name="whole")
    seen = []
    for shard in ("0/2", "1/2"):
        server.posts.clear()
        assert run(shard=shard).code == 0
        seen.append(set(map(context_of, server.posts)))
    assert seen[0].isdisjoint(seen[1]) and cli("merge", folder().parent.parent).code == 0
    for name in ("data/tally/validation.jsonl", "pred/tally.jsonl", "pred/summary.csv"):
        assert (folder(4096) / name).read_bytes() == (folder(4096, "whole") / name).read_bytes()
    assert "paired" in cli("compare", job["result_dir"]).out.split()


@pytest.mark.parametrize("saves", [True, False])
def test_any_questions_prompt_can_be_shown_although_a_context_is_stored_once(cli, run, server, folder, saves):
    run(tasks="nth_reply", threads=1, num_samples=1, no_save_prompts=None if saves else True)
    out = cli("show", folder(4096), "nth_reply", "0.3").out
    assert ("as saved" in out) == saves and server.posts[3].body["messages"][-1]["content"] in out
    assert sum(path.read_text().count("Thank you, those") for path in folder(4096).glob("data/*/*")) == 2 * saves


def test_another_programs_answers_to_generated_prompts_are_scored(cli, run, folder):
    run("generate", tasks="tally")
    rows = map(json.loads, (folder(4096) / "data/tally/validation.jsonl").read_text().splitlines())
    answers = [
        {"index": r["index"], "question": r["question"], "pred": r["outputs"][0] * bool(r["question"])} for r in rows
    ]
    (folder(4096) / "pred").mkdir(exist_ok=True)
    (folder(4096) / "pred/tally.jsonl").write_text("".join(json.dumps(row) + "\n" for row in answers))
    assert cli("score", folder(4096)).code == 0 and scores(folder(4096)) == {"tally": 75}


def test_a_search_finds_the_cliff_and_a_gate_agrees(cli, run, server, folder, paste):
    server.on_post = lambda request: answering(request) if len(request.prompt) < 2.2 * first[0] else "Answer: none"
    first = [10**9]
    run(num_samples=1)
    first[0] = max(len(request.prompt) for request in server.posts)
    ran = run("search", max_seq_length="4k-32k", num_samples=60, questions_per_context=4, no_save_prompts=True)
    assert ran.code == 0 and "effective length (frontier): 8192" in ran.out and "below 16384" in ran.out, ran.text
    assert "--difficulty easy --questions_per_context 4" in ran.out and "--no_reasoning" not in ran.out
    assert verdict(cli, folder)["chance"] == pytest.approx(11.25)


def test_a_folder_keeps_one_difficulty(run):
    assert run(tasks="tally").code == 0
    ran = run(tasks="graph_walk", difficulty="standard")
    assert ran.code == 2 and "--difficulty: easy there, standard now" in ran.err


def test_a_search_that_starts_too_short_names_the_baseline(run, server):
    ran = run("search", difficulty="extreme", max_seq_length="4k,64k")
    assert (ran.code, server.posts) == (2, []) and "too small" in ran.err and "--baseline_length" in ran.err


def test_the_reply_limit_fits_the_window(run, vendor):
    vendor.models, vendor.window = [{"id": "acme/small", "max_model_len": 8192}], 8192
    ran = run(url=vendor.url, max_seq_length="4k,8k", num_samples=1)
    assert ran.code == 0 and "not testable" in ran.out and {limit for _, limit in vendor.asked} == {2048}, ran.text


def test_a_users_task_keeps_a_name_that_this_suite_has_too(run, server, folder, tmp_path):
    (tmp_path / "tasks.yaml").write_text("tally: {task: niah}")
    server.on_post = lambda request: "?"
    flags = {"difficulty": None, "questions_per_context": None, "task_file": tmp_path / "tasks.yaml"}
    assert "effective length (custom)" in run(tasks="tally", **flags).out and len(server.posts) == 3
