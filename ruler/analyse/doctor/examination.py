"""The order of the checks. Those near the window can stall a faulty server, so they go last."""

from collections.abc import Collection, Sequence

from ruler.analyse.doctor import conditions
from ruler.analyse.doctor.lengths import Climb
from ruler.analyse.doctor.records import CHECKS, Check
from ruler.analyse.doctor.session import SHORT, Asking, CannotGoOn, Session

# The share of the time left that each may take, and its usual probes.
_CLIMBING, _CACHE, _REMAINDERS, _CONCURRENCY = (0.4, 3), (0.15, 1.5), (0.25, 8), (0.35, 4)
_SHARE_AT_ONCE = 0.3  # of the window, so that four such prompts overfill it
OPTIONAL = ("stop", "remainder", "cache_answer", "cache_speed", "concurrency", "leak")


def examine(session: Session, room_to_reason: int, ends_turns: bool, skipped: Collection[str]) -> Asking[None]:
    """`ends_turns` is false for a base model, which is not meant to stop."""

    def attempt(names: Sequence[str], asking: Asking[object]) -> Asking[None]:
        if set(names) <= set(skipped):
            return
        session.checking = next(name for name in names if name not in skipped)
        try:
            yield from asking
        except CannotGoOn as reason:
            for name in names:
                if name not in session.checks:
                    session.conclude(name, "unknown", f"{str(reason)[0].upper()}{str(reason)[1:]}.")

    yield from attempt(["anchor"], conditions.anchor(session, room_to_reason))
    if session.checks["anchor"].verdict != "sound":
        return
    if ends_turns:
        yield from attempt(["stop"], conditions.stop(session))
    else:
        session.conclude("stop", "sound", "A prompt with no chat template has no turn to end.")
    yield from attempt(["leak"], conditions.leaks(session))

    climb = Climb(session)

    def fits(length: int, allowance: tuple[float, float]) -> bool:
        return allowance[1] * session.expected_seconds(length) <= allowance[0] * session.seconds_left

    def longest(allowance: tuple[float, float]) -> int:
        session.lacked_time |= not fits(climb.easy[-1], allowance)
        return max((each for each in climb.easy if fits(each, allowance)), default=SHORT)

    def climbing(is_last: bool) -> Asking[str | None]:
        """Returns why it stopped short, if it did."""
        session.checking = "window"
        try:
            while not climb.is_over and (is_last or (len(climb.rungs) > 1 and fits(climb.rungs[0], _CLIMBING))):
                yield from climb.step()
        except CannotGoOn as reason:
            climb.is_over = True
            return str(reason)
        return None

    reason = yield from climbing(is_last=False)
    yield from attempt(["cache_answer", "cache_speed"], conditions.cache(session, longest(_CACHE)))
    yield from attempt(["remainder"], conditions.remainders(session, longest(_REMAINDERS)))
    length = int(_SHARE_AT_ONCE * (session.window or climb.top))
    session.lacked_time |= not fits(length, _CONCURRENCY)
    if not (SHORT <= length <= session.reached and fits(length, _CONCURRENCY)):
        length = longest(_CONCURRENCY)
    yield from attempt(["concurrency"], conditions.concurrency(session, length, needles=length <= climb.easy[-1]))
    before = len(session.results)
    reason = reason or (yield from climbing(is_last=True))
    odd = [each.probe.tokens for each in session.results[before:] if each.outcome == "missed"]
    if odd and odd[-1] in climb.easy and "remainder" in session.checks and not session.checks["remainder"].kinds:
        del session.checks["remainder"]  # a miss that a longer prompt made good may be a remainder's
        yield from attempt(["remainder"], conditions.remainders(session, odd[-1]))
    climb.conclude(reason)


def verdicts(session: Session, skipped: Collection[str]) -> list[Check]:
    """One for each check, also after an examination that was broken off."""
    conditions.note_any_leak(session)
    anchor = session.checks.get("anchor")
    reason = "It needs a short text to work." if anchor and anchor.verdict != "sound" else "It was not reached."
    return [session.checks.get(name) or Check(name, "unknown", reason) for name in CHECKS if name not in skipped]
