"""Several models from one config file: checked first, run side by side, and paid for from one cap."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from ruler.analyse.search_plan import JUST_UNDER
from ruler.ask.http.pacing import Account
from ruler.core.addresses import host_of
from ruler.core.config_file import Config, Entry
from ruler.core.errors import KEPT, GateFailed, RulerError, UsageError
from ruler.core.progress import NamedProgress, Progress
from ruler.cost.caps import MONEY, TOKENS, Cap
from ruler.engine.baseline import ListedBaseline
from ruler.engine.books import check_caps
from ruler.engine.judge_target import JudgeTarget
from ruler.engine.measurement import Measurement, measurement_of
from ruler.engine.outcome import Outcome, reuse_text
from ruler.engine.policies.paired_goal import Pairing
from ruler.engine.policies.question import Searching
from ruler.engine.policies.search_goal import SearchGoal
from ruler.engine.target import Target
from ruler.plan.choosing import choose_tasks
from ruler.record.comparison_file import ComparedModel
from ruler.record.layout import folder_of
from ruler.record.ledger import Ledger
from ruler.suites.catalog import SUITES
from ruler.suites.suite import Bar


@dataclass(eq=False)
class ListedModel:
    entry: Entry
    job: Measurement | None = None
    problem: str | None = None  # what the checks found, or why its job broke off
    outcome: Outcome | None = None
    caps: list[Cap] = field(default_factory=list)  # beside its own, for its next start
    is_idle: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        self.is_idle.set()

    @property
    def name(self) -> str:
        return (self.job.plan.settings.run_name or self.job.plan.settings.model or "") if self.job else self.entry.name

    @property
    def folder(self) -> Path:
        return self.job.path if self.job else folder_of(replace(self.entry.settings, run_name=self.name))

    @property
    def may_come_back(self) -> bool:
        """Whether it broke off in a way that the same command can mend, so that it keeps its share."""
        return bool(self.problem) and not (self.outcome and isinstance(self.outcome.error, GateFailed))

    @property
    def is_free(self) -> bool:
        price = self.job.plan.model.price if self.job else None
        return (
            price.is_free if price else self.entry.settings.prices is not None and not any(self.entry.settings.prices)
        )

    @property
    def wants_more(self) -> bool:
        """Whether it was stopped by a cap that is not its own."""
        return bool(self.outcome and self.outcome.cap in self.caps)


def compared_models(models: Sequence[ListedModel], result_dir: Path) -> list[ComparedModel]:
    return [
        ComparedModel(
            each.name,
            each.folder.relative_to(result_dir).as_posix(),
            each.entry.options.get("claimed"),
            [task.name for task in each.job.goal.tasks] if each.job and isinstance(each.job.goal, SearchGoal) else [],
            each.problem,
            bool(each.job.plan.redone if each.job else each.entry.settings.redo),
        )
        for each in models
    ]


def check(
    config: Config, bar: Bar, searches: bool, pairing: Pairing | None, ledger: Ledger, progress: Progress, is_dry: bool
) -> list[ListedModel]:
    """A mistake that the user must mend stops everything. A server's problem is only that model's."""
    models = [ListedModel(entry) for entry in config.entries]
    names_by_mistake: dict[str, list[str]] = {}
    for_all = NamedProgress(progress, "")  # it says each thing once
    judge: JudgeTarget | None = None
    for each in sorted(models, key=lambda each: pairing is not None and each.entry is not config.baseline):
        settings, options = each.entry.settings, each.entry.options
        searching = Searching.of(options, is_alone=len(models) == 1) if searches else None
        own = Progress() if is_dry else progress.named(each.entry.name)
        try:
            tasks = choose_tasks(settings, for_all)
            each.problem = Target(settings, None, Progress()).problem()
            target = Target(settings, None, own, options.get("claimed"))
            if settings.judge and any(task.scorer._rules for task in tasks):
                judge = target.judge = judge or _judge_for_all(config)
            if not (pairing and searching):
                job = measurement_of(target, tasks, bar, searching, own, ledger)
            elif each.entry is config.baseline:
                job = Measurement(target, pairing.baseline_goal(target, tasks, searching, own), own, ledger)
            else:
                job = Measurement(target, pairing.build_goal(target, tasks, own), own, ledger)
            each.job = job
            if (
                (window := job.target.window())
                and window < JUST_UNDER * job.plan.settings.lengths[0]
                and not job.plan.takes_samples_whole
            ):
                each.problem = each.problem or f"Its window of {window:,} tokens holds none of the lengths."
            if settings.tokenizer_path:
                _ = job.prompts.tokenizer  # a wrong name must show before the others are paid for
            check_caps(job.plan, target.judge, config.caps.get(MONEY), config.caps.get(TOKENS))
            if is_dry and not each.problem:
                job.rehearse().check()
        except RulerError as error:
            each.job = None
            if isinstance(error, UsageError) and not each.problem:
                names_by_mistake.setdefault(str(error), []).append(each.entry.name)
            each.problem = each.problem or str(error)
    mistakes = [f"{', '.join(names)}: {mistake}" for mistake, names in names_by_mistake.items()]
    mistakes += _mismatches(models)
    names = [each.name.lower() for each in models]
    mistakes += [f"Two models are named {name}. Give each a run_name." for name in set(names) if names.count(name) > 1]
    if mistakes:
        raise UsageError("\n  ".join(["Nothing was sent. Mend these first:", *mistakes]))
    first = next(each for each in models if each.entry is config.baseline)
    is_named = any(config.options.get(key) is not None for key in ("baseline", "max_drop", "max_task_drop"))
    for each in models:
        is_variant = each.job and first.job and each.job.plan.settings.model == first.job.plan.settings.model
        if each.job and each is not first and (is_named or is_variant):
            each.job.target.baseline = ListedBaseline(first.folder, is_named, first.is_idle)
    return models


def _mismatches(models: Sequence[ListedModel]) -> Iterator[str]:
    """A folder keeps the setting that it was begun with, which may not be a new one's default."""
    for suite in SUITES.values():
        for setting in suite.must_match:
            values = {
                task.args[setting]: each.name
                for each in models
                for task in (each.job.plan.tasks.values() if each.job else ())
                if task.category in suite.categories
            }
            if len(values) > 1:
                listed = ", and ".join(f"{name} has {value}" for value, name in values.items())
                yield f"The models must have one {setting}: {listed}. Give `{setting}` at the top of the file."


def _judge_for_all(config: Config) -> JudgeTarget | None:
    """The one that the file names, or else its first model."""
    first = config.baseline.settings
    hosts = {host_of(entry.settings.url) if entry.settings.url else None for entry in config.entries}
    if len(hosts) > 1 and not first.judge_url:
        raise UsageError(
            "A comparison has one judge for all, and these models are on several hosts. Name it at the top of the "
            "file, as in judge: {url: ..., model: ...}, or write judge: false."
        )
    # Of several hosts' keys, a judge gets only that of its own host.
    at_its_host = (
        each.settings for each in config.entries if host_of(each.settings.url or "") == host_of(first.judge_url or "")
    )
    judge = Target(next(at_its_host, first) if first.judge_url else first, None, Progress()).find_judge()
    if judge:
        judge.is_named = True
    return judge


def side_by_side(models: Sequence[ListedModel], on_end: Callable[[ListedModel], None] | None = None) -> None:
    """Models at one endpoint share its rate limit, and take turns so that they do not slow each other down.

    With `on_end` they wait for each other, and so all run at once. It is told of each one that ends.
    """
    queues, accounts, crashes = defaultdict(list), dict[object, Account](), []
    for each in sorted(models, key=lambda each: bool(each.job and each.job.target.baseline)):  # the baseline first
        each.is_idle.clear()
        host = each if each.entry.settings.batch else urlsplit(each.entry.settings.url or "").netloc
        queues[each if on_end else host].append(each)
        if each.job and (endpoint := each.job.target.endpoint):
            endpoint.account = accounts.setdefault(host, endpoint.account)

    def work(queue: list[ListedModel], has_ended: threading.Event) -> None:
        try:
            for each in queue:
                if each.job and each.job.target.interrupted.is_set():
                    return
                _start(each)
                each.is_idle.set()
        except BaseException as error:  # raised again on the main thread
            crashes.append(error)
        finally:
            for each in queue:
                each.is_idle.set()
            if on_end:
                on_end(queue[0])
            has_ended.set()

    # Events, as a Ctrl-C inside Thread.join makes the thread pass for ended.
    ended = [threading.Event() for _ in queues]
    for queue, event in zip(queues.values(), ended, strict=True):
        threading.Thread(target=work, args=[queue, event], daemon=True).start()
    try:
        _wait_for(ended)
    except KeyboardInterrupt:
        for job in filter(None, (each.job for each in models)):
            job.target.interrupted.set()
        _wait_for(ended)  # for the replies in flight, or until another Ctrl-C
        raise
    if crashes:
        raise crashes[0]


def _wait_for(events: Sequence[threading.Event]) -> None:
    for event in events:
        while not event.wait(0.2):
            pass


def _start(model: ListedModel) -> None:
    assert model.job
    try:
        outcome = model.job.start(model.caps)
    except RulerError as error:
        outcome = Outcome(error)
    model.outcome = outcome
    model.problem = outcome.error.summary if outcome.error and outcome.is_broken else None


def failed_checks(models: Sequence[ListedModel]) -> RulerError | None:
    lines = [f"{each.name}: {each.problem}" for each in models if each.problem]
    return (
        RulerError("\n  ".join(["These failed their check. A run would go on without them.", *lines]))
        if lines
        else None
    )


def reuse_lines(models: Sequence[ListedModel], continues_a_redo: bool, without: Sequence[ListedModel]) -> list[str]:
    """Names the models whose scores are all old ones."""
    reused = {
        each.name: each.outcome.reused
        for each in models
        if each.outcome and each.outcome.reused is not None and each not in without
    }
    if not reused:
        return []
    to_whom = "" if len(reused) == len(models) else f" to {', '.join(reused)}"
    text = reuse_text([time for times in reused.values() for time in times])
    if continues_a_redo:
        return [
            f"Nothing was sent{to_whom}, as this goes on with an earlier redo: {text}. "
            "To begin another, first run the file once without --redo."
        ]
    return [f"Nothing was sent{to_whom}: {text}. To measure again, use another result_dir, or add --redo all."]


def error_of(models: Sequence[ListedModel], remarks: Sequence[str]) -> RulerError | None:
    """`remarks` are on where the money is, in case it ran out."""
    lines = [f"{each.name}: {each.problem}" for each in models if each.problem]
    caps = {each.name: each.outcome.cap for each in models if each.outcome and each.outcome.error}
    for setting, what in ((MONEY, "money"), (TOKENS, "tokens")):
        if capped := [name for name, cap in caps.items() if cap and cap.setting == setting]:
            lines.append(f"{', '.join(capped)}: the {what} ran out. Raise {setting} to go on.")
    lines += remarks if any(caps.values()) else []
    return RulerError("\n  ".join(["Not every model is finished.", *lines]) + f"\n{KEPT}") if lines else None
