"""The five tasks, which are set up for models that reason."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ruler.core.progress import Progress
from ruler.core.settings import Settings
from ruler.suites.family import Task
from ruler.suites.frontier.graph_walk import GraphWalk
from ruler.suites.frontier.implied_needle import ImpliedNeedle
from ruler.suites.frontier.nth_reply import NthReply
from ruler.suites.frontier.state_tracking import StateTracking
from ruler.suites.frontier.tally import Tally
from ruler.suites.suite import Begun, Suite, Summary


class _Frontier(Suite):
    def settled(
        self, tasks: Sequence[Task], settings: Settings, begun: Begun | None, progress: Progress
    ) -> Sequence[Task]:
        """A folder goes on at its own difficulty, which may have been the default when it was begun."""
        if not begun or settings.was_given("difficulty"):
            return tasks
        own = self.tasks_for(replace(settings, difficulty=begun.args["difficulty"]))
        return [
            replace(task, args=own[task.name].args, version=own[task.name].version, chance=own[task.name].chance)
            for task in tasks
        ]

    def explain(self, summary: Summary) -> Iterator[str]:
        if "difficulty" in summary.args:
            questions = summary.args["questions_per_context"]
            each = f" A sample is one context, scored as the mean of up to {questions} questions." * (questions > 1)
            yield f"Difficulty: {summary.args['difficulty']}.{each} No score is comparable with a published set's."


SUITE = _Frontier(
    name="frontier",
    description="Tasks that need more than one look-up, for models that pass RULER at every length.",
    categories={"frontier": "frontier tasks"},
    table=Path(__file__).with_name("tasks.yaml"),
    families={
        "nth_reply": NthReply,
        "graph_walk": GraphWalk,
        "tally": Tally,
        "state_tracking": StateTracking,
        "implied_needle": ImpliedNeedle,
    },
    defaults={"num_samples": 100, "answer_prefix": "none"},
    reasons=True,
    fits_from=32_768,
    has_strict_score=False,
    must_match=("difficulty",),
)
