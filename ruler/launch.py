"""Starts the job that flags or a config file describe, and gives its report and its last lines."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ruler.analyse.assessment import Assessment, assess, compare_all
from ruler.analyse.comparison import Comparison, ComparisonOptions
from ruler.core.errors import GateFailed, GateUndecided, RulerError, UsageError, suggestion
from ruler.core.files import as_path, write_output
from ruler.core.lengths import Length, optional_length
from ruler.core.progress import Progress
from ruler.core.settings import PathLike, Settings
from ruler.record.comparison_file import place_for_page
from ruler.record.reading import ModelResult, read_model
from ruler.show.advice import advice_on_replies, starvation_error
from ruler.show.doctor import DoctorReport
from ruler.show.report import Report
from ruler.suites.scoring import AnswerKey, Scorer, as_scorer
from ruler.suites.suite import Bar

if TYPE_CHECKING:
    from ruler.ask.function import ModelFunction
    from ruler.core.config_file import Config
    from ruler.engine.measurement import Measurement
    from ruler.engine.outcome import Outcome
    from ruler.engine.policies.question import Searching

ScoreFunction = Scorer | Callable[[str, AnswerKey], float]
_AS_SENT = "The open batches are collected, and scored as they were sent. Nothing else was sent."


@dataclass(frozen=True)
class Ending:
    """What a run or a search leaves. The command line prints the report even if there is an error."""

    lines: Sequence[str]
    report: Report | DoctorReport | None = None  # None after a dry run, or when there is nothing to show
    error: RulerError | None = None
    on_reuse: Sequence[str] = ()  # that the answer is an old one. It alone stands after the answer

    def report_or_raise(self) -> Report:
        if self.error or not isinstance(self.report, Report):
            raise self.error or RulerError("The folder holds no scores.")
        return self.report


def as_bar(threshold: float | None, keep: float | None, baseline_length: Length | None) -> Bar:
    return Bar(threshold, keep, optional_length(baseline_length, "--baseline_length"))


def run_job(
    settings: Settings,
    model: ModelFunction | None,
    claimed: Length | None,
    bar: Bar,
    progress: Progress,
    searching: Searching | None = None,
    dry_run: bool = False,
    scorer: ScoreFunction | None = None,
) -> Ending:
    from ruler.engine import consent
    from ruler.engine.measurement import measurement_of
    from ruler.engine.outcome import Outcome
    from ruler.engine.target import Target
    from ruler.plan.choosing import choose_tasks, with_scorer
    from ruler.record.ledger import Ledger

    claim = optional_length(claimed, "--claimed")
    try:
        tasks = choose_tasks(settings, progress)
        tasks = tasks if scorer is None else with_scorer(tasks, as_scorer(scorer))
        job = measurement_of(Target(settings, model, progress, claim), tasks, bar, searching, progress, Ledger())
        if dry_run:
            return _dry_run(job, progress)
        refusal = consent.spend([job], job.start, progress)
    except UsageError as error:
        if dry_run or not (folders := _collected([settings], error, progress)):
            raise
        outcome = Outcome(None if settings.cancel_batches else error, last_line=_AS_SENT)
        return ending_of(outcome, read_model(folders[0]), claim, bar, settings.suite)
    if job.outcome is None:
        return Ending([], None, refusal)
    outcome = replace(job.outcome, error=refusal or job.outcome.error)
    return ending_of(outcome, job.result(), claim, job.goal.bar, job.goal.suite, searching.need if searching else None)


def doctor_job(
    settings: Settings,
    time: str | float | None,
    claimed: Length | None,
    skip: str | Sequence[str] | None,
    progress: Progress,
    dry_run: bool = False,
) -> Ending:
    from ruler.engine import consent
    from ruler.engine.measurement import Measurement
    from ruler.engine.policies.doctor import Visit, doctor_goal, doctor_settings
    from ruler.engine.target import Target
    from ruler.record.ledger import Ledger

    visit = Visit.of(time, skip)
    target = Target(doctor_settings(settings), None, progress, optional_length(claimed, "--claimed"))
    job = Measurement(target, doctor_goal(target, visit), progress, Ledger())
    if dry_run:
        return _dry_run(job, progress)
    try:
        refusal = consent.spend([job], job.start, progress)
    except KeyboardInterrupt:
        if visit.diagnosis:
            progress.note(f"{DoctorReport(visit.diagnosis).render()}This much is saved in {visit.diagnosis.folder}.")
        raise
    if job.outcome is None:
        return Ending([], None, refusal)
    report = DoctorReport(visit.diagnosis) if visit.diagnosis else None
    return Ending([job.outcome.last_line], report, refusal or job.outcome.error)


def _dry_run(job: Measurement, progress: Progress) -> Ending:
    from ruler.engine import consent

    rehearsal, plan = job.rehearse(progress), job.plan
    lines = [*rehearsal.policy.dry_run(), *rehearsal.job.meter.cap_lines()]
    if plan.model.price and not (plan.model.reasons or plan.settings.tokens_to_generate):
        lines.append("A model that turns out to reason costs more than that. Add --reasoning to see about how much.")
    if consent.lacks_a_cap(job):
        lines += consent.dry_run_lines(rehearsal.forecast.likely.money * (plan.settings.share or (0, 1))[1])
    try:
        rehearsal.check()
    except RulerError as error:
        return Ending(lines, None, error)
    return Ending(lines)


def _collected(jobs: Sequence[Settings], error: UsageError, progress: Progress) -> list[Path]:
    """The folders of these jobs, which cannot start, whose open batches are collected all the same."""
    from ruler.engine.stranded import collect_stranded

    return [folder for settings in jobs if (folder := collect_stranded(settings, error, progress))]


def as_searching(options: Mapping[str, Any]) -> Searching:
    from ruler.engine.policies.question import Searching

    lengths = {name: optional_length(options.get(name), f"--{name}") for name in ("resolution", "need")}
    return Searching.of({**options, **lengths}, is_alone=True)


def flags_job(
    config_file: PathLike | None,
    values: Mapping[str, Any],
    searches: bool,
    progress: Progress,
    dry_run: bool = False,
    result_dir: str | None = None,
) -> Ending:
    """`values` are the flags that were given, and `result_dir` is the default that the environment gives."""
    from ruler.core.config_file import load_config, without_file

    config = load_config(as_path(config_file), values, result_dir) if config_file else without_file(values, result_dir)
    entry, options = config.entries[0], config.options
    bar = as_bar(options.get("threshold"), options.get("keep"), options.get("baseline_length"))
    if config.is_lineup:
        return _lineup_job(config, bar, searches, progress, dry_run)
    if unused := options.keys() & {"baseline", "max_drop", "max_task_drop"}:
        raise UsageError(f"--{min(unused)} is for a config file that lists `models`, and for `ruler compare`. Drop it.")
    if "need" in options and not searches:
        raise UsageError("For one model, --need is a search. Use `ruler search --need`, or drop it.")
    searching = as_searching(options) if searches else None
    return run_job(entry.settings, None, options.get("claimed"), bar, progress, searching, dry_run)


def _lineup_job(config: Config, bar: Bar, searches: bool, progress: Progress, dry_run: bool) -> Ending:
    from ruler.engine import lineup
    from ruler.engine.comparing import Comparing

    try:
        comparing = Comparing(config, bar, searches, progress, dry_run)
    except UsageError as error:
        if dry_run or not _collected([entry.settings for entry in config.entries], error, progress):
            raise
        return Ending([_AS_SENT], None, error)
    _base_first([each.name for each in comparing.models], config.options.get("baseline"))
    if dry_run:
        return Ending(comparing.plan_lines(), None, lineup.failed_checks(comparing.models))
    problem, record = comparing.run(), comparing.record()
    results = record.results(comparing.result_dir)
    if searches and record.need and len(results) == 1:
        assessed = assess(results, None, bar, record.suite, need=record.need)
        report = Report(assessed, suite=record.suite)
    else:
        asked = ComparisonOptions(limits=record.limits, need=record.need, paired=record.paired)
        assessed, comparisons = compared(results, [None] * len(results), bar, record.suite, asked, record.baseline)
        report = Report(assessed, comparisons, record.suite)
    write_output(page := place_for_page(comparing.result_dir), report.render("html").encode())
    problem = problem or starvation_error(assessed)
    if problem and report.gate == "fail":  # that stands, whatever became of the other builds
        problem = GateFailed(*problem.args)
    elif problem and report.gate and problem.exit_code == 1 and not any(each.problem for each in comparing.models):
        problem = GateUndecided(*problem.args)
    on_the_baseline, on_reuse = comparing.reuse_lines()
    return Ending([f"The page is {page}", *on_the_baseline], report, problem, on_reuse)


def _base_first(names: Sequence[str], baseline: str | None) -> list[int]:
    if baseline is not None and baseline not in names:
        raise UsageError(f"--baseline takes a model's name, and none is {baseline!r}. {suggestion(baseline, names)}")
    return sorted(range(len(names)), key=lambda place: names[place] != baseline)


def compared(
    models: Sequence[ModelResult],
    claims: Sequence[int | None],
    bar: Bar,
    suite: str | None,
    asked: ComparisonOptions,
    baseline: str | None,
) -> tuple[list[Assessment], list[Comparison]]:
    order = _base_first([model.name for model in models], baseline)
    return compare_all([models[at] for at in order], [claims[at] for at in order], bar, suite, asked)


def ending_of(
    outcome: Outcome, model: ModelResult, claimed: int | None, bar: Bar, suite: str | None, need: int | None = None
) -> Ending:
    if not (any(length.scored for length in model.lengths) or model.searches):
        return Ending([outcome.last_line], None, outcome.error)
    (assessed,) = assess([model], claimed, bar, suite, need=need)
    lines = [f"Results are in {model.folder}", *filter(None, [advice_on_replies(assessed.cards)])]
    error = outcome.error or starvation_error([assessed])
    report = Report([assessed], suite=suite)
    if outcome.reused is None:
        return Ending([*lines, outcome.last_line], report, error)
    return Ending(lines, report, error, [outcome.last_line])
