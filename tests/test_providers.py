"""URLs, what differs between providers, NVCF's long jobs, and counting by the server."""

import io
import json
import zipfile

import pytest

from ruler.ask.http.providers import provider_for
from tests.support import toy_tokenizers
from tests.support.reader import read, reading
from tests.support.results import manifest, scores
from tests.support.server import DROP, Response, Server, completion

PEXEC = "/v2/nvcf/pexec/functions/1234"
PENDING = Response("", 202, {"NVCF-REQID": "job-1"})


@pytest.fixture(autouse=True)
def key(monkeypatch, clean_environment):
    monkeypatch.setenv("API_KEY", "the-secret-key\n")


@pytest.mark.parametrize(
    ("given", "mode", "used"),
    [
        ("/v1", "chat", "/v1/chat/completions"),
        ("/v1/", "completion", "/v1/completions"),
        ("/v1beta/openai/", "chat", "/v1beta/openai/chat/completions"),
        ("/openai/v1?api-version=1", "chat", "/openai/v1/chat/completions?api-version=1"),
        ("/any/route/?a=b%20c&d", "completion", "/any/route/?a=b%20c&d"),
        ("", "chat", "/"),
    ],
)
def test_a_base_url_gets_its_route_and_a_full_one_is_used_as_given(run, server, given, mode, used):
    assert run(url=server.origin + given, mode=mode).code == 0
    assert {request.path for request in server.posts} == {used}


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://integrate.api.nvidia.com/v1/chat/completions", "nvcf"),
        ("https://api.nvcf.nvidia.com" + PEXEC, "nvcf"),
        ("https://1234.invocation.api.nvcf.nvidia.com/v1/chat/completions", "nvcf"),
        ("https://api.openai.com/v1/chat/completions", "openai"),
        ("https://mine.openai.azure.com/openai/v1/chat/completions", "azure"),
        ("https://generativelanguage.googleapis.com/v1beta/openai/chat/completions", "gemini"),
        ("https://api.anthropic.com/v1/chat/completions", "anthropic"),
        ("https://openrouter.ai/api/v1/chat/completions", "openrouter"),
        ("http://localhost:11434/v1/chat/completions", "ollama"),
        ("https://api.openai.com.example/v1/chat/completions", "generic"),
    ],
)
def test_a_provider_is_known_by_its_url(url, name):
    assert provider_for(url, None).name == name


def test_azure_gets_its_own_key_header_and_limit_field(run, server):
    run(url=f"{server.origin}/openai/deployments/d/chat/completions?api-version=2024-10-21")
    request = server.posts[0]
    assert (request.headers["api-key"], request.headers.get("authorization")) == ("the-secret-key", None)
    assert (request.body["max_completion_tokens"], request.body.get("max_tokens")) == (128, None)


def test_openrouter_is_told_not_to_cut_prompts_and_extra_body_has_the_last_word(run, server):
    run(provider="openrouter", extra_body='{"temperature": null, "reasoning": {"enabled": false}}')
    body = server.posts[0].body
    assert body["plugins"] == [{"id": "context-compression", "enabled": False}]
    assert body["reasoning"] == {"enabled": False} and "temperature" not in body


def test_ollama_is_recognised_and_refused_a_prefill(run, server):
    server.on_get = lambda request: Response({"data": [{"id": "acme/small", "owned_by": "library"}]})
    ran = run(answer_prefix="assistant")
    assert (ran.code, server.posts) == (2, []) and "ollama cannot continue a reply" in ran.err


@pytest.mark.parametrize(("route", "status"), [(PEXEC, "/v2/nvcf/pexec/status/job-1"), ("/v1", "/v1/status/job-1")])
def test_a_pending_job_is_polled_and_never_posted_again(run, server, folder, route, status):
    polls = iter([PENDING] * 20 + [DROP, Response("", 429), Response("", 503), PENDING])

    def poll(request):
        if request.path != status:
            return Response("", 404)
        return next(polls, None) or completion(server.posts[0], read(server.posts[0].prompt))

    server.on_post, server.on_get = lambda request: PENDING, poll
    assert run(url=server.origin + route, num_samples=1, timeout=120).code == 0
    assert (len(server.posts), scores(folder())) == (1, {"niah_single_1": 100})
    for request in (server.posts[0], server.gets[-1]):
        assert (request.headers["authorization"], request.headers["nvcf-poll-seconds"]) == (
            "Bearer the-secret-key",
            "115",
        )


def test_a_job_that_never_ends_is_given_up_without_a_second(run, server):
    server.on_post = server.on_get = lambda request: PENDING
    ran = run(url=server.origin + PEXEC, num_samples=1, timeout=10, patience=10)
    assert (ran.code, len(server.posts)) == (1, 1) and "did not finish" in ran.err


def test_a_status_url_can_be_configured(run, server):
    server.on_post = lambda request: PENDING
    assert "--status_url" in run(num_samples=1).err
    with Server(None, lambda request: completion(server.posts[0], "x")) as status:
        assert run(num_samples=1, status_url=f"{status.origin}/jobs").code == 0
    assert [(request.path, request.headers["authorization"]) for request in status.gets] == [
        ("/jobs/job-1", "Bearer the-secret-key")
    ]


def test_a_large_result_is_fetched_without_the_key(run, server, folder):
    def zipped(request):
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            archive.writestr(
                "job-1.response", json.dumps(completion(server.posts[0], read(server.posts[0].prompt)).body)
            )
        return Response(content.getvalue())

    with Server(None, zipped) as storage:
        server.on_post = lambda request: PENDING
        server.on_get = lambda request: Response("", 302, {"Location": f"{storage.origin}/result?signature=1"})
        assert run(url=server.origin + PEXEC, num_samples=1, header="X-Token: mine").code == 0
    assert (len(server.posts), scores(folder())) == (1, {"niah_single_1": 100})
    assert not {"authorization", "x-token"} & set(storage.gets[0].headers)


def test_repeated_empty_504s_stop_the_run(run, server):
    server.on_post = lambda request: Response("", 504)
    ran = run(num_samples=100, provider="nvcf")
    assert ran.code == 1 and "Raise --timeout" in ran.err and len(server.posts) <= 16


@pytest.mark.parametrize(
    ("kind", "base", "route", "text_of", "reply"),
    [
        ("server", "/v1", "/tokenize", lambda body: body.get("prompt"), lambda count: {"count": count}),
        ("server", "/v1", "/tokenize", lambda body: body.get("content"), lambda count: {"tokens": [0] * count}),
        ("server", "/v1", "/tokenize", lambda body: body.get("inputs"), lambda count: [{"id": 0}] * count),
        (
            "gemini",
            "/v1beta/openai",
            "/v1beta/models/acme%2Fsmall:countTokens",
            lambda body: body["contents"][0]["parts"][0]["text"],
            lambda count: {"totalTokens": count},
        ),
    ],
    ids=["vLLM", "llama.cpp", "TGI", "Gemini"],
)
def test_a_count_is_calibrated_against_the_server_and_frozen(
    run, server, folder, tokenizer, kind, base, route, text_of, reply
):
    count, counted, sent = toy_tokenizers.counter(tokenizer), [], []

    def answer(request):
        if request.path != route:
            sent.append(count(request.prompt) + request.body["max_tokens"])
            return reading(request)
        if not text_of(request.body):
            return Response({"error": "missing field"}, 422)
        counted.append(request)
        return Response(reply(count(text_of(request.body))))

    server.on_post = answer
    flags = {
        "url": server.origin + base,
        "tokenizer_type": kind,
        "tokenizer_path": None,
        "max_seq_length": "8k",
        "tasks": "niah_multikey_2,vt,fwe",
    }
    ran = run(**flags)
    assert ran.code == 0 and "counting route" in ran.err and "approximate" in ran.out
    counts = len(counted)
    assert manifest(folder(8192))["tasks"]["vt"]["calibration"]["most"] > 0
    assert run(**flags, num_samples=8).code == 0 and len(counted) == counts
    assert min(sent) > 0.6 * 8192 and max(sent) <= 8192 and sorted(sent)[len(sent) // 2] > 0.93 * 8192


def test_a_server_with_no_tokenize_route_says_what_to_do(run, server):
    server.on_post = lambda request: Response("", 404)
    ran = run(tokenizer_type="server", tokenizer_path=None)
    assert ran.code == 1 and "does not count tokens" in ran.err
