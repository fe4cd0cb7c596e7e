"""Finds the answers in saved replies anew, and scores them, when the rules for either have changed."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ruler.core.progress import Progress
from ruler.core.records import Reply
from ruler.record.answers import AnswerFinder
from ruler.record.length_folder import LengthFolder, writing_to
from ruler.record.manifest import TaskEntry
from ruler.record.nvidia import writing
from ruler.record.reading import score_of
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
        replies = list(folder.replies[name].values())
        scorer = (
            planned[name].scorer if name in planned else installed_scorer(entry.metric, entry.family, entry.category)
        )
        if scorer is None:
            if any(finder.with_answer(reply).answer != reply.answer for reply in replies):
                complete = False
                progress.warn(
                    f"{name} cannot be scored again without its own scorer. Run it again where that is at hand."
                )
            continue
        is_current = same_rules and entry.scorer == scorer.label
        changed += revise(folder, finder, scorer, (reply for reply in replies if reply.unscored or not is_current))
        metric = scorer.name if scorer in built_in_scorers().values() else "own"
        entry.scorer, entry.metric = scorer.label, TaskEntry.of(planned[name]).metric if name in planned else metric
    manifest.answer_rules = finder.rules if complete else None
    if changed:
        folder.save()
        progress.note(f"At {manifest.length}, {changed} saved replies got another answer or score.")


def revise(folder: LengthFolder, finder: AnswerFinder, scorer: Scorer, replies: Iterable[Reply]) -> int:
    """Append a new row for each of one task's replies whose answer or score changes. Returns their number."""
    pairs = ((reply, revised(reply, finder, scorer)) for reply in replies)
    changed = {
        new.item: new for old, new in pairs if old.unscored or (old.answer, old.score) != (new.answer, new.score)
    }
    if changed:
        with writing_to(folder.paths.pred):
            writing.update_predictions(folder.paths, next(iter(changed.values())).task, changed)
        for reply in changed.values():
            folder.append(reply)
    return len(changed)


def revised(reply: Reply, finder: AnswerFinder, scorer: Scorer) -> Reply:
    new = finder.with_answer(reply)
    if new.answer != reply.answer:
        # Without the prompt, we know only those distractors that the reply was seen to name.
        known = reply.distractors_in_raw
        known = reply.distractors if known is None and new.answer in reply.answer else known
        named = None if known is None else scorer.named(cleaned(new.answer), map(str, known))
        new = replace(new, distractors=named, distractors_in_raw=known)
    return replace(new, score=score_of(new, scorer), unscored=False)
