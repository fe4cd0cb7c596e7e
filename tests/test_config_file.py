"""--config: what a file's keys mean, and what a mistake in it gives."""

import shutil

import pytest
import yaml

import ruler
from ruler.core import container
from ruler.core.config_file import load_config
from tests.conftest import ROOT
from tests.support.results import manifest, scores


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "vendors.yaml").write_text(text if isinstance(text, str) else yaml.safe_dump(text))
        return tmp_path / "vendors.yaml"

    return write


@pytest.fixture
def plain(job):
    return {name: str(value) for name, value in job.items()}


def test_a_file_with_no_models_is_one_runs_flags(cli, run, config, plain, server, folder):
    ran = cli(config=config(plain | {"claimed": "8k", "no_save_prompts": True}))
    assert ran.code == 0 and "claimed length  : 8192" in ran.out and scores(folder()) == {"niah_single_1": 100}
    assert not (folder() / "data").exists() and not list(folder().parents[3].glob("*.html"))
    assert "Nothing was sent" in run(no_save_prompts=True).out and len(server.posts) == 4


def test_a_model_overrides_the_top_and_the_command_line_overrides_both(cli, config, plain, folder):
    models = [{"run_name": "a"}, {"run_name": "b", "temperature": 0.5, "num_samples": 3, "threads": 2}]
    assert cli(config=config(plain | {"temperature": 0.1, "models": models}), num_samples=2).code == 0
    a, b = (manifest(folder(model=name)) for name in "ab")
    assert (a["settings"]["temperature"], b["settings"]["temperature"]) == (0.1, 0.5)
    assert (a["options"]["num_samples"], b["options"]["num_samples"], b["options"]["threads"]) == (2, 2, 2)


def test_paths_are_relative_to_the_file(cli, config, plain, tokenizer, tmp_path, monkeypatch):
    shutil.copytree(tokenizer, tmp_path / "words")
    (tmp_path / "notes.txt").write_text("The harbour opens at dawn. Boats leave soon after. " * 200)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    paths = {"tokenizer_path": "words", "haystack": "notes.txt", "result_dir": "out", "tasks": "niah_single_2"}
    assert cli(config=config(plain | paths)).code == 0
    assert "harbour" in (tmp_path / "out/acme/small/synthetic/1024/pred/niah_single_2.jsonl").read_text()


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("tasks: vt\nnum_sample: 4", 2, "num_sample: There is no such key. Did you mean 'num_samples'?"),
        ("tasks: vt\n\nthreads: many", 3, "threads: --threads takes a whole number or auto"),
        ("max_seq_length: 4-128k", 1, "max_seq_length"),
        ("need: lots", 1, "need"),
        ("models:\n  - {url: URL, model: a}\n  - {url: URL, model: b, prise: 1}", 3, "prise"),
        ("models:\n  - url: URL\n    model: a\n    price: free", 4, "price"),
        ("models:\n  - {url: URL, model: a, price: 1.25,10}", 2, "needs quotes"),
        ("models:\n  - {url: URL, model: a}\n  - {url: URL, model: a}", 3, "two models are named 'a'"),
        ("models:\n  - {model: a}", 2, "url is missing"),
        ("models:\n  - a", 2, "a model needs"),
        ("tasks: vt\nmodels: []", 2, "1 to 100"),
        ("models:\n  - {url: URL, model: a, result_dir: x}", 2, "belongs at the top"),
        ("tasks: vt\ntasks: cwe", 2, "given twice"),
        ("api_key: sk-SECRET0123456789", 1, "never from this file"),
        ("api_key_env: sk-SECRET0123456789", 1, "never from this file"),
        ("header: {Authorization: Bearer SECRET0123456789}", 1, "never from this file"),
        ("url: URL?key=SECRET0123456789", 1, "never from this file"),
        ("extra_body: {api_key: SECRET0123456789}", 1, "never from this file"),
    ],
)
def test_a_mistake_names_the_file_the_line_and_the_key(cli, config, server, text, line, words):
    ran = cli(config=config(text.replace("URL", server.url)))
    assert ran.code == 2 and f"vendors.yaml, line {line}" in ran.err and words in ran.err, ran.err
    assert "SECRET" not in ran.text and not server.posts


def test_a_file_that_is_mounted_alone_puts_its_results_on_the_result_mount(config, monkeypatch):
    monkeypatch.setenv("RULER_CONTAINER", "1")
    path = config("result_dir: results\nmodel: a")
    for is_mounted, expected in ((False, "/results"), (True, str(path.parent / "results"))):
        monkeypatch.setattr(container, "is_on_mount", lambda _, answer=is_mounted: answer)
        assert str(load_config(path, {}, "/results").entries[0].settings.result_dir) == expected


def test_the_python_function_takes_overrides(config, plain):
    assert ruler.run_config(config(plain), max_seq_length=512).scores == {512: {"niah_single_1": 100}}
    with pytest.raises(ruler.UsageError, match="Did you mean 'threads'"):
        ruler.run_config(config(plain), thread=2)


def test_the_examples_are_valid():
    assert load_config(ROOT / "data/examples/ab.yaml", {}).baseline.name == "old"
    example = load_config(ROOT / "data/examples/vendors.yaml", {})
    assert (len(example.entries), example.caps, example.entries[2].settings.prices) == (
        4,
        {"max_cost": 200},
        (1.25, 10),
    )
