"""Several models from one config file, against stand-in vendors that keep their own bills."""

import contextlib
import csv
import json
import os
import signal
import threading
import zlib

import pytest
import yaml

import ruler
from tests.support import hard_reader, toy_tokenizers
from tests.support.cases import slow
from tests.support.forks import forked
from tests.support.market import Market, Model
from tests.support.ports import free_port
from tests.support.results import everything_in
from tests.support.server import Server, error

FIVE = """\
result_dir: results
max_cost: {cap}
max_seq_length: 1k-8k
tasks: niah_single_1,niah_multikey_2
tokenizer_path: {bytes}
models:
  - {{url: "{one}", model: large, api_key_env: ONE_KEY, price: "10,40", claimed: 32k}}
  - {{url: "{one}", model: small, api_key_env: ONE_KEY, price: "1,4"}}
  - {{url: "{two}", model: thinker, price: "5,20", reasoning: true, tokenizer_path: {marking}}}
  - {{url: "{two}", model: narrow, price: "2,8", tokenizer_path: {marking}}}
  - {{url: "{three}", model: absent, price: "3,12"}}
"""


@pytest.fixture
def market(tokenizer):
    with contextlib.ExitStack() as running:
        yield lambda words=tokenizer, **models: running.enter_context(Market(toy_tokenizers.counter(words), **models))


@pytest.fixture
def five(market, tokenizer, marking_tokenizer, tmp_path, monkeypatch):
    """five(cap) writes the file, and gives it with the two vendors that are up."""
    monkeypatch.setenv("ONE_KEY", "sk-one-0123456789")
    one = market(large=Model(5000, 10), small=Model(1500, 1))
    two = market(marking_tokenizer, thinker=Model(10**6, 5, 32768, thinks=True), narrow=Model(10**6, 2, 2200))
    places = {"one": one.url, "two": two.url, "three": f"http://127.0.0.1:{free_port()}/v1"}

    def write(cap):
        path = tmp_path / "vendors.yaml"
        path.write_text(FIVE.format(cap=cap, bytes=tokenizer, marking=marking_tokenizer, **places))
        return path, one, two

    return write


@pytest.fixture
def lineup(tokenizer, tmp_path):
    """lineup({"a": vendor}, max_cost=1) writes a file for those models, at the prices that their vendors bill."""

    def write(vendors, own=None, **top):
        models = [
            {"url": vendor.url, "model": name, "price": [vendor.offered[name].price, 4 * vendor.offered[name].price]}
            | (own or {}).get(name, {})
            for name, vendor in vendors.items()
        ]
        usual = {"tokenizer_path": str(tokenizer), "tasks": "niah_single_1", "num_samples": 10, "result_dir": "results"}
        path = tmp_path / "vendors.yaml"
        models = [{name: value for name, value in each.items() if value is not None} for each in models]
        path.write_text(yaml.safe_dump(usual | {"max_seq_length": "1k-4k", "models": models} | top))
        return path

    return write


def ranking(tmp_path):
    return {row["name"]: row for row in ruler.compare([tmp_path / "results"]).to_dict()["ranking"]}


def test_five_models_at_three_vendors_take_one_file_and_one_command(cli, five, tmp_path):
    path, one, two = five(100)
    ran = cli("search", config=path)
    assert ran.code == 1 and "absent: Nothing answers" in ran.err and "Choose thinker." in ran.out, ran.text
    rows = ranking(tmp_path)
    lengths = {name: (row["effective_length"], row["lower_bound"], row["claimed_length"]) for name, row in rows.items()}
    assert list(lengths.items()) == [
        ("thinker", (8192, True, 32768)),
        ("large", (4096, False, 32768)),
        ("narrow", (2048, False, 2200)),
        ("small", (1024, False, 10**6)),
        ("absent", (None, False, None)),
    ]
    assert sum(row["spent"] or 0 for row in rows.values()) == pytest.approx(one.bill + two.bill)
    assert rows["large"]["request_cost"] == pytest.approx(10 * rows["small"]["request_cost"], rel=0.05)
    page = (tmp_path / "results/report.html").read_text()
    assert "<h1>Choose thinker</h1>" in page and "absent has no result. Nothing answers" in page
    assert all(words in page for words in ("refused by the server", "not tested", "price of a request at 2K"))
    assert "sha256" not in page.partition("<details>")[0]
    assert one.posts[0].headers["authorization"] == "Bearer sk-one-0123456789"
    assert "authorization" not in two.posts[0].headers and b"sk-one" not in everything_in(tmp_path / "results")
    sent = len(one.posts) + len(two.posts)
    assert cli("search", config=path).code == 1 and len(one.posts) + len(two.posts) == sent


@pytest.mark.parametrize(
    ("command", "stop"),
    [("run", signal.SIGKILL), ("search", signal.SIGINT), slow("run", signal.SIGINT), slow("search", signal.SIGKILL)],
)
def test_the_cap_holds_through_a_stop_and_a_resume(cli, five, tmp_path, command, stop):
    path, one, two = five(4)
    reached, released, answer = threading.Event(), threading.Event(), one.on_post

    def hanging(request):
        response = answer(request)
        if request.number == 25:
            reached.set()
            released.wait(60)
        return response

    one.on_post, words = hanging, [command, "--config", str(path), "--num_samples", "40"]
    with forked(*words, errors=tmp_path / "errors") as process:
        assert reached.wait(120)
        os.kill(process.pid, stop)
        if stop is signal.SIGKILL:
            process.join(60)
        released.set()
        process.join(60)
    assert stop is signal.SIGKILL or (process.exitcode == 130 and "Traceback" not in (tmp_path / "errors").read_text())
    ran = cli(*words)
    assert ran.code == 1 and "ran out of money" in ran.out and 1.5 < one.bill + two.bill <= 4, ran.text


def test_a_dry_run_checks_every_model_in_one_table_and_sends_no_prompt(cli, five, tmp_path, monkeypatch):
    path, one, two = five(100)
    monkeypatch.delenv("ONE_KEY")
    path.write_text(path.read_text().replace("model: narrow", "model: narow"))
    ran = cli(config=path, dry_run=True)
    checks = {line.split()[0]: line.split()[-1] for line in ran.out.splitlines()[2:7]}
    assert checks == {"large": "failed", "small": "failed", "thinker": "ok", "narow": "failed", "absent": "failed"}
    assert ran.code == 1 and "ONE_KEY" in ran.err and "narrow" in ran.err and "max_cost allows $100.00" in ran.out
    assert not (one.posts or two.posts or (tmp_path / "results").exists())


def test_a_mistake_in_one_model_stops_all_before_any_is_paid_for(cli, market, lineup):
    vendor = market(a=Model(9999, 1), b=Model(9999, 1))
    for mistake, words in (({"price": None}, "needs a price"), ({"tokenizer_path": "./gone"}, "gone")):
        ran = cli(config=lineup(dict.fromkeys("ab", vendor), {"b": mistake}, max_cost=5))
        assert ran.code == 2 and "b: " in ran.err and words in ran.err and not vendor.posts, ran.text


def test_what_one_model_leaves_goes_to_the_others(cli, market, lineup, tmp_path):
    cheap, dear = market(cheap=Model(9999, 0.1)), market(dear=Model(9999, 10))
    assert cli(config=lineup({"dear": dear, "cheap": cheap}, max_cost=0.9)).code == 0
    assert 0.45 < dear.bill <= 0.9 - cheap.bill and ranking(tmp_path)["dear"]["effective_length"] == 4096


def test_a_model_that_ran_out_of_money_is_a_lower_bound(cli, market, lineup, tmp_path):
    vendors = {"rich": market(rich=Model(3000, 1)), "poor": market(poor=Model(9999, 10))}
    ran = cli(config=lineup(vendors, {"poor": {"max_cost": 0.5}}, max_cost=50, num_samples=30))
    assert ran.code == 1 and "poor ran out of money after 1K, which it holds. It may hold more." in ran.out
    row = next(line for line in ran.out.splitlines() if line.startswith("2. poor "))
    assert "at least 1K" in row and vendors["poor"].bill <= 0.5 and ranking(tmp_path)["poor"]["cut_short"]


def test_models_that_the_money_stops_at_one_length_are_tied(cli, market, lineup):
    vendors = {"dear": market(dear=Model(9999, 10)), "cheap": market(cheap=Model(9999, 8))}
    ran = cli(config=lineup(vendors, max_cost=0.8, num_samples=30))
    assert "cheap leads so far." in ran.out and "is tied with dear, and costs less" in ran.out, ran.text


def test_a_model_that_got_further_on_the_same_money_only_leads(cli, market, lineup):
    vendors = {name: market(**{name: Model(9999, 10)}) for name in ("one", "two")}
    out = cli(config=lineup(vendors, max_cost=1.05, threshold=60)).out
    assert "one leads so far." in out and "two ran out of money after 2K" in out


@pytest.mark.parametrize("name", [None, "solo"])
def test_a_server_that_is_gone_keeps_its_results_and_their_cost_counts(cli, market, lineup, tmp_path, name):
    vendors = {"first": market(first=Model(9999, 10)), "second": market(second=Model(9999, 10))}
    path = lineup(vendors, {"first": {"model": None, "run_name": name}}, max_cost=1.05, threshold=60)
    cli(config=path)
    vendors["first"].stop()
    ran = cli(config=path)
    assert f"{name or 'first'} leads so far" in ran.out and "has no result" not in ran.out
    assert sum(vendor.bill for vendor in vendors.values()) <= 1.05


def test_a_share_is_freed_by_a_failed_anchor_and_held_back_for_a_server_that_is_down(cli, market, lineup):
    vendors = {"good": market(good=Model(9999, 10)), "bad": market(bad=Model(0, 0.1))}
    assert "good: the money" not in cli(config=lineup(vendors, max_cost=0.9)).err
    vendors["bad"].stop()
    assert "$0.45 is held back for bad" in cli(config=lineup(vendors, max_cost=0.9, result_dir="again")).err


def test_the_checks_find_a_cut_name_a_small_window_and_a_missing_cap(cli, market, lineup):
    vendor = market(small=Model(9999, 1, 500), large=Model(9999, 1000, 8192))
    ran = cli(config=lineup(dict.fromkeys(vendor.offered, vendor), {"large": {"model": "lar"}}), dry_run=True)
    assert "does not list lar" in ran.err and "window of 500 tokens holds none" in ran.err
    ran = cli("search", config=lineup({"large": vendor}, max_seq_length=None))
    assert ran.code == 2 and "add --max_cost" in ran.err and not vendor.posts


def test_endpoints_run_at_the_same_time(cli, market, lineup):
    vendors, meeting = {name: market(**{name: Model(9999, 1)}) for name in "ab"}, threading.Barrier(2, timeout=60)
    for vendor in vendors.values():
        vendor.on_post = lambda request, post=vendor.post: (request.number or meeting.wait(), post(request))[1]
    assert cli(config=lineup(vendors, max_seq_length="1k", max_retries=0)).code == 0 and not meeting.broken


def test_models_on_one_account_share_its_rate_limit(cli, market, lineup, waits):
    vendor, times = market(a=Model(9999, 1), b=Model(9999, 1)), []
    vendor.on_post = lambda request: (times.append(waits.now()), vendor.post(request))[1]
    assert cli(config=lineup(dict.fromkeys("ab", vendor), max_seq_length="1k", rpm=0.1, threads=1)).code == 0
    assert len(times) == 20 and times[-1] - times[0] > 18.9 * 600


def test_a_model_that_breaks_off_stops_no_other_and_resumes(cli, market, lineup, tmp_path):
    vendor = market(a=Model(9999, 1), b=Model(9999, 1))
    path = lineup(dict.fromkeys("ab", vendor), max_cost=1)
    vendor.on_post = lambda r: error(402, "no credit") if r.body["model"] == "a" and r.number > 12 else vendor.post(r)
    with pytest.raises(ruler.RulerError, match="a: The account is out of credit"):
        ruler.run_config(path)
    assert "a is unfinished. The account is out of credit" in (tmp_path / "results/report.html").read_text()
    vendor.on_post = vendor.post
    assert cli(config=path).code == 0 and len(vendor.asked) == 60


def test_every_format_has_the_same_figures(cli, market, lineup, tmp_path):
    vendors = {"a": market(a=Model(9999, 10)), "b": market(b=Model(9999, 20))}
    assert cli(config=lineup(vendors, {"a": {"claimed": "128k"}, "b": {"claimed": 128000}})).code == 0
    shown = {name: cli("compare", tmp_path / "results", format=name).out for name in ("table", "markdown", "html")}
    for text in shown.values():
        columns = ("claimed", "effective", "price of a request at 4K", "latency at 4K", "money spent")
        columns = " ".join(columns).split() if text is shown["table"] else columns  # its headings are wrapped
        assert (
            all(words in text for words in (*columns, "128K", "128,000")) and "131072" not in text.partition("<det")[0]
        )
    first = json.loads(cli("compare", tmp_path / "results", format="json").out)["ranking"][0]
    row = next(csv.DictReader(cli("compare", tmp_path / "results", format="csv").out.splitlines()))
    for name in ("claimed_length", "effective_length", "request_cost", "latency_seconds", "spent"):
        assert float(row[name]) == pytest.approx(first[name], abs=1e-4)
    assert first["claimed_length"] == 131072 and first["spent"] == pytest.approx(vendors["a"].bill)


def verdict_of(out):
    """The answer, and then the other sentences that follow the ranking's table."""
    parts = [part for part in out.partition("\nRanked")[2].split("\n\n")[1:] if not part.startswith("The page is")]
    return [line for part in reversed(parts) for line in part.splitlines() if not line.startswith("Nothing was sent")]


@pytest.mark.parametrize("third", [None, slow("weak"), slow("small")])
def test_a_model_that_collapses_is_not_tied_with_one_that_holds(cli, tokenizer, tmp_path, third):
    count = toy_tokenizers.counter(tokenizer)
    curves = {"sprinter": lambda tokens: 100 if tokens < 2100 else 6, "steady": lambda tokens: 98}
    curves |= {"weak": lambda tokens: 60 if tokens < 1100 else 10, "small": lambda tokens: 100}

    def answer(request):
        model, tokens = request.body["model"], count(request.prompt)
        if model == "small" and tokens > 1100:
            return error(400, f"prompt is too long: {tokens} tokens > 1100 maximum")
        is_right = zlib.crc32(request.prompt.encode()) % 100 < curves[model](tokens)
        return hard_reader.read(request.prompt) if is_right else "I cannot tell."

    with Server(answer) as server:
        prices = {"sprinter": 1, "steady": 5, **({third: 0.1} if third else {})}
        config = {"tokenizer_path": str(tokenizer), "tasks": "hard_needle", "baseline_length": "1k"}
        config |= {"max_seq_length": "1k-8k", "result_dir": "results", "no_save_prompts": True}
        config["models"] = [{"url": server.url, "model": name, "price": price} for name, price in prices.items()]
        (tmp_path / "vendors.yaml").write_text(yaml.safe_dump(config))
        ran = cli("search", config=tmp_path / "vendors.yaml")
    assert verdict_of(ran.out)[0] == "Choose steady." and "\n1. steady " in ran.out, ran.text
    assert "steady (tied)" not in ran.out and not ranking(tmp_path)["steady"]["tied_with"]


@pytest.mark.parametrize(
    ("command", "fault"),
    [("run", "no credit"), ("search", "anchor"), slow("run", "anchor"), slow("search", "no credit")],
)
def test_a_model_that_ends_after_its_first_task_changes_no_verdict(cli, market, lineup, command, fault):
    vendors = {"strong": market(strong=Model(9999, 5)), "weak": market(weak=Model(1500, 1))}
    top = {"tasks": "niah_single_1,niah_multikey_2", "num_samples": 30, "threads": 1}
    without = verdict_of(cli(command, config=lineup(vendors, **top)).out)
    third = vendors["third"] = market(third=Model(9999 if fault == "no credit" else 0, 0.1))
    if fault == "no credit":
        last = 30 if command == "run" else 20
        third.on_post = lambda request: error(402, "no credit") if request.number >= last else third.post(request)
    ran = cli(command, config=lineup(vendors, **top))
    reason = "The account is out of credit" if fault == "no credit" else "The anchor gate failed"
    about_it = [line for line in verdict_of(ran.out) if line.startswith("third ")]
    assert without[0] == "Choose strong." and len(about_it) == 1 and reason in about_it[0], ran.text
    assert [line for line in verdict_of(ran.out) if line not in about_it] == without


@pytest.mark.parametrize("stop", ["fault", "cap", "window"])
def test_a_model_that_stops_half_way_is_listed_with_its_reason(cli, market, lineup, stop):
    vendors = {"whole": market(whole=Model(9999, 1)), "half": market(half=Model(1500, 10))}
    half, own = vendors["half"], {"half": {"max_cost": 1.1}} if stop == "cap" else {}
    refusal = error(401, "bad key") if stop == "fault" else error(400, "prompt is too long: 4090 tokens > 3000 maximum")
    half.on_post = lambda request: refusal if request.number >= 60 and stop != "cap" else half.post(request)
    out = cli(config=lineup(vendors, own, num_samples=30, threads=1)).out
    said = {"fault": "half is unfinished. The server does not", "cap": "half ran out of money", "window": "refused"}
    assert said[stop] in out and "Choose whole." in out, out


@pytest.mark.parametrize("command", [slow("run"), "search"])
def test_compare_gives_the_verdict_that_the_config_run_gave(cli, market, lineup, tmp_path, command):
    vendor = market(dear=Model(9999, 9), cheap=Model(2500, 1), old=Model(9999, 0.1))
    vendors, results = dict.fromkeys(("dear", "cheap", "old"), vendor), tmp_path / "results"
    cli(config=lineup({"old": vendor}, num_samples=30))
    del vendors["old"]
    vendors["down"] = market(down=Model(9999, 1))
    vendors["down"].stop()
    ran = cli(command, config=lineup(vendors, num_samples=30, need="2k", threshold=70, baseline="cheap"))
    again = cli("compare", results).out
    assert verdict_of(ran.out)[0] == "For 2K tokens, choose cheap." and verdict_of(again) == verdict_of(ran.out)
    assert "avg >= 70" in again and "Change from cheap to dear" in again and "down has no result" in again
    assert "Left out, as the config file did not list them: old." in again
    assert verdict_of(cli("compare", results, need="4k").out)[0] == "For 4K tokens, choose dear."

    # A model that is measured afterwards joins them.
    flags = yaml.safe_load((tmp_path / "vendors.yaml").read_text())
    flags = {name: flags[name] for name in ("tokenizer_path", "tasks", "max_seq_length", "num_samples")}
    assert cli(url=vendor.url, model="old", run_name="late", price=0.1, result_dir=results, **flags).code == 0
    assert verdict_of(cli("compare", results).out)[0] == "For 2K tokens, choose late."


def test_a_comparison_follows_folders_that_were_renamed(cli, market, lineup, tmp_path):
    vendor = market(a=Model(10**6, 1), b=Model(1500, 1))
    cli(config=lineup({"a": vendor, "b": vendor}, num_samples=40))
    (tmp_path / "results/a").rename(tmp_path / "results/kept")
    assert "Choose a." in cli("compare", tmp_path / "results").out
    (tmp_path / "results/ruler-comparison.json").write_text("{")
    assert "Delete it" in cli("compare", tmp_path / "results").err


def test_a_redo_reaches_a_model_whose_first_share_was_too_small(cli, market, lineup):
    vendor = market(cheap=Model(10**6, 1), dear=Model(10**6, 100))
    path = lineup({"cheap": vendor, "dear": vendor}, max_cost=3, max_seq_length="1k")
    assert cli(config=path).code == cli(config=path, redo="all").code == 0 and len(vendor.posts) == 40
