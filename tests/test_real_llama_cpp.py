"""The real small model behind llama.cpp: make test-real."""

import json

import pytest

from tests.support import llama_cpp

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return llama_cpp.write_gguf(tmp_path_factory.mktemp("gguf") / "smol.gguf")


@pytest.fixture(scope="module")
def origin(whole):
    with llama_cpp.llama_server(llama_cpp.quantized(whole, "q8_0")) as running:
        yield running


def report_on(cli, folder):
    return json.loads(cli("report", folder, format="json").out)["models"][0]


def test_the_servers_address_is_enough(cli, origin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before, ran = llama_cpp.tokens_read(origin), cli(url=origin, tasks="smoke", num_samples=2)
    assert ran.code == 0 and "served window   : 8192" in ran.out and "warning" not in ran.err, ran.text
    model = report_on(cli, tmp_path)
    assert "over their length" not in ran.out and model["lengths"][0]["tasks"]["niah_single_2"]["score"] == 100
    assert model["cost"]["input_tokens"] - model["cost"]["cached_tokens"] == llama_cpp.tokens_read(origin) - before


@pytest.mark.parametrize("streams", [None, True])
@pytest.mark.parametrize("route", ["messages", "responses"])
def test_a_native_route_works_and_its_cached_tokens_are_the_servers(cli, origin, tmp_path, route, streams):
    flags = {"tasks": "niah_single_2", "num_samples": 4, "max_seq_length": "1k", "result_dir": tmp_path}
    before, ran = llama_cpp.tokens_read(origin), cli(url=f"{origin}/v1/{route}", stream=streams, **flags)
    assert ran.code == 0, ran.text
    model = report_on(cli, tmp_path)
    cost = model["cost"]
    assert model["lengths"][0]["average"] >= 75 and cost["cached_tokens"] > 0
    assert cost["input_tokens"] - cost["cached_tokens"] == llama_cpp.tokens_read(origin) - before
