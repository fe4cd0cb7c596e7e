"""What of a reply is scored, and how odd text is kept."""

import csv
import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ruler.suites.scoring import ANY_FOUND, SHARE_FOUND, AnswerKey, cleaned, task_score
from tests.support.cases import slow
from tests.support.reader import read, reading
from tests.support.results import replies, rows, scores, summary
from tests.support.server import Response, completion, error, stream


def test_the_official_metric_keeps_its_quirks():
    assert cleaned(" \x00a\tb\x1f ") == "a\nb"
    assert ANY_FOUND.score("I don't KNOW", AnswerKey(["yes", "no"])) == 1
    assert SHARE_FOUND.score("x12345678 and CAT", AnswerKey(["1234567", "cat", "dog"])) == 2 / 3
    assert task_score([1, 0, 0]) == 33.33


@given(st.lists(st.text("abcXYZ123", min_size=1), min_size=1), st.text())
def test_listing_every_reference_scores_1(references, noise):
    assert SHARE_FOUND.score(f"{noise} {' '.join(references).swapcase()}", AnswerKey(references)) == 1


SHAPES = {
    "own field": lambda request, thought, answer: completion(request, answer, reasoning_content=thought),
    "vLLM's field": lambda request, thought, answer: completion(request, answer, reasoning=thought),
    "list parts": lambda request, thought, answer: completion(
        request,
        [
            {"type": "thinking", "thinking": [{"type": "text", "text": thought}]},
            {"type": "text", "text": answer[:3]},
            {"type": "text", "text": answer[3:]},
        ],
    ),
    "tags": lambda request, thought, answer: f"<think>{thought}</think>\n{answer}",
    "no opening tag": lambda request, thought, answer: f"{thought}</think>{answer}",
    "stream": lambda request, thought, answer: stream(
        ": keep-alive",
        {"choices": [{"delta": {"role": "assistant", "content": None, "reasoning": thought}}]},
        *({"choices": [{"delta": {"content": letter}}]} for letter in answer),
        {"choices": [{"delta": {}, "finish_reason": "stop"}]},
        {"choices": [], "usage": {"prompt_tokens": 880, "completion_tokens": 9}},
        "data: [DONE]",
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_only_the_answer_is_scored_and_the_reasoning_is_kept(run, server, folder, shape):
    server.on_post = lambda request: SHAPES[shape](request, "let me see", read(request.prompt))
    run(stream=shape == "stream" or None)
    assert scores(folder()) == {"niah_single_1": 100}
    assert all("let me see" in f"{row['raw']}{row['reasoning']}" for row in replies(folder()))
    if shape == "stream":
        assert server.posts[0].body["stream_options"] == {"include_usage": True}
        assert replies(folder())[0]["input_tokens"] == 880

    server.on_post = lambda request: SHAPES[shape](request, read(request.prompt), "no idea")
    run(run_name="wrong")
    assert summary(folder(model="wrong")) == {"niah_single_1": (0, "0/4")}


@pytest.mark.parametrize("content", [None, "<think>it is {answer}"])
def test_an_answer_cut_off_in_reasoning_is_one_request_and_a_null(run, server, folder, content):
    server.on_post = lambda request: completion(
        request, content and content.format(answer=read(request.prompt)), "length"
    )
    ran = run(reasoning=True)
    assert (ran.code, len(server.posts), summary(folder())) == (0, 4, {"niah_single_1": (0, "4/4")})
    assert "n4 c4" in ran.out and "--tokens_to_generate" in ran.out.partition("Results are in")[2]


def test_reasoning_with_neither_tag_is_known_from_the_template(run, server, folder, tmp_path):
    (tmp_path / "t.jinja").write_text("{{ messages[0].content }}\n<think>\n")
    server.on_post = lambda request: completion(request, f"maybe {read(request.prompt)}, but wait", "length")
    run(mode="completion", chat_template_file=tmp_path / "t.jinja")
    assert summary(folder()) == {"niah_single_1": (0, "4/4")}


@pytest.mark.parametrize(
    "refusal",
    [
        lambda request: error(400, "The response was filtered", code="content_filter", param="prompt"),
        lambda request: error(403, "Your input was flagged", code=403),
        lambda request: completion(request, None, "content_filter"),
        lambda request: completion(request, None, refusal="I cannot help"),
    ],
)
def test_a_content_filter_is_the_endpoints_answer(run, server, folder, refusal):
    server.on_post = lambda request: refusal(request) if request.number == 1 else reading(request)
    ran = run()
    assert (ran.code, summary(folder())) == (0, {"niah_single_1": (75, "1/4")})
    assert "A content filter refused 1 prompts" in ran.out
    assert (run().code, len(server.posts)) == (0, 4)


@pytest.mark.parametrize("mode", ["chat", "completion"])
@pytest.mark.parametrize(
    ("reply", "score"),
    [
        (lambda prompt: prompt, 0),
        (lambda prompt: f"user\n{' '.join(prompt.split())}\nassistant\nno idea", 0),
        (lambda prompt: f"{prompt} {read(prompt)}", 100),
        (lambda prompt: prompt[200:], 100),
    ],
    ids=["echo", "re-spaced echo in a template", "echo and answer", "quoted passage"],
)
def test_a_copy_of_the_prompt_is_never_scored(run, server, folder, mode, reply, score):
    server.on_post = lambda request: reply(request.prompt)
    run(mode=mode, tasks="niah_single_2,fwe,vt", max_seq_length="8k", num_samples=2)
    assert scores(folder(8192)) == dict.fromkeys(["niah_single_2", "vt", "fwe"], score)


def test_a_repeated_prefill_is_not_part_of_the_answer(run, server, folder):
    server.on_post = lambda request: request.body["messages"][-1]["content"]
    run(answer_prefix="assistant")
    assert summary(folder()) == {"niah_single_1": (0, "4/4")}


@pytest.mark.parametrize(
    "refusal",
    [
        Response({"detail": "Unexpected fields in the request: {'continue_final_message'}"}, 422),
        error(400, "This model does not support assistant message prefill."),
    ],
)
def test_a_server_that_refuses_a_prefill_is_an_error(run, server, refusal):
    server.on_post = lambda request: refusal
    ran = run(answer_prefix="assistant", threads=1)
    assert (ran.code, len(server.posts)) == (1, 1) and "cannot continue a reply" in ran.err


def test_a_server_that_quietly_closes_the_prefill_is_an_error(run, server, folder, tokenizer):
    from ruler.text.tokenizers import load_tokenizer

    loaded = load_tokenizer(str(tokenizer))
    server.on_post = lambda request: completion(
        request, "x", prompt_tokens=loaded.count(loaded.render(request.body["messages"], close=True))
    )
    ran = run(answer_prefix="assistant")
    assert (ran.code, replies(folder())) == (1, []) and "cannot continue a reply" in ran.err


@pytest.mark.parametrize("words", [1_000_000, slow(5_000_000)])
def test_odd_text_is_stored_scored_and_stays_text(run, cli, server, folder, words):
    odd = "=cmd|' /C calc'!A0 \ud800 \0 \x1b[2J \x9b \u2028 \"quoted\",\r\n"
    server.on_post = lambda request: odd + read(request.prompt) + " x" * (words if request.number == 0 else 1)
    assert run(tasks="niah_multikey_2").code == 0 and scores(folder()) == {"niah_multikey_2": 100}
    assert all(
        row["pred"].startswith(odd.replace("\ud800", "\ufffd")) for row in rows(folder() / "pred/niah_multikey_2.jsonl")
    )
    csv.field_size_limit(2**30)
    with (folder() / "pred/submission.csv").open(newline="", encoding="utf-8") as file:
        assert [row["Prediction"][:5] for row in csv.DictReader(file)] == ["'=cmd"] * 4
    shown = cli("show", folder(), "niah_multikey_2", 3).out
    assert "\\x1b[2J" in shown and not {"\x1b", "\0", "\x9b"} & set(shown)


def test_a_reply_past_the_limit_is_refused(run, server, folder):
    server.on_post = lambda request: "x" * 34_000_000
    ran = run(num_samples=1)
    assert (ran.code, len(server.posts), replies(folder())) == (1, 1, []) and "limit of 32 MB" in ran.err


@pytest.mark.parametrize(
    "body", ['{"chat_template_kwargs": {"enable_thinking": false}}', '{"reasoning_effort": "none"}']
)
def test_with_thinking_off_a_cut_off_answer_is_scored(run, cli, server, folder, tokenizer, tmp_path, body):
    thinking = shutil.copytree(tokenizer, tmp_path / "thinking")
    (thinking / "chat_template.jinja").write_text(
        "{{ messages[0].content }}\n{% if enable_thinking is not false %}<think>{% endif %}"
    )
    server.on_post = lambda request: completion(request, read(request.prompt), "length")
    run(tokenizer_path=thinking, tasks="niah_single_2", extra_body=body, no_save_prompts=True)
    run(tokenizer_path=thinking, tasks="niah_single_2", run_name="on")
    assert (scores(folder()), scores(folder(model="on"))) == ({"niah_single_2": 100}, {"niah_single_2": 0})
    assert cli("show", folder(), "niah_single_2", 0).code == 0


def test_a_stream_event_may_span_several_lines(run, server, folder):
    def answer(request):
        event = {"choices": [{"delta": {"content": read(request.prompt)}, "finish_reason": "stop"}]}
        event["usage"] = {
            "prompt_tokens_details": {"cached_tokens": 64},
            "completion_tokens_details": {"reasoning_tokens": 3},
        }
        return stream("".join(f"data: {line}\r\n" for line in json.dumps(event, indent=1).splitlines()), "data: [DONE]")

    server.on_post = answer
    assert run(stream=True).code == 0 and scores(folder()) == {"niah_single_1": 100}
    assert {(row["cached_tokens"], row["reasoning_tokens"]) for row in replies(folder())} == {(64, 3)}
