"""Which verdicts of a folder's search still stand, after whatever else has been done in the folder."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from ruler.record.reading import LengthResult
from ruler.record.search_file import SearchedLength, SearchRecord


def average_of(taken: Mapping[str, int], scores: Mapping[str, Mapping[int, float]]) -> float | None:
    """Over each task's first samples, without those that failed."""
    each = [[score for index, score in scores[task].items() if index < count] for task, count in taken.items()]
    return 100 * fmean(map(fmean, filter(None, each))) if any(each) else None


def standing_verdicts(lengths: Sequence[LengthResult], search: SearchRecord) -> dict[int, SearchedLength]:
    """A verdict stands while its length has the tasks, the samples and the scores that the search left there."""
    entries = [(result, entry) for result in lengths if (entry := search.lengths.get(str(result.length)))]
    if any(result.length == search.baseline and not _has_its_scores(result, entry) for result, entry in entries):
        return {}  # every other verdict was measured against those
    return {result.length: entry for result, entry in entries if _stands(result, entry)}


def _stands(result: LengthResult, entry: SearchedLength) -> bool:
    scored = {name: task.asked or None for name, task in result.scored.items()}
    left = {name: count for name, count in entry.scored.items() if name in result.tasks}
    if left != scored or (entry.taken and scored.keys() != entry.taken.keys()):
        return False
    is_the_searchs = (
        not scored or scored == entry.taken or any(task.entry.stopped_early for task in result.scored.values())
    )
    return is_the_searchs and _has_its_scores(result, entry)


def _has_its_scores(result: LengthResult, entry: SearchedLength) -> bool:
    if entry.estimate is None:
        return True
    if not entry.taken.keys() <= result.scored.keys():
        return False
    now = average_of(entry.taken, {name: result.tasks[name].scores_by_index for name in entry.taken})
    return now is not None and abs(now - entry.estimate) < 1e-6
