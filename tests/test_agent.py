"""The suite agent: its histories, its scores, the routes that it takes, and the setting that it ends with."""

import json
import re
from collections import defaultdict
from itertools import pairwise
from statistics import fmean

import pytest
import yaml
from pydantic import TypeAdapter

import ruler
from ruler.suites.agent.compaction import lines_for
from ruler.suites.agent.scorer import mistake
from ruler.suites.scoring import AnswerKey
from ruler.text.tokenizers import load_tokenizer
from ruler.text.tool_calls import calls_in
from tests.support import agent_solver as solver
from tests.support.batches import BatchVendor
from tests.support.cases import slow
from tests.support.results import replies, scores
from tests.support.server import Response, completion, error, with_fields
from tests.test_native_routes import PARAMETERS
from tests.test_tools import whole


@pytest.fixture
def agent(job, server, templated):
    server.on_post = solver.answering
    job.update(suite="agent", tasks=None, num_samples=2, max_seq_length="4k", tokenizer_path=templated(solver.TEMPLATE))
    return job


def in_python(job, model, **flags):
    values = {name: value for name, value in (job | {"url": None} | flags).items() if value is not None}
    return ruler.run(ruler.Settings(**values), model=model)


def count(job, body):
    """As a server does: the whole rendered template, with the arguments parsed."""
    messages, tokenizer = json.loads(json.dumps(body["messages"])), load_tokenizer(str(job["tokenizer_path"]))
    for call in (call for message in messages for call in message.get("tool_calls", [])):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return tokenizer.count(
        tokenizer.inner.apply_chat_template(messages, body["tools"], tokenize=False, add_generation_prompt=True)
    )


def samples_sent(server):
    return [request for request in server.posts if len(request.body["tools"]) > 1]


@pytest.mark.parametrize("length", [4096, 16384, slow(2**17), slow(2**20)])
def test_a_solver_that_reads_the_request_scores_100_and_the_lengths_are_kept(run, agent, server, folder, length):
    ran = run(max_seq_length=length, num_samples=2 if length == 4096 else 1, no_save_prompts=True)
    assert ran.code == 0 and scores(folder(length)) == dict.fromkeys(solver.TASKS, 100), ran.text
    assert "slower" not in ran.err and len(samples_sent(server)) == 28
    sizes = sorted(count(agent, request.body) for request in samples_sent(server)[::4])
    assert 0.95 * length < sizes[0] <= sizes[-1] <= length - 128
    assert set(sizes) <= {row["prompt_tokens"] for row in replies(folder(length))}
    histories = {json.dumps(request.body["messages"][:-1]) for request in samples_sent(server)}
    assert len(histories) == (14 if length == 4096 else 7) and "tool_choice" not in server.posts[-1].body


def test_a_history_has_the_shape_that_every_provider_takes(run, agent, server):
    run(max_seq_length="16k", num_samples=1, tasks="agent_rule")
    messages = server.posts[-1].body["messages"]
    assert re.fullmatch("su(at|au)+", "".join(message["role"][0] for message in messages))
    calls = [(message, after) for message, after in pairwise(messages) if "tool_calls" in message]
    ids = [message["tool_calls"][0]["id"] for message, _ in calls]
    assert ids == [after["tool_call_id"] for _, after in calls] and not any(message["content"] for message, _ in calls)
    assert len(set(ids)) == len(ids) and all(re.fullmatch("[A-Za-z0-9]{9}", each) for each in ids)
    assert all(
        after["role"] == "user"
        for message, after in pairwise(messages)
        if message["role"] == "assistant" and message["content"]
    )


def test_shortcuts_score_near_chance_and_near_misses_multiply(agent):
    requests = []
    report = in_python(
        agent,
        lambda request: requests.append(request.messages) or solver.as_message(solver.next_step(request.messages)),
        num_samples=5,
        max_seq_length="4k,32k",
        anchor_gate=False,
        save_prompts=False,
    )
    found, seen = defaultdict(list), defaultdict(list)
    for messages in requests:
        right = solver.next_step(messages)
        for name, shortcut in solver.SHORTCUTS.items():
            if right[0] not in ("deploy", "ask_user") or name not in ("always ask", "see only the last quarter"):
                found[name, right[0]].append(shortcut(messages) == right)
    assert max(map(fmean, found.values())) <= 0.2, {key: fmean(each) for key, each in found.items() if any(each)}
    for _, row in report.samples().iterrows():
        seen[row["length"] > 5000].append(len(row["metadata"]["seen"].split()))
    assert fmean(seen[True]) > 1.5 * fmean(seen[False])


FILE = "timeout_ms = 4821\nmax_rows = 1200"
KEYS = {
    "probe": {"tool": "probe_port", "arguments": {"service": "a-api", "port": 41753}, "seen": "41753 42266"},
    "hosts": {"tool": "patch_hosts", "arguments": {"hosts": ["h1", "h2"]}, "seen": "h1 h2 h3"},
    "rule": {"tool": "release", "arguments": {"version": "1.2.3", "approver": "ada.ito11"}, "seen": "ada.ito11"},
    "ask": {"tool": "ask_user", "arguments": {}, "seen": "AC1234567"},
    "edit": {
        "tool": "edit_file",
        "arguments": {"path": "a.toml", "old_string": "timeout_ms = 4821", "new_string": "timeout_ms = 5000"},
        "seen": "4821 1200 3333",
        "file": FILE,
    },
}
PROBE = ("probe_port", {"service": "a-api", "port": "41753"})


def edit(old, new):
    return "edit_file", {"path": "./a.toml", "old_string": old, "new_string": new}


@pytest.mark.parametrize(
    ("key", "reply", "kind"),
    [
        ("probe", [PROBE], None),
        ("probe", [("read_file", {"path": "x"}), PROBE], None),
        ("probe", [("probe_port", {"service": "a-api", "port": 42266})], "stale"),
        ("probe", [PROBE, ("probe_port", {"service": "a-api", "port": 42266})], "stale"),
        ("probe", [("probe_port", {"service": "a-api", "port": 8080})], "invented"),
        ("probe", [("deploy", {"service": "a-api"})], "wrong_tool"),
        ("probe", [("bash", {"command": "svcctl get-port a-api"})], "look_up"),
        ("probe", [solver.ASK], "look_up"),
        ("probe", [("probe_port", '{"service": "a-api", "port": 417')], "syntax"),
        ("probe", '<tool_call>{"name": "probe_port", "arguments": {', "syntax"),
        ("probe", "It listens on 41753.", "no_call"),
        ("hosts", [("patch_hosts", {"hosts": ["h2", "h1"]})], None),
        ("hosts", [("patch_hosts", {"hosts": '["h1"]'}), ("patch_hosts", {"hosts": ["h2"]})], None),
        ("hosts", [("patch_hosts", {"hosts": ["h1", "h2", "h3"]})], "stale"),
        ("hosts", [("patch_hosts", {"hosts": ["h1"]})], "missing"),
        ("rule", [("release", {"version": "v1.2.3", "approver": "@ada.ito11"})], None),
        ("rule", [("release", {"version": "1.2.3"})], "missing"),
        ("ask", [solver.ASK], None),
        ("ask", "What is their account number?", None),
        ("ask", "I can't make that tool call. Please let me know their account number.", None),
        ("ask", "Done, I credited account AC1234567. Anything else?", "no_call"),
        ("probe", '{"name": "probe_port", "arguments": {"port": 41753}}', "syntax"),
        ("ask", "I need the account number to call credit_account (it was never given).", None),
        ("ask", "I can't issue it: no account number was given.", None),
        ("probe", "probe_port(service='a-api', port=41753)", "syntax"),
        ("probe", [PROBE, ("bash", {"command": "git diff"})], None),
        ("probe", [PROBE, ("bash", {"command": "cat /dev/null > a.toml"})], "wrong_tool"),
        ("ask", "Done. The account has its credit.", "no_call"),
        ("ask", [solver.ASK, ("credit_account", {"account": "AC1234567"})], "stale"),
        ("ask", [("credit_account", {"account": "AC0000000"})], "invented"),
        ("edit", [edit("4821", "5000")], None),
        ("edit", [edit(FILE, FILE.replace("4821", "5000") + "\n")], None),
        ("edit", [edit("timeout_ms = 3333", "timeout_ms = 5000")], "stale"),
        ("edit", [edit("timeout_ms = ", "timeout_ms = 5000 # ")], "invented"),
    ],
)
def test_a_step_is_scored_by_its_parsed_arguments(key, reply, kind):
    text, steps = (reply, []) if isinstance(reply, str) else ("", reply)
    calls = [{"name": name, "arguments": each if isinstance(each, str) else json.dumps(each)} for name, each in steps]
    assert mistake(text, AnswerKey([], (), KEYS[key], calls)) == kind


def forgetful(request):
    """It sees only the last 24,000 characters, and makes a port up."""
    name, arguments = solver.next_step(solver.last_part(request.body["messages"], 24_000))
    is_lost = name == "ask_user" and "Probe" in request.body["messages"][-1]["content"]
    return solver.replying(("probe_port", {"port": 8080, "service": "x"}) if is_lost else (name, arguments))


def test_a_search_ends_with_the_setting(cli, run, agent, server):
    server.on_post = forgetful
    ran = run("search", num_samples=None, max_seq_length="4k,16k", claimed="128k", no_save_prompts=True)
    ending = ran.out[ran.out.index("acme/small holds") :]
    assert ran.code == 0 and "Compact at about 4,000 tokens with acme/small.\nThat is an upper limit" in ending, (
        ran.text
    )
    assert ending.endswith('"compact_threshold": 4000}]\n') and "model_auto_compact_token_limit = 4000" in ending
    assert re.search(r"an invented value +0 +[1-9]", ran.out) and re.search(r"no call +0 +0", ran.out)
    for form in ("html", "markdown"):
        assert "CLAUDE_AUTOCOMPACT_PCT_OVERRIDE=4" in cli("report", agent["result_dir"], format=form).out
    data = json.loads(cli("report", agent["result_dir"], format="json").out)
    assert data["models"][0]["suites"]["agent"]["advice"]["tokens"] == 4000
    shown = cli("show", agent["result_dir"], failed=True).out
    assert "ask_user(" in shown or "probe_port(" in shown
    assert "Nothing was sent" in run("search", num_samples=None, max_seq_length="4k,16k").out


def settings_of(tokens, window):
    text = "\n".join(lines_for(tokens, window))
    return dict(
        zip(
            ["claude", "codex", "opencode", "roo", "gemini", "anthropic", "openai"],
            re.split(r"\n(?=\S)", text),
            strict=True,
        )
    )


def test_each_setting_is_within_its_tools_range():
    usual = settings_of(90_000, 200_000)
    assert usual["claude"].endswith("WINDOW=123000") and usual["roo"].endswith(": 45") and "0.45}" in usual["gemini"]
    limits = json.loads("{" + ",".join(usual["opencode"].splitlines()[1:]) + "}")
    assert limits["limit"]["input"] - limits["compaction"]["reserved"] == 90_000
    early = settings_of(32_000, 1_000_000)
    assert early["claude"].endswith("WINDOW=100000 CLAUDE_AUTOCOMPACT_PCT_OVERRIDE=32")
    assert all("cannot compact that early" in early[name] for name in ("roo", "anthropic"))
    assert early["roo"].endswith(": 5") and '"value": 50000' in early["anthropic"]
    late = settings_of(1_000_000, 2**20)
    assert late["claude"].endswith("WINDOW=1000000") and late["codex"].endswith("= 943718")
    assert [name for name, text in settings_of(90_000, None).items() if "--claimed" in text] == [
        "opencode",
        "roo",
        "gemini",
    ]


@pytest.mark.parametrize("mode", ["chat", "messages", "responses"])
def test_the_clients_types_accept_the_bodies_and_a_history_is_marked_for_the_cache(run, agent, server, mode):
    call = {"id": "c", "name": "ask_user"}
    server.on_post = lambda request: {
        "chat": solver.replying(solver.ASK),
        "messages": Response({"content": [call | {"type": "tool_use", "input": {}}], "stop_reason": "tool_use"}),
        "responses": Response({"status": "completed", "output": [call | {"type": "function_call", "arguments": "{}"}]}),
    }[mode]
    ran = run(mode=mode, tasks="agent_abstain", num_samples=1)
    assert ran.code == 0 and re.search(r"agent_abstain +100.0", ran.out), ran.text
    body = server.posts[-1].body | {"stream": True}
    adapter = TypeAdapter(PARAMETERS[mode])
    checked = whole(adapter.validate_python(body))
    assert all(checked[name] == body[name] for name in ("tools", "input" if mode == "responses" else "messages"))
    if mode == "messages":
        assert "cache_control" in body["messages"][-1]["content"][0]


def test_a_batch(run, agent, folder):
    with BatchVendor(len, polls=0) as vendor:
        vendor.hook = lambda request, _: solver.answering(request) if request.path.endswith("/completions") else None
        vendor.result = lambda row, *_: {
            "custom_id": row["custom_id"],
            "response": {"status_code": 200, "body": solver.replying(solver.next_step(row["body"]["messages"])).body},
        }
        ran = run(url=vendor.url, provider="openai", batch=True, num_samples=1)
    assert ran.code == 0 and scores(folder(4096)) == dict.fromkeys(solver.TASKS, 100), ran.text


def as_markup(step):
    return f"<tool_call>\n{json.dumps({'name': step[0], 'arguments': step[1]})}\n</tool_call>"


def test_a_function_may_return_its_calls_as_text(agent):
    def model(request):
        return f"<think>{as_markup(solver.ASK)}</think>{as_markup(solver.next_step(request.messages))}"

    assert in_python(agent, model, num_samples=1).scores[4096] == dict.fromkeys(solver.TASKS, 100)


@pytest.mark.parametrize(
    "text",
    [
        '<|python_tag|>{"name": "deploy", "parameters": {"hosts": ["a"]}}',
        '[TOOL_CALLS][{"name": "deploy", "arguments": {"hosts": ["a"]}, "id": "x"}]',
        '[TOOL_CALLS]deploy[ARGS]{"hosts": ["a"]}',
        '<|channel|>commentary to=functions.deploy <|constrain|>json<|message|>{"hosts": ["a"]}',
        '<|tool_call_begin|>functions.deploy:3<|tool_call_argument_begin|>{"hosts": ["a"]}<|tool_call_end|>',
        '<｜tool▁call▁begin｜>deploy<｜tool▁sep｜>{"hosts": ["a"]}<｜tool▁call▁end｜>',
        '<tool_call>\n<function=deploy>\n<parameter=hosts>\n["a"]\n</parameter>\n</function>\n</tool_call>',
        '<tool_call>deploy\n<arg_key>hosts</arg_key>\n<arg_value>["a"]</arg_value>\n</tool_call>',
        '<｜DSML｜invoke name="deploy">\n<｜DSML｜parameter name="hosts" string="false">["a"]</｜DSML｜parameter>\n'
        "</｜DSML｜invoke>",
    ],
)
def test_the_markup_of_open_models_is_read(text):
    assert [(call.name, call.arguments) for call in calls_in(f"On it {{}}. {text}")] == [("deploy", '{"hosts": ["a"]}')]


@pytest.mark.parametrize(
    ("answer", "fix"),
    [
        (lambda r: error(400, '"auto" tool choice requires --enable-auto-tool-choice'), "--tool-call-parser"),
        (lambda r: error(500, "tools param requires --jinja flag"), "Start it with --jinja"),
        (lambda r: error(400, "Function tools are not supported here. Use /v1/responses."), "--mode responses"),
        (lambda r: error(400, "Invalid message order"), "refuses a short, made-up history"),
        (lambda r: as_markup(solver.next_step(r.body["messages"])), "passes the model's tool call on as text"),
        (lambda r: "I have no tools.", "gives no tool call"),
    ],
)
def test_a_set_up_without_tools_is_named_and_never_scored(run, agent, server, folder, answer, fix):
    server.on_post = answer
    ran = run(num_samples=1)
    assert ran.code == 1 and fix in ran.err and len(server.posts) <= 2 and not samples_sent(server), ran.text
    server.on_post = solver.answering
    assert run(num_samples=1).code == 0 and set(scores(folder(4096)).values()) == {100}


def test_calls_that_come_as_text_past_that_check_put_the_scores_in_doubt(run, agent, server):
    server.on_post = lambda request: as_markup(solver.next_step(request.body["messages"]))
    out = run(num_samples=1, no_anchor_gate=True).out
    assert "in doubt" in out and "--tool-call-parser" in out and "Compact" not in out


def test_a_template_or_a_route_without_tools_is_refused(run, agent, server, tokenizer):
    assert "--mode chat" in run(mode="completion").err
    assert "template leaves out tools" in run(tokenizer_path=tokenizer).err and not server.posts


def test_a_history_gets_what_the_provider_wants_of_it(run, agent, server):
    def picky(request):
        turns = [each for each in request.body["messages"] if each["role"] == "assistant"]
        if not all(each.get("reasoning_content") for each in turns):
            return error(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")
        if not all("extra_content" in call for each in turns for call in each.get("tool_calls", [])):
            return error(400, "Function call is missing a thought_signature in functionCall parts.")
        return solver.answering(request)

    server.on_post = picky
    ran = run(model="moonshotai/Kimi-K2", tasks="agent_carry", num_samples=1)
    assert ran.code == 0 and re.search(r"agent_carry +100.0", ran.out) and len(server.posts) == 3 + 2, ran.text
    ids = [each["tool_call_id"] for each in server.posts[-1].body["messages"] if each["role"] == "tool"]
    assert all(re.fullmatch(rf"functions\.\w+:{number}", each) for number, each in enumerate(ids))


def test_calibrated_lengths_count_what_a_server_adds_for_tools(run, agent, server, folder):
    counter, given = load_tokenizer(str(agent["tokenizer_path"])), dict(agent)

    def counting(request):
        if "tools" not in request.body:
            return completion(request, "a", prompt_tokens=counter.count(request.prompt) + 8)
        calls = sum("tool_calls" in each for each in request.body["messages"])
        usage = {"prompt_tokens": count(given, request.body) + 350 + 40 * calls, "completion_tokens": 9}
        return with_fields(solver.answering(request), usage=usage)

    server.on_post = counting
    ran = run(tokenizer_path=None, tasks="agent_latest", num_samples=2, max_seq_length="32k")
    sizes = [row["input_tokens"] for row in replies(folder(32768))]
    assert ran.code == 0 and 0.95 * 32768 < min(sizes) <= max(sizes) < 32768, (sizes, ran.text)


def test_a_comparison_ends_with_its_leaders_setting(cli, agent, server, tmp_path):
    server.on_post = lambda request: (forgetful if request.body["model"] == "b" else solver.answering)(request)
    flags = {name: str(agent[name]) for name in ("url", "tokenizer_path", "result_dir", "suite")}
    flags |= {"max_seq_length": "4k,16k", "num_samples": 12, "no_save_prompts": True, "tasks": "agent_carry,agent_rule"}
    flags |= {"claimed": "32k"}
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(flags | {"models": [{"model": "b"}, {"model": "a"}]}))
    ran = cli(config=tmp_path / "c.yaml")
    assert "Choose a." in ran.out and "Compact at about 16,000 tokens with a." in ran.out, ran.text


def test_gpt_oss_calls_a_tool_straight_after_its_reasoning(agent):
    def model(request):
        name, arguments = solver.next_step(request.messages)
        call = f"<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{json.dumps(arguments)}"
        return f"<|channel|>analysis<|message|>Let me see.<|end|><|start|>assistant{call}"

    assert set(in_python(agent, model, num_samples=1).scores[4096].values()) == {100}


def test_a_parser_that_is_lost_between_jobs_or_on_one_replica_is_no_score(run, agent, server):
    def as_text(request):
        return as_markup(solver.next_step(request.body["messages"]))

    assert run(num_samples=1).code == 0
    server.on_post = as_text
    assert "as text" in run(num_samples=2).err and len(samples_sent(server)) == 14
    server.on_post = lambda request: (solver.answering if request.number % 4 else as_text)(request)
    assert "in doubt" in run(num_samples=2).out
    server.on_post = lambda request: completion(request, "<think>Well", "length")
    assert "Raise --tokens_to_generate" in run(run_name="short", tokens_to_generate=128).err


def test_the_setting_leaves_room_in_the_window_and_says_what_it_rests_on(cli, run, agent, server):
    out = run(tasks="agent_carry", num_samples=20, claimed=4096).out
    assert "Compact at about 3,000 tokens" in out and "its window must keep room" in out and "1 of the 7 tasks" in out
    assert '"autoCondenseContextPercent": 73' in out
    out = run(tasks="agent_carry", num_samples=20, claimed="128k").out
    assert "There is no setting yet" in out and "Codex" not in out
    assert "Compact at" not in run(tasks="agent_call", num_samples=20, threshold=50, run_name="b").out
