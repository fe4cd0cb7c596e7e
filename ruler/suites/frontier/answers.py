"""Finds what a reply commits to, through Markdown and explanations."""

import re
from collections.abc import Callable, Collection

from ruler.core.records import Reply
from ruler.suites.scoring import AnswerKey, Scorer, malformed_if

Reader = Callable[[str, AnswerKey], Collection[str]]  # the candidates that a text names

_WORD = r"answer[*_`\"']{0,3}"
_LINE_START = r"(?:^|(?<=[.!] ))[^\w\n]{0,9}_{0,3}(?:(?:my|the|final|corrected) ){0,2}"
# Ways to announce the answer, the plainest first. The last place counts, as a model may correct itself.
_LABELS = [
    re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    for pattern in (
        rf"{_LINE_START}{_WORD} ?[:：]|^[#*_ ]{{0,9}}(?:final )?answer[*_ ]{{0,9}}$|<answer>",
        rf"\b{_WORD}(?: ?[:：}}]| is\b:?)",
        r"\\boxed\{",
    )
]
_CORRECTION = re.compile(r"\b(?:the|my) (?:\w+ )?answer is\b:?|\\boxed\{", re.IGNORECASE)
_DECORATION = re.compile(r"```\w*|\\(?:text\w*|math\w+|boxed)|[*_`${}]|\\[()\[\]]|</answer>[\s\S]*")
_LIST_ITEM = re.compile(r"\s*(?:[-+•]|\d+[.)]) ")
_ASIDE = re.compile(r"\([^()]*\)")
_EXPLANATION = re.compile(
    r"\s[-—–]\s|[—–]|[.!]\s|\s(?:because|since|as|who|which|(?<=[,;] )not|out of|with|where|after)\b"
)
_DENIAL = re.compile(r"^\W*no\b|\b(?:no one|nobody|none|not|never|cannot|unknown|unclear)\b|n['’]t\b", re.IGNORECASE)
_OTHERWISE = r"or|otherwise|else|alternatively|if not|failing that"
_DOUBTING = (
    r"possibly|perhaps|maybe|probably|(?:could|might|may)(?: also| well| instead)? be|alternative|backup|runner.up|"
    r"second (?:guess|choice|most likely)|less likely|unless|give or take|can(?:not|.t) rule out|"
    r"if (?:that|this|it)(?: is|.s) (?:wrong|not right)"
)
# The ways to offer a second choice after the answer. The group holds that choice.
_SECOND_CHOICES = [
    re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    for pattern in (
        rf"(?:^|[(\[,;:.—–-])[ *_]*(?:{_OTHERWISE})\b([^.\n]{{0,120}})",
        rf"\b(?:{_DOUBTING})\b([^.\n]{{0,120}})",
        r"([^.,;(\n]{0,40})\bis (?:also|equally) (?:possible|plausible|likely)",
        r"\(([^()\n]{1,30}?)(?:\?| if\b)",
        r"(?:±|\+/-)(.*)",
    )
]
_REJECTION = re.compile(r"(?i)\b(?:ruled out|wrong|incorrect|never|tempt\w+|thinking of|decoy|impossible)\b")
_NO_CHOICE = re.compile(r"(?i)\((?:not|neither)\b[^()]*\)|\d+ ?%|\b(?:one of|\w+ one)\b")
_SECOND_LABEL = re.compile(
    rf"(?is)\banswer\W*:(.{{1,300}}?)\W(?:{_OTHERWISE}|alternative|second)\W+(?:the |my )?(?:final )?answer\b"
)
_LONGEST_BARE_ANSWER, _FEW_WORDS = 30, 3
_READ = 20_000  # characters at a reply's end


def announced(reply: str) -> str | None:
    """All that follows the label."""
    reply = reply[-_READ:]
    for label in _LABELS:
        for match in reversed(list(label.finditer(reply))):
            if re.search(r"[^\W_]", rest := reply[match.end() :]):
                return re.sub(r"^\\text\w*", "", rest)
    return None


def final_answer(reply: str) -> str | None:
    """A short reply needs no label."""
    rest = announced(reply)
    if rest is None:
        return _DECORATION.sub("", reply) if len(reply.split()) <= _LONGEST_BARE_ANSWER else None
    return _first_line(rest)


def _first_line(text: str) -> str:
    """With any list that goes on from it."""
    first, *later = _DECORATION.sub("", re.sub(r"\n\s*\* ", "\n- ", text)).split("\n")
    starts_below, lines = not re.search(r"\w", first) or first.rstrip().endswith(":"), [first]
    for line in filter(str.strip, later):
        is_open = not re.search(r"\w", "".join(lines)) or lines[-1].rstrip().endswith((",", "[", ":"))
        item = _LIST_ITEM.match(line)
        if not (is_open or (starts_below and item) or len(line.split()) == 1):
            break
        lines.append(line[item.end() :] if item else line)
    return ", ".join(lines)


def _claim(line: str) -> str:
    return _EXPLANATION.split(_ASIDE.sub("", line).strip(), maxsplit=1)[0]


def _denial(line: str) -> str | None:
    """The answer's first clause, if it says what the answer is not."""
    clause = re.split("[,;]", _claim(line), maxsplit=1)[0]
    return clause if _DENIAL.search(clause) else None


def offered(reply: str, key: AnswerKey, read: Reader) -> set[str]:
    """The candidates in the final answer, without those that only its explanation names."""
    rest = announced(reply) or ""
    for match in reversed(list(_CORRECTION.finditer(rest))[-_FEW_WORDS:]):
        claim = _claim(_first_line(rest[match.end() :]))
        if (found := set(read(claim, key))) and len(claim.split()) <= len(found) + _FEW_WORDS and not _denial(claim):
            return found
    line = final_answer(reply) or ""
    if denial := _denial(line):
        return set(read(denial.partition(" but ")[2], key))
    return set(read(_claim(line), key) or read(_ASIDE.sub("", line), key) or read(line, key))


def committed(reply: str, key: AnswerKey, read: Reader) -> set[str]:
    """The candidates that it offers, or none if it hedges."""
    chosen = offered(reply, key, read)
    return set() if _is_hedged(reply, chosen, key, read) else chosen


def _is_hedged(reply: str, chosen: set[str], key: AnswerKey, read: Reader) -> bool:
    """Whether it offers a second choice beside its answer, in an aside or in a further sentence."""
    rest = _NO_CHOICE.sub("", announced(reply) or final_answer(reply) or "")
    others = [text for pattern in _SECOND_CHOICES for text in pattern.findall(rest) if not _REJECTION.search(text)]
    others += _SECOND_LABEL.findall(reply[-_READ:])
    if any(set(read(_claim(text), key)) - chosen for text in others):
        return True
    parts = re.split(rf"(?i)\b(?:{_OTHERWISE}|possibly|perhaps|maybe)\b", _claim(final_answer(reply) or ""))
    return len({frozenset(found) for part in parts if (found := read(part, key))}) > 1


def offered_in(reply: Reply, read: Reader) -> set[str]:
    return offered(reply.answer, AnswerKey(reply.references, (), reply.metadata), read)


def if_answered(measure: Callable[[Reply], float | None]) -> Callable[[Reply], float | None]:
    """A format failure is counted apart."""
    return lambda reply: measure(reply) if (final_answer(reply.answer) or "").strip() else None


def is_unreadable(read: Reader) -> Callable[[str, AnswerKey], bool]:
    """There is no final answer, or it is prose that neither names a candidate nor declines."""

    def applies(reply: str, key: AnswerKey) -> bool:
        line = final_answer(reply)
        return line is None or not (len(line.split()) <= _FEW_WORDS or _denial(line) or offered(reply, key, read))

    return applies


def one_of(name: str, read: Reader) -> Scorer:
    """The right candidate, and no other."""
    return Scorer(
        name,
        lambda reply, key: float(committed(reply, key, read) == {key.references[0]}),
        version=2,
        _mistake=malformed_if(is_unreadable(read)),
    )


def named(text: str, candidates: Collection[str]) -> list[str]:
    """Those that stand in the text as words, in any case."""
    words = set(re.findall(r"[^\W_]+", text.lower()))
    return [candidate for candidate in candidates if candidate.lower() in words]
