"""Why a length is given up, in words that name the fix."""

import itertools
import math
import shlex
from dataclasses import dataclass
from pathlib import Path

from ruler.ask.backend import Fault, PastRateLimit, PastWindow, Unfillable
from ruler.core.settings import MOST_FAILURES
from ruler.cost.caps import OverBudget
from ruler.engine.job import Job
from ruler.record.manifest import GivenUp


@dataclass(frozen=True)
class Refusal:
    fault: Fault
    kind: GivenUp
    text: str
    longest: int | None = None  # the longest length that would do, where that is known


def refusal_at(job: Job, length: int) -> Refusal | None:
    plan, fault = job.plan, job.failures.reason_for(length)
    if fault is None:
        return None
    if isinstance(fault, OverBudget):
        return Refusal(fault, "capped", f"{fault}.")
    if isinstance(fault, Unfillable):
        return Refusal(fault, "not_testable", f"{fault}.", fault.longest)
    if isinstance(fault, PastRateLimit):
        return Refusal(fault, "refused", f"{fault}. {_rate_limit_advice(job, length, fault)}")
    limit = f"the reply limit of {max(plan.max_tokens.values()):,} tokens"
    if isinstance(fault, PastWindow) and plan.takes_samples_whole:
        return Refusal(fault, "refused", f"no row fits beside {limit} (--tokens_to_generate): {fault}.")
    beside = plan.window_needed(length) - length
    if isinstance(fault, PastWindow) and plan.reasons:
        window = fault.window or job.target.known_window
        if length > (testable := max(0, window - beside) if window else 0):
            advice = f" The longest length that is testable is {testable}." if testable else ""
            text = f"the window does not hold {limit} beside the prompt.{advice}"
            return Refusal(fault, "not_testable", text, testable or None)
    if isinstance(fault, PastWindow) and fault.window:
        longest = fault.window - beside
        return Refusal(fault, "refused", f"{fault}. {_window_advice(job, length, fault.window, longest)}", longest)
    text = f"{fault}." if length in job.failures.lengths else "not tried, as a shorter length was given up."
    return Refusal(fault, "refused", text)


def failure_advice(failed: int, tried: int) -> str:
    share = math.ceil(100 * failed / tried)
    if share > MOST_FAILURES:
        return ""
    return f" If that lasts, --allow_failures {share} scores the task on the samples that were answered."


def _rate_limit_advice(job: Job, length: int, fault: PastRateLimit) -> str:
    answered = [at for at, folder in job.store.lengths.items() if at < length and folder.log.in_force]
    fits = "Shorter lengths may fit"
    if fault.fitting:
        fits = (
            f"The longest length that fits is about {max(0, fault.fitting - job.plan.window_needed(length) + length)}"
        )
    elif answered:
        fits = f"The longest length that was served is {max(answered)}"
    return f"{fits}. For more, ask the provider for a higher limit."


def _window_advice(job: Job, length: int, window: int, longest: int) -> str:
    if longest <= 0:
        return "--tokens_to_generate alone is more than that: lower it."
    if length > window:
        return f"The longest --max_seq_length that fits is {longest}."
    if longest < window:
        return f"Only --tokens_to_generate is in the way: with it, --max_seq_length {longest} would fit."
    folder = job.store.lengths[length]
    margin = min(50, max(5, 2 * folder.manifest.margin))
    advice = f"By our count the prompts fit, so check --tokenizer_path, or keep more room: --margin {margin:g}."
    if not folder.paths.has_content:
        return advice
    return (
        f"{advice} That changes this length's prompts, so first put its folder away: {_moving_away(folder.paths.root)}"
    )


def _moving_away(folder: Path) -> str:
    names = (folder.with_name(f"{folder.name}.old{number or ''}") for number in itertools.count())
    return shlex.join(["mv", str(folder), str(next(name for name in names if not name.exists()))])
