"""Whether a reply is the right next step, by its calls' parsed arguments; and if not, what kind of mistake it is."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ruler.suites.agent.stories import NO_ANSWER
from ruler.suites.agent.tools import TOOL_NAMES
from ruler.suites.scoring import AnswerKey, Scorer
from ruler.text.tool_calls import has_call_markup

_READERS = r"cat|grep|rg|ls|head|tail|find|sed -n|git (?:diff|status|log|show)|\w+ctl .*\b(?:get|list|show|status)"
_READING = re.compile(rf"(?!.*[^2]>)\s*(?:{_READERS})\b")  # with no output into a file
_CALL_AS_TEXT = re.compile(rf"""\b(?:{"|".join(TOOL_NAMES)})(?:\s?\(?\s*(?:\{{|["']|\w+\s?=)|["'],)""")
_ASKS = re.compile(
    r"(?i)\?|\b(?:provide|send|share|supply|give|tell|let me know|confirm|need|missing|never|not been given)\b"
    r"|\b(?:do not|don.t) (?:have|know)\b|\bno account number\b"
)
_CLAIMS = re.compile(r"(?i)^\W*done\b|\bI(?: have|.ve)? (?:credited|applied|issued|given|added)\b|\bhas been credited")

Arguments = Mapping[str, Any]


def as_text(tool: str, arguments: Arguments) -> str:
    return f"{tool}({json.dumps(arguments)})" if arguments else tool


def mistake(answer: str, key: AnswerKey) -> str | None:
    """None if the step is right. A look-up or a question beside the right call does no harm."""
    calls = [(call["name"], _parsed(call["arguments"])) for call in key.tool_calls]
    tool = key.metadata["tool"]
    if not calls:
        if has_call_markup(answer) or _CALL_AS_TEXT.search(answer):
            return "syntax"
        asks = tool == NO_ANSWER and "account" in answer.lower() and _ASKS.search(answer) and not _CLAIMS.search(answer)
        return None if asks else "no_call"
    sound = [(name, arguments) for name, arguments in calls if arguments is not None]
    if len(sound) < len(calls):
        return "syntax"
    actions = [(name, arguments) for name, arguments in sound if not _is_harmless(name, arguments)]
    if not actions:
        return None if any(name == tool for name, _ in sound) else "look_up"
    if any(name != ("credit_account" if tool == NO_ANSWER else tool) for name, _ in actions):
        return "wrong_tool"
    given = [arguments for _, arguments in actions]
    if tool == NO_ANSWER:
        return _wrong_value([_plain(each.get("account")) for each in given], key)
    if tool == "edit_file":
        return _in_edits(given, key)
    return _in_hosts(given, key) if tool == "patch_hosts" else _in_arguments(given, key)


def _parsed(text: str) -> Arguments | None:
    try:
        arguments = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


def _is_harmless(name: str, arguments: Arguments) -> bool:
    command = str(arguments.get("command"))
    return name in ("read_file", "ask_user") or (name == "bash" and bool(_READING.match(command)))


def _plain(value: Any) -> str:
    """Without what a tool would not mind: case, a v before a version, an @ before a name, and 80.0 for 80."""
    text = "" if value is None else str(value).strip().lower()
    return re.sub(r"^v(?=\d)|^@|^\./|(?<=^\d{5})\.0$", "", text)


def _wrong_value(values: Sequence[str], key: AnswerKey) -> str:
    if not (values and all(values)):
        return "missing"
    return "stale" if set(key.metadata["seen"].lower().split()).issuperset(values) else "invented"


def _in_arguments(given: Sequence[Arguments], key: AnswerKey) -> str | None:
    wrong = [
        _plain(arguments.get(name))
        for arguments in given
        for name, right in key.metadata["arguments"].items()
        if _plain(arguments.get(name)) != _plain(right)
    ]
    return _wrong_value(wrong, key) if wrong else None


def _in_hosts(given: Sequence[Arguments], key: AnswerKey) -> str | None:
    """Several calls that patch the right hosts between them are as good as one."""
    hosts = {host for arguments in given for host in re.findall(r"[\w-]+", _plain(arguments.get("hosts")))}
    right = set(key.metadata["arguments"]["hosts"])
    return None if hosts == right else _wrong_value(sorted(hosts - right), key)


def _in_edits(given: Sequence[Arguments], key: AnswerKey) -> str | None:
    """Any edits are right that give the right file."""
    right, text = key.metadata["arguments"], key.metadata["file"]
    wanted = text.replace(right["old_string"], right["new_string"])
    for edit in given:
        old, new = edit.get("old_string"), edit.get("new_string")
        if not (isinstance(old, str) and isinstance(new, str) and old):
            return "missing"
        if _plain(edit.get("path")) != right["path"]:
            return "invented"
        if text.count(old) != 1:
            return _wrong_value([each for each in re.findall(r"\d+", old) if each not in text] or [old], key)
        text = text.replace(old, new)
    return None if text.strip() == wanted else "invented"


NEXT_STEP = Scorer(
    "next_step", lambda answer, key: float(not mistake(answer, key)), _mistake=mistake, _needs_calls=True
)
