"""RULER's single-needle prompt, with its needle at a chosen depth and its length chosen to the token."""

import random
from functools import cached_property, lru_cache
from itertools import cycle, islice

from ruler.core.long_text import LongText
from ruler.core.messages import Prompt
from ruler.suites.materials import Materials
from ruler.text import corpora
from ruler.text.framing import Framing

# Each is one token in any vocabulary.
_COMMON = (
    "the of and to in is that for it as was with be by on not he this are or his from at which but have an had they"
)
_OPENING_WORDS, _FITS = 4, 4
_SENTENCE = 40  # words, within which a needle waits for a sentence to end
_GREETING = "Say hello."


class NeedlePrompts:
    def __init__(self, materials: Materials, framing: Framing) -> None:
        self._wording, self._framing, tokenizer = materials.wording, framing, framing.tokenizer
        self._count_text = materials.count if tokenizer.adds_up else tokenizer.count
        self._words_for = lru_cache(8)(self._fitted)

    def greeting(self) -> Prompt:
        return self._framing.prompt(LongText(_GREETING), "")

    def count(self, prompt: Prompt) -> int:
        return self._framing.count(prompt, self._count_text) + self._framing.reserved_tokens

    def value(self, text: int) -> str:
        return str(random.Random(f"value {text}").randrange(10**6, 10**7))

    def prompt(self, tokens: int, depth: float, text: int, opening: int, padding: int) -> Prompt:
        """With at most `tokens`, and then `padding` more. `text` and `opening` are seeds."""
        first = random.Random(opening).choices(_COMMON.split(), k=_OPENING_WORDS + padding)
        return self._with(first, self._words_for(tokens, text), depth, text)

    @cached_property
    def _essays(self) -> list[str]:
        return corpora.essays().split()

    def _fitted(self, tokens: int, text: int) -> list[str]:
        """All start at the first essay, as RULER's do. So the server's count of one foretells that of the next."""
        first = ["the"] * _OPENING_WORDS
        bare, count, best = self.count(self._with(first, [], 0, text)), tokens // 2, list[str]()
        for _ in range(_FITS):
            words = list(islice(cycle(self._essays), count))
            size = self.count(self._with(first, words, 0, text))
            best = words if size <= tokens - 2 and len(words) > len(best) else best
            count = max(1, int(count * (tokens - bare - 6) / (size - bare)))
        while not best and (words := words[: -1 - len(words) // 50]):
            best = words if self.count(self._with(first, words, 0, text)) <= tokens - 2 else []
        return best

    def _with(self, first: list[str], words: list[str], depth: float, text: int) -> Prompt:
        rng = random.Random(f"key {text}")
        key = f"{rng.choice(corpora.words_of('adjective'))}-{rng.choice(corpora.words_of('noun'))}"
        needle = self._wording["niah.needle"].format(type_needle_v="numbers", key=key, value=self.value(text))
        place = max(0, min(int(depth * len(words)), len(words) - _SENTENCE))
        place = next(
            (at for at in range(place, place + _SENTENCE) if words[at : at + 1] and words[at - 1].endswith(".")), place
        )
        context = " ".join(["Note:", *first, *words[:place], needle, *words[place:]])
        fields = {"type_needle_v": "number", "query": key}
        question = self._wording["niah.template_singular"].format(context=context, **fields)
        return self._framing.prompt(LongText(question), self._wording["niah.answer_prefix_singular"].format(**fields))
