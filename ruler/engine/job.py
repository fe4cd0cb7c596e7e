"""The parts that one attempt at a job works with."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property

from ruler.ask.backend import Backend
from ruler.ask.loaded_model import check_installed
from ruler.core.progress import Progress
from ruler.core.records import RULES
from ruler.cost.caps import Cap
from ruler.cost.estimate import Load
from ruler.cost.forecast import Forecast
from ruler.cost.habits import BillingHabits
from ruler.cost.meter import Meter
from ruler.cost.spending import Spending
from ruler.engine.books import JobBooks, check_caps
from ruler.engine.calibrator import Calibrator, probe_loads, probes_forecast
from ruler.engine.failures import Failures
from ruler.engine.judge import Judge, judge_load
from ruler.engine.samples import Demand, Samples
from ruler.engine.target import Target
from ruler.engine.upgrade import carry_over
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
        self.is_export = False  # which sends nothing, not even to the judge
        self._opened: set[int] = set()
        if origin:
            check_caps(plan, target.judge, plan.settings.most_dollars, plan.settings.most_tokens)

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *_: object) -> None:
        if "judge" in vars(self):
            self.judge.close()
        self.store.close()

    @property
    def has_sent(self) -> bool:
        """Whether it may have."""
        return bool(self.backend or self.used.billed)

    @property
    def has_judge(self) -> bool:
        return any(task.judge for task in self.plan.tasks.values())

    @property
    def asks_the_judge(self) -> bool:
        return self.has_judge and not (self.store.is_preview or self.is_export)

    @cached_property
    def judge(self) -> Judge:
        assert self.target.judge
        return Judge(self.target.judge, self.store, self.prompts, self.meter, self.progress)

    def test_judge(self, length: int) -> None:
        if self.asks_the_judge:
            self.store.open(length)
            self.judge.test(length)

    @cached_property
    def meter(self) -> Meter:
        return Meter([*self.books.own_caps(), *self.outer_caps], self.books, self.used)

    @cached_property
    def habits(self) -> BillingHabits:
        """With nothing to pay or to cap, the folder is not read for them."""
        is_metered = self.plan.model.price or self.meter.caps
        return self.books.account().habits if is_metered else BillingHabits(self.plan.tariff)

    def loads(self, demand: Demand, is_likely: bool = False) -> list[Load]:
        """With the probes that calibrating their lengths may take, and with their grades."""
        sizes = calibration.usual_probes if is_likely else calibration.most_probes
        probes = probe_loads(self.plan, self.prompts, self.store, demand, sizes)
        return [*self.samples.loads(demand), *probes, *self._judge_loads(demand, is_likely)]

    def _judge_loads(self, demand: Demand, is_likely: bool) -> list[Load]:
        count = sum(max(0, count) for (_, name), count in demand.items() if self.plan.tasks[name].judge)
        return [judge_load(self.target.judge, count, is_likely)] if count and self.target.judge else []

    def within_window(self, demand: Demand) -> Demand:
        """The rest will be refused, at no cost."""
        window = self.target.known_window or math.inf
        return {column: count for column, count in demand.items() if self.plan.window_needed(column[0]) <= window}

    def forecast(self, likely: Demand, most: Demand | None = None, with_probes: bool = True) -> Forecast:
        likely, most = self.within_window(likely), likely if most is None else most
        if not with_probes:
            return Forecast.of(self.habits, self.samples.loads(likely), self.samples.loads(most))
        return Forecast.of(self.habits, self.loads(likely, is_likely=True), self.loads(most))

    def extra_lines(self, demand: Demand) -> list[str]:
        probes = probes_forecast(self.plan, self.prompts, self.store, demand, self.habits)
        label = "Probes, if the server's usage must stand in for a tokenizer"
        return [*([probes.line(label)] if probes.most.requests else []), *self._judge_line(demand)]

    def _judge_line(self, demand: Demand) -> list[str]:
        if not (self.has_judge and (judge := self.target.judge)):
            return []
        saved = [each for each in self.store.replies() if each.task in self.plan.tasks and each.grader != RULES]
        again = Counter((0, each.task) for each in saved if each.unscored or each.grader != judge.name)
        likely, most = (self._judge_loads(again + Counter(demand), is_likely) for is_likely in (True, False))
        forecast = replace(Forecast.of(self.habits, likely, most), is_priced=judge.price is not None)
        return [forecast.line(f"Grades by {judge.name}, if the rules are sure of none")] if most else []

    def check_folder(self) -> None:
        """Make the checks that may need the server, and apply the job's own markers and scorer to saved replies."""
        store, settings = self.store, self.plan.settings
        check_nothing_is_bought_twice(store.path, self.plan)
        if store.has_moved and store.listed_names.known:  # even with nothing to send, the scores must be this model's
            store.listed_names.check(self.target.served.listed_model)
        if store.is_preview:
            return
        if store.has_other_scorer or store.outdated_lengths:  # before any score gives way to the judge
            self.test_judge(min(length for name in self.plan.tasks for length in store.entries(name)))
        if store.has_other_markers or store.has_other_scorer:
            rescore(lengths_in(store.path), settings.reasoning_markers, self.progress, self.plan.tasks, store.lengths)
        self.open(store.outdated_lengths)

    def open(self, lengths: Iterable[int]) -> None:
        """Lock these lengths, and score their replies again if the rules have changed."""
        for length in lengths:
            if length not in self._opened:
                self._opened.add(length)
                folder = self.store.open(length)
                if length in self.store.outdated_lengths:
                    self.load_tokenizer()
                    carry_over(folder, self.plan, self.prompts, self.progress)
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
