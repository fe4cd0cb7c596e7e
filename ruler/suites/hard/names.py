"""Tells a person's full name from other pairs of capitalised words."""

import re
from functools import cache

from ruler.suites.hard.pools import POOL_SETS
from ruler.text import corpora

_PAIR = re.compile(r"\b(?=([A-Z][a-z]+)(?: [A-Z]\.|(?<=[DM][rs])\.)? ([A-Z][a-z]+))")
_HEADING = re.compile(r"^[ \t]*#+ .*", re.MULTILINE)
# Ordinary words that the word lists, of nouns, verbs and adjectives, lack.
_OTHER_WORDS = """
a about according additional after again also although an and another any are as at based because before below both but
by can could deadline did do does due each either explanation final for from further given has have here how however if
in instead is it its key may maybe might more my neither next no nor not of on only or other our overall perhaps please
project projects
reasoning regarding related relevant should similar since so some sorry than that the their then there therefore these
this those though thus to unknown unless was we were what when where whether which while who why with would yet you your
"""
_ENDING = re.compile(r"(?:e?s|e?d|ing|ly)$")
# These are names first, although the word lists have them or their stems.
_COMMON_NAMES = "bill bob carol dr frank grace jack jane john mark max mike mr mrs ms pat rose sally sue tom will"


def offers_a_name(text: str) -> bool:
    """Two capitalised words are a name, unless they are a heading or start a sentence, or one names a project."""
    plain = _HEADING.sub("", text)
    return any(_is_name(pair[1], pair[2], _may_be_heading(pair, plain)) for pair in _PAIR.finditer(plain))


def _may_be_heading(pair: re.Match[str], text: str) -> bool:
    line_so_far = text[max(0, pair.start() - 60) : pair.start()].rpartition("\n")[2]
    is_label = re.match(r"[\w ]{0,40}\**:", text[pair.end(2) : pair.end(2) + 50])
    return bool(is_label or re.fullmatch(r"[\W\d_]*([A-Z][a-z]+ )*", line_so_far))


def _is_name(first: str, second: str, may_be_heading: bool) -> bool:
    if any(re.fullmatch(pools["lead"].pattern, f"{first} {second}") for pools in POOL_SETS.values()):
        return True
    if any(re.fullmatch(pools["project"].pattern, word) for pools in POOL_SETS.values() for word in (first, second)):
        return False
    word = first.lower()
    if word in _COMMON_NAMES.split():
        return True
    if not {word, second.lower()}.isdisjoint(_OTHER_WORDS.split()):
        return False
    stem = _ENDING.sub("", word)
    is_ordinary = word in _ordinary() or (len(stem) > 3 and not _ordinary().isdisjoint((stem, f"{stem}e")))
    return not (is_ordinary and may_be_heading)


@cache
def _ordinary() -> frozenset[str]:
    return frozenset(corpora.listed_words())
