"""The small model behind llama.cpp's server. Its GGUF file is written here, from the Hugging Face weights."""

import contextlib
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import requests

from tests.support.ports import free_port

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_LAYER_PARTS = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def program(name):
    found = shutil.which(name, path=os.environ.get("LLAMA_CPP")) or shutil.which(name)
    assert found, f"{name} is missing. Install llama.cpp, or name its folder in LLAMA_CPP."
    return found


def write_gguf(path):
    import gguf
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    names = ("config.json", "tokenizer.json", "tokenizer_config.json")
    config, tokenizer, details = (json.loads(Path(hf_hub_download(MODEL, name)).read_text()) for name in names)
    heads = {"q": config["num_attention_heads"], "k": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q"])
    writer.add_head_count_kv(heads["k"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_tokenizer(writer, config, tokenizer, details)
    for name, tensor in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        weights, part = tensor.float().numpy(), name.removeprefix("model.").removesuffix(".weight")
        if part.startswith("layers."):
            _, layer, inner = part.split(".", 2)
            part = f"blk.{layer}.{_LAYER_PARTS[inner]}"
            if count := heads.get(_LAYER_PARTS[inner].removeprefix("attn_")):  # llama.cpp pairs rotary halves in turn
                weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        part = {"embed_tokens": "token_embd", "norm": "output_norm"}.get(part, part)
        writer.add_tensor(f"{part}.weight", weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_tokenizer(writer, config, tokenizer, details):
    vocabulary, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([3 if token in special else 1 for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(details["chat_template"])


def quantized(whole, kind):
    path = whole.with_name(f"smol-{kind}.gguf")
    if not path.exists():  # a server may have it open
        subprocess.run([program("llama-quantize"), whole, path, kind], check=True, capture_output=True)
    return path


@contextlib.contextmanager
def serving(command, log):
    """Start a server that has a /health route, and give its address."""
    port = free_port()
    origin, command = f"http://127.0.0.1:{port}", [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            deadline = time.monotonic() + 600
            while not _is_up(origin):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.5)
            yield origin
        finally:
            process.kill()


def llama_server(gguf_file, *flags):
    command = [program("llama-server"), "-m", gguf_file, "-c", 8192, "-np", 1, "--metrics", *flags]
    return serving(command, gguf_file.with_suffix(".log"))


def tokens_read(origin):
    """The prompt tokens that the server has really worked through, by its own account."""
    lines = requests.get(f"{origin}/metrics", timeout=30).text.splitlines()
    return int(float(next(line for line in lines if line.startswith("llamacpp:prompt_tokens_total")).split()[1]))


def _is_up(origin):
    try:
        return requests.get(f"{origin}/health", timeout=5).ok
    except requests.RequestException:
        return False
