"""The time and the results that all checks share, and the test by which they tell a fault from bad luck."""

import math
import random
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import TypeVar

from ruler.analyse.doctor.records import Check, Probe, Result, Round, Verdict

T = TypeVar("T")
Asking = Generator[Round, list[Result], T]
Trial = Callable[[], Asking[Result]]

SHORT = 400  # tokens
_TRIES = 5
# A sequential test of "95% of probes fit the fault" against "75% do", as they may for a model that fades steeply.
# A probe that fits earns one point, and one that does not loses seven. Where probes are slow, fewer points will do.
_SLIP, _PROVEN, _PROVEN_IF_SLOW, _REFUTED, _MOST_PAIRS = 7, 18, 10, -14, 24
_SLOW = 0.03  # the share of the time left that a pair of probes takes
_GROWTH = 1.3  # a prompt's time grows as this power of its length, about
_PATIENCE, _LEAST_DEADLINE = 5, 20  # a deadline is so many times the expected seconds, and so many more


class CannotGoOn(Exception):
    """Why a check cannot be finished."""


class Session:
    def __init__(
        self, window: int | None, seconds: float, reply_limit: int, seed: int, now: Callable[[], float]
    ) -> None:
        self.window, self.reply_limit = window, reply_limit
        self.results: list[Result] = []
        self.alone: list[Result] = []  # those that were sent one at a time
        self.checks: dict[str, Check] = {}
        self.is_exact = False  # whether lengths are counted with the model's own tokenizer
        self.fades_at: int | None = None  # the length at which a weak model begins to miss needles
        self.stopped: str | None = None  # why nothing more can be sent
        self._now, self._end, self._rng = now, now() + seconds, random.Random(seed)
        self._seconds_at: dict[int, float] = {}  # of a prompt that is alone and not cached, by length

    @property
    def seconds_left(self) -> float:
        return self._end - self._now()

    @property
    def has_usage(self) -> bool:
        return any(result.counted_tokens for result in self.results)

    def conclude(self, name: str, verdict: Verdict, text: str) -> None:
        self.checks[name] = Check(name, verdict, text)

    def fault(
        self, name: str, text: str, kinds: Sequence[str], *shown_by: Sequence[Probe], starts_at: int | None = None
    ) -> None:
        self.checks[name] = Check(name, "faulty", text, kinds, shown_by, starts_at)

    def fresh(self, tokens: int, depth: float = 0.5) -> Probe:
        return Probe(tokens, self.reply_limit, depth, self._rng.getrandbits(48), self._rng.getrandbits(48))

    def padded(self, probe: Probe, padding: int) -> Probe:
        return replace(probe, padding=padding, opening=self._rng.getrandbits(48))

    def expected_seconds(self, tokens: int) -> float:
        if not self._seconds_at:
            return 0
        nearest = min(self._seconds_at, key=lambda length: abs(math.log(length / max(1, tokens))))
        return float(self._seconds_at[nearest] * max(tokens / nearest, 0.5) ** _GROWTH)

    def at_once(self, probes: Sequence[Probe]) -> Asking[list[Result]]:
        if self.stopped:
            raise CannotGoOn(self.stopped)
        expected, left = sum(self.expected_seconds(probe.tokens) for probe in probes), self.seconds_left
        if expected >= left:
            raise CannotGoOn("there was no time")
        deadline = _PATIENCE * expected + _LEAST_DEADLINE if expected and probes[0].tokens else left
        is_cold = all(result.probe != probes[0] for result in self.results)
        results = yield Round(probes, min(deadline, left))
        self.results += results
        self.alone += results if len(probes) == 1 else []
        if self.stopped:
            raise CannotGoOn(self.stopped)
        if deadline >= left and any(result.outcome == "late" for result in results):
            raise CannotGoOn("there was no time")
        if is_cold and len(probes) == 1 and probes[0].tokens and results[0].is_answered:
            self._seconds_at[probes[0].tokens] = results[0].seconds
        return results

    def one(self, probe: Probe) -> Asking[Result]:
        """An error must come five times to count, and a missed deadline twice."""
        outcomes = []
        for _ in range(_TRIES):
            (result,) = yield from self.at_once([probe])
            outcomes.append(result.outcome)
            if result.is_answered or result.outcome == "refused" or outcomes.count("late") == 2:
                return result
        if "void" in outcomes:
            raise CannotGoOn(f"its probes showed nothing ({result.said})")
        return result

    def split(self, suspect: Trial, control: Trial) -> Asking[tuple[list[Result], list[Result]] | None]:
        """The results of both, if the suspect nearly always fails where its control passes."""
        suspects: list[Result] = []
        controls: list[Result] = []
        for pairs in range(1, _MOST_PAIRS + 1):
            controls.append((yield from control()))
            suspects.append((yield from suspect()))
            slips = found_in(suspects) + pairs - found_in(controls)
            points = 2 * pairs - slips - _SLIP * slips
            is_slow = controls[-1].seconds + suspects[-1].seconds > _SLOW * self.seconds_left
            if points >= (_PROVEN_IF_SLOW if is_slow else _PROVEN):
                return suspects, controls
            if points <= _REFUTED:
                break
        return None


def found_in(results: Sequence[Result]) -> int:
    return sum(result.is_found for result in results)


def share(results: Sequence[Result]) -> str:
    return f"{found_in(results)} of {len(results)}"


def first_miss(results: Sequence[Result]) -> Result:
    return next(result for result in results if not result.is_found)
