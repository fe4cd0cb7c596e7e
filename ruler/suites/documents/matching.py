"""Words, as the retriever and the scorer see them, and the score of an answer."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from ruler.suites.scoring import AnswerKey, Scorer

LONGEST_SHORT_ANSWER = 6  # words

_SPACELESS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # each character counts as a word
_WORD = re.compile(rf"\d+(?:[.,]\d+)*|[^\W\d_{_SPACELESS}]+(?:\+\+|#)?|[{_SPACELESS}]")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_ARTICLES = ("a", "an", "the")
_LINKING = "and are as at be by for from has have in is it its of on or that this to was were with"
_FILLER = {*_ARTICLES, *_LINKING.split()}


def words_of(text: str) -> list[str]:
    """Without case or punctuation. 1,000 is 1000, and 3.5 is one word."""
    plain = text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()
    return _WORD.findall(_THOUSANDS.sub("", plain) if "," in plain else plain)


def is_short(reference: str) -> bool:
    return sum(0.4 if word[0] >= "\u0e00" else 1 for word in words_of(reference)) <= LONGEST_SHORT_ANSWER


def key_words(reference: str) -> list[str]:
    """Without an article at the start."""
    words = words_of(reference)
    return words[1:] if len(words) > 1 and words[0] in _ARTICLES else words


def holds(text: str, reference: str) -> bool:
    """Whether a short answer stands in the text as whole words."""
    return bool(_pattern(reference).search(" ".join(words_of(text))))


@lru_cache(maxsize=1024)
def _pattern(reference: str) -> re.Pattern[str]:
    """Punctuation may or may not divide letters, as in e-mail and U.S. Two numbers never make one."""
    words = key_words(reference)
    parts = [re.escape(word) if word[0].isdigit() else " ?".join(map(re.escape, word)) for word in words]
    gaps = [" " if one[0].isdigit() and other[0].isdigit() else " ?" for one, other in pairwise(words)]
    return re.compile(rf"(?<!\S){''.join(part + gap for part, gap in zip(parts, [*gaps, ''], strict=False))}(?!\S)")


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
