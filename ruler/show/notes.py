"""The notes that qualify a verdict."""

from collections import Counter
from collections.abc import Callable, Iterator

from ruler.analyse.bar import CLEARLY_ABOVE
from ruler.analyse.length_card import LengthCard
from ruler.analyse.scorecard import Scorecard
from ruler.core.lengths import short_length
from ruler.show.cautions import cautions, count_cautions
from ruler.show.commands import bar_flags, command_notes, completing_notes
from ruler.show.findings import summary_of, task_word


def notes(card: Scorecard) -> list[str]:
    return [*work_in_progress(card), *result_notes(card, completing_notes)]


def result_notes(card: Scorecard, completing: Callable[[Scorecard], list[str]] = lambda card: []) -> list[str]:
    """What the results show, which holds in a comparison too. `completing` says how to get the rest of them."""
    found = [
        *explanation(card),
        *_mixture_notes(card),
        *_baseline_notes(card),
        *_scope_notes(card, completing),
    ]
    found += card.search.notes if card.search else _unused_search(card)
    return list(dict.fromkeys([*found, *_notes_by_length(card)]))


def measuring_notes(card: Scorecard) -> list[str]:
    """On how the scores came about, whatever they are held against."""
    return list(dict.fromkeys([*_mixture_notes(card), *_notes_by_length(card)]))


def _notes_by_length(card: Scorecard) -> list[str]:
    found: list[str] = []
    grouped: dict[str, list[int]] = {}
    for length in card.lengths:
        for note in (*cautions(card, length), *_length_notes(card, length)):
            grouped.setdefault(note, []).append(length.length)
        found += length.result.manifest.adaptations
    found += [*count_cautions(card), *queueing_notes(card)]
    found += [f"At {', '.join(map(short_length, lengths))}: {note}" for note, lengths in grouped.items()]
    return found


def explanation(card: Scorecard) -> list[str]:
    """The verdict in its suite's own terms."""
    return list(card.suite.explain(summary_of(card)))


def queueing_notes(card: Scorecard) -> Iterator[str]:
    """Only a run's first requests show it, and it then holds for the longer lengths too."""
    for length in card.lengths:
        if found := length.queueing:
            yield (
                f"The latencies include queueing. At {short_length(length.length)}, a request took "
                f"{found.usual_seconds:.3g} s with {found.in_flight} in flight, and {found.unqueued_seconds:.3g} s "
                "with few or no others. To measure latency, give fewer --threads."
            )
            return


def work_in_progress(card: Scorecard) -> Iterator[str]:
    if card.model.is_being_written:
        results = [length.result for length in card.lengths]
        due = sum(
            len(each.manifest.items(task.name, task.entry.requested))
            for each in results
            for task in each.tasks.values()
        )
        done = sum(len(each.replies.get(name, ())) for each in results for name in each.tasks)
        so_far = f"{done:,} of {due:,} samples" if due >= done and due else f"{done:,} samples"
        yield f"A run is still writing to this folder, and has answered {so_far}. The verdict may change."


def _mixture_notes(card: Scorecard) -> Iterator[str]:
    if card.mixed:
        each = "; ".join(f"{name} is {one} and {other}" for name, (one, other) in card.mixed.items())
        yield f"This folder is mixed, so its lengths are not one curve: {each}."
    replies = (reply for length in card.lengths for task in length.result.tasks.values() for reply in task.replies)
    if len(names := Counter(reply.served_by for reply in replies if reply.served_by)) > 1:
        each = ", ".join(f"{name} ({count:,} replies)" for name, count in names.items())
        yield f"The replies are mixed. The server named these models: {each}."
    listed = dict.fromkeys(
        name for length in card.lengths if length.result.scored for name in length.result.manifest.listed_models
    )
    if len(listed) > 1 >= len(names):
        yield f"The replies may be mixed. The server had loaded these models: {', '.join(listed)}."


def _unused_search(card: Scorecard) -> list[str]:
    search = card.model.searches.get(card.suite.name)
    if not (search and any(length.stopped_early for length in card.lengths)):
        return []
    flags = " ".join(f"--{name} {value}" for name, value in bar_flags(search.bar, card.suite).items())
    fix = f" It had {flags}." if flags else ""
    return [f"The search's verdict is not used, as the search had another bar, or other tasks, samples or scores.{fix}"]


def _baseline_notes(card: Scorecard) -> Iterator[str]:
    """What to do when a relative bar has nothing to stand on, or stands on a length that is already too long."""
    baseline = card.baseline
    if card.bar.keep is None or not card.task_set or (card.search and not card.search.finished):
        return
    if baseline and baseline.doubt:
        return
    if card.control and card.control.score is None:
        at = [baseline.length if baseline else card.suite.baseline_length]
        yield from command_notes("To finish the control", card, at, (), card.fewest_samples)
        return
    if baseline and baseline.counted:
        high = baseline.interval.high if baseline.interval else 100
        shorter = [each for each in card.counted if each.length < baseline.length and each.interval]
        if better := [each for each in shorter if each.interval and each.interval.low > high]:
            yield (
                f"The model has already lost ground at the baseline: it scores {better[0].average:.1f} at "
                f"{better[0].length}. To measure from there, add --baseline_length {better[0].length}."
            )
        elif not card.level:
            more = "add questions, " if card.control else "" if baseline.searched else "run more samples, "
            yield (
                f"The baseline must be shown to beat chance by {CLEARLY_ABOVE} points. Read a reply with `ruler show`; "
                f"then {more}measure a shorter --baseline_length, or give a fixed bar with --threshold."
            )
        return
    length = baseline.length if baseline else card.bar.baseline or card.suite.baseline_length
    tasks = () if card.suite.tasks and card.has_all_tasks else card.task_set
    yield from command_notes("To measure the baseline", card, [length], tasks, card.fewest_samples)
    yield "Or name a length that has scores with --baseline_length, or give a fixed bar with --threshold."


def _scope_notes(card: Scorecard, completing: Callable[[Scorecard], list[str]]) -> Iterator[str]:
    suite, total = card.suite, len(card.suite.tasks)
    if card.is_screening:
        has = f"all {total} tasks" if card.has_all_tasks else f"{len(card.task_set)} of the {total} tasks"
        has += f", with {card.fewest_samples} samples per task" if card.fewest_samples else ""
        defined = f"The {suite.bar.threshold} bar" if suite.bar.threshold else "The suite"
        each = "all their rows" if suite.is_published else f"{suite.full_samples} samples each"
        yield f"A screening read: {has}. {defined} is defined on all {total} with {each}."
    if card.is_screening or any(map(_has_other_tasks, card.lengths)):
        yield from completing(card)
    if card.own_material and suite.leaderboard_source:
        yield f"Not comparable with published scores: made with {' and '.join(card.own_material)}."


def _has_other_tasks(length: LengthCard) -> bool:
    return length.average is not None and not (length.counted or length.is_partial or length.doubt)


def _length_notes(card: Scorecard, length: LengthCard) -> Iterator[str]:
    result, manifest = length.result, length.result.manifest
    if manifest.shard:
        yield f"only shard {manifest.shard[0]} of {manifest.shard[1]}. Join the shards with `ruler merge`."
    due = {name: len(manifest.indexes(task.entry.requested)) - len(task.failed) for name, task in result.tasks.items()}
    unfinished = [task for name, task in result.tasks.items() if task.answered < due[name]]
    if manifest.given_up and (unfinished or len(result.scored) < len(result.tasks)):
        what = {"not_testable": "not testable", "capped": "unfinished"}.get(manifest.given_up_as or "", "given up")
        yield f"{what}: {manifest.given_up}"
    elif unfinished:
        counts = ", ".join(f"{task.name} ({task.answered} of {task.entry.requested})" for task in unfinished)
        earlier = any(task.score is not None for task in unfinished)
        yield f"unfinished: {counts}." + (" A score shown for one of these is from an earlier, smaller run." * earlier)
    if waiting := sum(reply.awaits_judge for name in result.tasks for reply in result.replies.get(name, {}).values()):
        yield f"{waiting:,} replies await the judge. The same command has them graded, and asks the model nothing."
    if any(task.entry.outdated for task in result.tasks.values()):
        yield (
            "made by an earlier ruler, which graded by words alone, and let other passages give the answer away. The "
            "same command grades the replies again, and asks again where a prompt has changed."
        )
    if result.paths.batches.exists():
        yield "some rows are in batches that are not yet collected. The same command with --batch collects them."
    if card.search and card.search.finished and length.searched and length.searched.verdict == "open":
        is_past = card.is_past_the_cliff(length)
        yield "the search only looked for a dip, and saw none." if is_past else "the search has no verdict here."
    if _has_other_tasks(length):
        yield (
            f"{len(length.averaged_tasks)} {task_word(card)}s have a score, "
            f"not the same {len(card.task_set)} as elsewhere, so the verdict leaves it out."
        )
    for name, count in length.few_contexts.items():
        contexts = "one context" if count == 1 else f"only {count} contexts"
        yield (
            f"{name} has no interval, as its questions are about {contexts}. That is too few to show how much the "
            "score varies from one context to another."
        )
    if length.stopped_early:
        yield "stopped early by a search, so the scores are rough and their intervals only a guide."
    if foreign := [name for name in result.tasks if name not in manifest.generated_here]:
        yield (
            "made elsewhere, with settings unknown: "
            f"{'every task' if len(foreign) == len(result.tasks) else ', '.join(foreign)}."
        )
    if any(not task.scores for task in result.scored.values()):
        yield "only a summary is left, so intervals assume the widest spread, and wrong answers cannot be sorted."
    is_checked = any(task.entry.calibration for task in result.tasks.values()) and length.server_tokens
    has_rows = any(task.entry.rows for task in result.tasks.values())
    if has_rows and manifest.options.get("dataset_path"):
        yield "the rows come from a local copy, which is not checked against the publisher's."
    if manifest.approximate and result.scored and not (is_checked or has_rows):
        yield f"lengths are approximate: {manifest.approximate}."
    if result.log.damaged_lines:
        yield f"the reply log has {len(result.log.damaged_lines)} damaged lines, which are passed over."
    if result.ignored_files:
        yield f"these files are no part of the results, and are ignored: {', '.join(result.ignored_files)}."
    yield from manifest.remarks
    if not (length.searched and length.searched.verdict == "open"):  # too few samples to remark on
        yield from card.suite.remarks(
            {name: task.score or 0 for name, task in result.scored.items()}, length.categories
        )
