"""What a job will ask: which tasks, how many samples of each, and with what limit on the reply."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from ruler.core.errors import UsageError
from ruler.core.files import as_path
from ruler.core.progress import Progress
from ruler.core.records import Request, Sample
from ruler.core.settings import Settings
from ruler.plan.cost import Estimate
from ruler.plan.prompts import Prompts
from ruler.suites.catalog import built_in_tasks, load_catalog, select, suite_of
from ruler.suites.family import Task
from ruler.suites.suite import Suite
from ruler.text.tokenizers import Tokenizer


def choose_tasks(settings: Settings, progress: Progress) -> list[Task]:
    catalog = load_catalog(as_path(settings.task_file) if settings.task_file else None)
    chosen = select(catalog, settings.tasks, settings.suite)
    if (own := catalog.keys() - built_in_tasks()) and own.isdisjoint(task.name for task in chosen):
        progress.note("No task of --task_file is selected. Name them in --tasks, or use --suite custom.")
    return chosen


def suites_of(tasks: Sequence[Task]) -> list[Suite]:
    return list(dict.fromkeys(suite_of(task.category) for task in tasks))


class Plan:
    """Making one reads the user's files, but loads no tokenizer and uses no network."""

    def __init__(
        self, settings: Settings, tasks: Sequence[Task], progress: Progress, models_tokenizer: Tokenizer | None = None
    ) -> None:
        self.settings, self.progress = settings, progress
        self.say_once = cache(progress.note)
        self.prompts = Prompts(settings, progress, models_tokenizer)
        self.suite_settings = {suite.name: suite.settings_for(settings) for suite in suites_of(tasks)}
        own_tokens = self.prompts.own_wording.answer_tokens if self.prompts.own_wording else {}
        self.tasks: dict[str, Task] = {}
        self.samples: dict[str, int] = {}
        self.max_tokens: dict[str, int] = {}
        for task in tasks:
            name, own = task.name, self.suite_settings[suite_of(task.category).name]
            self.tasks[name] = replace(task, answer_tokens=own_tokens.get(task.family_name, task.answer_tokens))
            self.max_tokens[name] = own.tokens_to_generate or self.tasks[name].answer_tokens
            self.samples[name] = count = task.samples_for(own.num_samples)
            if count < own.num_samples:
                progress.note(f"{name} has {count} questions, so it gets {count} samples.")
        self.redoes_empty = settings.redo in ("empty", ["empty"], ("empty",))
        self.redone = [] if settings.redo is None else list(self.tasks) if self.redoes_empty else self._named_in_redo()

    def _named_in_redo(self) -> list[str]:
        wanted = self.settings.redo or ""
        if wanted in ("all", ["all"], ("all",)):
            return list(self.tasks)
        names = [task.name for task in select(built_in_tasks() | self.tasks, wanted, flag="--redo")]
        if absent := [name for name in names if name not in self.tasks]:
            raise UsageError(f"--redo names {absent[0]}, which is not among the tasks to run. Add it to --tasks.")
        return names

    def allowed_failures(self, name: str) -> int:
        return int(self.settings.allow_failures * self.samples[name] / 100 + 1e-9)

    @property
    def prefills(self) -> bool:
        """Whether a chat server is asked to continue a reply that we have begun."""
        return any(own.mode == "chat" and own.answer_prefix == "assistant" for own in self.suite_settings.values())

    def size(self, name: str, length: int) -> tuple[int, int]:
        """The most input tokens and output tokens of one request."""
        return max(0, length - self.tasks[name].answer_tokens), self.max_tokens[name]

    def window_needed(self, length: int) -> int:
        """Prompts are sized with each task's own answer tokens, whatever --tokens_to_generate is."""
        return length + max(self.max_tokens[name] - task.answer_tokens for name, task in self.tasks.items())

    def estimate(self, length: int, due: Mapping[str, int], done: int = 0) -> Estimate:
        tokens = (sum(count * self.size(name, length)[side] for name, count in due.items()) for side in (0, 1))
        return Estimate(sum(due.values()), done, *tokens)

    def request(self, name: str, sample: Sample) -> Request:
        own, tokens = self.settings, sample.prompt_tokens or sample.length
        return Request(
            sample.prompt, self.max_tokens[name], tokens, own.mode, own.temperature, own.top_p, own.top_k, own.stop
        )
