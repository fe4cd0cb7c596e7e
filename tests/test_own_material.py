"""Users' documents, task files, questions, wording and families."""

import json
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ruler.core.progress import Progress
from ruler.suites.materials import Materials
from ruler.suites.ruler.qa import _Shelf
from ruler.text import datafiles
from ruler.text.counting import PieceCounter
from ruler.text.own_material import Corpus, read_questions
from ruler.text.tokenizers import load_tokenizer
from tests.conftest import ROOT
from tests.support.reader import context_of
from tests.support.recount import check_lengths
from tests.support.results import manifest, rows, scores, summary

EXAMPLES = ROOT / "data/examples"
FRENCH = "Le café était fermé à cause de la grève. L’élève déçu a traversé la forêt. "
JAPANESE = "今日は天気がいいので、公園へ散歩に行きました。駅の近くに新しい図書館ができたそうです。"
CHINESE = "今天的天气很好，我们一起去公园散步。火车站附近新开了一家图书馆，里面有很多书。"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((FRENCH, encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252")),
        (JAPANESE, "cp932"),
        (CHINESE, "gb18030"),
        ("Сегодня хорошая погода, и мы идём гулять в парк. ", "cp1251"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    (tmp_path / "text.txt").write_bytes((f"{text}\r\n" * 20).encode(encoding))
    assert Corpus(tmp_path / "text.txt").text == " ".join([text.strip()] * 20)


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1))
def test_valid_utf_8_is_never_taken_for_another_encoding(tmp_path, text):
    for value in (text, "Dië Vâbé-Leçbâlé", "Rone 👩‍🎨 ✅", "±§¶©®", "a " * 200_000 + "é"):
        (tmp_path / "text.txt").write_text(f"name: {value}", encoding="utf-8")
        assert Corpus(tmp_path / "text.txt").text == f"name: {value}"


def test_a_guessed_encoding_is_named(run, tmp_path):
    for encoding in ("utf-8", "utf-16", "cp1252"):
        (tmp_path / "text.txt").write_bytes((FRENCH * 20).encode(encoding))
        ran = run(haystack=tmp_path / "text.txt", dry_run=True)
        assert ("text.txt is read as cp1252" in ran.err) == ("is read as" in ran.err) == (encoding == "cp1252")


def test_a_folder_takes_the_place_of_the_essays(run, cli, server, folder, tokenizer, tmp_path):
    corpus = tmp_path / "corpus"
    (corpus / "more").mkdir(parents=True)
    (corpus / "a.md").write_text("# Title\n\nFirst <|endoftext|> file, with {braces}.")
    (corpus / "more/b.jsonl").write_text('{"text": "Second file."}\n\n{"text": "Its\\nnext row."}\n')
    (corpus / "picture.png").write_bytes(b"\x89PNG\0")
    (corpus / "binary.txt").write_bytes(bytes(range(256)) * 9)
    flags = {"tasks": "niah_single_2", "max_seq_length": 4096}
    ran = run(**flags, haystack=corpus)
    assert scores(folder(4096)) == {"niah_single_2": 100}
    assert (
        "# Title First <|endoftext|> file, with {braces}. Second file. Its next row. # Title" in server.posts[0].prompt
    )
    assert all(words in ran.err for words in ("picture.png", "binary.txt (not text)", "too short"))
    assert "Not comparable with published scores: made with --haystack" in ran.out
    check_lengths(server.posts, 4096, tokenizer)

    run(**flags, run_name="essays")
    assert "Differs in haystack: not set for essays" in cli("compare", folder(4096, "essays"), folder(4096)).out
    assert run(**flags, haystack=corpus.rename(tmp_path / "moved")).code == 0
    (tmp_path / "moved/a.md").write_text("Changed.")
    assert run(**flags, haystack=tmp_path / "moved").code == 2


@pytest.mark.parametrize(
    "text", [JAPANESE * 900, CHINESE.replace("。", "") * 900, "x" * 90_000, "no full stops here " * 9000], ids=range(4)
)
def test_text_without_spaces_or_sentences_fits_the_length(run, server, folder, tokenizer, tmp_path, text):
    (tmp_path / "text.txt").write_text(text, encoding="utf-8")
    run(tasks="niah_multiquery", max_seq_length=6000, haystack=tmp_path / "text.txt")
    check_lengths(server.posts, 6000, tokenizer)
    assert scores(folder(6000)) == {"niah_multiquery": 100}
    assert (
        len({depth for row in rows(folder(6000) / "data/niah_multiquery/validation.jsonl") for depth in row["depths"]})
        > 8
    )


def test_the_example_task_file(run, server, folder, tokenizer):
    ran = run(task_file=EXAMPLES / "tasks.yaml", tasks="custom,vt", max_seq_length=4096)
    assert summary(folder(4096)) == {
        "vt": (100, "0/4"),
        "vt_two_chains": (100, "0/4"),
        "niah_eight_values": (100, "0/4"),
        "handbook": (0, "0/3"),
    }
    assert "effective length: 4096" in ran.out and "Not in the official average" in ran.out and "--task_file" in ran.out
    check_lengths(server.posts, 4096, tokenizer)
    for row, source in zip(
        rows(folder(4096) / "data/handbook/validation.jsonl"), rows(EXAMPLES / "questions.jsonl"), strict=True
    ):
        assert row["outputs"] == source["answers"] and all(
            row["input"].count(text) == 1 for text in source["documents"]
        )


def test_every_argument_has_its_effect(run, folder, tmp_path):
    (tmp_path / "tasks.yaml").write_text(
        "five: {task: common_words_extraction, args: {num_cw: 5, freq_cw: 9, freq_ucw: 2}}\n"
        "short: {task: freq_words_extraction, args: {alpha: 1.5, vocab_size: 7, coded_wordlen: 3}}\n"
        "many: {task: niah, args: {type_haystack: noise, type_needle_v: words, num_needle_k: 50, num_needle_q: 2}}\n"
        "deep: {task: niah, args: {num_needle_q: 60}}\n"
        "long: {task: variable_tracking, args: {num_chains: 3, num_hops: 20}}\n"
    )
    run(task_file=tmp_path / "tasks.yaml", tasks="custom", max_seq_length=6000)
    five, short, many = (rows(folder(6000) / f"data/{name}/validation.jsonl")[0] for name in ("five", "short", "many"))
    assert " 5 " in five["answer_prefix"] and "the 5 most" in five["input"] and len(five["outputs"]) == 5
    assert set(Counter(re.split(r" ?\d+\. ", five["input"].split("\n")[-2])[1:]).values()) == {9, 2}
    words = set(context_of(short["input"], "freq_words_extraction").split())
    assert len(words) == 7 and {len(word) for word in words} == {3}
    assert many["answer_prefix"].count(", and ") == 1 and many["input"].count(" is: ") == 50
    assert [scores(folder(6000))[name] for name in ("short", "many", "deep", "long")] == [100] * 4


def test_changed_task_parameters_are_refused(run, tmp_path):
    for hops, code in ((2, 0), (3, 2)):
        (tmp_path / "tasks.yaml").write_text(f"mine: {{task: variable_tracking, args: {{num_hops: {hops}}}}}")
        ran = run(task_file=tmp_path / "tasks.yaml", tasks="mine")
        assert ran.code == code
    assert "task mine: num_hops=2 there, num_hops=3 now" in ran.err
    assert run(task_file=tmp_path / "tasks.yaml", tasks="mine", max_seq_length="2k").code == 2


def test_official_tasks_may_be_spelt_out_as_nvidia_does(cli, tmp_path):
    spelt = {
        "type_haystack": "noise",
        "type_needle_k": "words",
        "type_needle_v": "numbers",
        "num_needle_k": 1,
        "num_needle_v": 1,
    }
    tasks = {
        "niah_single_1": {"task": "niah", "args": spelt},
        "fwe": {"task": "freq_words_extraction", "args": {"alpha": 2}},
    }
    (tmp_path / "tasks.yaml").write_text(json.dumps(tasks))
    assert cli("tasks", task_file=tmp_path / "tasks.yaml").out == cli("tasks").out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "mine: {task: niah, args: {num_needles_k: 2}}",
            "task 'mine': unknown key 'num_needles_k'. Did you mean 'num_needle_k'?",
        ),
        ("mine: {task: niah, args: {num_needle_k: 0}}", "task 'mine': num_needle_k must be from 1"),
        ("mine: {task: niah, args: {num_needle_k: yes}}", "num_needle_k must be a whole number"),
        ("mine: {task: niah, args: {type_haystack: esay}}", "Did you mean 'essay'?"),
        ("mine: {task: naih}", "Did you mean 'niah'?"),
        ("mine: {task: qa}", "'dataset' is missing"),
        ("mine: {task: qa, args: {dataset: absent.jsonl}}", "there is no file"),
        ("mine: {task: freq_words_extraction, args: {alpha: 1}}", "alpha must be from"),
        ("mine: {task: niah}\nmine: {task: qa}", "line 2: not valid YAML ('mine' is given twice)"),
        ("../mine: {task: niah}", "a name takes"),
        ("vt: {task: variable_tracking, args: {num_hops: 9}}", "redefines vt (num_hops)"),
        ("mine:\n\ttask: niah", "line 2: not valid YAML"),
        ("", "must hold entries"),
    ],
)
def test_a_wrong_task_file_is_named_with_its_task_and_key(cli, tmp_path, content, message):
    (tmp_path / "mine.yaml").write_text(content)
    ran = cli("tasks", task_file=tmp_path / "mine.yaml")
    assert ran.code == 2 and "mine.yaml" in ran.err and message in ran.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"question": "q", "answer": "a", "documents": ["d"]}', "'answers' is missing. Rename 'answer' to it."),
        ('{"question": "q", "answers": [""], "documents": ["d"]}', "none of them empty"),
        ('{"question": "q",', "not valid JSON"),
    ],
)
def test_a_wrong_question_is_named_with_its_line(cli, tmp_path, line, message):
    (tmp_path / "mine.yaml").write_text("mine: {task: qa, args: {dataset: q.jsonl}}")
    (tmp_path / "q.jsonl").write_text(f"\n{line}\n")
    ran = cli("tasks", task_file=tmp_path / "mine.yaml")
    assert ran.code == 2 and "q.jsonl, line 2" in ran.err and message in ran.err


def test_pasted_and_exported_files_read_like_clean_ones(cli, tmp_path):
    row = {"question": "How\xa0far?\0", "answers": "5\xa0km", "documents": ["It is 5 km."]}
    (tmp_path / "q.jsonl").write_text(json.dumps([row], indent=2) + "\0\n")
    (question,) = read_questions(tmp_path / "q.jsonl").questions
    assert (question.text, question.answers) == ("How far?", ["5 km"])
    (tmp_path / "mine.yaml").write_text("mine:\n\xa0\xa0task:\xa0niah\n", encoding="utf-8")
    assert cli("tasks", task_file=tmp_path / "mine.yaml").code == 0


def test_the_example_wording(run, server, folder, tokenizer):
    server.on_post = lambda request: "?"
    ran = run(
        wording=EXAMPLES / "wording.yaml",
        tasks="niah_single_1,niah_multikey_2,niah_multivalue",
        max_seq_length=4096,
        threads=1,
    )
    assert server.posts[0].prompt.endswith("lautet") and server.posts[-1].prompt.endswith("lauten")
    assert "Der Fluss fließt" in server.posts[0].prompt and "made with --wording" in ran.out
    assert len(manifest(folder(4096))["settings"]["wording"]["sha256"]) == 64
    check_lengths(server.posts, 4096, tokenizer)


def test_wording_without_spaces_fits_the_length(run, server, tokenizer, tmp_path):
    wording = {
        "noise": CHINESE,
        "niah": {"needle": "{key}的密码是{value}。"},
        "qa": {"document": "文档{i}：{document}"},
    }
    (tmp_path / "wording.yaml").write_text(json.dumps(wording))
    server.on_post = lambda request: "?"
    run(wording=tmp_path / "wording.yaml", tasks="niah_multikey_2,qa_2", max_seq_length=8000)
    check_lengths(server.posts, 8000, tokenizer)


def test_a_document_without_a_heading_costs_the_same_in_any_company(marking_tokenizer):
    """Or a prompt would depend on the samples built before it, and differ between shards."""
    counter = PieceCounter(load_tokenizer(str(marking_tokenizer)))
    materials = Materials(counter, {"qa.document": "{document}"}, 0, None, Progress())
    together, apart = _Shelf("squad", materials), _Shelf("squad", materials)
    alone = [counter.tokenizer.count(f"{text}\n\n") for text in apart.set.documents[:50]]
    assert [apart.costs([number])[0] for number in range(50)] == together.costs(range(50)).tolist() == alone


def test_a_copy_of_the_official_wording_gives_the_official_prompts(run, server):
    flags = {"tasks": "niah_single_1,niah_multivalue,cwe", "max_seq_length": "2k", "threads": 1, "num_samples": 1}
    run(**flags)
    run(**flags, wording=datafiles.data_dir() / datafiles.WORDING, run_name="copy")
    assert [request.prompt for request in server.posts[:3]] == [request.prompt for request in server.posts[3:]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("niah: {templat: x}", "Did you mean 'niah.template'?"),
        ("niah: {needle: '{key} is {wert}'}", "unknown placeholder {wert}"),
        ("niah: {needle: '{key.__class__} {value}'}", "unknown placeholder"),
        ("qa: {template: 'only {query}'}", "must have the placeholder {context}"),
        ("qa: {answer_prefix: 'a { b'}", "lone brace"),
    ],
)
def test_wrong_wording_is_named(run, tmp_path, content, message):
    (tmp_path / "wording.yaml").write_text(content)
    ran = run(wording=tmp_path / "wording.yaml")
    assert ran.code == 2 and "wording.yaml" in ran.err and message in ran.err


def test_the_family_in_the_docs_works_from_its_entry_point(run, cli, server, folder, tokenizer, tmp_path, monkeypatch):
    page = (ROOT / "docs/own-material.md").read_text()
    package = tmp_path / "site"
    (package / "my_tasks-1.dist-info").mkdir(parents=True)
    (package / "my_tasks.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    (package / "my_tasks-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: my-tasks\nVersion: 1\n")
    (package / "my_tasks-1.dist-info/entry_points.txt").write_text("[ruler.families]\nlast_code = my_tasks:LastCode\n")
    (tmp_path / "tasks.yaml").write_text("codes: {task: last_code, args: {digits: 8}}")
    # The official metric would accept both forms of the answer; the family's own accepts only the first.
    server.on_post = lambda request: re.findall(r"\d+", request.prompt)[-1] + ("." if request.number % 2 else " or so")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(package)
        assert run(task_file=tmp_path / "tasks.yaml", tasks="codes", max_seq_length=4096).code == 0
    check_lengths(server.posts, 4096, tokenizer)
    assert cli("score", folder(4096)).code == 0 and scores(folder(4096)) == {"codes": 50}
