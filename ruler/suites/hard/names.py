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
reasoning regarding related relevant should similar since so some sorry than that the their then there therefore these
this those though thus to unknown unless was we were what when where whether which while who why with would yet you your
"""
_ENDING = re.compile(r"(?:e?s|e?d|ing|ly)$")
# These are names first, although the word lists have them or their stems.
_COMMON_NAMES = "bill bob carol dr frank grace jack jane john mark max mike mr mrs ms pat rose sally sue tom"


def offers_a_name(text: str) -> bool:
    """Two capitalised words are a name, unless the first is an ordinary word, or one of them is a project's name."""
    return any(_is_name(first, second) for first, second in _PAIR.findall(_HEADING.sub("", text)))


def _is_name(first: str, second: str) -> bool:
    if any(re.fullmatch(pools["lead"].pattern, f"{first} {second}") for pools in POOL_SETS.values()):
        return True
    if any(re.fullmatch(pools["project"].pattern, word) for pools in POOL_SETS.values() for word in (first, second)):
        return False
    word = first.lower()
    if word in _COMMON_NAMES.split():
        return True
    stem = _ENDING.sub("", word)
    is_ordinary = word in _ordinary() or (len(stem) > 3 and not _ordinary().isdisjoint((stem, f"{stem}e")))
    return not is_ordinary and second.lower() not in _OTHER_WORDS.split()


@cache
def _ordinary() -> frozenset[str]:
    return frozenset([*corpora.listed_words(), *_OTHER_WORDS.split()])
