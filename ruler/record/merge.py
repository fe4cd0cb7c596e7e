"""Joins shards into the folder that one unsharded run would have written."""

import contextlib
import copy
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ruler.core.errors import RulerError, UsageError
from ruler.core.files import replacing
from ruler.core.progress import Progress
from ruler.core.settings import DECLARED
from ruler.record import compatibility
from ruler.record.layout import SHARDS, LengthPaths, find_models
from ruler.record.length_folder import LengthFolder, writing_to
from ruler.record.manifest import Manifest, add_once
from ruler.record.reading import LengthResult, read_length
from ruler.suites.catalog import SUITES


def merge(starts: Sequence[Path], output: Path | None, progress: Progress) -> list[Path]:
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
    for (target, shards), problems in zip(each, lacking, strict=True):
        if not problems:
            with contextlib.closing(LengthFolder(LengthPaths.of(target, shards[0].length), progress)) as joined:
                _join(sorted(shards, key=lambda shard: shard.manifest.shard or []), joined)
                progress.note(f"Joined {len(shards)} shards into {joined.paths.root}")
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
        _check_alike(first.manifest, shard.manifest, f"{first.paths.root} and {shard.paths.root}")
        for name in names:
            wanted = max(other.manifest.tasks[name].requested for other in shards if name in other.tasks)
            task, due = shard.tasks.get(name), len(shard.manifest.indexes(wanted))
            if task is None or (task.samples or 0) < due:
                problems.append(f"{shard.paths.root} has {task.answered if task else 0} of its {due} samples of {name}")
    given_up = [f"{at} was given up: {shard.manifest.given_up}" for shard in shards if shard.manifest.given_up]
    return given_up[:1] if problems and given_up else problems


def _check_alike(one: Manifest, other: Manifest, where: str) -> None:
    shared = {entry.suite for entry in one.tasks.values()} & {entry.suite for entry in other.tasks.values()}
    changed = {
        f"--{name}": values
        for suite in SUITES
        for name, values in compatibility.differences(one.settings_of(suite), other.settings_of(suite)).items()
        if suite in shared or not DECLARED[name].per_suite
    }
    if one.tokenizer_sha256 and one.tokenizer_sha256 != other.tokenizer_sha256:
        changed["--tokenizer_path"] = str(one.settings["tokenizer_path"]), str(other.settings["tokenizer_path"])
    for name in one.tasks.keys() & other.tasks.keys():
        mine, theirs = one.tasks[name], other.tasks[name]
        if mine.made_elsewhere:
            changed[f"task {name}"] = "made elsewhere", "made here"
        elif change := compatibility.task_change(mine, theirs):
            changed[f"task {name}"] = change
        elif mine.scorer and theirs.scorer and mine.scorer != theirs.scorer:
            changed[f"scorer of {name}"] = mine.scorer, theirs.scorer
        elif mine.calibration != theirs.calibration:
            changed[f"calibration of {name}"] = str(mine.calibration), str(theirs.calibration)
    if changed:
        lines = [f"  {name}: {before} and {now}" for name, (before, now) in changed.items()]
        raise UsageError(
            "\n".join([f"{where} were made with different settings:", *lines, "Run them with the same settings."])
        )


def _join(shards: list[LengthResult], folder: LengthFolder) -> None:
    manifest, first = folder.manifest, shards[0].manifest
    _check_alike(manifest, first, f"{folder.paths.root} and its shards")
    manifest.bind({entry.suite: first.settings_of(entry.suite) for entry in first.tasks.values()})
    for name in ("options", "provider", "tokenizer_sha256", "approximate", "data_sha256"):
        setattr(manifest, name, copy.deepcopy(getattr(first, name)))
    manifest.created = min(manifest.created, *(shard.manifest.created for shard in shards))
    for shard in shards:
        for name in ("endpoints", "adaptations", "warnings", "remarks"):
            add_once(getattr(manifest, name), getattr(shard.manifest, name))
    for name, entry in first.tasks.items():
        joined = manifest.tasks.setdefault(name, copy.deepcopy(entry))
        joined.requested = max(shard.manifest.tasks[name].requested for shard in shards)
        if not folder.replies[name]:
            joined.finished = joined.exported = 0
    folder.save()
    for name in first.tasks:
        missing = set(folder.missing(name, manifest.tasks[name].requested))
        for reply in sorted(
            (reply for shard in shards for reply in shard.tasks[name].replies), key=lambda reply: reply.index
        ):
            if reply.index in missing:
                folder.append(reply)
        _join_files(shards, folder, name)
    folder.write_scores()


def _join_files(shards: list[LengthResult], folder: LengthFolder, name: str) -> None:
    """Shard i holds every N-th row from row i, so their lines are dealt back in turn."""
    entry = folder.manifest.tasks[name]
    same_replies = all(
        folder.replies[name].get(reply.index) == reply for shard in shards for reply in shard.tasks[name].replies
    )
    written = all(
        shard.manifest.tasks[name].exported == entry.requested and shard.paths.predictions(name).exists()
        for shard in shards
    )
    if entry.exported >= entry.requested or not (same_replies and written):
        return  # the run's own command writes what is lacking, and sends nothing
    with_prompts = all(shard.manifest.tasks[name].prompts_saved and shard.paths.data(name).exists() for shard in shards)
    for path_of in (LengthPaths.predictions, LengthPaths.data)[: 1 + with_prompts]:
        with writing_to(folder.paths.root), contextlib.ExitStack() as files:
            parts = [files.enter_context(path_of(shard.paths, name).open("rb")) for shard in shards]
            whole = files.enter_context(replacing(path_of(folder.paths, name)))
            for index in range(entry.requested):
                whole.write(parts[index % len(parts)].readline())
    entry.exported, entry.prompts_saved = entry.requested, with_prompts
