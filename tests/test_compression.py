"""A fair test of cache compression: the table for kvpress, and the anchor gate beside a healthy baseline."""

import json
import threading

import pandas
import pytest
import yaml

import ruler
from tests.support import agent_solver
from tests.support.official import OFFICIAL_TASKS
from tests.support.reader import read, reading
from tests.support.results import rows
from tests.support.server import Server

LIMITS = {"niah": 128, "vt": 30, "cwe": 120, "fwe": 50, "qa": 32}


@pytest.fixture
def generate(cli, tokenizer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    usual = {"tokenizer_path": tokenizer, "num_samples": 2, "max_seq_length": 4096}
    return lambda **changes: cli("generate", **usual | changes)


def test_the_table_has_the_columns_of_kvpress_and_the_prompts_of_a_run(generate, run, server, tmp_path):
    assert generate(output="set.parquet").code == generate(output="set.jsonl").code == 0
    assert sorted(each.name for each in tmp_path.iterdir()) == ["set.jsonl", "set.parquet"]
    frame, table = pandas.read_parquet("set.parquet"), rows(tmp_path / "set.jsonl")
    assert list(frame.columns) == ["context", "question", "answer_prefix", "answer", "task", "max_new_tokens"]
    assert json.loads(frame.to_json(orient="records")) == table and set(frame.task) == set(OFFICIAL_TASKS)
    prompts = [row["context"] + row["question"] + row["answer_prefix"] for row in table]
    run(tasks="all", num_samples=2, max_seq_length=4096)
    assert sorted(prompts) == sorted(each.prompt for each in server.posts)
    for row, prompt in zip(table, prompts, strict=True):
        assert row["max_new_tokens"] == LIMITS[row["task"].split("_")[0]]
        assert row["answer_prefix"].startswith(("The special magic", "Answer:")) and row["question"][-1].isspace()
        assert any(answer in read(prompt) for answer in row["answer"]) and len(row["question"]) < 600
        assert not row["task"].startswith("qa") or row["question"].lstrip().startswith("Answer the question")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"output": "set.csv"}, ".parquet or .jsonl"),
        ({"output": "set.jsonl", "max_seq_length": "4k,8k"}, "one length"),
        ({"output": "set.parquet", "suite": "agent"}, "have tools"),
    ],
)
def test_a_table_that_cannot_be_written_leaves_no_file(generate, templated, tmp_path, flags, said):
    ran = generate(tokenizer_path=templated(agent_solver.TEMPLATE), **flags)
    assert ran.code == 2 and said in ran.err and [each.name for each in tmp_path.iterdir()] == ["templated"], ran.text


@pytest.mark.parametrize("start", [ruler.run, ruler.search])
def test_a_lossy_function_goes_on_only_beside_a_healthy_one(job, start):
    def measure(name, model):
        changes = {"url": None, "model": name, "max_seq_length": "1k,2k", "num_samples": 20}
        return start(ruler.Settings(**job | changes), model=model)

    for name in ("broken", "also broken"):
        with pytest.raises(ruler.RulerError, match="anchor gate"):
            measure(name, lambda request: "lost")
    measure("full", lambda request: read(request.prompt))
    assert measure("pressed", lambda request: "lost").scores[1024]["niah_single_1"] == 0


def test_a_baseline_with_empty_replies_vouches_for_nobody(job):
    def half_empty(request):
        return "" if "VAR" in request.prompt else read(request.prompt)

    for name in ("a", "b"):
        changes = {"url": None, "model": name, "max_seq_length": "1k,2k", "tasks": "niah_single_1,vt"}
        with pytest.raises(ruler.RulerError, match="4 of 8 replies are empty"):
            ruler.run(ruler.Settings(**job | changes), model=half_empty)


def test_a_served_variant_goes_on_unless_it_is_another_model_or_has_a_price(run, server):
    flags = {"max_seq_length": "1k,2k"}
    assert run(**flags).code == 0
    server.on_post = lambda request: "lost"
    ran = run(run_name="fp4", **flags)
    assert ran.code == 0 and "The job goes on, as small passes there" in ran.err
    assert run(run_name="dear", price="1,1", **flags).code == run(model="other", **flags).code == 3


@pytest.mark.parametrize("is_healthy", [True, False])
@pytest.mark.parametrize("shares_a_host", [True, False])
def test_in_a_config_a_variant_waits_for_its_baseline(cli, job, server, tmp_path, is_healthy, shares_a_host):
    has_answered = threading.Event()

    def answer(request):
        if request.body["model"] == "lossy":
            has_answered.set()
            return "lost"
        has_answered.wait(0 if shares_a_host else 20)
        return reading(request) if is_healthy else "lost"

    server.on_post = answer
    with Server(answer) as other:
        models = [{"model": "lossy", "url": (server if shares_a_host else other).url}, {"model": "full"}]
        config = {key: str(value) for key, value in job.items() if key not in ("model", "num_samples")}
        config |= {"num_samples": 4, "max_seq_length": "1k,2k", "baseline": "full", "models": models}
        (tmp_path / "ab.yaml").write_text(yaml.safe_dump(config))
        ran = cli(config=tmp_path / "ab.yaml")
    lossy = [each for each in (*server.posts, *other.posts) if each.body["model"] == "lossy"]
    assert (ran.code == 0, len(lossy)) == ((True, 8) if is_healthy else (False, 4)), ran.text
