"""A user's documents and questions. Its tasks are made from the settings, so it has no table."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from statistics import median_low
from typing import Any

from ruler.core.errors import UsageError
from ruler.core.files import as_path
from ruler.core.lengths import short_length
from ruler.core.progress import Progress
from ruler.core.settings import Settings
from ruler.suites.documents.families import (
    GUESSED,
    PASSAGES,
    RETRIEVED,
    WORDING,
    ClosedBook,
    DocumentQuestions,
    PlantedFacts,
)
from ruler.suites.documents.material import DocumentArgs, load_material, material_of
from ruler.suites.documents.passages import BYTES_PER_TOKEN
from ruler.suites.documents.questions import Question, listing
from ruler.suites.family import Task
from ruler.suites.suite import Begun, Suite, Summary
from ruler.suites.task_file import scorer_of, version_of
from ruler.suites.wording import Entry

_PATHS = ("documents", "questions", "system_prompt")
_READING = ("chunk_size", "distractors", "question_column", "answer_column", "evidence_column", "max_evidence")
# The arguments that a task's version goes by. The hashes cover how the files were read.
_SHAPING = (
    *("chunk_size", "distractors", "repeats", "short_first"),
    *("documents_sha256", "questions_sha256", "system_prompt_sha256"),
)
_PROMPTS_WANTED, _MOST_REPEATS = 150, 5  # at a length, and of a question
_MOST_ANSWER_TOKENS = 1000
_FRAME = 300  # tokens, for the wording and the chat template
_NAME_ONE = "Name a capable one with --judge_url and --judge_model."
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
        reading = {name: getattr(settings, name) for name in _READING}
        material = load_material(DocumentArgs(**reading, **paths), progress)
        if not (questions := material.sheet.questions):
            return [self._task("planted_facts", material.args)]
        longest = max(len(wording.text.encode()) for question in questions for wording in question.wordings)
        size = _FRAME + longest + len(material.system_prompt.encode())
        tasks = [
            self._task("document_questions", material.args),
            replace(self._task("closed_book", material.args), control_tokens=size),
        ]
        room = max(DocumentQuestions.answer_tokens, _room_for_answers(questions))
        return [replace(task, max_samples=len(questions), answer_tokens=room) for task in tasks]

    def _task(self, name: str, args: DocumentArgs) -> Task:
        family = self.families[name]
        version = version_of(name, family, {key: getattr(args, key) for key in _SHAPING})
        return Task(name, name, family, asdict(args), self.name, scorer_of(family), family.answer_tokens, version)

    def settled(
        self, tasks: Sequence[Task], settings: Settings, begun: Begun | None, progress: Progress
    ) -> Sequence[Task]:
        args = DocumentArgs(**tasks[0].args)
        if not (questions := material_of(args).sheet.questions):
            return tasks
        is_judged = tasks[0].judge or not tasks[0].scorer._rules  # a scorer of the user's takes any answer
        left_out = [] if is_judged else [each for each in questions if each.needs_a_judge]
        if begun and begun.is_outdated:
            _check_same_sheet(questions, begun)
        count, short_first = len(questions) - len(left_out), bool(left_out)
        if begun and not begun.is_outdated:
            short_first = begun.args.get("short_first", False)
            if left_out and (not short_first or begun.samples > count):
                raise UsageError(f"The folder has questions with long answers, which need a judge. {_NAME_ONE}")
        if not count:
            raise UsageError(f"All the questions have long answers, which need a judge. {_NAME_ONE}")
        if left_out:
            lines = [f"{each.wordings[0].text:.100}" for each in left_out]
            progress.note(listing(f"Left out, as only a judge can grade their long answers ({len(lines):,})", lines))
        repeats = settings.repeats or (begun.args.get("repeats", 1) if begun else _usual_repeats(questions))
        args = replace(args, repeats=repeats, short_first=short_first)
        made = (self._task(task.name, args) for task in tasks)
        return [
            replace(task, args=new.args, version=new.version, max_samples=count)
            for task, new in zip(tasks, made, strict=True)
        ]

    def headline(self, summary: Summary) -> str | None:
        low, high = summary.effective, summary.at_most
        if not low:
            return None
        tokens = f"{short_length(low)} tokens"
        if not summary.args.get("questions"):
            found = f"at least {tokens}" if summary.is_lower_bound else tokens
            return f"finds facts that are planted in your documents to {found}, which is only an upper limit"
        if high and high > low:
            most = f"{short_length(high)} or more" if summary.is_lower_bound else f"up to {short_length(high)}"
            return f"has a context budget of at least {tokens} on your documents, and it may be {most}"
        return f"has a context budget of {'at least ' if summary.is_lower_bound else ''}{tokens} on your documents"

    def explain(self, summary: Summary) -> Iterator[str]:
        figures, low, high = summary.figures.get(summary.effective or 0, {}), summary.effective, summary.at_most
        if not summary.args.get("questions"):
            yield (
                "Planted facts are easier to find than real answers, so this is an upper limit, and not your "
                "product's budget. For that, add --questions."
            )
        elif low and PASSAGES in figures:
            is_open = summary.is_lower_bound or (high or 0) > low
            yield (
                f"Context budget: {'at least ' if is_open else ''}{short_length(low)} tokens, or about "
                f"{figures[PASSAGES]:,.0f} passages, provided that your retriever finds the evidence."
            )
        recalls = [
            f"{each[RETRIEVED]:.0%} at {short_length(at)}" for at, each in summary.figures.items() if RETRIEVED in each
        ]
        if recalls:
            yield f"BM25's own top passages hold the evidence for {', '.join(recalls)}."
        if summary.control:
            known, asked = sum(score >= 0.5 for score in summary.control), len(summary.control)
            advice = (
                "Add questions that it cannot know."
                if known > 0.8 * asked
                else "A relative bar is measured above that."
            )
            yield f"With no documents, the model answers {known:,} of {asked:,} questions anyway. {advice}"
        if guessed := max((each.get(GUESSED, 0) for each in summary.figures.values()), default=0):
            yield (
                f"With no judge, up to {guessed:.0%} of a length's replies are graded by a guess, which takes a right "
                "answer in other words for wrong. --judge_url grades them without asking the model again."
            )


def _check_same_sheet(questions: Sequence[Question], begun: Begun) -> None:
    """An earlier release got another hash from the same sheet, so it is known by its questions."""
    texts = {wording.text for question in questions for wording in question.wordings}
    if begun.queries and texts.isdisjoint(begun.queries):
        raise UsageError("The folder's replies are to other questions than these. Add --run_name NAME.")


def _room_for_answers(questions: Sequence[Question]) -> int:
    """In tokens, for a reply that is twice as long as the longest right answer."""
    longest = max(len(answer.encode()) for each in questions for wording in each.wordings for answer in wording.answers)
    return min(_MOST_ANSWER_TOKENS, 2 * longest // BYTES_PER_TOKEN)


def _usual_repeats(questions: Sequence[Question]) -> int:
    wordings = median_low(len(question.wordings) for question in questions)
    return min(_MOST_REPEATS, max(wordings, math.ceil(_PROMPTS_WANTED / len(questions))))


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
