"""Nobody is billed for what they did not expect: the $25 rule, dry runs, printed commands and mistyped amounts."""

import json
import os
import pty
import re
import subprocess

import pytest
import yaml

import ruler
from tests.conftest import RULER, as_flags
from tests.support import toy_tokenizers
from tests.support.batches import BatchVendor
from tests.support.cases import slow
from tests.support.ports import free_port
from tests.support.reader import read
from tests.support.results import replies
from tests.support.vendors import Tariff
from tests.test_batches import stop_while_waiting


@pytest.fixture
def vendor(tokenizer, job):
    """A request of 1K costs about 92 cents."""
    with BatchVendor(toy_tokenizers.counter(tokenizer), tariff=Tariff(1000, 2000)) as running:
        job.update(url=running.url, price="1000,2000", no_save_prompts=True)
        yield running


def suggested(text):
    return re.search(r"add --max_cost ([\d.]+), or --max_cost none", text)[1]


@pytest.mark.parametrize("command", ["run", "search"])
def test_a_dear_job_with_no_cap_sends_nothing_and_names_both_ways_on(run, vendor, job, command):
    flags = {"num_samples": 40, "threshold": 99.9}
    ran = run(command, **flags)
    assert (ran.code, vendor.posts) == (2, []) and not job["result_dir"].exists()
    assert re.search(r"expected to cost about \$3\d\.\d\d, and at most \$4\d\.\d\d", ran.err), ran.err
    assert run(command, **flags, max_cost=suggested(ran.err)).code == 0 and vendor.bill > 25
    assert run(command, **flags).code == 0 == run(num_samples=45).code  # the rest is cheap
    assert run(command, **flags, max_cost="none", run_name="other").code == 0


@pytest.mark.parametrize("flags", [{"price": None}, {"price": 0}, {"budget": "1m"}, {"num_samples": 20}])
def test_a_job_that_is_unpriced_free_capped_or_cheap_just_runs(run, vendor, flags):
    assert run(**{"num_samples": 40} | flags).code == 0


def test_a_known_price_is_enough_for_the_rule(run, hosted):
    pytest.importorskip("genai_prices")
    vendor = hosted("api.openai.com")
    ran = run(url="https://api.openai.com", model="gpt-4.1", tasks=None, num_samples=None, max_seq_length=None)
    assert (ran.code, vendor.posts) == (2, []) and "--max_cost none" in ran.err


@pytest.mark.parametrize("command", ["run", "search"])
def test_a_job_that_turns_out_dearer_stops_at_25_dollars(run, vendor, command):
    vendor.hidden, flags = (
        lambda prompt: 1500,
        {"num_samples": 20, "threads": 16, "threshold": 99.9, "tokens_to_generate": 128},
    )
    ran = run(command, **flags)
    assert ran.code == 2 and 15 < vendor.bill <= 25 and f"has spent ${vendor.bill:.2f}" in ran.err, ran.text
    assert run(command, **flags, max_cost=suggested(ran.err)).code == 0 and len(vendor.asked) == 20


def test_shards_count_as_one_job(run, vendor):
    ran = run(num_samples=40, shard="0/4")
    assert (ran.code, vendor.posts) == (2, [])
    assert [run(num_samples=40, shard=f"{n}/4", max_cost=suggested(ran.err)).code for n in range(4)] == [0] * 4


def test_the_models_of_a_file_count_together(cli, vendor, job, tmp_path):
    content = {name: str(value) for name, value in job.items()} | {"num_samples": 15}
    (tmp_path / "two.yaml").write_text(yaml.safe_dump(content | {"models": [{"run_name": name} for name in "ab"]}))
    ran = cli(config=tmp_path / "two.yaml")
    assert (ran.code, vendor.posts) == (2, []) and not job["result_dir"].exists()
    assert cli(config=tmp_path / "two.yaml", max_cost=suggested(ran.err)).code == 0
    assert cli(config=tmp_path / "two.yaml", max_cost="none", redo="all").code == 0 and len(vendor.asked) == 60


def test_the_cap_that_is_suggested_for_a_file_covers_its_capped_models_too(cli, vendor, job, tmp_path):
    content = {name: str(value) for name, value in job.items()} | {"num_samples": 30}
    models = [{"run_name": "a"}, {"run_name": "b", "max_cost": 100}]
    (tmp_path / "two.yaml").write_text(yaml.safe_dump(content | {"models": models}))
    assert cli(config=tmp_path / "two.yaml", max_cost=suggested(cli(config=tmp_path / "two.yaml").err)).code == 0


@pytest.mark.parametrize(("typed", "plain", "code"), [(b"y\n", "", 0), slow(b"\n", "", 2), (b"y\n", "1", 2)])
def test_a_terminal_is_asked_unless_it_only_leads_to_a_log(job, vendor, typed, plain, code):
    ours, theirs = pty.openpty()
    os.write(ours, typed)
    words, environment = (
        as_flags(job | {"num_samples": 30}),
        os.environ | {"RULER_PLAIN": plain, "CI": "", "TERM": "dumb"},
    )
    ended = subprocess.run([*RULER, *words], stdin=theirs, stderr=theirs, stdout=subprocess.DEVNULL, env=environment)
    shown = os.read(ours, 10_000).decode()
    os.close(ours), os.close(theirs)
    assert (ended.returncode, len(vendor.asked)) == (code, 0 if code else 30)
    assert ("Go on, and spend up to $37?" in shown) == (not plain), shown


def test_a_yes_holds_only_for_the_amount_that_was_asked_about(job, vendor):
    class Agreeing(ruler.Progress):
        def confirm(self, question):
            questions.append(question)
            return len(questions) == 1

    vendor.hidden, questions = lambda prompt: 1500, []
    job = {name: value for name, value in job.items() if name != "no_save_prompts"}
    with pytest.raises(ruler.UsageError, match="--max_cost none"):
        ruler.run(ruler.Settings(**job | {"num_samples": 30}), progress=Agreeing())
    assert len(questions) == 2 and "up to $37?" in questions[0] and 0 < vendor.bill <= 37


def test_an_open_batch_is_collected_although_the_rest_is_refused(run, vendor, waits, folder):
    flags = {"provider": "openai", "max_seq_length": "1k,4k", "num_samples": 20}
    stop_while_waiting(run, waits, **flags, max_cost="none")
    assert run(batch=True, **flags).code == 2 and len(replies(folder())) == 20 == vendor.submitted.total()


@pytest.mark.parametrize(
    ("cap", "flag"), [({"max_cost": 5}, "--max_cost"), ({"budget": "9k", "price": None}, "--budget")]
)
def test_the_command_that_completes_a_capped_run_carries_a_cap_and_says_so(run, paste, vendor, monkeypatch, cap, flag):
    monkeypatch.setattr("ruler.suites.suite.Suite.full_samples", property(lambda self: 2, lambda *_: None))
    out = run(**cap, max_seq_length="2k", num_samples=1).out
    command, remark = re.search(r"To complete it: (.*)\n(.*)", out).groups()
    amount = re.search(rf"{flag} (\S+)", command)[1]
    assert command.count(flag) == 1 and f"it sets {flag} to {amount}" in remark
    assert paste(command).code == 0 and len(vendor.asked) == 26
    used = vendor.bill if flag == "--max_cost" else sum(tokens for tokens, _ in vendor.asked) / 1000
    assert used <= float(amount.rstrip("k")) < 1.4 * used


def likely_cost(ran, line="To send"):
    assert ran.code == 0, ran.text
    return float(re.search(rf"{line}.*?about \$([\d.,]+\d)", ran.out)[1].replace(",", ""))


def test_the_likely_cost_of_a_plain_run_is_near_its_bill(run, vendor):
    vendor.tariff, flags = Tariff(1, 8), {"price": "1,8", "tasks": "all", "max_seq_length": "2k", "num_samples": 2}
    likely = likely_cost(run(dry_run=True, **flags))
    assert run(**flags).code == 0 and likely == pytest.approx(vendor.bill, rel=0.2)


def test_the_likely_cost_of_a_cached_suite_is_near_its_bill(run, vendor):
    vendor.tariff = Tariff(1, 5, 0.1, 1.25, needs_marker=True)
    flags = {"price": "1,5,0.1", "mode": "messages", "tasks": None, "suite": "frontier", "max_seq_length": "8k"}
    dry = run(dry_run=True, **flags, num_samples=2)
    assert run(**flags, num_samples=2, no_anchor_gate=True).code == 0
    assert likely_cost(dry) == pytest.approx(vendor.bill, rel=0.3)
    assert float(re.search(r"To send.*at most \$([\d.]+\d)", dry.out)[1]) > 10 * vendor.bill


@pytest.mark.parametrize("fails_at", [None, slow(4096), 2048])
def test_the_likely_cost_of_a_search_is_within_a_factor_of_two(run, vendor, fails_at):
    vendor.tariff = Tariff(1, 4)
    vendor.answer = lambda prompt: (
        "?" if vendor.count(prompt) > 0.7 * (fails_at or 10**6) and len(prompt) % 2 else read(prompt)
    )
    flags = {"price": "1,4", "max_seq_length": "1k-4k", "num_samples": None, "tasks": "niah_single_1,vt", "threads": 4}
    dry = run("search", dry_run=True, **flags)
    likely = likely_cost(dry, f"at {fails_at // 1024}K," if fails_at else "If every length passes")
    assert run("search", **flags).code == 0 and vendor.bill / 2 < likely < 2 * vendor.bill


@pytest.mark.parametrize(
    "mistake",
    [
        {"url": "nowhere"},
        {"max_seq_length": 200},
        {"tokenizer_path": "./gone"},
        {"extra_body": '{"max_tokens": 5}'},
        {"answer_prefix": "assistant", "provider": "openai"},
        {"api_key_env": "UNSET_KEY"},
        {"tpm": 100},
        {"max_cost": 0.5},
        {"model": "acme/smal"},
    ],
    ids=lambda mistake: "-".join(mistake),
)
@pytest.mark.parametrize("command", ["run", "search"])
def test_a_dry_run_fails_as_the_real_one_does(run, vendor, job, command, mistake):
    vendor.models = [{"id": "acme/small", "max_model_len": 4096}, {"id": "other"}]
    mistake = {"url": f"http://127.0.0.1:{free_port()}/v1"} if "url" in mistake else mistake
    dry = run(command, dry_run=True, **mistake)
    assert not (vendor.posts or job["result_dir"].exists())
    real = run(command, **mistake)
    assert (dry.code, vendor.asked) == (real.code, []) and dry.code and "error: " in dry.err, dry.text + real.text


def test_lengths_past_the_window_cost_nothing(run, vendor):
    vendor.models = [{"id": "acme/small", "max_model_len": 4096}]
    assert [run(max_seq_length="8k", dry_run=dry).code for dry in (True, None)] == [1, 1] and not vendor.posts
    searched = likely_cost(run("search", max_seq_length="8k", dry_run=True), "If every length passes")
    assert run("search", max_seq_length="8k").code == 0 and searched == pytest.approx(vendor.bill, rel=0.1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("max_cost:", "It has no value"),
        ("budget: null", "It has no value"),
        ("price:", "It has no value"),
        ("max_cost: ''", "takes dollars"),
        ("max_cost: 2,50", "takes dollars"),
        ("max_cost: no", "takes dollars"),
        ("max_cost: .inf", "must be from 0"),
        ("max_cost: .nan", "must be from 0"),
        ("price: 0,15", "as in 0.15"),
        ("price: 2,50", "as in 2.50"),
        ("price: 1,05", "as in 1.05"),
        ("price: 1,25,10", "as in 1.25"),
        ("price: 0.15,0,60", "decimals with a point"),
        ("price: ''", "takes IN"),
        ("budget: ''", "takes tokens"),
        ("budget: $20", "use --max_cost"),
        ("budget: 20", "use --max_cost"),
    ],
)
@pytest.mark.parametrize("models", ["", "models: [{run_name: a}]\n"])
def test_an_empty_or_malformed_amount_is_an_error(cli, job, server, tmp_path, line, message, models):
    (tmp_path / "one.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(job, default=str))) + models + line)
    ran = cli(config=tmp_path / "one.yaml")
    assert (ran.code, server.posts) == (2, []) and message in ran.err, ran.err


@pytest.mark.parametrize(
    ("price", "meant"), [("3,15", (3, 15)), ("0.0,15", (0, 15)), ("0,0", (0, 0)), ("1,20", (1, 20))]
)
def test_a_price_that_is_not_a_decimal_comma_is_taken(price, meant):
    assert ruler.Settings(price=price).prices == meant


def test_an_empty_flag_or_a_missing_override_lifts_no_cap(run, vendor, job, tmp_path):
    assert run(max_cost="").code == 2
    content = {name: str(value) for name, value in job.items()} | {"max_cost": 1}
    (tmp_path / "one.yaml").write_text(yaml.safe_dump(content))
    with pytest.raises(ruler.RulerError, match=r"allows \$1\.00"):
        ruler.run_config(tmp_path / "one.yaml", max_cost=None)
