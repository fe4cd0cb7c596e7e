"""Finds all the passages that a question needs, or says why it cannot be asked."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from urllib.parse import unquote

import numpy as np

from ruler.suites.documents.columns import Evidence, Row
from ruler.suites.documents.holding import Holders, Mask, figures_in, runs_of
from ruler.suites.documents.library import Library
from ruler.suites.documents.passages import BYTES_PER_TOKEN
from ruler.suites.grading.stance import yes_or_no
from ruler.text.words import content_words, is_short, words_of

_COMMON, _COMMON_SHARE = 10, 0.01  # an answer in more passages than both of these does not point to one
_BEST_FEW, _BEST_SHARE = 40, 0.02  # the passages that match a question well enough to be about it
_QUOTED = 0.6  # of a quotation's runs of words, which another program may have read otherwise
_COVERED, _WORTHWHILE = 0.5, 0.05  # of a long answer's words by weight: in all its evidence, and in one passage
_MOST_LINKS, _MOST_ON_A_SUBJECT = 2, 3
_SUBJECT = 0.1  # a file is about a name that this share of its passages have
_NAME = re.compile(
    r"(?<![.?!:] )(?<= )(?!(?:FY|Q|H)\d|FY\b|USD\b|EUR\b|I\b)\d?[A-Z][\w&-]*(?: (?!FY|Q\d)[A-Z][\w&-]+)*"
)
_FIGURE = re.compile(r"\W*[\d.,]{1,9}\W*(?:[mb]illion|thousand)?\W*")

NOWHERE = "the answer is found in no passage that is about the question"
EVERYWHERE = "the answer stands in so many passages that it proves nothing; name the evidence to keep them"
ABSENT = "the evidence that they name is not among the documents"
NOT_IN_THE_FILE = "the answer is not found in their files, which are too long to give whole; quote the evidence"
TOO_LONG = "their evidence is longer than --max_evidence. To raise that, raise --baseline_length too"


class Unusable(Exception):
    """The reason for leaving a question out."""


class EvidenceFinder:
    """`usable` are the passages that may be in a prompt."""

    def __init__(self, library: Library, usable: Mask, most_tokens: int) -> None:
        self._library, self._usable, self._most = library, usable, BYTES_PER_TOKEN * most_tokens
        self._files = defaultdict(list)
        for number, name in enumerate(library.names):
            parts = PurePosixPath(name.casefold()).parts
            for ending in {*("/".join(parts[start:]) for start in range(len(parts))), PurePosixPath(parts[-1]).stem}:
                self._files[ending].append(number)

    def places(self, row: Row, holders: Mask) -> list[list[int]]:
        """The evidence, as stretches that stay together. The first has every passage that holds the answer."""
        named = [scope for each in row.evidence for scope in self.scopes_named(each.text)]
        quotes = [each for each in row.evidence if not self.scopes_named(each.text)]
        chosen = [number for each in quotes for number in self._quoted(each)]
        lacking = [scope for scope in named if not scope[chosen].any()]
        if lacking:
            chosen += self._searched(row, holders, lacking)
        if not (chosen := chosen or self._guessed(row, holders & self._usable)):
            raise Unusable(NOWHERE)
        chosen = list(dict.fromkeys(chosen))
        if len(chosen) > 1 and self._library.sizes[chosen].sum() > self._most:
            raise Unusable(TOO_LONG)
        stretches = _stretches(chosen, self._library)
        first = [number for each in stretches if holders[each].any() for number in each]
        return [each for each in (first, *(each for each in stretches if not holders[each].any())) if each]

    def scopes_named(self, text: str) -> list[Mask]:
        """For each name in the text, the passages of the files that it may mean. None if it is not a list of names."""
        names = [text] if text.strip().casefold() in self._files else re.split(r"[;,|\n]", text)
        each = [self._files_named(name) for name in names if name.strip() and not _is_page(name)]
        return [self._usable & np.isin(self._library.file_of, files) for files in each] if all(each) else []

    def _files_named(self, name: str) -> list[int]:
        name = name.strip().casefold()
        if len(name) > 300:
            return []
        if "*" in name.strip() and re.search(r"\w", name):
            return sorted(
                {number for ending, files in self._files.items() if fnmatchcase(ending, name) for number in files}
            )
        for spelling in (name, re.sub(r"(\.\w{2,4})[ (:]+p.*|#.*", r"\1", unquote(name))):
            parts = re.split(r"[/\\]", spelling)
            if files := next(
                filter(None, (self._files.get("/".join(parts[start:])) for start in range(len(parts)))), None
            ):
                return files
        return []

    def _best(self, words: Iterable[str], scope: Mask, count: int = _BEST_FEW) -> list[int]:
        numbers = np.flatnonzero(scope)
        return [int(each) for each in numbers[np.argsort(-self._library.scores(words)[numbers], kind="stable")[:count]]]

    def _quoted(self, quote: Evidence) -> list[int]:
        """Some programs join several quotations with a bar."""
        scopes = self.scopes_named(quote.file) if quote.file else [self._usable]
        scope = np.logical_or.reduce(scopes) if scopes else np.zeros_like(self._usable)
        if whole := self._passages_of(quote.text, scope):
            return whole
        parts = [self._passages_of(part, scope) for part in quote.text.split("|") if words_of(part)]
        if not (parts and all(parts)):
            raise Unusable(ABSENT)
        return [number for part in parts for number in part]

    def _passages_of(self, text: str, scope: Mask) -> list[int]:
        """Those that a quotation comes from, which another program may have cut elsewhere."""
        library, words = self._library, words_of(text)
        size = min(4, len(words))
        left = wanted = runs_of(words, size)
        best = self._best(words[:1000], scope)
        beside = [
            each + step
            for each in best[:5]
            for step in (-1, 1)
            if 0 <= each + step < len(library) and scope[each + step]
        ]
        runs, chosen = (
            {number: runs_of(words_of(library.text(number)), size) for number in [*best, *beside]},
            list[int](),
        )
        while words and left and runs:
            gains = {number: len(own & left) for number, own in runs.items()}
            # The rest of a quotation lies beside its start, and a like text elsewhere is another year's or firm's.
            near = {number: gain for number, gain in gains.items() if {number - 1, number + 1} & set(chosen)}
            is_near = max(near.values(), default=0) >= max(2, 0.02 * len(wanted))
            number = max(near if is_near else gains, key=gains.__getitem__)
            if not is_near and gains[number] < 0.15 * len(wanted):
                break
            chosen.append(number)
            left = left - runs[number]
        figures = figures_in(text)
        has_figures = 2 * sum(library.having([each])[chosen].any() for each in figures) >= len(figures)
        return chosen if len(left) <= (1 - _QUOTED) * len(wanted) and has_figures else []

    def _searched(self, row: Row, holders: Mask, named: Sequence[Mask]) -> list[int]:
        """In the files that the row names, each of which gives something."""
        library, words, scope = self._library, words_of(row.question), np.logical_or.reduce(named)
        if not scope.any():
            raise Unusable(ABSENT)
        if chosen := self._best(words, holders & scope, 1):
            chosen += self._links(row.question, chosen[0], scope & ~holders)
        elif library.sizes[scope].sum() <= self._most:
            return [int(each) for each in np.flatnonzero(scope)]
        elif not (chosen := self._covering(row, scope) or self._on_a_yes_or_no(row, scope)):
            raise Unusable(NOT_IN_THE_FILE)
        for own in named:
            if not own[chosen].any():
                chosen += self._best(words, own & holders, 1) or self._best(words, own, 1)
        return chosen

    def _on_a_yes_or_no(self, row: Row, scope: Mask) -> list[int]:
        """Such an answer stands nowhere, so it gets the few passages of its files that are about the question."""
        if not all(is_short(answer) and yes_or_no(answer) is not None for answer in row.answers):
            return []
        about = scope & Holders(self._library).on_the_subject(row.question)
        return self._best(words_of(row.question), about) if about.sum() <= _MOST_ON_A_SUBJECT else []

    def _guessed(self, row: Row, holders: Mask) -> list[int]:
        """With no evidence named, it must come from passages that are about the question."""
        library, words = self._library, words_of(row.question)
        if holders.sum() > max(_COMMON, _COMMON_SHARE * len(library)):
            raise Unusable(EVERYWHERE)
        is_figure = all(_FIGURE.fullmatch(answer) for answer in row.answers)
        subjects, scope = self._about(row.question, is_strict=is_figure or not holders.any())
        if not scope.any():
            return []
        best = self._best(words, scope, max(_BEST_FEW, int(_BEST_SHARE * len(library))))
        if is_figure:  # one that recurs by chance does so in a passage about something else
            found = [number for number in best if holders[number]]
        else:
            linked = library.having(self._rare(" ".join(map(library.text, best[:_MOST_LINKS])))) & self._usable
            found = self._best(words, holders & scope, 1) or self._best(words, holders & linked, 1)
        if found:
            return [found[0], *self._links(row.question, found[0], self._usable & ~holders)]
        firsts = [
            self._best(words_of(" ".join([row.question, *row.answers])), each, 1)[0] for each in subjects or [scope]
        ]
        in_their_files = np.isin(library.file_of, library.file_of[firsts])
        return self._covering(row, in_their_files & (scope | np.roll(scope, 1)))

    def _about(self, question: str, is_strict: bool) -> tuple[list[Mask], Mask]:
        """The files of each name in the question that some are about, such as a firm's; and all that may answer it."""
        library, subjects, scope, lacks_an_acronym = self._library, [], self._usable.copy(), False
        sizes = np.bincount(library.file_of, minlength=len(library.names))
        required = np.ones(len(library), bool)
        for name in _NAME.findall(question):
            words = words_of(name)
            having = library.having_all(words) & self._usable
            having |= library.having(["".join(words)]) & self._usable  # as a file's name may spell it
            counts = np.bincount(library.file_of[having], minlength=len(sizes))
            is_subject = (counts >= _SUBJECT * sizes) & (counts > 0)
            if is_subject.any():
                subjects += [is_subject[library.file_of]] if 2 * is_subject.sum() <= len(sizes) else []
                scope &= having | is_subject[library.file_of]
            elif having.any():
                scope &= having if is_strict else (counts > 0)[library.file_of]
                if is_strict and re.search(r"\d", name):  # a model or a part, which no other name stands for
                    required &= having
            elif name.isupper():  # it may be a term that the documents spell out
                lacks_an_acronym = True
            else:
                return [], having
        if subjects:
            return subjects, required & np.logical_or.reduce(subjects) if is_strict or not scope.any() else scope
        return [], np.zeros_like(scope) if lacks_an_acronym and is_strict else scope

    def _rare(self, text: str) -> set[str]:
        return {word for word in content_words(text) if 0 < self._library.having([word]).sum() <= _COMMON}

    def _links(self, question: str, holder: int, scope: Mask) -> list[int]:
        """The answer's passage may not name what the question does. Another then links the two by their rare words."""
        library, rare = self._library, self._rare
        known, links = rare(library.headed(holder)), list[int]()
        lacking = rare(question) - known
        while lacking and len(links) < _MOST_LINKS:
            having = self._best(lacking, scope & library.having(lacking))
            if not having:
                break
            link = max(having, key=lambda number: bool(known & rare(library.text(number))))
            links.append(link)
            lacking -= content_words(library.headed(link))
        return links

    def _covering(self, row: Row, scope: Mask) -> list[int]:
        """For an answer that stands in no one passage: the few that have its figures, and most of its words."""
        library, answer = self._library, max(row.answers, key=len)
        own = content_words(answer) - content_words(row.question)
        if len(own) < (2 if is_short(answer) else 1):
            return []
        words = words_of(f"{row.question} {answer}")
        figures = {each for each in figures_in(answer) if (library.having([each]) & scope).any()}
        candidates = self._best(words, scope)
        candidates += [self._best(words, scope & library.having([each]), 1)[0] for each in sorted(figures)]
        has = {number: content_words(library.headed(number)) for number in candidates}
        weights = library.weights(own)
        chosen, left, whole = candidates[:1], own - has[candidates[0]], sum(weights.values())
        while left:
            gains = {
                n: (len(left & figures & theirs), sum(map(weights.__getitem__, left & theirs)))
                for n, theirs in has.items()
            }
            number = max(gains, key=gains.__getitem__)
            if not gains[number][0] and gains[number][1] < _WORTHWHILE * whole:
                break
            chosen.append(number)
            left -= has[number]
        needed = 1 if is_short(answer) else _COVERED
        is_covered = sum(map(weights.__getitem__, left)) <= (1 - needed) * whole
        return chosen if is_covered and 2 * len(figures) >= len(figures_in(answer)) else []


def _is_page(text: str) -> bool:
    return bool(re.fullmatch(r"(?i)\s*(?:pp?\.?|pages?|section) ?[\d.–-]+\s*", text))


def _stretches(numbers: Sequence[int], library: Library) -> list[list[int]]:
    """Passages that follow each other in a file stay together. The stretch of the first number comes first."""
    stretches: list[list[int]] = []
    for number in sorted(numbers):
        if stretches and stretches[-1][-1] == number - 1 and library.file_of[number] == library.file_of[number - 1]:
            stretches[-1].append(number)
        else:
            stretches.append([number])
    return sorted(stretches, key=lambda each: min(map(numbers.index, each)))


def giveaways(
    holders: Holders, holding: Mask, question: str, answers: Sequence[str], evidence: Sequence[Sequence[int]]
) -> Mask:
    """The other passages from which the question could be answered, given those that hold its answer."""
    passages = [number for stretch in evidence for number in stretch]
    found = holding | holders.restating(question, answers)
    if len(evidence) > 1 or not holding[passages].any():
        found |= holders.repeating(passages, [answer for answer in answers if not is_short(answer)])
    if any(is_short(answer) and yes_or_no(answer) is not None for answer in answers):
        found |= holders.on_the_subject(question)
    found[passages] = False
    return found
