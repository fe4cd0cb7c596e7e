"""The real small model and real tokenizers, which are downloaded: make test-real."""

import dataclasses
import re
import shutil
import sys
from pathlib import Path

import pytest

import ruler
from tests.conftest import ROOT
from tests.support.llama_cpp import MODEL, serving
from tests.support.recount import check_lengths
from tests.support.results import replies, scores

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    program = shutil.which("transformers", path=Path(sys.executable).parent)
    command = [program, "serve", MODEL, "--device", "cpu", "--dtype", "float32"]
    with serving(command, tmp_path_factory.mktemp("serve") / "log") as origin:
        yield f"{origin}/v1"


@pytest.fixture
def real(run):
    return lambda **flags: run(
        **{"model": MODEL, "tokenizer_path": MODEL, "run_name": "acme/small", "threads": 1, **flags}
    )


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"mode": "completion"},
        {"mode": "completion", "chat_template": True, "answer_prefix": "assistant", "stream": True},
    ],
    ids=["chat", "completion", "the paper's recipe, streamed"],
)
def test_the_model_finds_the_needle_and_the_server_counts_as_we_do(real, served, folder, flags):
    ran = real(url=served, num_samples=5, **flags)
    assert ran.code == 0, ran.text
    assert scores(folder())["niah_single_1"] >= 80
    assert [row["input_tokens"] for row in replies(folder())] == [row["prompt_tokens"] for row in replies(folder())]


def test_the_servers_refusals_are_understood(real, served):
    assert "The longest --max_seq_length that fits is 8192" in real(url=served, max_seq_length="16k").err
    assert "cannot continue a reply" in real(url=served, answer_prefix="assistant").err


def test_the_model_runs_in_this_process(real, folder):
    assert real(url=None, backend="hf", dtype="float32", num_samples=2).code == 0
    assert scores(folder()) == {"niah_single_1": 100}
    assert "context window is 8192" in real(url=None, backend="hf", dtype="float32", max_seq_length="16k").err


def test_the_docs_example_gets_the_scores_of_the_hf_backend(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    example = {}
    exec(next(block for block in blocks if "from_pretrained" in block), example)
    loaded = example["report"]
    by_flag = ruler.run(
        dataclasses.replace(example["settings"], backend="hf", dtype="float32", model=MODEL, run_name="hf")
    )
    assert loaded.scores == by_flag.scores and loaded.to_frame().score.max() > 0
    columns = ["task", "index", "prompt_sha256", "answer", "finish_reason", "input_tokens", "output_tokens"]
    assert loaded.samples()[columns].equals(by_flag.samples()[columns])


def test_a_loaded_model_keeps_its_hooks(job):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32"),
        AutoTokenizer.from_pretrained(MODEL),
    )
    flags = {"url": None, "tokenizer_path": None, "max_seq_length": 512, "num_samples": 2, "tokens_to_generate": 24}
    settings, loaded = ruler.Settings(**{**job, **flags}), ruler.LoadedModel(model, tokenizer)
    assert ruler.run(settings, model=loaded).scores == {512: {"niah_single_1": 100}}
    model.lm_head.register_forward_hook(lambda module, inputs, logits: -logits)
    assert ruler.run(dataclasses.replace(settings, run_name="hooked"), model=loaded).scores == {
        512: {"niah_single_1": 0}
    }


@pytest.mark.parametrize("mode", ["chat", "completion"])
@pytest.mark.parametrize("name", [MODEL, "openai-community/gpt2", "google-t5/t5-small", "FacebookAI/xlm-roberta-base"])
def test_real_tokenizers_obey_the_length_rule(run, server, name, mode):
    server.on_post = lambda request: "?"
    for length, samples in ((4000, 10), (4096, 10), (32768, 2), (131072, 1)):
        server.posts.clear()
        ran = run(
            tokenizer_path=name,
            mode=mode,
            tasks="all",
            max_seq_length=length,
            num_samples=samples,
            no_save_prompts=True,
        )
        assert ran.code == 0 and "tokenized whole" not in ran.err
        check_lengths(server.posts, length, name)
