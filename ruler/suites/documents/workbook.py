"""The cells of an Excel workbook, as its spreadsheet shows them."""

import datetime
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO, Any
from xml.etree import ElementTree

_VIEWERS_DATE = re.compile(r"mm-dd-yy|m/d/yy h:mm|\[\$-(?:F[48]00|x-sys)")  # each viewer shows these in their own way
_CURRENCY_CODE = re.compile(r"\[\$([^\]-]*)[^\]]*\]")
_MOST_COLUMNS = 2**14
_HALF_A_SECOND = 0.5 / 86_400  # in days, or 9:05 may be shown as 9:04


def sheets_of(
    file: IO[bytes], most_rows: int | None = None, with_hidden_cells: bool = False
) -> Iterator[tuple[str, list[list[str]]]]:
    """Each tab that is not hidden, with its name. A damaged file raises any kind of exception."""
    import openpyxl

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of styles and extensions that it does not know
        book, formats = openpyxl.load_workbook(file, read_only=True, data_only=True), _Formats()
        tabs = []
        for sheet in book.worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()  # some programs record wrong ones
                hidden_rows, hidden_columns = (set(), set()) if with_hidden_cells else _hidden_in(sheet)
                rows = [
                    [formats.shown(cell.value, cell.number_format) for cell in _without(row, hidden_columns)]
                    for row in _without(islice(sheet.iter_rows(), most_rows), hidden_rows)
                ]
                tabs.append((sheet.title, rows))
    return iter(tabs)


def _without(items: Iterable[Any], numbers: set[int]) -> Iterator[Any]:
    return (item for number, item in enumerate(items, start=1) if number not in numbers)


def _hidden_in(sheet: Any) -> tuple[set[int], set[int]]:
    """The numbers of its hidden rows and columns, which openpyxl drops when it streams a tab."""
    rows, columns, row = set(), set[int](), 0
    with sheet._get_source() as source:
        for _, element in ElementTree.iterparse(source):
            tag, is_hidden = element.tag.rpartition("}")[2], element.get("hidden") in ("1", "true")
            if tag == "row":
                row = int(element.get("r", row + 1))
                if is_hidden:
                    rows.add(row)
                element.clear()
            elif tag == "col" and is_hidden:
                columns.update(range(int(element.attrib["min"]), min(int(element.attrib["max"]), _MOST_COLUMNS) + 1))
    return rows, columns


class _Formats:
    """Applies number formats with the TEXT function of a spreadsheet engine."""

    def __init__(self) -> None:
        import ironcalc

        self._engine = ironcalc.create("formats", "en", "UTC")

    def shown(self, value: Any, number_format: str | None) -> str:
        from openpyxl.utils.datetime import to_excel

        if value is None or isinstance(value, str):
            return value or ""
        if isinstance(value, bool):
            return str(value).upper()
        is_number = isinstance(value, int | float)
        whole = f"{value:.15g}" if is_number else str(value).removesuffix(" 00:00:00")
        if number_format in (None, "General", "@") or _VIEWERS_DATE.match(number_format) or "?/" in number_format:
            return whole
        # Excel rounds a half away from zero, as it is written and not as it is stored.
        number = (
            value * (1 + 1e-15) if is_number else to_excel(value) + _HALF_A_SECOND * (type(value) is not datetime.date)
        )
        code = _CURRENCY_CODE.sub(r'"\1"', number_format).replace('""', "").replace('"', '""')
        self._engine.set_user_input(0, 1, 1, f'=TEXT({number:.17g},"{code}")')
        self._engine.evaluate()
        text = " ".join(self._engine.get_formatted_cell_value(0, 1, 1).split())
        return whole if text.startswith("#") else text
