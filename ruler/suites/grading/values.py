"""The numbers, amounts and dates in a text, and whether two of them are the same."""

import re
import unicodedata
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from functools import cache, lru_cache
from typing import Any

from ruler.text.words import FILLER

_SCALES = {"hundred": 1e2, "thousand": 1e3, "lakh": 1e5, "million": 1e6, "crore": 1e7, "billion": 1e9, "trillion": 1e12}
_SHORT_SCALES = {"k": 1e3, "m": 1e6, "mm": 1e6, "mn": 1e6, "b": 1e9, "bn": 1e9}
_CURRENCIES = {
    "$": "$ us$ usd dollar dollars",
    "€": "€ eur euro euros",
    "£": "£ gbp",
    "¥": "¥ jpy yen cny yuan",
    "₹": "₹ inr rupee rupees",
    "chf": "chf",
}
_CURRENCY_OF = {name: sign for sign, names in _CURRENCIES.items() for name in names.split()}
_SCALE = "|".join(_SCALES)
# With thousands as in English, as in India or as in German; with a decimal point; or with a decimal comma or none.
_NUMBER = (
    r"\d{1,3}(?:[,']\d{3})+(?!\d)(?:\.\d+)?|\d{1,2}(?:,\d\d)+,\d{3}|\d{1,3}(?:\.\d{3})+,\d+"
    r"|\d{0,30}\.\d{1,30}|\d{1,30}(?:,\d\d?)?"
)
_QUANTITY = re.compile(
    r"(?<![\w.,/:])(?<![^\W\d]-)(?P<bound>[<>≤≥] ?)?(?P<open>\()?(?P<minus>(?<![\w%)])-|(?:minus|negative) )?"
    r"(?P<currency>(?:us\$|[$€£¥₹]|usd|eur|gbp|chf|inr|jpy|cny) ?)?(?P<inner>[-(])?"
    rf"(?P<number>{_NUMBER})(?![.,/:]?\d)(?:st|nd|rd|th)?(?P<close>\))?(?: ?(?P<scale>{_SCALE})s?\b)?"
    r"(?:[ -]?(?P<unit>%|per ?cent\b|[$€£¥₹]|°[cf]?|[^\W\d_]+\b(?:/[a-z]+)?)|(?!\w))",
    re.IGNORECASE,
)
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|(?:nov|dec)(?:ember)?)\b\.?"
)
_DAY = r"\d\d?(?:st|nd|rd|th)?\b"
# It only finds where a date may stand. The library reads it.
_DATE = re.compile(
    r"\b(?:\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|{_DAY}\.?[ -](?:of )?{_MONTH}(?:,?[ -]\d{{4}})?"
    rf"|{_MONTH} (?:the )?{_DAY}(?:,? ?\d{{4}})?|{_MONTH},? (?:of )?\d{{4}})(?!\d)",
    re.IGNORECASE,
)
_LABEL = re.compile(
    r"(?i)(?:\b(?:sections?|pages?|chapter|table|figure|note|item|step|clause|doc|document|passage|p\.)|§|\[\^?) ?$"
)
_NO_UNIT = {*FILLER, "because", "but", "if", "per", "so", "than", "when", "which", "while", "x"}
_NEAR = 0.03  # a figure that is this close may be the same one, rounded along the way


class Match(IntEnum):
    NO = 0
    NEARLY = 1  # a person may or may not accept it
    YES = 2


@dataclass(frozen=True)
class Quantity:
    start: int
    end: int
    number: float  # as it is written, without its scale
    step: float  # of its last digit
    scale: float
    unit: str  # %, a currency's sign, the word that follows it, or nothing
    is_bracketed: bool = False  # as accounts write a negative amount, and prose writes an aside
    bound: str = ""

    @property
    def is_year(self) -> bool:
        return self.step == self.scale == 1 and 1000 <= self.number <= 2100 and self.unit not in ("%", *_CURRENCIES)


@dataclass(frozen=True)
class Date:
    start: int
    end: int
    readings: frozenset[tuple[int | None, int, int | None]]  # year, month and day. 03/04/2024 has two


Value = Quantity | Date


def plain(text: str) -> str:
    """With one kind of minus, space and apostrophe, no Markdown, and numbers in digits."""
    from text_to_num import alpha2digit

    text = re.sub(r"(?<=\d)[\xa0\u2009\u202f](?=\d{3}(?!\d))", ",", text)
    text = re.sub(r"[\u2010-\u2013\u2212]", "-", unicodedata.normalize("NFKC", text)).replace("’", "'")
    text = re.sub(r"\\(?:text|boxed|mathbf)\b|[*`{}]|\\(?=[$%])", "", text)
    text = re.sub(r"(?m)^[ \t]*(?:[-•]|\d\d?[.)]) (?=\S)", "", text)  # the marks of a list
    # The library would take the "million" of "1.2 million" or of "in millions" for a number of its own.
    text = re.sub(rf"(?i)(?<!half )\ba (?=(?:{_SCALE})\b)", "one ", text)
    parts = re.split(rf"(?i)((?:(?<=[\d)$€£]) ?|\b(?:in|usd|many|a) )(?:{_SCALE})\b|(?:{_SCALE})s\b)", text)
    parts[::2] = [alpha2digit(part, "en", 0) for part in parts[::2]]
    return "".join(parts)


def values_in(text: str) -> list[Value]:
    """In their order, in a text that is `plain`. The number of a section or a page is not one."""
    dates = [date for hit in _DATE.finditer(text) if (date := _date(hit))]
    rest = list(text)
    for date in dates:
        rest[date.start : date.end] = ";" * (date.end - date.start)
    hits = (
        hit
        for hit in _QUANTITY.finditer("".join(rest))
        if not _LABEL.search(text[max(0, hit.start() - 12) : hit.start()])
    )
    values: list[Value] = [*dates, *map(_quantity, hits)]
    return sorted(values, key=lambda value: value.start)


def _date(hit: re.Match[str]) -> Date | None:
    from dateutil import parser

    readings = set()
    for day_first in (False,) if hit[0][:4].isdigit() else (False, True):
        try:  # what differs between two defaults is not in the text
            one, other = (
                parser.parse(hit[0], default=datetime(*day), dayfirst=day_first) for day in ((4, 1, 1), (8, 1, 2))
            )
        except (ValueError, OverflowError):
            continue
        readings.add(
            (one.year if one.year == other.year else None, one.month, one.day if one.day == other.day else None)
        )
    return Date(hit.start(), hit.end(), frozenset(readings)) if readings else None


def _quantity(hit: re.Match[str]) -> Quantity:
    digits, word = hit["number"], (hit["unit"] or "").lower()
    if re.search(r"^[\d.]+,\d\d?$", digits):  # a decimal comma
        digits = digits.replace(".", "").replace(",", ".")
    digits = re.sub(r"[^\d.]", "", digits)
    scale, currency = _SCALES.get((hit["scale"] or "").lower(), 1), (hit["currency"] or "").strip().lower()
    is_attached = hit.start("unit") == hit.end("number")
    if word in _SHORT_SCALES and (currency or word in ("bn", "mn") or (is_attached and hit["unit"] in "kKMB")):
        scale, word = _SHORT_SCALES[word], ""
    unit = "%" if word in ("percent", "per cent") else _CURRENCY_OF.get(currency or word, word)
    has_word = word and not currency and word not in _NO_UNIT
    end = hit.end() if has_word or not word else hit.start("unit")
    return Quantity(
        start=hit.start(),
        end=end,
        number=float(digits) * (-1 if hit["minus"] or hit["inner"] == "-" else 1),
        step=10.0 ** -len(digits.partition(".")[2]),
        scale=scale,
        unit="" if unit in _NO_UNIT else unit,
        is_bracketed=bool((hit["open"] or hit["inner"] == "(") and (hit["close"] or hit.string.startswith(")", end))),
        bound=(hit["bound"] or "").strip(),
    )


def scale_asked(question: str) -> float:
    """As in "in USD millions"."""
    hit = re.search(rf"(?i)\b(?:in|many) (?:\S+ ){{0,2}}({_SCALE})s?\b", question)
    return _SCALES[hit[1].lower()] if hit else 1


def match(reference: Value, given: Value, scale: float = 1) -> Match:
    """`scale` is the one that the question asks for, which either figure may leave out."""
    if isinstance(reference, Date):
        if isinstance(given, Date):
            return max(_match_dates(one, other) for one in reference.readings for other in given.readings)
        return Match.NEARLY if any(given.number == year for year, _, _ in reference.readings) else Match.NO
    if isinstance(given, Date):
        is_its_year = reference.is_year and any(reference.number == year for year, _, _ in given.readings)
        return Match.YES if is_its_year else Match.NO
    return _match_quantities(reference, given, scale)


def _match_dates(reference: tuple[int | None, ...], given: tuple[int | None, ...]) -> Match:
    pairs = [(one, other) for one, other in zip(reference, given, strict=True) if one is not None]
    if any(other not in (one, None) for one, other in pairs):
        return Match.NO
    return Match.YES if all(one == other for one, other in pairs) else Match.NEARLY


def _match_quantities(reference: Quantity, given: Quantity, scale: float) -> Match:
    factor, most = _conversion(given.unit, reference.unit)
    if reference.bound and given.bound and reference.bound != given.bound:
        return Match.NO
    own_scale, given_scale = (scale if each.scale == 1 else each.scale for each in (reference, given))
    # An amount in millions is not to the cent, although a currency's format shows it so.
    step = own_scale * (
        1 if own_scale > 1 and reference.number.is_integer() and reference.step == 0.01 else reference.step
    )
    wanted, amounts = (
        reference.number * own_scale,
        [given.number * each * factor for each in (given_scale, given.scale)],
    )
    if "%" in (reference.unit, given.unit) and not (reference.unit and given.unit):  # a share, and its percentage
        amounts.append(given.number * (100 if reference.unit else 0.01))
    if reference.is_bracketed or (given.is_bracketed and wanted < 0):
        wanted, amounts = -abs(wanted), [-abs(each) if given.is_bracketed else each for each in amounts]
    if (gap := min(abs(each - wanted) for each in amounts)) < 0.5 * step * (1 - 1e-9):
        is_coarse = reference.step == 1 and gap > _NEAR * abs(wanted)  # $5.49 may or may not pass for $5
        return min(most, Match.NEARLY) if is_coarse else most
    if wanted < 0 or given.is_bracketed:  # a word such as "loss" may stand for the sign
        wanted, amounts = abs(wanted), list(map(abs, amounts))
    if reference.scale == scale == 1 and not reference.is_year:  # it may be from a table in thousands or millions
        amounts += [given.number * given.scale / each for each in (1e3, 1e6, 1e9) if reference.unit in _CURRENCIES]
        amounts += [given.number * factor]
    is_count = reference.step == given.step == reference.scale == given.scale == 1 and given.number % 10
    leeway = 0.5 * step if is_count or reference.is_year else max(_NEAR * abs(wanted), 0.5 * given.step * given_scale)
    return min(most, Match.NEARLY) if any(abs(each - wanted) <= leeway for each in amounts) else Match.NO


def _conversion(given: str, wanted: str) -> tuple[float, Match]:
    """The factor from one unit to the other, and the best match that there can be between them."""
    if not (given and wanted) or given.removesuffix("s") == wanted.removesuffix("s"):
        return 1, Match.YES
    is_sign = [unit == "%" or unit in _CURRENCIES for unit in (given, wanted)]
    units = [_physical(unit) for unit in (given, wanted)]
    if all(units) and units[0].is_compatible_with(units[1]):
        return float(units[0].to(units[1]).magnitude), Match.YES
    are_known = all(sign or unit for sign, unit in zip(is_sign, units, strict=True))
    return 1, Match.NO if are_known else Match.NEARLY


@lru_cache(maxsize=4096)
def _physical(word: str) -> Any:
    """One of that unit, if it is a unit of time, length, mass or data. Others have too many ordinary words as names."""
    registry = _registry()
    name = word.upper().replace("I", "i").replace("KB", "kB") if re.fullmatch(r"[kmgt]i?b", word) else word
    try:
        unit = registry.Quantity(1, name)
    except Exception:  # it fails in many ways on a word that is no unit
        return None
    return unit if any(map(unit.is_compatible_with, ("s", "m", "g", "l", "m/s"))) or name != word else None


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
