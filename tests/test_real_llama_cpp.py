"""The real small model behind llama.cpp: make test-real."""

import json

import pytest

from tests.support import llama_cpp, published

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
    cost, read = model["cost"], llama_cpp.tokens_read(origin) - before
    # On a slow CPU some requests time out, and the server has read those too.
    assert 0 <= read - (cost["input_tokens"] - cost["cached_tokens"]) <= 4000 * cost["lost"]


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


def test_two_quantizations_are_compared_through_one_file(cli, whole, tmp_path):
    # One thread each: two servers whose threads spin on the same cores hardly advance.
    small_cache = "-fa", "on", "-ctk", "q4_0", "-ctv", "q4_0"
    with (
        llama_cpp.llama_server(llama_cpp.quantized(whole, "q4_0"), "-t", 1, *small_cache) as q4,
        llama_cpp.llama_server(llama_cpp.quantized(whole, "q8_0"), "-t", 1) as q8,
    ):
        models = [{"run_name": name, "url": url} for name, url in (("q4", q4), ("q8", q8))]
        usual = {"tasks": "niah_single_2", "max_seq_length": "512,1k", "num_samples": 20, "result_dir": "results"}
        usual |= {"tokenizer_path": llama_cpp.MODEL, "tokens_to_generate": 32, "anchor_gate": False, "price": 0}
        (tmp_path / "quantized.yaml").write_text(json.dumps(usual | {"threads": 1, "models": models}))
        ran = cli(config=tmp_path / "quantized.yaml")
    print(ran.out)
    assert ran.code == 0 and (tmp_path / "results/report.html").exists(), ran.text
    q8, q4 = (
        sum(each["average"] for each in report_on(cli, tmp_path / "results" / n)["lengths"]) for n in ("q8", "q4")
    )
    assert q8 > q4 and ran.out.index("q8") < ran.out.index("q4")


def test_most_of_the_frontier_suites_input_comes_from_the_cache(cli, origin, tmp_path):
    flags = {"difficulty": "easy", "max_seq_length": "2k", "num_samples": 1, "tokens_to_generate": 16, "timeout": 900}
    before = llama_cpp.tokens_read(origin)
    ran = cli(url=origin, tokenizer_path=llama_cpp.MODEL, result_dir=tmp_path, **flags)
    assert ran.code == 0 and "warning" not in ran.err, ran.text
    cost = report_on(cli, tmp_path)["cost"]
    print(cost)
    assert cost["input_tokens"] - cost["cached_tokens"] == llama_cpp.tokens_read(origin) - before
    assert cost["cached_tokens"] >= 0.75 * cost["input_tokens"]


def test_a_published_suite_runs_on_files_in_its_layout(cli, origin, tmp_path):
    published.write_babilong(tmp_path, ["0k"], rows=10)
    flags = {"tasks": "babilong_qa1", "max_seq_length": "0k", "dataset_path": tmp_path, "result_dir": tmp_path / "out"}
    ran = cli(url=origin, tokenizer_path=llama_cpp.MODEL, **flags)
    print(ran.out)
    assert ran.code == 0 and "warning" not in ran.err, ran.text
    assert report_on(cli, tmp_path / "out")["suites"]["babilong"]["lengths"][0]["average"] > 0


def test_a_hub_name_works_in_the_default_result_folder(cli, origin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ran = cli(url=origin, model=llama_cpp.MODEL, tasks="niah_single_2", num_samples=1, max_seq_length=512)
    assert ran.code == 0 and f"Tokenizer: {llama_cpp.MODEL}" in ran.err, ran.text
