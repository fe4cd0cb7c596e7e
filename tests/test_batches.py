"""--batch against stand-ins, and `export` with `import`."""

import itertools
import json
import random
import re
import threading

import pytest
from anthropic.types.messages.batch_create_params import Request as AnthropicRow
from pydantic import TypeAdapter

import ruler
from tests.conftest import as_flags
from tests.support import toy_tokenizers
from tests.support.batches import BatchVendor, as_lines
from tests.support.cases import slow
from tests.support.forks import forked
from tests.support.results import manifest, replies, scores
from tests.support.server import DROP, Response, error, with_fields

PROVIDERS = {"openai": "chat", "azure": "responses", "anthropic": "messages"}


@pytest.fixture
def vendor(tokenizer, job):
    with BatchVendor(toy_tokenizers.counter(tokenizer)) as running:
        job.update(url=running.url, provider="openai", tasks="niah_single_1,vt", max_seq_length="1k,2k")
        yield running


@pytest.fixture(params=PROVIDERS)
def each_provider(request, vendor, job):
    job.update(provider=request.param, mode=PROVIDERS[request.param])


def files_of(folder, name="acme/small"):
    root = folder(model=name).parent
    kept = (
        path
        for path in root.rglob("*.*")
        if path.parent.parent != root and path.name not in ("log.ndjson", "replies.ndjson")
    )
    return {str(path.relative_to(root)): path.read_bytes() for path in kept}


def is_creation(request):
    return request.method == "POST" and request.path.endswith("/batches")


def first_try_fails(key, turn):
    return [None, None, "expired", error(500, "Try again")][int(key[:4], 16) % 4] if turn == 1 else None


def stop_while_waiting(run, waits, **flags):
    def interrupt():
        waits.on_sleep = lambda: None
        raise KeyboardInterrupt

    waits.on_sleep = interrupt
    assert run(batch=True, **flags).code == 130


@pytest.mark.usefixtures("each_provider")
def test_a_batch_run_gives_a_live_runs_files_at_half_the_price(run, vendor, folder):
    run(run_name="live", price="100,200")
    live_bill, vendor.bill, vendor.live, vendor.fate, vendor.polls = vendor.bill, 0, 0, first_try_fails, 3
    most = float(re.search(r"To send.*at most \$([\d.]+)", run(batch=True, price="1,2", dry_run=True).out)[1])
    ran = run(batch=True, price="1,2", stream=True)
    assert ran.code == 0 and "Waiting for 1 batches: 0 of their 8 rows are done" in ran.err, ran.text
    assert files_of(folder) == files_of(folder, "live") and len(files_of(folder)) > 10
    assert vendor.live == 1  # to see whether the model reasons
    assert not vendor.files and vendor.submitted.total() == 16 + vendor.failed.total() > 16
    spent = ruler.report(folder().parent.parent).to_dict()["models"][0]["cost"]["spent"]
    assert spent == pytest.approx(vendor.bill) == pytest.approx(live_bill / 2, rel=0.06) and spent <= most < 1.3 * spent
    for batch in vendor.batches.values():
        assert "params" not in batch["_rows"][0] or TypeAdapter(AnthropicRow).validate_python(batch["_rows"][0])


@pytest.mark.parametrize("provider", ["openai", slow("anthropic")])
def test_twenty_kills_submit_no_row_twice(run, vendor, job, folder, provider, tmp_path):
    job.update(provider=provider, mode=PROVIDERS[provider], num_samples=10, max_seq_length="1k,2k,3k")
    run(run_name="live")
    rng, errors = random.Random(provider), tmp_path / "errors"

    def kill_at(moment, **flags):
        moments, reached, killed = itertools.count(), threading.Event(), threading.Event()

        def hook(request, is_done):
            if next(moments) < moment:
                return None
            reached.set()
            killed.wait(60)
            return DROP

        vendor.hook = hook
        with forked("--batch", *as_flags(job | flags), errors=errors, hurried=True) as child:
            assert reached.wait(120), errors.read_text()
        killed.set()
        assert "Traceback" not in errors.read_text() and child.exitcode == -9

    vendor.fate, vendor.queue_limit = first_try_fails, 12_000
    kill_at(rng.randrange(4, 26))
    for _ in range(9):  # ten for each of the two providers
        kill_at(rng.randrange(4, 26), resubmit=True)  # as a user would, who is told that a batch is not listed
    vendor.hook = lambda request, is_done: None
    ran = run(resubmit=True)
    assert ran.code == 0 and files_of(folder) == files_of(folder, "live"), ran.text
    assert all(count == 1 + vendor.failed[key] for key, count in vendor.submitted.items()) and not vendor.files
    assert sum(len(replies(folder(length))) for length in (1024, 2048, 3072)) == 60


@pytest.mark.usefixtures("each_provider")
@pytest.mark.parametrize("went_through", [True, False])
def test_a_submission_with_no_reply_is_looked_for_and_never_repeated_unasked(run, vendor, went_through):
    vendor.hook = lambda request, is_done: DROP if is_creation(request) and is_done == went_through else None
    ran = run(batch=True)
    assert ran.code == (0 if went_through else 1) and set(vendor.submitted.values()) <= {1}, ran.text
    if not went_through:
        vendor.hook = lambda request, is_done: None
        assert "only with --resubmit" in run(batch=True).err and not vendor.batches
        assert run(resubmit=True).code == 0 and vendor.submitted.total() == 16 and not vendor.files


@pytest.mark.usefixtures("each_provider")
def test_the_work_is_split_to_fit_the_files_and_the_queue(run, vendor, monkeypatch):
    monkeypatch.setattr("ruler.engine.models.batch.MOST_BYTES", 15_000)
    vendor.queue_limit = 5000
    ran = run(batch=True)
    assert ran.code == 0 and ran.err.count("queue is full") == 1 and vendor.submitted.total() == 16, ran.text
    vendor.queue_limit = 500
    assert "refuses a batch" in run(batch=True, run_name="tiny").err and not vendor.files


def test_the_anchor_goes_first(run, vendor):
    vendor.answer = lambda prompt: "?"
    ran = run(batch=True)
    assert ran.code == 3 and "anchor gate failed" in ran.err and vendor.submitted.total() == 8


@pytest.mark.usefixtures("each_provider")
def test_open_batches_keep_other_jobs_out_until_they_are_cancelled(run, vendor, waits, folder):
    vendor.polls = 50
    stop_while_waiting(run, waits)
    for flags in ({}, {"batch": True, "tasks": "vt"}):
        assert "has batches that are not yet collected" in run(**flags).err
    assert "other settings" in run(temperature=1).err and vendor.live == 1
    ran = run(cancel_batches=True)
    assert ran.code == 0 and len(replies(folder())) == 4 and len(vendor.batches) == 1 and not vendor.files, ran.text
    assert run().code == 0 and vendor.live == 1 + 12


def test_a_cap_holds_at_the_batch_price_and_never_strands_a_batch(run, vendor, waits, folder, job):
    job.update(url=f"{vendor.origin}/openai/deployments/acme/chat/completions", provider=None)
    vendor.polls = 5
    stop_while_waiting(run, waits, price="1,2", max_cost=0.006)
    ran = run(batch=True, price="1,2", max_cost=0.001)
    assert ran.code == 1 and "--max_cost" in ran.err and len(scores(folder())) == 2, ran.text
    assert vendor.bill <= 0.006 and vendor.submitted.total() == 8
    assert run(batch=True, price="1,2", max_cost=0.015).code == 0 and vendor.bill <= 0.015


def test_rows_that_keep_failing_end_and_a_refused_parameter_is_dropped(run, vendor, folder):
    post, vendor.window = vendor.post, 1500
    vendor.post = lambda each: error(400, "Unsupported: 'temperature'") if "temperature" in each.body else post(each)
    ran = run(batch=True)
    assert "refused temperature" in ran.err and "Length 2048 was given up" in ran.err and len(scores(folder())) == 2
    vendor.fate, before = lambda key, turn: error(500, "No"), vendor.submitted.total()
    ran = run(batch=True, run_name="broken", max_seq_length="1k")
    assert ran.code == 1 and "HTTP 500: No" in ran.err and vendor.submitted.total() == before + 4 * 8


def test_a_batch_gives_up_only_the_parameter_that_a_live_run_would_also_after_a_stop(run, vendor, waits, folder):
    post, vendor.polls = vendor.post, 3
    clash = error(400, "`temperature` and `top_p` cannot both be specified")
    vendor.post = lambda each: clash if "top_p" in each.body else post(each)

    def interrupt():
        if len(vendor.batches) == 2:
            waits.on_sleep = lambda: None
            raise KeyboardInterrupt

    waits.on_sleep = interrupt
    assert [run(batch=True, top_p=0.9).code for _ in range(2)] == [130, 0] and len(vendor.batches) == 3
    assert "temperature" in list(vendor.batches.values())[-1]["_rows"][0]["body"]
    assert "refused top_p" in manifest(folder(2048))["adaptations"][0]


def test_a_batch_that_the_key_cannot_see_is_not_forgotten(run, vendor, waits, folder):
    vendor.polls = 5
    stop_while_waiting(run, waits)
    vendor.hook = lambda request, is_done: error(404, "No such batch")
    assert run(cancel_batches=True).code == 1
    vendor.hook = lambda request, is_done: None
    assert run(batch=True).code == 0 and vendor.submitted.total() == 16


def test_another_models_rows_are_counted_once_and_can_be_given_up(run, vendor, folder):
    run(batch=True, max_seq_length="1k", price=1)
    post = vendor.post
    vendor.post = lambda each: with_fields(post(each), model="newer")
    assert all("--cancel_batches gives them up" in run(batch=True).err for _ in range(2))
    assert run(cancel_batches=True).code == 0 and not (folder(2048) / "batches.json").exists()
    assert ruler.report(folder().parent.parent).to_dict()["models"][0]["cost"]["spent"] < 1.01 * vendor.bill


def test_a_config_files_cap_counts_open_batches(cli, run, vendor, waits, job, tmp_path):
    vendor.polls = 5
    stop_while_waiting(run, waits, run_name="a", max_seq_length="2k", price="1,2")
    content = {name: str(value) for name, value in job.items()} | {"batch": True, "price": "1,2", "max_cost": 0.0105}
    (tmp_path / "two.yaml").write_text(json.dumps(content | {"models": [{"run_name": name} for name in "ab"]}))
    assert cli(config=tmp_path / "two.yaml").code == 1 and 0.007 < vendor.bill <= 0.0105


def test_a_batch_asks_for_no_cache(run, vendor):
    flags = {"tasks": "tally", "difficulty": "easy", "max_seq_length": "4k", "num_samples": 1, "price": "1,5,0.1"}
    ran = run(batch=True, provider="anthropic", mode="messages", **flags)
    assert "may cost less" in ran.err and "cache hits" not in ran.err and "cache_control" not in str(vendor.batches)


def test_an_outage_is_waited_out_and_a_wrong_key_leaves_nothing(run, vendor, folder):
    vendor.hook = lambda request, is_done: error(401, "Bad key")
    assert "does not accept the key" in run(batch=True).err and not list(folder().glob("batches.json"))
    rng = random.Random(0)
    vendor.hook = lambda request, is_done: None if is_creation(request) or rng.random() < 0.8 else Response("", 503)
    assert run(batch=True).code == 0 and vendor.submitted.total() == 16 and not vendor.files


def test_redo_and_shards_work_in_batches(cli, run, vendor, folder):
    assert [run(batch=True, shard=shard).code for shard in ("0/2", "1/2")] == [0, 0]
    assert cli("merge", folder().parent.parent).code == 0
    assert run(batch=True, redo="vt").code == 0 and vendor.submitted.total() == 24
    assert scores(folder(2048)) == {"niah_single_1": 100, "vt": 100}


@pytest.mark.parametrize(
    ("flags", "message"), [({"provider": None}, "ruler export"), ({"provider": "anthropic"}, "--mode messages")]
)
def test_a_route_with_no_batches_is_refused(run, vendor, flags, message):
    ran = run(batch=True, **flags)
    assert ran.code == 2 and message in ran.err and not vendor.posts


@pytest.fixture
def exported(run, vendor, tmp_path):
    """Exports, and gives the results."""

    def call(**flags):
        ran = run("export", url=None, output=tmp_path / "requests.jsonl", **flags)
        assert ran.code == 0, ran.text
        return [vendor.result(json.loads(line)) for line in (tmp_path / "requests.jsonl").read_text().splitlines()]

    return call


@pytest.fixture
def imported(cli, job, tmp_path):
    def call(rows, encoding="utf-8"):
        (tmp_path / "results.jsonl").write_text(as_lines(rows), encoding=encoding)
        return cli("import", tmp_path / "results.jsonl", result_dir=job["result_dir"])

    return call


@pytest.mark.parametrize("mode", ["chat", "completion"])
def test_an_export_and_its_import_give_a_live_runs_files(run, exported, imported, folder, job, mode):
    job.update(mode=mode)
    run(run_name="live")
    results = exported()[::-1]
    results[0] |= {"response": {"status_code": 400, "body": None}, "error": {"error": {"message": "Out of memory"}}}
    ran = imported(results[:10], "utf-16")
    assert ran.code == 1 and "7 requests still have no answer" in ran.err and "Out of memory" in ran.err, ran.text
    rest = exported()
    ran = imported(rest)
    assert len(rest) == 7 and ran.code == 0 and "effective length" in ran.out, ran.text
    assert files_of(folder) == files_of(folder, "live") and "0 of the 16" in imported(results).out
    assert "Nothing was sent" in run().out


def test_a_result_for_another_prompt_is_refused(exported, imported, folder, job):
    old, new = exported(random_seed=1), exported()
    assert "several exports" in imported(old + new).err
    forged = [row | {"custom_id": new[0]["custom_id"][:8] + row["custom_id"][8:]} for row in old]
    ran = imported(forged)
    assert ran.code == 1 and "16 results were refused" in ran.err and not (folder() / "pred/log.ndjson").exists()
    assert imported(new).code == 0 and "other settings" in imported(old).err


def test_a_wrong_file_is_named(cli, exported, imported, tmp_path, job):
    results = exported()
    assert "holds requests" in cli("import", tmp_path / "requests.jsonl", result_dir=job["result_dir"]).err
    assert "line 2: its custom_id" in imported([results[0], {"custom_id": "7"}]).err
    assert "line 1, is not a JSON object" in imported([[1]]).err
    job["result_dir"] = tmp_path / "elsewhere"
    assert "Give that export's --result_dir" in imported(results).err


def test_a_row_that_stays_blank_is_the_models_own_although_another_recovered(run, vendor, folder):
    turns, answer = {}, vendor.answer

    def blank_at_times(prompt):
        place, turn = turns[prompt] = turns.get(prompt, (len(turns), -1))[0], turns.get(prompt, (0, -1))[1] + 1
        return "" if place == 0 or (place, turn) == (1, 0) else answer(prompt)

    vendor.answer = blank_at_times
    ran = run(batch=True, tasks="niah_single_1", max_seq_length="1k", tokens_to_generate=128)
    assert (ran.code, scores(folder())) == (0, {"niah_single_1": 75}), ran.err


def test_an_upload_that_keeps_failing_ends_the_job(run, vendor):
    vendor.hook = lambda request, is_done: DROP if request.method == "POST" and "/files" in request.path else None
    ran = run(batch=True)
    assert ran.code == 1 and "keeps failing to take a batch" in ran.err and not vendor.batches
