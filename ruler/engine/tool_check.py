"""Before a job whose answers are tool calls: a short request that shows whether such a call comes through."""

from ruler.ask.backend import Fault, NoBackend, Refused
from ruler.core.errors import RulerError
from ruler.core.long_text import LongText
from ruler.core.messages import Message, ToolCall, function_tool
from ruler.core.records import PROBE, Completion, Sample, SampleKey
from ruler.cost.caps import OverBudget
from ruler.engine.job import Job
from ruler.record.batches import open_batches
from ruler.suites.family import Task
from ruler.text.tool_calls import PARSER_FIX, has_call_markup

_TOKENS = 800  # at most, with all that a provider adds for tools
_TOOL = function_tool("ping", "Check that a host is up.", host="The host's name.")
_CALL = ToolCall("a1b2c3d4e", "ping", '{"host": "alpha"}')
_HISTORY = [
    Message("system", LongText("You are an agent. Use your tools.")),
    Message("user", LongText("Ping the host alpha.")),
    Message("assistant", LongText(""), (_CALL,)),
    Message("tool", LongText("alpha is up"), (), _CALL.id),
    Message("assistant", LongText("The host alpha is up.")),
]
_REQUESTS = ("Now ping the host beta.", "Call the tool ping, for the host gamma.")


def check_tool_calls(job: Job, length: int) -> None:
    """Raises if none does, as every reply would then be wrong through no fault of the model's."""
    task = next((each for each in job.plan.tasks.values() if each.scorer._needs_calls), None)
    if not (task and job.plan.settings.anchor_gate) or isinstance(job.backend, NoBackend):
        return
    if open_batches(job.store.path):  # it was checked when they were sent, and nothing may hold them up
        return
    for text in _REQUESTS:
        try:
            completion = _ask(job, task, length, text)
        except OverBudget:
            raise
        except (Fault, RulerError) as error:
            _after_failure(job, error)
            return
        if completion.tool_calls:
            return
    said = repr(completion.raw.strip()[:200])
    if completion.finish_reason == "length":
        problem = f"the model was cut off by its reply limit: {said}. Raise --tokens_to_generate, or leave it out."
    elif not job.target.endpoint:
        problem = f"the model gave none that ruler can read: {said}. Return a chat message with `tool_calls`."
    elif has_call_markup(completion.raw):
        problem = f"the endpoint passes the model's tool call on as text: {said}. {PARSER_FIX}"
    else:
        problem = f"the endpoint gives no tool call: {said}. {PARSER_FIX}"
    raise RulerError(f"Asked for a simple call, {problem}", "No sample was sent.")


def _ask(job: Job, task: Task, length: int, text: str) -> Completion:
    assert job.backend
    prompt = job.prompts.framing(task).prompt(LongText(text), "", None, _HISTORY, [_TOOL])
    request = job.plan.request(task.name, Sample(PROBE, prompt, [], _TOKENS, _TOKENS))
    with job.meter.asking(job.backend, SampleKey(length, task.name, PROBE), request, _TOKENS) as bill:
        return bill.completion


def _after_failure(job: Job, error: Fault | RulerError) -> None:
    """The job's own requests show what a passing fault comes to, and a deployment may take batches only."""
    if not job.plan.settings.batch:
        if isinstance(error, RulerError):
            raise error
        if isinstance(error, Refused):
            raise RulerError(
                f"The server refuses a short, made-up history of tool calls ({error}).",
                "Try another of --mode chat, messages and responses, or turn thinking off with --extra_body.",
            )
    job.progress.note(f"A short request failed, so it is not known whether tool calls come through: {error}")
