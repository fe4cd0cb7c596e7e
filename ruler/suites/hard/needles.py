"""Confusable needles: facts that look alike, in text on the same subject, with a strict score."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ruler.suites.family import Budget, Draft, Family, check_range, fill
from ruler.suites.hard.office_notes import OfficeNotes
from ruler.suites.hard.phrasing import Phrasing
from ruler.suites.hard.pools import MAX_NEEDLES, draw_facts, projects_in
from ruler.suites.hard.scorer import ONLY_VALUE
from ruler.suites.hard.spellings import UNKNOWN, values_in
from ruler.suites.haystacks import Haystack, LinePool
from ruler.suites.materials import Materials
from ruler.text.counting import Text

_POOL_SET = "default"


@dataclass(frozen=True)
class HardNeedleArgs:
    num_needles: int = 4
    tokens_per_needle: int = 0  # one more needle for each so many tokens of the length; 0 for none
    paraphrase: bool = False
    absent: bool = False  # whether every second question has no answer

    def __post_init__(self) -> None:
        check_range(self, 1, MAX_NEEDLES, "num_needles")
        if self.tokens_per_needle:
            check_range(self, 100, 1_000_000, "tokens_per_needle")


class HardNeedle(Family):
    Args = HardNeedleArgs
    args: HardNeedleArgs
    answer_tokens = 64
    _answers_are_random = True
    scorer = ONLY_VALUE

    def __init__(self, args: HardNeedleArgs, length: int, materials: Materials) -> None:
        super().__init__(args, length, materials)
        wanted = args.num_needles + (length // args.tokens_per_needle if args.tokens_per_needle else 0)
        self._count = min(wanted, MAX_NEEDLES)
        if wanted > MAX_NEEDLES:
            materials.remark(length, f"confusable needles stop growing at {MAX_NEEDLES:,} a sample.")
        self._phrasing = Phrasing(args.paraphrase, materials.wording)
        if args.paraphrase and not self._phrasing.varies:
            materials.remark(length, "--wording has one form of each fact and question, so none is paraphrased.")

        self._haystack: Haystack
        self._names_in_use: set[str] = set()
        if own_text := materials.own_text:
            self.shares_start = True
            self._haystack = materials.running_text(length)
            # What the user's text says about a project of the same name would contradict its needle.
            self._names_in_use = materials.shared(
                "project names", lambda: {name for text in own_text.blocks() for name in projects_in(text, _POOL_SET)}
            )
        else:
            self._haystack = materials.shared(("office notes", length), self._office_notes)

    @classmethod
    def _hides_in_running_text(cls, args: Mapping[str, Any]) -> bool:
        return True

    def _office_notes(self) -> LinePool:
        rng = random.Random(f"{self.materials.seed}/office notes")
        seen: set[str] = set()

        def draw(count: int) -> list[str]:
            lines: list[str] = []
            while len(lines) < count:
                new = [
                    line for line in dict.fromkeys(OfficeNotes().sample(count - len(lines), rng)) if line not in seen
                ]
                seen.update(new)
                lines += new
            return lines

        return LinePool(draw, " ", self.materials.counter, self.length)

    def build(self, index: int, rng: random.Random, budget: Budget) -> Draft:
        # The missing fact is one more, so that the count of needles does not give a missing answer away.
        missing = self.args.absent and index % 2 == 1
        facts = draw_facts(self._count + missing, _POOL_SET, rng, self._names_in_use)
        place = rng.randrange(len(facts))
        asked = facts.pop(place) if missing else facts[place]
        question = self._phrasing.question(asked, rng)
        needles = [self._phrasing.sentence(fact, rng) for fact in facts]
        twins = [fact.value for fact in facts if fact is not asked]

        def draft(context: Text) -> Draft:
            template = self._phrasing.template_absent if self.args.absent else self._phrasing.template
            prefix = self._phrasing.answer_prefix.format(query=question)
            references = [UNKNOWN if missing else asked.value]
            return Draft(fill(template, context, query=question), prefix, references, query=question)

        woven = self._haystack.weave(needles, budget.room_beside(draft(self._haystack.bare(needles))), rng)
        return replace(
            draft(woven.text),
            depths=[] if missing else [woven.depths[place]],
            distractors_in=lambda answer: values_in(answer, twins),
            shared_start=woven.depths[0] if self.shares_start else 0.0,
        )
