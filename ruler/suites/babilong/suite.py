"""Its loader and its score. The prompts' wording is downloaded from the authors' code, and never run."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from ruler.core.errors import UsageError
from ruler.core.lengths import NO_FILLER, doubling
from ruler.core.records import Reply
from ruler.suites.family import END_OF_CONTEXT, Draft, Extent, Measure, Resolved
from ruler.suites.materials import Materials
from ruler.suites.rows import WORDING_TOKENS, RowFamily
from ruler.suites.scoring import AnswerKey, Scorer, malformed_if
from ruler.suites.suite import Suite
from ruler.text.downloads import File
from ruler.text.row_store import Record, Row

_REVISION = "ee0d588794c7ac098062ee0d247c733d62e94fe2"
_WORDING = File(
    "https://raw.githubusercontent.com/booydar/babilong/7a6efee29f5cac03c3c410e6799c80fd2ffe3610", "babilong/prompts.py"
)
_NAMES = {
    NO_FILLER: "0k",
    **{edge: f"{edge // 1024}k" for edge in doubling(1024, 2**19)},
    2**20: "1M",
    10 * 2**20: "10M",
}
_LABELS = {
    **dict.fromkeys(("qa1", "qa2", "qa3", "qa4"), "bathroom bedroom garden hallway kitchen office"),
    "qa5": "bill fred jeff mary apple football milk",
    **dict.fromkeys(("qa6", "qa9"), "no yes"),
    "qa7": "none one two three",
    "qa8": "apple football milk nothing",
    "qa10": "maybe no yes",
}
_LONGEST_STORY = 3000


@dataclass(frozen=True)
class BabilongArgs:
    task: Literal["qa1", "qa2", "qa3", "qa4", "qa5", "qa6", "qa7", "qa8", "qa9", "qa10"] = "qa1"


def _labels_in(reply: str, key: AnswerKey) -> set[str]:
    """By substring, in the first sentence, but for those in the question. So "none" also names "one"."""
    start = re.split(r"\.|<context>|<example>", reply.lower(), maxsplit=1)[0]
    question = key.metadata["question"].lower()
    return {label for label in _LABELS[key.metadata["task"]].split() if label in start and label not in question}


def _score(reply: str, key: AnswerKey) -> float:
    return float(sorted(_labels_in(reply, key)) == sorted(key.references[0].lower().split(",")))


def _lenient(reply: Reply) -> float:
    """Whole words, in the first sentence that names a label."""
    labels = set(_LABELS[reply.metadata["task"]].split()) - set(re.findall(r"\w+", reply.metadata["question"].lower()))
    named = (labels.intersection(re.findall(r"[a-z]+", sentence)) for sentence in reply.answer.lower().split("."))
    return 100 * max(reply.score, next(filter(None, named), None) == set(reply.references[0].lower().split(",")))


class Babilong(RowFamily):
    Args = BabilongArgs
    args: BabilongArgs
    answer_tokens = 20
    scorer = Scorer("babilong_label", _score, _mistake=malformed_if(lambda reply, key: not _labels_in(reply, key)))
    measures = (Measure("lenient", "lenient score", "{:.1f}", _lenient),)
    columns = ("input", "question", "target")
    _bins: ClassVar[Mapping[int, Extent]] = {
        edge: Extent(edge // 2 * (edge > NO_FILLER), max(_LONGEST_STORY, int(1.1 * edge)) + WORDING_TOKENS, 100)
        for edge in _NAMES
    }

    @classmethod
    def resolve_args(cls, args: dict[str, Any], folder: Path) -> Resolved:
        return Resolved(args, args, chance=round(100 / len(_LABELS[args["task"]].split()), 2))

    @classmethod
    def files(cls, args: BabilongArgs, length: int) -> Sequence[File]:
        return [File.on_hub("RMT-team/babilong", _REVISION, f"data/{args.task}/{_NAMES[length]}.json")]

    @classmethod
    def as_row(cls, record: Record) -> Row:
        return Row(record["input"], {"question": str(record["question"]), "target": str(record["target"])})

    def __init__(self, args: BabilongArgs, length: int, materials: Materials) -> None:
        super().__init__(args, length, materials)
        self._template, self._wording = _read_wording(self.shelf.small_file(_WORDING), args.task)
        if length == NO_FILLER:
            materials.remark(length, "this length stands for BABILong's 0k, which has the facts and no filler.")

    def draft(self, context: str, fields: Mapping[str, Any]) -> Draft:
        question = fields["question"]
        text = self._template.format(**self._wording, context=context.strip(), question=question).strip()
        metadata = {"task": self.args.task, "question": question}
        end = text.rfind(context.strip()) + len(context.strip())
        return Draft(
            [text[:end], END_OF_CONTEXT, text[end:]], "", [fields["target"]], query=question.strip(), metadata=metadata
        )


def _read_wording(path: Path, task: str) -> tuple[str, dict[str, str]]:
    try:
        values = {
            ast.unparse(node.targets[0]): node.value
            for node in ast.parse(path.read_bytes()).body
            if isinstance(node, ast.Assign)
        }
        names = "TASK_TEMPLATE", "USER_TEMPLATE", "DEFAULT_PROMPTS"
        start, end, by_task = (ast.literal_eval(values[name]) for name in names)
        return f"{start}\n\n{end}", dict(by_task[task])
    except (SyntaxError, ValueError, KeyError) as error:
        raise UsageError(
            f"{path} is not BABILong's prompts.py ({error!r:.100}). Get it anew from {_WORDING.url}"
        ) from error


SUITE = Suite(
    name="babilong",
    description="The published BABILong, tasks qa1 to qa5, with its own lengths, prompts and score.",
    categories={"babilong": "BABILong"},
    table=Path(__file__).with_name("tasks.yaml"),
    families={"babilong": Babilong},
    has_strict_score=False,
)
