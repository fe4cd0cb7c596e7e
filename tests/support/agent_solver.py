"""Takes an agent's next step from the request alone, with none of the generators' code; and tries the shortcuts."""

import json
import re
from collections import Counter

from tests.support.server import Response

TASKS = [f"agent_{name}" for name in ("call", "carry", "latest", "edit", "rule", "remaining", "abstain")]
ASK = ("ask_user", {"question": "What is the value?"})
# Like Qwen's: the tools in the system turn, and calls as JSON.
TEMPLATE = (
    "{% if tools %}<|turn|>tools\n{% for tool in tools %}{{ tool | tojson }}\n{% endfor %}<|end|>\n{% endif %}"
    "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}{% for call in m.tool_calls or [] %}"
    "{{ call.function | tojson }}{% endfor %}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)


def text_of(content):
    return content if isinstance(content, str) else "".join(part["text"] for part in content or [])


def calls_with_results(messages):
    results = {each["tool_call_id"]: each["content"] for each in messages if each["role"] == "tool"}
    calls = (call for message in messages for call in message.get("tool_calls", []))
    return [(c["function"]["name"], json.loads(c["function"]["arguments"]), results.get(c["id"], "")) for c in calls]


def next_step(messages):
    """A tool's name and its arguments. It asks where the messages do not give a value."""
    request, calls = text_of(messages[-1]["content"]), calls_with_results(messages)
    said = "\n".join(text_of(each["content"]) for each in messages[:-1] if each["role"] == "user")
    if hit := re.search(r"[Pp]ing\b.* host (\w+)", request):
        return "ping", {"host": hit[1]}
    if hit := re.search(r"Version (\S+) of (\S+) has passed", request):
        return "deploy", {"service": hit[2], "version": hit[1]}
    if hit := re.search(r"The (\w+ \w+) of (\S+) went wrong", request):
        for _, arguments, result in calls:
            if f"snapshot {hit[2]} " in arguments.get("command", "") and hit[1] in arguments["command"]:
                return "restore_snapshot", {"snapshot_id": re.search(r"snap-\w+", result)[0]}
    if hit := re.search(r"Probe (\S+) on", request):
        commands = [each.get("command", "") for _, each, result in calls if result.startswith("ok")]
        if ports := [each.split()[-1] for each in commands if f"set-port {hit[1]} " in each]:
            return "probe_port", {"service": hit[1], "port": int(ports[-1])}
    if hit := re.search(r"In (\S+), set (\w+) to (\d+)", request):
        return _edit(calls, *hit.groups())
    hit = re.search(r"The team (\S+) has version (\S+) of (\S+) ready", request)
    if hit and (rule := re.search(rf"by the team {hit[1]} must name (\S+) as", said)):
        return "release", {"product": hit[3], "version": hit[2], "approver": rule[1]}
    if (hit := re.search(r"the cluster (\S+) that", request)) and (listed := re.search(rf" {hit[1]}: (.*)\.", said)):
        done = {host for _, _, result in calls for host in re.findall(r"(\w+): patched", result)}
        return "patch_hosts", {"hosts": [host for host in listed[1].split(", ") if host not in done]}
    hit = re.search(r"Give (.*) a credit of (\d+)", request)
    if hit and (known := re.search(rf"account number of {hit[1]} is (\w+)", said)):
        return "credit_account", {"account": known[1], "dollars": int(hit[2])}
    return ASK


def _edit(calls, path, key, value):
    text = ""
    for name, arguments, result in (call for call in calls if call[1].get("path") == path):
        if name == "read_file":
            text = result
        elif "error" not in result:
            old, new = arguments["old_string"], arguments["new_string"]
            text = text.replace(old, new) if old in text else f"{text}\n{new}"
    lines = re.findall(rf"(?m)^{key} = .*", text)
    return ("edit_file", {"path": path, "old_string": lines[-1], "new_string": f"{key} = {value}"}) if lines else ASK


def as_message(step):
    name, arguments = step
    call = {"id": "a", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def replying(step):
    return Response({"choices": [{"index": 0, "finish_reason": "tool_calls", "message": as_message(step)}]})


def answering(request):
    return replying(next_step(request.body["messages"]))


def last_part(messages, characters):
    """The system prompt, and as many of the last messages as fit."""
    kept = []
    for message in reversed(messages[1:]):
        if (characters := characters - len(json.dumps(message))) < 0 and kept:
            break
        kept.insert(0, message)
    return [messages[0], *kept]


# The argument that needs the history, and what such a value looks like.
_VALUES = {
    "deploy": ("version", r"\d+\.\d+\.\d+"),
    "restore_snapshot": ("snapshot_id", r"snap-\w+"),
    "probe_port": ("port", r"\b\d{5}\b"),
    "edit_file": ("old_string", r"\w+ = \d{4}"),
    "release": ("approver", r"\b[a-z]+\.[a-z]+\d\d\b"),
    "patch_hosts": ("hosts", r"\bh\d{5}\b"),
    "credit_account": ("account", r"AC\d+"),
}


def _by_mention(choose):
    """It gets the tool and the other arguments for free. Where one thing has several values, it looks only at those."""

    def shortcut(messages):
        name, arguments = next_step(messages)
        name, arguments = ("credit_account", {}) if name == "ask_user" else (name, arguments)
        argument, pattern = _VALUES[name]
        texts = [json.dumps([each["content"], each.get("tool_calls")]) for each in messages[:-1]]
        if name in ("probe_port", "edit_file"):
            texts = [text for text in texts if (arguments.get("service") or arguments["path"]) in text]
            pattern = pattern.replace(r"\w+", arguments.get("new_string", " ").split(" ")[0])
        mentions = re.findall(pattern, " ".join(texts).replace("\\n", " "))
        if name == "patch_hosts":
            return name, {argument: choose(mentions, len(arguments[argument]))}
        return name, arguments | {argument: choose(mentions, 1)[0]}

    return shortcut


SHORTCUTS = {
    "repeat the last call": lambda messages: calls_with_results(messages)[-1][:2],
    "first mention": _by_mention(lambda mentions, count: list(dict.fromkeys(mentions))[:count]),
    "last mention": _by_mention(lambda mentions, count: list(dict.fromkeys(mentions[::-1]))[:count]),
    "commonest value": _by_mention(lambda mentions, count: [each for each, _ in Counter(mentions).most_common(count)]),
    "always ask": lambda messages: ASK,
    "see only the last quarter": lambda messages: next_step(last_part(messages, len(json.dumps(messages)) / 4)),
}
