"""Finds the effective length with as few tokens as it can, using a full run's own samples and folder."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ruler.analysis.search_plan import SearchPlan, doubling_lengths
from ruler.errors import RulerError, UsageError
from ruler.files import write_whole
from ruler.pipeline.anchor import LONGEST_ANCHOR, check_anchor
from ruler.pipeline.budget import Ledger, OverBudget
from ruler.pipeline.sampling import Refused, Sampler
from ruler.pipeline.session import Outcome, Session
from ruler.pipeline.spending import Estimate
from ruler.pipeline.workspace import Workspace
from ruler.records import BAR, OFFICIAL_TASKS, SINGLE_NEEDLE_TASKS, Progress
from ruler.results.folder import writing_to
from ruler.results.layout import SEARCH_FILE, lengths_in
from ruler.results.log import read_log
from ruler.results.manifest import FORMAT, read_versioned
from ruler.results.reading import score_tasks
from ruler.settings import Settings, parse_length

_ANCHOR_SAMPLES = 20
_QUICK_SAMPLES = 130  # about what a length far from the bar takes


@dataclass(frozen=True)
class Goal:
    claimed: int | str | None = None
    threshold: float = BAR
    confidence: float = 0.95
    resolution: int | str | None = None
    budget: int | float | str | None = None

    def __post_init__(self) -> None:
        if not 0 < self.threshold < 100:
            raise UsageError(f"--threshold must lie between 0 and 100, not {self.threshold}.")
        if not 0.5 <= self.confidence <= 0.999999:
            raise UsageError(f"--confidence must be from 0.5 to 0.999999, such as 0.95, not {self.confidence}.")

    @property
    def claimed_length(self) -> int | None:
        return None if self.claimed is None else parse_length(self.claimed, "--claimed")


def _with_candidates(settings: Settings, goal: Goal) -> Settings:
    if settings.shard:
        raise UsageError("A search cannot be sharded, as each round depends on the one before. Drop --shard.")
    if settings.max_seq_length != Settings.max_seq_length:
        return settings
    if goal.claimed_length is None:
        raise UsageError("A search needs --claimed, such as 128k, or a list of lengths in --max_seq_length.")
    return replace(settings, max_seq_length=doubling_lengths(goal.claimed_length))


def dry_run(settings: Settings, goal: Goal, progress: Progress) -> list[str]:
    settings = _with_candidates(settings, goal)
    return _Search(Workspace(settings, progress), goal).cost_lines()


def search(settings: Settings, goal: Goal, progress: Progress) -> Outcome:
    with Workspace(_with_candidates(settings, goal), progress) as workspace:
        return _Search(workspace, goal).outcome()


class _Search:
    def __init__(self, workspace: Workspace, goal: Goal) -> None:
        self._workspace, self._goal, self._settings = workspace, goal, workspace.settings
        if others := [name for name in workspace.tasks if name not in OFFICIAL_TASKS]:
            raise UsageError(
                f"A search is on the official average, which leaves out {', '.join(others)}. Change --tasks."
            )
        self._most = {name: workspace.samples_of(task) for name, task in workspace.tasks.items()}
        resolution = None if goal.resolution is None else parse_length(goal.resolution, "--resolution")
        self._plan = SearchPlan(self._settings.lengths, self._most, goal.threshold, goal.confidence, resolution)
        self._ledger = Ledger(goal.budget, self._settings.prices)
        self._session = Session(workspace)
        self._sampler = Sampler(self._session, self._ledger)
        self._anchor: dict[int, dict[str, int]] = {}
        self._stop: str | None = None
        self._earlier_tokens = 0

    def cost_lines(self) -> list[str]:
        lengths, prices, tasks = self._settings.lengths, self._settings.prices, self._workspace.tasks
        quick = {name: min(most, _QUICK_SAMPLES // len(tasks)) for name, most in self._most.items()}
        least, most = (
            sum((self._workspace.estimate(length, counts) for length in lengths), Estimate())
            for counts in (quick, self._most)
        )
        lines = [
            f"Candidates: {', '.join(map(str, lengths))}",
            least.line("If every length passes easily, about", prices),
        ]
        return [
            *lines,
            most.line("The full matrix", prices),
            *([f"Budget: {self._ledger}"] if self._goal.budget else []),
        ]

    def outcome(self) -> Outcome:
        workspace, session = self._workspace, self._session
        for length in self._settings.lengths:
            self._open(length)
        self._charge_earlier_spending()
        for line in self.cost_lines():
            workspace.progress.note(line)
        saved_tokens = 2 * _QUICK_SAMPLES * sum(self._settings.lengths) if self._settings.save_prompts else 0
        workspace.check_storage(saved_tokens, sum(self._most.values()))

        outcome = Outcome(workspace.folder)
        try:
            with session:
                try:
                    self._climb()
                finally:
                    self._enter_counts()
                self._write_files()
        except RulerError as error:
            if not session.backend and not self._anchor:
                raise
            outcome.error, self._stop = error, "The search is unfinished: the same command goes on with it."
        except KeyboardInterrupt:
            self._stop = "The search was interrupted: the same command goes on with it."
            self._save()
            raise
        self._save()
        if self._stop and not (outcome.error or self._plan.passes or self._plan.fails):
            outcome.error = RulerError(f"The budget of {self._ledger} ran out before any verdict. Raise --budget.")
        used = session.asker.usage.line(self._settings.prices) if session.backend else None
        outcome.last_lines = [used or "Nothing was sent: the verdict rests on saved replies."]
        return outcome

    def _open(self, length: int) -> None:
        manifest = self._workspace.open(length).manifest
        if any(manifest.tasks[name].made_elsewhere for name in self._most):
            raise UsageError(
                f"Another harness made the samples at {length}, and they are no fair draw. Add --run_name NAME."
            )

    def _charge_earlier_spending(self) -> None:
        """The budget is for the whole search, however often it is resumed."""
        for paths in lengths_in(self._workspace.folder):
            for replies in read_log(paths.log).replies.values():
                for reply in replies.values():
                    if reply.for_search:
                        limit = self._settings.tokens_to_generate or (reply.length or 0) - (reply.prompt_tokens or 0)
                        self._ledger.charge(reply, limit)
                        self._earlier_tokens += reply.input_tokens or reply.prompt_tokens or 0
        if earlier := read_versioned(self._workspace.folder / SEARCH_FILE):
            self._ledger.charge_lost(*earlier["lost_tokens"])

    def _climb(self) -> None:
        plan = self._plan
        try:
            self._check_anchor()
            while (length := plan.next_length()) is not None:
                self._open(length)
                test = plan.tests[length]
                try:
                    replies = self._sampler.replies(length, test.next_round())
                except Refused as refusal:
                    plan.refuse(length, refusal.longest_fitting)
                    continue
                test.record({task: [reply.score for reply in each] for task, each in replies.items()})
                if test.verdict:
                    self._sampler.drop_unsent()
                    verdict = {"pass": "passes", "fail": "fails", "too_close": "is too close to call"}[test.verdict]
                    self._workspace.progress.note(
                        f"{length} {verdict}: avg {test.estimate:.1f} after {test.samples} samples"
                    )
        except OverBudget:
            self._stop = f"The search stopped at its budget of {self._ledger}. A larger --budget goes on from here."
        self._sampler.drop_unsent()
        if self._session.backend:
            self._session.dispatcher.run()

    def _check_anchor(self) -> None:
        task = next((name for name in SINGLE_NEEDLE_TASKS if name in self._most), None)
        if task and self._settings.anchor_gate:
            length, count = min(LONGEST_ANCHOR, self._settings.lengths[0]), min(_ANCHOR_SAMPLES, self._most[task])
            self._open(length)
            try:
                replies = self._sampler.replies(length, {task: range(count)}, look_ahead=False)[task]
            except Refused:
                return  # the first candidate is then refused too, with the reason
            self._anchor = {length: {task: count}}
            check_anchor(self._workspace, length, replies)

    def _counts(self) -> Iterator[tuple[int, str, int]]:
        taken = self._anchor | {length: test.counts for length, test in self._plan.tests.items() if test.samples}
        return ((length, task, count) for length, counts in taken.items() for task, count in counts.items())

    def _enter_counts(self) -> None:
        """Only the samples that the rounds took are scored; those sent ahead wait for a later run."""
        for length, task, count in self._counts():
            folder = self._workspace.lengths[length]
            with folder.guard:
                entry = folder.manifest.tasks[task]
                if count > entry.finished:
                    entry.requested, entry.stopped_early = count, count < self._most[task]

    def _write_files(self) -> None:
        for length, task, _ in self._counts():
            folder = self._workspace.lengths[length]
            if self._session.files.are_due(folder, task):
                if self._settings.save_prompts:
                    self._workspace.load_tokenizer()
                self._session.files.write(folder, task)

    def _save(self) -> None:
        plan, goal, lengths = self._plan, self._goal, {}
        if not (self._anchor or plan.refused or any(test.samples for test in plan.tests.values())):
            return
        for length in sorted({*plan.tests, *self._anchor}):
            folder, test = self._workspace.lengths[length], plan.tests.get(length)
            tasks = score_tasks(folder.manifest, folder.replies)
            lengths[str(length)] = {
                "verdict": "refused" if length in plan.refused else (test and test.verdict) or "open",
                "estimate": test and test.estimate,
                "taken": test.counts if test and test.samples else self._anchor.get(length, {}),
                "scored": {
                    name: task.samples
                    for name, task in tasks.items()
                    if task.score is not None and name in OFFICIAL_TASKS
                },
            }
        notes = [f"{length} does not pass, as the server refuses it as too long." for length in sorted(plan.refused)]
        notes += [
            f"Against that assumption, {longer} scores clearly higher than {shorter}."
            for shorter, longer in plan.contrary_evidence()
        ]
        content = {
            "format": FORMAT,
            "claimed": goal.claimed_length,
            "threshold": goal.threshold,
            "confidence": goal.confidence,
            "passes": plan.passes,
            "fails": plan.fails,
            "finished": self._stop is None,
            "lengths": lengths,
            "input_tokens": self._earlier_tokens
            + (self._session.asker.usage.input_tokens if self._session.backend else 0),
            "lost_tokens": self._ledger.lost_tokens,
            "full_tokens": sum(
                self._workspace.estimate(length, self._most).input_tokens for length in self._settings.lengths
            ),
            "notes": [*notes, *filter(None, [self._stop])],
        }
        with writing_to(self._workspace.folder):
            write_whole(self._workspace.folder / SEARCH_FILE, json.dumps(content, indent=2) + "\n")
