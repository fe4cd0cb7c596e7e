"""Words, as the retriever and the grading rules see them."""

import re
import unicodedata
from functools import lru_cache
from itertools import pairwise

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
FILLER = {*_ARTICLES, *_LINKING.split()}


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


def content_words(text: str) -> set[str]:
    return set(words_of(text)) - FILLER


def places_of(reference: str, text: str) -> list[tuple[list[str], list[str]]]:
    """The words before and after each place where a reference stands as whole words."""
    wanted, given = set(_SIGN.findall(reference)), set(_SIGN.findall(text))
    if not key_words(reference) or (wanted and given and wanted.isdisjoint(given)):  # another currency or comparison
        return []
    joined = " ".join(words_of(text))
    return [
        (joined[: hit.start()].split(), joined[hit.end() :].split()) for hit in _pattern(reference).finditer(joined)
    ]


def holds(text: str, reference: str) -> bool:
    return bool(places_of(reference, text))


@lru_cache(maxsize=1024)
def _pattern(reference: str) -> re.Pattern[str]:
    """Punctuation may or may not divide letters, as in e-mail and U.S. Two numbers never make one."""
    pattern = ""
    for one, other in pairwise(f"{' '.join(key_words(reference))} "):
        is_in_number = one in "0123456789.,-" and other in "0123456789., "
        if one != " ":
            gap = r"(?!\d) ?" if other == " " else ""
            pattern += re.escape(one) + (gap if is_in_number else " ?")
    return re.compile(rf"(?<!\S){pattern.removesuffix(' ?')}(?!\S)")
