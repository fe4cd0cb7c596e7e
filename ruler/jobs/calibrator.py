"""Calibrates lengths against the server's count: through its counting route, or else through the usage of probes."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cache, cached_property, partial
from typing import Any, TypeVar

from filelock import FileLock

from ruler.ask.backend import Backend, Cause, Fault, OverBudget, Rejected, TooLong, Transient, Ungenerated
from ruler.ask.dispatch import Unreachable
from ruler.ask.pool import Job
from ruler.core.checks import as_record, damaged
from ruler.core.errors import RulerError, UsageError
from ruler.core.files import write_whole
from ruler.jobs.meter import Meter
from ruler.jobs.target import Target
from ruler.plan import calibration
from ruler.plan.cost import Estimate
from ruler.plan.plan import Plan
from ruler.plan.source import Scale
from ruler.plan.tokenizer_choice import TokenizerChoice, is_openai_model
from ruler.record.model_folder import ModelFolder
from ruler.text import datafiles
from ruler.text.estimate import fit_weights
from ruler.text.framing import TEMPLATE_MARGIN

T = TypeVar("T")
_PROBE = -1  # in place of a sample's index
_OWN_TOKENIZER = "Give the model's tokenizer with --tokenizer_path, or a similar one together with --margin 15."


PROBES_LABEL = "Probes, if the server's usage must stand in for a tokenizer"


def most_probes(plan: Plan, lengths: list[int]) -> Estimate:
    """The most that probes can take. It needs no tokenizer, so it counts them unless one is sure to be found."""
    settings = plan.settings
    may_lack_one = plan.prompts.choice is None and not is_openai_model(settings.model or "")
    if not (settings.url and settings.backend == "http" and (may_lack_one or plan.prompts.is_calibrated)):
        return Estimate()
    sizes = [size for length in lengths for _ in plan.fitted for size in calibration.most_probes(length)]
    sizes += calibration.most_first_probes() if lengths else []
    return plan.estimate_of((size, plan.probe_limit) for size in sizes)


class Calibrator:
    def __init__(self, folder: ModelFolder, target: Target, backend: Backend, meter: Meter) -> None:
        self._folder, self._plan, self._target, self._backend, self._meter = folder, folder.plan, target, backend, meter
        self._overhead = cache(self._measure_overhead)
        self._first: Job | None = None
        self._last_problem = "its replies have no usage"

    def fit_estimate(self, length: int) -> None:
        """Call it before the tokenizer is first used."""
        choice = self._plan.prompts.choice
        datafiles.fetch_if_missing(self._plan.progress)  # the estimate knows words by how often the corpora have them
        if choice and choice.is_calibrated and not (choice.path or self._folder.has_tokenizer):
            job = Job(length, next(iter(self._plan.tasks)), _PROBE)
            self._plan.prompts.choice = self._shared("estimate", TokenizerChoice, lambda: self._fitted(choice, job))

    def calibrate(self, length: int, name: str) -> None:
        """Enter the task's calibration in the manifest, unless it needs none or has one."""
        folder, task = self._folder.lengths[length], self._plan.tasks[name]
        entry = folder.manifest.tasks[name]
        if (
            not self._plan.prompts.is_calibrated
            or entry.calibration
            or entry.made_elsewhere
            or name not in self._plan.fitted
        ):
            return

        def measure() -> Scale:
            source_at, job = partial(self._plan.prompts.source, task, length), Job(length, name, _PROBE)
            scale = calibration.calibrate(source_at, partial(self._count_text, job), self._route is not None)
            if scale is None:
                raise self._cannot_count()
            return scale

        scale = self._shared(f"{name} {task.version} {length}", Scale, measure)
        with folder.guard:
            entry.calibration = asdict(scale)
            folder.save()

    @cached_property
    def _route(self) -> Callable[[str], int | None] | None:
        settings, endpoint = self._plan.settings, self._target.endpoint
        if endpoint is None:
            raise UsageError(
                "Only a server can count tokens. Give --url, or --tokenizer_path with its --tokenizer_type."
            )
        route = self._backend.counting_route()
        if route is None and settings.was_given("tokenizer_type"):
            raise RulerError(
                f"--tokenizer_type {settings.tokenizer_type}: {endpoint.origin} does not count tokens. Check --url and "
                "the key, or drop --tokenizer_type, and the lengths are calibrated on short probes instead."
            )
        way = "the server's counting route" if route else "the usage of short probes"
        self._target.found("tokenizer", f"the model's own is not at hand, so lengths are calibrated against {way}")
        if route is None:
            line = most_probes(self._plan, settings.lengths).line("Probes, at the very most", self._plan.known.price)
            self._plan.progress.note(line)
        return route

    def _fitted(self, choice: TokenizerChoice, job: Job) -> TokenizerChoice:
        weights = fit_weights(lambda text: self._count_text(job, text))
        unseen = TEMPLATE_MARGIN if self._route and self._plan.settings.is_chat else 0  # a route may count bare text
        return replace(choice, weights=weights, overhead=max(unseen, self._overhead()))

    def _count_text(self, job: Job, text: str) -> int | None:
        self._first = self._first or job
        overhead = self._overhead()
        count = self._count(job, text)
        return count - overhead if count and count > overhead else None

    def _measure_overhead(self) -> int:
        assert self._first
        if not (count := self._count(self._first, "a")):
            raise self._cannot_count()
        return count - 1

    def _count(self, job: Job, text: str) -> int | None:
        request = self._plan.probe(text, len(text) // 4)
        try:
            if self._route:
                return self._route(text)
            most = min(len(text.encode()), calibration.most_probes(job.length + 1000)[0]) + 2 * TEMPLATE_MARGIN
            with self._meter.asking(self._backend, job, request, most) as completion:
                return completion.input_tokens
        except OverBudget:
            raise
        except Ungenerated as fault:
            return fault.completion.input_tokens
        except (Rejected, TooLong) as fault:
            self._last_problem = str(fault)
            return None
        except Fault as fault:
            if isinstance(fault, Transient) and fault.cause is Cause.UNREACHABLE:
                raise Unreachable(str(fault)) from None
            raise RulerError(f"A probe for the calibration failed: {fault}. Check the server and --url.") from None

    def _cannot_count(self) -> RulerError:
        return RulerError(
            f"No tokenizer is at hand, and the server gave no count: {self._last_problem}. {_OWN_TOKENIZER}"
        )

    def _shared(self, key: str, shape: type[T], measure: Callable[[], T]) -> T:
        """Shards that share a folder take the first one's result, in case the server's counts vary."""
        if not self._plan.settings.share:
            return measure()
        path = self._folder.path.with_name("calibration.json")
        identity = [self._folder.recorded_settings, self._backend.listed_model]
        key += " " + hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
        with FileLock(path.with_name(".calibration.lock")):
            try:
                saved: dict[str, Any] = dict(json.loads(path.read_bytes())) if path.exists() else {}
            except (ValueError, TypeError) as error:
                raise damaged(path, error) from error
            if key not in saved:
                saved[key] = vars(measure())
                write_whole(path, json.dumps(saved, indent=2) + "\n")
        return as_record(shape, saved[key], path)
