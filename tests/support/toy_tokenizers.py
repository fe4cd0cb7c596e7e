"""Small tokenizers of three designs, trained on the essays, so that the tests download none."""

import itertools
import json
import random
import string
import uuid
from functools import cache, lru_cache

import sentencepiece
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from ruler.text import corpora
from ruler.text.tokenizers import load_tokenizer

# Like Llama 3's: a start token, a date, and trimmed messages.
TEMPLATE = (
    "{{ bos_token }}<|turn|>system\nToday is {{ strftime_now('%d %b %Y') }}.<|end|>\n"
    "{% for message in messages %}<|turn|>{{ message.role }}\n{{ message.content | trim }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
_SPECIAL = ["<s>", "<|turn|>", "<|end|>", "<|endoftext|>", "<unk>"]


@cache
def counter(folder):
    """For a stand-in's own count. It remembers, as many tests send the same prompts."""
    return lru_cache(2000)(load_tokenizer(str(folder)).count)


def _training_text():
    rng = random.Random(0)
    essays = corpora.essays()[:400_000]
    lines = [essays[start : start + 2000] for start in range(0, len(essays), 2000)]
    return lines + [f"{rng.randrange(10**7)}. {uuid.UUID(int=rng.getrandbits(128))}." for _ in range(500)]


def _save(tokenizer, folder):
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    folder.mkdir(parents=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def byte_level(folder):
    """Like GPT-2's and Llama 3's."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=6000, special_tokens=_SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(_training_text(), trainer)
    return _save(tokenizer, folder)


def space_marking(folder, merges_across_spaces=False):
    """Like Llama 2's: spaces become a mark, and one is put in front."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=not merges_across_spaces)
    trainer = trainers.BpeTrainer(vocab_size=3000, special_tokens=_SPECIAL, show_progress=False)
    tokenizer.train_from_iterator(_training_text()[:: 4 if merges_across_spaces else 1], trainer)
    return _save(tokenizer, folder)


def sentence_piece(folder):
    folder.mkdir(parents=True)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(_training_text()),
        model_prefix=str(folder / "toy"),
        model_type="bpe",
        vocab_size=4000,
        minloglevel=2,
    )
    return folder / "toy.model"


def letter_pairs(folder):
    """Untrained, so that it is the same with every version of the library: it merges pairs of letters, no more."""
    merges = list(itertools.product("Ġ" + string.ascii_lowercase, string.ascii_lowercase))
    tokens = [*_SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(_SPECIAL)
    return _save(tokenizer, folder)
