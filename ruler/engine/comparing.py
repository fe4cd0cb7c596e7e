"""The course of a config file with several models: its checks, its record, and its jobs under one cap."""

import time
from collections.abc import Sequence
from dataclasses import replace

from ruler.core.config_file import Config
from ruler.core.errors import RulerError, UsageError
from ruler.core.files import as_path
from ruler.core.progress import Progress
from ruler.cost.caps import Cap
from ruler.engine import consent, lineup
from ruler.engine.lineup_plan import plan_text
from ruler.engine.outcome import reuse_text
from ruler.engine.policies.paired import Orders
from ruler.engine.policies.paired_goal import Pairing
from ruler.engine.shares import SharedCaps
from ruler.record.comparison_file import ComparisonRecord, Limits, Redo, load_comparison
from ruler.record.ledger import Ledger
from ruler.suites.suite import Bar
from ruler.text import datafiles


class Comparing:
    """Making one checks every model, and sends no prompt."""

    def __init__(self, config: Config, bar: Bar, searches: bool, progress: Progress, is_dry: bool) -> None:
        settings, ledger = config.entries[0].settings, Ledger()
        if settings.shard:
            raise UsageError("A file with several models cannot be sharded. Drop shard.")
        self._config, self._bar, self._progress, self._is_dry = config, bar, progress, is_dry
        self.result_dir = as_path(settings.result_dir)
        earlier = load_comparison(self.result_dir)
        self._limits = Limits(config.options.get("max_drop"), config.options.get("max_task_drop"))
        if self._limits.given and len(config.entries) < 2:
            raise UsageError("A limit on the drop needs two models: the baseline, and a new build.")
        self._pairing = Pairing(self._limits, bar, len(config.entries) - 1) if searches and self._limits.given else None
        unused = {name for each in config.entries for name in each.options} & {"tolerance", "resolution", "bracket"}
        if self._pairing and unused:
            progress.warn(f"{min(unused)} has no effect on a gate, whose limits are strict.")
        self.models = lineup.check(config, bar, searches, self._pairing, ledger, progress, is_dry)
        listed = [each.folder for each in lineup.compared_models(self.models, self.result_dir)]
        self._paid_for = dict(earlier.paid_for) if earlier else {}
        former = [folder for folder in self._paid_for.get(config.file_name, []) if folder not in listed]
        self._paid_for[config.file_name] = [*former, *listed]
        self._caps = SharedCaps(config.caps, self.models, [self.result_dir / each for each in former], ledger, searches)
        self._redo = self._take_up_redo(earlier.redo if earlier else None)
        self._continues_a_redo = bool(earlier and earlier.redo and self._redo is earlier.redo)
        if is_dry:
            self._caps.check()

    def plan_lines(self) -> list[str]:
        needs = self._pairing.needs() if self._pairing else []
        return [*needs, plan_text(self.models, self._config.caps, self._is_dry), *self._caps.former_lines()]

    def run(self) -> RulerError | None:
        for line in self.plan_lines():
            self._progress.note(line)
        for each in self.models:
            if each.problem:
                self._progress.warn(f"{each.name}: {each.problem}")
        uncapped = [
            each.job for each in self.models if each.job and consent.lacks_a_cap(each.job) and not self._config.caps
        ]

        def start(caps: Sequence[Cap]) -> None:
            self.record().save(self.result_dir)  # for a comparison while the jobs run, or after a Ctrl-C
            datafiles.fetch_if_missing(self._progress)
            if self._config.caps and not self._pairing:
                self._caps.run()
                return
            # The builds of a gate are no use without each other, so they take no shares, and start again together.
            due = [each for each in self.models if each.job and (self._pairing or not each.outcome or each.wants_more)]
            for each in due:
                each.caps = list(caps if each.job in uncapped else self._caps.caps)
            if self._pairing:
                self._run_paired(self._pairing.orders, due)
            else:
                lineup.side_by_side(due)

        refusal = consent.spend(
            [each.job for each in self.models if each.job and not self._config.caps], start, self._progress
        )
        if refusal and not any(each.outcome for each in self.models):
            raise refusal
        error = refusal or lineup.error_of(self.models, self._caps.remarks())
        if not any(
            each.folder.exists() and (each.problem or not each.outcome or each.outcome.error) for each in self.models
        ):
            self._redo = None
        self.record().save(self.result_dir)
        return error

    def _run_paired(self, orders: Orders, models: Sequence[lineup.ListedModel]) -> None:
        baseline = self._config.baseline
        if len(models) < 2 or not any(each.entry is baseline for each in models):
            return
        for _ in range(2):  # a baseline that is found to reason starts afresh, and the builds must then catch up
            orders.open(len(models) - 1)
            lineup.side_by_side(models, lambda each: orders.leave(each.entry is baseline))
            if orders.starts < 2 or any(each.problem for each in models):
                return

    def reuse_lines(self) -> tuple[list[str], list[str]]:
        """On a gate's baseline, whose scores are meant to be old; and on any others, which qualify the answer."""
        baseline = [each for each in self.models if self._pairing and each.entry is self._config.baseline]
        times = [at for each in baseline if each.outcome for at in each.outcome.reused or ()]
        others = lineup.reuse_lines(self.models, self._continues_a_redo, without=baseline)
        return [f"Nothing was sent to the baseline: {reuse_text(times)}."] if times else [], others

    def record(self) -> ComparisonRecord:
        options, suites = self._config.options, {each.job.goal.suite for each in self.models if each.job}
        return ComparisonRecord(
            models=lineup.compared_models(self.models, self.result_dir),
            suite=suites.pop() if len(suites) == 1 else None,
            bar=self._bar,
            need=options.get("need"),
            baseline=options.get("baseline"),
            limits=self._limits,
            paired=self._pairing.search if self._pairing else None,
            paid_for=self._paid_for,
            redo=self._redo,
        )

    def _take_up_redo(self, unfinished: Redo | None) -> Redo | None:
        """A model that has finished its part of an interrupted redo shows no sign of that, and must not begin again."""
        wanted = sorted({str(each.settings.redo) for each in self._config.entries if each.settings.redo})
        if not wanted:
            return None
        if not (unfinished and unfinished.what == " ".join(wanted)):
            return Redo(" ".join(wanted), time.time())
        for job in filter(None, (each.job for each in self.models)):
            job.plan = replace(job.plan, redo_begun=unfinished.begun)
        return unfinished
