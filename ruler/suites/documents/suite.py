"""A user's documents and questions. Its tasks are made from the settings, so it has no table."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

from ruler.core.errors import UsageError
from ruler.core.files import as_path
from ruler.core.lengths import short_length
from ruler.core.progress import Progress
from ruler.core.settings import Settings
from ruler.suites.documents.families import (
    PASSAGES,
    RETRIEVED,
    ROUGH,
    WORDING,
    ClosedBook,
    DocumentQuestions,
    PlantedFacts,
)
from ruler.suites.documents.material import DocumentArgs, load_material
from ruler.suites.family import Task
from ruler.suites.suite import Suite, Summary
from ruler.suites.task_file import scorer_of, version_of
from ruler.suites.wording import Entry

_PATHS = ("documents", "questions", "system_prompt")
_FRAME = 300  # tokens, for the wording and the chat template
_DESCRIPTIONS = {
    "document_questions": "Answer your question from its evidence, among the passages that a retriever returns.",
    "closed_book": "Answer the same question with no documents. It is the control, and is in no average.",
    "planted_facts": "Without --questions: find one of four look-alike facts that are planted in your passages.",
}


class _Documents(Suite):
    @property
    def descriptions(self) -> Mapping[str, str]:
        return _DESCRIPTIONS

    def texts(self, own: Mapping[str, str]) -> Mapping[str, str]:
        return {name: own.get(name, text) for name, text in WORDING.items()}

    def tasks_from(self, settings: Settings, progress: Progress) -> list[Task]:
        if not settings.documents:
            raise UsageError("--documents is missing. Give the file or the folder that the questions are about.")
        paths: dict[str, Any] = {
            name: str(as_path(path).resolve()) for name in _PATHS if (path := getattr(settings, name))
        }
        chosen: Any = settings.distractors
        material = load_material(DocumentArgs(chunk_size=settings.chunk_size, distractors=chosen, **paths), progress)
        if not material.questions:
            return [self._task("planted_facts", material.args)]
        longest = max(len(question.text.encode()) for question in material.questions)
        size = _FRAME + longest + len(material.system_prompt.encode())
        tasks = [
            self._task("document_questions", material.args),
            replace(self._task("closed_book", material.args), control_tokens=size),
        ]
        return [replace(task, max_samples=len(material.questions)) for task in tasks]

    def _task(self, name: str, args: DocumentArgs) -> Task:
        family = self.families[name]
        version = version_of(name, family, {key: value for key, value in asdict(args).items() if key not in _PATHS})
        return Task(name, name, family, asdict(args), self.name, scorer_of(family), family.answer_tokens, version)

    def explain(self, summary: Summary) -> Iterator[str]:
        figures = summary.figures.get(summary.effective or 0, {})
        if summary.effective and PASSAGES in figures:
            yield (
                f"Context budget: {'at least ' * summary.is_lower_bound}{short_length(summary.effective)} tokens, or "
                f"about {figures[PASSAGES]:,.0f} passages. That is a ceiling, as the evidence is always in the prompt."
            )
        recalls = [
            f"{each[RETRIEVED]:.0%} at {short_length(at)}" for at, each in summary.figures.items() if RETRIEVED in each
        ]
        if recalls:
            yield f"More context finds more: BM25's own top passages hold the evidence for {', '.join(recalls)}."
        if summary.control:
            known, asked = sum(score >= 0.5 for score in summary.control), len(summary.control)
            yield (
                f"With no documents, the model answers {known:,} of {asked:,} questions anyway. "
                + (
                    "Add questions that it cannot know."
                    if known > 0.8 * asked
                    else "A relative bar is measured above that."
                )
            )
        if summary.control and summary.samples_needed:
            more = summary.samples_needed - summary.samples
            yield f"A firm verdict needs about {summary.samples_needed:,} questions: {more:,} more than were asked."
        if rough := max((each.get(ROUGH, 0) for each in summary.figures.values()), default=0):
            yield (
                f"{rough:.0%} of the answers are long, and are scored by word overlap. That is rough: a right one in "
                "other words can score under half, and a wrong one in the same words can score more."
            )


SUITE = _Documents(
    name="documents",
    description="Your own documents and questions, from --documents and --questions.",
    categories={"documents": "your documents"},
    families={"document_questions": DocumentQuestions, "closed_book": ClosedBook, "planted_facts": PlantedFacts},
    wording={
        "document_questions.template": Entry({"context", "query"}),
        "document_questions.closed_book": Entry({"query"}),
        "document_questions.answer_prefix": Entry((), {"query"}),
    },
    has_strict_score=False,
    repeats_questions=True,
)
