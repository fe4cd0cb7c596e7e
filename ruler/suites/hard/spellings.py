"""Finds values in a text: whole, and in any ordinary spelling."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import lru_cache

UNKNOWN = "unknown"
# Not from `calendar`, whose names follow the locale.
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)

Date = tuple[int | None, int, int]  # year, month, day
Quantity = Date | Decimal

_MONTH_NUMBERS = {name[:3].lower(): number for number, name in enumerate(MONTHS, start=1)}
_MONTH = rf"(?<![a-z])(?P<month>{'|'.join([*map(str.lower, MONTHS), 'sept', *_MONTH_NUMBERS])})(?![a-z])\.?"
_DAY = r"(?<!\d)(?P<day>\d\d?)(?!\d)(?:st|nd|rd|th)?"
_YEAR = r"(?<!\d)(?P<year>\d{4})(?!\d)"
_THEN_YEAR = rf"(?:,?[ /-]?(?:of |in )?{_YEAR})?"
_MONTH_NUMBER = r"(?<!\d)(?P<month>\d\d?)(?!\d)"
_DATES = [
    re.compile(pattern)
    for pattern in (
        rf"{_MONTH}[ /-]?(?:the )?{_DAY}{_THEN_YEAR}",
        rf"{_DAY}\.?[ /-]?(?:of )?{_MONTH}{_THEN_YEAR}",
        rf"{_YEAR}[ /-]{_MONTH}[ /-]{_DAY}",
        rf"{_YEAR} ?[./年-] ?{_MONTH_NUMBER} ?[./月-] ?{_DAY}",
        # 3/4/2031 is read both ways. No document holds both dates.
        rf"{_MONTH_NUMBER}[./-]{_DAY}[./-]{_YEAR}",
        rf"{_DAY}[./-]{_MONTH_NUMBER}[./-]{_YEAR}",
    )
]
_POWERS = {"thousand": 3, "k": 3, "billion": 9, "bn": 9, "b": 9}
_POWERS |= dict.fromkeys(("millions", "million", "mil", "mln", "mm", "mn", "m"), 6)
_SUM = re.compile(
    r"(?<![\d€£¥])(?<!\d[.,])(?P<number>(?:\d{1,3}(?:[, ]\d{3}){1,4}|\d{1,15})(?:\.\d{1,9})?)(?![.,]?\d)"
    rf"(?:[ -]?(?P<unit>{'|'.join(_POWERS)})(?![a-z]))?"
)
# Models write typographic hyphens, and Markdown or TeX around a value.
_PLAIN = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2212", "-") | dict.fromkeys("*`\\{}\u200b", "") | {"_": " "})
_TEX_STYLE = re.compile(r"\\(?:text(?:bf|it|rm|tt)?|math(?:rm|bf|it|tt)|mbox|boxed|!)")
_TEX_SPACE = re.compile(r"\\[,;:]|\\q?quad|~")
_DASH_IN_DATE = re.compile(r"(?<=\w)\u2013(?=\d)|(?<=\d)\u2013(?=\w)")
_DENIAL = re.compile(
    r"""(?:\bnot|n['\u2019]t|\brather than|\binstead of|\bno longer)(?: be| on| by| usd| the)*[ "'($]+$"""
)
_LETTER = r"[0-9a-z\u00df-\u024f]"  # not \w: Chinese has no spaces around a name

_FIGURE = re.compile(r"\d{3}|[$€£¥] ?\d|\d ?(?:million|billion|thousand|dollars|[mk]\b)|\b[a-z]{2,}-\d|million dollars")


def _plain(text: str) -> str:
    text = _TEX_SPACE.sub(" ", _TEX_STYLE.sub("", unicodedata.normalize("NFKC", text))).translate(_PLAIN)
    return " ".join(_DASH_IN_DATE.sub("-", text).lower().split())


def _date(match: re.Match[str]) -> Date:
    month = int(match["month"]) if match["month"].isdecimal() else _MONTH_NUMBERS[match["month"][:3]]
    return int(match["year"]) if match["year"] else None, month, int(match["day"])


def _sum(match: re.Match[str]) -> Decimal:
    return Decimal(re.sub("[, ]", "", match["number"])).scaleb(_POWERS.get(match["unit"], 0))


@lru_cache(maxsize=10_000)
def _meaning(value: str) -> Quantity | tuple[str, ...]:
    """A date, a sum, or else the value's runs of letters and of digits."""
    plain = _plain(value)
    if match := _DATES[0].fullmatch(plain):
        return _date(match)
    if plain.startswith("$") and (match := _SUM.fullmatch(plain[1:])):
        return _sum(match)
    return tuple(re.findall(r"[^\W\d]+|\d+", plain))


def values_in(text: str, values: Iterable[str]) -> list[str]:
    """Those of the values that the text names."""
    return [value for value, _ in _mentions(_plain(text), values)]


def asserts(text: str, values: Iterable[str]) -> bool:
    """Whether the text names one of the values other than to deny it, as "not X but Y" does."""
    plain = _plain(text)
    starts = (start for _, places in _mentions(plain, values) for start in places)
    return any(not _DENIAL.search(plain[max(0, start - 30) : start]) for start in starts)


def _mentions(plain: str, values: Iterable[str]) -> Iterator[tuple[str, list[int]]]:
    """Each value that is named, with where it stands."""
    quantities: defaultdict[object, list[int]] = defaultdict(list)
    if re.search(r"\d", plain):
        for pattern, meaning_of in (*((pattern, _date) for pattern in _DATES), (_SUM, _sum)):
            for match in pattern.finditer(plain):
                quantities[meaning_of(match)].append(match.start())
    runs = set(re.findall(r"[a-z\u00df-\u024f]+|\d+", plain))
    for value in values:
        meaning, places = _meaning(value), None
        if isinstance(meaning, Decimal) or not meaning or not isinstance(meaning[0], str):
            places = quantities.get(meaning)
        elif runs.issuperset(meaning):
            spelt = r" ?[\u2013-]? ?".join(map(str, meaning))
            whole = rf"(?<!{_LETTER})(?<!{_LETTER}-){spelt}(?!-?{_LETTER}|\.\d)"
            places = [match.start() for match in re.finditer(whole, plain)]
        if places:
            yield value, places


def offers_a_figure(text: str) -> bool:
    """Whether the text holds anything in the shape of a code, a date or a sum."""
    plain = _plain(text)
    return bool(_FIGURE.search(plain)) or any(pattern.search(plain) for pattern in _DATES)
