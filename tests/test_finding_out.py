"""A URL alone is enough: the route, the model, its tokenizer, its window and the vendor's key are found."""

import json
import shutil

import pytest

import ruler
from ruler.text.tokenizers import load_tokenizer
from tests.support import toy_tokenizers
from tests.support.reader import reading
from tests.support.results import manifest, replies, scores
from tests.support.server import Response, error
from tests.support.vendors import Vendor

BARE = {"model": None, "tokenizer_path": None}


@pytest.fixture
def vllm(server, tokenizer):
    """Like vLLM, with a served name that is no hub's."""
    entry = {"id": "acme/small", "root": str(tokenizer), "max_model_len": 9000, "owned_by": "vllm"}
    server.on_get = lambda request: Response({"data": [entry]}) if request.path == "/v1/models" else Response("", 404)
    server.on_post = lambda r: (
        reading(r) if r.path == "/v1/chat/completions" else Response({"detail": "Not Found"}, 404)
    )
    return server


def test_a_host_alone_is_enough(run, cli, vllm, folder, tokenizer):
    ran = run(url=vllm.origin, **BARE)
    assert ran.code == 0 and scores(folder()) == {"niah_single_1": 100}
    found = manifest(folder())["found"]
    assert found["route"].startswith(f"{vllm.url}/chat/completions") and found["tokenizer"].startswith(str(tokenizer))
    assert found["model"].startswith("acme/small") and found["served window"].startswith("9,000")
    assert all(how in ran.err for how in found.values())
    report = cli("report", folder()).out
    assert "served window   : 9000" in report and "claimed length" not in report
    assert "claimed length  : 2048" in cli("report", folder(), claimed="2k").out

    sent = len(vllm.posts)
    assert "Nothing was sent" in run(url=vllm.origin, **BARE).out and len(vllm.posts) == sent
    vllm.on_get = lambda request: Response("", 404)
    assert run(url=vllm.url, tokenizer_path=None, num_samples=5).code == 0  # the folder knows its tokenizer
    shutil.rmtree(folder() / "data")
    assert "--- prompt (rebuilt" in cli("show", folder(), "niah_single_1", 0).out


def test_flags_win(run, vllm, folder, marking_tokenizer):
    ran = run(url=vllm.origin, tokenizer_path=marking_tokenizer, claimed="64k")
    assert "claimed length  : 65536" in ran.out and not {"model", "tokenizer"} & set(manifest(folder())["found"])


def test_a_url_that_works_as_given_is_kept_although_a_list_of_models_answers(run, vllm):
    vllm.on_post = reading
    assert run(url=vllm.origin).code == 0 and {request.path for request in vllm.posts} == {"/"}


@pytest.mark.parametrize(
    ("given", "route", "otherwise"),
    [
        ("", "/v1/chat/completions", Response("", 405)),
        ("/api", "/api/v1/chat/completions", Response("", 404)),
        ("/serving", "/serving/chat/completions", Response("", 404)),
        (
            "/v1/projects/p/locations/l/endpoints/openapi",
            "/v1/projects/p/locations/l/endpoints/openapi/chat/completions",
            None,
        ),
        ("", "/v1/chat/completions", Response({"error": "Unexpected endpoint or method. Returning 200 anyway"})),
    ],
)
def test_a_missing_route_is_found(run, vllm, given, route, otherwise):
    vllm.on_post = lambda request: reading(request) if request.path == route else otherwise
    assert run(url=vllm.origin + given).code == 0


def test_a_wrong_or_missing_model_lists_the_served_names(run, server):
    server.on_get = lambda request: Response({"data": [{"id": "other"}, {"id": "acme/smaller"}]})
    server.on_post = lambda request: error(404, "The model does not exist")
    assert "The server has: acme/smaller, other." in run().err
    ran = run(model=None)
    assert ran.code == 2 and "The server has: other, acme/smaller." in ran.err


def test_a_search_climbs_to_the_served_window_and_asks_for_a_cap_if_that_is_dear(run, vllm):
    flags = {"max_seq_length": None, "num_samples": 60, "price": "100,200", "no_save_prompts": True}
    asked = run("search", **flags)
    assert (asked.code, vllm.posts) == (2, []) and "--max_cost" in asked.err and "at most $" in asked.err
    ran = run("search", max_cost=500, **flags)
    assert "Candidates: 4096, 8192, 9000" in ran.err and "served window   : 9000\neffective length: 9000" in ran.out
    gets = len(vllm.gets)
    assert "Nothing was sent" in run("search", **flags).out and len(vllm.gets) == gets
    assert run("search", run_name="free", **flags | {"price": 0, "num_samples": 2}).code == 0
    assert run("search", run_name="cheap", **flags | {"num_samples": 2}).code == 0


@pytest.mark.parametrize(
    ("given", "lengths"),
    [("4k-32k", [4096, 8192, 16384, 32768]), ("1k,4000-20000", [1024, 4000, 8000, 16000, 20000]), ("8k-8k", [8192])],
)
def test_a_range_means_the_doubling_lengths(given, lengths):
    assert ruler.Settings(max_seq_length=given).lengths == lengths


@pytest.mark.parametrize("given", ["32k-4k", "4-128k", "4k-", "4k-99m"])
def test_a_range_that_cannot_be_meant_is_refused(given):
    with pytest.raises(ruler.UsageError, match="--max_seq_length"):
        ruler.Settings(max_seq_length=given)


@pytest.mark.parametrize(
    ("host", "variable", "route", "header"),
    [
        ("api.openai.com", "OPENAI_API_KEY", "/v1/chat/completions", "authorization"),
        ("api.anthropic.com", "ANTHROPIC_API_KEY", "/v1/messages", "x-api-key"),
        ("generativelanguage.googleapis.com", "GEMINI_API_KEY", "/v1beta/openai/chat/completions", "authorization"),
        ("openrouter.ai", "OPENROUTER_API_KEY", "/api/v1/chat/completions", "authorization"),
        ("integrate.api.nvidia.com", "NVIDIA_API_KEY", "/v1/chat/completions", "authorization"),
    ],
)
def test_a_vendors_bare_host_gets_its_route_and_its_usual_key(run, hosted, monkeypatch, host, variable, route, header):
    vendor = hosted(host)
    monkeypatch.setenv(variable, "the-vendors-key")
    ran = run(url=f"https://{host}")
    assert ran.code == 0 and f"from {variable}" in ran.err and vendor.posts[-1].path == route
    assert "the-vendors-key" in vendor.posts[-1].headers[header]
    monkeypatch.setenv("API_KEY", "my-own-key")
    run(url=f"https://{host}", num_samples=5)
    assert "my-own-key" in vendor.posts[-1].headers[header]


@pytest.mark.parametrize("host", ["api.openai.com.example", "notopenrouter.ai"])
def test_a_vendors_key_never_goes_to_another_host(run, hosted, monkeypatch, host):
    vendor = hosted(host)
    vendor.on_post = lambda request: error(401, "who are you?")
    for name in ("OPENAI_API_KEY", "OPENROUTER_API_KEY"):
        monkeypatch.setenv(name, "the-vendors-key")
    ran = run(url=f"https://{host}/v1", provider="openai")
    assert "--api_key_env OPENAI_API_KEY" in ran.err
    assert "the-vendors-key" not in json.dumps([request.headers for request in vendor.posts + vendor.gets])


def test_a_vendors_key_does_not_follow_a_status_url_elsewhere(run, hosted, server, monkeypatch):
    hosted("integrate.api.nvidia.com").on_post = lambda request: Response("", 202, {"NVCF-REQID": "1"})
    monkeypatch.setenv("NVIDIA_API_KEY", "the-vendors-key")
    run(url="https://integrate.api.nvidia.com/v1", status_url=server.url, num_samples=1)
    assert server.gets and "authorization" not in server.gets[0].headers


def test_a_released_command_for_anthropic_keeps_its_route(run, hosted):
    vendor = hosted("api.anthropic.com", models=[{"id": "claude", "max_input_tokens": 200_000}])
    assert "served window   : 200000" in run(url="https://api.anthropic.com/v1", model="claude").out
    assert {request.path for request in vendor.posts} == {"/v1/chat/completions"}


def test_an_openai_model_that_tiktoken_does_not_list_gets_the_newest_encoding(run, folder, tokenizer, monkeypatch):
    asked = []
    monkeypatch.setattr("ruler.plan.tokenizer_choice.load_tokenizer", lambda *args: asked.append(args[:2]) or ours)
    ours = load_tokenizer(str(tokenizer))
    assert run(model="gpt-9-nova", tokenizer_path=None).code == 0 and set(asked) == {("o200k_base", "openai")}


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_length_that_leaves_no_room_to_reason_is_not_testable(run, cli, folder, tokenizer, is_listed):
    models = [{"id": "acme/small", "max_model_len": 8192}] if is_listed else None
    flags = {"reasoning": True, "num_samples": 40, "tokens_to_generate": None if is_listed else 2048, "threshold": 50}
    with Vendor(toy_tokenizers.counter(tokenizer), models=models, window=8192) as vendor:
        ran = run(url=vendor.url, max_seq_length="2k-16k", no_save_prompts=True, **flags)
        assert ran.code == 0 and {limit for _, limit in vendor.asked} == {2048}
        assert vendor.posts[0].prompt.endswith("?") and len(replies(folder(4096))) == 40
        for out in (ran.out, cli("report", folder().parent.parent).out):
            assert "effective length: 4096 " in out and "a lower bound: 8192 is not testable" in out
            assert "The longest length that is testable is 6272." in out and "cliff" not in out
        searched = run("search", url=vendor.url, max_seq_length="2k-16k", run_name="s", no_save_prompts=True, **flags)
        assert searched.code == 0 and "search bracket  : at least 6272 (" in searched.out
        assert "8192 is not testable" in searched.out
        none = run("search", url=vendor.url, max_seq_length="32k", run_name="none", no_anchor_gate=True, **flags)
        assert none.code == 1 and "No candidate is testable" in none.err


def test_a_model_that_is_named_after_a_file_here_gets_a_folder_beside_it(run, job, folder):
    job["result_dir"].mkdir()
    (job["result_dir"] / "m.gguf").write_text("weights")
    assert run(model="m.gguf").code == 0 and scores(folder(model="m.gguf-results")) == {"niah_single_1": 100}


def test_a_result_folder_does_not_hide_the_hub_model_whose_name_it_has(run, tokenizer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: {"acme/on-hub": tokenizer}[name])
    ran = run(model="acme/on-hub", tokenizer_path=None, result_dir=None)
    assert ran.code == 0 and "Tokenizer: acme/on-hub" in ran.err, ran.text
