"""List the nodes at one distance from a node. The idea is that of OpenAI's Graphwalks.

The nodes lie on a hidden ring, and each points to a few near ones. So every node is alike, back and cross edges are
common, and a search meets as many nodes in a graph of any size.
"""

import random
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ruler.core.errors import RulerError
from ruler.core.records import Reply
from ruler.suites.draws import bulk_random
from ruler.suites.family import Budget, Draft, Ending, Measure
from ruler.suites.frontier.answers import committed, if_answered, is_unreadable, offered_in
from ruler.suites.frontier.common import FrontierArgs, FrontierFamily, ending
from ruler.suites.frontier.listing import Phrases, codes
from ruler.suites.materials import Materials
from ruler.suites.scoring import AnswerKey, Scorer, malformed_if
from ruler.text.counting import Counts

_INTRODUCTION = (
    'Here are the edges of a directed graph, in no order. "a -> b" leads from node a to node b, and not back.'
)
_REACH = 6  # places on the ring, to either side
_OFFSETS = np.array([offset for offset in range(-_REACH, _REACH + 1) if offset])
_SMALLEST_ANSWER, _LARGEST_ANSWER = 3, 12
_LEAST_EDGE_TOKENS = 5
_ATTEMPTS = 200


@dataclass(frozen=True)
class GraphArgs(FrontierArgs):
    depth: int = 0
    degree: int = 0

    def __post_init__(self) -> None:
        self._settle("depth", (2, 4, 8), 2, 64)
        self._settle("degree", (3, 3, 3), 3, 6)


def _nodes_in(text: str, key: AnswerKey) -> Collection[str]:
    """Without the start node of a question that is repeated."""
    return re.findall(r"(?<!from )\b[a-z]{2}\d{3,5}\b", text.lower())


def _f1(reply: str, key: AnswerKey) -> float:
    """A list of more than twice the right size is no answer, but a net cast over the candidates."""
    given, right = committed(reply, key, _nodes_in), set(key.references)
    return 2 * len(given & right) / (len(given) + len(right)) if len(given) <= 2 * len(right) else 0.0


def _difference(reply: Reply) -> tuple[int, int]:
    given, right = offered_in(reply, _nodes_in), set(reply.references)
    return len(right - given), len(given - right)


class GraphWalk(FrontierFamily):
    Args = GraphArgs
    args: GraphArgs
    _grows = "depth", 64
    scorer = Scorer("node_f1", _f1, version=2, _mistake=malformed_if(is_unreadable(_nodes_in)))
    measures = (
        Measure("exact", "exactly the right nodes", "{:.0%}", lambda reply: not any(_difference(reply))),
        Measure("missed", "nodes missed", "{:.1f}", if_answered(lambda reply: _difference(reply)[0])),
        Measure("invented", "nodes invented", "{:.1f}", if_answered(lambda reply: _difference(reply)[1])),
    )

    @classmethod
    def _most_questions(cls, args: GraphArgs, length: int) -> int:
        return max(5, length // 340)

    @classmethod
    def _chance(cls, args: GraphArgs) -> float:
        return 0

    def __init__(self, args: GraphArgs, length: int, materials: Materials) -> None:
        super().__init__(args, length, materials)
        args = self.args
        # With fewer nodes, a search would meet itself round the ring.
        self._fewest = max(2 * _REACH * args.depth + 1, 5 * self.questions)
        labels = codes(length // (args.degree * _LEAST_EDGE_TOKENS), random.Random(f"{materials.seed}/nodes"))
        self._phrases = Phrases(materials.counter)
        self._sources = self._phrases.add(labels)
        self._targets = self._phrases.add([f"-> {label}" for label in labels], ends_line=True)

    def build(self, index: int, rng: random.Random, budget: Budget) -> Draft:
        draws, first_line = bulk_random(rng), np.array([[self._sources[0], self._targets[1]]])
        room = self._room(budget, self._phrases.listed(_INTRODUCTION, first_line), self._ending(0, []))
        for _ in range(_ATTEMPTS):
            labels, targets, lines = self._graph(draws, room)
            endings = list(islice(self._questions_on(labels, targets, draws), self.questions))
            if len(endings) == self.questions:
                return self._draft(self._phrases.listed(_INTRODUCTION, lines[draws.permutation(len(lines))]), endings)
        raise RulerError("Too few nodes have an answer of 3 to 12 nodes. Lower the graph's depth or its degree.")

    def _graph(self, draws: np.random.RandomState, room: int) -> tuple[Counts, Counts, Counts]:
        """The largest that fits: each node's label, its targets, and the lines."""
        degree, labels = self.args.degree, draws.permutation(len(self._sources))
        as_loops = np.stack([self._sources[labels], self._targets[labels]], axis=1)
        count = max(self._fewest, self._phrases.fitting(as_loops, room // degree))
        offsets = _OFFSETS[np.argsort(draws.random_sample((count, len(_OFFSETS))), axis=1)[:, :degree]]
        while True:
            targets = (np.arange(count)[:, None] + offsets[:count]) % count
            columns = self._sources[labels[:count]].repeat(degree), self._targets[labels[targets.ravel()]]
            lines = np.stack(columns, axis=1)
            fitting = self._phrases.fitting(lines, room) // degree
            if count in (fitting, self._fewest):
                return labels, targets, lines
            count = max(self._fewest, fitting)

    def _questions_on(self, labels: Counts, targets: Counts, draws: np.random.RandomState) -> Iterator[Ending]:
        for start in draws.permutation(len(targets)).tolist():
            seen, level, walked = {start}, {start}, {start}
            for _ in range(self.args.depth):
                level = set(targets[list(level)].ravel().tolist()) - seen
                walked = set(targets[list(walked)].ravel().tolist())
                seen |= level
            # Following edges that many times, and forgetting which nodes were met, must give another answer.
            if _SMALLEST_ANSWER <= len(level) <= _LARGEST_ANSWER and len(walked) >= len(level) + self.args.depth:
                yield self._ending(labels[start], labels[sorted(level)].tolist())

    def _ending(self, start: int, answer: list[int]) -> Ending:
        node, *nodes = (self._phrases.text(self._sources[label]) for label in (start, *answer))
        question = (
            f"Which nodes are at distance {self.args.depth} from {node}? A node's distance is the number of edges on "
            f"the shortest path from {node} to it."
        )
        return ending(question, "all those nodes in any order, separated by commas", sorted(nodes))
