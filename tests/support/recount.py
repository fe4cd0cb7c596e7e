"""Counts a request as a server would: the whole text, with the tokenizer's own library and none of ruler's code."""

import re
from functools import cache, lru_cache
from pathlib import Path


@cache
def counter_for(tokenizer, kind="hf"):
    if kind == "openai":
        import tiktoken

        encoding = tiktoken.get_encoding(tokenizer)
        return lambda request: len(encoding.encode_ordinary(request.prompt))
    if Path(tokenizer).suffix == ".model":
        import sentencepiece

        model = sentencepiece.SentencePieceProcessor(model_file=str(tokenizer))
        return lambda request: len(model.encode(request.prompt, add_bos=True))
    from transformers import AutoTokenizer

    loaded = AutoTokenizer.from_pretrained(str(tokenizer))

    @lru_cache(2000)  # many tests send the same prompts
    def count_text(text, add_special_tokens):
        return len(loaded.backend_tokenizer.encode_batch_fast([text], add_special_tokens=add_special_tokens)[0])

    def count(request):
        messages = request.body.get("messages")
        if not (messages and loaded.chat_template):
            return count_text(request.prompt, True)
        prefilled = messages[-1]["role"] == "assistant"
        text = loaded.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=not prefilled, continue_final_message=prefilled
        )
        # The template's date is fixed when prompts are sized, and a server's date may cost a token more or less.
        return count_text(re.sub(r"Today is \d+ \w+ \d+", "Today is 26 Jul 2024", text), False)

    return count


def check_lengths(requests, length, tokenizer, kind="hf"):
    """The length rule: never over, 97% full from 4,000, and 99% from 32,000."""
    sizes = [counter_for(tokenizer, kind)(request) + request.body["max_tokens"] for request in requests]
    least = 0.99 if length >= 32_000 else 0.97 if length >= 4000 else 0
    assert sizes and least * length <= min(sizes) and max(sizes) <= length, (length, sizes)
    return sizes
