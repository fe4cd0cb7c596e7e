"""A Python function as the model, and reports as data frames."""

import dataclasses
import html
import threading
import traceback

import pytest

import ruler
from tests.support import hard_reader
from tests.support.reader import read
from tests.support.results import manifest, replies


@pytest.fixture
def settings(job):
    """settings(tasks="vt") is a small run with no URL."""
    return lambda **changes: ruler.Settings(**{**job, "url": None, **changes})


class Reader:
    def __init__(self, fails_at=None, error=None):
        self.requests, self.threads, self._fails_at, self._error = [], set(), fails_at, error

    def __call__(self, request):
        self.requests.append(request)
        self.threads.add(threading.current_thread())
        if len(self.requests) == self._fails_at:
            raise self._error
        return read(request.prompt)


@pytest.mark.parametrize("flags", [{}, {"answer_prefix": "assistant"}, {"mode": "completion", "chat_template": True}])
def test_a_function_gets_what_a_server_gets_and_the_same_scores(settings, server, flags):
    model, flags = Reader(), {"tasks": "niah_single_2,vt", **flags}
    by_url = ruler.run(settings(**flags, url=server.url, run_name="served", threads=1))
    assert (
        ruler.run(settings(**flags), model=model).scores == by_url.scores == {1024: {"niah_single_2": 100, "vt": 100}}
    )
    for request, post in zip(model.requests, server.posts, strict=True):
        assert request.messages == post.body.get("messages", [{"role": "user", "content": post.prompt}])
        assert (request.prompt, request.max_tokens) == (post.prompt, post.body["max_tokens"])


def test_a_request_holds_no_answer(settings, folder):
    def outside_the_prompt(request):
        return repr({**vars(request), "content": request.content.answer_prefix})

    assert ruler.run(settings(), model=outside_the_prompt).scores == {1024: {"niah_single_1": 0}}
    assert all("max_tokens" in row["answer"] for row in replies(folder()))


def test_it_runs_on_the_callers_thread_unless_more_are_asked_for(settings):
    model, together = Reader(), threading.Barrier(4, timeout=60)
    ruler.run(dataclasses.replace(settings(), tasks="niah_single_1,vt"), model=model)
    assert model.threads == {threading.current_thread()}
    # Four is the default for a URL, and counts here because it was given.
    assert ruler.run(settings(threads=4, run_name="four"), model=lambda request: str(together.wait())).scores


@pytest.mark.parametrize("threads", [{}, {"threads": 2}])
@pytest.mark.parametrize("kind", [ZeroDivisionError, OSError, TimeoutError])
@pytest.mark.parametrize("job_function", [ruler.run, ruler.search])
def test_an_exception_reaches_the_caller_unscored_and_the_job_resumes(settings, folder, job_function, kind, threads):
    error = kind("mine")
    broken, mended, settings = Reader(3, error), Reader(), settings(num_samples=30, **threads)
    with pytest.raises(kind, match="mine") as caught:
        job_function(settings, model=broken, threshold=50)
    last_frame = list(traceback.walk_tb(caught.value.__traceback__))[-1][0]
    assert caught.value is error and last_frame.f_locals["self"] is broken
    kept = len(replies(folder()))
    assert kept == len(broken.requests) - 1 and (threads or kept == 2)

    assert job_function(settings, model=mended, threshold=50).effective_length == 1024
    assert len(replies(folder())) == kept + len(mended.requests) == len({row["index"] for row in replies(folder())})


def test_ctrl_c_in_the_function_keeps_the_replies(settings, folder):
    with pytest.raises(KeyboardInterrupt):
        ruler.run(settings(), model=Reader(3, KeyboardInterrupt()))
    assert len(replies(folder())) == 2 and ruler.run(settings(), model=Reader()).effective_length == 1024


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda request: None, "must return the reply as a str or as a chat message, but it returned None"),
        (lambda request: ["a"], "must return the reply as a str"),
        ("acme/small", r"A model's name goes in Settings\(model=...\)"),
    ],
)
def test_what_is_no_reply_is_never_scored(settings, folder, model, message):
    with pytest.raises(ruler.UsageError, match=message):
        ruler.run(settings(), model=model)
    assert replies(folder()) == []


def test_a_functions_folder_is_kept_apart_from_a_servers(settings, server, folder):
    report = ruler.run(settings(), model=lambda request: f"<think>{read(request.prompt)}</think>No idea.")
    assert report.scores == {1024: {"niah_single_1": 0}} and manifest(folder())["settings"]["backend"] == "python"
    assert "To complete it: ruler.run again, with max_seq_length='1024', tasks='all'" in report.render()
    with pytest.raises(ruler.UsageError, match="--backend: python there, http now"):
        ruler.run(settings(url=server.url))


def test_a_search_of_another_suite_takes_a_function(settings):
    def fading(request):
        return hard_reader.read(request.prompt) if len(request.prompt) < 10_000 else "no idea"

    chosen = settings(tasks="hard", max_seq_length="1k,2k,8k", num_samples=100)
    assert ruler.search(chosen, model=fading, baseline_length="1k").effective_length == 2048


def test_reports_as_frames_and_in_a_notebook(settings, job):
    def answer(request):
        return "<b>none</b>" if "office notes" in request.prompt else read(request.prompt)

    report = ruler.run(settings(tasks="vt,hard_needle", max_seq_length="1k,2k", anchor_gate=False), model=answer)
    frame, samples = report.to_frame(), report.samples()
    assert frame[["model", "suite", "length", "task", "score", "samples"]].values.tolist() == [
        ["acme/small", suite, length, task, score, 4]
        for suite, task, score in (("ruler", "vt", 100), ("hard", "hard_needle", 0))
        for length in (1024, 2048)
    ]
    assert len(samples) == 16 and samples.counted.all() and set(samples[samples.score == 0].answer) == {"<b>none</b>"}
    assert (
        samples.groupby(["task", "length"]).score.mean().to_dict()
        == frame.set_index(["task", "length"]).score.to_dict()
    )
    assert html.unescape(report._repr_html_().split('"')[1]) == report.render("html")

    with pytest.raises(ZeroDivisionError):
        ruler.run(settings(run_name="broken"), model=Reader(3, ZeroDivisionError()))
    both = ruler.report(job["result_dir"])
    assert (len(both.to_frame()), both.samples().query("model == 'broken'").counted.tolist()) == (4, [False, False])
