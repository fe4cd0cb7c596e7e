"""Finds tool calls in a model's text, in the markup of the common open models."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from ruler.core.files import well_formed
from ruler.core.messages import ToolCall
from ruler.text.reasoning import reasoning_format

PARSER_FIX = (
    "Check that the model takes tools. Start vLLM with --enable-auto-tool-choice and the model's --tool-call-parser, "
    "SGLang with the latter, or llama.cpp with --jinja."
)
_READ = 20_000  # characters at a reply's end
_MOST_OBJECTS = 200
# The name stands before the arguments, as Mistral, gpt-oss, Kimi and DeepSeek write it.
_NAME_BEFORE = re.compile(
    r"(?:\[TOOL_CALLS\]|functions\.|call▁begin｜>(?:function<｜tool▁sep｜>)?)(\w+)(?![\w▁]|<｜tool▁sep｜>\w)[^{]{0,80}$"
)
_TAGGED = [  # a call and its arguments, as Qwen3-Coder, GLM and DeepSeek V4 write them
    (r"<function=(\w+)>(.*?)</function>", r"<parameter=(\w+)>\n?(.*?)\n?</parameter>"),
    (r"<tool_call>(\w+)\s*(<arg_key>.*?)</tool_call>", r"<arg_key>(\w+)</arg_key>\s*<arg_value>(.*?)</arg_value>"),
    (r'invoke name="(\w+)">(.*?)</[^<>]*invoke>', r'parameter name="(\w+)"[^<>]*>(.*?)</[^<>]*parameter>'),
]
_MARKUP = re.compile(r"(?i)tool[_▁]call|function_calls>|<function[=>]|\bfunctions\.\w|invoke name=|<\|python_tag")


def calls_in(text: str) -> list[ToolCall]:
    text = text[-_READ:]
    calls = list(_tagged_calls(text)) or list(_json_calls(text))
    return [ToolCall("", well_formed(name), json.dumps(arguments)) for name, arguments in calls]


def calls_in_reply(text: str, is_cut_off: bool) -> list[ToolCall]:
    """Not those that it only drafts in its reasoning. gpt-oss goes from that straight to a call, with no answer."""
    _, mark, rest = text.rpartition("to=functions.")
    after_reasoning = mark + rest if "<|message|>" in rest else ""
    return calls_in(reasoning_format().read(text, is_cut_off).answer) or calls_in(after_reasoning)


def has_call_markup(text: str) -> bool:
    return bool(_MARKUP.search(text[-_READ:]))


def _tagged_calls(text: str) -> Iterator[tuple[str, Any]]:
    for call, argument in _TAGGED:
        for name, inner in re.findall(call, text, re.DOTALL):
            yield name, {key: _value(value) for key, value in re.findall(argument, inner, re.DOTALL)}


def _value(text: str) -> Any:
    """Tags carry no types, so only a list is told from a string."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), list):
            return value
    return text


def _json_calls(text: str) -> Iterator[tuple[str, Any]]:
    end = 0
    for start in [hit.start() for hit in re.finditer(r"\{", text)][:_MOST_OBJECTS]:
        if start < end:
            continue
        try:
            value, after = json.JSONDecoder(strict=False).raw_decode(text, start)
        except (ValueError, RecursionError):
            continue
        arguments = value.get("arguments", value.get("parameters"))
        if isinstance(value.get("name"), str) and isinstance(arguments, dict):
            yield value["name"], arguments
        elif named := _NAME_BEFORE.search(text[max(end, start - 200) : start]):
            yield named[1], value
        else:
            continue  # a call may lie inside it
        end = after
