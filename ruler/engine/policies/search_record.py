"""What a search leaves in the folder: its verdict on each length, and what it spent."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ruler.analyse.search_plan import SearchPlan
from ruler.analyse.standing import average_of
from ruler.cost.spending import Spending, lost_tokens
from ruler.engine.job import Job
from ruler.engine.samples import Demand
from ruler.record.reading import score_tasks
from ruler.record.search_file import SearchedLength, SearchRecord
from ruler.suites.suite import Bar


def taken_average(job: Job, length: int, counts: Mapping[str, int]) -> float | None:
    """Over the samples that the rounds have taken there."""
    scores = {name: {index: job.samples.score(length, name, index) for index in range(n)} for name, n in counts.items()}
    answered = {name: {index: each for index, each in own.items() if each is not None} for name, own in scores.items()}
    return average_of(counts, answered)


def search_record(
    job: Job,
    bar: Bar,
    planner: SearchPlan,
    taken: Mapping[int, dict[str, int]],
    full: Demand,
    stop: str | None,
    remarks: Sequence[str],
) -> SearchRecord:
    """`full` is the run that it stands in for, and `stop` says why it is unfinished."""
    lengths, tested = {}, planner.taken()
    for length in sorted({*planner.tests, *planner.refused, *taken} & job.store.lengths.keys()):
        folder, test = job.store.lengths[length], planner.tests.get(length)
        tasks = [task for task in score_tasks(folder.manifest, folder.replies).values() if task.score is not None]
        lengths[str(length)] = SearchedLength(
            verdict="refused" if length in planner.refused else (test and test.verdict) or "open",
            estimate=taken_average(job, length, tested.get(length, {})),
            taken=taken.get(length, {}),
            scored={
                task.name: task.asked or None
                for task in tasks
                if task.entry.suite == job.books.searched_suite and not task.entry.is_control
            },
            strict=not (test and test.verdict in ("pass", "fail")) or planner.is_strict(length),
        )
    notes = [f"{length} does not pass, as the server refuses it as too long." for length in sorted(planner.refused)]
    notes += [f"{longer} scores clearly higher than {shorter}." for shorter, longer in planner.contrary_evidence()]
    notes += [*remarks, *filter(None, [stop])]
    low, high = planner.passes, planner.fails
    if not stop and low and high and planner.precision.step_between(low, high):
        notes.append("The bracket is wider than was asked for, as the lengths in it are too near the bar.")
    searched = job.books.searched()
    return SearchRecord(
        claimed=job.plan.model.claimed,
        threshold=bar.threshold,
        keep=bar.keep,
        baseline=bar.baseline,
        confidence=planner.precision.confidence,
        tolerance=planner.precision.tolerance,
        passes=planner.passes,
        fails=planner.fails,
        finished=stop is None,
        lengths=lengths,
        input_tokens=Spending.of(searched, None).input_tokens,
        lost_tokens=lost_tokens(searched),
        full_tokens=sum(load.requests * load.input_tokens for load in job.samples.loads(full)),
        notes=notes,
    )


def with_earlier(record: SearchRecord, earlier: SearchRecord | None, longest: int) -> SearchRecord:
    """A search for a need ends early. What an earlier one found past its end is paid for, and stays."""
    if not earlier or (earlier.bar, earlier.confidence) != (record.bar, record.confidence):
        return record
    if record.finished and not record.tasks:  # the window settled it
        return earlier
    end = max(map(int, record.lengths), default=0)
    past = {length: each for length, each in earlier.lengths.items() if int(length) > end}
    if not past or record.tasks not in (set(), earlier.tasks):
        return record
    ends = earlier if record.passes == longest <= earlier.passes else record
    return replace(
        record,
        lengths=record.lengths | past,
        passes=ends.passes,
        fails=ends.fails,
        tolerance=max(record.tolerance, earlier.tolerance),
        full_tokens=earlier.full_tokens,
    )
