"""Which passages give an answer: those that hold it in any spelling, and those that repeat its evidence."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from ruler.suites.documents.library import Library
from ruler.suites.grading.rules import value_of
from ruler.suites.grading.stance import yes_or_no
from ruler.suites.grading.values import Date, Match, Quantity, Value, match, plain, scale_asked, values_in
from ruler.text.words import content_words, holds, is_short, key_words, words_of

Mask = NDArray[np.bool_]  # one for each passage

_MOST_CHECKED = 3000  # passages. If more may hold an answer, all are taken to
_BEST_FEW = 50
_RUN = 8  # words
_REPEATED = 0.25  # of the runs of words in a passage, or in the evidence
_SHARED_FIGURES = 3
_MOST_OF_AN_ANSWER = 0.6
_ASKING = {"can", "could", "do", "does", "did", "i", "may", "must", "my", "our", "should", "we", "will", "you"}
_SCALES = (1, 1e3, 1e6, 1e9)  # that a table may be in
_FIRST = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_NUMBER_WORDS = f"{_FIRST} seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety".split()


def runs_of(words: Sequence[str], size: int) -> set[tuple[str, ...]]:
    return {tuple(words[start : start + size]) for start in range(len(words) - size + 1)}


def figures_in(text: str) -> set[str]:
    """The numbers that are too exact to recur by chance."""
    exact = (
        word for word in words_of(text) if re.fullmatch(r"[\d.]+", word) and len(word.replace(".", "").strip("0")) > 3
    )
    return {word for word in exact if not re.fullmatch(r"(19|20)\d\d", word)}


def can_be_found(answer: str) -> bool:
    """Whether a passage that gives it has its words. One that says "no" somewhere proves nothing."""
    return is_short(answer) and not (yes_or_no(answer) is not None and len(words_of(answer)) == 1)


class Holders:
    def __init__(self, library: Library) -> None:
        self._library = library

    def of(self, question: str, answers: Iterable[str]) -> Mask:
        """The passages that hold one of the short answers, or whose file's name does."""
        found = np.zeros(len(self._library), bool)
        for answer in filter(can_be_found, answers):
            found |= self._holding(plain(answer), answer, scale_asked(question))
        return found

    def _holding(self, answer: str, as_written: str, scale: float) -> Mask:
        library, value = self._library, value_of(answer)
        spellings = [[[word] for word in key_words(as_written)], [_spellings(word) for word in key_words(answer)]]
        spellings += [[self._words_for(value, scale)]] if value else []
        found = np.logical_or.reduce(
            [np.logical_and.reduce([library.having(each) for each in words]) for words in spellings]
        )
        if found.sum() > _MOST_CHECKED:
            return np.asarray(found)
        for number in np.flatnonzero(found).tolist():
            text = library.headed(number)
            found[number] = (
                holds(text, as_written) or holds(plain(text), answer) or bool(value and _gives(text, value, scale))
            )
        return np.asarray(found)

    def _words_for(self, value: Value, scale: float) -> list[str]:
        """Words, of which a passage with this value has one."""
        if isinstance(value, Date):
            return [str(year or day) for year, _, day in value.readings]
        words, numbers = self._numbers
        own_scale = scale if value.scale == 1 else value.scale
        amount, step = abs(value.number) * own_scale, (1 if value.number.is_integer() else value.step) * own_scale
        is_near = np.logical_or.reduce([abs(numbers * each - amount) <= step / 2 for each in _SCALES])
        return [*words[is_near], *_spellings(f"{abs(value.number):g}")]

    @cached_property
    def _numbers(self) -> tuple[NDArray[np.str_], NDArray[np.float64]]:
        """The library's words that start with a number, and those numbers."""
        hits = [
            hit
            for word in self._library.words
            if (hit := re.fullmatch(r"-?([0-9]{1,15}(?:\.[0-9]{1,9})?)[a-z]{0,7}", word))
        ]
        return np.array([hit[0] for hit in hits], np.str_), np.array([float(hit[1]) for hit in hits])

    def restating(self, question: str, answers: Iterable[str]) -> Mask:
        """The passages on a question's subject that have a short answer's numbers or words, however they put them."""
        library = self._library
        found = np.zeros(len(library), bool)
        for answer in filter(is_short, answers):
            scores = library.scores(content_words(f"{question} {answer}"))
            numbers, stems = _numbers_in(answer), _stems(answer)
            for number in np.argsort(-scores, kind="stable")[:_BEST_FEW].tolist():
                if not scores[number]:
                    break
                text = library.text(number)
                if numbers:
                    found[number] |= all(_is_among(each, _numbers_in(text)) for each in numbers)
                elif can_be_found(answer):
                    found[number] |= bool(stems) and stems <= _stems(text)
        return found

    def on_the_subject(self, question: str) -> Mask:
        """The passages with most of a question's telling words. A yes or no has no words of its own to look for."""
        library = self._library
        weights = library.weights(word for word in content_words(question) - _ASKING if library.has_word(word))
        said = sum(weight * library.having([word]) for word, weight in weights.items())
        return np.zeros(len(library), bool) | (said > _MOST_OF_AN_ANSWER * sum(weights.values()))

    def repeating(self, evidence: Iterable[int], long_answers: Iterable[str]) -> Mask:
        """The passages with much of the evidence's wording, several of its figures, or most of a long answer."""
        library = self._library
        found = np.zeros(len(library), bool)
        for number in evidence:
            words = words_of(library.text(number))
            runs, figures = runs_of(words, min(_RUN, len(words))), figures_in(library.text(number))
            for other in np.argsort(-library.scores(set(words)), kind="stable")[:_BEST_FEW].tolist():
                theirs = runs_of(words_of(library.text(other)), min(_RUN, len(words)))
                found[other] |= len(runs & theirs) > _REPEATED * min(len(runs), len(theirs))
            found |= sum(library.having([figure]).astype(np.int32) for figure in figures) >= _SHARED_FIGURES
        for answer in long_answers:
            weights = library.weights(content_words(answer))
            said = sum(weight * library.having([word]) for word, weight in weights.items())
            found |= said > _MOST_OF_AN_ANSWER * sum(weights.values())
            found |= library.having(figures_in(answer))
        return found


@lru_cache(maxsize=4096)
def _numbers_in(text: str) -> frozenset[float]:
    """Without their units. The digits of a code, which a letter comes before, are no number."""
    written = re.findall(r"(?<![\w.,])\d[\d,]{0,20}(?:\.\d{1,9})?", plain(re.sub(r"(?<=[a-z])-(?=[a-z])", " ", text)))
    return frozenset(float(each.replace(",", "")) for each in written)


def _is_among(number: float, others: Collection[float]) -> bool:
    """Also as 45p is to £0.45, as £2,000 is to £2k, and as 4pm is to 16:00."""
    forms = [number, number / 100] if number >= 10 else [number]
    forms += [number / 1000] if number >= 1000 else []
    forms += [number + 12] if number < 12 and 0 in others else []
    return any(form in others for form in forms)


def _stems(text: str) -> set[str]:
    return {word.removesuffix("s") for word in content_words(text)}


def _spellings(word: str) -> list[str]:
    """The word; and for a number under 100, the first word of its name."""
    if not re.fullmatch(r"[0-9]{1,2}", word):
        return [word]
    return [word, _NUMBER_WORDS[int(word) if int(word) < 20 else 18 + int(word) // 10]]


def _gives(text: str, wanted: Value, scale: float) -> bool:
    values = values_in(plain(text))
    if any(match(wanted, value, scale) is Match.YES for value in values):
        return True
    if not isinstance(wanted, Quantity) or wanted.is_year:
        return False
    # A table leaves out the unit, the scale and often the sign, which only a figure of several digits can do without.
    amount = abs(wanted.number) * (scale if wanted.scale == 1 else wanted.scale)
    digits = len(f"{abs(wanted.number):f}".replace(".", "").strip("0"))
    scales = _SCALES if amount > abs(wanted.number) else (1,)
    numbers = [abs(value.number) * each for value in values if isinstance(value, Quantity) for each in scales]
    is_exact_enough = digits > (1 if len(scales) > 1 else 2)
    leeway = 0.5 * 10.0**-digits * amount
    if digits > 3:  # 5,466 million is a table's 5,466,312 thousand, but 1.2 billion is not its 1,234 million
        leeway = 0.5 * 10.0 ** (math.floor(math.log10(amount)) + 1 - digits)
    return is_exact_enough and any(abs(number - amount) <= leeway for number in numbers)
