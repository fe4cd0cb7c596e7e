"""The seven tasks, and the setting that follows from their verdict."""

from pathlib import Path

from ruler.core.errors import UsageError
from ruler.core.settings import Settings
from ruler.suites.agent.compaction import lines_for
from ruler.suites.agent.histories import FAMILIES
from ruler.suites.family import Task
from ruler.suites.suite import Advice, Suite, Summary

_MOST_OF_WINDOW = 0.85
_WEAK = 85  # a baseline's average


class _Agent(Suite):
    def tasks_for(self, settings: Settings) -> dict[str, Task]:
        if not settings.is_chat:
            raise UsageError("The suite agent needs a route that takes tools. Use --mode chat, messages or responses.")
        return self.tasks

    def advice(self, summary: Summary) -> Advice | None:
        if not summary.held or all(self.tasks[name].chance for name in summary.tasks):  # those need no history
            return None
        held, is_close = summary.held, (summary.at_most or 0) > summary.held
        fills_the_window = bool(summary.window and 2 * held >= summary.window)
        if not fills_the_window and (summary.is_lower_bound or (is_close and held <= self.baseline_length)):
            found = f"{summary.model} holds {held:,} tokens, and the length at which it starts to fail is not found"
            return Advice(None, [f"There is no setting yet: {found}. Search further, with more samples or length."], [])
        most = min(held, int(_MOST_OF_WINDOW * summary.window) if summary.window else held)
        step = 10 ** max(3, len(str(most)) - 2)
        tokens = most // step * step
        sentences = [f"Compact at about {tokens:,} tokens with {summary.model}."]
        sentences.append("That is an upper limit, as real work is harder than one step.")
        if most < held:
            sentences.append("It holds more, but its window must keep room for the next step and for the summary.")
        elif is_close:
            sentences.append(f"Up to {summary.at_most:,} is too close to call, so more samples may raise it.")
        elif summary.is_lower_bound:
            sentences.append("It fails at no length that was tested, so testing a longer one may raise it.")
        if len(summary.tasks) < len(self.tasks):
            sentences.append(f"It rests on only {len(summary.tasks)} of the {len(self.tasks)} tasks.")
        if summary.baseline is not None and summary.baseline < _WEAK:
            wrong = 100 - summary.baseline
            sentences.append(f"Even after a short history, {wrong:.0f}% of its steps are wrong. No setting mends that.")
        return Advice(tokens, sentences, list(lines_for(tokens, summary.window)))


SUITE = _Agent(
    name="agent",
    description="An agent's next step after a long history of tool calls, which shows when to compact that.",
    categories={"agent_steps": "agent tasks"},
    table=Path(__file__).with_name("tasks.yaml"),
    families=FAMILIES,
    defaults={"num_samples": 100, "answer_prefix": "none"},
    reasons=True,
    anchors=("agent_call",),
    fits_from=16_384,
    has_strict_score=False,
    wrong_kinds=("stale", "invented", "wrong_tool", "look_up", "no_call", "syntax"),
)
