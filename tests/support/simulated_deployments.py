"""Deployments with one planted fault or none, which the doctor examines in simulated time or on loopback."""

import math
import random
import threading
import time
from dataclasses import dataclass, field

from ruler.analyse.doctor.examination import examine, verdicts
from ruler.analyse.doctor.records import Result
from ruler.analyse.doctor.session import Session
from tests.support.reader import needles_in
from tests.support.server import Response, completion, error, with_fields

FAULTS = (
    *("truncation", "wrong_window", "hang", "cliff", "sliding_window", "remainder"),
    *("cache_corruption", "no_cache_hits", "shared_cache", "batch_corruption", "leak", "missed_end"),
)
SOUND = ("healthy", "weak", "noisy", "slow")
_GREETING = 20  # tokens


@dataclass
class Answer:
    outcome: str  # as in `Result`, or `foreign`
    seconds: float
    counted: int | None = None
    cached: int | None = None
    ran_on: bool = False


@dataclass
class Deployment:
    fault: str | None = None
    window: int = 8192
    at: int = 3000  # the length at which the fault starts
    period: int = 4
    remainder: int = 3
    strength: float = 1.0  # the share of the requests that the fault could hit and does
    has_usage: bool = True
    tokens_per_second: float = 10_000
    latency: float = 0.3
    jitter: float = 0.0  # the standard deviation of the logarithm of a request's time
    misses: float = 0.0
    errors: float = 0.0
    half_at: float = math.inf  # a weak model finds half of the needles here
    steepness: float = 2.0  # its log-odds fall by so much per doubling
    loses_middle: bool = False
    lasts: float = math.inf  # requests, after which it is down
    rng: random.Random = field(default_factory=lambda: random.Random(0))

    def answer(self, tokens, depth, prompt, is_repeat, together):
        """`prompt` stands for its text: a model at temperature 0 misses the same prompt every time."""
        fault = self.fault if self.rng.random() < self.strength else None
        is_past, is_cached = tokens > self.at, is_repeat and self.fault != "no_cache_hits"
        read = min(tokens, self.at) if self.fault == "truncation" else tokens
        seconds = self.latency + (0.02 if is_cached else together) * read * (1 + read / 50_000) / self.tokens_per_second
        seconds *= math.exp(self.rng.gauss(0, self.jitter))
        self.lasts -= 1
        if self.lasts < 0:
            return Answer("error", 0)
        if tokens > self.window or (fault == "wrong_window" and is_past and self.remainder % 2):
            return Answer("refused", self.latency)
        if fault == "hang" and is_past:
            return Answer("late", math.inf)
        is_full = fault == "shared_cache" and together * tokens > self.window
        if (fault == "wrong_window" and is_past) or is_full or self.rng.random() < self.errors:
            return Answer("error", self.latency)
        is_lost = {
            "truncation": (1 - depth) * tokens > self.at,
            "sliding_window": (1 - depth) * tokens > self.at,
            "cliff": is_past,
            "remainder": is_past and tokens % self.period == self.remainder % self.period,
            "cache_corruption": is_repeat,
            "batch_corruption": together > 1,
        }.get(fault, False)
        half_at = self.half_at / (2 if self.loses_middle and 0.2 < depth < 0.8 else 1)
        ability = 1 / (1 + (tokens / half_at) ** (self.steepness / math.log(2)))
        is_found = not is_lost and random.Random(prompt).random() < ability and self.rng.random() >= self.misses
        outcome = "foreign" if fault == "leak" and together > 1 else "found" if is_found else "missed"
        usage = (read, is_cached * read) if self.has_usage else (None, None)
        return Answer(outcome, seconds, *usage, ran_on=fault == "missed_end")


def drawn(kind, seed):
    """A deployment of that kind, at a random size and speed, with its fault at a random place."""
    rng = random.Random(f"{kind} {seed}")

    def between(low, high):
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    window = 2 ** rng.randint(12, 17)
    # A prompt of the whole window takes 0.5 to 10 seconds, or on a slow one 20 to 600.
    whole = between(20, 600) if kind == "slow" else between(0.5, 10)
    deployment = Deployment(
        fault=kind if kind in FAULTS else None,
        window=window,
        at=int(between(800, 0.8 * window)),
        period=rng.choice([2, 4, 8]),
        remainder=rng.randrange(8),
        has_usage=rng.random() < 0.75,
        tokens_per_second=window * (1 + window / 50_000) / whole,
        latency=between(1, 5) if kind == "slow" else between(0.05, 1),
        jitter=0.1,
        misses=0.01,
        rng=rng,
    )
    if kind in ("cliff", "remainder", "cache_corruption", "batch_corruption"):
        deployment.strength = rng.uniform(0.9 if kind == "cliff" else 0.7, 1)
    if kind == "remainder":
        deployment.at = int(between(500, 0.4 * window))
    if kind == "leak":
        deployment.strength = rng.uniform(0.2, 1)
    if kind == "weak":
        deployment.half_at, deployment.steepness = between(1500, window), rng.uniform(1, 4)
        deployment.loses_middle = rng.random() < 0.5
    if kind == "noisy":
        deployment.misses, deployment.errors = rng.uniform(0.02, 0.2), rng.uniform(0, 0.1)
        deployment.jitter = rng.uniform(0.2, 0.7)
    return deployment


def simulate(deployment, seconds=300, seed=0):
    """The checks' verdicts, the seconds that they took, and the tokens that they sent."""
    now, seen = [0.0], set()
    session = Session(deployment.window, seconds, 128, seed, lambda: now[0])
    session.is_exact = deployment.has_usage
    examination, results = examine(session, 1024, True, ()), None

    def result_of(probe, wanted):
        tokens = probe.tokens - probe.text % 8 + probe.padding if probe.tokens else _GREETING
        answer = deployment.answer(tokens, probe.depth, str(probe), probe in seen, len(wanted.probes))
        seen.add(probe)
        if answer.seconds > wanted.seconds:
            return Result(probe, "late", wanted.seconds, "no reply", tokens)
        outcome = "missed" if answer.outcome == "foreign" or (answer.counted and not probe.tokens) else answer.outcome
        outcome = "missed" if outcome == "found" and not probe.tokens else outcome
        flags = {"ran_on": answer.ran_on, "is_foreign": answer.outcome == "foreign"}
        flags["window"] = 0 if answer.outcome == "refused" else None
        return Result(probe, outcome, answer.seconds, "something", tokens, answer.counted, answer.cached, **flags)

    try:
        while wanted := examination.send(results):
            results = [result_of(probe, wanted) for probe in wanted.probes]
            now[0] += max(each.seconds for each in results)
    except StopIteration:
        pass
    return verdicts(session, ()), now[0], sum(each.sent_tokens for each in session.results)


def kinds_in(checks):
    return {kind for check in checks if check.verdict == "faulty" for kind in check.kinds}


class Serving:
    """The deployment as a server's `on_post` and `on_get`. `count` gives the tokens of a request."""

    def __init__(self, deployment, count):
        self._deployment, self._count = deployment, count
        self._seen, self._running, self._burst, self._last_value = set(), 0, 0, "0"
        self._lock = threading.Lock()

    def on_get(self, request):
        listed = {"data": [{"id": "acme/small", "max_model_len": self._deployment.window}]}
        return Response(listed) if request.path.endswith("/models") else Response("Not Found", 404)

    def on_post(self, request):
        if not request.path.endswith("completions"):
            return Response("Not Found", 404)
        prompt, tokens = request.prompt, self._count(request)
        value = next((value for _, value in needles_in(prompt)), None)
        depth = prompt.index(value) / len(prompt) if value else 1
        with self._lock:
            self._burst = self._burst + 1 if self._running else 1
            self._running += 1
        if self._deployment.fault in ("shared_cache", "batch_corruption", "leak"):
            time.sleep(0.15)  # for those that were sent with it
        with self._lock:
            answer = self._deployment.answer(tokens, depth, prompt, prompt in self._seen, self._burst)
            self._seen.add(prompt)
            foreign, self._last_value = self._last_value, value or "0"
        time.sleep(min(answer.seconds, 3))
        with self._lock:
            self._running -= 1
        if answer.outcome == "refused":
            return error(400, "The prompt is too long for this model's context length.")
        if answer.outcome in ("error", "late"):
            return error(500, "The engine failed.")
        text = {"found": value or "Hello!", "missed": "It is 1234.", "foreign": foreign}[answer.outcome]
        response = completion(request, text, "length" if answer.ran_on else "stop")
        if not answer.counted:
            return response
        details = {"prompt_tokens_details": {"cached_tokens": answer.cached}}
        return with_fields(response, usage={"prompt_tokens": answer.counted, "completion_tokens": 7, **details})
