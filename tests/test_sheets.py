"""Question sheets as people and their tools write them, and how each question finds its evidence."""

import json

import openpyxl
import pandas
import pytest

from ruler.core.errors import UsageError
from ruler.core.progress import Progress
from ruler.suites.documents.library import open_library
from ruler.suites.documents.question_file import read_question_file
from ruler.suites.documents.questions import read_sheet
from tests.test_document_files import Notes

ASKED = "Who, then?"
SHEETS = {
    "plain.csv": 'Question,Answer,Source\n"Who, then?",35,a.md\n,,\n',
    "titled.csv": "Our test set\n\nQUERY ; Ground Truth ; file\nWho, then?; 35; a.md",
    "numbered.csv": 'Question #,Question,Answer,File\n49,"Who, then?",35,a.md',
    "reference_is_a_file.csv": 'Question,Answer,Reference\n"Who, then?",35,a.md',
    "lines.jsonl": '{"question": "Who, then?", "answers": [35], "documents": ["a.md"]}\n\n',
    "squad.json": [{"query": ASKED, "answers": {"text": ["35"]}, "contexts": [{"text": "a.md"}]}],
    "wrapped.json": {"version": 1, "data": [{"Question": ASKED, "Answer": "35", "Documents": "a.md"}]},
    "ragas.tsv": "user_input\tanswer\treference\treference_contexts\nWho, then?\tsaid\t35\t['<1-hop>\\n\\na.md']",
    "ragas_old.json": {"question": [ASKED], "answer": ["said"], "ground_truth": [35.0], "contexts": [["a.md"]]},
    "deepeval.json": [{"input": ASKED, "actual_output": None, "expected_output": "35", "context": ["a.md"]}],
    "deepeval.csv": 'input,actual_output,expected_output,context,source_file\n"Who, then?",,35,,a.md',
    "promptfoo.csv": 'query,context,__expected1,__expected2\n"Who, then?",a.md,icontains: 35,latency(500)',
    "promptfoo.yaml": "tests:\n- vars: {query: 'Who, then?', context: a.md}\n  assert: [{type: factuality, value: 35}]",
    "langsmith.jsonl": json.dumps({"inputs": {"question": ASKED}, "outputs": {"answer": "35", "source": "a.md"}}),
    "langsmith.csv": 'input_question,output_answer,output_source\n"Who, then?",35,a.md',
    "azure.jsonl": json.dumps({"query": ASKED, "response": "said", "ground_truth": "35", "context": "a.md"}),
    "azure_chat.jsonl": json.dumps({"question": ASKED, "truth": "35[a.md#page=7]"}),
    "financebench.jsonl": json.dumps(
        {"doc_name": "b", "question": ASKED, "answer": "35", "evidence": [{"evidence_text": "a.md", "doc_name": "b"}]}
    ),
    "docugami.csv": '\ufeffQuestion,Source Docs,Question Type,Answer\n"Who, then?",a.md,Single-Doc,35',
}


def written(path, content):
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def said(row):
    return row.question, row.answers, [each.text for each in row.evidence]


@pytest.mark.parametrize("name", SHEETS)
def test_questions_are_read_as_people_save_them(tmp_path, name):
    (row,), _ = read_question_file(written(tmp_path / name, SHEETS[name]))
    assert said(row) == (ASKED, ["35"], ["a.md"])


def test_a_workbooks_questions_come_from_each_tab_that_has_some_as_they_are_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Our test set", "Read me first"])
    for name in ("Rates", "Fees"):
        sheet = book.create_sheet(name)
        for row in ([name], [], ["Question", "Answer"], [f"{name}?", 0.15]):
            sheet.append(row)
        sheet["B4"].number_format = "0%"
    book.save(tmp_path / "q.xlsx")
    rows, _ = read_question_file(tmp_path / "q.xlsx")
    assert [(row.where, *said(row)) for row in rows] == [
        (f"{n}, row 4", f"{n}?", ["15%"], []) for n in ("Rates", "Fees")
    ]


def test_only_short_answers_are_split_into_choices_and_yaml_keeps_its_words(tmp_path):
    long = "It has two tasks; the first masks words, and the second predicts the next sentence."
    sheet = {"questions": ["A?", "B?"], "ground_truths": [long, "Ada; Bo"]}
    assert [row.answers for row in read_question_file(written(tmp_path / "q.json", sheet))[0]] == [
        [long],
        ["Ada", "Bo"],
    ]
    rows, _ = read_question_file(
        written(tmp_path / "q.yaml", "- {question: A, answer: No}\n- {question: B, answer: 02134}")
    )
    assert [row.answers for row in rows] == [["No"], ["02134"]]


def test_ambiguous_columns_take_a_flag(tmp_path):
    path = written(tmp_path / "q.csv", "Ask,Answer,Reference\nWho?,35,They are kept for 35 days")
    with pytest.raises(UsageError, match=r"under 'Reference' or under 'Answer'\. Say which with --answer_column"):
        read_question_file(path, {"question": "ask"})
    (row,), _ = read_question_file(path, {"question": "ask", "answer": "Answer", "evidence": "Reference"})
    assert said(row) == ("Who?", ["35"], ["They are kept for 35 days"])
    with pytest.raises(UsageError, match="Did you mean 'Answer'"):
        read_question_file(path, {"question": "ask", "answer": "Answr"})


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("q.csv", "ask,reply\na,b", "these were found: ask,reply"),
        ("q.csv", "question,answer\nWho, then?,35", "line 2: there are more cells"),
        ("q.csv", 'question,answer\n"Who?,35\nWhat?,36', "quotation mark"),
        ("q.csv", "question,answer\n", "has no questions"),
        ("q.csv", "question,answer,answer\nWho?,35,36", "may be under"),
        ("q.jsonl", '{"question": "a", "answer": "b"}\n{"question": "a"', "line 2: not valid JSON"),
        ("q.json", "[1]", "item 1"),
        ("q.json", '[\n{"question": "a", "answer": "b",}\n]', "line 2: not valid JSON"),
        ("q.csv", "question,answer\nWho?,", r"answer \(empty\)"),
        ("q.yaml", "- {question: a", "not valid YAML"),
        ("q.xlsx", "text", "damaged"),
    ],
)
def test_a_fault_in_the_questions_is_named(tmp_path, name, content, words):
    with pytest.raises(UsageError, match=words):
        read_question_file(written(tmp_path / name, content))


@pytest.fixture
def sort_out(tmp_path):
    """Gives each question's evidence by its files' names, and the notes."""

    def call(files, rows, most_evidence=2000):
        (root := tmp_path / "docs").mkdir(exist_ok=True)
        for name, text in files.items():
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_text(text)
        library = open_library(root, 256, [], Progress())
        rows = [dict(zip(("question", "answer", "evidence"), row, strict=False)) for row in rows]
        sheet = read_sheet(written(tmp_path / "q.json", rows), {}, library, most_evidence, notes := Notes())
        call.sheet, wordings = sheet, [each for question in sheet.questions for each in question.wordings]
        names = {
            each.text: [library.names[library.file_of[n]] for part in each.evidence for n in part] for each in wordings
        }
        return names, notes.text

    return call


DESKS = {f"desk{number:02}.md": f"Desk {number} is {'blue' if number < 12 else 'red'}." for number in range(30)}


def check(sort_out, files, rows):
    evidence, notes = sort_out(DESKS | files, [row[:3] for row in rows])
    assert evidence == {question: names for question, _, _, names in rows if isinstance(names, list)}, evidence
    for number, (question, _, _, reason) in enumerate(rows, start=1):
        if isinstance(reason, str):
            listed = notes.partition(reason)[2].partition("\nLeft")[0].partition("\nAsked")[0]
            assert f"  item {number}: {question}" in listed, notes


def test_each_question_gets_its_evidence_or_a_reason(sort_out):
    files = {"logs.md": "Audit logs are kept for 35 days.", "sub/backups.md": "Backups are kept for 35 days, offsite."}
    files |= {"parts.csv": "part,least,most\nA17,250,300", "leave.md": "Parental leave lasts sixteen weeks."}
    rows = [
        ("How long are backups kept?", "35 days", None, ["sub/backups.md"]),
        ("How long is that kept?", "35", "Logs", ["logs.md"]),
        ("Are both kept as long?", "yes", "logs.md; docs/sub/backups.md", ["logs.md", "sub/backups.md"]),
        ("What colour is it?", "blue", ["desk 7 is BLUE"], ["desk07.md"]),
        ("What is the least for A17?", "250", None, ["parts.csv"]),
        ("How long is parental leave?", "16 weeks", "*leav*", ["leave.md"]),
        ("What about backups?", "They are kept offsite for a period of 35 days", None, ["sub/backups.md"]),
        ("Where do they go?", "offsite", "gone.md", "not among the documents"),
        ("Which colour do desks have?", "blue", None, "proves nothing"),
        ("Who is the boss?", "Ada", None, "found in no passage"),
        ("how long are backups kept", "35", None, "same question"),
        ("Why?", "", None, "is empty"),
    ]
    check(sort_out, files, rows)


def test_a_question_that_needs_two_places_gets_both_or_is_left_out(sort_out):
    owner, lead = "The service Falcon is owned by the team Quartz.", "Quartz is led by Ada Byrne."
    files = {"owners.md": owner, "teams.md": lead, "sites.md": "Our depot stands in Tromsø."}
    rows = [
        ("Who leads the team that owns Falcon?", "Ada Byrne", None, ["teams.md", "owners.md"]),
        ("Who is in charge of Falcon?", "Byrne", [owner, lead], ["teams.md", "owners.md"]),
        ("Who leads, and where is the depot?", "Ada Byrne, Tromsø", None, "found in no passage"),
        ("Who answers for Falcon?", "Ada", [lead, "A line that no file has at all."], "not among the documents"),
    ]
    check(sort_out, files, rows)


def test_evidence_that_is_too_long_is_not_cut(sort_out):
    files = {f"{name}.md": f"The {name} wing opened late. " * 30 for name in ("east", "west")}
    rows = [
        ("Were both a success?", "yes", "east.md; west.md"),
        ("And?", "late", list(files.values())),
        ("Is desk 1 blue?", "yes", "desk01.md"),
    ]
    evidence, notes = sort_out(DESKS | files, rows, most_evidence=300)
    assert (
        list(evidence) == ["Is desk 1 blue?"]
        and "longer than --max_evidence" in notes
        and "too long to give whole" in notes
    )


def test_another_firms_filing_with_the_same_number_is_no_evidence(sort_out):
    statement = "Cash flows of the year. Purchases of property, plant and equipment were (1,577) and dividends were {}."
    files = {"ACME_2018.md": f"Acme. {statement.format('2,480')}"}
    elsewhere = [{"evidence_text": statement.format("2,480"), "doc_name": "ZENITH_2018"}]
    rows = [
        ("What did Acme spend on equipment (in USD millions)?", "$1577.00", None, ["ACME_2018.md"]),
        ("What did Zenith spend on equipment?", "$1577.00", None, "found in no passage"),
        ("What did ZNTH spend on equipment?", "1577", None, "found in no passage"),
        ("What did it spend on plant?", "$1577.00", "ZENITH_2018", "not among the documents"),
        ("What did it spend on property?", "$1577.00", elsewhere, "not among the documents"),
    ]
    check(sort_out, files, rows)


PAIRS = [(f"Where is safe {number} kept?", f"Room R{number}") for number in range(6)]
SAFES = {f"safe{number}.md": f"Safe {number} stands in Room R{number}." for number in range(6)}


@pytest.mark.parametrize("name", ["old questions.csv", "notes.md", "export.json"])
def test_a_copy_of_the_sheet_is_left_out_and_named(sort_out, name):
    table = pandas.DataFrame(PAIRS, columns=["q", "a"])
    copy = {"csv": table.to_csv(), "md": "\n".join(map(" ".join, PAIRS)), "json": table.to_json()}[
        name.partition(".")[2]
    ]
    evidence, notes = sort_out(SAFES | {name: copy}, PAIRS)
    assert f"Left out {name}: a copy of the questions" in notes and list(evidence.values()) == [
        [each] for each in SAFES
    ]


def test_a_faq_that_alone_answers_the_questions_is_no_copy(sort_out):
    evidence, notes = sort_out(DESKS | {"faq.md": "\n".join(map(" ".join, PAIRS))}, PAIRS)
    assert "a copy" not in notes and list(evidence.values()) == [["faq.md"]] * 6


def test_wordings_of_one_question_are_one_and_a_repeated_row_is_asked_once(sort_out):
    forms = [
        "Where is safe {} kept?",
        "Which room has safe {}?",
        "Safe {} is where?",
        "Locate safe {}.",
        "Locate safe {}.",
    ]
    _, notes = sort_out(SAFES, [(form.format(number), f"room R{number}") for form in forms for number in range(6)])
    assert [len(each.wordings) for each in sort_out.sheet.questions] == [4] * 6 and "so they count as 6" in notes


def test_a_model_that_is_named_only_in_passing_gets_no_evidence_from_another(sort_out):
    paper = "\n\n".join(f"Orca is open: its weights, code and logs are released, part {n}. " * 16 for n in range(20))
    files = {"orca.md": paper, "survey.md": f"{'Other work exists. ' * 900}\n\nSee also GLM-130B."}
    answer = "Its weights, code and training logs are all released in the open."
    rows = [(f"What does {name} release, like Orca?", answer) for name in ("GLM-130B", "the team")]
    assert list(sort_out(DESKS | files, rows)[0]) == [rows[1][0]]
