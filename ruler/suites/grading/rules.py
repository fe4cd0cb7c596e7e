"""The rules. They are sure only where people would agree, as a wrong grade costs more than a call to the judge."""

import re
import unicodedata
from collections.abc import Sequence

from ruler.suites.grading.stance import declines, denies_next, has_negation, hedges, is_no_answer, yes_or_no
from ruler.suites.grading.values import Date, Match, Value, match, plain, scale_asked, values_in
from ruler.suites.scoring import Ruling
from ruler.text.words import FILLER, content_words, holds, key_words, places_of, words_of

_LONGEST = 20_000  # characters. No rule is sure of a longer reply
_BRIEF = 60  # words
_AROUND_A_VALUE = {"about", "approximately", "around", "roughly", "in", "on", "within", "after", "of", "the", "ad"}
_OTHER_RANKS = {"vice", "deputy", "assistant", "former", "ex", "plus", "max", "mini", "lite"}
_CLAUSE_END = re.compile(r"[.!?;:,](?:\s|$)|\n")
_BEYOND = re.compile(r"(?i)\b(?:(?:more|less|fewer|longer|shorter) than|over|under|above|below) $")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z])|\n")


def grade(question: str, references: str | Sequence[str], reply: str) -> int | None:
    """1 if the reply is right by any of the references, 0 if it is wrong, and None if the rules cannot tell."""
    ruled = ruling(question, [references] if isinstance(references, str) else references, reply)
    return ruled.score if ruled.is_sure else None


def ruling(question: str, references: Sequence[str], reply: str) -> Ruling:
    if not words_of(reply[:_LONGEST]):
        return _wrong("it gives no answer")
    asked, said = plain(question), plain(reply[:_LONGEST])
    rulings = [_against(asked, plain(str(each)), said) for each in references if words_of(str(each))]
    best = max(rulings, key=_strength, default=_wrong("there is no reference"))
    return best._replace(is_sure=False) if len(reply) > _LONGEST else best


def _strength(each: Ruling) -> tuple[int, bool]:
    """One right reference is enough, and a reply is surely wrong only if it is so by all of them."""
    return each.score, each.is_sure == bool(each.score)


def _right(reason: str) -> Ruling:
    return Ruling(1, True, reason)


def _wrong(reason: str) -> Ruling:
    return Ruling(0, True, reason)


def _unsure(guess: bool, reason: str) -> Ruling:
    return Ruling(int(guess), False, reason)


def _against(question: str, reference: str, reply: str) -> Ruling:
    if reference.casefold().strip(" .\n") == reply.casefold().strip(" .\n"):
        return _right("it is the reference")
    if is_no_answer(reference):
        if _only_declines(reply):
            return _right("it says that there is no answer, as the reference does")
        return _unsure(declines(reply), "the reference says that there is no answer")
    if declines(reference):
        return _unsure(holds(reply, reference), "the reference may say that there is no answer")
    if yes_or_no(reference) is not None and len(words_of(reference)) == 1:
        return _on_yes_or_no(bool(yes_or_no(reference)), reply)
    is_version = re.fullmatch(r"\d+\.\d+", reference) and re.search(r"(?i)\b(?:version|release)\b", question)
    if is_version and reference not in re.findall(r"\d+(?:\.\d+)+", reply):
        return _unsure(False, "it does not have the reference's version")
    if value := value_of(reference):
        return _on_a_value(question, value, reply)
    return _on_words(question, reference, reply)


def value_of(reference: str) -> Value | None:
    """The number, amount or date that a reference is, if it is no more than that. A code such as 02134 is not one."""
    values = values_in(reference)
    if len(values) != 1 or (
        re.search(r"(?<![\d.,/-])0\d+(?![\d.,/-])|\d{10}", reference) and not isinstance(values[0], Date)
    ):
        return None
    rest = reference[: values[0].start] + " " + reference[values[0].end :]
    return values[0] if _AROUND_A_VALUE.issuperset(words_of(rest)) else None


def _only_declines(reply: str) -> bool:
    """A reply that declines may go on to answer all the same."""
    return (
        declines(reply)
        and len(words_of(reply)) <= _BRIEF
        and not re.search(r"(?i)\b(?:however|but|though)\b(?! (?:i|the|you|as|without)\b)", reply)
    )


def _on_yes_or_no(wanted: bool, reply: str) -> Ruling:
    said = yes_or_no(reply)
    if hedges(reply):
        return _unsure(False, "it hedges")
    if said is None:
        return (
            _wrong("it declines to answer") if _only_declines(reply) else _unsure(False, "it says neither yes nor no")
        )
    if declines(reply):
        return _unsure(False, "it says both that it knows and that it does not")
    word = "yes" if said else "no"
    return _right(f"it says {word}") if said == wanted else _wrong(f"it says {word}")


def _on_a_value(question: str, wanted: Value, reply: str) -> Ruling:
    scale, in_question = scale_asked(question), values_in(question)
    values = values_in(reply)
    matches = {value: match(wanted, value, scale) for value in values}
    hits = [value for value in values if matches[value] is Match.YES]
    if not hits:
        if Match.NEARLY in matches.values():
            return _unsure(False, "its figure is near the reference's, or in another unit")
        if declines(reply):
            return _wrong("it declines to answer")
        if any(_is_alike(wanted, value) for value in values):
            return _wrong("it gives another figure")
        return _unsure(False, "it gives no such figure in digits or in English")
    stated = [hit for hit in hits if not denies_next(words_of(_clause_before(reply, hit)))]
    if not stated:
        return _wrong("it denies the reference's figure")
    rivals = [
        value
        for value in values
        if matches[value] is Match.NO and _is_alike(wanted, value)
        if not any(match(given, value) is Match.YES for given in in_question)
        if not denies_next(words_of(_clause_before(reply, value)))
    ]
    if any(re.fullmatch(r"(?i),? ?or ", _between(reply, hit, rival)) for hit in stated for rival in rivals):
        return _wrong("it offers several figures")
    is_last = not rivals or stated[-1].start > rivals[-1].start
    if declines(reply) or hedges(reply):
        return _unsure(not rivals, "it hedges")
    if all(_BEYOND.search(_clause_before(reply, hit)) for hit in stated):
        return _unsure(False, "it gives the reference's figure only as a bound")
    if any(match(wanted, given) is Match.YES for given in in_question) and len(values) > len(stated):
        return _unsure(is_last, "the figure stands in the question too")
    if not rivals or (is_last and _concludes(reply, stated[-1], rivals[-1])):
        return _right("it gives the reference's figure")
    return _unsure(stated[0].start < rivals[0].start, "it gives the reference's figure among others")


def _is_alike(wanted: Value, other: Value) -> bool:
    """Whether it could be taken for the answer."""
    is_time = [isinstance(each, Date) or each.is_year for each in (wanted, other)]
    return is_time[0] == is_time[1]


def _concludes(reply: str, value: Value, rival: Value) -> bool:
    """Whether a figure is the result of the working before it."""
    return bool(re.search(r"(?i)[=≈]|\b(?:therefore|thus|so|hence|answer)\b", reply[rival.end : value.start]))


def _clause_before(text: str, value: Value) -> str:
    return _CLAUSE_END.split(text[max(0, value.start - 80) : value.start])[-1]


def _between(text: str, one: Value, other: Value) -> str:
    return text[min(one.end, other.end) : max(one.start, other.start)]


def _on_words(question: str, reference: str, reply: str) -> Ruling:
    reference, reply = _unaccented(reference), _unaccented(reply)
    sentences = [each for each in _SENTENCE_END.split(reply) if holds(each, reference)] or [reply]
    places = [place for each in sentences for place in places_of(reference, _marked_clauses(each, reference))]
    if not places:
        return _without_the_words(reference, reply)
    if all(denies_next(before) for before, _ in places):
        return (
            _wrong("it denies the reference")
            if len(words_of(reply)) <= 12
            else _unsure(False, "it may deny the reference")
        )
    if declines(reply) or any(map(hedges, sentences)):
        return _unsure(False, "it hedges")
    if all("or" in (*before[-1:], *after[:1]) for before, after in places):
        return _unsure(False, "it may offer several answers")
    items = reply.split(",")
    if len(items) > 2 and all(len(words_of(item)) <= 3 for item in items) and "," not in reference:
        return _unsure(holds(items[0], reference), "it may offer several answers")
    main_clause, *aside = re.split(r", (?:who|which|whose)\b", reply, maxsplit=1)
    if aside and len(words_of(main_clause)) <= 3 and not holds(main_clause, reference):
        return _unsure(False, "it names the reference only in an aside")
    if longer := _longer_name(question, reference, reply):
        return _unsure(not _OTHER_RANKS & set(words_of(longer)), "it has the reference inside a longer name or list")
    if holds(question, reference):
        is_alone = not (content_words(reply) - content_words(reference)) & content_words(question)
        return (
            _right("it names the reference") if is_alone else _unsure(True, "the reference stands in the question too")
        )
    if all(has_negation([*before, *after]) for before, after in places):
        return _unsure(True, "it names the reference, and denies something")
    return _right("it names the reference")


def _longer_name(question: str, reference: str, reply: str) -> str | None:
    """What the reply joins to the reference wherever it has it, as in Vice President, Pro Plus and it-hr@acme.com."""
    known, listed = {*FILLER, *words_of(question)} - {"it"}, ",?" if " and " in reference else ""
    joined = []
    for hit in re.finditer(re.escape(reference), reply, re.IGNORECASE):
        before = re.search(rf"(?:\b[A-Z]\w*{listed} |\w+-)$", reply[max(0, hit.start() - 40) : hit.start()])
        after = re.match(r" [A-Z]\w*", reply[hit.end() : hit.end() + 40])
        beside = [each[0] for each in (before, after) if each and not known.issuperset(words_of(each[0]))]
        if not beside:
            return None
        joined += beside
    return " ".join(joined) or None


def _marked_clauses(sentence: str, reference: str) -> str:
    """The "no" of "No, Paris" denies nothing that follows."""
    return sentence if yes_or_no(reference) is not None else re.sub(r"(?i)^\W*no[,.;:!]", "", sentence)


def _without_the_words(reference: str, reply: str) -> Ruling:
    wanted, said = yes_or_no(reference), yes_or_no(reply)
    if None not in (wanted, said) and not hedges(reply):
        if wanted != said:
            return _wrong(f"it says {'yes' if said else 'no'}")
        return _unsure(True, "it agrees with the reference's yes or no")
    if _only_declines(reply) and said is None:
        return _wrong("it declines to answer")
    words, codes = key_words(reference), list(filter(_is_code, words_of(reply)))
    if (
        len(words) == 1
        and _is_code(words[0])
        and codes
        and not any(each in words[0] or words[0] in each for each in codes)
    ):
        return _wrong("it gives another code")
    # Korean writes a particle onto its noun.
    has_ending = "\uac00" <= reference[-1:] <= "\ud7a3" and reference in reply
    return _unsure(has_ending, "it does not have the reference's words")


def _is_code(word: str) -> bool:
    return len(word) >= 5 and sum(map(str.isdigit, word)) >= 4 and not re.fullmatch(r"[\d.,]+(?:s|st|nd|rd|th)", word)


def _unaccented(text: str) -> str:
    """Only Latin letters lose their accents, as the marks of other scripts tell words apart."""
    return unicodedata.normalize(
        "NFC", re.sub(r"(?<=[A-Za-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFD", text))
    )
