"""`ruler doctor`, against stand-ins on loopback and in simulated time."""

import json
import math
import subprocess
import time
from itertools import groupby
from statistics import fmean
from xml.etree import ElementTree

import pytest

import ruler
from tests.support.cases import slow
from tests.support.ports import free_port
from tests.support.reader import needles_in
from tests.support.recount import counter_for
from tests.support.results import everything_in
from tests.support.server import Response, completion, error, with_fields
from tests.support.simulated_deployments import FAULTS, SOUND, Deployment, Serving, drawn, kinds_in, simulate

KEY = "sk-loopback-0123456789"


@pytest.fixture
def serve(server, tokenizer):
    def start(fault=None, **options):
        options = {"window": 4096, "at": 1500, "latency": 0, "tokens_per_second": 1e9} | options
        serving = Serving(Deployment(fault, **options), counter_for(tokenizer))
        server.on_post, server.on_get = serving.on_post, serving.on_get
        return serving

    return start


@pytest.fixture
def doctor(cli, server, tokenizer, tmp_path):
    usual = {"url": server.url, "tokenizer_path": tokenizer, "result_dir": tmp_path / "results", "random_seed": 1}
    return lambda **changes: cli("doctor", **usual | changes)


def checks_in(ran):
    return {each["check"]: each for each in json.loads(ran.out)["checks"]}


def faulty_in(ran):
    return {name: each for name, each in checks_in(ran).items() if each["verdict"] == "faulty"}


@pytest.mark.parametrize("kind", FAULTS)
def test_a_planted_fault_is_named_in_nine_runs_of_ten(kind):
    assert fmean(kind in kinds_in(simulate(drawn(kind, seed), seed=seed)[0]) for seed in range(100)) >= 0.9


@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_deployment_is_seldom_called_faulty_and_the_time_is_kept(kind):
    runs = [simulate(drawn(kind, seed), seed=seed) for seed in range(300)]
    assert fmean(any(each.verdict == "faulty" for each in checks) for checks, _, _ in runs) <= 0.02
    assert max(seconds for _, seconds, _ in runs) <= 300.001


def test_a_cliff_is_narrowed_down_and_a_model_that_fades_is_weak():
    cliff = next(each for each in simulate(Deployment("cliff", 2**17, at=21_000))[0] if each.name == "cliff")
    assert cliff.verdict == "faulty" and 21_000 < cliff.starts_at <= 1.2 * 21_000
    checks = simulate(Deployment(window=2**17, half_at=30_000, tokens_per_second=50_000))[0]
    assert {each.verdict for each in checks} == {"sound"} and any("weak, and not broken" in c.text for c in checks)


def test_it_says_what_it_had_no_time_for():
    checks = {each.name: each for each in simulate(Deployment(window=2**17, tokens_per_second=500))[0]}
    assert checks["window"].verdict == "unknown" and "Past that, there was no time" in checks["window"].text
    assert checks["cache_answer"].verdict == "sound" and "would not fill its window" in checks["concurrency"].text


@pytest.mark.parametrize("flags", [{}, {"tokenizer_path": None}, slow({"mode": "completion"})])
def test_a_healthy_server_is_sound_and_its_longest_probes_go_last(doctor, serve, server, tokenizer, flags):
    serve()
    ran = doctor(**flags)
    assert ran.code == 0 and "is sound up to 3,870 tokens, of a window of 4,096." in ran.out, ran.text
    assert sum(line.startswith("sound ") for line in ran.out.splitlines()) == 11
    asked = [each for each in server.posts if each.path.endswith("completions")]
    sizes = [counter_for(tokenizer)(each) + each.body["max_tokens"] for each in asked]
    assert min(sizes[-3:]) > 0.93 * 4096 and max(sizes) <= 4096 and max(sizes[:-3]) < 0.6 * 4096
    assert {each.body["temperature"] for each in asked} == {0}


@pytest.mark.parametrize(
    ("kind", "check", "options"),
    [
        ("truncation", "cut", {}),
        ("truncation", "cut", {"has_usage": False}),
        ("wrong_window", "window", {}),
        ("wrong_window", "window", {"remainder": 2}),
        ("cliff", "cliff", {}),
        ("sliding_window", "reach", {}),
        ("remainder", "remainder", {}),
        ("cache_corruption", "cache_answer", {}),
        ("no_cache_hits", "cache_speed", {}),
        ("shared_cache", "concurrency", {}),
        ("leak", "leak", {}),
        ("missed_end", "stop", {}),
    ],
)
@pytest.mark.parametrize("flags", [{"tokenizer_path": None}, slow({})])
def test_each_fault_is_found_over_http(doctor, serve, kind, check, options, flags):
    serve(kind, **options)
    ran = doctor(format="json", **flags)
    assert ran.code == 3 and list(faulty_in(ran)) == [check], ran.text
    finding = faulty_in(ran)[check]
    assert finding["consistent_with"][0]["kind"] == kind and finding["remedy"] and "curl" in finding["reproduce"]
    assert kind != "remainder" or "a length of 3 modulo 4" in finding["evidence"]


@pytest.mark.parametrize(("fault", "found"), [(None, []), ("wrong_window", ["window"])])
@pytest.mark.parametrize("ratio", [0.7, 1.3])
def test_lengths_follow_the_servers_own_count(doctor, server, tokenizer, ratio, fault, found):
    deployment = Deployment(fault, 4096, 3300, remainder=2, latency=0, tokens_per_second=1e9)
    deployment.half_at = 2500 if fault is None else math.inf
    serving = Serving(deployment, lambda request: round(ratio * counter_for(tokenizer)(request)))
    server.on_post, server.on_get = serving.on_post, serving.on_get
    ran = doctor(format="json")
    assert list(faulty_in(ran)) == found, ran.text


@pytest.mark.parametrize(
    ("refusal", "verdict", "said"),
    [
        (error(400, "This model's maximum context length is 3000 tokens."), "sound", "and refuses more"),
        (Response("<html>413 Request Entity Too Large</html>", 413), "unknown", "413"),
    ],
)
def test_with_no_listed_window_only_a_refusal_that_names_one_is_sound(doctor, serve, server, refusal, verdict, said):
    serving = serve(window=2**17)
    server.on_get = lambda request: Response("Not Found", 404)
    server.on_post = lambda request: refusal if len(request.prompt) > 9000 else serving.on_post(request)
    window = checks_in(doctor(format="json", model="m"))["window"]
    assert window["verdict"] == verdict and said in window["evidence"]


@pytest.mark.parametrize("lost", ["start", "middle"])
def test_a_cut_near_the_top_of_the_window_is_found_whichever_part_it_takes(doctor, serve, server, lost):
    serving = serve("truncation" if lost == "start" else None, at=3650)

    def cutting(request):
        response = serving.on_post(request)
        if response.status == 200:
            response.body["usage"]["prompt_tokens"] = min(3650, response.body["usage"]["prompt_tokens"])
        return response

    server.on_post = cutting
    faulty = faulty_in(doctor(format="json", tokenizer_path=None))
    assert list(faulty) == ["cut"] and faulty["cut"]["starts_at"] == 3650


def test_a_count_that_never_changes_is_no_cut(doctor, serve, server):
    serving = serve()
    server.on_post = lambda request: with_fields(serving.on_post(request), usage={"prompt_tokens": 400})
    assert checks_in(doctor(format="json"))["cut"]["verdict"] == "sound"


@pytest.mark.parametrize(("real", "has_usage", "said"), [(3700, True, "Too long."), (3300, False, "is 3300 tokens.")])
def test_a_window_a_little_under_the_listed_one_is_a_fault(doctor, serve, server, tokenizer, real, has_usage, said):
    serving, refusal = serve(has_usage=has_usage), error(400, f"This model's maximum context length {said}")

    def smaller(request):
        is_over = "max_tokens" in request.body and counter_for(tokenizer)(request) + request.body["max_tokens"] > real
        return refusal if is_over else serving.on_post(request)

    server.on_post = smaller
    assert list(faulty_in(doctor(format="json", tokenizer_path=None))) == ["window"]


def test_it_says_why_the_top_of_the_window_was_not_checked(doctor, serve):
    serve(has_usage=False)
    assert "--tokenizer_path to check the last 15%" in doctor(tokenizer_path=None).out


def test_a_server_that_goes_down_fails_the_check_that_was_running_and_passes_no_later_one():
    order, blamed = ["cache_answer", "remainder", "concurrency", "window"], []
    for last in range(4, 60):
        checks = simulate(Deployment(window=4096, tokens_per_second=1e6, lasts=last))[0]
        verdicts = {each.name: each.verdict for each in checks}
        blamed.append([name for name in verdicts if verdicts[name] == "faulty"])
        for name in blamed[-1]:
            assert {verdicts[later] for later in order[order.index(name) + 1 :]} <= {"unknown"}
    in_turn = [names for names, _ in groupby(blamed)]
    assert in_turn == [["concurrency"], ["window"], *([name] for name in order), []]


def test_a_refused_flag_and_a_wordy_model_are_no_faults(doctor, serve, server):
    serving = serve()
    server.on_post = lambda request: error(400, "Nonsense in the body.")
    ran = doctor()
    assert ran.code == 4 and "Nothing could be checked." in ran.out and "Nonsense" in ran.out, ran.text

    def wordy(request):
        response = serving.on_post(request)
        if response.status == 200 and request.body["max_tokens"] < 600:
            response.body["choices"][0]["finish_reason"] = "length"
        return response

    server.on_post = wordy
    assert doctor().code == 0


def test_an_output_that_cannot_be_written_does_not_cost_the_verdict(doctor, serve, tmp_path):
    serve()
    (tmp_path / "taken.json").mkdir()
    ran = doctor(output=tmp_path / "taken.json")
    assert ran.code == 2 and "The deployment is sound" in ran.out


def test_the_saved_request_shows_the_fault_again_and_has_no_key(doctor, serve, server, tmp_path, monkeypatch):
    serve("cliff")
    monkeypatch.setenv("API_KEY", KEY)
    ran = doctor(format="json", result_dir=tmp_path / "it's $(here)", header="X-Secret-Token: hunter2hunter2")
    saved = everything_in(tmp_path / "it's $(here)").decode() + ran.text
    assert KEY not in saved and "hunter2" not in saved
    sent = [each.body for each in server.posts]
    again = subprocess.run(["bash", "-c", faulty_in(ran)["cliff"]["reproduce"]], capture_output=True, check=True)
    assert json.loads(again.stdout)["choices"][0]["message"]["content"] == "It is 1234."
    assert server.posts[-1].body in sent and server.posts[-1].headers["authorization"] == f"Bearer {KEY}"


def test_the_formats_agree_and_a_models_text_stays_text(doctor, serve, server, tmp_path):
    serving = serve()
    server.on_post = lambda request: (
        completion(request, "<b>*no*</b>\x1b[2J", prompt_tokens=len(request.prompt))
        if len(request.prompt) > 6000
        else serving.on_post(request)
    )
    table, markdown = doctor(), doctor(format="markdown")
    assert table.code == markdown.code == 3 and "\x1b" not in table.text + markdown.text
    assert "consistent with" in table.out and "The usual remedy" in table.out and "<b>" not in markdown.out
    assert doctor(output=tmp_path / "doctor.xml").code == 3
    cases = ElementTree.parse(tmp_path / "doctor.xml").findall(".//testcase")
    assert len(cases) == 11 and [each.get("name") for each in cases if each.find("failure") is not None] == ["cliff"]


def test_a_model_that_finds_no_needle_cannot_be_checked(doctor, serve, server):
    serve(misses=1)
    ran = doctor()
    assert ran.code == 4 and "too weak to check" in ran.out and len(server.posts) < 12


def test_a_model_that_reasons_gets_room_for_it(doctor, serve, server):
    serving = serve()

    def reasoning(request):
        if request.path.endswith("completions") and request.body["max_tokens"] < 300:
            return completion(request, "<think>Let me see", "length", 400)
        return serving.on_post(request)

    server.on_post = reasoning
    assert doctor().code == 0


def test_a_rate_limit_is_no_fault(doctor, serve, server):
    serving = serve()
    server.on_post = lambda request: error(429, "Slow down") if request.number % 3 == 2 else serving.on_post(request)
    ran = doctor(format="json")
    assert ran.code in (0, 4) and not faulty_in(ran), ran.text


def test_a_wait_that_is_longer_than_its_time_is_not_begun(doctor, serve, server, waits):
    serving, later = serve(), error(429, "Slow down", {"Retry-After": "40"})
    server.on_post = lambda request: later if request.number == 20 else serving.on_post(request)
    ran = doctor(time="30s")
    assert ran.code == 4 and "the wait of 40 s" in ran.out and max(waits.sleeps, default=0) < 30, ran.text


def test_a_server_that_stalls_does_not_hold_it_past_its_time(doctor, serve, server):
    serving = serve()
    server.on_post = lambda request: time.sleep(30) if len(request.prompt) > 3000 else serving.on_post(request)
    started, ran = time.monotonic(), doctor(time="3s")
    assert ran.code == 4 and "Give it longer with --time" in ran.out and time.monotonic() - started < 25


def test_more_time_is_not_advised_where_it_would_not_help(doctor, serve, server):
    serving, busy = serve(), error(429, "There is no time for so long a prompt.", {"Retry-After": "0"})
    server.on_post = lambda request: busy if len(request.prompt) > 6000 else serving.on_post(request)
    ran = doctor()
    assert ran.code == 4 and "no time for so long" in ran.out and "--time" not in ran.out, ran.text


def test_the_money_rules_apply(doctor, serve, server, tokenizer):
    serve()
    dry = doctor(price="1,1", dry_run=True)
    assert "If the server is sound: " in dry.out and "At the most: " in dry.out
    assert dry.code == 0 and "$" in dry.out and not any(each.path.endswith("completions") for each in server.posts)
    dear = doctor(price="9000,9000")
    assert dear.code == 2 and "--max_cost" in dear.err and not any(needles_in(each.prompt) for each in server.posts)
    capped = doctor(budget="12k")
    assert capped.code == 4 and "budget" in capped.out, capped.text
    assert 5000 < sum(map(counter_for(tokenizer), server.posts)) <= 12 * 1024


def test_a_skipped_check_is_left_out_of_the_verdict(doctor, serve):
    serve("no_cache_hits")
    ran = doctor(skip="cache_speed", format="json")
    assert ran.code == 0 and "cache_speed" not in checks_in(ran)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"time": "soon"}, "90s"),
        ({"skip": "cache_sped"}, "cache_speed"),
        ({"format": "csv"}, "junit"),
        ({"url": None}, "--url"),
        ({"claimed": 300}, "too small"),
        ({"claimed": "32k"}, "lists a window of 4,096"),
        ({"tokens_to_generate": 4096}, "--tokens_to_generate"),
        ({"skip": "window"}, "and not 'window'"),
    ],
)
def test_bad_input_is_named_before_anything_is_sent(doctor, serve, server, flags, said):
    serve()
    ran = doctor(**flags)
    assert ran.code == 2 and said in ran.err and not any(needles_in(each.prompt) for each in server.posts)


def test_a_server_that_is_not_there_is_an_error_and_no_diagnosis(doctor):
    ran = doctor(url=f"http://127.0.0.1:{free_port()}/v1", model="m")
    assert ran.code == 1 and "sound" not in ran.out


def test_it_runs_from_python_and_leaves_other_results_alone(serve, server, run, job, cli):
    serve("missed_end")
    settings = ruler.Settings(url=server.url, tokenizer_path=job["tokenizer_path"], result_dir=job["result_dir"])
    report = ruler.doctor(settings, time=60)
    assert report.verdict == report.to_dict()["verdict"] == "faulty" and "Faulty: stop" in report.render()
    serve()
    assert run().code == 0 and len(json.loads(cli("report", job["result_dir"], format="json").out)["models"]) == 1


def test_a_failed_anchor_gate_points_to_it(run, server):
    server.on_post = lambda request: "no"
    ran = run(max_seq_length="1k,2k")
    assert ran.code == 3 and "`ruler doctor`" in ran.err
