"""The seven tasks, and the setting that follows from their verdict."""

from pathlib import Path

from ruler.core.errors import UsageError
from ruler.core.settings import Settings
from ruler.suites.agent.compaction import lines_for
from ruler.suites.agent.histories import FAMILIES
from ruler.suites.family import Task
from ruler.suites.suite import Advice, Suite, Summary


class _Agent(Suite):
    def tasks_for(self, settings: Settings) -> dict[str, Task]:
        if not settings.is_chat:
            raise UsageError("The suite agent needs a route that takes tools. Use --mode chat, messages or responses.")
        return self.tasks

    def advice(self, summary: Summary) -> Advice | None:
        if not summary.held:
            return None
        step = 10 ** (len(str(summary.held)) - 2)
        tokens = summary.held // step * step
        limit = "That is an upper limit, as real work is harder than one step."
        if summary.is_lower_bound:
            limit = (
                "No longer history is shown to fail, so a longer test may allow more. "
                "What it finds is an upper limit, as real work is harder than one step."
            )
        sentences = [f"Compact at about {tokens:,} tokens with {summary.model}.", limit]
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
