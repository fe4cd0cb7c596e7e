"""The suite aa_lcr, on a small package in the published layout, and on the real one."""

import csv
import io
import re
import zipfile

import pytest

from ruler.core.errors import RulerError
from ruler.suites.aa_lcr.suite import WHEEL
from ruler.text.wheels import Wheel
from tests.support.results import replies, scores

CODE = """
def ask(context, question):
    prompt = f"Read:\\n{context}\\nNow say: {question}\\n"
prompt = "Judge: {question} <{official_answer}> <{candidate_answer}>"
"""
ROWS = [(f"What is {{code}} {number}?", f"K{number}7", f"Papers on firm {number % 6}. " * 40) for number in range(12)]


@pytest.fixture
def small(job, server, tmp_path):
    table = io.StringIO()
    csv.writer(table).writerows([("question", "answer", "context"), *ROWS])
    with zipfile.ZipFile(tmp_path / WHEEL.name, "w") as wheel:
        wheel.writestr("aa_lcr/main.py", CODE)
        wheel.writestr("aa_lcr/data/aa_lcr_v2.csv", table.getvalue())

    def answer(request):
        if pair := re.fullmatch(r"Judge: .* <(.*)> <(.*)>", request.prompt):
            return "CORRECT" if pair[1] in pair[2] else "INCORRECT"
        number = int(re.search(r"(\d+)\?", request.prompt)[1])
        return f"K{number}7" if number < 9 else "K0"

    server.on_post = answer
    job.update(suite="aa_lcr", tasks=None, max_seq_length=None, num_samples=None, dataset_path=tmp_path / WHEEL.name)


def test_its_own_prompts_are_sent_and_the_judge_grades_every_answer(run, small, server, folder):
    ran = run()
    assert ran.code == 0 and scores(folder(131072)) == {"aa_lcr": 75}, ran.text
    sent = {request.prompt for request in server.posts}
    assert {f"Read:\n{context}\nNow say: {question}\n" for question, _, context in ROWS} < sent
    assert "Judge: What is {code} 0? <K07> <K07>" in sent and len(server.posts) == 8 + 12 + 12
    assert "older than version 1.1" in ran.out and "only with the official judge" in ran.out
    assert "acme/small scores 75.0 on AA-LCR." in ran.out and "Nothing was sent" in run().out


def test_it_needs_a_judge_that_passes(run, small, server):
    assert "needs a judge" in run(no_judge=True).err and not server.posts
    server.on_post = lambda request: "CORRECT"
    ran = run()
    assert ran.code == 2 and "failed its test" in ran.err and len(server.posts) == 2


def test_a_download_with_another_checksum_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("subprocess.run", lambda *_, **__: (tmp_path / "a.whl").write_text("other"))
    with pytest.raises(RulerError, match="checksum is wrong"):
        Wheel("a==1", "a.whl", "0" * 64, 1).download(tmp_path)


@pytest.mark.slow
def test_the_real_rows(run, server, folder):
    def answer(request):
        if len(request.prompt) > 100_000:
            return "Nasdaq"
        official, candidate = re.search(
            r"(?s)OFFICIAL ANSWER: (.*)\nCANDIDATE[A-Z ]*: (.*)\n\n", request.prompt
        ).groups()
        return "CORRECT" if official.strip() in candidate else "INCORRECT"

    server.on_post = answer
    ran = run(suite="aa_lcr", tasks=None, max_seq_length=None, num_samples=None, no_save_prompts=True)
    rows = replies(folder(131072))
    assert ran.code == 0 and len(rows) == 100 and len({row["metadata"]["context"] for row in rows}) == 30, ran.text
    assert [row["references"] for row in rows if row["score"]] == [["Nasdaq"]]
