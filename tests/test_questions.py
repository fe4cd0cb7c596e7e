"""A search's tolerance, its dips, and --need."""

import json
import re
import zlib
from xml.etree import ElementTree

import pytest
import yaml

import ruler
from tests.support import reader, toy_tokenizers
from tests.support.cases import slow
from tests.support.market import Market, Model
from tests.support.official import BAR, PAPER_LENGTHS
from tests.support.server import Response, error
from tests.support.simulated_models import simulate_search

OVER, UNDER = BAR + 1.01, BAR - 1.01


def curve(*averages):
    return dict(zip(PAPER_LENGTHS, averages, strict=False))


@pytest.mark.parametrize("averages", [(96, 40, 93), (96, UNDER, 93), slow((OVER, OVER, UNDER))])
def test_a_dip_or_a_plateau_is_seldom_called_wrongly(averages):
    runs = [simulate_search(curve(*averages), seed) for seed in range(40)]
    assert sum(run.wrong for run in runs) <= 4 and sum(run.answered for run in runs) >= 38
    assert averages[-1] < BAR or sum(run.names_dip for run in runs) >= 30


def test_the_tolerance_ends_a_search_that_is_on_the_bar():
    tolerant, strict = ([simulate_search(curve(BAR), seed, tolerance=each) for seed in range(10)] for each in (1, 0))
    assert all(run.answered for run in tolerant) and sum(run.answered for run in strict) <= 1


@pytest.mark.slow
def test_a_pass_after_a_length_that_is_too_close_does_not_renew_the_error():
    runs = [simulate_search(curve(*[BAR - 0.01, 97] * 3), seed, tolerance=0) for seed in range(400)]
    assert sum(run.wrong for run in runs) <= 26


@pytest.mark.parametrize("precision", [{}, {"resolution": 128}, {"bracket": 1.05}])
def test_a_search_costs_no_more_than_its_full_run(precision):
    runs = [simulate_search(curve(BAR + 1, BAR - 1), seed, threads=0, tolerance=0.2, **precision) for seed in range(4)]
    assert max(run.tokens for run in runs) <= runs[0].full + 20 * 4096  # the simulation counts the anchor twice


@pytest.fixture
def scoring(server, tokenizer):
    """scoring({1024: 100, 2048: 50}) is right on that share of the prompts at each length, by their hash."""
    count = toy_tokenizers.counter(tokenizer)

    def install(scores, window=None):
        def answer(request):
            score = scores[min(length for length in scores if length >= count(request.prompt))]
            return reader.read(request.prompt) if zlib.crc32(request.prompt.encode()) % 100 < score else "?"

        server.on_post = answer
        if window:
            server.on_get = lambda request: Response({"data": [{"id": "acme/small", "max_model_len": window}]})

    return install


@pytest.fixture
def search(run):
    usual = {"tasks": "niah_single_1", "max_seq_length": "1k-8k", "num_samples": None, "no_save_prompts": True}
    return lambda **changes: run("search", **usual | changes)


def lengths_asked(folder):
    return sorted(int(path.parts[-3]) for path in folder().parent.glob("*/pred/log.ndjson"))


def test_a_dip_is_named_and_nothing_past_it_is_held(search, scoring, cli, job, folder):
    scoring({1024: 100, 2048: 0, 4096: 100, 8192: 100})
    ran = search()
    assert ran.code == 0 and "effective length: 1024 (largest length with avg >= 85.6, short of a dip)" in ran.out
    assert "dip at 2048" in ran.out and "cliff at" not in ran.out and lengths_asked(folder) == [1024, 2048, 4096]
    headline, why, _ = ran.out.splitlines()[-3:]
    assert headline == "acme/small holds to 1K tokens." and "a dip at 2K, as 4K passes" in why
    assert ruler.report(job["result_dir"]).effective_length == 1024


def test_a_fault_past_the_cliff_leaves_the_answer_standing(search, scoring, server, tokenizer):
    scoring({1024: 100, 2048: 0, 4096: 100})
    usual, count, first = server.on_post, toy_tokenizers.counter(tokenizer), {}

    def crashing(request):
        is_first = count(request.prompt) > 2048 and first.setdefault("prompt", request.prompt) == request.prompt
        return error(422, "The kernel has crashed.") if is_first else usual(request)

    server.on_post = crashing
    ran = search(threads=1)
    assert ran.code == 0 and "4096 could not be checked for a dip" in ran.out and "kernel has crashed" in ran.out
    assert ran.out.splitlines()[-3] == "acme/small holds to 1K tokens."


def test_a_model_holds_only_at_a_length_if_standard_ones_under_it_were_left_out(search, scoring):
    scoring({16384: 100})
    headline, _, sure = search(max_seq_length="4k,16k", threshold=50).out.splitlines()[-3:]
    assert headline == "acme/small holds at 16K tokens." and "it was not checked at 8K" in sure


def test_a_bracket_keeps_to_the_standard_lengths_unless_it_is_narrower_than_they_are(search, scoring, folder):
    scoring({1536: 100, 8192: 0})
    assert "at least 1024 and below 2048" in search(bracket=2).out and lengths_asked(folder) == [1024, 2048, 4096]
    assert "at least 1536 and below 2048" in search(bracket=1.5).out


def test_a_verdict_that_needed_the_tolerance_decides_no_gate(search, scoring, cli, job):
    scoring({4096: 93})
    flags = {"max_seq_length": "4k", "tasks": "all"}
    assert "within 10 points of the bar" in search(tolerance=10, **flags).out.splitlines()[-1]
    ran = cli("report", job["result_dir"], min_effective="4k")
    assert ran.code == 4 and "only within its tolerance; `ruler search --need 4096`" in ran.out
    assert search(need="4k", **flags).code == 0 and cli("report", job["result_dir"], min_effective="4k").code == 0


@pytest.mark.parametrize(
    ("scores", "code", "asked", "headline"),
    [
        ({8192: 100}, 0, [4096, 8192], "acme/small holds 8K tokens."),
        ({4096: 100, 8192: 0}, 3, [4096, 8192], "acme/small does not hold 8K tokens."),
        ({4096: 0, 8192: 100}, 3, [4096], "acme/small does not hold 8K tokens."),
        ({4096: 100, 8192: 50}, 4, [4096, 8192], "It is not shown whether acme/small holds 8K tokens."),
        ({4096: 50, 8192: 100}, 4, [4096, 8192], "It is not shown whether acme/small holds 8K tokens."),
    ],
)
def test_a_need_is_a_gate_and_sends_nothing_longer(search, scoring, folder, tmp_path, scores, code, asked, headline):
    scoring(scores, window=131072)
    flags = {"max_seq_length": None, "threshold": 50, "num_samples": 20, "no_anchor_gate": True, "price": 2}
    ran = search(need="8k", output=tmp_path / "need.xml", **flags)
    answer = ran.out.split("\n\n")[-1].splitlines()
    assert (ran.code, lengths_asked(folder), answer[0]) == (code, asked, headline), ran.text
    assert code or re.search(r"a request at 8K costs \$0\.016", answer[1])
    (case,) = ElementTree.parse(tmp_path / "need.xml").iter("testcase")
    assert case[0].tag == {0: "system-out", 3: "failure", 4: "error"}[code]


def test_a_window_that_is_too_small_settles_the_need_for_nothing(search, scoring, server):
    scoring({8192: 100}, window=8192)
    ran = search(need="16k", max_seq_length=None)
    assert (ran.code, server.posts) == (3, []) and "effective length: n/a" in ran.out, ran.text
    assert ran.out.splitlines()[-2:] == ["acme/small does not hold 16K tokens.", "Its window is 8,192 tokens."]


def test_a_need_keeps_what_an_earlier_search_found_past_it(search, scoring, cli, job):
    scoring({2048: 100, 4096: 0, 8192: 100}, window=8192)

    def verdict():
        return cli("report", job["result_dir"]).out.splitlines()[-3:]

    search()
    before = verdict()
    assert [search(need=need, max_seq_length="1k").code for need in ("1k", "8k", "16k")] == [0, 3, 3]
    assert verdict() == before and "a dip at 4K" in before[1]


def test_an_unfinished_need_does_not_pass_on_a_longer_lengths_tolerant_verdict(search, scoring):
    scoring({1024: 100, 4096: 65})
    flags = {"threshold": 50, "threads": 1, "no_anchor_gate": True}
    first = search(max_seq_length="1k-4k", tolerance=10, **flags)
    assert "within the tolerance" in first.out and "holds to at least 4K" in first.out
    ran = search(max_seq_length="1k", need="2k", budget="10k", **flags)
    assert ran.code == 4 and "The search has no verdict at 2K" in ran.out, ran.text


def test_one_listed_model_is_a_gate_too(cli, job, scoring, tmp_path):
    scoring({1024: 100, 2048: 0})
    config = {name: str(job[name]) for name in ("tokenizer_path", "tasks", "result_dir")}
    config |= {"need": "2k", "max_seq_length": "1k", "models": [{"url": job["url"], "model": "small"}]}
    (tmp_path / "one.yaml").write_text(yaml.safe_dump(config))
    ran = cli("search", config=tmp_path / "one.yaml")
    assert ran.code == 3 and "small does not hold 2K tokens." in ran.out


def test_a_round_window_meets_the_need(job, scoring):
    scoring({8192: 100}, window=8000)
    settings = ruler.Settings(**{name: job[name] for name in job if name != "max_seq_length"} | {"num_samples": 20})
    report = ruler.search(settings, need="8k", threshold=50)
    assert (report.gate, sorted(report.scores)) == ("pass", [4096, 8000])


def test_longer_lengths_are_searched_only_if_they_are_listed(search, scoring, folder):
    scoring({8192: 100})
    ran = search(need="2k", max_seq_length="1k,4k", threshold=50, format="json")
    assert ran.code == 0 and lengths_asked(folder) == [1024, 2048, 4096] and "goes on past the need" in ran.err
    assert json.loads(ran.out)["models"][0]["gate"]["outcome"] == "pass"


def test_a_configs_need_is_settled_and_priced_at_that_length(cli, tokenizer, tmp_path):
    models = {
        "dear": Model(10**6, 9),
        "cheap": Model(10**6, 1),
        "weak": Model(100, 0.1),
        "small": Model(10**6, 0.1, 4096),
    }
    with Market(toy_tokenizers.counter(tokenizer), **models) as vendor:
        config = {"tokenizer_path": str(tokenizer), "tasks": "niah_single_1", "need": "8k", "claimed": "128k"}
        config |= {"threshold": 70, "anchor_gate": False, "save_prompts": False, "result_dir": "results"}
        config["models"] = [{"url": vendor.url, "model": name, "price": each.price} for name, each in models.items()]
        (tmp_path / "vendors.yaml").write_text(yaml.safe_dump(config))
        ran = cli("search", config=tmp_path / "vendors.yaml")
    assert ran.code == 0 and max(vendor.count(request.prompt) for request in vendor.posts) <= 8192, ran.text
    assert "small" not in {request.body["model"] for request in vendor.posts}
    assert ran.out.splitlines()[-3:-1] == [
        "For 8K tokens, choose cheap.",
        "2 models hold 8K, and cheap costs the least: cheap ($0.0080) and dear ($0.072) for one such request.",
    ]
    assert "small cannot hold 8K: its window is 4,096 tokens." in ran.out
    assert re.search(r"^weak +[\d.]+ \S+ +not held$", ran.out, re.MULTILINE)
    assert ruler.compare([tmp_path / "results"]).to_dict()["compared_at"] == 8192
