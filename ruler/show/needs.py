"""What a command that a report prints would send, and the caps that it needs for that."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ruler.analyse.scorecard import Scorecard
from ruler.cost.caps import MONEY, TOKENS, Cap
from ruler.cost.estimate import Load, usual_reply
from ruler.cost.forecast import Forecast, cap_text
from ruler.cost.prices import costs_money
from ruler.plan import calibration
from ruler.record.manifest import Manifest


@dataclass(frozen=True)
class Needs:
    input_tokens: int
    caps: Mapping[str, str] = field(default_factory=dict)  # by the setting's name
    remark: str = ""


def needs_of(card: Scorecard, lengths: Sequence[int], tasks: Sequence[str], samples: int) -> Needs:
    manifests = [length.result.manifest for length in card.lengths]
    latest = max(manifests, key=lambda each: each.updated, default=Manifest(1))
    loads = [load for length in lengths for load in _missing(card, length, tasks, samples, latest)]
    tokens = sum(load.requests * load.input_tokens for load in loads)
    price = card.lengths[0].result.price if card.lengths else None
    settings = [MONEY] if costs_money(price) else []
    was_capped = any(each.given_up_as == "capped" for each in manifests) or (card.search and card.search.capped)
    if latest.options.get(TOKENS) or (was_capped and not settings):
        settings.append(TOKENS)
    if not settings:
        return Needs(tokens)
    account = card.model.account
    probes = list(_probes(loads)) if latest.tokenizer and latest.tokenizer.is_calibrated else []
    forecast, shards = Forecast.of(account.habits, loads + probes, loads + probes), (latest.shard or [0, 1])[1]
    caps, remarks = {}, []
    for cap in (Cap(setting, 0) for setting in settings):
        spent = cap.usage([account]).committed
        caps[cap.setting] = cap_text(spent + shards * forecast.needs(cap.in_money), cap.in_money)
        remarks.append(
            f"It takes {forecast.amounts(cap.in_money)}, so it sets {cap.flag} to {caps[cap.setting]}, "
            f"which includes the {cap.shown(spent)} spent so far."
        )
    return Needs(tokens, caps, " ".join(remarks))


def _missing(card: Scorecard, length: int, tasks: Sequence[str], samples: int, latest: Manifest) -> Iterator[Load]:
    result = next((each.result for each in card.lengths if each.length == length), None)
    limit = latest.settings_of(card.suite.name).get("tokens_to_generate")
    reasons = card.suite.name in latest.reasoning_suites and not card.suite.defaults.get("reasoning")
    entries = {name: task.entry for each in card.lengths for name, task in each.result.tasks.items()}
    for name in tasks or card.suite.tasks or card.task_set:
        task, own, entry = result.tasks.get(name) if result else None, card.suite.tasks.get(name), entries.get(name)
        wanted = task.entry.requested if task and task.entry.made_elsewhere else len(latest.indexes(samples))
        if own:
            wanted = min(wanted, (task and task.entry.rows) or own.extent(length).samples)
        saved = len(result.replies.get(name, ())) if result else 0
        done = (task.samples or 0) if task and task.entry.summary_only else saved
        answer_tokens = (entry and entry.answer_tokens) or (own.answer_tokens if own else 0)
        repeats = entry.repeats if entry else 1
        questions = task.entry.questions if task else own.questions_at(length) if own else repeats
        size = own.extent(length).most_tokens if own and own.lengths else length - answer_tokens
        if (requests := wanted * questions - done) > 0:
            usual = usual_reply(answer_tokens, reasons)
            yield Load(requests, size, limit or answer_tokens, name, usual, max(1, questions // repeats))


def _probes(loads: Sequence[Load]) -> Iterator[Load]:
    return (Load(1, size, 0) for load in loads for size in calibration.usual_probes(load.input_tokens))
