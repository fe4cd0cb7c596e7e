"""What we print is what the vendor bills, and a cap is never passed."""

import datetime
import json
import re
import threading
from decimal import Decimal
from types import SimpleNamespace

import pytest

import ruler
from ruler.cost.prices import has_price_library, look_up
from ruler.cost.spending import dollars, dollars_at_most
from tests.conftest import as_flags
from tests.support import toy_tokenizers
from tests.support.forks import forked
from tests.support.results import manifest, replies
from tests.support.server import DROP, error
from tests.support.vendors import Tariff, Vendor

with_library = pytest.mark.skipif(not has_price_library(), reason="genai-prices needs Python 3.11")
# Their prices as published, so that the stand-in's bill owes nothing to the library.
HOSTED = {
    "claude-haiku-5-5": ("api.anthropic.com", Tariff(0.1, 0.5, 0.01, 0.125, (100_000, 5, 5)), "128k"),
    "gemini-3.1-pro-preview": (
        "generativelanguage.googleapis.com",
        Tariff(2, 12, 0.2, None, (200_000, 2, 1.5)),
        "256k",
    ),
    "gpt-6-luna": ("api.openai.com", Tariff(0.1, 0.5, 0.01, 0.125, (272_000, 2, 1.5)), "300k"),
}


@pytest.fixture
def vendor(tokenizer):
    with Vendor(toy_tokenizers.counter(tokenizer), tariff=Tariff(1000, 2000)) as running:
        yield running


@pytest.fixture
def priced(run, vendor):
    """A request of 1K costs about 90 cents."""
    return lambda *words, **flags: run(*words, **{"url": vendor.url, "price": "1000,2000", **flags})


def cost_of(cli, folder):
    return json.loads(cli("report", folder().parent.parent, format="json").out)["models"][0]


@with_library
@pytest.mark.parametrize("model", HOSTED)
def test_our_total_is_the_vendors_bill(run, cli, hosted, folder, model):
    host, tariff, long = HOSTED[model]
    vendor = hosted(host, tariff=tariff, thinking=60)
    flags = {"url": f"https://{host}", "model": model, "run_name": "acme/small", "max_seq_length": f"4k,{long}"}
    flags |= {"num_samples": 2, "threads": 1, "no_save_prompts": True}
    bound = float(re.search(r"To send.*at most \$([\d.]+)", run(dry_run=True, **flags).out)[1])
    ran = run(**flags)
    assert ran.code == 0 and f"output tokens, {dollars(vendor.bill)}" in ran.out and "from genai-prices" in ran.out
    found = cost_of(cli, folder)
    assert found["cost"]["spent"] == pytest.approx(vendor.bill) and found["cost"]["cached_tokens"] == vendor.cached
    assert sum(length["cost"]["spent"] for length in found["lengths"]) == pytest.approx(vendor.bill)
    assert found["lengths"][1]["cost"]["per_request"] == pytest.approx(found["lengths"][1]["cost"]["spent"] / 2)
    # Only this stand-in's Anthropic writes to its cache unasked, which the real one does not.
    assert vendor.bill <= bound * (1.25 if "claude" in model else 1)
    assert (found["cost"]["cache_write_tokens"] > 0) == ("claude" in model)


@with_library
def test_a_price_by_the_hour_is_kept(monkeypatch):
    """The model is made up, as vendors begin and end such offers."""
    from genai_prices import types

    by_day = types.TimeOfDateConstraint(*(datetime.time(hour, tzinfo=datetime.timezone.utc) for hour in (6, 18)))
    prices = [
        types.ConditionalPrice(hours, prices=types.ModelPrice(input_mtok=Decimal(rate), output_mtok=Decimal(rate)))
        for hours, rate in ((None, 1), (by_day, 2))
    ]
    model = types.ModelInfo(id="owl", match=types.ClauseEquals("owl"), prices=prices)
    monkeypatch.setattr("genai_prices.calc_price", lambda *_, **__: SimpleNamespace(model=model))
    price = look_up("owl", "https://api.deepseek.com/v1/chat/completions", None).price
    assert len({rate.input for rate in price.rates}) == 2 and "less at some hours" in str(price)
    assert price.most(10**6, 0) == max(rate.input for rate in price.rates)


@pytest.mark.parametrize(
    ("model", "provider", "opts_out"),
    [
        ("gpt-5.6-sol", None, True),
        ("openai/gpt-6.1-sol", None, True),
        ("gpt-5.5", "azure", False),
        ("mine", None, False),
    ],
)
def test_a_cache_that_costs_extra_is_opted_out_of(run, server, model, provider, opts_out):
    run(model=model, provider=provider, num_samples=1)
    assert ("prompt_cache_options" in server.posts[0].body) == opts_out


def test_a_deployment_that_does_not_know_the_opt_out_goes_on_without_a_word(run, vendor):
    refusal = error(400, "Unknown parameter", param="prompt_cache_options")
    vendor.on_post = lambda request: refusal if "prompt_cache_options" in request.body else vendor.post(request)
    ran = run(url=vendor.url, provider="azure", threads=1)
    assert ran.code == 0 and "refused" not in ran.text and len(vendor.posts) == 5


def test_a_given_price_covers_cached_tokens_and_is_stored(run, cli, vendor, folder):
    vendor.tariff = Tariff(1000, 2000, 100, 1250)
    run(url=vendor.url, price="1000,2000,100", tasks="niah_single_2", threads=1)
    run(url=vendor.url, max_seq_length=2048, max_cost=100)
    assert cost_of(cli, folder)["cost"]["spent"] == pytest.approx(vendor.bill)
    report = cli("report", folder().parent.parent).out
    assert re.search(r"from a cache +\d+% +\d+%", report) and "one request" in report


def test_an_unknown_price_is_never_zero(run, cli, vendor, folder):
    ran = run(url=vendor.url, model="gpt-4.1", run_name="acme/small")  # a name alone is no price
    assert re.search("money spent +unknown", ran.out) and "cost unknown" in ran.out and "$" not in ran.out
    assert cost_of(cli, folder)["cost"]["spent"] is None
    refused = run(url=vendor.url, model="gpt-4.1", run_name="acme/small", max_cost=5)
    assert refused.code == 2 and "--price" in refused.err


@pytest.mark.parametrize("cap", [{"max_cost": 16}, {"budget": 16000}, {"budget": "16k"}])
def test_a_capped_run_does_whole_lengths_and_says_what_the_rest_takes(priced, vendor, folder, cap):
    flags = {"max_seq_length": "1k-8k", "no_save_prompts": True}
    for _ in range(2):
        ran = priced(**flags, **cap)
        assert ran.code == 1 and "stopped short of length 4096" in ran.err and len(vendor.posts) == 8
        assert "a lower bound: the cap on spending did not reach for 4096" in ran.out
    advice = re.search(r"give (--\S+) (\S+)\.\n", ran.err).groups()
    assert priced(*advice, **flags).code == 0 and len(replies(folder(8192))) == 4
    assert vendor.bill <= (float(advice[1]) if advice[1][-1] != "k" else 1e9)


def test_a_cap_that_affords_no_length_sends_nothing(priced, vendor):
    ran = priced(max_cost=1)
    assert (ran.code, vendor.posts) == (1, []) and "Finishing would take" in ran.err


@pytest.mark.parametrize("command", ["run", "search"])
def test_a_cap_holds_with_long_replies_lost_ones_and_many_threads(priced, vendor, command):
    def lossy(request):
        response = vendor.post(request)
        return DROP if request.number % 5 == 0 else response

    vendor.thinking, vendor.on_post = 1900, lossy
    for _ in range(3):
        priced(command, max_cost=60, num_samples=40, tokens_to_generate=2000, threads=32, no_anchor_gate=True)
    assert 45 < vendor.bill <= 60


def test_what_is_in_flight_at_a_kill_counts_against_the_cap(priced, job, vendor):
    reached, released = threading.Event(), threading.Event()

    def hanging(request):
        response = vendor.post(request)
        if request.number == 5:
            reached.set()
            released.wait(60)
        return response

    vendor.thinking, vendor.on_post = 1900, hanging
    flags = {"url": vendor.url, "price": "1000,2000", "max_cost": 50, "num_samples": 30, "threads": 1}
    flags["tokens_to_generate"] = 2000
    with forked(*as_flags(job | flags)):
        assert reached.wait(120)
    released.set()
    assert priced(**flags).code == 1 and vendor.bill <= 50


def test_shards_share_a_cap_and_their_merge_keeps_the_bill(priced, cli, vendor, folder):
    assert [priced(shard=f"{number}/2", max_cost=3).code for number in range(2)] == [1, 1] and not vendor.posts
    assert [priced(shard=f"{number}/2", max_cost=6).code for number in range(2)] == [0, 0]
    cli("merge", folder().parent.parent)
    assert cost_of(cli, folder)["cost"]["spent"] == pytest.approx(vendor.bill)


@with_library
def test_a_budget_stays_in_tokens_when_a_price_is_looked_up(run, vendor, folder):
    ran = run("search", url=vendor.url, provider="openai", model="gpt-4.1", run_name="acme/small", budget=20000)
    assert "--budget allows 20,000 tokens" in ran.err and manifest(folder())["price"]["rates"][0]["input"] == 2


def test_progress_hears_the_average_and_the_money(job, vendor):
    class Listening(ruler.Progress):
        def tally(self, length, average, spent):
            self.last = length, average, spent

    progress = Listening()
    ruler.run(ruler.Settings(**job | {"url": vendor.url, "price": "1000,2000"}), progress=progress)
    assert progress.last == (1024, 100, pytest.approx(vendor.bill))


@pytest.mark.parametrize(
    ("amount", "plain", "bound"),
    [(1234.561, "$1,234.56", "$1,234.57"), (0.0000412, "$0.000041", "$0.000042"), (2, "$2.00", "$2.00")],
)
def test_a_bound_is_rounded_up(amount, plain, bound):
    assert (dollars(amount), dollars_at_most(amount)) == (plain, bound)


def test_the_cap_that_is_advised_covers_the_probes_of_a_model_with_no_tokenizer(priced):
    flags = {"tokenizer_path": None, "max_seq_length": "4k"}
    advice = re.search(r"give (--\S+) (\S+)\.\n", priced(**flags, max_cost=1).err).groups()
    assert priced(*advice, **flags).code == 0
    assert "Probes, if" in priced("search", **flags, run_name="other", dry_run=True).out


def test_a_cap_at_a_shorter_length_leaves_no_mark_on_a_whole_one(run, folder):
    flags = {"num_samples": 10, "price": "1,1"}
    run(max_seq_length="2k", **flags)
    assert run(max_seq_length="1k,2k", max_cost=0.022, **flags).code == 1
    assert [manifest(folder(length))["given_up_as"] for length in (1024, 2048)] == ["capped", None]
