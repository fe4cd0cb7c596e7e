"""Writes the data files only."""

import contextlib
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

from ruler.ask.backend import OverBudget, Unfillable
from ruler.ask.dispatch import Unreachable
from ruler.core.errors import RulerError, UsageError
from ruler.core.forks import in_copies, usable_cores
from ruler.core.progress import Progress
from ruler.core.records import Sample
from ruler.jobs.calibrator import Calibrator
from ruler.jobs.meter import Meter
from ruler.jobs.target import Target
from ruler.plan.plan import Plan
from ruler.record.length_folder import LengthFolder, writing_to
from ruler.record.manifest import add_once
from ruler.record.model_folder import ModelFolder
from ruler.record.nvidia.writing import write_data

_SURELY_FITS = 100_000  # tokens. A sample that does not is still refused, when its turn comes
_WORTH_COPIES = 50_000_000  # tokens. A copy counts again what an earlier task has counted


def generate(plan: Plan, target: Target) -> Path:
    """Returns the model's folder."""
    settings = plan.settings
    with ModelFolder(plan, origin=None) as model_folder:
        folders = [model_folder.open(length) for length in settings.lengths]
        model_folder.count_rows(settings.lengths, lambda: None)
        model_folder.check_storage(
            sum(at * plan.samples_at(name, at) for at, name in product(settings.lengths, plan.tasks)), 0
        )
        target.choose_tokenizer(plan.prompts)
        if plan.prompts.is_calibrated:
            _calibrate(model_folder, target)
        model_folder.load_tokenizer()
        for length in settings.lengths:
            model_folder.fix_prompts(length)
        if settings.lengths[0] < _SURELY_FITS:  # the check sets up every task, on one core
            model_folder.check_fit(settings.lengths[0])
        for folder in folders:
            if longest := plan.longest_instead_of(folder.manifest.length):
                plan.progress.warn(f"Length {folder.manifest.length} is left out: {Unfillable(longest)}.")
            else:
                _write_length(model_folder, folder)
        return model_folder.path


def _calibrate(folder: ModelFolder, target: Target) -> None:
    plan, meter = folder.plan, Meter(folder)
    if not target.endpoint:
        raise UsageError("--url is missing, and lengths that are calibrated need the server.")
    with contextlib.closing(target.open_backend(plan)) as backend:
        calibrator = Calibrator(folder, target, backend, meter)
        try:
            calibrator.fit_estimate(plan.settings.lengths[0])
            for length, name in product(plan.settings.lengths, plan.tasks):
                calibrator.calibrate(length, name)
        except Unreachable as error:
            raise target.unreachable(error) from error
        except OverBudget as fault:
            raise RulerError(f"The probes were stopped, as {fault}.") from None
    if meter.used.requests:
        plan.progress.note(meter.used.line("Used"))


def _write_length(model_folder: ModelFolder, folder: LengthFolder) -> None:
    plan, manifest, length = model_folder.plan, folder.manifest, folder.manifest.length
    names = model_folder.generated_tasks(length)
    if kept := [name for name in plan.tasks if name not in names]:
        plan.progress.note(f"At {length}, another harness's data is kept for {', '.join(kept)}.")
    names = [name for name in names if name in plan.measured or length == model_folder.control_length(name)]
    # Never fewer samples than have replies.
    items = {
        name: manifest.items(name, max(plan.samples_at(name, length), manifest.tasks[name].finished)) for name in names
    }
    plan.progress.plan(length, sum(map(len, items.values())))

    for name in names:
        manifest.tasks[name].generated = plan.samples_at(name, length)
    folder.save()  # first, so that no file is ever taken for another harness's
    materials = plan.prompts.materials

    def write(name: str, advance: Callable[[int], None]) -> None:
        def samples() -> Iterator[Sample]:
            for item in items[name]:
                yield source.build(*item).sample
                advance(length)

        source = model_folder.source(name, length)
        with writing_to(folder.paths.root):
            write_data(folder.paths, name, samples())
        plan.prompts.release(name, length)

    def write_in_copy(name: str) -> list[str]:
        materials.progress = Progress()
        write(name, materials.progress.advance)
        return materials.remarks.get(length, [])

    if usable_cores() == 1 or len(names) == 1 or length * sum(map(len, items.values())) < _WORTH_COPIES:
        for name in names:
            write(name, plan.progress.advance)
    else:
        slowest_first = sorted(names, key=lambda name: not plan.tasks[name].family._counts_as_it_builds)
        for name, remarks in in_copies(write_in_copy, slowest_first, usable_cores()):
            for remark in remarks:
                materials.remark(length, remark)
            for _ in items[name]:
                plan.progress.advance(length)
    add_once(manifest.remarks, materials.remarks.get(length, []))
    folder.save()
