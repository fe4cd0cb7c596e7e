"""A transformers model in this process. It is tiny and untrained, so only its own words are checked."""

import copy

import pytest

import ruler
from tests.support import agent_solver
from tests.support.results import replies, rows

torch = pytest.importorskip("torch", reason="It needs torch: run `make test-local`.")


@pytest.fixture(scope="module")
def loaded(tokenizer):
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    words = AutoTokenizer.from_pretrained(tokenizer)
    words.chat_template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=len(words), max_position_embeddings=600, **sizes)).eval(), words


@pytest.fixture
def settings(job):
    return job | {"url": None, "tokenizer_path": None, "max_seq_length": 512, "num_samples": 2, "tokens_to_generate": 6}


def test_its_replies_and_counts_are_those_of_generate(loaded, settings, folder):
    model, words = loaded
    ruler.run(ruler.Settings(**settings), model=ruler.LoadedModel(model, words))
    sent = rows(folder(512) / "pred/niah_single_1.jsonl")
    for row in replies(folder(512)):
        messages = [{"role": "user", "content": sent[row["index"]]["input"]}]
        prompt = words.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        new = model.generate(**prompt, max_new_tokens=6, do_sample=False)[0, prompt["input_ids"].shape[1] :]
        assert (row["text"], row["output_tokens"]) == (words.decode(new, skip_special_tokens=True), 6)
        assert row["input_tokens"] == row["prompt_tokens"] == prompt["input_ids"].shape[1]
    assert len(replies(folder(512))) == 2


def test_a_length_past_its_window_is_given_up(loaded, settings, folder):
    with pytest.raises(ruler.RulerError, match="600"):
        ruler.run(
            ruler.Settings(**settings | {"max_seq_length": "512,1k", "anchor_gate": False}),
            model=ruler.LoadedModel(*loaded),
        )
    assert (len(replies(folder(512))), replies(folder(1024))) == (2, [])


def test_it_is_shown_an_agents_tools_and_its_calls_are_read(loaded, settings, folder, monkeypatch):
    model, words = loaded[0], copy.deepcopy(loaded[1])
    words.chat_template = agent_solver.TEMPLATE
    monkeypatch.setattr(model.config, "max_position_embeddings", 8192)
    call = words.encode('<tool_call>{"name": "ask_user", "arguments": {}}</tool_call>', add_special_tokens=False)
    monkeypatch.setattr(model, "generate", lambda ids, **_: torch.cat([ids, torch.tensor([call])], dim=1))
    flags = {"tasks": "agent_abstain", "max_seq_length": "4k", "tokens_to_generate": 99}
    report = ruler.run(ruler.Settings(**settings | flags), model=ruler.LoadedModel(model, words))
    assert report.scores == {4096: {"agent_abstain": 100}}
    assert all(row["input_tokens"] == row["prompt_tokens"] for row in replies(folder(4096)))
