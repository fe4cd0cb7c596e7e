"""Builds a history: the stories that are asked about, their look-alikes, other stories, and coding work between."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ruler.core.messages import Message
from ruler.core.settings import MOST_QUESTIONS
from ruler.suites.agent.coding import coding_work, small_command
from ruler.suites.agent.scorer import NEXT_STEP, as_text
from ruler.suites.agent.stories import SHAPE, STORIES, Cell, Story
from ruler.suites.agent.tools import FIRST_REQUEST, SYSTEM_PROMPT, TOOLS, Step
from ruler.suites.draws import bulk_random
from ruler.suites.family import END_OF_CONTEXT, Budget, CountedTurns, Draft, Ending, Family, check_range

_LAST_REMARK = "I have paused the work in the queue. What should I do next?"
_LEAD_IN = "Thank you. Here is the next job."
_TERMS = "Do it now, in one step. Do not read, list or check anything first."
_TOKENS_PER_ENDING = 2048
_LOOK_ALIKE_SHARE, _OTHER_SHARE = 0.06, 0.02  # of the tokens
_FEW_LOOK_ALIKES = 900  # tokens, which a short history has if they fit
_DEEPEST_EVIDENCE = 0.65  # so that a model which sees only the last quarter cannot answer
_LEAST_WORK_TOKENS, _FEWEST_WORKS = 1500, 60
_SMALL_COMMANDS, _OTHER_CELLS = 40, 100
_CELLS = np.indices(SHAPE).reshape(len(SHAPE), -1).T


class _Counted(NamedTuple):
    story: Story
    steps: list[CountedTurns]
    later: list[CountedTurns]
    unless_asked: list[CountedTurns]

    @property
    def as_filler(self) -> list[CountedTurns]:
        return [*self.steps, *self.unless_asked, *self.later]


class _Stock:
    """Stories and coding work are made and counted when first wanted, and all histories draw on them."""

    def __init__(self, seed: int | None, tokens_of: Callable[[Sequence[Message]], int]) -> None:
        self._seed, self._tokens_of = seed, tokens_of
        self.story, self.work = cache(self._story), cache(self._work)
        rng = random.Random(f"{seed}/commands")
        commands = self._counted([small_command(rng) for _ in range(_SMALL_COMMANDS)])
        self.commands = sorted(commands, key=lambda each: -each.tokens)

    def _counted(self, steps: Sequence[Step]) -> list[CountedTurns]:
        return [CountedTurns(step, self._tokens_of(step)) for step in steps]

    def _story(self, kind: str, cell: Cell) -> _Counted:
        story = STORIES[kind](cell, random.Random(f"{self._seed}/{kind}/{cell}"))
        return _Counted(story, *map(self._counted, (story.steps, story.later, story.unless_asked)))

    def _work(self, number: int) -> list[CountedTurns]:
        return self._counted(coding_work(number, random.Random(f"{self._seed}/work/{number}")))


def _tokens(steps: Sequence[CountedTurns]) -> int:
    return sum(step.tokens for step in steps)


def _those_that_fit(stories: Iterator[_Counted], room: float) -> list[_Counted]:
    chosen = []
    for story in stories:
        if (room := room - _tokens(story.as_filler)) < 0:
            break
        chosen.append(story)
    return chosen


def _times(count: int, start: float, end: float, rng: random.Random) -> list[float]:
    return sorted(rng.uniform(start, end) for _ in range(count))


@dataclass(frozen=True)
class AgentArgs:
    endings: int = 4  # that share a history, from 8K

    def __post_init__(self) -> None:
        check_range(self, 1, min(16, MOST_QUESTIONS), "endings")


class AgentFamily(Family):
    Args = AgentArgs
    args: AgentArgs
    answer_tokens = 128
    scorer = NEXT_STEP
    kind: ClassVar[str]

    @classmethod
    def _questions(cls, args: Mapping[str, Any], length: int) -> int:
        return max(1, min(int(args["endings"]), (length + 100) // _TOKENS_PER_ENDING))

    def build(self, index: int, rng: random.Random, budget: Budget) -> Draft:
        assert budget._turn_tokens
        stock = self.materials.shared("agent", partial(_Stock, self.materials.seed, budget._turn_tokens))
        similar = (stock.story(self.kind, cell) for cell in _nearest_cells(rng))
        asked = [next(similar) for _ in range(self._questions(vars(self.args), self.length))]
        needed = [step for each in asked for step in (*each.steps, *each.later)]
        room = budget.room_beside(_draft(needed, [_ending(each.story, 0, "") for each in asked]))

        look_alikes = _those_that_fit(similar, min(room, max(_FEW_LOOK_ALIKES, _LOOK_ALIKE_SHARE * room)))
        room -= sum(_tokens(each.as_filler) for each in look_alikes)
        others = _those_that_fit(self._other_stories(stock, rng), _OTHER_SHARE * room)
        room -= sum(_tokens(each.as_filler) for each in others)

        steps = _in_order(asked, [*look_alikes, *others], self._coding(stock, room, rng), rng)
        ends = dict(zip(map(id, steps), accumulate(step.tokens for step in steps), strict=True))
        seen = " ".join(value for each in (*asked, *look_alikes) for value in each.story.values)
        return _draft(steps, [_ending(each.story, ends[id(each.steps[-1])] / _tokens(steps), seen) for each in asked])

    def _other_stories(self, stock: _Stock, rng: random.Random) -> Iterator[_Counted]:
        cells = _CELLS[:: len(_CELLS) // _OTHER_CELLS].tolist()
        choices = [(kind, tuple(cell)) for kind in STORIES if kind != self.kind for cell in cells]
        return (stock.story(*choices[place]) for place in bulk_random(rng).permutation(len(choices)).tolist())

    def _coding(self, stock: _Stock, room: int, rng: random.Random) -> list[CountedTurns]:
        """The last request may be left half done."""
        works = bulk_random(rng).permutation(max(_FEWEST_WORKS, self.length // _LEAST_WORK_TOKENS)).tolist()
        steps = []
        for step in (step for number in works for step in stock.work(number)):
            if step.tokens > room:
                break
            steps.append(step)
            room -= step.tokens
        for step in stock.commands:
            if step.tokens <= room:
                steps.insert(rng.randint(0, len(steps)), step)
                room -= step.tokens
        return steps


def _nearest_cells(rng: random.Random) -> Iterator[Cell]:
    """One name, then those that differ from it in one part, and so on."""
    draws = bulk_random(rng)
    distances = (_CELLS[draws.randint(len(_CELLS))] != _CELLS).sum(axis=1)
    order = np.argsort(distances + draws.random_sample(len(_CELLS)))
    return (tuple(_CELLS[place].tolist()) for place in order)


def _in_order(
    asked: Sequence[_Counted], others: Sequence[_Counted], coding: Sequence[CountedTurns], rng: random.Random
) -> list[CountedTurns]:
    """The coding work keeps its order, and so does each story, whose steps are spread over it."""
    total = _tokens(coding) + 1
    timed = list(zip((end / total for end in accumulate(step.tokens for step in coding)), coding, strict=True))
    for story in asked:
        times = _times(len(story.steps), 0, _DEEPEST_EVIDENCE, rng)
        times += _times(len(story.later), times[-1], 1, rng)
        timed += zip(times, [*story.steps, *story.later], strict=True)
    for story in others:
        timed += zip(_times(len(story.as_filler), 0, 1, rng), story.as_filler, strict=True)
    return [step for _, step in sorted(timed, key=lambda each: each[0])]


def _draft(steps: Sequence[CountedTurns], endings: Sequence[Ending]) -> Draft:
    history: list[Mapping[str, Any] | CountedTurns] = [
        {"role": "system", "content": SYSTEM_PROMPT},
        {"role": "user", "content": FIRST_REQUEST},
        *steps,
        {"role": "assistant", "content": _LAST_REMARK},
    ]
    return Draft([_LEAD_IN, END_OF_CONTEXT], "", [], history=history, tools=TOOLS, _endings=endings)


def _ending(story: Story, depth: float, seen: str) -> Ending:
    metadata = {"tool": story.tool, "arguments": story.arguments, "seen": seen, **story.metadata}
    depths = [] if story.tool in ("deploy", "ask_user") else [depth]  # these depend on no earlier step
    return Ending(f" {story.request} {_TERMS}", [as_text(story.tool, story.arguments)], story.request, depths, metadata)


FAMILIES: dict[str, type[Family]] = {kind: type(kind, (AgentFamily,), {"kind": kind}) for kind in STORIES}
