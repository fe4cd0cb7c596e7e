"""A finished job's scores, in the shape that NVIDIA's harness gives results.yml."""

import json
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ruler.analyse.doubts import doubt_of
from ruler.analyse.scorecard import scorecard
from ruler.core.errors import RulerError
from ruler.core.progress import Progress
from ruler.core.settings import Settings
from ruler.nemo.config import RunConfig
from ruler.plan.choosing import choose_tasks, for_a_run, suites_of
from ruler.record.layout import DIAGNOSIS, DOCTOR, LengthPaths, folder_of
from ruler.record.reading import LengthResult, ModelResult, TaskResult, read_length, read_model
from ruler.suites.catalog import chosen_suite
from ruler.suites.suite import Suite

Entry = dict[str, Any]  # a task or a group


def parse_output(output_dir: str) -> Any:
    """Only what this job asked for is reported, whatever else the folder holds."""
    from nemo_evaluator.api.api_dataclasses import EvaluationResult

    config = RunConfig(Path(output_dir))
    if config.command == "doctor":
        checks = {"RULER-doctor": _checks(config.output_dir)}
        return EvaluationResult(tasks=checks, groups=checks)
    settings = config.settings()
    chosen = choose_tasks(settings, Progress())
    if config.command == "search":
        suite = chosen_suite(suites_of(chosen), settings.suite)
        verdict = {f"{suite.name.upper()}-search": _verdict(read_model(folder_of(settings)), suite)}
        return EvaluationResult(tasks=verdict, groups=verdict)
    settings = for_a_run(settings, chosen, Progress())
    tasks, groups = _scores(settings, [task.name for task in chosen if not task.control_tokens])
    return EvaluationResult(tasks=tasks | groups if config.average_as_task else tasks, groups=groups)


def _scores(settings: Settings, names: list[str]) -> tuple[dict[str, Entry], dict[str, Entry]]:
    suite = chosen_suite([], settings.suite)
    group = (
        suite.name.upper()
        if set(names) >= set(suite.tasks) and len(names) == len(suite.tasks or names)
        else "AGGREGATED"
    )
    tasks, groups = {}, {}
    for length in settings.lengths:
        result = read_length(LengthPaths.of(folder_of(settings), length))
        if result.manifest.given_up_as == "not_testable":
            continue
        finished = [_finished(result, name) for name in names]
        if doubt := doubt_of(replace(result, tasks={task.name: task for task in finished}), suite):
            raise RulerError(f"There are no scores at {length}, as {doubt}")
        for task in finished:
            name = f"{task.name}-{length}" if len(settings.lengths) > 1 else task.name
            tasks[name] = _entry("accuracy", accuracy=_accuracy([task]), num_nulls=_score(task.nulls or 0))
        groups[f"{group}-{length}"] = _entry("accuracy", accuracy=_accuracy(finished))
    return tasks, groups


def _finished(result: LengthResult, name: str) -> TaskResult:
    task = result.scored.get(name)
    if task is None or (task.asked or task.entry.requested) < task.entry.requested:
        raise RulerError(f"{name} at {result.length} is incomplete. Run the evaluation again: it goes on from here.")
    return task


def _accuracy(tasks: Sequence[TaskResult]) -> Entry:
    """As in NVIDIA's harness, a group's count is that of one task, and its error is that of all samples pooled."""
    samples = [score for task in tasks for score in task.scores]
    stderr = statistics.stdev(samples) / math.sqrt(len(samples)) if len(samples) > 1 else 0.0
    return _score(
        statistics.fmean(task.score or 0 for task in tasks) / 100,
        count=min(task.samples or 0 for task in tasks),
        stderr=stderr if samples else None,
    )


def _verdict(model: ModelResult, suite: Suite) -> Entry:
    search = model.searches.get(suite.name)
    card = search and scorecard(model.without_others(suite, search.tasks), suite, None, search.bar)
    if not (search and card) or card.effective_length is None:
        raise RulerError(f"The search in {model.folder} has no verdict. Run the evaluation again, or raise its budget.")
    figures: Mapping[str, float | None] = {
        "effective_length": card.effective_length,
        "longest_pass": search.passes or None,
        "shortest_fail": search.fails,
        "finished": int(search.finished),  # 0 after a stop at the budget
        "input_tokens": search.input_tokens,
        "baseline_length": card.baseline.length if card.baseline else None,
        "baseline_accuracy": (card.baseline.average or 0) / 100 if card.baseline else None,
    }
    return _entry("effective_length", **{name: _score(value) for name, value in figures.items() if value is not None})


def _checks(result_dir: Path) -> Entry:
    """Those of the latest visit. The evaluator gets here only if the doctor has found the deployment sound."""
    checks = json.loads(max(result_dir.glob(f"{DOCTOR}/*/{DIAGNOSIS}")).read_bytes())["checks"]
    return _entry("sound", **{each["check"]: _score(int(each["verdict"] == "sound")) for each in checks})


def _entry(metric: str, /, **scores: Entry) -> Entry:
    return {"metrics": {metric: {"scores": scores}}}


def _score(value: float, **stats: float | None) -> Entry:
    return {"value": value, "stats": stats}
