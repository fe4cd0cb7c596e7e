"""Each publisher's score, quirks included. They differ in the prefix's place, and in difflib's argument order."""

from collections.abc import Callable
from difflib import SequenceMatcher
from functools import lru_cache

from ruler.core.records import Reply
from ruler.suites.family import Measure
from ruler.suites.scoring import AnswerKey, Scorer, malformed_if

DEEPMIND_PREFIX = 12  # characters


@lru_cache(maxsize=4096)
def _ratio(first: str, second: str) -> float:
    return SequenceMatcher(None, first, second).ratio()


def lacks_leading_prefix(reply: str, key: AnswerKey) -> bool:
    return not reply.startswith(key.metadata["prefix"])


def _openai(reply: str, key: AnswerKey) -> float:
    prefix = key.metadata["prefix"]
    if lacks_leading_prefix(reply, key):
        return 0.0
    return _ratio(reply.removeprefix(prefix), key.references[0].removeprefix(prefix))


def lacks_prefix(reply: str, key: AnswerKey) -> bool:
    return len(key.metadata["prefix"]) < DEEPMIND_PREFIX or key.metadata["prefix"] not in reply.strip()


def _deepmind(reply: str, key: AnswerKey) -> float:
    if lacks_prefix(reply, key):
        return 0.0
    copied = reply.strip().rpartition(key.metadata["prefix"])[2]
    return _ratio(key.references[0].strip()[DEEPMIND_PREFIX:].strip(), copied.strip())


def measures_for(is_malformed: Callable[[str, AnswerKey], bool]) -> tuple[Measure, ...]:
    def lenient(reply: Reply) -> float:
        """A reply whose prefix is missing or misplaced is scored by its text."""
        if not is_malformed(reply.answer, AnswerKey(reply.references, (), reply.metadata)):
            return 100 * reply.score
        texts = (text.rpartition(reply.metadata["prefix"])[2].strip() for text in (reply.answer, reply.references[0]))
        return 100 * _ratio(*texts)

    return (Measure("lenient", "lenient score", "{:.1f}", lenient),)


OPENAI = Scorer("mrcr_ratio", _openai, _is_slow=True, _mistake=malformed_if(lacks_leading_prefix))
DEEPMIND = Scorer("mrcr_deepmind_ratio", _deepmind, _is_slow=True, _mistake=malformed_if(lacks_prefix))
