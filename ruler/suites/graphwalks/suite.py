"""Its loader and its score. The bins are those of the model cards: 128K and shorter, 256K, and 1M."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from ruler.core.records import Reply
from ruler.suites.family import END_OF_CONTEXT, Draft, Extent, Measure
from ruler.suites.rows import RowFamily
from ruler.suites.scoring import Scorer, malformed_if
from ruler.suites.suite import Suite, mean_over
from ruler.text.downloads import File
from ruler.text.row_store import Entry, Record, Row

_REVISION = "be6cc6ecf9b4d495b07d1ff53d2a16598e90fed7"
_SHORT, _LONG, _LONGEST = 2**17, 2**18, 2**20
_BETWEEN_LONG_BINS = 10**6  # characters. The rows have about 437,000 and 1,750,000
_LABEL = "Final Answer:"


@dataclass(frozen=True)
class GraphwalksArgs:
    problem: Literal["bfs", "parents"] = "bfs"


def _listed(reply: str) -> set[str] | None:
    """From the very last line, so that even a final newline is a format failure."""
    line = reply.rpartition("\n")[2]
    start, end = line.find("["), line.rfind("]")
    if _LABEL not in line or not 0 <= start < end:
        return None
    return {node.strip() for node in line[start : end + 1].strip("[]").split(",")} - {""}


def _f1(given: Collection[str] | None, right: Collection[str]) -> float:
    if given is None or not (given and right):
        return float(given is not None and not given and not right)
    both = len(set(given) & set(right))
    recall, precision = both / len(set(right)), both / len(given)
    return 2 * (recall * precision) / (recall + precision) if both else 0.0


def _lenient(reply: Reply) -> float:
    """The last final answer anywhere, in any case, with or without brackets, quotes and Markdown."""
    *before, rest = re.split(r"(?i)final answer", reply.answer)
    brackets = re.match(r"\W*\[([^\]]*)", rest)
    nodes = re.findall(r"[^\W_]+", brackets[1] if brackets else rest.strip(":*_` \n").partition("\n")[0])
    return 100 * max(reply.score, _f1(set(nodes) if before else None, reply.references))


class Graphwalks(RowFamily):
    Args = GraphwalksArgs
    answer_tokens = 1024
    scorer = Scorer(
        "graphwalks_f1",
        lambda reply, key: _f1(_listed(reply), key.references),
        _mistake=malformed_if(lambda reply, key: _listed(reply) is None),
    )
    measures = (Measure("lenient", "lenient score", "{:.1f}", _lenient),)
    columns = ("prompt", "answer_nodes", "problem_type")
    tokens_per_character = 0.85
    # Tokenizers make from 1 to 1.4 times a bin's name of these prompts.
    _bins: ClassVar[Mapping[int, Extent]] = {
        _SHORT: Extent(0, int(1.4 * _SHORT), 400),
        **{edge: Extent(int(0.9 * edge), int(1.4 * edge), 100) for edge in (_LONG, _LONGEST)},
    }

    @classmethod
    def files(cls, args: GraphwalksArgs, length: int) -> Sequence[File]:
        name = "128k_and_shorter" if length == _SHORT else "256k_to_1mil"
        return [File.on_hub("openai/graphwalks", _REVISION, f"graphwalks_{name}.parquet")]

    @classmethod
    def as_row(cls, record: Record) -> Row:
        if not isinstance(nodes := record["answer_nodes"], list):
            raise ValueError("answer_nodes must be a list")
        return Row(record["prompt"], {"nodes": list(map(str, nodes)), "problem": record["problem_type"]})

    @classmethod
    def in_bin(cls, args: GraphwalksArgs, length: int, entries: list[Entry]) -> list[Entry]:
        own = (entry for entry in entries if entry.fields["problem"] == args.problem)
        return [entry for entry in own if (entry.characters > _BETWEEN_LONG_BINS) == (length == _LONGEST)]

    def draft(self, context: str, fields: Mapping[str, Any]) -> Draft:
        graph, mark, operation = context.rpartition("\nOperation:")
        return Draft([graph, END_OF_CONTEXT, mark + operation] if mark else context, "", fields["nodes"])


class _Graphwalks(Suite):
    def quoted_averages(self, tasks: Mapping[str, Mapping[int, Sequence[float]]]) -> dict[str, float]:
        means = {f"{name} above 128K": mean_over([_LONG, _LONGEST], scores) for name, scores in tasks.items()}
        return {label: mean for label, mean in means.items() if mean is not None}


SUITE = _Graphwalks(
    name="graphwalks",
    description="OpenAI's published Graphwalks, with its own bins, prompts and score.",
    categories={"graphwalks": "Graphwalks"},
    table=Path(__file__).with_name("tasks.yaml"),
    families={"graphwalks": Graphwalks},
    reasons=True,
    baseline_length=_SHORT,
    has_strict_score=False,
)
