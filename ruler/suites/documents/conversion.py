"""The text of one document, without its credentials.

Word, PowerPoint and HTML go through markitdown, which is given bytes and never a URL.
"""

import importlib.util
import io
import re
import warnings
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ruler.core.errors import UsageError
from ruler.core.files import MEGABYTE, NotText, read_text, well_formed
from ruler.suites.documents.tables import as_table, csv_as_table
from ruler.suites.documents.workbook import sheets_of
from ruler.text.credentials import why_private, without_credentials

MOST_TEXT = 256 * MEGABYTE  # in all, and so in one file
MISSING_EXTRA = "needs the extra `documents`: in ruler's clone, run pip install '.[documents]'"
_LIBRARIES = ("markitdown", "pypdfium2", "mammoth", "pptx", "openpyxl", "ironcalc")
_WEB_PAGES = (".html", ".htm", ".xhtml")
_OUR_FOOTER = "<footer>Made by ruler "
_STAMP = 40  # characters. A scan may have so many as text, such as its page number


class Unreadable(Exception):
    """The reason for skipping a file."""


class Document(NamedTuple):
    text: str
    removed: int = 0  # credentials
    textless_pages: tuple[int, ...] = ()


def has_converter() -> bool:
    return all(map(importlib.util.find_spec, _LIBRARIES))


def document_at(path: Path) -> Document:
    suffix = path.suffix.lower()
    try:
        if path.stat().st_size > MOST_TEXT:
            raise Unreadable(f"larger than {MOST_TEXT // MEGABYTE} MB")
        read = _converted(path) if suffix in CONVERTERS else Document(read_text(path, MOST_TEXT))
    except NotText:
        raise Unreadable("binary") from None
    except (UsageError, OSError):
        raise Unreadable("cannot be read") from None
    if not read.text.strip():
        raise Unreadable("has no text, as a scan without OCR has none" if suffix == ".pdf" else "empty")
    if reason := why_private(path, read.text):
        raise Unreadable(reason)
    text, removed = without_credentials(read.text, path.name)
    return Document(csv_as_table(text) if suffix in (".csv", ".tsv") else text, removed, read.textless_pages)


def _converted(path: Path) -> Document:
    suffix = path.suffix.lower()
    content = read_text(path, MOST_TEXT).encode() if suffix in _WEB_PAGES else path.read_bytes()
    if _OUR_FOOTER.encode() in content[-500:]:
        raise Unreadable("results of ruler")
    if not has_converter():
        raise Unreadable(MISSING_EXTRA)
    try:
        if content.startswith(b"PK") and _unpacked_size(content) > 2 * MOST_TEXT:
            raise Unreadable(f"unpacks to more than {2 * MOST_TEXT // MEGABYTE} MB")
        read = CONVERTERS[suffix](content)
    except Unreadable:
        raise
    except Exception:  # each parser fails in its own way
        raise Unreadable("damaged, or protected by a password") from None
    return read._replace(text=well_formed(read.text).replace("\r\n", "\n").replace("\f", "\n\n").replace("\0", ""))


def _unpacked_size(content: bytes) -> int:
    members = zipfile.ZipFile(io.BytesIO(content)).infolist()
    return sum(member.file_size for member in members if "/media/" not in member.filename)


def _from_pdf(content: bytes) -> Document:
    import pypdfium2

    texts, textless = [], []
    with pypdfium2.PdfDocument(content) as pdf:
        for number, page in enumerate(pdf, start=1):
            # PDFium joins the halves of a word that a line's end divides, and leaves a mark between them.
            text = re.sub("[\x02\ufffe]", "", page.get_textpage().get_text_range()).strip()
            if not text or (len(text) < _STAMP and any(page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE]))):
                textless.append(number)
            texts.append(text)
            page.close()
    return Document("\n\n".join(filter(None, texts)), 0, tuple(textless))


def _from_workbook(content: bytes) -> Document:
    tables = ((name, as_table(rows)) for name, rows in sheets_of(io.BytesIO(content)))
    return Document("\n\n".join(f"## {name}\n{table}" for name, table in tables if table))


def _by_markitdown(converter: str, content: bytes) -> Document:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from markitdown import StreamInfo, converters

        as_written = {"escape_underscores": False, "escape_asterisks": False}
        read = getattr(converters, converter)().convert(io.BytesIO(content), StreamInfo(charset="utf-8"), **as_written)
    return Document(read.markdown)


CONVERTERS: dict[str, Callable[[bytes], Document]] = {
    ".pdf": _from_pdf,
    ".xlsx": _from_workbook,
    ".docx": partial(_by_markitdown, "DocxConverter"),
    ".pptx": partial(_by_markitdown, "PptxConverter"),
    **dict.fromkeys(_WEB_PAGES, partial(_by_markitdown, "HtmlConverter")),
}
