"""The model that a job is aimed at. What no flag says of it comes from its folder, its server or the price library."""

import contextlib
import re
import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from urllib.parse import urlsplit

from ruler.ask.backend import Backend, Fault, NoBackend
from ruler.ask.function import FunctionBackend, ModelFunction
from ruler.ask.http import discovery
from ruler.ask.http.client import HttpBackend
from ruler.ask.http.endpoint import Endpoint, mode_for
from ruler.ask.http.transport import Transport
from ruler.ask.loaded_model import LoadedModel, load_model
from ruler.core import container
from ruler.core.errors import RulerError, UsageError
from ruler.core.files import as_path
from ruler.core.progress import Progress
from ruler.core.settings import Settings
from ruler.cost.prices import Listing, Price, look_up
from ruler.engine.baseline import ListedBaseline
from ruler.engine.judge_target import JudgeTarget
from ruler.engine.settling import settled_tasks
from ruler.plan.choosing import suites_of
from ruler.plan.plan import ModelFacts, Plan, generous_reply_limit, make_plan
from ruler.plan.prompts import Prompts
from ruler.plan.tokenizer_choice import TokenizerChoice, find_tokenizer, is_openai_model
from ruler.record.finding import find_models
from ruler.record.identity import Origin
from ruler.record.layout import NO_MODEL, LengthPaths, folder_of, lengths_in
from ruler.record.loading import load_manifest
from ruler.record.manifest import Manifest, latest, latest_price
from ruler.suites.family import Task


class Target:
    """The server is asked only for what is needed and not yet known, so that a finished run need not reach it."""

    def __init__(
        self,
        settings: Settings,
        function: ModelFunction | None,
        progress: Progress,
        claimed: int | None = None,
        needs_url: bool = True,
    ) -> None:
        if function is not None and (not callable(function) or hasattr(function, "generation_config")):
            raise UsageError(
                "`model` takes a function from a request to the reply's text. For a transformers model, give "
                "ruler.LoadedModel(model, tokenizer). A model's name goes in Settings(model=...)."
            )
        self.settings, self.function, self._progress = settings, function, progress
        self.claimed = claimed
        self.findings: dict[str, str] = {}  # in words: what no flag gave, and how it was found
        self.known_window = function.window if isinstance(function, LoadedModel) else None  # so far, with no request
        self.tokenizer = function.tokenizer if isinstance(function, LoadedModel) else None
        self.endpoint: Endpoint | None = None
        self.interrupted = threading.Event()
        self.baseline: ListedBaseline | None = None  # in a config file with several models
        if function is None and settings.backend == "http" and (needs_url or settings.url):
            if settings.url and not settings.was_given("mode") and (mode := mode_for(settings.url)):
                self.settings = replace(settings, mode=mode)
            self.endpoint = Endpoint(self.settings)
            self._find_route_and_key(self.endpoint, settings)
            if not settings.model and (needs_url or not settings.tokenizer_path):
                self.settings = replace(self.settings, model=self._only_model(self.endpoint))
            self.endpoint.resets_penalties = self.resets_penalties
        self._known_price = self._price()
        self.reasoning_suites = {suite for each in self._paid for suite in each.reasoning_suites}
        self.judge: JudgeTarget | None = None  # once a plan has tasks that need one

    def plan(self, settings: Settings, tasks: Sequence[Task]) -> tuple[Plan, Prompts]:
        """Find out what a plan depends on, and then make it."""
        if any(task.scorer._rules for task in tasks):
            self.judge = self.judge or self.find_judge()
        tasks = settled_tasks(tasks, settings, self.judge, self._manifests, self._progress)
        prompts = Prompts(settings, self._progress, self.tokenizer, self.reasoning_suites)
        own = {suite.name: prompts.settings_of(suite) for suite in suites_of(tasks)}
        unlimited = [name for name, each in own.items() if each.reasoning and each.tokens_to_generate is None]
        has_cache = not self.endpoint or self.endpoint.provider.caches_chat or settings.mode != "chat"
        limits = {name: self._reply_limit(name) for name in unlimited}
        reasons = settings.reasoning or any(
            suite.name in self.reasoning_suites and not suite.defaults.get("reasoning") for suite in suites_of(tasks)
        )
        facts = ModelFacts(self.claimed, self._known_price, has_cache, reasons, limits)
        return make_plan(settings, tasks, prompts, facts, self._progress), prompts

    def find_judge(self) -> JudgeTarget | None:
        """A function or a model in this process is never the judge, as it may be made for long contexts alone."""
        settings = self.settings
        if not (settings.judge and (self.endpoint or settings.judge_url or settings.judge_model)):
            return None
        return JudgeTarget(settings, self.endpoint, self._known_price, self._paid)

    @property
    def origin(self) -> Origin:
        judge = {"judge_url": self.judge.endpoint.shown} if self.judge and self.settings.judge_url else {}
        if self.endpoint:
            return Origin("http", self.endpoint.shown, self.endpoint.recorded | judge, self.resets_penalties)
        return Origin(self.settings.backend if self.function is None else "python", None, judge, self.resets_penalties)

    @property
    def resets_penalties(self) -> bool:
        """A folder never mixes replies with and without the penalties of the model's own files."""
        return all(each.resets_penalties or not each.generated_here for each in self._saved)

    def found(self, what: str, how: str) -> None:
        if self.findings.get(what) != how:
            self.findings[what] = how
            self._progress.note(f"{what.capitalize()}: {how}.")

    @cached_property
    def served(self) -> discovery.Served:
        assert self.endpoint
        with contextlib.closing(Transport(1)) as transport:
            served = discovery.identify(self.endpoint, self.settings, transport)
        self.endpoint.provider = served.provider
        if window := served.window or self._listing.window:
            self._found_window(window, "the server" if served.window else "genai-prices")
        if served.provider.penalties and not self.endpoint.resets_penalties:
            self._progress.warn(
                "The folder's replies were asked for with the server's own penalties for repetition, and so are the "
                "rest. If the model's generation_config.json has any, start afresh with --run_name NAME."
            )
        return served

    def _found_window(self, window: int, source: str = "the server") -> None:
        self.known_window = window
        self.found("served window", f"{window:,} tokens, according to {source}")

    def window(self) -> int | None:
        self.known_window = self.known_window or latest(self._saved, "window")
        if self.endpoint and not self.known_window:
            _ = self.served
        return self.known_window

    def choose_tokenizer(self, prompts: Prompts) -> None:
        """Where the model's own is nowhere to be found, the server's count takes its place."""
        settings, model = self.settings, self.settings.model
        if prompts.choice or not (self.endpoint and model):
            return
        sources = {model: "the model's name"} if self.endpoint.provider.has_hub_models or is_openai_model(model) else {}
        if root := self.served.listed_model:
            sources.setdefault(root, "the server's list of models")
        for name, source in sources.items():
            with contextlib.suppress(UsageError):
                prompts.choice = find_tokenizer(name, settings.tokenizer_type, True, settings.trust_remote_code)
                self.found("tokenizer", f"{prompts.choice.path}, going by {source}")
                return
        if not settings.was_given("tokenizer_type"):
            prompts.choice = TokenizerChoice("server")

    def open_backend(self, plan: Plan, prompts: Prompts) -> Backend:
        backend = self._backend(plan, prompts)
        backend.interrupted = self.interrupted
        return backend

    def problem(self) -> str | None:
        """What is wrong with the address, the key or the model's name, as far as that shows without a prompt."""
        if not (endpoint := self.endpoint):
            return None
        if endpoint.key_variable not in (None, "API_KEY") and not endpoint.key:
            return endpoint.key_advice
        try:
            with contextlib.closing(Transport(1)) as transport:
                names = discovery.list_models(endpoint, transport, self.settings.timeout)
        except Fault as fault:
            return str(self.unreachable(fault))
        except RulerError as error:
            return str(error)
        model = self.settings.model or ""
        # A listed name may have a prefix, a tag or a date that the server does not ask for.
        alias = re.compile(rf"(.*/)?{re.escape(model.partition(':')[0].removesuffix('-latest'))}([-:@].*)?")
        if len(names) > 1 and not any(alias.fullmatch(name) or name == model for name in names):
            return f"The server does not list {model}. {endpoint.redact(discovery.served_names(names, model))}"
        return None

    def _backend(self, plan: Plan, prompts: Prompts) -> Backend:
        settings, function = self.settings, self.function
        if self.endpoint:
            seed, progress = settings.random_seed, self._progress
            return HttpBackend(
                settings, self.endpoint, self.served, seed, plan.prefills, progress, self.found, self._found_window
            )
        if function is None and settings.backend == "http":
            return NoBackend(1)
        threads = settings.threads if function and settings.threads != "auto" else 1
        function = load_model(settings, prompts.tokenizer) if function is None else function
        self.known_window = function.window if isinstance(function, LoadedModel) else None
        return FunctionBackend(function, threads, self.known_window)

    def unreachable(self, problem: object) -> RulerError:
        url = self.endpoint.shown if self.endpoint else ""
        is_local = urlsplit(url).hostname in container.LOOPBACK_HOSTS
        hint = f" {container.LOCALHOST_HINT}" if is_local and container.in_container() else ""
        return RulerError(f"Nothing answers at {url}: {problem}. Check --url, and that the server is up.{hint}")

    def _find_route_and_key(self, endpoint: Endpoint, given: Settings) -> None:
        if not urlsplit(given.url or "").path.strip("/ ") and endpoint.has_route:
            self.found("route", endpoint.shown)
        if endpoint.key and endpoint.key_variable not in ("API_KEY", given.api_key_env):
            why = ", as API_KEY is not set" if given.default_key else ""
            self.found("key", f"from {endpoint.key_variable}{why}")

    def _only_model(self, endpoint: Endpoint) -> str:
        try:
            with contextlib.closing(Transport(1)) as transport:
                names = discovery.list_models(endpoint, transport, self.settings.timeout)
        except (Fault, RulerError) as error:
            if saved := self._saved_model(endpoint):
                self.found("model", f"{saved}, as in the saved results, since the server does not say")
                return saved
            raise self.unreachable(error) if isinstance(error, Fault) else error from None
        if len(names) != 1:
            raise UsageError(
                f"{NO_MODEL} {endpoint.redact(discovery.served_names(names, None)) if names else ''}".strip()
            )
        self.found("model", f"{names[0]}, the only one that the server lists")
        return names[0]

    def _saved_model(self, endpoint: Endpoint) -> str | None:
        """The one model whose results came from this server."""
        manifests: Iterable[Manifest | None] = self._saved
        if not self.settings.run_name:
            with contextlib.suppress(RulerError):
                folders = find_models(as_path(self.settings.result_dir)).values()
                manifests = [load_manifest(paths) for lengths in folders for paths in lengths if paths.has_replies]
        names = {
            each.settings.get("model")
            for each in manifests
            if each and each.options.get("run_name") == self.settings.run_name
            if urlsplit(endpoint.shown).netloc in (urlsplit(url).netloc for url in each.endpoints)
        }
        return names.pop() if len(names) == 1 else None

    @cached_property
    def _manifests(self) -> dict[LengthPaths, Manifest]:
        if not (self.settings.model or self.settings.run_name):
            return {}
        return {paths: each for paths in lengths_in(folder_of(self.settings)) if (each := load_manifest(paths))}

    @cached_property
    def _saved(self) -> list[Manifest]:
        """A first try that got nothing binds nobody."""
        return [manifest for paths, manifest in self._manifests.items() if paths.has_replies]

    @cached_property
    def _paid(self) -> list[Manifest]:
        """Also those with only probes, such as the replies that showed the model to reason, or a judge's test."""
        paid = (each for paths, each in self._manifests.items() if paths.expenses.exists())
        return [*self._saved, *(each for each in paid if each.settings.get("model") == self.settings.model)]

    @cached_property
    def _listing(self) -> Listing:
        endpoint, model = self.endpoint, self.settings.model
        return look_up(model, endpoint.url, endpoint.provider.vendor) if endpoint and model else Listing()

    def _price(self) -> Price | None:
        if figures := self.settings.prices:
            listed = self._listing.price
            return Price.given(figures, listed.service_tiers) if listed else Price.given(figures)
        price = latest_price(self._saved) or self._listing.price
        if price or (self.endpoint and self.endpoint.provider.vendor):
            self.found("price", str(price or "unknown; give --price IN,OUT in dollars per million tokens"))
        return price

    def _reply_limit(self, suite: str) -> int:
        saved = (each.settings_of(suite) for each in self._saved if suite in each.suites)
        if limit := next(filter(None, (each.get("tokens_to_generate") for each in saved)), None):
            return int(limit)
        limit = generous_reply_limit(self.window())
        self.found("reply limit", f"{limit:,} tokens, to leave room for reasoning")
        return limit
