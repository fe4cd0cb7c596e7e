"""The suite's tasks: a question among passages, the same question with none, and facts planted in passages."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ruler.core.records import RULES_ALONE
from ruler.suites.documents.evidence import giveaways
from ruler.suites.documents.holding import Holders
from ruler.suites.documents.material import DocumentArgs, material_of
from ruler.suites.documents.questions import Question, Wording, usable_passages
from ruler.suites.draws import bulk_random
from ruler.suites.family import Budget, Draft, Family, Measure, fill
from ruler.suites.grading.judging import Judging
from ruler.suites.grading.rules import ruling
from ruler.suites.hard.phrasing import Phrasing
from ruler.suites.hard.pools import draw_facts
from ruler.suites.hard.scorer import ONLY_VALUE
from ruler.suites.hard.spellings import values_in
from ruler.suites.materials import Materials
from ruler.suites.scoring import Scorer
from ruler.text.counting import Bulk, Counts, Text
from ruler.text.words import words_of

WORDING = {
    "document_questions.template": "Answer the question from the documents below. Give only the answer.\n\n"
    "{context}\n\nQuestion: {query}",
    "document_questions.closed_book": "Answer the question from what you know, or else guess. Give only the answer."
    "\n\nQuestion: {query}",
    "document_questions.answer_prefix": "\nAnswer:",
}
PASSAGES = Measure("passages", "passages in a prompt", "{:,.0f}", lambda reply: reply.metadata.get("passages"))
RETRIEVED = Measure(
    "retrieved", "BM25 alone finds the evidence", "{:.0%}", lambda reply: reply.metadata.get("retrieved")
)
JUDGED = Measure("judged", "graded by the judge", "{:.0%}", lambda reply: reply.is_judged if reply.grader else None)
GUESSED = Measure(
    "guessed", "left to the rules' guess", "{:.0%}", lambda reply: reply.grader == RULES_ALONE if reply.grader else None
)
GRADED = Scorer._judged("graded", lambda answer, key: ruling(key.metadata["question"], key.references, answer))

_SEPARATOR = "\n\n"
_LEAST_FILL = 0.95
_LOOKED_AT = 400  # further passages, among which to find some that close a prompt's last gap
_PLANTED = 4
_SPREAD = 2  # in a repeat, each passage's rank is multiplied or divided by up to this


class _Shelf:
    """The user's material, with each passage counted when it is first wanted."""

    def __init__(self, args: DocumentArgs, materials: Materials) -> None:
        material = material_of(args)
        self.library, self.system_prompt, self._counter = material.library, material.system_prompt, materials.counter
        # In a random order, any first few are a fair draw, as a search and --num_samples need.
        questions = material.sheet.questions
        self.questions = random.Random(f"{materials.seed}/questions").sample(questions, len(questions))
        if args.short_first:
            self.questions.sort(key=lambda question: question.needs_a_judge)
        self.usable, self._holders = usable_passages(self.library, material.sheet.copies), Holders(self.library)
        self._giveaways: dict[int, Counts] = {}
        self._costs = np.zeros(len(self.library), np.int64)

    @classmethod
    def of(cls, args: DocumentArgs, materials: Materials) -> "_Shelf":
        return materials.shared(("documents", args, args.short_first), lambda: cls(args, materials))

    def kept_out(self, wording: Wording) -> Counts:
        """The passages that may not be among a question's distractors: its evidence, and any that give it away."""
        if id(wording) not in self._giveaways:
            holding = self._holders.of(wording.text, wording.answers)
            others = np.flatnonzero(giveaways(self._holders, holding, wording.text, wording.answers, wording.evidence))
            self._giveaways[id(wording)] = np.concatenate([others, *wording.evidence])
        return self._giveaways[id(wording)]

    def costs(self, numbers: Counts) -> Counts:
        if len(new := numbers[self._costs[numbers] == 0]):
            self._costs[new] = self.costs_of([self.library.headed(number) for number in new])
        return self._costs[numbers]

    def costs_of(self, texts: Sequence[str]) -> Counts:
        return self._counter.items(texts, _SEPARATOR)[0]

    def first_that_fit(self, order: Counts, room: int) -> int:
        """It counts a little more than should fit, and never the whole library."""
        taken = 0
        while room > 0 and taken < len(order):
            batch = order[taken : taken + 2 + int(3 * room / self.library.sizes[order[taken : taken + 64]].mean())]
            totals = np.cumsum(self.costs(batch))
            fitting = int(np.searchsorted(totals, room, side="right"))
            taken, room = taken + fitting, room - int(totals[-1])
        return taken

    def filling(self, order: Counts, room: int) -> list[int]:
        """The first passages that fit, and then shorter ones for the gap that is left."""
        count = self.first_that_fit(order, room)
        chosen, gap = order[:count].tolist(), room - int(self.costs(order[:count]).sum())
        for number in order[count : count + _LOOKED_AT].tolist():
            if self.library.sizes[number] < 5 * gap and (cost := int(self.costs(np.array([number]))[0])) <= gap:
                chosen, gap = [*chosen, number], gap - cost
        return list(chosen)


class _OverDocuments(Family):
    Args = DocumentArgs
    args: DocumentArgs

    def __init__(self, args: DocumentArgs, length: int, materials: Materials) -> None:
        super().__init__(args, length, materials)
        self._shelf = _Shelf.of(args, materials)

    def _draft(self, wording: str, context: Text, question: str, references: Sequence[str]) -> Draft:
        own = self.materials.wording
        text = fill(own[f"document_questions.{wording}"], context, query=question)
        history = [{"role": "system", "content": self._shelf.system_prompt}] if self._shelf.system_prompt else []
        prefix = own["document_questions.answer_prefix"].format(query=question)
        return Draft(text, prefix, references, query=question, history=history)


class _AmongPassages(_OverDocuments):
    @classmethod
    def _longest_length(cls, args: Mapping[str, Any], materials: Materials, length: int) -> int | None:
        shelf = _Shelf.of(DocumentArgs(**args), materials)
        everything = np.flatnonzero(shelf.usable)
        if shelf.questions:  # the one that has the fewest distractors decides
            wordings = max(shelf.questions, key=lambda question: question.giveaway_bytes).wordings
            poorest = max(wordings, key=lambda each: shelf.library.sizes[shelf.kept_out(each)].sum())
            everything = np.union1d(np.setdiff1d(everything, shelf.kept_out(poorest)), np.concatenate(poorest.evidence))
        if shelf.first_that_fit(everything, length) < len(everything):
            return None
        longest = int(shelf.costs(everything).sum()) + cls.answer_tokens + materials.count(shelf.system_prompt or "a")
        return longest if longest < _LEAST_FILL * length else None

    def _woven(
        self, given: Sequence[str], depths: Sequence[float], others: list[int], rng: random.Random
    ) -> tuple[Text, list[float]]:
        """The others shuffled, with each given passage near its depth; and the depths that those came to."""
        rng.shuffle(others)
        shelf = self._shelf
        costs = [*shelf.costs_of(given).tolist(), *shelf.costs(np.array(others, np.int64)).tolist()]
        keys = [*depths, *((place + 0.5) / len(others) for place in range(len(others)))]
        order = sorted(range(len(keys)), key=keys.__getitem__)

        def text(item: int) -> str:
            return given[item] if item < len(given) else shelf.library.headed(others[item - len(given)])

        before = np.cumsum([0, *(costs[item] for item in order)])
        reached = [float(before[order.index(item)] / max(1, before[-1] - costs[item])) for item in range(len(given))]
        if len(order) == 1:
            return [text(0)], reached
        inner = Bulk(lambda: [text(item) + _SEPARATOR for item in order[1:-1]], int(before[-2] - before[1]))
        return [text(order[0]) + _SEPARATOR, inner, text(order[-1])], reached


class _OnTheSheet(_OverDocuments):
    answer_tokens = 200
    scorer = GRADED

    @classmethod
    def _judging(cls, args: Mapping[str, Any], materials: Materials) -> Judging:
        questions = material_of(DocumentArgs(**args)).sheet.questions
        return Judging([(each.wordings[0].text, each.wordings[0].answers) for each in questions])


class DocumentQuestions(_OnTheSheet, _AmongPassages):
    measures = (PASSAGES, RETRIEVED, JUDGED, GUESSED)

    @classmethod
    def _repeats(cls, args: Mapping[str, Any]) -> int:
        return int(args.get("repeats", 1))

    def build(self, index: int, rng: random.Random, budget: Budget) -> Draft:
        shelf, library, repeat = self._shelf, self._shelf.library, self._repeat
        wording = _wording_of(shelf.questions[index], repeat)
        # First, so that they are the same at every length. A question's repeats are spread evenly over the context.
        depths = [(rng.random() + repeat / self.args.repeats) % 1 for _ in wording.evidence]
        rng = random.Random(f"{rng.random()}/{repeat}") if repeat else rng
        given = [_SEPARATOR.join(map(library.headed, stretch)) for stretch in wording.evidence]
        bare = self._draft("template", [_SEPARATOR.join(given)], wording.text, wording.answers)
        draws = bulk_random(rng)
        shuffled = draws.permutation(len(library) if budget.tokens else 0)
        shuffled = shuffled[shelf.usable[shuffled]]
        ranked = shuffled[np.argsort(-library.scores(words_of(wording.text))[shuffled], kind="stable")]
        order = ranked if self.args.distractors == "bm25" else shuffled
        if repeat:  # as another retriever might rank them
            order = order[np.argsort((10 + np.arange(len(order))) * _SPREAD ** draws.uniform(-1, 1, len(order)))]
        others = shelf.filling(order[~np.isin(order, shelf.kept_out(wording))], budget.room_beside(bare))
        count = sum(map(len, wording.evidence)) + len(others)
        context, reached = self._woven(given, depths, others, rng)
        retrieved = not set(wording.evidence[0]).isdisjoint(ranked[:count].tolist())
        return replace(
            self._draft("template", context, wording.text, wording.answers),
            depths=reached[:1],
            metadata={"question": wording.text, "passages": count, "retrieved": retrieved},
        )


def _wording_of(question: Question, repeat: int) -> Wording:
    return question.wordings[repeat % len(question.wordings)]


class ClosedBook(_OnTheSheet):
    def build(self, index: int, rng: random.Random, budget: Budget) -> Draft:
        wording = self._shelf.questions[index].wordings[0]
        draft = self._draft("closed_book", [], wording.text, wording.answers)
        return replace(draft, metadata={"question": wording.text})


class _InLibrary:
    def __init__(self, shelf: _Shelf) -> None:
        self._has_word = shelf.library.has_word

    def __contains__(self, name: object) -> bool:
        return self._has_word(str(name).casefold())


class PlantedFacts(_AmongPassages):
    """Confusable needles, each as a last paragraph of one of the user's passages."""

    answer_tokens = 64
    scorer = ONLY_VALUE
    measures = (PASSAGES,)
    _answers_are_random = True

    def build(self, index: int, rng: random.Random, budget: Budget) -> Draft:
        library, phrasing = self._shelf.library, Phrasing(False, self.materials.wording)
        facts = draw_facts(_PLANTED, "default", rng, _InLibrary(self._shelf))
        question, depths = phrasing.question(facts[0], rng), [rng.random() for _ in facts]
        order = bulk_random(rng).permutation(len(library))
        hosts = np.resize(order, _PLANTED).tolist()
        given = [
            f"{library.headed(host)}\n\n{phrasing.sentence(fact, rng)}" for host, fact in zip(hosts, facts, strict=True)
        ]
        bare = self._draft("template", [_SEPARATOR.join(given)], question, [facts[0].value])
        others = self._shelf.filling(order[_PLANTED:], budget.room_beside(bare))
        context, reached = self._woven(given, depths, others, rng)
        return replace(
            self._draft("template", context, question, bare.references),
            depths=reached[:1],
            distractors_in=lambda answer: values_in(answer, [fact.value for fact in facts[1:]]),
            metadata={"question": question, "passages": len(given) + len(others)},
        )
