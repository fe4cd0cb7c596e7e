"""Scores a job's replies as they come, and watches what their token counts and their markup show."""

import sys
from collections import Counter
from dataclasses import replace

from ruler.ask.backend import Rejected, TooLong
from ruler.core.progress import Progress
from ruler.core.records import Reply
from ruler.plan.plan import Plan
from ruler.plan.source import Built, falls_short
from ruler.record.length_folder import LengthFolder
from ruler.scoring.answers import AnswerFinder
from ruler.scoring.count_check import CountCheck
from ruler.scoring.revision import answer_finder, bring_up_to_date, revise, revised, with_score
from ruler.suites.scoring import cleaned
from ruler.text.reasoning import marker_like
from ruler.text.tool_calls import has_call_markup

_TRUNCATIONS_TO_GIVE_UP = 3


class Scoring:
    def __init__(self, plan: Plan, is_calibrated: bool, progress: Progress) -> None:
        self._plan, self._is_calibrated, self._progress = plan, is_calibrated, progress
        self.finders: dict[int, AnswerFinder] = {}  # by length
        self._checks: dict[int, CountCheck] = {}
        self._truncations: Counter[int] = Counter()
        self._warned: set[object] = set()

    def open(self, folder: LengthFolder) -> None:
        """Call it before a length's first reply, once its manifest says how the template marks reasoning."""
        manifest, length = folder.manifest, folder.manifest.length
        bring_up_to_date(folder, self._progress, planned=self._plan.tasks)
        self.finders[length] = answer_finder(folder)
        self._checks[length] = CountCheck(
            sys.maxsize if self._plan.takes_samples_whole else length,
            length,
            bool(manifest.approximate),
            self._is_calibrated,
            manifest.margin > 0,
            any(reply.undercounted for reply in folder.log.in_force),
        )

    def scored(self, length: int, reply: Reply, built: Built) -> Reply:
        """The reply with its answer and its score. Nothing is stored."""
        reply = self.finders[length].with_answer(reply)
        if reply.raw is not None:
            in_answer = built.distractors_in(cleaned(reply.answer))
            reply = replace(reply, distractors=in_answer, distractors_in_raw=reply.distractors)
        task = self._plan.tasks[reply.task]
        return with_score(reply, task.scorer, task.judge)

    def store(self, folder: LengthFolder, reply: Reply) -> None:
        """Store a reply's score. Raises a Fault if the server's token count shows that it truncated the prompt."""
        length, task = folder.manifest.length, self._plan.tasks[reply.task]
        with folder.guard:
            reply = self._with_reasoning_settled(folder, reply)
            if not task.is_measured:  # its count says nothing of how the server takes the length
                folder.add(reply.as_score())
                return
            *earlier, reply = self._checks[length].judged(reply, task.family._answers_are_random)
            for row in earlier:  # its answer may have been revised since
                current = folder.replies[row.task].get(row.item, row)
                folder.add(replace(current.as_score(), truncated=row.truncated, undercounted=row.undercounted))
            folder.add(reply.as_score())
            self._warn(folder, reply)
            if reply.truncated and not self._plan.settings.allow_truncation:
                self._truncations[length] += len(earlier) + 1
                reason = (
                    f"prompts are truncated (the server counted {reply.input_tokens} of {reply.prompt_tokens} tokens). "
                    "Raise its context size or check --tokenizer_path; --allow_truncation scores them anyway"
                )
                raise TooLong(reason) if self._truncations[length] >= _TRUNCATIONS_TO_GIVE_UP else Rejected(reason)

    def _with_reasoning_settled(self, folder: LengthFolder, reply: Reply) -> Reply:
        """Whether a cut-off reply was still reasoning is known from the finished ones, which may come later."""
        finder = self.finders[folder.manifest.length]
        if finder.observe(reply):
            for name in self._plan.tasks.keys() & folder.manifest.generated_here:
                cut_off = [
                    row for row in folder.replies[name].values() if row.cut_off and (row.grader or not row.unscored)
                ]
                revise(folder, finder, self._plan.tasks[name].scorer, cut_off)
        if reply.cut_off and finder.with_answer(reply).answer != reply.answer:
            task = self._plan.tasks[reply.task]
            return revised(reply, finder, task.scorer, task.judge)
        return reply

    def _warn(self, folder: LengthFolder, reply: Reply) -> None:
        length, is_fitted = folder.manifest.length, self._plan.tasks[reply.task].is_fitted
        if warning := self._checks[length].warning(reply):
            self._warn_once(warning.kind, warning.text)
            folder.note_count_warning(*warning)
        if is_fitted and reply.length and falls_short(reply.length, length, folder.manifest.scale(reply.task)):
            text = f"At {length}, prompts of {reply.task} fall short of the length. The report says by how much."
            self._warn_once((length, reply.task), text)
        if "marker" not in self._warned and (marker := marker_like(reply.answer)) and not has_call_markup(marker):
            self._warn_once(
                "marker",
                f"An answer holds {marker}, and is scored whole. If that marks reasoning, add "
                "--reasoning_markers OPEN CLOSE. That also corrects the saved replies, so none is wasted.",
            )

    def _warn_once(self, subject: object, text: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            self._progress.warn(text)
