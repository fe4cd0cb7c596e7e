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
        most = min(summary.held, int(_MOST_OF_WINDOW * summary.window) if summary.window else summary.held)
        step = 10 ** (len(str(most)) - 2)
        tokens = most // step * step
        sentences = [f"Compact at about {tokens:,} tokens with {summary.model}."]
        if most < summary.held:
            sentences.append("It holds more, but its window must keep room for the next step and for the summary.")
        elif (summary.at_most or 0) > summary.held:
            sentences.append(f"Up to {summary.at_most:,} is too close to call, so more samples may allow more.")
        elif summary.is_lower_bound:
            sentences.append("No longer history is shown to fail, so a longer test may allow more.")
        sentences.append("A figure from this suite is an upper limit, as real work is harder than one step.")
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
