"""Finds what a reply commits to, through Markdown and explanations."""

import re
from collections.abc import Callable, Collection

from ruler.core.records import Reply
from ruler.suites.scoring import AnswerKey, Scorer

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
_DECORATION = re.compile(r"```\w*|\\(?:text\w*|math\w+|boxed)|[*_`${}]|\\[()\[\]]|</answer>[\s\S]*")
_LIST_ITEM = re.compile(r"\s*(?:[-+•]|\d+[.)]) ")
_ASIDE = re.compile(r"\([^()]*\)")
_EXPLANATION = re.compile(r"\s[-—–]\s|[—–]|[.!]\s|\s(?:because|since|as|who|which|not|out of|with|where|after)\b")
_LONGEST_BARE_ANSWER = 30  # words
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
    """The line after the label, with any list that goes on from it. A short reply needs no label."""
    rest = announced(reply)
    if rest is None:
        return _DECORATION.sub("", reply) if len(reply.split()) <= _LONGEST_BARE_ANSWER else None
    first, *later = _DECORATION.sub("", re.sub(r"\n\s*\* ", "\n- ", rest)).split("\n")
    starts_below, lines = not re.search(r"\w", first), [first]
    for line in filter(str.strip, later):
        is_open = not re.search(r"\w", "".join(lines)) or lines[-1].rstrip().endswith((",", "["))
        is_item = _LIST_ITEM.match(line) or len(line.split()) == 1
        if not (is_open or (starts_below and is_item)):
            break
        lines.append(line[item.end() :] if (item := _LIST_ITEM.match(line)) else line)
    return ", ".join(lines)


def offered(reply: str, key: AnswerKey, read: Reader) -> set[str]:
    """The candidates in the final answer, without those that only its explanation names."""
    line = final_answer(reply) or ""
    plain = _ASIDE.sub("", line)
    return set(read(_EXPLANATION.split(plain.strip(), maxsplit=1)[0], key) or read(plain, key) or read(line, key))


def offered_in(reply: Reply, read: Reader) -> set[str]:
    return offered(reply.answer, AnswerKey(reply.references, (), reply.metadata), read)


def has_no_final_answer(reply: str, key: AnswerKey) -> bool:
    return final_answer(reply) is None


def one_of(name: str, read: Reader) -> Scorer:
    """The right candidate, and no other."""
    return Scorer(
        name,
        lambda reply, key: float(offered(reply, key, read) == {key.references[0]}),
        _is_malformed=has_no_final_answer,
    )


def named(text: str, candidates: Collection[str]) -> list[str]:
    """Those that stand in the text as words, in any case."""
    words = set(re.findall(r"[^\W_]+", text.lower()))
    return [candidate for candidate in candidates if candidate.lower() in words]
