"""A job's settings as a folder records them, and the check that keeps unlike replies out of one folder."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from ruler.core.addresses import share_a_server
from ruler.core.errors import UsageError
from ruler.core.secrets import without_secrets
from ruler.core.settings import DECLARED, PROMPTS, REPLIES, Settings, settings_that_change
from ruler.plan.plan import Plan
from ruler.plan.prompts import Prompts
from ruler.record.compatibility import TOKENIZER_SETTINGS, as_recorded, differences, suite_changes, task_change
from ruler.record.layout import NO_MODEL, LengthPaths
from ruler.record.loading import load_log
from ruler.record.manifest import Manifest, TaskEntry
from ruler.suites.catalog import GIVEN

_VERIFIED_SAMPLES = 3


@dataclass(frozen=True)
class Origin:
    """Where a job's replies come from."""

    backend: str  # http, hf, or python for a function
    url: str | None = None  # without its secrets
    options: Mapping[str, Any] = field(default_factory=dict)  # other settings without theirs
    resets_penalties: bool = True


class Identity:
    """With no origin, the job only writes prompts, and the settings that change replies play no part."""

    def __init__(self, plan: Plan, prompts: Prompts, origin: Origin | None, say_once: Callable[[str], None]) -> None:
        if origin and not plan.settings.model:
            raise UsageError(NO_MODEL)
        self._plan, self._prompts, self.origin, self._say_once = plan, prompts, origin, say_once
        self.by_suite = {suite: self._recorded(settings) for suite, settings in plan.suite_settings.items()}
        self._any_suite = next(iter(self.by_suite.values()))
        self._with_tokenizers: dict[LengthPaths, Manifest] = {}  # the folders whose tokenizer ours must equal
        self.has_moved = False  # whether the folder's replies came from another URL

    def _recorded(self, settings: Settings) -> dict[str, Any]:
        names = settings_that_change(PROMPTS, REPLIES) if self.origin else settings_that_change(PROMPTS)
        backend = self.origin and self.origin.backend
        normalised = {
            "backend": backend,
            "dtype": settings.dtype if backend == "hf" else None,
            "top_k": settings.top_k or None,
            "extra_body": without_secrets(settings.extra_body),
            "chat_template": settings.renders_template,
        }
        values = {name: normalised.get(name, getattr(settings, name)) for name in names}
        for name in names:
            if DECLARED[name].by_content and values[name]:
                values[name] = {"path": values[name], "sha256": self._prompts.file_hashes[name]}
        return dict(as_recorded(values))

    def check(self, paths: LengthPaths, manifest: Manifest | None, at_work: bool = False) -> None:
        """Raises if the length's folder was made with other settings. A first try that left nothing binds nobody.

        `at_work` says that another job has the folder open, so that its replies are yet to come.
        """
        if manifest is None or not (at_work or paths.has_content):
            return
        changed = {}
        for suite, wanted in self.by_suite.items():
            for name, values in differences(manifest.settings_of(suite), wanted).items():
                if name != "margin" and (at_work or self._binds(name, suite, paths, manifest)):
                    alone = DECLARED[name].per_suite and len(self.by_suite) > 1
                    changed[f"--{name}" + (f" of the suite {suite} (it can be run alone)" if alone else "")] = values
        of_suites = suite_changes(manifest.tasks.values(), map(TaskEntry.of, self._plan.tasks.values()))
        changed |= {f"--{name}": values for name, values in of_suites.items()}
        for name in () if of_suites else self._plan.tasks.keys() & manifest.tasks.keys():
            if change := task_change(manifest.tasks[name], TaskEntry.of(self._plan.tasks[name])):
                changed[f"task {name}"] = change
            if manifest.tasks[name].metric == GIVEN != TaskEntry.of(self._plan.tasks[name]).metric:
                changed["scorer"] = f"your own ({manifest.tasks[name].scorer})", "the task's"
        if changed:
            raise _refusal(paths.root, changed)
        if self.origin and self.origin.url and (at_work or paths.has_replies):
            self._check_url(self.origin.url, manifest.endpoints, paths.root)
        if manifest.tokenizer_sha256:
            self._with_tokenizers[paths] = manifest
            if any(manifest.settings.get(name) != self._any_suite[name] for name in TOKENIZER_SETTINGS):
                self.check_tokenizer()

    def check_margin(self, margins: Mapping[Path, float]) -> None:
        """A length keeps the margin that it was begun with, so another one must be meant for some other length."""
        given = self._plan.settings.margin
        if len(margins) == len(self._plan.settings.lengths) and given not in margins.values():
            folder, margin = next(iter(margins.items()))
            raise _refusal(folder, {"--margin": (str(margin), str(given))})
        for folder, margin in margins.items():
            if margin != given:
                self._say_once(f"Length {folder.name} keeps the margin of {margin:g}% that it was begun with.")

    def check_tokenizer(self) -> None:
        """Load the tokenizer, and compare it with those of the folders checked so far."""
        ours = self._prompts.tokenizer_sha256
        for paths, manifest in self._with_tokenizers.items():
            if manifest.tokenizer_sha256 != ours:
                before, now = (
                    f"{each.get('tokenizer_path') or 'that of --model'} ({each.get('tokenizer_type')}, "
                    f"sha256 {str(digest)[:10]})"
                    for each, digest in ((manifest.settings, manifest.tokenizer_sha256), (self._any_suite, ours))
                )
                raise _refusal(paths.root, {"--tokenizer_path": (before, now)})
            for name, entry in manifest.generated_here.items():
                if entry.unverified and name in self._plan.tasks:
                    self._verify(paths, manifest, name)

    def _verify(self, paths: LengthPaths, manifest: Manifest, name: str) -> None:
        """Build some of a task's answered samples again."""
        entry, source = (
            manifest.tasks[name],
            self._prompts.source(self._plan.tasks[name], paths.length, manifest.scale(name)),
        )
        replies = islice(load_log(paths).replies[name].values(), _VERIFIED_SAMPLES)
        if any(source.build(*reply.item).sample.prompt.sha256 != reply.prompt_sha256 for reply in replies):
            raise UsageError(
                f"{paths.root} was {entry.unverified}. Its scores are not the model's, "
                "and today's prompts differ. Start afresh with --run_name NAME."
            )
        self._prompts.release(name, paths.length)
        entry.unverified = entry.caution = entry.doubt = None

    def _binds(self, name: str, suite: str, paths: LengthPaths, manifest: Manifest) -> bool:
        """Whether something in the folder was made with its recorded value of this setting."""
        shapes_prompts = DECLARED[name].changes is PROMPTS
        if not DECLARED[name].per_suite:
            return shapes_prompts or paths.has_replies
        tasks = [task for task, entry in manifest.generated_here.items() if entry.suite == suite]
        replies = load_log(paths).replies
        if tasks and paths.batches.exists():
            return True
        return any(replies.get(task) or (shapes_prompts and paths.data(task).exists()) for task in tasks)

    def _check_url(self, url: str, earlier: list[str], folder: Path) -> None:
        if not earlier or url in earlier:
            return
        settings, self.has_moved = self._plan.settings, True
        if not (share_a_server([url], earlier) or settings.same_endpoint or settings.any_host):
            raise UsageError(
                f"{folder} holds replies from {earlier[-1]}, but --url is {url}. Another host, port or path may serve "
                "another model under the same name. Add --run_name NAME to keep the two apart, or --any_host if the "
                "same deployment has moved."
            )
        self._say_once(f"Earlier replies came from {earlier[-1]}, and --url is now {url}.")


def _refusal(folder: Path, changed: Mapping[str, tuple[str, str]]) -> UsageError:
    lines = [f"  {name}: {before} there, {now} now" for name, (before, now) in changed.items()]
    ways_out = "Go back to the folder's settings, or keep both runs: add --run_name NAME, or use another --result_dir."
    return UsageError("\n".join([f"{folder} holds results that were made with other settings:", *lines, ways_out]))
