"""The whole job, through the command line, against an endpoint that reads the prompt."""

import csv
import json
import random
import threading

import pytest

import ruler
from tests.support import reader
from tests.support.cases import slow
from tests.support.official import OFFICIAL_TASKS
from tests.support.results import manifest, replies, rows, scores, summary
from tests.support.server import completion, error


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"mode": "completion"},
        slow({"answer_prefix": "assistant"}),
        slow({"answer_prefix": "none"}),
        {"mode": "completion", "chat_template": True, "answer_prefix": "assistant"},
    ],
)
def test_a_reader_scores_100(run, folder, server, flags):
    server.on_post = lambda request: reader.read(request.prompt.replace("<|end|>\n<|turn|>assistant\n", ""))
    ran = run(tasks="all", max_seq_length="4000,6k", num_samples=3, **flags)
    assert ran.code == 0, ran.text
    for length in (4000, 6144):
        assert summary(folder(length)) == dict.fromkeys(OFFICIAL_TASKS, (100.0, "0/3"))
    assert "effective length: 6144 (largest length with avg >= 85.6)" in ran.out


def test_random_answers_score_0(run, folder, server):
    rng = random.Random(0)
    server.on_post = lambda request: f"{rng.randrange(10**6, 10**7)} {''.join(rng.choices('bcdfgxz', k=6))}"
    assert run(tasks="all", max_seq_length=4096, num_samples=5).code == 0
    assert scores(folder(4096)) == dict.fromkeys(OFFICIAL_TASKS, 0.0)


def test_the_files_have_nvidias_shape(run, folder, server):
    server.on_post = lambda request: "" if "VAR" in request.prompt else f" {reader.read(request.prompt)}\x07!\n"
    run(tasks="vt,niah_single_1", num_samples=2)
    pred = folder() / "pred"
    assert (pred / "summary.csv").read_text() == "0,1,2\nTasks,niah_single_1,vt\nScore,100.0,0.0\nNulls,0/2,2/2\n"
    assert json.loads((pred / "per_sample_scores.json").read_text()) == {"niah_single_1": [100, 100], "vt": [0, 0]}
    assert [path.name for path in folder().rglob("summary*.csv")] == ["summary.csv"]

    data, predictions = rows(folder() / "data/niah_single_1/validation.jsonl"), rows(pred / "niah_single_1.jsonl")
    assert [row["index"] for row in data] == [row["index"] for row in predictions] == [0, 1]
    for sample, prediction in zip(data, predictions, strict=True):
        assert prediction["input"] == sample["input"] + sample["answer_prefix"]
        assert prediction["input"] in [request.prompt for request in server.posts]
        assert (prediction["outputs"], prediction["length"]) == (sample["outputs"], sample["length"])
        assert (prediction["others"], prediction["truncation"]) == ({}, -1)
    with (pred / "submission.csv").open(newline="") as file:
        assert list(csv.reader(file))[:2] == [
            ["Task", "ID", "Prediction"],
            ["niah_single_1", "0", f"{data[0]['outputs'][0]}\n!"],
        ]
    assert data[0]["input"][:60] not in (pred / "log.ndjson").read_text()


def test_a_finished_run_sends_nothing_and_says_so(run, server, monkeypatch):
    run()
    monkeypatch.setattr("ruler.plan.tokenizer_choice.load_tokenizer", None)
    ran = run(threads=9, timeout=5)
    assert (ran.code, len(server.posts), len(server.gets)) == (0, 4, 3)
    assert "Nothing was sent: the scores are reused, from replies of 20" in ran.out


def test_more_samples_send_the_difference_and_fewer_delete_nothing(run, folder, server):
    run(num_samples=3)
    run(num_samples=10)
    assert len({request.prompt for request in server.posts}) == len(server.posts) == 10
    assert run(num_samples=2).code == 0
    assert summary(folder()) == {"niah_single_1": (100.0, "0/10")}
    assert len(rows(folder() / "pred/niah_single_1.jsonl")) == 10


def test_the_summary_covers_every_finished_task_in_the_folder(run, folder):
    run(tasks="fwe")
    run(tasks="niah_single_2")
    assert list(summary(folder())) == ["niah_single_2", "fwe"]


def test_a_failed_sample_is_no_answer_and_is_asked_again(run, folder, server):
    run("generate", tasks="vt", url=None)
    poison = rows(folder() / "data/vt/validation.jsonl")[2]["input"]
    server.on_post = lambda request: error(500, "boom") if poison in request.prompt else reader.reading(request)
    ran = run(tasks="niah_single_1,vt", max_retries=2)
    assert (ran.code, len(server.posts)) == (1, 7 + 3)
    assert "vt at 1024 is incomplete: 1 failed, such as sample 2: HTTP 500: boom" in ran.err
    assert list(summary(folder())) == ["niah_single_1"]

    server.on_post = reader.reading
    assert (run(tasks="niah_single_1,vt").code, len(server.posts)) == (0, 11)
    assert scores(folder()) == {"niah_single_1": 100, "vt": 100}


def test_one_pool_spans_tasks_and_lengths(run, server):
    """Each of these six requests is answered only once all six are in flight."""
    together = threading.Barrier(6, timeout=60)
    server.on_post = lambda request: (together.wait(), reader.reading(request))[1]
    assert run(tasks="niah_single_1,vt,fwe", max_seq_length="5k,6k", num_samples=1, threads=6, max_retries=0).code == 0


def test_the_shortest_length_runs_first(run, server):
    run(max_seq_length="8k,1k,2k", num_samples=1, threads=1)
    sizes = [len(request.prompt) for request in server.posts]
    assert sizes == sorted(sizes) and len(sizes) == 3


def test_a_request_holds_no_needless_default(run, server):
    run(num_samples=1)
    body = server.posts[0].body
    assert {**body, "messages": None} == {"model": "acme/small", "messages": None, "max_tokens": 128, "temperature": 0}
    assert [message["role"] for message in body["messages"]] == ["user"]
    assert "authorization" not in server.posts[0].headers


def test_sampling_flags_are_sent_and_leave_the_prompt_alone(run, server):
    run(num_samples=1)
    run(num_samples=1, run_name="hot", temperature=0.7, top_p=0.9, top_k=20, tokens_to_generate=999, stop="\\n\\n")
    plain, hot = (request.body for request in server.posts)
    expected = {"temperature": 0.7, "top_p": 0.9, "top_k": 20, "max_tokens": 999, "seed": 42, "stop": ["\n\n"]}
    assert hot == {**plain, **expected}


@pytest.mark.parametrize("top_k", ["null", "0"])
def test_top_k_can_be_left_out(run, server, top_k):
    run(top_k=top_k)
    assert "top_k" not in server.posts[0].body


def test_the_prefix_can_start_the_reply(run, server):
    run(tasks="cwe,vt", num_samples=1, max_seq_length=2048, answer_prefix="assistant", threads=1)
    tracing, common = (request.body for request in server.posts)
    assert [message["role"] for message in tracing["messages"]] == ["user", "assistant"]
    assert [message["role"] for message in common["messages"]] == ["user", "assistant", "user", "assistant"]
    prefix = reader.wording()["common_words_extraction"]["answer_prefix"]
    assert common["messages"][1]["content"].startswith(f"{prefix}1. ") and common["messages"][3]["content"] == prefix
    assert (common["continue_final_message"], common["add_generation_prompt"]) == (True, False)


def test_no_prefix_keeps_that_of_the_worked_example(run, server):
    run(tasks="cwe", num_samples=1, max_seq_length=2048, answer_prefix="none")
    assert server.posts[0].prompt.count(reader.wording()["common_words_extraction"]["answer_prefix"]) == 1
    assert server.posts[0].prompt.endswith("?")


def test_a_chat_template_is_rendered_with_a_fixed_date_and_one_start_token(run, server):
    run(tasks="fwe", num_samples=1, mode="completion", chat_template=True, answer_prefix="assistant")
    prompt = server.posts[0].prompt
    assert prompt.startswith("<|turn|>system\nToday is 26 Jul 2024.")
    assert prompt.endswith("?<|end|>\n<|turn|>assistant\n" + reader.wording()["freq_words_extraction"]["answer_prefix"])


def test_a_template_file_takes_the_place_of_the_tokenizers(run, server, tmp_path):
    (tmp_path / "t.jinja").write_text("[INST] {{ messages[0].content }} [/INST]")
    run(num_samples=1, mode="completion", chat_template_file=tmp_path / "t.jinja")
    assert server.posts[0].prompt.startswith("[INST] A ") and server.posts[0].prompt.endswith(" is [/INST]")


def test_score_rebuilds_the_summary_from_the_replies_alone(run, cli, folder, server, monkeypatch, tmp_path):
    run(tasks="niah_single_1,vt")
    before = (folder() / "pred/summary.csv").read_bytes()
    for path in [folder() / "pred/summary.csv", *folder().rglob("*.jsonl")]:
        path.unlink()
    server.stop()
    monkeypatch.setenv("RULER_DATA_DIR", str(tmp_path / "nothing"))
    assert cli("score", tmp_path / "results").code == 0
    assert (folder() / "pred/summary.csv").read_bytes() == before


def test_a_dry_run_prices_what_is_missing_and_sends_nothing(run, server, tmp_path):
    run(num_samples=3)
    ran = run(dry_run=True, num_samples=10, max_seq_length="1k,2k", price="100,1000")
    assert ran.code == 0 and len(server.posts) == 3
    assert ran.out.splitlines()[:3] == [
        "    1024: 7 requests, 6,272 input tokens, up to 896 output tokens, about $1.52, at most $1.53; 3 already done",
        "    2048: 10 requests, 19,200 input tokens, up to 1,280 output tokens, about $3.20, at most $3.20",
        "To send: 17 requests, 25,472 input tokens, up to 2,176 output tokens, about $4.72, at most $4.73; "
        "3 already done",
    ]
    assert not list(tmp_path.rglob("2048"))


def test_a_run_starts_with_its_estimate_and_gives_its_usage_before_the_answer(run, folder, server):
    server.on_post = lambda request: completion(request, "x", prompt_tokens=880)
    ran = run(price="1000,10000")
    assert ran.err.startswith("To send: 4 requests, 3,584 input tokens")
    assert ran.out.split("\n\n")[-2].endswith("\nUsed: 4 requests, 3,520 input tokens, 28 output tokens, $3.80")
    saved = manifest(folder())
    assert saved["usage"] == {"replies": 4, "input_tokens": 3520, "output_tokens": 28}
    assert saved["tasks"]["niah_single_1"]["achieved_length"]["max"] == max(row["length"] for row in replies(folder()))
    assert (saved["format"], saved["ruler_version"], saved["settings"]["random_seed"]) == (2, ruler.__version__, 42)


def test_the_library_does_the_same_jobs(job, folder, server):
    settings = ruler.Settings(**{**job, "tasks": ["vt", "fwe"], "max_seq_length": [1024, "2k"]})
    assert ruler.generate(settings) == folder().parent.parent
    report = ruler.run(settings)
    assert report.scores == {length: {"vt": 100, "fwe": 100} for length in (1024, 2048)}
    assert report.effective_length == ruler.score(job["result_dir"]).effective_length == 2048

    server.on_post = lambda request: error(401, "no")
    with pytest.raises(ruler.RulerError, match="API_KEY"):
        ruler.run(ruler.Settings(**job))
