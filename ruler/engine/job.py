"""The parts that one attempt at a job works with."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cache, cached_property

from ruler.ask.backend import Backend
from ruler.ask.loaded_model import check_installed
from ruler.core.progress import Progress
from ruler.cost.caps import Cap
from ruler.cost.estimate import Load
from ruler.cost.forecast import Forecast
from ruler.cost.habits import BillingHabits
from ruler.cost.meter import Meter
from ruler.cost.spending import Spending
from ruler.engine.books import JobBooks, check_caps
from ruler.engine.calibrator import Calibrator, ProbeSizes, probe_loads, probes_forecast
from ruler.engine.failures import Failures
from ruler.engine.samples import Demand, Samples
from ruler.engine.target import Target
from ruler.plan import calibration
from ruler.plan.plan import Plan
from ruler.plan.prompts import Prompts
from ruler.record.identity import Origin
from ruler.record.layout import lengths_in
from ruler.record.ledger import Ledger
from ruler.record.paid_elsewhere import check_nothing_is_bought_twice
from ruler.record.store import Store
from ruler.scoring.rescore import rescore
from ruler.scoring.revision import bring_up_to_date


class Job:
    """Making one checks the folder against the plan, and writes nothing. A `with` block holds its locks."""

    def __init__(
        self,
        plan: Plan,
        prompts: Prompts,
        target: Target,
        progress: Progress,
        origin: Origin | None,
        is_preview: bool = False,
        ledger: Ledger | None = None,
    ) -> None:
        self.plan, self.prompts, self.target, self.progress = plan, prompts, target, progress
        self.store = Store(plan, prompts, origin, progress, is_preview)
        self.samples = Samples(plan, prompts, self.store)
        self.books = JobBooks(self.store, ledger or Ledger())
        self.failures = Failures()
        self.say_once = cache(progress.note)
        self.outer_caps: Sequence[Cap] = ()  # beside those of its own settings
        self.used = Spending(plan.model.price)  # by this job, in all its attempts
        self.backend: Backend | None = None  # a job that finds every reply in the folder never connects
        if origin:
            check_caps(plan, plan.settings.most_dollars, plan.settings.most_tokens)

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *_: object) -> None:
        self.store.close()

    @cached_property
    def meter(self) -> Meter:
        return Meter([*self.books.own_caps(), *self.outer_caps], self.books, self.used)

    @cached_property
    def habits(self) -> BillingHabits:
        """With nothing to pay or to cap, the folder is not read for them."""
        is_metered = self.plan.model.price or self.meter.caps
        return self.books.account().habits if is_metered else BillingHabits(self.plan.tariff)

    def loads(self, demand: Demand, probes: ProbeSizes = calibration.most_probes) -> list[Load]:
        """With the probes that calibrating their lengths may take."""
        return [*self.samples.loads(demand), *probe_loads(self.plan, self.prompts, self.store, demand, probes)]

    def within_window(self, demand: Demand) -> Demand:
        """The rest will be refused, at no cost."""
        window = self.target.known_window or math.inf
        return {column: count for column, count in demand.items() if self.plan.window_needed(column[0]) <= window}

    def forecast(self, likely: Demand, most: Demand | None = None, with_probes: bool = True) -> Forecast:
        likely, most = self.within_window(likely), likely if most is None else most
        if not with_probes:
            return Forecast.of(self.habits, self.samples.loads(likely), self.samples.loads(most))
        return Forecast.of(self.habits, self.loads(likely, calibration.usual_probes), self.loads(most))

    def probes_line(self, demand: Demand) -> list[str]:
        probes = probes_forecast(self.plan, self.prompts, self.store, demand, self.habits)
        return (
            [probes.line("Probes, if the server's usage must stand in for a tokenizer")] if probes.most.requests else []
        )

    def check_folder(self) -> None:
        """Make the checks that may need the server, and apply the job's own markers and scorer to saved replies."""
        store, settings = self.store, self.plan.settings
        check_nothing_is_bought_twice(store.path, self.plan)
        if store.has_moved and store.listed_names.known:  # even with nothing to send, the scores must be this model's
            store.listed_names.check(self.target.served.listed_model)
        if (store.has_other_markers or store.has_other_scorer) and not store.is_preview:
            rescore(lengths_in(store.path), settings.reasoning_markers, self.progress, self.plan.tasks)

    def open(self, lengths: Iterable[int]) -> None:
        """Lock these lengths, and score their replies again if the rules have changed."""
        for length in lengths:
            if length not in self.store.lengths:
                folder = self.store.open(length)
                if not self.store.is_preview:
                    bring_up_to_date(folder, self.progress, planned=self.plan.tasks)

    def load_tokenizer(self) -> None:
        self.store.check_tokenizer()
        is_estimated = self.prompts.is_calibrated or self.plan.takes_samples_whole
        if not is_estimated and (approximate := self.prompts.approximate(self.plan.settings.margin)):
            self.say_once(f"Lengths are approximate: {approximate}.")

    def check_before_sending(self, first_length: int) -> None:
        """Load the tokenizer and the data, and check all that can be checked without a request."""
        if self.target.function is None and self.plan.settings.backend == "hf":
            check_installed()
        self.target.choose_tokenizer(self.prompts)
        if not self.prompts.is_calibrated:
            self.load_tokenizer()
            self.samples.check_fit(first_length)

    def open_backend(self) -> Backend:
        backend = self.target.open_backend(self.plan, self.prompts)
        self.store.listed_names.check(backend.listed_model)
        return backend

    def connect(self, first_length: int) -> Calibrator:
        self.check_before_sending(first_length)
        backend = self.open_backend()
        calibrator = Calibrator(self.store, self.prompts, self.target, backend, self.meter, self.progress)
        if self.prompts.is_calibrated:
            calibrator.fit_estimate(first_length)
            self.load_tokenizer()
            self.samples.check_fit(first_length)
        self.backend = backend
        return calibrator
