"""The real NeMo Evaluator, with the harness installed from a wheel, against a loopback endpoint."""

import itertools
import sysconfig
from pathlib import Path

import pytest
import yaml

from tests.support import agent_solver, frontier_solvers, hard_reader, office, published, reader
from tests.support.cases import slow
from tests.support.evaluator import accuracies, needs_evaluator, results
from tests.support.installing import Installation, build_wheel
from tests.support.judges import grading
from tests.support.official import OFFICIAL_TASKS
from tests.support.ports import free_port
from tests.support.recount import counter_for
from tests.support.results import everything_in, manifest
from tests.support.server import Response, Server, completion, error
from tests.support.simulated_deployments import Deployment, Serving

pytestmark = needs_evaluator
EVALUATOR = Path(sysconfig.get_path("scripts"), "nemo-evaluator")
KEY = "sk-loopback-0123456789"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("installed"), build_wheel(tmp_path_factory.mktemp("wheel")))


@pytest.fixture
def output(tmp_path):
    return tmp_path / "it's $(touch ran) {{ 6 * 7 }} & 100%20"


@pytest.fixture
def evaluate(installed, server, tokenizer, tmp_path, output):
    def call(type, params=(), extra=(), **endpoint):
        kind = type.rpartition("-")[2]
        route = "chat/completions" if kind == "chat" else "completions"
        config = {
            "config": {
                "type": type,
                "output_dir": str(output),
                "params": {"limit_samples": 2, **dict(params), "extra": {"tokenizer": str(tokenizer), **dict(extra)}},
            },
            "target": {
                "api_endpoint": {"url": f"{server.url}/{route}", "model_id": "acme/small", "type": kind, **endpoint}
            },
        }
        (tmp_path / "config.yml").write_text(yaml.safe_dump(config))
        words = [EVALUATOR, "run_eval", "--run_config", "config.yml"]
        return installed.run("python", *words, cwd=tmp_path, MY_KEY=KEY, ADAPTER_PORT=str(free_port()))

    return call


def test_ls_lists_nvidias_types_and_ours(installed):
    ran = installed.run("python", EVALUATOR, "ls")
    stems = [
        "",
        *(f"-{stem}" for stem in ["4k", "8k", "16k", "32k", "64k", "128k", "256k", "512k", "1m", "smoke", "search"]),
    ]
    stems += ["-frontier", "-doctor"]
    assert "ruler: " in ran.stdout
    assert {line.strip(" *") for line in ran.stdout.splitlines() if "* ruler" in line} == {
        "ruler-agent-chat",
        *(f"ruler{stem}-{kind}" for stem in stems for kind in ("chat", "completions")),
    }


def test_the_doctor_is_a_task_that_fails_on_a_fault(evaluate, server, tokenizer, output):
    deployment = Deployment(window=2048, at=1200, latency=0, tokens_per_second=1e9)
    serving = Serving(deployment, counter_for(tokenizer))
    server.on_post, server.on_get = serving.on_post, serving.on_get
    ran = evaluate("ruler-doctor-chat", extra={"skip": ["cache_speed"], "time": "2m"})
    assert ran.returncode == 0 and "ignores" not in ran.stdout, ran.stdout
    scores = results(output)["tasks"]["RULER-doctor"]["metrics"]["sound"]["scores"]
    assert len(scores) == 10 and scores["cliff"]["value"] == 1
    deployment.fault = "cliff"
    proxy = {"mode": "server", "use_caching": False}
    ran = evaluate("ruler-doctor-chat", extra={"claimed": 2048}, adapter_config=proxy)
    assert ran.returncode and "These checks failed: cliff." in ran.stdout and not (output / "results.yml").exists()


@pytest.mark.slow
def test_a_dear_evaluation_is_asked_nothing_and_needs_a_cap(evaluate, server):
    extra = {"subtasks": "vt", "price": "9000,9000"}
    refused = evaluate("ruler-4k-chat", extra=extra)
    assert refused.returncode and "--max_cost none" in refused.stdout and not server.posts
    assert evaluate("ruler-4k-chat", extra=extra | {"max_cost": "none"}).returncode == 0 and len(server.posts) == 2


def test_a_config_for_nvidias_harness_gets_its_results(evaluate, server, output):
    tracing = itertools.count()

    def answer(request):
        is_empty = reader.family_of(request.prompt) == "variable_tracking" and next(tracing) == 0
        return "" if is_empty else reader.reading(request)

    server.on_post = answer
    params = {"parallelism": 3, "temperature": 0.5, "top_p": 0.9, "request_timeout": 77}
    params |= {"max_new_tokens": 222, "max_retries": 5}
    ran = evaluate("ruler-4k-chat", params, {"tokenizer_backend": "hf", "subtasks": "all"}, api_key_name="MY_KEY")
    assert ran.returncode == 0, ran.stdout

    found = results(output)
    assert accuracies(found["tasks"]) == {**dict.fromkeys(OFFICIAL_TASKS, 1.0), "vt": 0.5}
    assert found["tasks"]["vt"]["metrics"]["accuracy"]["scores"] == {
        "accuracy": {"value": 0.5, "stats": {"count": 2, "stderr": pytest.approx(0.5)}},
        "num_nulls": {"value": 1, "stats": {}},
    }
    average = {"value": pytest.approx(25 / 26), "stats": {"count": 2, "stderr": pytest.approx(1 / 26)}}
    assert found["groups"] == {"RULER-4000": {"metrics": {"accuracy": {"scores": {"accuracy": average}}}}}

    request = server.posts[0]
    assert (request.path, request.headers["authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert [request.body[name] for name in ("temperature", "top_p", "max_tokens")] == [0.5, 0.9, 222]
    options = manifest(output / "acme/small/synthetic/4000")["options"]
    assert [options[name] for name in ("threads", "timeout", "max_retries")] == [3, 77, 5]
    assert KEY not in ran.stdout and KEY.encode() not in everything_in(output)
    assert "not used in the command" not in ran.stdout
    assert "━" not in ran.stdout and "\x1b[?25l" not in ran.stdout


def test_completions_at_several_lengths_with_awkward_text(evaluate, server, output, tmp_path):
    text = """a "b" it's $(touch ran) `touch ran` {{ 6 * 7 }} & $HOME"""
    extra = {"max_seq_length": ["2k", 1000], "subtasks": "vt,niah_single_1", "stop": [text, "--x"], "random_sead": 1}
    extra |= {"extra_body": {"user": text}, "header": {"X-Team": text}, "no_save_prompts": True}
    url = f"{server.url}/completions?a=1&b=$(id)"
    ran = evaluate("ruler.ruler-completions", extra=extra, model_id=text, url=url, api_key_name="NOT_SET")
    assert ran.returncode == 0, ran.stdout

    found = results(output)
    assert accuracies(found["groups"]) == {"AGGREGATED-1000": 1, "AGGREGATED-2048": 1}
    assert accuracies(found["tasks"]) == {f"{task}-{n}": 1 for task in ("vt", "niah_single_1") for n in (1000, 2048)}
    request = server.posts[0]
    assert request.path == "/v1/completions?a=1&b=$(id)" and "prompt" in request.body
    assert request.body["model"] == request.body["user"] == request.headers["x-team"] == text
    assert request.body["stop"] == [text, "--x"] and "authorization" not in request.headers
    assert not (tmp_path / "ran").exists() and not list(output.rglob("validation.jsonl"))
    assert "ignores extra.random_sead. Did you mean 'random_seed'?" in ran.stdout


def test_an_incomplete_run_fails_and_goes_on_from_another_node(evaluate, run, server, output):
    # What an earlier job left in the folder, while the server was on another host.
    run(result_dir=output, tasks="cwe,vt", max_seq_length=4000, num_samples=1, top_p=0.0001)
    saved = output / "acme/small/synthetic/4000/manifest.json"
    saved.write_text(saved.read_text().replace("127.0.0.1", "node-17"))
    (output / "results.yml").write_text("results: stale")

    server.on_post = lambda request: error(500, "boom") if request.number == 3 else reader.reading(request)
    ran = evaluate("ruler-smoke-chat", {"max_retries": 0}, {"subtasks": "vt,fwe"})
    assert (ran.returncode, len(server.posts)) == (1, 2 + 3)
    assert "The run is incomplete" in ran.stdout and not (output / "results.yml").exists()

    ran = evaluate("ruler-smoke-chat", extra={"subtasks": "vt,fwe", "average_as_task": True})
    assert (ran.returncode, len(server.posts)) == (0, 2 + 4)
    assert accuracies(results(output)["tasks"]) == {"vt": 1, "fwe": 1, "AGGREGATED-4000": 1}


@pytest.mark.parametrize(
    ("adapter", "system_prompt"),
    [
        slow(None, None),
        ({"use_system_prompt": True, "custom_system_prompt": "Be brief. "}, "Be brief. "),
        slow({"mode": "server", "use_caching": False}, None),
    ],
    ids=["direct", "interceptor", "server"],
)
def test_nvcf_jobs_are_polled_and_errors_retried(evaluate, server, output, adapter, system_prompt):
    def accept(request):
        if request.number == 0:
            return error(200, "try again", code=500)
        return Response("", 202, {"NVCF-REQID": request.number})

    def status(request):
        posted = server.posts[int(request.path.removeprefix("/v2/nvcf/pexec/status/"))]
        return completion(posted, reader.reading(posted))

    server.on_post, server.on_get = accept, status
    url = f"{server.origin}/v2/nvcf/pexec/functions/f"
    ran = evaluate("ruler-4k-chat", extra={"subtasks": ["niah_single_1"]}, url=url, adapter_config=adapter)
    assert ran.returncode == 0, ran.stdout
    assert accuracies(results(output)["groups"]) == {"AGGREGATED-4000": 1}
    assert (len(server.posts), len(server.gets)) == (3, 2)
    first = server.posts[0].body["messages"][0]
    assert (first["content"] if first["role"] == "system" else None) == system_prompt
    (posted_to,) = manifest(output / "acme/small/synthetic/4000")["endpoints"]
    assert (posted_to == url) == (adapter is None)


@pytest.mark.slow
def test_completions_work_through_the_caching_proxy_with_a_warning(evaluate, server, output):
    adapter = {"mode": "server"}
    ran = evaluate("ruler-8k-completions", extra={"subtasks": "vt"}, adapter_config=adapter, api_key_name="MY_KEY")
    assert ran.returncode == 0, ran.stdout
    assert accuracies(results(output)["groups"]) == {"AGGREGATED-8000": 1}
    assert {(post.path, post.headers["authorization"]) for post in server.posts} == {
        ("/v1/completions", f"Bearer {KEY}")
    }
    assert "Set use_caching: false" in ran.stdout


@pytest.mark.slow
def test_a_job_resumes_on_another_node_and_through_a_new_proxy_but_not_on_another_port(evaluate, server):
    def again(samples, **endpoint):
        return evaluate("ruler-4k-chat", {"limit_samples": samples}, {"subtasks": "vt"}, **endpoint)

    assert again(1).returncode == 0
    with Server(reader.reading) as other:
        refused = again(2, url=f"{other.url}/chat/completions")
        assert refused.returncode == 1 and "--any_host" in refused.stdout and not other.posts
    assert again(1, url=f"http://127.0.0.2:{server.port}/v1/chat/completions").returncode == 0
    assert again(2, adapter_config={"mode": "server"}).returncode == 0 and len(server.posts) == 2


def test_a_search_reports_the_effective_length(evaluate, server, output):
    server.on_post = lambda request: reader.reading(request) if len(request.prompt) < 10_000 else "no"
    extra = {"max_seq_length": "1k,2k,8k", "subtasks": "niah_single_1", "confidence": 0.9}
    ran = evaluate("ruler-search-completions", {"limit_samples": 200}, extra)
    assert ran.returncode == 0, ran.stdout
    found = results(output)
    assert found["tasks"] == found["groups"]
    scores = found["tasks"]["RULER-search"]["metrics"]["effective_length"]["scores"]
    values = {name: score["value"] for name, score in scores.items()}
    assert 0 < values.pop("input_tokens") < 200 * 8192
    assert values == {"effective_length": 2048, "longest_pass": 2048, "shortest_fail": 8192, "finished": 1}


@pytest.mark.slow
def test_a_search_with_a_need_fails_the_job_unless_the_model_holds_it(evaluate, server, output):
    server.on_post = lambda request: reader.reading(request) if len(request.prompt) < 10_000 else "no"
    extra = {"max_seq_length": "1k", "subtasks": "niah_single_1", "tolerance": 2}
    ran = evaluate("ruler-search-completions", {"limit_samples": 200}, extra | {"need": "2k"})
    assert ran.returncode == 0 and "holds 2K tokens" in ran.stdout and results(output)["tasks"], ran.stdout
    ran = evaluate("ruler-search-completions", {"limit_samples": 200}, extra | {"need": "8k"})
    assert ran.returncode and "does not hold 8K tokens" in ran.stdout and not (output / "results.yml").exists()


def test_an_unknown_type_is_an_error(evaluate, server, output):
    ran = evaluate("ruler.ruler-4kk-chat", extra={"max_seq_length": 4000})
    assert (ran.returncode, server.posts, (output / "results.yml").exists()) == (1, [], False)
    assert "There is no evaluation type 'ruler-4kk-chat'. Did you mean 'ruler-4k-chat'?" in ran.stdout


@pytest.mark.slow
def test_documents_and_questions_imply_their_suite(evaluate, server, output, tmp_path):
    facts, server.on_post = office.facts(60), lambda request: office.reading(request.prompt)
    (tmp_path / "notes.md").write_text("\n\n".join(text for _, _, text in facts))
    (tmp_path / "q.csv").write_text("question,answer\n" + "".join(f"{q},{a}\n" for q, a, _ in facts))
    ran = evaluate("ruler-4k-chat", {"limit_samples": 20}, {"documents": "notes.md", "questions": "q.csv"})
    assert ran.returncode == 0 and "Context budget: at least 4,000 tokens" in ran.stdout, ran.stdout
    assert accuracies(results(output)["groups"]) == {"DOCUMENTS-4000": 1}
    assert list(results(output)["tasks"]) == ["document_questions"]


@pytest.mark.slow
def test_a_judge_is_named_in_extra(evaluate, server, output, tmp_path):
    facts, server.on_post = office.facts(60), lambda request: office.reading(request.prompt).replace("SN", "number ")
    (tmp_path / "notes.md").write_text("\n\n".join(text for _, _, text in facts))
    (tmp_path / "q.csv").write_text("question,answer\n" + "".join(f"{q},{a}\n" for q, a, _ in facts))
    with Server(lambda request: grading(request.prompt)) as judge:
        extra = {"documents": "notes.md", "questions": "q.csv", "judge_url": judge.url, "judge_model": "big"}
        ran = evaluate("ruler-4k-chat", {"limit_samples": 20}, extra)
    assert ran.returncode == 0 and accuracies(results(output)["groups"]) == {"DOCUMENTS-4000": 1}, ran.stdout
    assert len(judge.posts) == 8 + 20


@pytest.mark.slow
def test_the_frontier_suite_has_a_type(evaluate, server, output):
    server.on_post = frontier_solvers.answering
    ran = evaluate("ruler-frontier-chat", extra={"max_seq_length": "4k", "difficulty": "easy"})
    assert ran.returncode == 0 and accuracies(results(output)["groups"]) == {"FRONTIER-4096": 1}, ran.stdout
    assert results(output)["tasks"]["tally"]["metrics"]["accuracy"]["scores"]["accuracy"]["stats"]["count"] == 2


@pytest.mark.slow
def test_the_agent_suite_has_a_type(evaluate, server, output, templated):
    server.on_post = agent_solver.answering
    ran = evaluate(
        "ruler-agent-chat",
        {"limit_samples": 3},
        extra={"max_seq_length": "4k", "tokenizer": str(templated(agent_solver.TEMPLATE))},
    )
    assert ran.returncode == 0 and accuracies(results(output)["groups"]) == {"AGENT-4096": 1}, ran.stdout
    assert "There is no setting yet: acme/small holds 4,096 tokens" in ran.stdout


@pytest.mark.slow
def test_a_published_suite_is_named_in_extra(evaluate, server, output, tmp_path):
    server.on_post = published.answering
    published.write_babilong(tmp_path)
    ran = evaluate("ruler-4k-chat", extra={"suite": "babilong", "dataset_path": str(tmp_path)})
    assert ran.returncode == 0 and accuracies(results(output)["groups"]) == {"BABILONG-4096": 1}, ran.stdout


@pytest.mark.slow
def test_another_suite_is_run_and_searched(evaluate, server, output):
    server.on_post = lambda request: hard_reader.read(request.prompt) if len(request.prompt) < 20_000 else "no idea"
    ran = evaluate("ruler-4k-chat", extra={"suite": "hard"})
    assert ran.returncode == 0 and "effective length (hard): 4000" in ran.stdout, ran.stdout
    assert accuracies(results(output)["groups"]) == {"HARD-4000": 1} and len(results(output)["tasks"]) == 4

    extra = {"suite": "hard", "max_seq_length": "4000,8k", "keep": 50}
    assert evaluate("ruler-search-chat", {"limit_samples": 60}, extra).returncode == 0
    scores = results(output)["tasks"]["HARD-search"]["metrics"]["effective_length"]["scores"]
    names = "effective_length", "shortest_fail", "baseline_length", "baseline_accuracy"
    assert [scores[name]["value"] for name in names] == [4000, 8192, 4000, 1]
