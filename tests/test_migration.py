"""Folders that earlier releases really wrote report the same scores, and resume without asking again."""

import json
import shutil

import pytest

from ruler.core import files
from tests.support import office, toy_tokenizers
from tests.support.batches import BatchVendor, as_lines
from tests.support.old_releases import release
from tests.support.reader import read
from tests.support.results import manifest, replies, rows, scores
from tests.support.server import error
from tests.test_documents import FACTS, write_questions

FIRST, LATEST = "cddec4a", "58c52fe"


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    with (
        release(FIRST, tmp_path_factory.mktemp(FIRST)) as first,
        release(LATEST, tmp_path_factory.mktemp(LATEST)) as latest,
    ):
        yield {FIRST: first, LATEST: latest}


@pytest.fixture(params=[FIRST, LATEST])
def old(request, releases):
    return releases[request.param]


@pytest.fixture
def vendor(tokenizer, job):
    """It misses one sample in three or so."""

    def answer(prompt):
        try:
            return read(prompt) if sum(prompt.encode()) % 3 else "No idea."
        except (ValueError, IndexError):  # a probe
            return "?"

    with BatchVendor(toy_tokenizers.counter(tokenizer), polls=0) as running:
        running.answer = answer
        job.update(
            url=running.url, tasks="niah_single_1,vt", max_seq_length="1k,2k", num_samples=6, no_anchor_gate=True
        )
        yield running


def reported(cli, job):
    (model,) = json.loads(cli("report", job["result_dir"], format="json").out)["models"]
    tasks = {(each["length"], name): task["score"] for each in model["lengths"] for name, task in each["tasks"].items()}
    return tasks, model["effective_length"]


def contents(job):
    return {path: path.read_bytes() for path in job["result_dir"].rglob("*") if path.is_file()}


def check_same(old, cli, job):
    before = contents(job)
    assert reported(cli, job) == reported(old, job) and contents(job) == before


def test_a_run(old, cli, run, job, vendor, folder):
    assert old(**job).code == 0
    check_same(old, cli, job)
    written, before = rows(folder() / "pred/replies.ndjson"), reported(cli, job)
    assert (run().code, vendor.live, manifest(folder())["format"], reported(cli, job)) == (0, 24, 2, before)
    now = rows(folder() / "pred/replies.ndjson")
    assert sorted(json.dumps([row[name] for name in written[0] if name != "format"]) for row in now) == sorted(
        json.dumps([row[name] for name in written[0] if name != "format"]) for row in written
    )
    assert (run(num_samples=8).code, vendor.live) == (0, 32)
    assert "Upgrade ruler" in old("report", job["result_dir"]).err


def test_a_search(old, cli, run, job, vendor):
    job.update(num_samples=200, threshold=30, threads=1)
    assert old("search", **job).code == 0
    check_same(old, cli, job)
    sent, before = vendor.live, reported(cli, job)
    assert (run("search").code, vendor.live, reported(cli, job)) == (0, sent, before)


def test_shards_of_two_releases(old, cli, run, job, vendor, folder):
    assert old(**job, shard="0/2").code == run(shard="1/2").code == cli("merge", job["result_dir"]).code == 0
    assert (run().code, vendor.live) == (0, 24)
    assert run(run_name="whole").code == 0 and scores(folder()) == scores(folder(model="whole"))


def test_a_calibrated_run(releases, cli, run, job, vendor):
    job.update(tokenizer_path=None, max_seq_length="2k", no_save_prompts=True)
    assert releases[LATEST](**job).code == 0
    check_same(releases[LATEST], cli, job)
    sent = vendor.live
    assert (run(num_samples=7, no_save_prompts=None).code, vendor.live) == (0, sent + 2)  # saving checks each prompt


def test_documents(releases, cli, run, job, vendor, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/all.md").write_text("\n\n".join(text for _, _, text in FACTS))
    vendor.answer = office.reading
    job.update(tasks=None, documents=tmp_path / "docs", questions=write_questions(tmp_path / "q.csv", FACTS[:8]))
    assert releases[LATEST](**job, chunk_size=64).code == 0
    check_same(releases[LATEST], cli, job)
    sent = vendor.live
    assert "made by an earlier ruler" in cli("report", job["result_dir"]).out
    ran = run(chunk_size=64, num_samples=7)
    assert (ran.code, vendor.live) == (0, sent + 3 + 1) and "earlier ruler" not in ran.text  # the judge fails at once


def test_documents_that_gave_an_answer_away(releases, cli, run, job, vendor, folder, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/all.md").write_text("\n\n".join(text for _, _, text in FACTS))
    (tmp_path / "docs/copy.md").write_text(FACTS[0][2])
    vendor.answer = office.reading
    job.update(tasks=None, documents=tmp_path / "docs", questions=write_questions(tmp_path / "q.csv", FACTS[:6]))
    assert releases[LATEST](**job, chunk_size=64).code == 0
    sent, before = vendor.live, contents(job)
    assert "To send: 2 requests" in run(chunk_size=64, no_judge=True, dry_run=True).out and contents(job) == before
    assert run(chunk_size=64, no_judge=True, questions=write_questions(tmp_path / "other.csv", FACTS[6:12])).code == 2
    write_questions(tmp_path / "q.csv", FACTS[6:12])
    assert "other questions than these" in run(chunk_size=64, no_judge=True).err
    write_questions(tmp_path / "q.csv", FACTS[:6])
    old_scores = reported(cli, job)
    assert run(chunk_size=64, no_judge=True, budget=1100).code == 1 and reported(cli, job) == old_scores
    ran = run(chunk_size=64, no_judge=True)
    assert (ran.code, vendor.live) == (0, sent + 2) and "At 2048, 1 of the 6 replies" in ran.err, ran.text
    assert scores(folder(2048)) == {"document_questions": 100} and "Spent in all: 20 requests" in ran.out


def test_documents_whose_answers_were_corrected(releases, run, job, vendor, folder, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/all.md").write_text("\n\n".join(text for _, _, text in FACTS))
    sheet = [{"question": question, "answer": answer, "evidence": text} for question, answer, text in FACTS[:3]]
    (tmp_path / "q.json").write_text(json.dumps([sheet[0] | {"answer": "crew"}, *sheet[1:]]))
    vendor.answer = office.reading
    job.update(tasks=None, documents=tmp_path / "docs", questions=tmp_path / "q.json", chunk_size=64)
    assert releases[LATEST](**job).code == 0 and scores(folder(2048))["document_questions"] < 100
    (tmp_path / "q.json").write_text(json.dumps(sheet))
    assert run(no_judge=True).code == 0 and scores(folder(2048))["document_questions"] == 100


def test_frontier_goes_on_at_the_difficulty_that_was_the_default(releases, run, job, vendor, folder):
    vendor.answer = lambda prompt: "Answer: 7"
    job.update(tasks="tally,implied_needle", max_seq_length="8k", num_samples=1, questions_per_context=2)
    assert releases[LATEST](**job).code == 0
    sent, ran = vendor.live, run(num_samples=2, tasks="tally,implied_needle,graph_walk")
    assert ran.code == 0 and vendor.live == sent + 2 * 2 + 4 and "Difficulty: standard" in ran.out, ran.text
    assert "Difficulty: growing" in run(run_name="new").out and run(difficulty="growing").code == 2


def test_frontier_shards_and_comparisons_never_mix_difficulties(releases, cli, run, job, vendor, tmp_path):
    vendor.answer = lambda prompt: "Answer: 7"
    job.update(tasks="tally", max_seq_length="8k", num_samples=2, questions_per_context=1)
    assert releases[LATEST](**job, shard="0/2").code == 0 and run(shard="1/2").code == 0
    assert cli("merge", job["result_dir"]).code == 0
    top = {name: str(value) for name, value in job.items() if name != "model" and value is not None}
    (tmp_path / "c.json").write_text(json.dumps(top | {"models": [{"model": job["model"]}, {"model": "new"}]}))
    sent, ran = vendor.live, cli(config=tmp_path / "c.json")
    assert ran.code == 2 and "must have one difficulty" in ran.err and vendor.live == sent, ran.text


def test_an_open_batch(releases, run, job, vendor, folder):
    job.update(provider="openai", batch=True, max_seq_length="1k")
    vendor.hook = lambda request, _: error(401, "Bad key") if request.method == "GET" and vendor.batches else None
    assert releases[LATEST](**job).code != 0 and (folder() / "batches.json").exists()
    vendor.hook = lambda *_: None
    assert (run().code, vendor.submitted.total(), vendor.live, len(replies(folder()))) == (0, 12, 0, 12)


def test_an_open_export(releases, cli, job, vendor, folder, tmp_path):
    assert releases[LATEST]("export", **job, output=tmp_path / "requests.jsonl").code == 0
    (tmp_path / "results.jsonl").write_text(as_lines([vendor.result(row) for row in rows(tmp_path / "requests.jsonl")]))
    ran = cli("import", tmp_path / "results.jsonl", result_dir=job["result_dir"])
    assert ran.code == 0 and "24 of the 24" in ran.out and len(scores(folder(2048))) == 2


def test_a_kill_at_any_write_of_the_migration_loses_nothing(releases, cli, run, job, vendor, monkeypatch, tmp_path):
    assert releases[LATEST](**job).code == 0
    before, original, rename = (
        reported(cli, job),
        shutil.copytree(job["result_dir"], tmp_path / "copy"),
        files.Path.replace,
    )

    class Killed(BaseException):
        pass

    for allowed in range(8):
        shutil.rmtree(job["result_dir"])
        shutil.copytree(original, job["result_dir"])
        left = iter(range(allowed))

        def dying(path, target, left=left):
            if next(left, None) is None:
                raise Killed
            return rename(path, target)

        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(files.Path, "replace", dying)
            run()
        assert reported(cli, job) == before
        assert (run().code, vendor.live, reported(cli, job)) == (0, 24, before)
