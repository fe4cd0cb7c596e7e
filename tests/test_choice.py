"""What a comparison concludes: ties, --need, the gate on single tasks, and the wrong answers."""

import re
import threading
from xml.etree import ElementTree

import pytest

import ruler
from tests.support.made_up_results import write_replies
from tests.support.official import OFFICIAL_TASKS
from tests.support.reader import read
from tests.support.results import replies, rewrite, rewrite_log


@pytest.fixture
def made(tmp_path):
    def write(name, averages, price=None, **details):
        folder = write_replies(tmp_path / name, averages, **details)
        rate = dict.fromkeys(("input", "output", "cached", "cache_write"), price)
        for path in folder.glob("synthetic/*/manifest.json") if price else ():
            rewrite(path, lambda content: content.update(price={"rates": [rate], "source": "--price", "stated": 1}))
        return folder

    return write


def verdict(*folders, **options):
    return " ".join(ruler.compare(folders, **options).to_dict()["verdict"])


def test_only_models_that_the_samples_cannot_tell_apart_are_tied(made):
    a = made("a", {4096: 96, 8192: 60}, samples=50)
    b = made("b", {4096: 94, 8192: 60}, samples=50, prompts="other")
    c = made("c", {4096: 60, 8192: 40}, samples=50)
    rows = ruler.compare([c, b, a]).to_dict()["ranking"]
    assert [(row["name"], row["tied_with"]) for row in rows] == [("a", ["b"]), ("b", ["a"]), ("c", [])]
    assert verdict(c, b, a).startswith("a and b are tied.") and verdict(c, a).startswith("Choose a.")


def places(*folders, **options):
    return re.findall(r"^(\d\. \w+)", ruler.compare(folders, **options).render(), re.MULTILINE)


def test_the_cheapest_of_three_that_hold_the_same_length_is_chosen_and_stands_first(cli, made, tmp_path):
    scores = {"dear": (97, 9), "middling": (96, 3), "cheap": (95, 1)}
    folders = [made(n, {4096: at, 8192: at}, price, samples=20, prompts=n) for n, (at, price) in scores.items()]
    assert verdict(*folders).startswith("Choose cheap.") and places(*folders) == ["1. cheap", "1. middling", "1. dear"]
    page = cli("compare", *folders, format="html").out
    assert "<h1>Choose cheap</h1>" in page and re.search(r'<th scope="row">(.*?)<', page)[1] == "1. cheap (tied)"


def test_a_cheaper_model_that_is_shown_worse_is_offered_and_not_chosen(made):
    scores = {"best": (100, 9), "cheap": (93, 1), "short": (50, 0.1)}
    best, cheap, short = (made(name, {4096: 99, 8192: at_8k}, price) for name, (at_8k, price) in scores.items())
    text = verdict(short, cheap, best)
    assert text.startswith("Choose best.") and "tied" not in text
    assert "cheap holds 8K too, with lower scores, and costs less: $0.0082 for a request of that length" in text
    assert "If 4K tokens are enough, short costs less" in verdict(best, short)
    assert verdict(short, cheap, best, need="8k").startswith("For 8K tokens, choose cheap.")
    assert places(short, best, cheap, need="8k") == ["1. cheap", "2. best", "3. short"]


@pytest.mark.parametrize(("at_8k", "samples"), [(86, 100), (100, 1)], ids=["too close", "one sample"])
def test_a_cheap_model_that_is_not_shown_to_pass_is_not_chosen(made, at_8k, samples):
    sound = made("sound", {4096: 99, 8192: 99}, 9)
    made("cheap", {4096: 99})
    cheap = made("cheap", {8192: at_8k}, 1, samples=samples)
    assert verdict(cheap, sound).startswith("Choose sound.")
    assert verdict(cheap, sound, need="8k").startswith("For 8K tokens, choose sound.")
    assert verdict(cheap, need="8k").startswith("No model is shown to hold 8K")


def test_no_model_is_chosen_over_one_that_scores_higher_and_only_lacks_samples(made):
    made("better", {4096: 100})
    text = verdict(made("better", {8192: 100}, samples=1), made("shown", {4096: 92, 8192: 92}))
    assert (
        text.startswith("There is no clear choice.") and "better scores higher, but is not yet shown to hold 8K" in text
    )


@pytest.mark.parametrize("need", ["8k", "16k"])
def test_a_model_with_a_dip_holds_nothing_from_there_on(made, need):
    dipping = made("dipping", {4096: 100, 8192: 0, 16384: 100}, 1)
    even = made("even", {4096: 97, 8192: 97, 16384: 97}, 9)
    rows = ruler.compare([dipping, even], need=need).to_dict()["ranking"]
    assert [(row["name"], row["holds_need"]) for row in rows] == [("even", "yes"), ("dipping", "no")]
    assert verdict(dipping, even).startswith("Choose even.")
    assert re.search(r"2\. dipping .* \(screening, fails at 8K\)", ruler.compare([dipping, even]).render())


def test_each_pair_is_ranked_on_its_own_tasks(made):
    easy = ["niah_single_1"]
    made("strong", {4096: 99, 8192: 99}, tasks=[task for task in OFFICIAL_TASKS if task not in easy])
    made("weak", {4096: 99, 8192: 50}, tasks=[task for task in OFFICIAL_TASKS if task not in easy])
    strong, weak = (made(name, {4096: 99, 8192: at}, tasks=easy) for name, at in (("strong", 95), ("weak", 100)))
    third = made("third", {4096: 99, 8192: 20}, tasks=easy)
    assert places(weak, third, strong) == ["1. strong", "2. weak", "3. third"]
    assert "third [1 of the 13 tasks]" in ruler.compare([weak, third, strong]).render()


def test_an_unknown_price_is_not_dearer_and_an_untested_length_is_no_tie(made):
    priced, unpriced = made("priced", {4096: 99, 8192: 99}, 5), made("unpriced", {4096: 99, 8192: 99})
    assert verdict(priced, unpriced).startswith("priced and unpriced are tied.")
    text = verdict(made("short", {4096: 99}, 1), priced)
    assert text.startswith("Choose priced.") and "tied" not in text and "the most" not in text
    apart = ruler.compare([priced, made("long", {16384: 99})]).to_dict()
    assert "No length was run by all" in apart["caveats"][0] and not apart["ranking"][0]["tied_with"]


def test_need_lists_the_models_that_hold_it_cheapest_first(made):
    scores = {"dear": (99, 9), "cheap": (95, 2), "close": (86, 1), "bad": (50, 0.1)}
    folders = [made(name, {4096: 99, 8192: at_8k}, price) for name, (at_8k, price) in scores.items()]
    folders.append(made("short", {4096: 99}, 0.1))
    assert ruler.compare(folders, need="8k").to_dict()["need"] == {"length": 8192, "models": ["cheap", "dear"]}
    text = verdict(*folders, need="8k")
    assert text.startswith("For 8K tokens, choose cheap.") and "Too close to call at 8K: close." in text
    assert "Not shown either way at 8K: short." in text and "Not good enough at 8K: bad." in text
    assert verdict(*folders, need="64k").startswith("No model is shown to hold 64K")


def test_under_a_relative_bar_a_cheap_model_that_is_bad_everywhere_does_not_win(made):
    folders = [made("flat", {4096: 40, 8192: 40}, 0.1), made("good", {4096: 100, 8192: 96}, 9)]
    assert ruler.compare(folders, keep=85, need="8k").to_dict()["need"]["models"] == ["good"]


def test_baseline_chooses_what_changes_are_measured_from(cli, made):
    folders = [made(name, {4096: 90}, samples=10) for name in "abc"]
    out = cli("compare", *folders, baseline="c").out
    assert re.search(r"Change in the average from c\n.*\n.*\na +\+0\.0.*\nb +\+0\.0", out)
    assert cli("compare", *folders, baseline="d").code == 2


@pytest.fixture
def one_task_fell(made):
    base, new = made("base", {4096: 96}, samples=500), made("new", {4096: 80}, samples=500, tasks=["vt"])
    return base, write_replies(new, {4096: 96}, 500, [task for task in OFFICIAL_TASKS if task != "vt"])


def test_a_task_that_fell_is_pointed_out_or_fails_its_own_gate(cli, one_task_fell):
    ran = cli("compare", *one_task_fell, max_drop=2)
    assert ran.code == 0 and "But vt fell by 16.0 points at 4K" in ran.out
    ran = cli("compare", *one_task_fell, max_drop=2, max_task_drop=5)
    assert ran.code == 3 and "gate: FAIL. vt fell by 16.0 points at 4K; the limit is 5." in ran.out
    assert [cli("compare", *one_task_fell, max_task_drop=limit).code for limit in (15, 25)] == [4, 0]


def test_junit_gives_a_gates_outcome_or_else_each_length(cli, made, tmp_path):
    folders = made("base", {4096: 96, 8192: 50}), made("new", {4096: 80, 8192: 50}, model="<new>\x1b")
    assert cli("compare", *folders, max_drop=2, output=tmp_path / "gate.xml").code == 3
    (case,) = ElementTree.parse(tmp_path / "gate.xml").iter("testcase")
    assert case.find("failure").get("message") == "The average fell by 16.0 points at 4K; the limit is 2."
    cases = ElementTree.fromstring(cli("report", folders[0], format="junit").out).iter("testcase")
    assert {case.get("name"): case[0].tag for case in cases} == {"length 4096": "system-out", "length 8192": "failure"}


@pytest.mark.parametrize("unsaved", [None, True])
def test_wrong_answers_are_listed_with_their_needles_and_flips_side_by_side(cli, run, server, folder, unsaved):
    flags = {"max_seq_length": "8k", "no_save_prompts": unsaved, "threads": 1}
    run(run_name="good", **flags)
    server.on_post = lambda request: "no\x1b[2J idea" if request.number == 5 else read(request.prompt)
    run(run_name="bad", **flags)
    good, bad = (folder(8192, name).parent.parent for name in ("good", "bad"))
    (wrong,) = [row for row in replies(folder(8192, "bad")) if row["score"] == 0]
    out, value = cli("show", bad, "--failed").out, wrong["references"][0]
    assert f"niah_single_1 {wrong['index']} at 8K" in out and wrong["query"] in out and "idea" in out
    assert out.count(value) == 2 and len(out) < 1200 and "\x1b" not in out
    assert "There are no wrong answers" in cli("show", good, "--failed", "niah_single_1").out
    flipped = cli("show", good, bad, "--failed").out
    assert "1 of 1 samples that flipped" in flipped
    assert any(value in line and "idea" in line for line in flipped.splitlines())
    assert cli("show", bad, "--failed", "vt").code == 2


def test_a_report_on_a_folder_that_is_being_written_says_how_far_it_is(job, server, tmp_path):
    seen, lock = [], threading.Lock()

    def reporting(request):
        with lock:
            seen.append(ruler.report(tmp_path / "results").render())
        return read(request.prompt)

    server.on_post = reporting
    finished = ruler.run(ruler.Settings(**job, threads=1)).render()
    assert "A run is still writing to this folder, and has answered 2 of 4 samples" in seen[2]
    assert "still writing" not in finished + ruler.report(tmp_path / "results").render()


def test_a_model_does_not_win_the_need_by_having_run_fewer_tasks(made):
    full = made("full", {1024: 100, 2048: 100}, 1, tasks=["niah_single_1"])
    write_replies(full, {1024: 100, 2048: 5}, tasks=["vt"])
    part = made("part", {1024: 97, 2048: 97}, 3, tasks=["niah_single_1"])
    said = verdict(full, part, need="2k")
    assert said.startswith("There is no clear choice for 2K tokens.") and "Run part on vt as well" in said


def test_the_need_names_a_better_model_that_costs_more(made):
    cheap, dear = made("cheap", {4096: 92}, 1), made("dear", {4096: 100}, 9)
    said = verdict(cheap, dear, need="4k")
    assert said.startswith("For 4K tokens, choose cheap.") and "Better than cheap, and dearer: dear." in said


def test_a_model_with_only_a_baseline_changes_no_verdict(made):
    a, b = made("a", {4096: 75, 8192: 75, 16384: 75}), made("b", {4096: 75, 8192: 75, 16384: 10})
    third = made("x", {4096: 100, 8192: 100})
    rewrite_log(third / "synthetic/8192", lambda row: row | {"unscored": True})
    with_third = verdict(a, b, third, keep=85)
    assert with_third.replace(" x has no result: it has no score beyond its baseline.", "") == verdict(a, b, keep=85)


def test_a_model_that_collapses_after_its_baseline_does_not_stand_first(made):
    sprinter, steady = (
        made("sprinter", {4096: 100, 8192: 3, 16384: 3}),
        made("steady", dict.fromkeys((4096, 8192, 16384), 80)),
    )
    assert verdict(sprinter, steady, keep=85).startswith("Choose steady.")


def test_a_model_that_goes_further_on_lower_scores_is_named(made):
    short, long = made("short", {4096: 100, 8192: 100}), made("long", dict.fromkeys((4096, 8192, 16384), 70))
    assert "long keeps its own score up to 16K, but that score is lower." in verdict(short, long, keep=85)
