"""With no tokenizer, lengths are calibrated against the server's own count."""

import json
import re
from statistics import fmean

import pytest

from ruler.text import corpora, datafiles, estimate
from tests.support import toy_tokenizers
from tests.support.results import as_released, manifest, replies, rewrite, scores
from tests.support.server import Response, completion
from tests.support.vendors import FRAME, Tariff, Vendor


@pytest.fixture
def vendor(tokenizer):
    with Vendor(toy_tokenizers.counter(tokenizer), tariff=Tariff(1, 2)) as running:
        yield running


@pytest.fixture
def blind(run, vendor):
    defaults = {"url": vendor.url, "tokenizer_path": None, "max_seq_length": 4096, "no_save_prompts": True}
    return lambda *words, **flags: run(*words, **defaults | flags)


def fills(length_folder):
    """By task, by the server's count."""
    saved, found = manifest(length_folder), {}
    for row in replies(length_folder):
        size = row["input_tokens"] + saved["tasks"][row["task"]]["answer_tokens"]
        found.setdefault(row["task"], []).append(size / saved["length"])
    return found


def test_probes_keep_every_task_within_its_length_and_are_counted(blind, cli, vendor, folder):
    dry = blind(tasks="all", price="1,2", dry_run=True)
    assert not vendor.posts
    ran = blind(tasks="all", price="1,2")
    assert ran.code == 0 and "the usage of short probes" in ran.err and "Probes, at the very most" in ran.err
    found = fills(folder(4096))
    assert max(map(max, found.values())) <= 1 and fmean(found["fwe"]) >= 0.95
    # This tokenizer knows only the essays, so what it makes of a Wikipedia article depends much on the article.
    assert fmean(found.pop("qa_1")) > 0.8 and min(map(fmean, found.values())) > 0.94
    assert "warning" not in ran.err and "approximate" not in ran.text and "fwe fills" not in ran.out
    cost = json.loads(cli("report", folder(4096), format="json").out)["models"][0]["cost"]
    assert cost["spent"] == pytest.approx(vendor.bill) and cost["unscored"] == len(vendor.asked) - 13 * 4
    assert vendor.bill < float(re.search(r"To send.*at most \$([\d.]+)", dry.out)[1])


def test_a_long_prompt_is_not_kept_short_for_the_spread_of_its_excerpts(blind, folder):
    assert blind(tasks="qa_1", max_seq_length="16k", random_seed=7, num_samples=6).code == 0
    found = fills(folder(16384))["qa_1"]
    assert fmean(found) > 0.92 and max(found) <= 1


@pytest.mark.parametrize("command", ["run", "generate"])
def test_a_first_use_fetches_the_data_that_its_probes_are_made_of(blind, tmp_path, monkeypatch, command):
    installed, empty = datafiles.data_dir(), tmp_path / "data"
    monkeypatch.setenv("RULER_DATA_DIR", str(empty))
    monkeypatch.setattr(datafiles, "install", lambda *_: empty.symlink_to(installed))
    corpora.essays.cache_clear(), estimate._probes.cache_clear()
    ran = blind(command, num_samples=1, no_save_prompts=None)
    assert ran.code == 0, ran.text


def test_the_calibration_is_frozen_for_resumptions_and_shards(blind, cli, vendor, folder):
    blind(num_samples=2, run_name="whole")
    asked = len(vendor.asked)
    assert blind(num_samples=4, run_name="whole").code == 0 and len(vendor.asked) == asked + 2
    assert "rebuilt; its hash matches" in cli("show", folder(4096, "whole"), "niah_single_1", 3).out

    blind(shard="0/2")
    count, vendor.count = vendor.count, lambda text: count(text) + len(text) // 500
    asked = len(vendor.asked)
    assert blind(shard="1/2").code == 0 and len(vendor.asked) == asked + 2
    assert cli("merge", folder().parent.parent).code == 0
    hashes = [{row["prompt_sha256"] for row in replies(folder(4096, name))} for name in ("whole", "acme/small")]
    assert hashes[0] == hashes[1]


@pytest.mark.parametrize(
    ("host", "route"),
    [("api.anthropic.com", "/v1/messages/count_tokens"), ("api.openai.com", "/v1/responses/input_tokens")],
)
def test_a_counting_route_makes_it_free(run, hosted, folder, host, route):
    vendor = hosted(host, counts=True)
    ran = run(
        "search", url=f"https://{host}", tokenizer_path=None, max_seq_length="4k,8k", threshold=20, num_samples=20
    )
    assert ran.code == 0 and "counting route" in ran.err and route in {request.path for request in vendor.posts}
    assert len(vendor.asked) == len(replies(folder(4096)) + replies(folder(8192)))
    assert all(0.97 < fill <= 1 for fill in fills(folder(8192))["niah_single_1"])


def test_prompts_that_ran_over_are_reported_once(blind, vendor):
    blind(max_seq_length="2k,4k", num_samples=1)
    count, vendor.count = vendor.count, lambda text: int(1.05 * count(text))
    ran = blind(max_seq_length="2k,4k", num_samples=3)
    assert (
        ran.out.count("over their length") == ran.err.count("over its length") == 1 and "4 prompts were over" in ran.out
    )


def test_a_wrong_tokenizer_is_one_warning_for_all_lengths_and_none_if_a_margin_covers_it(run, vendor):
    count, vendor.count = vendor.count, lambda text: int(1.12 * count(text))
    flags = {"url": vendor.url, "max_seq_length": "2k,4k"}
    ran = run(**flags)
    assert ran.out.count("probably wrong") == ran.err.count("probably wrong") == 1
    assert "probably wrong" not in run(margin=15, run_name="covered", **flags).text


def test_a_server_that_truncates_its_probes_is_still_found_out(blind, vendor):
    count, vendor.count, vendor.answer = vendor.count, lambda text: min(1500, count(text)), lambda prompt: "?"
    ran = blind(num_samples=10)
    assert ran.code == 1 and "truncated" in ran.err


def test_a_long_hidden_system_prompt_is_left_room_for(blind, vendor, folder):
    count, vendor.count = vendor.count, lambda text: count(text) + 500 - FRAME
    assert "warning" not in blind().err and all(0.97 < fill <= 1 for fill in fills(folder(4096))["niah_single_1"])


def test_a_server_with_no_count_at_all_says_what_to_do(run, server):
    server.on_post = lambda request: completion(request, "?") if "completions" in request.path else Response("", 404)
    ran = run(tokenizer_path=None)
    assert ran.code == 1 and "--tokenizer_path" in ran.err and len(server.posts) < 8


def test_probes_stay_under_a_cap(blind, vendor):
    flags = {"price": "1000,2000", "max_cost": 20, "num_samples": 1, "tasks": "qa_2"}
    assert "--max_cost" in blind(**flags).err and vendor.bill == 0  # a run begins nothing that it cannot finish
    ran = blind("generate", no_save_prompts=None, **flags)
    assert ran.code == 1 and "--max_cost" in ran.err and 0 < vendor.bill <= 20


def test_a_folder_that_an_earlier_release_calibrated_keeps_its_prompts(blind, vendor, folder, monkeypatch):
    flags = {"tokenizer_type": "server", "mode": "messages"}
    vendor.has_counting_route = True
    with monkeypatch.context() as patch:
        patch.setattr("ruler.engine.calibrator.Calibrator.fit_estimate", lambda self, length: None)
        blind(**flags)
    as_released(folder(4096))
    rewrite(folder(4096) / "manifest.json", lambda content: content.pop("tokenizer"))
    assert blind(num_samples=5, no_save_prompts=None, **flags).code == 0  # saving the prompts checks their hashes
    assert manifest(folder(4096))["tokenizer"]["weights"] is None and scores(folder(4096)) == {"niah_single_1": 100}


def test_generate_calibrates_too(blind, vendor, folder):
    assert blind("generate", no_save_prompts=None).code == 0
    probes = len(vendor.asked)
    assert blind().code == 0 and len(vendor.asked) == probes + 4
