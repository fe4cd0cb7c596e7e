"""Finds the answers in saved replies anew, and scores them, when the rules for either have changed."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ruler.core.progress import Progress
from ruler.core.records import RULES, RULES_ALONE, Reply
from ruler.record.length_folder import LengthFolder
from ruler.record.manifest import TaskEntry
from ruler.record.reading import key_of, score_of
from ruler.scoring.answers import AnswerFinder
from ruler.scoring.count_check import is_clearly_cut
from ruler.suites.catalog import built_in_scorers, installed_scorer
from ruler.suites.family import Task
from ruler.suites.scoring import Scorer, cleaned


def answer_finder(folder: LengthFolder) -> AnswerFinder:
    """One that has learnt from the folder's replies."""
    finder = AnswerFinder(folder.manifest)
    for name in folder.manifest.generated_here:
        for reply in folder.replies[name].values():
            finder.observe(reply)
    return finder


def bring_up_to_date(
    folder: LengthFolder, progress: Progress, thoroughly: bool = False, planned: Mapping[str, Task] = {}
) -> None:
    """Unless `thoroughly`, the manifest is trusted on which rules gave the log's answers and scores."""
    manifest, finder, changed = folder.manifest, answer_finder(folder), 0
    same_rules, complete = manifest.answer_rules == finder.rules and not thoroughly, True
    for name, entry in manifest.generated_here.items():
        replies, judge = list(folder.replies[name].values()), planned[name].judge if name in planned else entry.judge
        scorer = (
            planned[name].scorer if name in planned else installed_scorer(entry.metric, entry.family, entry.category)
        )
        if scorer is None:
            if any(finder.with_answer(reply).answer.strip() != reply.answer.strip() for reply in replies):
                complete = False
                progress.warn(
                    f"{name} cannot be scored again without its own scorer. Run it again where that is at hand."
                )
            continue
        if entry.outdated:  # it keeps the scores that it was given, until a run goes on with it
            changed += revise(folder, finder, scorer, (reply for reply in replies if reply.unscored))
            continue
        is_new_judge = entry.judge != judge
        is_current = same_rules and entry.scorer == scorer.label and not is_new_judge
        metric = scorer.name if scorer in built_in_scorers().values() else "own"
        folder.note_scorer(name, scorer.label, TaskEntry.of(planned[name]).metric if name in planned else metric, judge)
        stale = (reply for reply in replies if reply.unscored or not is_current)
        changed += revise(folder, finder, scorer, stale, is_new_judge)
    folder.note_answer_rules(finder.rules if complete else None)
    if changed:
        folder.save()
        progress.note(f"At {manifest.length}, {changed} saved replies got another answer, score or grader.")


def revise(
    folder: LengthFolder, finder: AnswerFinder, scorer: Scorer, replies: Iterable[Reply], is_new_judge: bool = False
) -> int:
    """Store a new score for each of one task's replies whose answer or score changes. Returns their number."""
    changed = {}
    for old in replies:
        new = revised(old, finder, scorer, folder.manifest.tasks[old.task].judge, is_new_judge)
        if old.unscored and not old.awaits_judge:  # the job that got it did not live to check its count
            new = replace(new, truncated=is_clearly_cut(new) and new.score < 1 and bool(new.input_tokens))
        if _essence(old) != _essence(new):
            changed[new.item] = new
    if changed:
        folder.replace_scores(next(iter(changed.values())).task, changed)
    return len(changed)


def _essence(reply: Reply) -> tuple[object, ...]:
    return reply.answer.strip(), reply.score, reply.grader, reply.unscored


def with_score(reply: Reply, scorer: Scorer, judge: str | None) -> Reply:
    """What the rules are not sure of awaits the judge, if there is one."""
    if not scorer._rules:
        return replace(reply, score=score_of(reply, scorer), grader=None, reason=None, unscored=False)
    score, is_sure, reason = scorer._rules(reply.answer, key_of(reply))
    grader = RULES if is_sure else judge or RULES_ALONE
    return replace(reply, score=float(score), grader=grader, reason=reason, unscored=grader == judge)


def revised(reply: Reply, finder: AnswerFinder, scorer: Scorer, judge: str | None, is_new_judge: bool = False) -> Reply:
    new = finder.with_answer(reply)
    if new.answer != reply.answer:
        # Without the prompt, we know only those distractors that the reply was seen to name.
        known = reply.distractors_in_raw
        known = reply.distractors if known is None and new.answer in reply.answer else known
        named = None if known is None else scorer.named(cleaned(new.answer), map(str, known))
        new = replace(new, distractors=named, distractors_in_raw=known)
    scored = with_score(new, scorer, judge)
    # After a merge, a model that judged itself has the names of its shards' servers.
    is_its_judge = reply.is_judged and scored.awaits_judge and (reply.grader == judge or not is_new_judge)
    return new if is_its_judge and new.answer.strip() == reply.answer.strip() else scored
