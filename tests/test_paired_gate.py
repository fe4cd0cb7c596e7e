"""The gate on a new build, as a search: `ruler search --config` with max_drop or max_task_drop."""

import contextlib
import os
import signal
import threading
import zlib
from collections import Counter
from xml.etree import ElementTree

import pytest
import yaml

import ruler
from ruler.record.comparison_file import Limits
from tests.support import toy_tokenizers
from tests.support.cases import slow
from tests.support.forks import forked
from tests.support.market import Market, Model
from tests.support.results import replies
from tests.support.server import error
from tests.support.simulated_gates import searched_gate

SOUND, FADING, BROKEN = 10**6, 1100, 0  # the length from which a build misses two answers of three


@pytest.fixture
def builds(tokenizer, tmp_path):
    """builds(new=FADING) starts a sound baseline and that build. It gives their servers, and what writes the file."""
    with contextlib.ExitStack() as running:

        def start(**cliffs):
            models = {
                name: each if isinstance(each, Model) else Model(each, 1)
                for name, each in ({"old": SOUND} | cliffs).items()
            }
            count = toy_tokenizers.counter(tokenizer)
            servers = {name: running.enter_context(Market(count, **{name: model})) for name, model in models.items()}

            def write(own=None, **top):
                config = {"tokenizer_path": str(tokenizer), "tasks": "niah_single_1,vt", "max_seq_length": "1k,2k"}
                config |= {"result_dir": "results", "max_drop": 15, "price": "1,4", "save_prompts": False}
                config["models"] = [
                    {"url": each.url, "model": name} | (own or {}).get(name, {}) for name, each in servers.items()
                ]
                (tmp_path / "ab.yaml").write_text(
                    yaml.safe_dump({k: v for k, v in (config | top).items() if v is not None})
                )
                return tmp_path / "ab.yaml"

            return write, *servers.values()

        yield start


def answer(ran):
    return ran.out.split("\n\n")[-1].splitlines()


def asked(tmp_path, name, length):
    return Counter(row["task"] for row in replies(tmp_path / "results" / name / "synthetic" / str(length)))


def test_an_equal_build_passes_and_a_nightly_job_pays_only_for_the_new_one(cli, builds, tmp_path):
    write, old, new = builds(new=SOUND)
    ran = cli("search", config=write(), output=tmp_path / "gate.xml")
    assert ran.code == 0 and answer(ran)[0] == "new is as good as old, within the limit.", ran.text
    assert "max_drop 15 needs about 18 of each task's samples" in ran.err and 72 <= len(new.posts) < 110
    assert len({each.prompt for each in old.posts} & {each.prompt for each in new.posts}) >= 72
    (case,) = ElementTree.parse(tmp_path / "gate.xml").iter("testcase")
    assert (case.get("classname"), case[0].tag) == ("ruler.new", "system-out")
    assert "<h1>new is as good as old, within the limit</h1>" in (tmp_path / "results/report.html").read_text()

    old.stop()
    sent, new.offered["new"].cliff = len(new.posts), FADING
    nightly = cli("search", config=write({"new": {"redo": "all"}}))
    assert nightly.code == 3 and answer(nightly)[0] == "new is worse than old.", nightly.text
    assert " at 2K; the limit is 15." in answer(nightly)[1] and len(new.posts) > sent
    again = cli("compare", tmp_path / "results")
    assert again.code == 3 and answer(again) == answer(nightly) and "Nothing was sent to the baseline" in nightly.out


def test_it_stops_at_the_first_length_that_fails_and_each_build_has_its_own_verdict(cli, builds, tmp_path):
    write, old, _, broken = builds(same=SOUND, broken=BROKEN)
    ran = cli("search", config=write(), format="junit")
    cases = {case.get("classname"): case[0].tag for case in ElementTree.fromstring(ran.out).iter("testcase")}
    assert ran.code == 3 and cases == {"ruler.same": "system-out", "ruler.broken": "failure"}, ran.text
    assert len(broken.posts) < 40 and not (tmp_path / "results/broken/synthetic/2048").exists()
    sent = len(old.posts) + len(broken.posts)
    assert "In all, about $0.00" in cli("search", config=write(), dry_run=True).out
    assert cli("search", config=write()).code == 3 and len(old.posts) + len(broken.posts) == sent


def test_samples_go_to_the_task_that_is_still_open(cli, builds, tmp_path):
    write, _, new = builds(new=SOUND)
    right = new.reply_of
    new.reply_of = lambda model, prompt: (
        "?" if "VAR" in prompt and zlib.crc32(prompt.encode()) % 10 == 0 else right(model, prompt)
    )
    report = ruler.run_config(write(max_drop=None, max_task_drop=20, max_seq_length="1k", threads=1), search=True)
    counts = asked(tmp_path, "new", 1024)
    assert report.gate == "pass" and counts["vt"] > 1.3 * counts["niah_single_1"]


def test_too_few_samples_are_named_beforehand_and_cannot_tell(cli, builds):
    write, _, _ = builds(new=SOUND)
    path = write(max_drop=None, max_task_drop=5, num_samples=5, max_seq_length="1k")
    assert (
        "With only 5 samples in a task, the gate can fail but is unlikely to pass."
        in cli("search", config=path, dry_run=True).out
    )
    ran = cli("search", config=path)
    assert ran.code == 4 and answer(ran)[0] == "It is not shown whether new is as good as old."
    assert "takes up to 4,600" in cli("search", config=write(max_drop=None, max_task_drop=5), dry_run=True).out


def test_a_cap_leaves_it_undecided_and_a_larger_one_goes_on(cli, builds):
    write, old, new = builds(new=SOUND)
    ran = cli("search", config=write(max_cost=0.12))
    assert ran.code == 4 and "Raise max_cost" in ran.err and 0.08 < old.bill + new.bill <= 0.12, ran.text
    assert cli("search", config=write(max_cost=5)).code == 0
    assert all(len({each.prompt for each in server.posts}) == len(server.posts) for server in (old, new))


@pytest.mark.parametrize("who", ["old", "new"])
def test_a_server_that_breaks_is_no_drop(cli, builds, who):
    write, *servers = builds(new=SOUND)
    broken = servers[who == "new"]
    broken.on_post = lambda request: error(402, "no credit") if request.number >= 30 else broken.post(request)
    ran = cli("search", config=write())
    assert ran.code == 1 and "CANNOT TELL" in ran.out and f"{who} stopped. The account is out of credit" in ran.out
    broken.on_post = broken.post
    assert cli("search", config=write()).code == 0


@pytest.mark.parametrize(("fault", "code"), [("error", 1), ("window", 4), ("cap", 4)])
def test_a_night_with_no_reply_does_not_pass_on_the_last_nights(cli, builds, tmp_path, fault, code):
    write, _, new = builds(new=SOUND)
    usual = {"max_seq_length": "1k", "max_drop": 30}
    assert cli("search", config=write(**usual)).code == 0
    if fault == "error":
        new.on_post = lambda request: error(402, "no credit")
    elif fault == "window":
        new.on_post = lambda request: error(400, "This model's maximum context length is 512 tokens.")
    ran = cli("search", config=write({"new": {"redo": "all"}}, max_cost=0.01 if fault == "cap" else 9, **usual))
    assert ran.code == code and "The redo of new got no reply" in answer(ran)[1], ran.text
    assert cli("compare", tmp_path / "results").code == 4


def test_a_night_after_an_unfinished_one_starts_afresh(cli, builds):
    write, _, new = builds(new=SOUND)
    usual = {"max_drop": 30, "threads": 1}
    assert cli("search", config=write(**usual)).code == 0
    new.on_post = lambda request: error(402, "no credit") if new.count(request.prompt) > 1024 else new.post(request)
    assert cli("search", config=write({"new": {"redo": "all"}}, **usual)).code == 1
    new.on_post = lambda request: new.post(request) if new.count(request.prompt) > 1024 else "?"
    assert cli("search", config=write({"new": {"redo": "all"}}, **usual)).code == 3


def test_samples_that_kept_failing_are_no_drop(cli, builds):
    write, _, new = builds(new=SOUND)
    new.on_post = lambda r: error(422, "bad") if zlib.crc32(r.prompt.encode()) % 25 == 3 else new.post(r)
    ran = cli("search", config=write(max_drop=3, num_samples=40, allow_failures=10, max_seq_length="1k"))
    assert ran.code == 4 and "the change is +0.0" in answer(ran)[1] and "kept failing" in answer(ran)[1], ran.text


def test_a_baseline_that_is_found_to_reason_late_is_asked_again(cli, builds):
    write, old, _ = builds(new=SOUND)

    def thinking(request):
        old.offered["old"].thinks = request.number >= 25
        return old.post(request)

    old.on_post = thinking
    assert cli("search", config=write(threads=1)).code == 0


def test_a_window_that_only_a_refusal_states_fails_too(cli, builds):
    write, _, new = builds(new=SOUND)
    refusal = error(400, "This model's maximum context length is 1024 tokens.")
    new.on_post = lambda request: refusal if new.count(request.prompt) > 1024 else new.post(request)
    assert cli("search", config=write(max_drop=30)).code == 3


def test_two_broken_set_ups_are_not_equal(cli, builds):
    write, _, new = builds(old=BROKEN, new=BROKEN)
    ran = cli("search", config=write())
    assert ran.code == 1 and "old stopped. The anchor gate failed" in ran.out and len(new.posts) <= 2


def test_a_smaller_window_fails_and_the_baselines_own_is_left_out(cli, builds):
    write, _, _ = builds(old=Model(SOUND, 1, 2048), new=Model(SOUND, 1, 1024))
    ran = cli("search", config=write(max_seq_length="1k-4k"))
    assert ran.code == 3 and "does not take this length: the server's context window is 1024" in answer(ran)[1], (
        ran.text
    )
    assert "The gate leaves out 4K" in ran.err


def test_builds_at_one_endpoint_do_not_wait_for_each_other_for_ever(cli, builds):
    write, old, _ = builds(new=SOUND)
    assert (
        cli("search", config=write({"new": {"url": old.url, "model": "old", "run_name": "new"}}, baseline="new")).code
        == 0
    )


@pytest.mark.parametrize("stop", [signal.SIGINT, slow(signal.SIGKILL)])
def test_an_interrupted_gate_goes_on(cli, builds, tmp_path, stop):
    write, old, new = builds(new=SOUND)
    reached, released = threading.Event(), threading.Event()

    def hanging(request):
        if request.number == 30:
            reached.set()
            released.wait(60)
        return old.post(request)

    old.on_post = hanging
    with forked("search", "--config", str(write()), errors=tmp_path / "errors") as process:
        assert reached.wait(120)
        os.kill(process.pid, stop)
        released.set()
        process.join(60)
    assert process.exitcode and cli("compare", tmp_path / "results").code == 4
    assert cli("search", config=write()).code == 0
    assert stop is signal.SIGKILL or len({each.prompt for each in new.posts}) == len(new.posts)


def test_a_full_run_applies_the_same_limits(cli, builds):
    write, _, _ = builds(new=FADING)
    ran = cli(config=write(num_samples=15))
    assert ran.code == 3 and answer(ran)[0] == "new is worse than old."


@pytest.mark.parametrize(
    ("own", "top", "message"),
    [
        ({}, {"max_drop": 0}, "exactly 0"),
        ({}, {"max_drop": 300}, "--max_drop must be from 0 to 100"),
        ({}, {"baseline": "olde"}, "Did you mean 'old'"),
        ({"new": {"tasks": "vt"}}, {}, "needs the baseline's tasks"),
        ({"new": {"max_drop": 1}}, {}, "belongs at the top"),
    ],
)
def test_a_mistake_sends_nothing(cli, builds, own, top, message):
    write, old, new = builds(new=SOUND)
    ran = cli("search", config=write(own, **top))
    assert (ran.code, old.posts, new.posts) == (2, [], []) and message in ran.err


@pytest.mark.parametrize(("drop", "outcome", "share"), [(0, "pass", 1 / 5), (10, "fail", 1 / 20)])
def test_in_simulation_it_decides_for_a_small_share_of_two_full_runs(drop, outcome, share):
    averages = {4096: 95, 8192: 90, 16384: 80}
    runs = [searched_gate(averages, dict.fromkeys(averages, drop), Limits(3), seed) for seed in range(20)]
    assert {each for each, _ in runs} == {outcome} and sum(cost for _, cost in runs) / 20 < share


@pytest.mark.slow
@pytest.mark.parametrize(("drop", "wrong"), [(3.01, "pass"), (2.99, "fail")])
def test_in_simulation_a_drop_at_the_limit_is_seldom_called_wrongly(drop, wrong):
    assert [searched_gate({4096: 90}, {4096: drop}, Limits(3), seed)[0] for seed in range(200)].count(wrong) <= 14
