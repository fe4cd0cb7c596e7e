"""The loaders. OpenAI's rows are conversations with no bin, and DeepMind's are one message, in a file for each bin."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ruler.core.files import write_whole
from ruler.core.lengths import doubling
from ruler.suites.family import END_OF_CONTEXT, Draft, Extent
from ruler.suites.mrcr import scorers
from ruler.suites.rows import RowFamily
from ruler.text.downloads import File
from ruler.text.row_store import Entry, Record, Row
from ruler.text.tokenizers import load_tokenizer

_OPENAI_REVISION = "f4c69fae7cf81f7ca26b9fee34b392a50f6b8a1d"
_DEEPMIND_HOME = "https://storage.googleapis.com/mrcr_v2"
_SHORTEST = 8192
_CHARACTERS_A_TOKEN = 2, 8  # at least and at most. Only the rows that may lie in a bin are counted


@dataclass(frozen=True)
class MrcrArgs:
    needles: Literal[2, 4, 8] = 8


def _bins(longest: int, rows: int) -> dict[int, Extent]:
    """Their edges are in the publisher's tokens, of which another tokenizer may make a tenth more or fewer."""
    return {edge: Extent(int(0.4 * edge), int(1.1 * edge), rows) for edge in doubling(_SHORTEST, longest)}


class OpenAiMrcr(RowFamily):
    Args = MrcrArgs
    answer_tokens = 1024
    scorer = scorers.OPENAI
    measures = scorers.measures_for(scorers.lacks_leading_prefix)
    columns = ("prompt", "answer", "random_string_to_prepend")
    _bins = _bins(2**20, 100)

    @classmethod
    def files(cls, args: MrcrArgs, length: int) -> Sequence[File]:
        names = (f"{args.needles}needle/{args.needles}needle_{part}.parquet" for part in (0, 1))
        return [File.on_hub("openai/mrcr", _OPENAI_REVISION, name) for name in names]

    @classmethod
    def as_row(cls, record: Record) -> Row:
        messages = json.loads(record["prompt"])
        if messages[-1]["role"] != "user" or not all(isinstance(message["content"], str) for message in messages):
            raise ValueError("prompt must hold chat messages, of which the last is the user's")
        return Row(record["prompt"], {"answer": record["answer"], "prefix": record["random_string_to_prepend"]})

    @classmethod
    def in_bin(cls, args: MrcrArgs, length: int, entries: list[Entry]) -> list[Entry]:
        low, high = length // 2 - (length == _SHORTEST), length
        near = [e for e in entries if _CHARACTERS_A_TOKEN[0] * low <= e.characters <= _CHARACTERS_A_TOKEN[1] * high]
        return [entry for entry, tokens in zip(near, _token_counts(near), strict=True) if low < tokens <= high]

    def draft(self, context: str, fields: Mapping[str, Any]) -> Draft:
        *history, last = json.loads(context)
        metadata = {"prefix": fields["prefix"]}
        return Draft(last["content"], "", [fields["answer"]], query=last["content"], history=history, metadata=metadata)


def _token_counts(entries: Sequence[Entry]) -> list[int]:
    """Of the messages and the answer, as OpenAI counts them for a bin. They are kept beside the rows."""
    if not entries:
        return []
    path, seen = entries[0].store.with_suffix(".tokens.json"), dict[int, int]()
    counts: dict[str, int] = json.loads(path.read_bytes()) if path.exists() else {}
    new = [entry for entry in entries if str(entry.number) not in counts]
    for entry in new:
        texts = [*(message["content"] for message in json.loads(entry.context())), entry.fields["answer"]]
        for text in (text for text in texts if hash(text) not in seen):  # the rows have many messages in common
            seen[hash(text)] = load_tokenizer("o200k_base", "openai").count(text)
        counts[str(entry.number)] = sum(seen[hash(text)] for text in texts)
    if new:
        write_whole(path, json.dumps(counts))
    return [counts[str(entry.number)] for entry in entries]


class DeepMindMrcr(RowFamily):
    Args = MrcrArgs
    answer_tokens = 1024
    scorer = scorers.DEEPMIND
    measures = scorers.measures_for(scorers.lacks_prefix)
    columns = ("queries", "answer", "view_ops")
    _bins = _bins(2**23, 500)
    _rows_share_contexts = True

    @classmethod
    def files(cls, args: MrcrArgs, length: int) -> Sequence[File]:
        name = f"mrcr_v2p1_{args.needles}needle_in_({length // 2},{length})_dynamic_fewshot_text_style_fast.csv"
        return [File(_DEEPMIND_HOME, name)]

    @classmethod
    def as_row(cls, record: Record) -> Row:
        prompt = record["queries"]
        transcript = prompt.removesuffix(record["view_ops"])
        return Row(transcript, {"question": prompt[len(transcript) :], "answer": record["answer"]})

    def draft(self, context: str, fields: Mapping[str, Any]) -> Draft:
        question, answer = fields["question"], fields["answer"]
        metadata = {"prefix": answer.strip()[: scorers.DEEPMIND_PREFIX]}
        return Draft(
            [context, END_OF_CONTEXT, question], "", [answer], query=" ".join(question.split()), metadata=metadata
        )
