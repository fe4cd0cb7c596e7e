"""Which of a user's files are read, how they are cut, and how questions find their evidence."""

import json
import os
import socket

import openpyxl
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ruler.core.errors import UsageError
from ruler.core.progress import Progress
from ruler.suites.documents import library as libraries
from ruler.suites.documents.evidence import usable_questions
from ruler.suites.documents.library import open_library
from ruler.suites.documents.matching import WORDS_FOUND
from ruler.suites.documents.passages import passages_of
from ruler.suites.documents.question_file import read_question_file
from ruler.suites.scoring import AnswerKey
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


@pytest.mark.parametrize(
    ("reference", "answer", "score"),
    [
        ("35 days", "**35 DAYS.**", 1),
        ("35", "350 days", 0),
        ("3", "About 3.5", 0),
        ("35", "3, 5", 0),
        ("1000", "$1,000", 1),
        ("art", "a party", 0),
        ("U.S.", "the US", 1),
        ("e-mail", "By email", 1),
        ("the Nile", "Nile", 1),
        ("C++", "C#", 0),
        ("A320", "B-320", 0),
        ("A-12", "B-12", 0),
        ("A320", "an A-320", 1),
        ("SN123", "SN123B", 0),
        ("10 MB", "10MB", 1),
        ("3 5", "35", 0),
        ("3.5", "3.5.", 1),
        ("-5", "5", 0),
        ("5", "\u22125", 0),
        ("5", "3-5", 1),
        ("$500", "€500", 0),
        ("$500", "500 dollars", 1),
        ("<10", "> 10", 0),
        ("राम", "रोम", 0),
        ("--max_cost", "Use `--max-cost`.", 1),
        ("北京", "首都是北京市", 1),
        ("Backups run nightly and stay for thirty days offsite", "backups stay thirty days", 8 / 11),
    ],
)
def test_an_answer_is_matched_by_whole_words(reference, answer, score):
    assert WORDS_FOUND.score(answer, AnswerKey([reference])) == pytest.approx(score)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.csv", 'Question,Answer,Source\n"Who, then?",35,a.md\n,,\n'),
        ("q.csv", "Our test set\n\nQUERY ; Ground Truth ; file\nWho, then?; 35; a.md"),
        ("q.csv", 'Question #,Question,Answer,File\n49,"Who, then?",35,a.md'),
        ("q.tsv", "id\tuser_input\tanswer\treference\treference_contexts\n1\tWho, then?\tsaid\t35\t['a.md']"),
        ("q.jsonl", '{"question": "Who, then?", "answers": [35], "documents": ["a.md"]}\n\n'),
        ("q.json", '[{"query": "Who, then?", "answers": {"text": ["35"]}, "contexts": [{"text": "a.md"}]}]'),
        ("q.json", '{"question": ["Who, then?"], "ground_truth": [35.0], "contexts": [["a.md"]]}'),
        ("q.json", '{"version": 1, "data": [{"Question": "Who, then?", "Answer": "35", "Documents": "a.md"}]}'),
        ("q.xlsx", None),
    ],
)
def test_questions_are_read_as_people_save_them(tmp_path, name, content):
    if content:
        (tmp_path / name).write_text(content)
    else:
        pandas.DataFrame({"Question": ["Who, then?"], "Answer": [35], "File": ["a.md"]}).to_excel(
            tmp_path / name, startrow=2
        )
    (row,), _ = read_question_file(tmp_path / name)
    assert (row.question, row.answers, row.evidence) == ("Who, then?", ["35"], ["a.md"])


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("q.csv", "ask,reply\na,b", "these were found: ask,reply"),
        ("q.csv", "question,answer\nWho, then?,35", "line 2: there are more cells"),
        ("q.csv", 'question,answer\n"Who?,35\nWhat?,36', "quotation mark"),
        ("q.csv", "question,answer\n", "has no questions"),
        ("q.jsonl", '{"question": "a", "answer": "b"}\n{"question": "a"', "line 2: not valid JSON"),
        ("q.json", "[1]", "item 1"),
        ("q.xlsx", "text", "damaged"),
    ],
)
def test_a_fault_in_the_questions_is_named(tmp_path, name, content, words):
    (tmp_path / name).write_text(content)
    with pytest.raises(UsageError, match=words):
        read_question_file(tmp_path / name)


def test_each_question_gets_its_evidence_or_a_reason(folder, tmp_path):
    files = {f"desk{number:02}.md": f"Desk {number} is blue." for number in range(20)}
    files |= {"logs.md": "Audit logs are kept for 35 days.", "sub/backups.md": "Backups are kept for 35 days, offsite."}
    library = open_library(folder(files), 256, [], Progress())
    rows = [
        ("How long are backups kept?", "35 days", None, ["sub/backups.md"]),
        ("How long is that kept?", "35", "Logs", ["logs.md"]),
        ("Are both kept as long?", "yes", "logs.md; docs/sub/backups.md", ["logs.md", "sub/backups.md"]),
        ("What colour is it?", "blue", ["desk 7 is BLUE"], ["desk07.md"]),
        ("Where do they go?", "offsite", "gone.md", ["sub/backups.md"]),
        ("What about backups?", "They are kept offsite for a period of 35 days", None, ["sub/backups.md"]),
        ("Which colour do desks have?", "blue", None, "proves nothing"),
        ("Who is the boss?", "Ada", None, "found in no evidence"),
        ("how long are backups kept", "35", None, "same question"),
        ("Why?", "", None, "is empty"),
    ]
    (tmp_path / "q.json").write_text(json.dumps([{"question": q, "answer": a, "documents": d} for q, a, d, _ in rows]))
    found = usable_questions(tmp_path / "q.json", library, 256, notes := Notes())
    evidence = {each.text: [library.names[library.file_of[number]] for number in each.evidence] for each in found}
    assert evidence == {question: names for question, _, _, names in rows if isinstance(names, list)}
    for number, (question, _, _, reason) in enumerate(rows[6:], start=7):
        heading, _, rest = notes.text.partition(reason)[2].partition("\n")
        assert rest.startswith(f"  item {number}: {question}"), heading


def test_a_question_is_asked_once_whatever_evidence_its_rows_name(folder, tmp_path):
    library = open_library(folder({f"{name}.md": "Logs are kept for 35 days." for name in "abc"}), 256, [], Progress())
    (tmp_path / "q.csv").write_text("question,answer,file\n" + "".join(f"How long?,35,{name}.md\n" for name in "abc"))
    assert len(usable_questions(tmp_path / "q.csv", library, 256, Progress())) == 1


def test_an_answer_that_excel_shows_in_another_form_gets_a_warning(tmp_path, caplog):
    book = openpyxl.Workbook()
    book.active.append(["Question", "Answer"])
    book.active.append(["How much?", 0.15])
    book.active["B2"].number_format = "0%"
    book.save(tmp_path / "q.xlsx")
    assert read_question_file(tmp_path / "q.xlsx")[0][0].answers == ["0.15"] and "B2 as 0.15" in caplog.text
