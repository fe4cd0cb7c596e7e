"""Calibrates lengths against the server's count: through its counting route, or else through the usage of probes."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import product

from ruler.ask.backend import Backend, Cause, Fault, Rejected, TooLong, Transient, Ungenerated, Unreachable
from ruler.core.errors import RulerError, UsageError
from ruler.core.messages import Request
from ruler.core.progress import Progress
from ruler.core.records import PROBE, Sample, SampleKey
from ruler.cost.caps import OverBudget
from ruler.cost.estimate import Load
from ruler.cost.forecast import Forecast
from ruler.cost.habits import BillingHabits
from ruler.cost.meter import Meter
from ruler.engine.target import Target
from ruler.plan import calibration
from ruler.plan.plan import Plan
from ruler.plan.prompts import Prompts
from ruler.plan.source import Scale
from ruler.plan.tokenizer_choice import TokenizerChoice, is_openai_model
from ruler.record.store import Store
from ruler.text import datafiles
from ruler.text.estimate import fit_weights
from ruler.text.framing import TEMPLATE_MARGIN

ProbeSizes = Callable[[int], list[int]]  # the input tokens of one task's probes at a length
_OWN_TOKENIZER = "Give the model's tokenizer with --tokenizer_path, or a similar one together with --margin 15."


def probe_loads(
    plan: Plan,
    prompts: Prompts,
    store: Store,
    demand: Mapping[tuple[int, str], int],
    sizes_at: ProbeSizes = calibration.most_probes,
) -> list[Load]:
    """It needs no tokenizer, so it counts the probes unless one is sure to be found."""
    settings, choice = plan.settings, prompts.choice
    may_lack_one = choice is None and not is_openai_model(settings.model or "")
    if not (settings.url and settings.backend == "http" and (may_lack_one or prompts.is_calibrated)):
        return []
    sizes = Counter[int]()
    for (length, name), requests in demand.items():
        entry = store.entries(name).get(length)
        if requests and plan.tasks[name].is_fitted and not (entry and entry.calibration):
            sizes.update(sizes_at(length))
    if any(demand.values()) and not (store.has_tokenizer or (choice and (choice.path or choice.weights))):
        sizes.update(calibration.most_first_probes())
    return [Load(count, size, plan.probe_limit) for size, count in sizes.items()]


def probes_forecast(
    plan: Plan, prompts: Prompts, store: Store, demand: Mapping[tuple[int, str], int], habits: BillingHabits
) -> Forecast:
    likely = probe_loads(plan, prompts, store, demand, calibration.usual_probes)
    return Forecast.of(habits, likely, probe_loads(plan, prompts, store, demand))


class Calibrator:
    def __init__(
        self, store: Store, prompts: Prompts, target: Target, backend: Backend, meter: Meter, progress: Progress
    ) -> None:
        self._store, self._plan, self._prompts, self._progress = store, store.plan, prompts, progress
        self._target, self._backend, self._meter = target, backend, meter
        self._overhead = cache(self._measure_overhead)
        self._first: SampleKey | None = None
        self._last_problem = "its replies have no usage"

    def fit_estimate(self, length: int) -> None:
        """Call it before the tokenizer is first used."""
        choice = self._prompts.choice
        datafiles.fetch_if_missing(self._progress)  # the estimate knows words by how often the corpora have them
        if choice and choice.is_calibrated and not (choice.path or choice.weights or self._store.has_tokenizer):
            key = SampleKey(length, next(iter(self._plan.tasks)), PROBE)
            fit, model = partial(self._fitted, choice, key), self._backend.listed_model
            self._prompts.choice = self._store.shared_calibration("estimate", model, TokenizerChoice, fit)

    def calibrate(self, length: int, name: str) -> None:
        """Enter the task's calibration in the manifest, unless it needs none or has one."""
        folder, task = self._store.lengths[length], self._plan.tasks[name]
        entry = folder.manifest.tasks[name]
        if not (self._prompts.is_calibrated and task.is_fitted) or entry.calibration or entry.made_elsewhere:
            return

        def measure() -> Scale:
            source_at, key = partial(self._prompts.source, task, length), SampleKey(length, name, PROBE)
            if source_at(Scale()).smallest_or_full(0).prompt.tools and self._plan.settings.is_chat:
                scale = calibration.calibrate_whole(source_at, partial(self._count_sample, key))
            else:
                scale = calibration.calibrate(source_at, partial(self._count_text, key), self._route is not None)
            if scale is None:
                raise self._cannot_count()
            return scale

        subject, model = f"{name} {task.version} {length}", self._backend.listed_model
        folder.note_calibration(name, self._store.shared_calibration(subject, model, Scale, measure))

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
            everything = dict.fromkeys(product(settings.lengths, self._plan.tasks), 1)
            probes = probes_forecast(
                self._plan, self._prompts, self._store, everything, BillingHabits(self._plan.tariff)
            )
            self._progress.note(probes.line("Probes, at the very most"))
        return route

    def _fitted(self, choice: TokenizerChoice, key: SampleKey) -> TokenizerChoice:
        weights = fit_weights(lambda text: self._count_text(key, text))
        unseen = TEMPLATE_MARGIN if self._route and self._plan.settings.is_chat else 0  # a route may count bare text
        return replace(choice, weights=weights, overhead=max(unseen, self._overhead()))

    def _count_text(self, key: SampleKey, text: str) -> int | None:
        self._first = self._first or key
        overhead = self._overhead()
        count = self._count(key, text)
        return count - overhead if count and count > overhead else None

    def _measure_overhead(self) -> int:
        assert self._first
        if not (count := self._count(self._first, "a")):
            raise self._cannot_count()
        return count - 1

    def _count(self, key: SampleKey, text: str) -> int | None:
        if route := self._route:
            return self._counted(lambda: route(text))
        most = min(len(text.encode()), calibration.most_probes(key.length + 1000)[0]) + 2 * TEMPLATE_MARGIN
        return self._counted(lambda: self._usage(key, self._plan.probe(text, len(text) // 4), most))

    def _count_sample(self, key: SampleKey, sample: Sample) -> int | None:
        request = self._plan.counting_request(sample)
        return self._counted(lambda: self._usage(key, request, 2 * request.prompt_tokens))

    def _usage(self, key: SampleKey, request: Request, most_input: int) -> int | None:
        with self._meter.asking(self._backend, key, request, most_input) as bill:
            return bill.completion.input_tokens

    def _counted(self, count: Callable[[], int | None]) -> int | None:
        try:
            return count()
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
