"""Whether a capped run can finish a length, and what finishing the run would cost."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from statistics import fmean

from ruler.ask.ledger import Cap, Ledger, Size
from ruler.plan.calibration import most_first_probes, most_probes, usual_probes
from ruler.record.model_folder import ModelFolder

Due = Mapping[str, int]  # requests, by task
_GROWTH = 1.2  # replies at the next length may be longer than those so far


def usual_replies(folder: ModelFolder) -> dict[str, float]:
    """The tokens to expect of each task's next replies."""
    plan, written = folder.plan, defaultdict(list)
    for reply in folder.replies():
        tokens = plan.max_tokens.get(reply.task, 0) if reply.output_tokens is None else reply.output_tokens
        written[reply.task].append(tokens)
    return {
        name: min(limit, _GROWTH * fmean(written[name]) if written[name] else plan.tasks[name].answer_tokens)
        for name, limit in plan.max_tokens.items()
    }


def expected_sizes(folder: ModelFolder, length: int, due: Due, cached: float) -> list[Size]:
    """Full prompts, and replies about as long as those so far. One request has room for its whole limit.

    `cached` is the share that a cache is expected to serve of a context's further questions.
    """
    plan, usual = folder.plan, usual_replies(folder)
    sizes: list[Size] = []
    for name, count in due.items():
        read = plan.size(name, length)[0]
        first = math.ceil(count / plan.tasks[name].questions_at(length))
        sizes += [Size(read, usual[name])] * first + [Size(read, usual[name], cached)] * (count - first)
    sizes[-1:] = [Size(each.read, max(plan.max_tokens.values())) for each in sizes[-1:]]
    return _probes(folder, length, due, usual_probes) + [each._replace(price_share=plan.price_share) for each in sizes]


def _probes(folder: ModelFolder, length: int, due: Due, for_a_task: Callable[[int], list[int]]) -> list[Size]:
    plan, entries, choice = folder.plan, folder.lengths[length].manifest.tasks, folder.plan.prompts.choice
    if not (choice and choice.is_calibrated):
        return []
    names = [name for name in plan.fitted if due.get(name) and not entries[name].calibration]
    first = [] if choice.path or choice.weights or folder.has_tokenizer else most_first_probes()
    return [Size(size, plan.probe_limit) for size in first + for_a_task(length) * len(names)]


def cost_of_finishing(folder: ModelFolder, ledger: Ledger, due: Mapping[int, Due], cached: float) -> str:
    likely = [size for length, each in due.items() for size in expected_sizes(folder, length, each, cached)]
    bounds: list[Size] = [
        Size(*folder.plan.size(name, length), price_share=folder.plan.price_share)
        for length, each in due.items()
        for name in each
        for _ in range(each[name])
    ]
    bounds += [size for length, each in due.items() for size in _probes(folder, length, each, most_probes)]
    cap: Cap = ledger.in_the_way(likely) or ledger.in_the_way(bounds) or ledger.caps[0]
    about = ledger.cost(cap, likely)
    most, shards = (
        max(about, ledger.cost(cap, bounds)),
        folder.plan.settings.share[1] if folder.plan.settings.share else 1,
    )
    enough = (cap.spent + most) * shards
    flag = f"{math.ceil(100 * enough) / 100:.2f}" if cap.price else f"{math.ceil(enough / 1000)}k"
    return f"Finishing would take about {cap.shown(about)} more, and at most {cap.shown(most)}: give {cap.flag} {flag}."
