"""The published suites, on small files in their layouts, through the real download code."""

import json
import random
import re
import shutil
import sys
from collections import Counter
from types import SimpleNamespace

import pytest

import ruler
from ruler.analyse.intervals import Stratum, interval
from ruler.suites.catalog import built_in_tasks
from ruler.suites.scoring import AnswerKey
from tests.support import published, toy_tokenizers
from tests.support.published import answering
from tests.support.results import replies, scores
from tests.support.server import Response, error
from tests.support.vendors import Tariff, Vendor, marked_start

HOSTS = "huggingface.co", "storage.googleapis.com", "raw.githubusercontent.com"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return published.write_all(tmp_path_factory.mktemp("published"))


@pytest.fixture(autouse=True)
def publishers(hosted, files, server, job, monkeypatch, tmp_path):
    monkeypatch.delenv("HF_ENDPOINT", raising=False)
    monkeypatch.setenv("RULER_CACHE_DIR", str(tmp_path / "cache"))
    words = SimpleNamespace(count=lambda text: len(text.split()))  # o200k_base would have to be downloaded
    monkeypatch.setattr("ruler.suites.mrcr.families.load_tokenizer", lambda *name: words)
    job.update(tasks=None, num_samples=None, max_seq_length=None)
    server.on_post = answering
    hosts = {host: hosted(host) for host in HOSTS}
    for each in hosts.values():
        each.on_get = published.serving(files)
    return hosts


def fetched(publishers):
    return {host + request.path for host, each in publishers.items() for request in each.gets}


def verdict(cli, folder, suite):
    return json.loads(cli("report", folder().parent.parent, format="json").out)["models"][0]["suites"][suite]


@pytest.mark.parametrize(
    ("tasks", "lengths", "rows", "urls"),
    [
        (
            "mrcr_4needle",
            "8k-16k",
            {8192: 4, 16384: 3},
            [
                f"huggingface.co/datasets/openai/mrcr/resolve/f4c69fae7cf81f7ca26b9fee34b392a50f6b8a1d/4needle/{name}"
                for name in ("4needle_0.parquet", "4needle_1.parquet")
            ],
        ),
        (
            "mrcr_deepmind_8needle",
            "16k",
            {16384: 12},
            [f"storage.googleapis.com/mrcr_v2/{published.deepmind_name(16384)}"],
        ),
        (
            "graphwalks_bfs",
            "256k,1m",
            {2**18: 1, 2**20: 1},
            [
                "huggingface.co/datasets/openai/graphwalks/resolve/be6cc6ecf9b4d495b07d1ff53d2a16598e90fed7/"
                "graphwalks_256k_to_1mil.parquet"
            ],
        ),
        (
            "babilong_qa2",
            "0k",
            {512: 6},
            [
                "huggingface.co/datasets/RMT-team/babilong/resolve/ee0d588794c7ac098062ee0d247c733d62e94fe2/"
                "data/qa2/0k.json",
                "raw.githubusercontent.com/booydar/babilong/7a6efee29f5cac03c3c410e6799c80fd2ffe3610/"
                "babilong/prompts.py",
            ],
        ),
    ],
)
def test_a_run_downloads_only_its_own_files_and_only_once(run, server, folder, publishers, tasks, lengths, rows, urls):
    assert run(tasks=tasks, max_seq_length=lengths, dry_run=True).code == 0 and not fetched(publishers)
    ran = run(tasks=tasks, max_seq_length=lengths)
    assert ran.code == 0 and re.search(r"Downloading .* \([\d.]+ MB\)", ran.err), ran.text
    assert fetched(publishers) == set(urls)
    for length, count in rows.items():
        assert scores(folder(length)) == {tasks: 100} and len(replies(folder(length))) == count
    for each in publishers.values():
        each.gets.clear()
    assert run(tasks=tasks, max_seq_length=lengths).code == 0 and len(server.posts) == sum(rows.values())
    assert run(tasks=tasks, max_seq_length=lengths, run_name="again").code == 0 and not fetched(publishers)


@pytest.mark.parametrize(
    ("tasks", "question"), [("graphwalks_bfs", "\nOperation:\nGo on."), ("babilong_qa2", "] Where is Ann?")]
)
def test_a_row_splits_before_its_question(job, tasks, question):
    asked = []
    given = {name: value for name, value in job.items() if value and name != "url"}
    ruler.run(ruler.Settings(**given, tasks=tasks, num_samples=2), model=lambda request: asked.append(request) or "?")
    assert {each.question for each in asked} == {question}
    assert all(each.context + each.question == each.prompt for each in asked)


def test_rows_are_sent_as_published(run, server, files):
    run(tasks="mrcr_2needle", num_samples=1)
    assert [message["role"] for message in server.posts[0].body["messages"]] == ["user", "assistant"] * 2 + ["user"]
    run(tasks="mrcr_deepmind_8needle", num_samples=1)
    (message,) = server.posts[1].body["messages"]
    assert message["content"].replace('"', '""') in (files / published.deepmind_name(8192)).read_bytes().decode()
    run(tasks="babilong_qa1", num_samples=1, max_seq_length="0k")
    assert re.fullmatch(
        r"Read. None. Be brief.\n\n\[Row \d: Ann is in the \w+.] Where is Ann\?", server.posts[2].prompt
    )
    assert [request.body["max_tokens"] for request in server.posts] == [16_384, 16_384, 20]


def test_a_local_copy_needs_no_network_and_a_changed_one_is_refused(cli, run, files, folder, publishers, tmp_path):
    copy = shutil.copytree(files, tmp_path / "copy")
    ran = run(suite="babilong", dataset_path=copy, num_samples=2)
    assert ran.code == 0 and not fetched(publishers) and "from a local copy" in ran.out, ran.text
    assert "Ann is in the" in cli("show", folder(4096), "babilong_qa3", 1).out
    (copy / "data/qa1/4k.json").write_text('[{"input": "Ann is in the office.", "question": "?", "target": "office"}]')
    ran = run(suite="babilong", dataset_path=copy, num_samples=2)
    assert ran.code == 2 and "other rows of babilong_qa1" in ran.err
    assert "lacks data/qa1/2k.json" in run(suite="babilong", dataset_path=copy, max_seq_length="2k").err


def test_a_few_samples_are_a_fair_fixed_draw_that_more_samples_extend(run, server):
    def drawn(**flags):
        server.posts.clear()
        assert run(tasks="babilong_qa1", max_seq_length="0k", threads=1, **flags).code == 0
        return [int(re.search(r"Row (\d)", request.prompt)[1]) for request in server.posts]

    first, rest, whole = drawn(num_samples=2), drawn(), drawn(run_name="whole")
    assert first + rest == whole != sorted(whole) == list(range(6))


@pytest.mark.parametrize("says_window", [True, False])
def test_rows_that_do_not_fit_are_counted_and_never_cut(cli, run, folder, tokenizer, says_window):
    listed = [{"id": "acme/small", "max_model_len": 4096}] if says_window else None
    count, flags = toy_tokenizers.counter(tokenizer), {"suite": "graphwalks", "tokens_to_generate": 64}
    with Vendor(count, lambda prompt: "Final Answer: []", models=listed, window=4096) as vendor:
        ran = run(url=vendor.url, max_seq_length="128k,256k", **flags)
        sent = len(vendor.posts)
        assert "the bin is partial" in ran.out and "1 of 4 in graphwalks_bfs" in ran.out, ran.text
        assert "no row fits" in ran.text and (sent == 6 or not says_window)
        assert run(url=vendor.url, **flags).code == 0 and len(vendor.posts) == sent
    found = verdict(cli, folder, "graphwalks")
    task = found["lengths"][0]["tasks"]["graphwalks_bfs"]
    assert (task["score"], task["samples"], task["too_long"], found["comparable"]) == (33.33, 3, 1, False)
    assert found["effective_length"] is None and cli("report", folder().parent.parent, min_effective="128k").code


def test_a_partial_bin_neither_passes_nor_blocks_a_merge(cli, run, folder, tokenizer, job):
    listed, flags = [{"id": "acme/small", "max_model_len": 4096}], {"tasks": "graphwalks_bfs", "tokens_to_generate": 64}
    with Vendor(toy_tokenizers.counter(tokenizer), lambda prompt: "Final Answer: []", models=listed) as vendor:
        searched = run("search", url=vendor.url, claimed="128k", run_name="searched", **flags)
        assert searched.code == 1 and "refuses the baseline" in searched.err and not vendor.posts, searched.text
        assert [run(url=vendor.url, shard=f"{n}/4", **flags).code for n in range(4)] == [0] * 4
    assert cli("merge", folder().parent.parent).code == 0 and scores(folder(2**17)) == {"graphwalks_bfs": 33.33}


def test_a_cap_goes_by_the_rows_own_sizes(run):
    assert run(suite="graphwalks", price=1, tokens_to_generate=64, max_cost=0.1).code == 0


def test_format_failures_are_counted_beside_a_lenient_score(cli, run, server, folder):
    server.on_post = lambda request: "\n" * (request.number % 2) + answering(request)
    ran = run(tasks="mrcr_2needle")
    assert re.search(r"mrcr_2needle +50.0.*\n +lenient score +100.0", ran.out), ran.out
    assert re.search(r"not in the form asked for +2", ran.out)
    assert cli("score", folder(8192)).code == 0 and scores(folder(8192)) == {"mrcr_2needle": 50}


def test_the_cards_average_is_over_all_rows_of_its_bins(cli, run, server, folder, tmp_path):
    published.write_deepmind(tmp_path, [8192], contexts=2, questions=4)
    published.write_deepmind(tmp_path, [2**14, 2**15, 2**16, 2**17], contexts=1, questions=2)
    server.on_post = lambda request: answering(request) if len(request.prompt) < 10_000 else "No."
    flags = {"tasks": "mrcr_deepmind_8needle", "dataset_path": tmp_path}
    assert "card average" not in run(**flags, max_seq_length="8k-64k").out
    assert "card average" not in run(**flags, max_seq_length="8k-128k", num_samples=1).out
    assert "mrcr_deepmind_8needle up to 128K is 50.0" in run(**flags, max_seq_length="8k-128k").out


def test_rows_that_share_a_context_go_together_and_hit_the_cache(run, tokenizer):
    with Vendor(toy_tokenizers.counter(tokenizer), str.upper, Tariff(cached=0.1, needs_marker=True)) as vendor:
        ran = run(url=f"{vendor.url}/messages", tasks="mrcr_deepmind_8needle", threads=3)
    assert ran.code == 0 and list(Counter(marked_start(each.body) for each in vendor.posts).values()) == [4] * 3
    assert vendor.cached > 0.7 * sum(tokens for tokens, _ in vendor.asked)


def test_an_interval_is_wider_where_whole_contexts_fail(cli, run, server, folder, tmp_path):
    published.write_deepmind(tmp_path, [8192], contexts=10, questions=6)
    widths, contexts = [], {}
    for is_right in (
        lambda prompt: contexts.setdefault(prompt[:200], len(contexts)) % 2,
        lambda prompt: int(re.search(r"to text (\d)", prompt)[1]) % 2,
    ):
        server.on_post = lambda request, right=is_right: answering(request) if right(request.prompt) else "No."
        assert run(tasks="mrcr_deepmind_8needle", dataset_path=tmp_path, redo="all", threads=1).code == 0
        length = verdict(cli, folder, "mrcr_deepmind")["lengths"][0]
        widths.append(length["interval"][1] - length["interval"][0])
        assert length["average"] == 50
    assert widths[0] > 1.5 * widths[1]


def test_faults_a_resume_and_shards_end_in_the_files_of_one_run(cli, run, server, folder, job):
    assert run(suite="babilong", run_name="whole").code == 0
    server.on_post = lambda request: error(400, "no") if request.number == 35 else answering(request)
    assert [run(suite="babilong", shard=shard).code for shard in ("0/2", "1/2", "0/2")] == [1, 0, 0]
    assert cli("merge", folder().parent.parent).code == 0 and len(server.posts) == 61
    for name in ("data/babilong_qa5/validation.jsonl", "pred/babilong_qa1.jsonl", "pred/summary.csv"):
        assert (folder(4096) / name).read_bytes() == (folder(4096, "whole") / name).read_bytes()
    assert "paired" in cli("compare", job["result_dir"]).out.split()
    assert cli("report", folder().parent.parent, min_effective="4k").code == 0


def test_a_search_fetches_only_the_bins_that_it_reaches(run, server, tmp_path):
    published.write_babilong(tmp_path, ("1k", "2k"), rows=40)
    server.on_post = lambda request: answering(request) if len(request.prompt) < 5000 else "No."
    ran = run("search", suite="babilong", dataset_path=tmp_path, claimed="8k", baseline_length="1k")
    assert ran.code == 0 and "effective length (babilong): 1024" in ran.out, ran.text


def test_a_config_file_compares_models_under_a_cap(cli, server, tokenizer, tmp_path):
    models = [{"run_name": name, "price": price} for name, price in (("cheap", 1), ("dear", 100))]
    usual = {"url": server.url, "model": "m", "tokenizer_path": str(tokenizer), "suite": "babilong", "max_cost": 4}
    content = usual | {"max_seq_length": "0k,4k", "result_dir": "results", "models": models}
    (tmp_path / "vendors.yaml").write_text(json.dumps(content))
    ran = cli(config=tmp_path / "vendors.yaml")
    lengths = {path.parts[-5:-2:2] for path in tmp_path.glob("results/*/synthetic/*/pred/summary.csv")}
    assert lengths == {("cheap", "512"), ("cheap", "4096"), ("dear", "512")}, ran.text
    assert (tmp_path / "results/report.html").exists()


def test_with_no_public_tokenizer_no_row_is_sent_as_a_probe(run, tokenizer):
    with Vendor(toy_tokenizers.counter(tokenizer), lambda prompt: "office") as vendor:
        ran = run(url=vendor.url, tasks="babilong_qa1", tokenizer_path=None)
    assert ran.code == 0 and "warning" not in ran.err, ran.text
    assert sum("Ann is" in request.prompt for request in vendor.posts) == 6


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"suite": "mrcr", "max_seq_length": "5k"}, "Its bins are 8K, 16K"),
        ({"tasks": "vt,mrcr_2needle"}, "do not have the same lengths"),
        ({"dataset_path": "."}, "--dataset_path is for a published suite"),
        ({"suite": "mrcr", "dataset_path": "nowhere"}, "there is no file or folder"),
        ({"suite": "mrcr", "max_seq_length": "64k"}, "has no rows for the length 64K"),
    ],
)
def test_a_wrong_flag_is_named(run, server, flags, message):
    ran = run(**flags)
    assert (ran.code, server.posts) == (2, []) and message in ran.err, ran.text


def test_another_layout_names_the_missing_column(run, tmp_path):
    path = tmp_path / "graphwalks_128k_and_shorter.parquet"
    published.write_parquet(path, [{"prompt": "?", "answer": ["a"], "problem_type": "bfs"}])
    assert (
        "the column 'answer_nodes' is missing; it has prompt, answer" in run(suite="graphwalks", dataset_path=path).err
    )


def test_a_missing_library_names_the_extra_and_the_download_is_kept(run, monkeypatch):
    with monkeypatch.context() as without:
        without.setitem(sys.modules, "pyarrow.parquet", None)
        assert "pip install '.[published]'" in run(suite="graphwalks").err
    ran = run(suite="graphwalks")
    assert ran.code == 0 and "Downloading" not in ran.err


@pytest.mark.parametrize(("reply", "message"), [(Response("No", 403), "HTTP 403"), (Response("<html>"), "is damaged")])
def test_a_failed_download_is_said_and_leaves_nothing_behind(run, publishers, files, reply, message):
    publishers["huggingface.co"].on_get = lambda request: reply
    ran = run(suite="graphwalks")
    assert ran.code and message in ran.err, ran.text
    publishers["huggingface.co"].on_get = published.serving(files)
    assert run(suite="graphwalks").code == 0


@pytest.mark.parametrize("correlation", [0, 0.3, 0.8])
@pytest.mark.parametrize("contexts", [5, 20])
def test_clustered_intervals_cover(contexts, correlation):
    rng, covered, evenness = random.Random(0), 0, 1 / max(correlation, 1e-4) - 1
    for _ in range(1000):
        rates = [rng.betavariate(0.7 * evenness, 0.3 * evenness) for _ in range(contexts)]
        of_row = dict(enumerate(rng.choices(range(contexts), k=12 * contexts)))
        found = interval([Stratum.clustered({n: rng.random() < rates[at] for n, at in of_row.items()}, of_row)])
        covered += found.low <= 70 <= found.high
    assert covered >= 940


PREFIXED = AnswerKey(["Ab3dEf6hIj9kabcd"], (), {"prefix": "Ab3dEf6hIj9k"})
ROOM = AnswerKey(["garden"], (), {"task": "qa3", "question": "Where was the milk before the office?"})


@pytest.mark.parametrize(
    ("task", "key", "reply", "expected"),
    [
        ("mrcr_2needle", PREFIXED, "Ab3dEf6hIj9kabcx", 0.75),
        ("mrcr_2needle", PREFIXED, "\nAb3dEf6hIj9kabcd", 0),
        ("mrcr_deepmind_2needle", PREFIXED, "Ab3dEf6hIj9k no. Here: Ab3dEf6hIj9k abcd\n", 1),
        ("mrcr_deepmind_2needle", PREFIXED, "abcd", 0),
        ("graphwalks_bfs", AnswerKey(["a", "b"]), "So.\nFinal Answer: [a, c, a]", 0.5),
        ("graphwalks_bfs", AnswerKey(["a"]), "Final Answer: [a]\n", 0),
        ("graphwalks_bfs", AnswerKey([]), "Final Answer: []", 1),
        ("graphwalks_bfs", AnswerKey([]), "", 0),
        ("babilong_qa3", ROOM, "Before the Office, the garden. Or the kitchen.", 1),
        ("babilong_qa3", ROOM, "The garden or the kitchen.", 0),
        ("babilong_qa3", AnswerKey(["none"], (), {"task": "qa7", "question": "How many?"}), "none", 0),
    ],
)
def test_each_scorer_keeps_its_publishers_quirks(task, key, reply, expected):
    assert built_in_tasks()[task].scorer.score(reply, key) == expected


def test_a_bin_that_a_cap_leaves_half_done_has_no_score(run, folder, tmp_path):
    published.write_babilong(tmp_path, ("1k", "2k"), rows=40)
    flags = {"suite": "babilong", "dataset_path": tmp_path, "max_seq_length": "1k,2k", "baseline_length": "1k"}
    ran = run("search", **flags, budget="55k", tokens_to_generate=16)
    assert replies(folder(2048)) and not (folder(2048) / "pred/summary.csv").exists() and "At 2K: unfinished" in ran.out
    assert "effective length (babilong): 2048" in run("search", **flags, tokens_to_generate=16).out


@pytest.mark.parametrize("contexts", [2, 8])
def test_a_bin_with_too_few_contexts_says_why_it_has_no_interval(cli, run, folder, tmp_path, contexts):
    published.write_deepmind(tmp_path, [8192], contexts=contexts, questions=5)
    out = run(tasks="mrcr_deepmind_8needle", dataset_path=tmp_path).out
    bounds = verdict(cli, folder, "mrcr_deepmind")["lengths"][0]["interval"]
    assert ("has no interval, as its questions are about only 2 contexts" in out) == (contexts == 2)
    assert bounds is None if contexts == 2 else 55 < bounds[0] < 75
