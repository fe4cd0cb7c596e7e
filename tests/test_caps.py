"""A cap holds whatever the server bills and whoever else is spending, and what is paid for is kept."""

import os
import signal
import threading
import time
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

import ruler
from ruler.record.log import LogContent
from tests.conftest import as_flags
from tests.support import hard_reader, toy_tokenizers
from tests.support.batches import BatchVendor
from tests.support.forks import forked
from tests.support.results import replies, rows, scores
from tests.support.server import Response, error, with_fields
from tests.support.vendors import Tariff
from tests.test_batches import stop_while_waiting


@pytest.fixture
def vendor(tokenizer, job):
    """A request of 1K costs about a cent. Live requests are served side by side."""
    with BatchVendor(toy_tokenizers.counter(tokenizer), tariff=Tariff(10, 40)) as running:
        running.on_post = lambda request: (running.post if request.path.endswith("/completions") else running.route)(
            request
        )
        job.update(url=running.url, price="10,40", no_save_prompts=True, no_anchor_gate=True)
        yield running


def slowly(vendor, seconds=0.05):
    def post(request):
        response = vendor.post(request)
        time.sleep(seconds)
        return response

    vendor.on_post = post


def cost_of(folder):
    return ruler.report(folder().parent.parent).to_dict()["models"][0]["cost"]


@pytest.fixture
def config(job, tmp_path):
    def write(*names, **top):
        content = {name: str(value) for name, value in job.items()} | top
        (tmp_path / "models.yaml").write_text(yaml.safe_dump(content | {"models": [{"run_name": n} for n in names]}))
        return tmp_path / "models.yaml"

    return write


@pytest.mark.parametrize("starts_at", [0, 1, 30])
def test_thinking_beyond_the_limit_passes_the_cap_by_one_request_at_most(run, vendor, folder, starts_at):
    slowly(vendor)
    vendor.hidden = lambda prompt: (
        1500 * (len(vendor.asked) >= starts_at) if starts_at < 30 else 250 * (len(vendor.asked) >= 30)
    )
    ran = run(max_cost=1, num_samples=80, threads=64, tokens_to_generate=128)
    assert ran.code == 1 and 0.8 < vendor.bill <= 1 + vendor.dearest * bool(starts_at), ran.text
    assert cost_of(folder)["spent"] == pytest.approx(vendor.bill)


def test_the_first_request_goes_alone(run, vendor):
    seen = []

    def post(request):
        time.sleep(0.2 * (request.number == 0))
        seen.append(len(vendor.posts))
        return vendor.post(request)

    vendor.on_post = post
    assert run(num_samples=10, threads=8).code == 0 and seen[0] == 1


@pytest.mark.parametrize(
    ("mode", "tier", "markup"),
    [("chat", "priority", 2), ("responses", "priority", 2), ("messages", "priority", 2), ("chat", None, 2.5)],
)
def test_a_tier_or_a_reported_cost_is_what_counts(run, vendor, folder, mode, tier, markup):
    slowly(vendor, 0.01)
    vendor.service_tier, vendor.markup = tier, markup
    ran = run(mode=mode, max_cost=0.5, num_samples=40, threads=32)
    assert ran.code == 1 and 0.4 < vendor.bill <= 0.5 and cost_of(folder)["spent"] == pytest.approx(vendor.bill)


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, 0.21),
        ({"cost": 0.3, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.2}}, 0.3),
        *[({"cost": odd}, 0.0104) for odd in (0, -1, "0.5", {"total_cost": 1}, True, 1e99)],
    ],
)
def test_a_reported_cost_is_read_with_care(run, vendor, folder, usage, cost):
    counts = {"prompt_tokens": 1000, "completion_tokens": 10}
    vendor.on_post = lambda request: with_fields(vendor.post(request), usage=counts | usage)
    assert run(num_samples=1).code == 0 and cost_of(folder)["spent"] == pytest.approx(cost)


def test_a_known_models_tier_has_its_own_factor_also_in_a_dry_run(run, vendor, folder):
    pytest.importorskip("genai_prices")
    vendor.tariff, vendor.service_tier, vendor.markup = Tariff(2, 8), "priority", 1.75
    flags = {"provider": "openai", "model": "gpt-4.1", "run_name": "acme/small", "price": None}
    dry = run(**flags, extra_body='{"service_tier": "priority"}', dry_run=True)
    assert run(**flags).code == 0 and cost_of(folder)["spent"] == pytest.approx(vendor.bill)
    assert "about $0.014, at most $0.020" in dry.out


@pytest.mark.parametrize(
    "refusal", [Response("<html>A timeout occurred</html>", 524), error(502, "Upstream timed out")]
)
def test_a_time_out_at_a_gateway_counts_as_billed(run, vendor, folder, refusal):
    vendor.on_post = lambda request: (vendor.post(request), refusal)[request.number % 3 > 0]
    assert run(max_cost=0.5, num_samples=40, threads=8).code == 1 and 0.25 < vendor.bill <= 0.5
    cost = cost_of(folder)
    assert cost["spent"] < vendor.bill / 2 < vendor.bill <= cost["spent"] + cost["lost_at_most"]


def test_two_processes_in_one_folder_share_its_cap(job, vendor):
    both = threading.Barrier(2, timeout=100)
    first_at = set()

    def post(request):
        if len(vendor.asked) and (is_long := vendor.count(request.prompt) > 1000) not in first_at:
            first_at.add(is_long)
            both.wait()
        return vendor.post(request)

    vendor.on_post, flags = post, job | {"max_cost": 1, "num_samples": 50, "threads": 1}
    with forked(*as_flags(flags)) as one, forked(*as_flags(flags | {"max_seq_length": 1400})) as two:
        one.join(100), two.join(100)
    assert 1 in (one.exitcode, two.exitcode) and not both.broken and 0.9 < vendor.bill <= 1


def test_shards_share_what_earlier_jobs_have_left(run, vendor):
    run(num_samples=30, max_seq_length=1100)
    for split in (2, 3):
        for number in range(split):
            run(shard=f"{number}/{split}", num_samples=30, max_cost=0.8, max_seq_length=1000 + split)
    assert 0.5 < vendor.bill <= 0.8


def test_a_model_that_left_the_file_still_counts(cli, config, vendor):
    assert cli(config=config("a", "b", max_cost=0.1)).code == 0
    for names in ("ac", "d"):
        ran = cli(config=config(*names, max_cost=0.1))
        assert ran.code == 1 and "went to models that the file no longer lists" in ran.err and vendor.bill <= 0.1
    assert cli(config=config("d", max_cost=0.1), dry_run=True).code == 1
    assert cli(config=config("d", max_cost=0.2)).code == 0


@pytest.mark.parametrize("command", ["run", "search"])
def test_a_budget_at_the_top_is_for_all_models(cli, config, vendor, command):
    ran = cli(command, config=config("a", "b", "c", budget="22k", num_samples=10, price="0"))
    assert ran.code == 1 and "the tokens ran out. Raise budget" in ran.err, ran.text
    assert 9000 < sum(tokens for tokens, _ in vendor.asked) <= 22_000


def test_an_interrupted_redo_of_a_file_goes_on(cli, config, vendor):
    path = config("a", "b", threads=1)
    assert cli(config=path).code == 0
    vendor.on_post = lambda request: error(402, "no credit") if request.number == 14 else vendor.post(request)
    assert cli(config=path, redo="all").code == 1
    assert "Nothing was sent to a, as this goes on with an earlier redo" in cli(config=path, redo="all").out
    assert len(vendor.asked) == 16
    assert cli(config=path, redo="all").code == 0 and len(vendor.asked) == 24


def test_an_interrupted_redo_keeps_the_replies_of_a_task_that_was_new(run, vendor):
    run(tasks="vt")
    vendor.on_post = lambda request: error(402, "no credit") if request.number == 10 else vendor.post(request)
    assert [run(tasks="niah_single_1,vt", redo="all", threads=1).code for _ in range(2)] == [1, 0]
    assert len(vendor.asked) == 12


def test_a_page_that_is_not_ours_is_kept(cli, config, vendor, job):
    job["result_dir"].mkdir()
    (job["result_dir"] / "report.html").write_text("<h1>Mine</h1>")
    for _ in range(2):
        assert f"The page is {job['result_dir'] / 'ruler-report.html'}" in cli(config=config("a")).out
    assert (job["result_dir"] / "report.html").read_text() == "<h1>Mine</h1>"


@pytest.mark.parametrize("is_a_file", [False, True])
def test_the_first_ctrl_c_waits_for_the_replies_in_flight(job, config, vendor, folder, tmp_path, is_a_file):
    full, errors = threading.Barrier(5, timeout=100), tmp_path / "errors"

    def post(request):
        response = vendor.post(request)
        if request.number >= 4:
            full.wait()
            deadline = time.monotonic() + 60
            while "Another Ctrl-C will not wait" not in errors.read_text() and time.monotonic() < deadline:
                time.sleep(0.01)
        return response

    vendor.on_post = post
    job.update(num_samples=20, threads=4)
    with forked(*(["--config", str(config("acme/small"))] if is_a_file else as_flags(job)), errors=errors) as process:
        full.wait()
        os.kill(process.pid, signal.SIGINT)
        process.join(100)
    assert process.exitcode == 130 and "Waiting for 4 requests in flight" in errors.read_text()
    assert len(replies(folder())) == 8 == len(vendor.asked) and cost_of(folder)["spent"] == pytest.approx(vendor.bill)


@pytest.mark.parametrize("change", ["edit", "delete"])
def test_a_batch_is_collected_and_scored_as_sent_after_its_document_has_changed(
    run, vendor, waits, job, tmp_path, change
):
    text = tmp_path / "notes.txt"
    text.write_text(" ".join(f"Sentence {word} is about the garden." for word in "abcdefghij" * 200))
    job.update(provider="openai", tasks="hard_needle", haystack=text, num_samples=8, no_save_prompts=None)

    def answer(prompt):  # half of them also name every other needle, which the strict score does not allow
        return prompt if zlib.crc32(prompt.encode()) % 2 else hard_reader.read(prompt)

    vendor.answer = answer
    job.update(tokens_to_generate=2000)
    assert run(run_name="live").code == 0
    expected, vendor.bill = ruler.report(job["result_dir"] / "live").scores, 0
    stop_while_waiting(run, waits)
    text.write_text("Something else. " * 999) if change == "edit" else text.unlink()
    assert "To collect them as they were sent, add --batch" in run().err
    ran = run(batch=True)
    assert ran.code == 2 and "scored as they were sent" in ran.out and not vendor.files, ran.text
    report = ruler.report(job["result_dir"] / "acme/small")
    assert report.scores == expected and 0 < expected[1024]["hard_needle"] < 100 and vendor.submitted.total() == 8
    assert report.to_dict()["models"][0]["cost"]["spent"] == pytest.approx(vendor.bill)
    assert not list(job["result_dir"].rglob("batch*.json"))


def test_what_a_shard_has_paid_for_is_not_bought_again(cli, run, vendor, waits, job, folder):
    job.update(provider="openai")
    stop_while_waiting(run, waits, shard="0/2")
    for flags in ({"batch": True}, {}, {"batch": True, "shard": "0/3"}):
        ran = run(**flags)
        assert ran.code == 2 and "--tasks niah_single_1 --shard 0/2" in ran.err
    assert [run(batch=True, shard=shard).code for shard in ("1/2", "0/2")] == [0, 0]
    assert "join them with `ruler merge`" in run().err
    assert cli("merge", folder().parent.parent).code == run().code == 0 and vendor.submitted.total() == 4


@pytest.mark.parametrize("lengths", ["2k", "1k,2k"])
def test_a_batch_near_a_cap_first_finds_out_what_its_length_is_billed(run, vendor, folder, lengths):
    vendor.hidden = lambda prompt: 3000 * (vendor.count(prompt) > 1200)
    ran = run(provider="openai", batch=True, max_seq_length=lengths, num_samples=40, max_cost=1)
    assert ran.code == 1 and 0.8 < vendor.bill <= 1 and cost_of(folder)["spent"] == pytest.approx(vendor.bill)


def test_the_lengths_of_a_batch_run_go_together_under_a_wide_cap(run, vendor):
    most_open = []
    vendor.hook = lambda *_: most_open.append(sum("_content" not in each for each in vendor.batches.values()))
    vendor.polls = 9
    assert run(provider="openai", batch=True, max_seq_length="1k,2k,3k").code == 0 and max(most_open) >= 2


def test_the_replies_can_be_listed_while_others_are_added(run, folder):
    run()
    (reply, *_), log = ruler.record.loading.load_log(ruler.record.layout.LengthPaths(folder())).in_force, LogContent()

    def add():
        for number in range(30_000):
            log.replies[f"task {number % 3000}"][number] = reply

    with ThreadPoolExecutor(1) as pool:
        adding, sizes = pool.submit(add), []
        while not adding.done():
            sizes.append(len(log.in_force))
    assert sizes == sorted(sizes) and len(log.in_force) == 30_000 and scores(folder())


def test_a_batch_is_collected_although_its_prompts_come_out_otherwise(run, vendor, waits, folder, monkeypatch):
    stop_while_waiting(run, waits, provider="openai")
    monkeypatch.setattr("ruler.plan.source._SLACK", 100)
    ran = run(provider="openai", batch=True)
    assert ran.code == 2 and "no longer those that were sent" in ran.err, ran.text
    assert scores(folder()) == {"niah_single_1": 100} and vendor.submitted.total() == 4


def test_the_vendors_own_batches_need_no_room_to_spare(run, tokenizer):
    with BatchVendor(toy_tokenizers.counter(tokenizer)) as azure:
        url = f"{azure.origin}/openai/deployments/acme/chat/completions"
        assert run(url=url, batch=True, price="10,40", num_samples=20, max_cost=0.16).code == 0
    assert len(azure.batches) == 1


@pytest.mark.parametrize("status", [504, 524])
def test_time_outs_that_think_the_longest_are_neither_cheap_nor_sent_without_end(run, vendor, status):
    def is_late(prompt):
        return zlib.crc32(prompt.encode()) % 4 == 0

    vendor.hidden = lambda prompt: 5000 if is_late(prompt) else 1500
    vendor.on_post = lambda request: (vendor.post(request), Response("Time-out", status))[is_late(request.prompt)]
    flags = {"num_samples": 30, "tokens_to_generate": 64, "threads": 8}
    assert run(**flags, max_cost=3).code == 1 and 1 < vendor.bill <= 3 + vendor.dearest
    vendor.posts.clear()
    ran = run(**flags, max_cost="none")
    tries = Counter(request.prompt for request in vendor.posts)
    assert ran.code == 1 and "away" not in ran.err and 4 <= max(tries.values()) <= 8, ran.err


def test_a_gateway_that_reaches_no_model_takes_nothing_of_the_cap(run, vendor, folder):
    refusal = Response(
        "upstream connect error or disconnect/reset before headers. reset reason: connection timeout", 503
    )
    vendor.on_post = lambda request: refusal if 0 < request.number < 4 else vendor.post(request)
    assert run().code == 0 and cost_of(folder)["lost"] == 0


def test_a_shard_does_not_buy_again_what_the_folder_or_another_split_has(run, vendor):
    assert run(num_samples=2).code == 0 == run(num_samples=40, shard="1/2").code
    ran = run(num_samples=40, shard="1/4")
    assert ran.code == 2 and "would pay for again" in ran.err and "without --shard" in run(shard="0/2").err


def test_a_probe_that_ctrl_c_cuts_off_counts_as_lost(run, vendor, folder, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("ruler.ask.http.nvcf.Jobs.post", interrupted)
    assert run(provider="openai", batch=True).code == 130
    assert [row["is_lost"] for row in rows(folder() / "expenses.ndjson")] == [True]


def test_a_job_that_ends_over_its_cap_says_so(run, vendor):
    vendor.hidden = lambda prompt: 9000
    assert "$0.37 may be spent of a cap of $0.10" in run(max_cost=0.1, tokens_to_generate=64).err
