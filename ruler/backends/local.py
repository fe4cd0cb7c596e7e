"""Runs a Hugging Face model in this process."""

from __future__ import annotations

import importlib.util
import time
from collections.abc import Callable
from typing import Any

from ruler.backends.base import Backend, PastWindow, TooLong
from ruler.errors import UsageError
from ruler.records import Completion, Sample
from ruler.settings import Settings
from ruler.text.tokenizers import HuggingFaceTokenizer, Tokenizer, hub_advice, import_transformers, must_use_local_files


def check_installed() -> None:
    if not all(importlib.util.find_spec(name) for name in ("torch", "accelerate")):
        raise UsageError("--backend hf needs PyTorch. In ruler's checkout, run: pip install '.[local]'")


class LocalBackend(Backend):
    max_threads = 1

    def __init__(self, settings: Settings, tokenizer: Tokenizer) -> None:
        super().__init__()
        if not isinstance(tokenizer, HuggingFaceTokenizer):
            raise UsageError("--backend hf needs the model's Hugging Face tokenizer. Drop --tokenizer_type.")
        if settings.mode == "chat" and not tokenizer.has_template:
            raise UsageError(f"{settings.model} has no chat template. Use --mode completion.")
        self._settings, self._tokenizer = settings, tokenizer
        try:
            self._model = import_transformers().AutoModelForCausalLM.from_pretrained(
                settings.model,
                device_map=settings.device_map,
                dtype=settings.dtype,
                trust_remote_code=settings.trust_remote_code,
                local_files_only=must_use_local_files(settings.model or ""),
            )
        except (OSError, ValueError, RuntimeError, AssertionError) as error:
            raise UsageError(f"Cannot load the model {settings.model!r}. {hub_advice(error)}") from error
        self.window = _window(self._model.config.get_text_config())

    def complete(self, sample: Sample, max_tokens: int, pay_again: Callable[[], None] | None = None) -> Completion:
        import torch

        settings, prompt, inner = self._settings, sample.prompt, self._tokenizer.inner
        chat = settings.mode == "chat"
        text = self._tokenizer.render([turn.message for turn in prompt.turns]) if chat else str(prompt.text)
        ids = inner(text, add_special_tokens=not chat, truncation=False, return_tensors="pt")["input_ids"]
        count = int(ids.shape[1])
        if self.window and count + max_tokens > self.window:
            raise PastWindow(f"the model takes at most {self.window} tokens", self.window)
        options: dict[str, Any] = {"do_sample": settings.temperature > 0}
        if settings.temperature > 0:
            torch.manual_seed(int(prompt.sha256[:12], 16))
            options |= {
                "temperature": settings.temperature,
                "top_p": settings.top_p,
                "top_k": max(0, settings.top_k or 0),
            }
        if settings.stop:
            options |= {"stop_strings": list(settings.stop), "tokenizer": inner}
        started = time.perf_counter()
        try:
            ids = ids.to(self._model.device)
            output = self._model.generate(
                ids, attention_mask=torch.ones_like(ids), max_new_tokens=max_tokens, **options
            )
        except torch.OutOfMemoryError as error:
            raise TooLong("the GPU ran out of memory; try --dtype bfloat16, or a server such as vLLM") from error
        new = output[0, count:]
        return Completion(
            raw=inner.decode(new, skip_special_tokens=True),
            finish_reason="length" if len(new) >= max_tokens else "stop",
            input_tokens=count,
            output_tokens=len(new),
            seconds=round(time.perf_counter() - started, 4),
        )


def _window(config: Any) -> int | None:
    positions: int | None = getattr(config, "max_position_embeddings", None)
    # RoPE scaling stretches the window, and configurations differ on whether the figure above includes that.
    scaling = getattr(config, "rope_parameters", None) or {}
    original = scaling.get("original_max_position_embeddings") or positions
    return max(positions, int(original * (scaling.get("factor") or 1))) if positions and original else None
