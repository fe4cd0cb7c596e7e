"""`ruler hard-needle`, which is also `hard-needle-generate`."""

import json
import os
import subprocess
import sys

import pytest
from transformers import AutoTokenizer

from ruler.hard_needle import generate_dataset, sources
from ruler.text import corpora
from tests.support.hard_reader import document_of
from tests.support.results import rows

SCRIPT = [sys.executable, "-c", "from ruler.cli import hard_needle_main; hard_needle_main()"]


@pytest.fixture
def make(cli):
    return lambda *words, **flags: cli("hard-needle", *words, **{"num-examples": 2, **flags})


def printed(ran):
    assert ran.code == 0, ran.err
    return [json.loads(line) for line in ran.out.splitlines()]


def filler_of(row):
    document = document_of(row["prompt"])
    for record in row["needle_records"]:
        document = document.replace(record["sentence"] + " ", "")
    return document


def test_the_defaults_are_the_librarys(cli):
    ran = cli("hard-needle")
    assert (printed(ran), ran.err) == (generate_dataset(100), "")


def test_every_flag_reaches_the_rows(make, tokenizer, tmp_path):
    flags = {"num_needles": 5, "ctx_tokens": 300, "pool_set": "unseen", "seed": 7, "paraphrase": True}
    flags |= {"include_corrupted": True, "corruption_ratio": 1, "ctx_chars": 9000}
    dashed = {name.replace("_", "-"): value for name, value in flags.items()}
    ran = make(tokenizer=tokenizer, output=tmp_path / "new/rows.jsonl", **dashed)
    assert (ran.out, ran.err) == ("", f"Wrote 4 rows to {tmp_path / 'new/rows.jsonl'}\n")
    expected = generate_dataset(2, tokenizer=AutoTokenizer.from_pretrained(tokenizer), **flags)
    assert rows(tmp_path / "new/rows.jsonl") == expected


def test_the_script_streams_and_needs_no_data(tmp_path):
    environment = {**os.environ, "RULER_DATA_DIR": str(tmp_path / "none")}
    command = [*SCRIPT, "--num-examples", "100000000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment) as process:
        first = json.loads(process.stdout.readline())
        process.stdout.close()
        assert process.stderr.read() == b""
    assert [first] == generate_dataset(1)
    assert not (tmp_path / "none").exists()


def test_essays_as_filler(make):
    for row in printed(make(distractor_source="essays")):
        assert max(filler_of(row).split(". "), key=len)[10:30] in corpora.essays()


def test_a_folder_as_filler_says_what_it_skips_and_that_it_repeats(make, tmp_path):
    (tmp_path / "notes.txt").write_text("Café one.\r\nCafé two.", encoding="utf-16")
    (tmp_path / "logo.png").write_bytes(b"\x89PNG")
    ran = make(distractor_source=tmp_path)
    assert set(filler_of(printed(ran)[0]).split()) == {"Café", "one.", "two."}
    assert ran.err.count("logo.png") == ran.err.count("sentences repeat") == 1


def test_pg19_is_streamed_from_a_local_stand_in(make, tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    books = [" ".join(f"Book {name} has\nline {number}." for number in range(300)) for name in ("one", "two")]
    datasets.Dataset.from_dict({"text": books}).to_parquet(tmp_path / "train.parquet")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(sources, "PG19", str(tmp_path))
    filler = filler_of(printed(make(distractor_source="pg19"))[0])
    assert "Book one has line" in filler and "Book two has line" in filler


def test_pg19_never_falls_back(make, monkeypatch):
    class Unreachable:
        def load_dataset(*_, **__):
            raise ConnectionError("no route")

    for module, code, complaint in ((None, 2, "`datasets` extra"), (Unreachable, 1, "no route")):
        monkeypatch.setitem(sys.modules, "datasets", module)
        ran = make(distractor_source="pg19")
        assert (ran.code, ran.out, complaint in ran.err) == (code, "", True)


def test_it_says_when_a_size_is_not_the_one_asked_for(make, tokenizer):
    assert make(num_needles=300).err.count("needles alone are past --ctx-chars") == 1
    assert "--ctx-chars 8000 ends the documents before" in make(ctx_tokens=32000, tokenizer=tokenizer).err


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ({"num-examples": -1}, "--num-examples"),
        ({"num-needles": 10**9}, "from 1 to 2,000"),
        ({"ctx-chars": 10**15}, "to 100,000,000"),
        ({"ctx-tokens": 100}, "go together"),
        ({"ctx-tokens": 10**15, "tokenizer": "./none"}, "to 16,777,216"),
        ({"ctx-tokens": 100, "tokenizer": "./none"}, "Check --tokenizer."),
        ({"corruption-ratio": 2}, "--corruption-ratio"),
        ({"pool-set": "other"}, "default, unseen"),
        ({"distractor-source": "esays"}, "Did you mean 'essays'"),
        ({"output": "."}, "Cannot write"),
    ],
)
def test_wrong_flags_are_refused(make, flags, complaint):
    ran = make(**flags)
    assert (ran.code, ran.out, complaint in ran.err) == (2, "", True), ran.err


def test_a_failure_leaves_the_old_output(make, tokenizer, tmp_path):
    (tmp_path / "rows.jsonl").write_text("old")
    ran = make(ctx_tokens=5, tokenizer=tokenizer, output=tmp_path / "rows.jsonl")
    assert (ran.code, "needles alone take" in ran.err) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
