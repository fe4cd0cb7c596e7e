"""The time and the results that all checks share, and the test by which they tell a fault from bad luck."""

import math
import random
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from ruler.analyse.doctor.records import Check, Probe, Result, Round, Verdict

T = TypeVar("T")
Asking = Generator[Round, list[Result], T]
Trial = Callable[[], Asking[Result]]

SHORT = 400  # tokens
_TRIES = 5
_LUCK, _MOST_PAIRS = 0.001, 30  # the chance of so clear a contrast where there is no fault
_SLOW, _PAIRS_IF_SLOW = 0.03, 5  # the share of the time left that a pair of probes takes; and the clean pairs that do
_GROWTH = 1.3  # a prompt's time grows as this power of its length, about
_PATIENCE, _LEAST_DEADLINE = 5, 20  # a deadline is so many times the expected seconds, and so many more


class CannotGoOn(Exception):
    """Why a check cannot be finished."""


@dataclass
class Contrast:
    """The probes of a condition that may be faulty, and of its control."""

    suspects: list[Result]
    controls: list[Result]
    verdict: Verdict = "unknown"


class Session:
    def __init__(
        self, window: int | None, seconds: float, reply_limit: int, seed: int, now: Callable[[], float]
    ) -> None:
        self.window, self.reply_limit = window, reply_limit
        self.results: list[Result] = []
        self.checks: dict[str, Check] = {}
        self.is_exact = False  # whether lengths are counted with the model's own tokenizer
        self.reached = 0  # the longest prompt that was taken whole
        self.fades_at: int | None = None  # the length at which a weak model begins to miss needles
        self.checking = "anchor"  # the check that is blamed if the server goes down
        self.stopped: str | None = None  # why nothing more can be sent
        self.lacked_time = False  # whether a probe was left out or shortened to keep the time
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
        results = yield from self._send(probes)
        yield from self._check_still_up(results)
        return results

    def one(self, probe: Probe) -> Asking[Result]:
        result = yield from self._send_with_retries(probe)
        yield from self._check_still_up([result])
        return result

    def _send(self, probes: Sequence[Probe]) -> Asking[list[Result]]:
        if self.stopped:
            raise CannotGoOn(self.stopped)
        expected, left = sum(self.expected_seconds(probe.tokens) for probe in probes), self.seconds_left
        if expected >= left:
            self.lacked_time = True
            raise CannotGoOn("there was no time")
        deadline = _PATIENCE * expected + _LEAST_DEADLINE if expected and probes[0].tokens else left
        is_cold = all(result.probe != probes[0] for result in self.results)
        results = yield Round(probes, min(deadline, left))
        self.results += results
        if self.stopped:
            raise CannotGoOn(self.stopped)
        if deadline >= left and any(result.outcome == "late" for result in results):
            self.lacked_time = True
            stall = f": a prompt of {probes[0].tokens:,} tokens had no reply after {left:.0f} s, which may be a hang"
            raise CannotGoOn("there was no time" + (stall if left > _PATIENCE * expected + 1 else ""))
        if is_cold and len(probes) == 1 and probes[0].tokens and results[0].is_answered:
            self._seconds_at[probes[0].tokens] = results[0].seconds
        return results

    def _send_with_retries(self, probe: Probe) -> Asking[Result]:
        """An error must come five times to count, and a missed deadline twice."""
        outcomes = []
        for _ in range(_TRIES):
            (result,) = yield from self._send([probe])
            outcomes.append(result.outcome)
            if result.is_answered or result.outcome == "refused" or outcomes.count("late") == 2:
                return result
        if "void" in outcomes:
            raise CannotGoOn(f"its probes showed nothing ({result.said})")
        return result

    def _check_still_up(self, results: Sequence[Result]) -> Asking[None]:
        """A server that has gone down fails every later probe, which would say nothing about their checks."""
        failed = next((each for each in results if each.outcome in ("error", "late")), None)
        if not failed or self.checking == "anchor":
            return
        if (yield from self._send_with_retries(self.fresh(SHORT))).is_answered:
            return
        name, what, kinds = self.checking, f"A prompt of {failed.probe.tokens:,} tokens", []
        if len(results) > 1:
            name, kinds = "concurrency", ["shared_cache"]
            what = f"Of {len(results)} prompts of {failed.probe.tokens:,} tokens at once, one"
        elif name == "window":
            kinds = failed.window_faults
        text = f"{what} {failed.failure}, and so did short ones after it, so restart the server."
        self.fault(name, text, kinds, [each.probe for each in results], starts_at=failed.probe.tokens)
        self.stopped = "the server has stopped answering"
        raise CannotGoOn(self.stopped)

    def contrast(self, suspect: Trial, control: Trial, chance: float = 0.5, needles: bool = True) -> Asking[Contrast]:
        """A probe fits a fault if it is a suspect that fails, or a control that works. With no fault, at most the
        share `chance` of them do. Without `needles`, any answer works."""
        found, fits = Contrast([], []), 0
        for pairs in range(1, _MOST_PAIRS + 1):
            found.controls.append(good := (yield from control()))
            if not good.is_answered:
                raise CannotGoOn(f"its control {good.failure}")
            found.suspects.append(bad := (yield from suspect()))
            fits += good.is_found + (not bad.is_found) if needles else 1 + (not bad.is_answered)
            is_slow = good.seconds + bad.seconds > _SLOW * self.seconds_left
            if _tail(fits, 2 * pairs, chance) < _LUCK or (is_slow and fits == 2 * pairs >= 2 * _PAIRS_IF_SLOW):
                return replace(found, verdict="faulty")
            # The longer it takes, the more must fit for it to go on.
            if fits < 2 * pairs * chance + (pairs - (2 if is_slow else 6)) * (1 - chance) / 2:
                return replace(found, verdict="sound")
        return found


def _tail(count: int, total: int, chance: float) -> float:
    return sum(math.comb(total, k) * chance**k * (1 - chance) ** (total - k) for k in range(count, total + 1))


def found_in(results: Sequence[Result]) -> int:
    return sum(result.is_found for result in results)


def share(results: Sequence[Result]) -> str:
    return f"{found_in(results)} of {len(results)}"


def first_miss(results: Sequence[Result]) -> Result:
    return next(result for result in results if not result.is_found)
