"""Joins shards into the folder that one unsharded run would have written."""

import contextlib
import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

from ruler.core.errors import RulerError, UsageError
from ruler.core.progress import Progress
from ruler.record.disk import writing_to
from ruler.record.expenses import append_expenses, read_expenses
from ruler.record.finding import find_models
from ruler.record.layout import SHARDS, LengthPaths
from ruler.record.length_folder import LengthFolder
from ruler.record.log import rows_of
from ruler.record.manifest import add_once, latest_price
from ruler.record.merge_checks import check_alike, check_like_servers, check_one_run, settle_conflicts, stamp
from ruler.record.nvidia.writing import replacing_rows
from ruler.record.reading import LengthResult, read_length


def merge(
    starts: Sequence[Path],
    output: Path | None,
    replaces: bool,
    same_endpoint: bool,
    rescore: Callable[[LengthFolder], None],
    progress: Progress,
) -> list[Path]:
    """Returns the model folders that it wrote. A length is joined only if every shard of it is there and complete."""
    groups: defaultdict[Path, defaultdict[int, list[LengthResult]]] = defaultdict(lambda: defaultdict(list))
    homes: dict[object, Path] = {}
    found = {
        folder.resolve(): (folder, lengths)
        for start in starts
        for folder, lengths in find_models(start, shards=True).items()
    }
    for folder, lengths in found.values():
        for shard in (read_length(paths) for paths in lengths if folder.resolve().parent.name == SHARDS or output):
            if shard.manifest.shard:
                # Shards that were copied from several machines' result folders meet in the first.
                name = shard.manifest.options.get("run_name") or shard.manifest.settings.get("model")
                groups[output or homes.setdefault(name, folder.resolve().parent.parent)][shard.length].append(shard)
    if not groups:
        raise UsageError(
            f"There are no shards under {', '.join(map(str, starts))}. Make them with --shard I/N; "
            "if they were moved, give --output."
        )
    each = [(target, shards) for target, by_length in groups.items() for _, shards in sorted(by_length.items())]
    lacking = [_what_is_lacking(target, shards) for target, shards in each]
    ready = [pair for pair, problems in zip(each, lacking, strict=True) if not problems]
    with contextlib.ExitStack() as locks:
        joins = []
        for target, shards in ready:
            whole = LengthFolder(LengthPaths.of(target, shards[0].length), progress)
            locks.callback(whole.close)
            joins.append((target, sorted(shards, key=lambda shard: shard.manifest.shard or []), whole))
            if not same_endpoint:
                check_like_servers(shards)
            settle_conflicts(shards, whole, replaces, same_endpoint)
        for target in groups:
            check_one_run(target, [(shards, whole) for home, shards, whole in joins if home == target], same_endpoint)
        for _, shards, whole in joins:
            _join(shards, whole, replaces)
            rescore(whole)
            whole.write_scores()
            whole.write_replies()
            progress.note(f"Joined {len(shards)} shards into {whole.paths.root}")
    if any(lacking):
        lines = [problem for problems in lacking for problem in problems]
        raise RulerError(
            "\n  ".join(["Some lengths are incomplete, and were not joined. Finish these, then merge again:", *lines])
        )
    return list(groups)


def _what_is_lacking(target: Path, shards: list[LengthResult]) -> list[str]:
    """Raises if the shards do not belong together."""
    first = shards[0]
    numbers, totals = zip(*(shard.manifest.shard or () for shard in shards), strict=True)
    at = f"{target} at length {first.length}"
    if len(set(totals)) > 1 or len(set(numbers)) < len(numbers):
        listed = ", ".join(str(shard.paths.root) for shard in shards)
        raise UsageError(f"The shards for {at} are not one set, each once: {listed}. Name the folders of one set.")
    problems = [f"{at}: shard {number}/{totals[0]} is missing" for number in range(totals[0]) if number not in numbers]
    names = dict.fromkeys(name for shard in shards for name in shard.tasks)
    for shard in shards:
        check_alike(first.manifest, shard.manifest, f"{first.paths.root} and {shard.paths.root}")
        for name in names:
            wanted = max(other.manifest.tasks[name].requested for other in shards if name in other.tasks)
            task, due = shard.tasks.get(name), len(shard.manifest.indexes(wanted))
            if task is None or max(task.asked, len(task.entry.too_long)) < due:
                problems.append(f"{shard.paths.root} has {task.answered if task else 0} of its {due} samples of {name}")
    for name in names if not problems else ():
        failed, asked = (
            sum(len(each.tasks[name].failed) - len(each.tasks[name].too_long) for each in shards),
            sum(each.tasks[name].asked for each in shards),
        )
        if 100 * failed > asked * max(shard.manifest.options.get("allow_failures") or 0 for shard in shards):
            problems.append(
                f"{at}: {failed} of the {asked} samples of {name} failed, more than --allow_failures allows"
            )
    given_up = [f"{at} was given up: {shard.manifest.given_up}" for shard in shards if shard.manifest.given_up]
    return given_up[:1] if problems and given_up else problems


def _join(shards: list[LengthResult], folder: LengthFolder, replaces: bool) -> None:
    manifest, first = folder.manifest, shards[0].manifest
    manifest.bind({entry.suite: first.settings_of(entry.suite) for entry in first.tasks.values()})
    for name in (
        "options",
        "provider",
        "resets_penalties",
        "tokenizer_sha256",
        "approximate",
        "data_sha256",
        "declared_markers",
        "end_token",
    ):
        setattr(manifest, name, copy.deepcopy(getattr(first, name)))
    for name in ("tokenizer", "claimed", "window", "found"):
        setattr(manifest, name, copy.deepcopy(getattr(first, name) or getattr(manifest, name)))
    manifest.price = latest_price([manifest, *(shard.manifest for shard in shards)])
    given = (each.reasoning_markers for each in (manifest, *(shard.manifest for shard in shards)))
    manifest.reasoning_markers = next(filter(None, given), None)
    manifest.created = min(manifest.created, *(shard.manifest.created for shard in shards))
    for shard in shards:
        for name in ("endpoints", "adaptations", "remarks", "listed_models", "reasoning_suites"):
            add_once(getattr(manifest, name), getattr(shard.manifest, name))
        manifest.count_warnings |= shard.manifest.count_warnings
        manifest.room_helped |= shard.manifest.room_helped
        manifest.judge_tests |= shard.manifest.judge_tests
    for name, entry in first.tasks.items():
        joined = manifest.tasks.setdefault(name, copy.deepcopy(entry))
        manifest.request(name, max(shard.manifest.tasks[name].requested for shard in shards))
        for mark in ("unverified", "caution", "doubt"):
            marks = (getattr(each, mark) for each in (joined, *(shard.manifest.tasks[name] for shard in shards)))
            setattr(joined, mark, next(filter(None, marks), None))
        joined.too_long = sorted({index for shard in shards for index in shard.tasks[name].entry.too_long})
        failed = {*joined.excused, *(index for shard in shards for index in shard.tasks[name].failed)}
        joined.excused = sorted(failed.difference(joined.too_long))
        if not folder.replies[name]:
            joined.finished = joined.exported = 0
    folder.save()
    known = set(read_expenses(folder.paths))
    with writing_to(folder.paths.root):
        append_expenses(folder.paths, (each for shard in shards for each in shard.expenses if each not in known))
    former = {stamp(reply) for reply in folder.log.former if not replaces}
    for name in first.tasks:
        missing = set(folder.missing(name, manifest.tasks[name].requested))
        for reply in sorted(
            (reply for shard in shards for reply in shard.tasks[name].replies), key=lambda reply: reply.item
        ):
            if reply.item in missing and stamp(reply) not in former:  # a redo here has withdrawn those
                folder.add(*rows_of(reply))
        _join_files(shards, folder, name)


def _join_files(shards: list[LengthResult], folder: LengthFolder, name: str) -> None:
    """Shard i holds every N-th sample from sample i, so their lines are dealt back in turn."""
    entry = folder.manifest.tasks[name]
    same_replies = all(
        folder.replies[name].get(reply.item) == reply for shard in shards for reply in shard.tasks[name].replies
    )
    written = all(
        shard.manifest.tasks[name].exported == entry.requested
        and shard.paths.predictions(name).exists()
        and not shard.tasks[name].failed
        for shard in shards
    )
    if entry.exported >= entry.requested or not (same_replies and written):
        return  # the run's own command writes what is lacking, and sends nothing
    with_prompts = all(shard.manifest.tasks[name].prompts_saved and shard.paths.data(name).exists() for shard in shards)
    for path_of in (LengthPaths.predictions, LengthPaths.data)[: 1 + with_prompts]:
        with writing_to(folder.paths.root), contextlib.ExitStack() as files:
            parts = [files.enter_context(path_of(shard.paths, name).open("rb")) for shard in shards]
            whole = files.enter_context(replacing_rows(path_of(folder.paths, name)))
            for index in range(entry.requested):
                whole.writelines(islice(parts[index % len(parts)], entry.questions))
    entry.exported, entry.prompts_saved = entry.requested, with_prompts
