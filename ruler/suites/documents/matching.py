"""Words, as the retriever and the scorer see them, and the score of an answer."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from ruler.suites.scoring import AnswerKey, Scorer

LONGEST_SHORT_ANSWER = 6  # words

_SPACELESS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # each character counts as a word
_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # vowel signs, which \w leaves out
_WORD = re.compile(
    rf"(?:(?<![\w-])-(?=\d))?(?:[^\W_{_SPACELESS}]+|[{_MARKS}]|(?<=\d)[.,](?=\d))+(?:\+\+|#)?|[{_SPACELESS}]"
)
_SIGN = re.compile(r"([$€£¥₹<>≤≥]) ?\d")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_ARTICLES = ("a", "an", "the")
_LINKING = "and are as at be by for from has have in is it its of on or that this to was were with"
_FILLER = {*_ARTICLES, *_LINKING.split()}


def words_of(text: str) -> list[str]:
    """Without case or punctuation. 1,000 is 1000, and 3.5, -5 and A320 are one word each."""
    plain = text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()
    plain = plain.replace("\u2212", "-")
    return _WORD.findall(_THOUSANDS.sub("", plain) if "," in plain else plain)


def is_short(reference: str) -> bool:
    return sum(0.4 if word[0] >= "\u0e00" else 1 for word in words_of(reference)) <= LONGEST_SHORT_ANSWER


def key_words(reference: str) -> list[str]:
    """Without an article at the start."""
    words = words_of(reference)
    return words[1:] if len(words) > 1 and reference.lower().split()[0] in _ARTICLES else words


def holds(text: str, reference: str) -> bool:
    """Whether a short answer stands in the text as whole words, and not with another currency or comparison."""
    wanted, given = set(_SIGN.findall(reference)), set(_SIGN.findall(text))
    return not (wanted and given and wanted.isdisjoint(given)) and bool(
        _pattern(reference).search(" ".join(words_of(text)))
    )


@lru_cache(maxsize=1024)
def _pattern(reference: str) -> re.Pattern[str]:
    """Punctuation may or may not divide letters, as in e-mail and U.S. Two numbers never make one."""
    pattern = ""
    for one, other in pairwise(f"{' '.join(key_words(reference))} "):
        is_in_number = one in "0123456789.,-" and other in "0123456789., "
        pattern += "" if one == " " else re.escape(one) + (" ?" if not is_in_number else r"(?!\d) ?" * (other == " "))
    return re.compile(rf"(?<!\S){pattern.removesuffix(' ?')}(?!\S)")


def content_words(text: str) -> set[str]:
    return set(words_of(text)) - _FILLER


def _overlap(answer: str, reference: str) -> float:
    said, wanted = content_words(answer), content_words(reference)
    return 2 * len(said & wanted) / max(1, len(said) + len(wanted))


def _score(answer: str, key: AnswerKey) -> float:
    return max(holds(answer, each) if is_short(each) else _overlap(answer, each) for each in key.references) * 1.0


def is_rough(references: Sequence[str]) -> bool:
    return not any(map(is_short, references))


WORDS_FOUND = Scorer("words_found", _score)
