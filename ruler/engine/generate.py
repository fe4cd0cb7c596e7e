"""Writes the data files only, or one table for kvpress."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

from ruler.ask.backend import Unfillable, Unreachable
from ruler.core.errors import RulerError, UsageError
from ruler.core.forks import in_copies, usable_cores
from ruler.core.progress import Progress
from ruler.core.records import Sample
from ruler.core.settings import Settings
from ruler.cost.caps import OverBudget
from ruler.engine.calibrator import Calibrator
from ruler.engine.job import Job
from ruler.engine.target import Target
from ruler.plan.choosing import choose_tasks, for_a_run
from ruler.record import kvpress_table

_SURELY_FITS = 100_000  # tokens. A sample that does not is still refused, when its turn comes
_WORTH_COPIES = 50_000_000  # tokens. A copy counts again what an earlier task has counted


def generate(settings: Settings, progress: Progress, table: Path | None = None) -> Path:
    """Returns the model's folder, or the table."""
    # A table needs no folder, except for the bill of the probes that stand in for a tokenizer.
    is_preview = bool(table and (settings.tokenizer_path or not settings.url))
    settings = replace(settings, run_name=table.name) if table and is_preview else settings
    tasks, target = choose_tasks(settings, progress), Target(settings, None, progress, needs_url=False)
    plan, prompts = target.plan(for_a_run(target.settings, tasks, progress), tasks)
    lengths = plan.settings.lengths
    if table:
        kvpress_table.check_path(table)
        if settings.shard:
            raise UsageError("--output writes the whole data set. Drop --shard.")
        if len(lengths) > 1:
            raise UsageError("--output takes one length, as kvpress scores a file's rows together. Write one for each.")
    with Job(plan, prompts, target, progress, origin=None, is_preview=is_preview) as job:
        job.open(lengths)
        job.samples.fetch(lengths, lambda: None)
        if not table:
            tokens = sum(at * job.samples.count(name, at) for at, name in product(lengths, plan.tasks))
            job.store.check_storage(tokens, 0)
        target.choose_tokenizer(prompts)
        if prompts.is_calibrated:
            _calibrate(job)
        job.load_tokenizer()
        for length in lengths:
            job.store.fix_prompts(length)
        if lengths[0] < _SURELY_FITS:  # the check sets up every task, on one core
            job.samples.check_fit(lengths[0])
        if table:
            kvpress_table.write_table(table, _rows(job, lengths[0]))
            return table
        for length in lengths:
            if longest := job.samples.longest_instead_of(length):
                progress.warn(f"Length {length} is left out: {Unfillable(longest)}.")
            else:
                _write_length(job, length)
        return job.store.path


def _calibrate(job: Job) -> None:
    plan, target = job.plan, job.target
    if not target.endpoint:
        raise UsageError("--url is missing, and lengths that are calibrated need the server.")
    with contextlib.closing(target.open_backend(plan, job.prompts)) as backend:
        calibrator = Calibrator(job.store, job.prompts, target, backend, job.meter, job.progress)
        try:
            calibrator.fit_estimate(plan.settings.lengths[0])
            for length, name in product(plan.settings.lengths, plan.tasks):
                calibrator.calibrate(length, name)
        except Unreachable as error:
            raise target.unreachable(error) from error
        except OverBudget as fault:
            raise RulerError(f"The probes were stopped, as {fault}.") from None
    if job.meter.used.requests:
        job.progress.note(job.meter.used.line("Used"))


def _rows(job: Job, length: int) -> Iterator[kvpress_table.Row]:
    if longest := job.samples.longest_instead_of(length):
        raise UsageError(f"Length {length} cannot be written: {Unfillable(longest)}.")
    manifest = job.store.lengths[length].manifest
    items = {name: manifest.items(name, job.samples.count(name, length)) for name in job.plan.measured}
    job.progress.plan(length, sum(map(len, items.values())))
    for name in items:
        for item in items[name]:
            sample = job.samples.source(name, length).build(*item).sample
            yield kvpress_table.row_of(name, sample, job.plan.request(name, sample).max_tokens)
            job.progress.advance(length)
        job.prompts.release(name, length)


def _write_length(job: Job, length: int) -> None:
    plan, progress, materials, folder = job.plan, job.progress, job.prompts.materials, job.store.lengths[length]
    manifest, ours = folder.manifest, job.store.generated_tasks(length)
    if kept := [name for name in plan.tasks if name not in ours]:
        progress.note(f"At {length}, another harness's data is kept for {', '.join(kept)}.")
    counts = {name: count for name in ours if (count := job.samples.count(name, length))}
    # Never fewer samples than have replies.
    items = {name: manifest.items(name, max(count, manifest.tasks[name].finished)) for name, count in counts.items()}
    progress.plan(length, sum(map(len, items.values())))
    job.store.begin_data(length, counts)

    def write(name: str, advance: Callable[[int], None]) -> None:
        def samples() -> Iterator[Sample]:
            for item in items[name]:
                yield source.build(*item).sample
                advance(length)

        source = job.samples.source(name, length)
        job.store.write_data(length, name, samples())
        job.prompts.release(name, length)

    def write_in_copy(name: str) -> list[str]:
        materials.progress = Progress()
        write(name, materials.progress.advance)
        return materials.remarks.get(length, [])

    if usable_cores() == 1 or len(items) == 1 or length * sum(map(len, items.values())) < _WORTH_COPIES:
        for name in items:
            write(name, progress.advance)
    else:
        slowest_first = sorted(items, key=lambda name: not plan.tasks[name].family._counts_as_it_builds)
        for name, remarks in in_copies(write_in_copy, slowest_first, usable_cores()):
            for remark in remarks:
                materials.remark(length, remark)
            for _ in items[name]:
                progress.advance(length)
    job.store.note_findings(length)
    folder.save()
