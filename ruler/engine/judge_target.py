"""Which model is the judge, how it is reached, and what it costs. Making one sends no prompt."""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cached_property

from ruler.ask.backend import Fault
from ruler.ask.http import discovery
from ruler.ask.http.client import HttpBackend
from ruler.ask.http.endpoint import Endpoint, mode_for
from ruler.ask.http.transport import Transport
from ruler.core.addresses import host_of
from ruler.core.errors import RulerError, UsageError
from ruler.core.progress import Progress
from ruler.core.settings import ModelSpec, Settings
from ruler.cost.prices import Price, look_up
from ruler.record.log import Grades
from ruler.record.manifest import Manifest

THREADS = 8  # unless the judge is on the model's host, and --threads gives a number
_FOR_ANY_HOST = ("timeout", "max_retries", "patience")
_FLAGS = {
    "--url": "--judge_url",
    "--model": "--judge_model",
    "--api_key_env": "--judge_key_env",
    "--price": "--judge_price",
}


def in_its_terms(problem: object) -> str:
    """A message on a model, with the judge's flags in place of the model's."""
    text = str(problem).replace("Name its variable in api_key_env", "Name its variable with --judge_key_env")
    for flag, own in _FLAGS.items():
        text = text.replace(flag, own)
    return f"The judge: {text}"


class JudgeTarget:
    """The models of a config file share one, and with it its grades and the result of its test."""

    def __init__(
        self, settings: Settings, tested: Endpoint | None, price: Price | None, saved: Sequence[Manifest]
    ) -> None:
        """`tested` is the endpoint under test, and `price` is that of its model."""
        self.is_named = bool(settings.judge_url or settings.judge_model)
        url = settings.judge_url or settings.url or ""
        is_at_home = tested is not None and host_of(url) == host_of(tested.url)
        try:
            self.spec = _spec(settings, url, is_at_home)
            self.endpoint = Endpoint(self.spec)
            model = settings.judge_model or (settings.model if is_at_home else self._only_model())
            self.spec = replace(self.spec, model=model)
            figures = self.spec.prices
        except UsageError as error:
            raise UsageError(in_its_terms(error)) from None
        if tested and is_at_home:
            self.endpoint.account = tested.account  # they share a rate limit
        is_itself = is_at_home and self.spec.model == settings.model
        listed = look_up(self.spec.model or "", self.endpoint.url, self.endpoint.provider.vendor).price
        self.price = Price.given(figures) if figures else price if is_itself else listed
        # A model that is its own judge stays the same judge when its server moves.
        earlier = {entry.judge for each in saved for entry in each.tasks.values()}
        homes = (self._name_at(each) for manifest in saved for each in manifest.endpoints if is_itself)
        self.name = next((name for name in homes if name in earlier), self._name_at(url))
        # By suite: why it failed its test, or nothing if it passed. One that is asked for by name gets another try.
        self.failures = {
            suite: tests[self.name]
            for each in saved
            for suite, tests in each.judge_tests.items()
            if self.name in tests and not (self.is_named and tests[self.name])
        }
        self.grades: Grades = {}
        self.turns: defaultdict[object, threading.Lock] = defaultdict(threading.Lock)  # so that none is asked twice

    def _name_at(self, url: str) -> str:
        host, port = host_of(url)
        return f"{self.spec.model} at {host}" + ("" if port in (80, 443) else f":{port}")

    def _only_model(self) -> str:
        if len(names := self._listed_models()) != 1:
            listed = self.endpoint.redact(discovery.served_names(names, None)) if names else ""
            raise UsageError(f"--model is missing. {listed}".strip())
        return names[0]

    def _listed_models(self) -> list[str]:
        try:
            with contextlib.closing(Transport(1)) as transport:
                return discovery.list_models(self.endpoint, transport, self.spec.timeout)
        except Fault as fault:
            raise UsageError(self.unreachable(fault)) from None
        except RulerError as error:
            raise UsageError(str(error)) from None

    def problem(self) -> str | None:
        """What is wrong with its address or its key, as far as that shows without a prompt."""
        try:
            self._listed_models()
        except UsageError as error:
            return in_its_terms(error)
        return None

    def unreachable(self, problem: object) -> str:
        return f"Nothing answers at {self.endpoint.shown}: {problem}. Check --url, and that the server is up."

    @cached_property
    def _served(self) -> discovery.Served:
        with contextlib.closing(Transport(1)) as transport:
            served = discovery.identify(self.endpoint, self.spec, transport)
        self.endpoint.provider = served.provider
        return served

    def open_backend(self, seed: int | None, progress: Progress) -> HttpBackend:
        named = progress.named("the judge")
        return HttpBackend(self.spec, self.endpoint, self._served, seed, False, named, lambda *_: None, lambda _: None)


def _spec(settings: Settings, url: str, is_at_home: bool) -> ModelSpec:
    """The model's key and headers go to no other host."""
    names = [each.name for each in fields(ModelSpec)] if is_at_home else _FOR_ANY_HOST
    spec = ModelSpec(**{name: getattr(settings, name) for name in names})
    is_other_model = settings.judge_model not in (None, settings.model)
    return replace(
        spec,
        url=url,
        model=settings.judge_model,
        mode=mode_for(url) or "chat" if settings.judge_url else settings.mode,
        api_key_env=settings.judge_key_env or spec.api_key_env,
        default_key=is_at_home and spec.default_key,
        price=settings.judge_price,
        threads=spec.threads if isinstance(spec.threads, int) else THREADS,
        extra_body={} if is_other_model else spec.extra_body,
        temperature=0.0,
        top_p=1.0,
        top_k=None,
        stop=(),
    )
