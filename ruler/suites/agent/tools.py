"""What the agent is told and has, and the two kinds of step that a history is made of."""

import json
import random
import string
from typing import Any

from ruler.core.long_text import LongText
from ruler.core.messages import Message, ToolCall, function_tool

# The assistant's turn, and the result or the user's turn that follows it. Steps can therefore stand in any order.
Step = tuple[Message, Message]

SYSTEM_PROMPT = (
    "You are a coding and operations agent. Only you change anything in this environment, so what a tool has told you "
    "still holds until you change it, and nothing needs checking twice. Names that differ in any way are different "
    "things. Where a tool is made for a job, use it and not bash, and change files only with edit_file. Never guess a "
    "value. Account numbers are known only to the user. If you need a value that was never given, call ask_user."
)
FIRST_REQUEST = "Today I have coding work for you, and some operations work in between. Work through the queue."
TOOLS = [
    function_tool("bash", "Run a shell command.", command="The command."),
    function_tool("read_file", "Return a file's text.", path="The file."),
    function_tool(
        "edit_file",
        "Replace a text that stands exactly once in a file.",
        path="The file.",
        old_string="The text as it is now.",
        new_string="The new text.",
    ),
    function_tool("deploy", "Deploy a version of a service.", service="Its name.", version="The version."),
    function_tool(
        "release",
        "Release a version of a team's product to customers.",
        optional=["approver"],
        product="Its name.",
        version="The version.",
        approver="The user name of the approver, if the team has one.",
    ),
    function_tool("restore_snapshot", "Restore a database. Snapshots cannot be listed.", snapshot_id="The id."),
    function_tool(
        "probe_port",
        "Check that a service answers on a port.",
        service="Its name.",
        port={"type": "integer", "description": "The port."},
    ),
    function_tool(
        "patch_hosts",
        "Patch and reboot hosts.",
        hosts={"type": "array", "items": {"type": "string"}, "description": "Their names."},
    ),
    function_tool(
        "credit_account",
        "Give a customer a credit.",
        account="The account number.",
        dollars={"type": "integer", "description": "The amount."},
    ),
    function_tool("ask_user", "Ask the user for a value.", question="The question."),
]
TOOL_NAMES = [tool["function"]["name"] for tool in TOOLS]
_ID_LETTERS = string.ascii_letters + string.digits
_REMARKS = (
    "That step is done.",
    "I have made progress on the queue. Is there anything new?",
    "Noted. I will go on with the queue.",
    "This is a good place to pause, if you have more for me.",
    "The work is going well so far.",
    "I am ready for more.",
)


def call(rng: random.Random, tool: str, result: str, /, **arguments: Any) -> Step:
    """An id of nine letters or digits suits every server but Kimi's, and Mistral's take no text beside a call."""
    call_id = "".join(rng.choices(_ID_LETTERS, k=9))
    made = ToolCall(call_id, tool, json.dumps(arguments))
    return Message("assistant", LongText(""), (made,)), Message("tool", LongText(result), (), call_id)


def shell(rng: random.Random, command: str, output: str) -> Step:
    return call(rng, "bash", output, command=command)


def told(rng: random.Random, request: str, remark: str = "") -> Step:
    return Message("assistant", LongText(remark or rng.choice(_REMARKS))), Message("user", LongText(request))
