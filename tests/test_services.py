"""Services as their own sources and documents describe them, each against a stand-in."""

import json

import pytest

import ruler
from tests.support import toy_tokenizers
from tests.support.batches import BatchVendor
from tests.support.reader import reading
from tests.support.results import manifest, replies, rewrite, scores
from tests.support.server import Response, completion, error, stream
from tests.support.vendors import Vendor, turns_of

NEUTRAL = {"repetition_penalty": 1, "frequency_penalty": 0, "presence_penalty": 0}


def listing(*entries):
    return lambda request: Response({"data": list(entries)}) if request.path == "/v1/models" else Response("", 404)


def test_a_wait_of_over_a_minute_at_nvcfs_gateway_is_waited_for(run, server, waits):
    refusal = Response({"message": "rate limit exceeded"}, 429, {"Retry-After": 75, "X-Should-Retry": "false"})
    server.on_post = lambda request: refusal if request.number == 1 else reading(request)
    assert run(threads=1).code == 0 and len(server.posts) == 5 and max(waits.sleeps) >= 75


@pytest.mark.parametrize("provider", ["nvcf-llm", None])
def test_a_prompt_that_can_never_pass_the_token_limit_gives_its_length_up(run, server, folder, provider):
    def limited(request):
        if len(request.prompt) / 4 + request.body["max_tokens"] <= 2500:
            return reading(request)
        return Response({"message": "rate limit exceeded"}, 429, {"X-Ratelimit-Limit-Tokens": 2500, "Retry-After": 9})

    server.on_post = limited
    ran = run(provider=provider, max_seq_length="1k,4k", threads=1)
    assert ran.code == 1 and "over the account's rate limit" in ran.err and len(server.posts) == 5, ran.text
    assert "a lower bound" in ran.out and scores(folder()) == {"niah_single_1": 100}
    fitting = int(ran.err.partition("The longest length that fits is about ")[2].partition(".")[0])
    assert 2000 < fitting <= 2500 and run(provider=provider, max_seq_length=fitting).code == 0


def test_a_token_limit_that_is_only_used_up_is_waited_for(run, server):
    refusal = error(429, "Slow down", {"X-Ratelimit-Limit-Tokens": 2500, "Retry-After": 9})
    server.on_post = lambda request: refusal if request.number == 1 else reading(request)
    assert run().code == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"top_k": 20, "temperature": 0.7}, "drops top_k"),
        ({"extra_body": '{"chat_template_kwargs": {"enable_thinking": false}}'}, "drops chat_template_kwargs"),
        ({"answer_prefix": "assistant"}, "cannot continue a reply"),
    ],
)
def test_what_nvcfs_gateway_would_drop_is_refused(run, server, hosted, flags, message):
    gateway = hosted("llm.invocation.example.com")
    for place in ({"url": "https://llm.invocation.example.com/v1"}, {"header": "Host: llm.invocation.10.0.0.1"}):
        ran = run(**place, **flags)
        assert ran.code == 2 and message in ran.err and not (server.posts or gateway.posts), ran.text


def test_nvcfs_gateway_gets_what_it_forwards_and_what_changes_nothing(run, server):
    assert run(provider="nvcf-llm", top_k=20, extra_body='{"reasoning_effort": "none"}').code == 0


def test_pexec_is_asked_for_a_stream_in_the_one_way_that_it_knows(run, server):
    def pexec(request):
        text = reading(request)
        delta = {"choices": [{"delta": {"content": text}, "finish_reason": "stop"}]}
        return stream(delta) if request.headers["accept"] == "text/event-stream" else error(400, "Not a stream")

    server.on_post = pexec
    assert run(url=f"{server.origin}/v2/nvcf/pexec/functions/abc", stream=True).code == 0


@pytest.mark.parametrize(
    "message", ["Too many tokens, please wait", "Extra usage is required for long context requests"]
)
@pytest.mark.parametrize("command", ["run", "search"])
def test_a_429_for_long_prompts_alone_is_called_a_rate_limit(run, server, command, message):
    server.on_post = lambda request: error(429, message) if len(request.prompt) > 8000 else reading(request)
    ran = run(command, max_seq_length="1k,2k,4k", num_samples=12, threshold=30, threads=2)
    assert ran.code == 1 and "rate limit" in ran.err and "The longest length that was served is 2048" in ran.err, (
        ran.err
    )
    assert "away" not in ran.err and "cliff" not in ran.out


@pytest.fixture
def late_loader(tokenizer):
    """late_loader(owner, route, shown) lists its window only once it has answered, and drops old turns to fit it."""
    count = toy_tokenizers.counter(tokenizer)

    def start(owner, route, shown):
        def post(request):
            while len(request.body["messages"]) > 1 and count("".join(turns_of(request.body))) > 3500:
                del request.body["messages"][0]
            return vendor.post(request)

        def get(request):
            if request.path == route:
                return Response(shown(bool(vendor.asked)))
            return listing({"id": "acme/small", "owned_by": owner})(request)

        vendor.on_post, vendor.on_get = post, get
        return vendor

    with Vendor(count, lambda prompt: "?") as vendor:
        yield start


def ollama(is_loaded):
    return {"models": [{"name": "acme/small:latest", "context_length": 3500}] if is_loaded else []}


def lm_studio(is_loaded):
    entry = {"id": "acme/small", "max_context_length": 131072}
    return {"data": [entry | ({"loaded_context_length": 3500} if is_loaded else {})]}


@pytest.mark.parametrize(
    ("owner", "route", "shown"),
    [("library", "/api/ps", ollama), ("acme", "/api/ps", ollama), ("organization_owner", "/api/v0/models", lm_studio)],
)
def test_a_window_that_shows_only_after_a_reply_keeps_cut_prompts_out(run, late_loader, folder, owner, route, shown):
    vendor = late_loader(owner, route, shown)
    flags = {"url": vendor.url, "tasks": "nth_reply", "difficulty": "easy", "tokens_to_generate": 64, "num_samples": 2}
    ran = run(**flags, max_seq_length="4k")
    assert ran.code == 1 and "Length 4096 was given up" in ran.err and manifest(folder(4096))["window"] == 3500, (
        ran.text
    )
    assert not (folder(4096) / "pred/log.ndjson").exists() and len(vendor.asked) <= 4
    assert run(**flags, max_seq_length="3k").code == 0


@pytest.mark.parametrize("owner", ["vllm", "sglang"])
def test_a_server_that_would_apply_the_models_own_penalties_gets_neutral_ones(run, server, owner):
    server.on_get = listing({"id": "acme/small", "owned_by": owner})
    assert run().code == 0 and all(request.body.items() >= NEUTRAL.items() for request in server.posts)
    run(run_name="own", extra_body='{"repetition_penalty": 1.1, "presence_penalty": null}')
    assert server.posts[-1].body["repetition_penalty"] == 1.1 and "presence_penalty" not in server.posts[-1].body


def test_penalties_go_to_no_server_that_is_unknown_or_refuses_them(run, server):
    assert run().code == 0 and NEUTRAL.keys().isdisjoint(server.posts[0].body)
    refusal = error(400, "Unrecognized request argument supplied: repetition_penalty")
    server.on_post = lambda request: refusal if "repetition_penalty" in request.body else reading(request)
    assert run(provider="nim", run_name="strict").code == 0


def test_a_folder_that_began_with_the_servers_own_penalties_goes_on_with_them(run, server, folder):
    run(provider="vllm")
    rewrite(folder() / "manifest.json", lambda content: content.pop("resets_penalties"))
    for length in ("2k", "3k"):
        ran = run(provider="vllm", max_seq_length=length)
        assert "the server's own penalties" in ran.err and NEUTRAL.keys().isdisjoint(server.posts[-1].body)


@pytest.mark.parametrize(("model", "is_neutral"), [("acme/small", True), ("gpt-4.1", False)])
def test_an_export_for_vllm_has_neutral_penalties(run, tmp_path, model, is_neutral):
    assert run("export", url=None, model=model, output=tmp_path / "requests.jsonl").code == 0
    body = json.loads((tmp_path / "requests.jsonl").read_text().splitlines()[0])["body"]
    assert (body.items() >= NEUTRAL.items()) == is_neutral


def test_an_adapter_has_its_parents_window(run, server, folder):
    base = {"id": "base", "owned_by": "vllm", "max_model_len": 1500, "parent": None}
    server.on_get = listing(base, {"id": "acme/small", "owned_by": "vllm", "max_model_len": None, "parent": "base"})
    assert (
        "that fits is 1500" in run(max_seq_length="1k,2k").err
        and len(server.posts) == 4
        and manifest(folder())["window"] == 1500
    )


@pytest.mark.parametrize("batch", [None, True])
def test_a_reasoning_deadline_is_billed_once_and_is_no_score(run, tokenizer, folder, batch):
    with BatchVendor(toy_tokenizers.counter(tokenizer)) as vendor:
        post, late = vendor.post, []

        def with_deadline(request):
            response = post(request)
            late.extend([] if late else [turns_of(request.body)])
            if turns_of(request.body) in late:
                response.body |= {
                    "status": "incomplete",
                    "incomplete_details": {"reason": "reasoning_deadline_exceeded"},
                }
            return response

        vendor.post = with_deadline
        flags = {"url": vendor.url, "provider": "openai", "mode": "responses", "price": "1,2", "tokens_to_generate": 64}
        ran = run(**flags, batch=batch, threads=1)
    assert ran.code == 1 and "reasoning_deadline_exceeded" in ran.err and len(vendor.asked) == 4, ran.text
    cost = ruler.report(folder().parent.parent).to_dict()["models"][0]["cost"]
    assert len(replies(folder())) == 3 and (cost["spent"], cost["lost"]) == (pytest.approx(vendor.bill), 0)


def test_a_users_plugins_join_the_one_that_turns_compression_off(run, server):
    run(provider="openrouter", extra_body='{"plugins": [{"id": "response-healing"}]}')
    assert server.posts[0].body["plugins"] == [
        {"id": "response-healing"},
        {"id": "context-compression", "enabled": False},
    ]


@pytest.mark.parametrize("routes_start", ["/v1/", "/chat/"])
def test_azures_batches_take_either_path_and_states_with_capitals(run, tokenizer, folder, routes_start):
    with BatchVendor(toy_tokenizers.counter(tokenizer)) as vendor:
        vendor.routes_start, vendor.spell = routes_start, lambda state: state.title().replace("_", "")
        ran = run(url=vendor.url, provider="azure", batch=True)
    assert ran.code == 0 and vendor.submitted.total() == 4 and not vendor.files, ran.text
    assert scores(folder()) == {"niah_single_1": 100}


def test_a_reply_that_ends_as_sensitive_is_a_counted_refusal(run, server, folder):
    server.on_post = lambda request: completion(request, "", "sensitive") if request.number == 1 else reading(request)
    ran = run(threads=1)
    assert ran.code == 0 and "A content filter refused 1 prompts" in ran.out and len(server.posts) == 4
    assert scores(folder()) == {"niah_single_1": 75}
