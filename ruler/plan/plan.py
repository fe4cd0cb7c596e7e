"""What a job may ask: which tasks, how many samples of each, and with what limit on the reply."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ruler.core.errors import UsageError
from ruler.core.long_text import LongText
from ruler.core.messages import Message, Prompt, Request
from ruler.core.progress import Progress
from ruler.core.records import Sample
from ruler.core.settings import Settings
from ruler.cost.estimate import Tariff
from ruler.cost.prices import BATCH_SHARE, Price
from ruler.plan.choosing import suites_of
from ruler.plan.prompts import Prompts
from ruler.suites.catalog import built_in_tasks, select, suite_of
from ruler.suites.family import Task

_LEAST_REPLY_LIMIT = 16  # that every provider takes
_GENEROUS_REPLY_LIMIT = 16_384
_REPLY_SHARE = 4  # a reply limit that we choose takes at most this fraction of the window


def generous_reply_limit(window: int | None) -> int:
    return min(_GENEROUS_REPLY_LIMIT, window // _REPLY_SHARE) if window else _GENEROUS_REPLY_LIMIT


@dataclass(frozen=True)
class ModelFacts:
    """What was found out about the model before the plan was made."""

    claimed: int | None = None
    price: Price | None = None
    has_cache: bool = True  # unless its route is known to have none
    reasons: bool = False  # as --reasoning says, or its replies have shown
    reply_limits: Mapping[str, int] = field(default_factory=dict)  # for the suites that are set up for reasoning


@dataclass(frozen=True)
class Plan:
    settings: Settings
    model: ModelFacts
    suite_settings: Mapping[str, Settings]  # with each suite's own defaults
    tasks: Mapping[str, Task]
    samples: Mapping[str, int]  # the most of each task at a length
    max_tokens: Mapping[str, int]
    tariff: Tariff
    redone: Sequence[str] = ()  # the tasks that --redo names
    redo_begun: float | None = None  # Unix time, where an interrupted redo of several models goes on

    @property
    def measured(self) -> list[str]:
        return [name for name, task in self.tasks.items() if task.is_measured]

    @property
    def redoes_empty(self) -> bool:
        return _is_word(self.settings.redo, "empty")

    @property
    def reasons(self) -> bool:
        return any(own.reasoning for own in self.suite_settings.values())

    @property
    def prefills(self) -> bool:
        """Whether a chat server is asked to continue a reply that we have begun."""
        return any(own.is_chat and own.answer_prefix == "assistant" for own in self.suite_settings.values())

    @property
    def takes_samples_whole(self) -> bool:
        """Whether a length only names a group of samples, of which some may fit a window while others do not."""
        return any(task.lengths for task in self.tasks.values())

    def window_needed(self, length: int) -> int:
        """For the shortest prompt and its reply limit. --tokens_to_generate does not make a prompt shorter."""
        return max(task.extent(length).least_tokens + self.max_tokens[name] for name, task in self.tasks.items())

    def request(self, name: str, sample: Sample) -> Request:
        return self._request(sample.prompt, sample.prompt_tokens or sample.length, self.max_tokens[name])

    def probe(self, text: str, tokens: int) -> Request:
        """A request that serves only to have a text counted."""
        prompt = Prompt(LongText(text), "", [Message("user", LongText(text))] if self.settings.is_chat else [])
        return self._request(prompt, tokens, self.probe_limit)

    def counting_request(self, sample: Sample) -> Request:
        """The same for a whole prompt."""
        return self._request(sample.prompt, sample.prompt_tokens or sample.length, self.probe_limit)

    @property
    def probe_limit(self) -> int:
        # A budget for thinking must lie under the reply's limit.
        return max(self.max_tokens.values()) if "thinking" in self.settings.extra_body else _LEAST_REPLY_LIMIT

    def _request(self, prompt: Prompt, tokens: int, limit: int) -> Request:
        own = self.settings
        mode = "chat" if own.is_chat else own.mode
        return Request(prompt, limit, tokens, mode, own.temperature, own.top_p, own.top_k, own.stop)


def make_plan(
    settings: Settings, tasks: Sequence[Task], prompts: Prompts, model: ModelFacts, progress: Progress
) -> Plan:
    """It sends no request, and loads no tokenizer."""
    suite_settings = {}
    for suite in suites_of(tasks):
        own = prompts.settings_of(suite)
        if own.reasoning and own.tokens_to_generate is None:
            own = replace(own, tokens_to_generate=model.reply_limits.get(suite.name, _GENEROUS_REPLY_LIMIT))
        suite_settings[suite.name] = own
    own_tokens = prompts.own_wording.answer_tokens if prompts.own_wording else {}
    planned, samples, max_tokens = {}, {}, {}
    for task in tasks:
        name, own = task.name, suite_settings[suite_of(task.category).name]
        samples[name] = count = task.samples_for(own.num_samples)
        planned[name] = replace(
            task,
            answer_tokens=own_tokens.get(task.family_name, task.answer_tokens),
            max_samples=count if task.lengths else task.max_samples,
        )
        max_tokens[name] = own.tokens_to_generate or planned[name].answer_tokens
        if count < own.num_samples and task.is_measured:
            progress.note(f"{name} has {count} questions, so it gets {count} samples.")
    tariff = _tariff(settings, tasks, model, progress)
    return Plan(settings, model, suite_settings, planned, samples, max_tokens, tariff, _redone(settings, planned))


def _tariff(settings: Settings, tasks: Sequence[Task], model: ModelFacts, progress: Progress) -> Tariff:
    """A cache may cost extra. We ask for one only where questions share a context, but a user may anywhere."""
    shares_contexts = any(task.shares_contexts(settings.lengths[-1]) for task in tasks)
    if shares_contexts and settings.batch:
        progress.warn(
            "In a batch, each question pays for its whole context. A live run, with its cache, may cost less."
        )
    elif shares_contexts and not model.has_cache:
        progress.warn("This route has no cache, so each question pays for its whole context. Use --mode messages.")
    writes_cache = (shares_contexts and not settings.batch) or any("cache" in name for name in settings.extra_body)
    if settings.batch:
        return Tariff(model.price, writes_cache, BATCH_SHARE, has_cache=False)
    markup = model.price.factor(settings.extra_body.get("service_tier")) if model.price else 1
    return Tariff(model.price, writes_cache, 1, model.has_cache, markup)


def _redone(settings: Settings, tasks: Mapping[str, Task]) -> list[str]:
    if settings.redo is None:
        return []
    if _is_word(settings.redo, "all") or _is_word(settings.redo, "empty"):
        return list(tasks)
    names = [task.name for task in select({**built_in_tasks(), **tasks}, settings.redo, flag="--redo")]
    if absent := [name for name in names if name not in tasks]:
        raise UsageError(f"--redo names {absent[0]}, which is not among the tasks to run. Add it to --tasks.")
    return names


def _is_word(value: str | Sequence[str] | None, word: str) -> bool:
    return value in (word, [word], (word,))
