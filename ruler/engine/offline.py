"""`export` and `import`: a run whose requests and results travel in files, in OpenAI's batch format."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ruler.ask.backend import Fault, Refused, Ungenerated
from ruler.ask.http.batch_rows import Hopeless, OtherPrompt
from ruler.ask.http.endpoint import Endpoint, mode_for
from ruler.ask.http.providers import provider_for
from ruler.ask.http.wire import part, text_in
from ruler.core.checks import damaged
from ruler.core.errors import RulerError, UsageError
from ruler.core.files import as_path
from ruler.core.progress import Progress
from ruler.core.records import SampleKey
from ruler.core.secrets import without_secrets
from ruler.core.settings import DECLARED, ModelSpec, Settings
from ruler.cost.spending import requests_text
from ruler.engine.job import Job
from ruler.engine.judge import UnfitJudge
from ruler.engine.loop import carry_out
from ruler.engine.models.files import NO_ADDRESS, ExportFile, ImportFiles, result_rows
from ruler.engine.outcome import Outcome
from ruler.engine.policies.everything import Everything
from ruler.engine.refusals import refusal_at
from ruler.engine.samples import demand_of
from ruler.engine.target import Target
from ruler.plan.choosing import choose_tasks, for_a_run
from ruler.plan.tokenizer_choice import is_openai_model
from ruler.record.layout import DEEPEST_SEARCH, export_file, folder_of
from ruler.record.served import OtherModel

# What belongs to the place that a command runs in, or to one command only.
_NOT_KEPT = {"header", "status_url", "api_key_env", "judge_url", "result_dir", "redo"}


class _Offline(Everything):
    """All in one step, as no reply comes in between, and it is no fault that some stay missing."""

    is_live = False

    def incomplete(self) -> RulerError | None:
        return None


def _job(settings: Settings, progress: Progress) -> Job:
    tasks, target = choose_tasks(settings, progress), Target(settings, None, progress, needs_url=False)
    return Job(*target.plan(for_a_run(settings, tasks, progress), tasks), target, progress, target.origin)


def export(settings: Settings, output: Path, progress: Progress) -> str:
    """Returns what to tell the user."""
    if settings.mode == "messages" or mode_for(settings.url or NO_ADDRESS) == "messages" or settings.backend != "http":
        raise UsageError("An export is in OpenAI's batch format, so it needs --mode chat, completion or responses.")
    is_for_vllm = not (settings.url or settings.provider or is_openai_model(settings.model or ""))
    provider = "vllm" if is_for_vllm else provider_for(settings.url or "", settings.provider).name
    mode = settings.mode if settings.was_given("mode") else mode_for(settings.url or NO_ADDRESS) or settings.mode
    if settings.most_dollars is not None or settings.budget is not None:
        progress.warn("An export sends nothing, so it cannot keep to a cap.")
    # The import has no endpoint under test, so the judge is there only if it is named.
    judge_url = settings.judge_url or (settings.url if settings.judge_model else None)
    no_live: dict[str, Any] = {"url": None, "judge_url": judge_url, "max_cost": None, "budget": None, "batch": False}
    job = _job(replace(settings, provider=provider, mode=mode, **no_live), progress)
    job.is_export = True
    kept = json.dumps(_kept(job.plan.settings), indent=2, default=os.fspath)
    written: list[SampleKey] = []
    if error := carry_out(job, _Offline(job), partial(ExportFile, output, kept, written)).error:
        raise error
    for length in job.plan.settings.lengths:
        if refusal := refusal_at(job, length):
            progress.warn(f"Length {length} is left out: {refusal.text}")
    if not written:
        return f"Nothing is missing, so {output} is not written."
    cost = job.forecast(demand_of(written), with_probes=False).most
    return (
        f"Wrote {requests_text(len(written))} to {output}, with {cost.input_tokens:,} input tokens. "
        "Give the results to `ruler import`."
    )


def _kept(settings: Settings) -> dict[str, Any]:
    values = {name: getattr(settings, name) for name in settings.given or () if name not in _NOT_KEPT}
    for name, value in values.items():
        is_file = DECLARED[name].is_path or DECLARED[name].by_content or name == "tokenizer_path"
        values[name] = as_path(value).resolve() if is_file and value and as_path(value).exists() else value
    if settings.judge_url:
        values["judge_url"] = Endpoint(
            ModelSpec(url=settings.judge_url, mode=mode_for(settings.judge_url) or "chat")
        ).shown
    return values | {"extra_body": without_secrets(settings.extra_body), "max_seq_length": settings.lengths}


def import_results(files: Sequence[Path], given: Mapping[str, Any], progress: Progress) -> tuple[Outcome, Path]:
    """`given` has the result folder, and any flags in place of the export's. It also returns the model's folder."""
    result_dir = as_path(given.get("result_dir", Settings.result_dir))
    names, models = Counter[str](), set()
    for row_id, row in result_rows(files):
        names[row_id.origin] += 1
        models.add(text_in(part(part(row, "response"), "body"), "model"))
    if not names:
        raise UsageError("There are no results in that.")
    if len(names) > 1:
        raise UsageError("These results are from several exports. Import each by itself.")
    settings = _exported_settings(result_dir, next(iter(names)), given)
    job = _job(settings, progress)
    # Before any is recorded, and also where the folder has these samples already.
    known = {reply.served_by for reply in job.store.replies()}
    served = sorted(filter(None, models | known))
    if len(served) > 1 and not (settings.same_endpoint or known.issuperset(served)):
        raise OtherModel(
            f"With these results, {job.store.path} would hold replies from {' and '.join(map(repr, served))}. None is "
            "recorded. Export again under a new --run_name, or add --same_endpoint if these are one model."
        )
    policy = _Offline(job)
    outcome = carry_out(job, policy, partial(ImportFiles, files))
    if isinstance(outcome.error, UnfitJudge):
        raise UsageError(f"{outcome.error} Nothing is recorded. Import again with a better one in --judge_url.")
    recorded = sum(not job.samples.is_due(key) for key in policy.missing)
    outcome.last_line = f"{recorded:,} of the {names.total():,} results are newly recorded."
    outcome.error = outcome.error or _still_missing(policy.lacking(), job.failures.requests)
    return outcome, job.store.path


def _still_missing(keys: Sequence[SampleKey], faults: Mapping[SampleKey, Fault]) -> RulerError | None:
    if not keys:
        return None
    lines = [f"{len(keys):,} requests still have no answer. Import their results, or export them again."]
    if refused := sum(isinstance(fault, OtherPrompt) for fault in faults.values()):
        lines.append(f"{refused:,} results were refused, as they are for other prompts.")
    lines += [f"{key.task} {key.item} at {key.length}: {faults[key]}." for key in keys if key in faults][:3]
    if any(isinstance(fault, Ungenerated) for fault in faults.values()):
        lines.append("If a few keep coming back blank, --allow_failures PERCENT scores their tasks on the others.")
    if any(isinstance(fault, Refused | Hopeless) for fault in faults.values()):
        lines.append("""To leave out a parameter, export with --extra_body '{"NAME": null}'.""")
    return RulerError(*lines)


def _exported_settings(result_dir: Path, name: str, given: Mapping[str, Any]) -> Settings:
    for depth in range(1, DEEPEST_SEARCH):
        for path in result_dir.glob("*/" * depth + export_file(name)):
            try:
                settings = Settings(**{**json.loads(path.read_bytes()), **given})
            except (ValueError, TypeError) as error:
                raise damaged(path, error) from error
            if folder_of(settings).resolve() == path.parent.resolve():
                return settings
    raise UsageError(
        f"{result_dir} does not hold the export that these results are for. Give that export's --result_dir."
    )
