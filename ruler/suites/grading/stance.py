"""What an English reply does beside naming things: it may decline, hedge, deny, or say yes or no."""

import re
from collections.abc import Sequence

_SOURCE = "information|data|details?|context|documents?|text|passages?|evidence|excerpts?|filing|statements?|sources?"
_CANNOT = "cannot|can't|can not|could not|couldn't|unable to|not able to|not possible to|impossible to"
_TELL = "determin|answer|provid|find|found|calculat|comput|say|tell|confirm|giv|access|assess|locat|identif|help"
_HOLD = "say|contain|include|provide|mention|specify|state|give|have|list|show|offer"
_LACKING = "no|not enough|insufficient|not sufficient|isn't enough"
_DECLINES = re.compile(
    r"\b(?:i|we) (?:do not|don't|did not|didn't) (?:know|have|see|find)\b"
    rf"|\b(?:{_CANNOT}) (?:be |\w+ly )*(?:{_TELL})"
    rf"|\b(?:{_LACKING}) (?:\w+ )?(?:information|data|mention|details?|context|answer)\b"
    rf"|\b(?:{_SOURCE})\b[^.\n]{{0,60}}\b(?:does|do|did)(?: not|n't) (?:\w+ly )?(?:{_HOLD})"
    rf"|\bnot (?:\w+ly )?(?:known|mentioned|specified|stated|provided|found|given|available in|included in the)\b"
    rf"|\bnot in the (?:{_SOURCE})\b"
    r"|^\W*(?:it is |it's )?(?:unknown|unclear|unanswerable|no idea|not sure|i'm not sure|i am not sure)\W*$"
    r"|\bas an ai\b",
    re.IGNORECASE,
)
_AROUND_NO_ANSWER = f"{_SOURCE}|there|is|it|this|that|the|in|from|on|available|provided|given|answer"
_HEDGES = re.compile(
    r"\b(?:either|depends|yes and no|no and yes|yes or no|maybe|perhaps|possibly|might be|could be|not sure|unclear"
    r"|used to be|used to use|no longer|but now)\b",
    re.IGNORECASE,
)
_LEAD = re.compile(r"(?i)\W*(?:(?:the |final )?answer(?: is)?\W+)?(yes|true|no|false)(?:\s*(?:[.,;:!(\n—]|- |$))")
_DENYING = {"not", "never", "neither", "nor", "t", "cannot", "no", "without", "than", "instead"}  # t is that of isn't
_DENYING |= {"non", "nicht", "kein", "keine", "keinen", "pas", "jamais", "niet", "geen", "não", "nunca", "не"}
_BETWEEN = {"a", "an", "the", "be", "been", "being", "yet", "longer", "in", "at", "on", "of", "by", "actually", "fully"}


def declines(text: str) -> bool:
    return bool(_DECLINES.search(text))


def is_no_answer(text: str) -> bool:
    """Whether it only declines, as "Not stated in the documents" does and "Meals are not provided" does not."""
    rest = re.sub(rf"(?:{_DECLINES.pattern})\w*", " ", text, flags=re.IGNORECASE)
    return rest != text and all(re.fullmatch(_AROUND_NO_ANSWER, word) for word in re.findall(r"\w+", rest.lower()))


def hedges(text: str) -> bool:
    return bool(_HEDGES.search(text))


def yes_or_no(text: str) -> bool | None:
    """As the text's first word gives it. "No refunds are paid" gives neither."""
    hit = _LEAD.match(text)
    return hit[1].lower() in ("yes", "true") if hit else None


def denies_next(before: Sequence[str]) -> bool:
    """Whether these words deny what follows them, as "was not" and "rather than" do."""
    words = list(before[-6:])
    while words and words[-1] in _BETWEEN:
        words.pop()
    if words[-1:] == ["than"]:
        return words[-2:] in (["rather", "than"], ["other", "than"])
    return bool(words) and words[-1] in _DENYING


def has_negation(words: Sequence[str]) -> bool:
    return not (_DENYING - {"than", "without"}).isdisjoint(words)
