"""Find a fact that only knowledge links to the question. The idea is that of NoLiMa (Modarressi et al., 2025)."""

import random
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

from ruler.suites.family import Budget, Draft, Ending, Measure
from ruler.suites.frontier.answers import if_answered, named, offered_in, one_of
from ruler.suites.frontier.common import FrontierArgs, FrontierFamily, data, ending
from ruler.suites.frontier.listing import names
from ruler.suites.haystacks import RunningText
from ruler.suites.materials import Materials
from ruler.suites.scoring import AnswerKey
from ruler.text import corpora
from ruler.text.sentences import split_sentences

_INTRODUCTION = "Here is a long text. Scattered through it are sentences about some people with unusual names.\n\n"
_WORD = re.compile(r"\w+")


@dataclass(frozen=True)
class ImpliedArgs(FrontierArgs):
    needles: int = 0
    literal: bool = False  # a control, whose question has the needle's own words

    def __post_init__(self) -> None:
        self._settle("needles", (8, 16, 32), 2, 32)


def _names_in(text: str, key: AnswerKey) -> Collection[str]:
    return named(text, key.metadata["names"].split())


@cache
def _telling_words() -> frozenset[str]:
    phrases = (phrase for kind in data("facts").values() for fact in kind["facts"].items() for phrase in fact)
    words = (_WORD.findall(phrase) for phrase in phrases)
    return frozenset(max(each, key=lambda word: (word.istitle() and word != "The", len(word))) for each in words)


def _essays_without_facts(characters: int) -> str:
    """Dropping their sentences, and not the facts that they mention, keeps the facts the same at every length."""
    sentences = split_sentences(corpora.essays()[: characters + characters // 4])
    return " ".join(text for text in sentences if _telling_words().isdisjoint(_WORD.findall(text)))[:characters]


class ImpliedNeedle(FrontierFamily):
    Args = ImpliedArgs
    args: ImpliedArgs
    _grows = "needles", 32
    scorer = one_of("one_name", _names_in)
    measures = (
        Measure(
            "decoy",
            "took the decoy with the question's word",
            "{:.0%}",
            lambda reply: reply.metadata["decoy"] in offered_in(reply, _names_in),
        ),
        Measure("nobody", "named nobody", "{:.0%}", if_answered(lambda reply: not offered_in(reply, _names_in))),
    )

    @classmethod
    def _most_questions(cls, args: ImpliedArgs, length: int) -> int:
        return args.needles

    @classmethod
    def _chance(cls, args: ImpliedArgs) -> float:
        return 100 / args.needles

    def __init__(self, args: ImpliedArgs, length: int, materials: Materials) -> None:
        super().__init__(args, length, materials)
        self._haystack = RunningText(_essays_without_facts, materials.counter, length, is_own=False)
        if self._haystack.tokens < length:
            materials.remark(length, f"the essays have about {self._haystack.tokens:,} tokens, so the text repeats.")
        taken = set(re.findall(r"[A-Z][a-z]{6}\b", corpora.essays()))
        self._names = [name for name in names(0, random.Random(f"{materials.seed}/people")) if name not in taken]

    def build(self, index: int, rng: random.Random, budget: Budget) -> Draft:
        kinds, count = list(data("facts").values()), self.args.needles
        kind, people = kinds[index % len(kinds)], rng.sample(self._names, 2 * count)
        facts = rng.sample(list(kind["facts"].items()), count)
        has_wordings = self.args.difficulty == "growing" and not self.args.literal

        def wording(part: str) -> str:
            return str(rng.choice(kind[part]) if has_wordings else kind[part][0])

        # Every fact has its decoy, so that a decoy does not show which facts are asked for.
        sentences = [wording("needle").format(name, cue) for name, (cue, _) in zip(people, facts, strict=False)]
        sentences += [
            wording("decoy").format(name, target) for name, (_, target) in zip(people[count:], facts, strict=True)
        ]
        questions = [
            kind["literal"].format(cue) if self.args.literal else wording("question").format(target)
            for cue, target in facts
        ]
        order = rng.sample(range(len(sentences)), len(sentences))
        needles = [sentences[number] for number in order]

        def question(number: int, depth: float = 0) -> Ending:
            known = {"names": " ".join(people), "decoy": people[count + number]}
            return ending(questions[number], "that person's name", [people[number]], [depth], **known)

        longest = max(map(question, range(self.questions)), key=lambda each: len(each.text))
        room = self._room(budget, [_INTRODUCTION, *self._haystack.bare(needles)], longest)
        woven = self._haystack.weave(needles, room, rng)
        endings = [question(number, woven.depths[order.index(number)]) for number in range(self.questions)]
        return self._draft([_INTRODUCTION, *woven.text], endings)
