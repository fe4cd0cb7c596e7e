"""Which of a user's files are read, how they are cut, and how questions find their evidence."""

import datetime
import os
import socket

import docx
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ruler.core.errors import UsageError
from ruler.core.progress import Progress
from ruler.suites.documents import library as libraries
from ruler.suites.documents.conversion import document_at
from ruler.suites.documents.library import open_library
from ruler.suites.documents.passages import passages_of
from ruler.text.words import holds
from tests.support import office

CODE = "def f(x):\n\tif x:\n        return  1\n\n| a | b |\n|---|---|"


class Notes(Progress):
    text = ""

    def note(self, message):
        self.text += f"{message}\n"


@pytest.fixture
def folder(tmp_path):
    def write(files):
        for name, content in files.items():
            (path := tmp_path / "repo/docs" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "repo/docs"

    return write


def test_only_documents_are_read_and_each_skip_has_its_reason(folder, monkeypatch):
    skipped = {
        ".env": "hidden",
        "build.log": "in .gitignore",
        "sub/draft.md": "in .gitignore",
        "node_modules/a/readme.md": "generated or vendored",
        "logo.png": "binary",
        "broken.docx": "damaged",
        "old.doc": "save it as .docx",
        "q.csv": "the questions",
        "model/synthetic/4096/manifest.json": "results of ruler",
    }
    read = {
        "a.py": CODE,
        "keep.log": "Kept.",
        "sub/b.rst": "Größe".encode("utf-16"),
        "web.html": '<img src="http://127.0.0.1:9/a"><p>Hi',
    }
    others = {
        "../.git/HEAD": "",
        "../.gitignore": "*.log\n!keep.log",
        "sub/.gitignore": "/draft.md",
        "blob": bytes(range(256)) * 9,
    }
    root = folder(dict.fromkeys(skipped, "text") | read | others)
    office.write_pdf(root / "scan.pdf", [])
    os.mkfifo(root / "pipe")
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("It reached for the network."))
    library = open_library(root, 256, [root / "q.csv"], notes := Notes())
    assert library.names == list(read) and library.headed(0) == f"=== a.py ===\n{CODE}" and library.text(2) == "Größe"
    for name, reason in (skipped | {"scan.pdf": "has no text", "blob": "binary", "pipe": "not a plain file"}).items():
        shown = name if name.startswith("sub") else name.partition("/")[0]
        assert any(shown in line and reason in line for line in notes.text.splitlines()), name


def test_a_missing_extra_is_named_and_stops_nothing_else(folder, monkeypatch):
    monkeypatch.setattr("ruler.suites.documents.conversion._LIBRARIES", ["not_installed"])
    library = open_library(folder({"a.md": "Text.", "b.pdf": "%PDF"}), 256, [], notes := Notes())
    assert library.names == ["a.md"] and "Skipped b.pdf: needs the extra `documents`" in notes.text


def test_the_index_is_kept_until_a_file_changes(folder):
    root, notes = folder({"a.md": "One."}), Notes()
    texts = [open_library(root, 256, [], notes).text(0) for _ in range(2)]
    texts.append(open_library(folder({"a.md": "Three."}), 256, [], notes).text(0))
    assert texts == ["One.", "One.", "Three."] and notes.text.count("Indexing") == 2


def test_too_much_text_is_refused_before_it_is_indexed(folder, monkeypatch):
    monkeypatch.setattr(libraries, "MOST_TEXT", 1000)
    with pytest.raises(UsageError, match="past the limit"):
        open_library(folder({"a.md": "word " * 300}), 256, [], notes := Notes())
    assert not notes.text


@given(
    st.lists(
        st.sampled_from(["word ", "Stop. ", "\n", "\n\n", "    ", "# Title\n", "日本語。", "x" * 90]),
        min_size=1,
        max_size=200,
    )
)
def test_passages_lose_nothing_and_stay_near_their_size(parts):
    passages = list(passages_of(text := "".join(parts), 32))
    assert "".join("".join(passages).split()) == "".join(text.split())
    assert all(passage in text and len(passage) <= 1.3 * 4 * 32 for passage in passages)


def test_passages_end_with_a_paragraph_and_never_with_a_heading():
    sections = [f"## Part {number}\n\n" + "Some words here. " * 12 + "The end." for number in range(9)]
    assert all(passage.endswith("The end.") for passage in passages_of("\n\n".join(sections), 110))


def read(root):
    library = open_library(root, 256, [], notes := Notes())
    return [library.text(number) for number in range(len(library))], notes.text


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_each_passage_of_a_table_has_its_header_and_no_cells_run_together(folder, delimiter):
    rows = [["part", "least", "most"], *([f"A{number}", str(233 + number), "300"] for number in range(300))]
    passages, _ = read(folder({"parts.csv": "\r\n".join(map(delimiter.join, rows))}))
    assert len(passages) > 4 and all(
        each.startswith("| part | least | most |\n| --- | --- | --- |\n| A") for each in passages
    )
    lines = [line for each in passages for line in each.splitlines()[2:]]
    assert len(lines) == 300 and lines[17] == "| A17 | 250 | 300 |" and holds(passages[0], "250")


def test_a_table_in_word_repeats_its_header_and_text_is_not_escaped(folder):
    root, document = folder({"a.html": "<p>Set HF_TOKEN to 2*3.</p>"}), docx.Document()
    table = document.add_table(0, 2)
    for cells in [("Variable", "Meaning"), *((f"MAX_SIZE_{number}", "A limit on something") for number in range(100))]:
        for cell, text in zip(table.add_row().cells, cells, strict=True):
            cell.text = text
    document.save(root / "b.docx")
    page, *passages = read(root)[0]
    assert page == "Set HF_TOKEN to 2*3." and "| MAX_SIZE_99 |" in passages[-1]
    assert len(passages) > 2 and all(each.count("| Variable | Meaning |") == 1 for each in passages)


def test_a_cell_is_read_as_its_spreadsheet_shows_it(folder):
    cells = [
        ("02134", "General", "02134"),
        ("NA", "General", "NA"),
        (0.065, "0.0%", "6.5%"),
        (2134, "00000", "02134"),
        (-1577, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', "($1,577.00)"),
        (1200, "[$USD] #,##0", "USD 1,200"),
        (1234.5, "#,##0.00\\ [$€-407]", "1,234.50 €"),
        (2.675, "0.00", "2.68"),
        (0.1 + 0.2, "General", "0.3"),
        (123456789012345, "General", "123456789012345"),
        (True, "General", "TRUE"),
        (datetime.date(2024, 3, 4), "d mmmm yyyy", "4 March 2024"),
        (datetime.date(2024, 3, 4), "mm-dd-yy", "2024-03-04"),
        (datetime.time(9, 5), "h:mm", "9:05"),
    ]
    root, book = folder({"a.md": "Text."}), openpyxl.Workbook()
    for row in (["Rates for 2024"], [], ["Item", "Value"]):
        book.active.append(row)
    for value, number_format, _ in cells:
        book.active.append(["x", value])
        book.active.cell(book.active.max_row, 2).number_format = number_format
    book.create_sheet("Salaries").append(["Not for show"])
    book["Salaries"].sheet_state = "hidden"
    book.save(root / "b.xlsx")
    table = "\n".join(["| Item | Value |", "| --- | --- |", *(f"| x | {shown} |" for _, _, shown in cells)])
    assert read(root)[0][1:] == [f"## Sheet\nRates for 2024\n\n{table}"]


def test_a_pdf_in_two_columns_is_read_column_by_column(folder):
    columns = [[f"The {side} column has line {number}." for number in range(9)] for side in ("left", "right")]
    office.write_pages((root := folder({"a.md": "Text."})) / "paper.pdf", [columns])
    assert read(root)[0][1].splitlines() == [*columns[0], *columns[1]]


def test_a_long_pdf_is_read_and_its_pages_with_no_text_are_named(folder):
    pages = [[] if number in (3, 4, 5, 650) else [[f"This is page {number}."]] for number in range(1, 701)]
    office.write_pages((root := folder({"a.md": "Text."})) / "long.pdf", pages)
    passages, notes = read(root)
    assert " ".join(passages).count("This is page") == 696 and passages[-1].endswith("page 700.")
    assert "4 pages have no text" in notes and "long.pdf: 3-5, 650" in notes


def test_hidden_rows_and_columns_of_a_workbook_stay_private(tmp_path):
    book = openpyxl.Workbook()
    for row in [("role", "salary", "days"), ("cook", 91_000, 25), ("spy", 99_000, 30), ("clerk", 52_000, 28)]:
        book.active.append(row)
    book.active.column_dimensions["B"].hidden = book.active.row_dimensions[3].hidden = True
    book.save(tmp_path / "rates.xlsx")
    lines = document_at(tmp_path / "rates.xlsx").text.splitlines()
    assert lines[1:] == ["| role | days |", "| --- | --- |", "| cook | 25 |", "| clerk | 28 |"]
