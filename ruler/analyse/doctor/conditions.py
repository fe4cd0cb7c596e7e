"""The checks that change a condition, at a length where the model is known to find the needle."""

import math
from dataclasses import replace
from functools import partial
from itertools import count
from statistics import median

from ruler.analyse.doctor.records import Check, Probe, Result
from ruler.analyse.doctor.session import SHORT, Asking, CannotGoOn, Session, first_miss, found_in, share

_ANCHOR_PASSES, _ANCHOR_MISSES = 4, 3
_LEAST_ROOM = 1024  # tokens for reasoning
_GREETING_LIMITS = (512, 2048)
_PERIOD = 8  # tokens
_FASTER, _MUCH_FASTER = 0.6, 0.25  # the share of the time for reading a prompt that is left
_MEASURABLE = 0.1  # seconds
_BLOCKS = 4200  # tokens. Some models reuse no prefix under a block of 2,096
_REPEATS = 4  # the first may miss a sound cache
_AT_ONCE, _AT_ONCE_SHORT = 4, 8


def anchor(session: Session, room_to_reason: int) -> Asking[None]:
    (first,) = yield from session.at_once([session.fresh(SHORT)])
    if first.is_reasoning or (first.ran_on and not first.is_found):
        session.reply_limit = max(session.reply_limit, room_to_reason)
    results = [first] if first.is_found else []
    while found_in(results) < _ANCHOR_PASSES and len(results) - found_in(results) < _ANCHOR_MISSES:
        results.append((yield from session.one(session.fresh(SHORT))))
        if results[-1].outcome == "refused" and session.reply_limit > _LEAST_ROOM:  # its window may be small
            session.reply_limit, results = _LEAST_ROOM, []
    text = f"It finds {share(results)} needles in {SHORT} tokens."
    if found_in(results) >= _ANCHOR_PASSES:
        session.conclude("anchor", "sound", text)
    elif (missed := first_miss(results)).is_answered:
        text += f" It said {missed.said!r}. The model may be too weak to check, or its template or --mode wrong."
        session.checks["anchor"] = Check("anchor", "unknown", text, shown_by=[[missed.probe]])
    elif missed.outcome == "refused":
        session.conclude("anchor", "unknown", f"It refuses the request ({missed.said}). Check the flags that you gave.")
    else:
        session.fault("anchor", f"{text} One failed with {missed.said!r}.", [], [missed.probe])


def stop(session: Session) -> Asking[None]:
    """A model that is only wordy may fill a needle's reply limit, but ends a greeting at last."""
    needles = [each for each in session.results if each.is_answered]
    if 2 * sum(each.ran_on for each in needles) < len(needles):
        session.conclude("stop", "sound", "Replies end by themselves.")
        return
    for limit in _GREETING_LIMITS:
        limit = min(max(limit, session.reply_limit), (session.window or 2 * limit) // 2)
        last = yield from session.one(replace(session.fresh(0), reply_limit=limit))
        if last.is_reasoning or not last.is_answered:
            raise CannotGoOn(f"a greeting got no answer ({last.said})")
        if not last.ran_on:
            session.conclude("stop", "sound", "The model is wordy, but a greeting ends by itself.")
            return
        if 30 * last.seconds > session.seconds_left:
            break
    text = f"Asked to say hello, it ran on, also with room for {limit:,} tokens: {last.said!r}."
    session.fault("stop", text, ["missed_end"], [last.probe])


def remainders(session: Session, length: int) -> Asking[None]:
    first, results = session.fresh(length - 5 * _PERIOD), []
    for padding in range(_PERIOD):
        results.append((yield from session.one(session.padded(first, padding))))
    good = [padding for padding, result in enumerate(results) if result.is_found]
    bad = [padding for padding in range(_PERIOD) if padding not in good]
    turns = count()

    def at(remainder: int) -> Asking[Result]:
        return session.one(session.padded(first, remainder + _PERIOD * (next(turns) // 2 % 4)))

    if not good:
        session.conclude("remainder", "unknown", f"The model missed this needle at every length near {length:,}.")
        return
    for padding in bad[:2]:
        found = yield from session.contrast(partial(at, padding), partial(at, good[0]))
        if found.verdict != "sound":
            period = next(each for each in (2, 4, _PERIOD) if {(p + each) % _PERIOD for p in bad} == set(bad))
            missed = first_miss(found.suspects)
            tokens = missed.counted_tokens or (missed.sent_tokens if session.is_exact else None)
            which = f"a length of {tokens % period} modulo {period}" if tokens else f"one length in every {period}"
            text = f"Near {length:,} tokens, the needle is found {share(found.suspects)} times at {which}, and "
            text += f"{share(found.controls)} at another."
            session.checks["remainder"] = Check(
                "remainder", found.verdict, text, ["remainder"], [[missed.probe]], length
            )
            return
    session.conclude("remainder", "sound", f"Near {length:,} tokens, no length modulo {_PERIOD} fails.")


def cache(session: Session, length: int) -> Asking[None]:
    colds: list[Result] = []

    def cold() -> Asking[Result]:
        colds.append((yield from session.one(session.fresh(length))))
        return colds[-1]

    def warm() -> Asking[Result]:
        return session.one(colds[-1].probe)

    warms: list[Result] = []
    for _ in range(3):
        if (yield from cold()).is_found:
            for _ in range(2 if warms or 25 * colds[-1].seconds > session.seconds_left else _REPEATS):
                warms.append((yield from warm()))
            if _share_left(session, colds, warms) < _MUCH_FASTER:
                break
    if not warms:
        for name in ("cache_answer", "cache_speed"):
            session.conclude(name, "unknown", f"The model missed the needle at {length:,} tokens before any cache.")
        return
    if failed := [each for each in (*colds, *warms) if not each.is_answered]:
        session.conclude("cache_speed", "unknown", f"A prompt of {length:,} tokens {failed[0].failure}.")
    else:
        _judge_speed(session, length, colds, warms)
    found = (yield from session.contrast(warm, cold)) if found_in(warms) < len(warms) else None
    if not found or found.verdict == "sound":
        session.conclude("cache_answer", "sound", f"A prompt of {length:,} tokens is answered as well when repeated.")
        return
    missed = first_miss(found.suspects)
    text = f"At {length:,} tokens, the needle is found {share(found.controls)} times at first, and "
    text += f"{share(found.suspects)} when the same prompt is sent again. It then said {missed.said!r}."
    twice = [[missed.probe], [missed.probe]]
    session.checks["cache_answer"] = Check("cache_answer", found.verdict, text, ["cache_corruption"], twice)


def _share_left(session: Session, colds: list[Result], warms: list[Result]) -> float:
    """Of the time for reading the prompt, or NaN if that is lost in the noise. Noise only ever adds time."""
    short = [each.seconds for each in session.results if each.probe.tokens == SHORT and each.is_answered]
    cold, warm = (min(each.seconds for each in results) - min(short) for results in (colds, warms))
    noise = median(short[:_ANCHOR_PASSES]) - min(short[:_ANCHOR_PASSES])
    return warm / cold if cold > max(_MEASURABLE, 4 * noise, min(short) / 2) else math.nan


def _judge_speed(session: Session, length: int, colds: list[Result], warms: list[Result]) -> None:
    cold, warm = (min(each.seconds for each in results) for results in (colds, warms))
    counts = [each.cached_tokens for each in warms if each.cached_tokens is not None]
    text = f"A prompt of {length:,} tokens takes {cold:.2f} s, and {warm:.2f} s when it is repeated."
    text += f" The server says that {max(counts):,} tokens came from its cache." if counts else ""
    left = _share_left(session, colds, warms)
    has_hit, may_reason = 2 * max(counts, default=0) > length, session.reply_limit >= _LEAST_ROOM
    if left < _FASTER or (has_hit and math.isnan(left)):
        session.conclude("cache_speed", "sound", text)
    elif length < min(_BLOCKS, 0.4 * (session.window or math.inf)):
        session.conclude("cache_speed", "unknown", f"{text} That may be too short for its cache.")
    elif has_hit or (not counts and (may_reason or math.isnan(left))):
        session.conclude("cache_speed", "unknown", f"{text} The time for reading it is lost in the rest.")
    else:
        session.fault("cache_speed", text, ["no_cache_hits"], [warms[0].probe], [warms[0].probe])


def concurrency(session: Session, length: int, needles: bool) -> Asking[None]:
    """`needles` says whether the model finds them at this length."""
    waiting: list[Result] = []
    probes: list[Probe] = []

    def send_round() -> Asking[None]:
        probes[:] = [session.fresh(length) for _ in range(_AT_ONCE)]
        results = yield from session.at_once(probes)
        waiting.extend(each for each in results if each.outcome != "void" and not each.is_foreign)
        if len(waiting) < 2:
            unanswered = next((each for each in results if not each.is_answered), results[0])
            raise CannotGoOn(f"its probes showed nothing ({unanswered.said})")

    def together() -> Asking[Result]:
        if not waiting:
            yield from send_round()
        return waiting.pop()

    yield from send_round()
    has_error = not all(each.is_answered for each in waiting)
    if has_error or (needles and found_in(waiting) < len(waiting) - 1):
        found = yield from session.contrast(together, lambda: session.one(session.fresh(length)), needles=not has_error)
        if found.verdict != "sound":
            failed = [each for each in found.suspects if not (each.is_answered if has_error else each.is_found)]
            text = f"When {_AT_ONCE} prompts of {length:,} tokens are sent at once, {len(failed)} of "
            text += f"{len(found.suspects)} {'fail, as with' if has_error else 'miss, as in'} {failed[0].said!r}. "
            text += f"One at a time, the needle is found {share(found.controls)} times."
            kinds = ["shared_cache" if has_error else "batch_corruption"]
            session.checks["concurrency"] = Check("concurrency", found.verdict, text, kinds, [probes], length)
            return
    text = f"It answers {_AT_ONCE} prompts of {length:,} tokens at once."
    if _AT_ONCE * length > (session.window or 0):
        session.conclude("concurrency", "sound", text)
    else:
        session.conclude("concurrency", "unknown", f"{text} Together they would not fill its window.")


def leaks(session: Session) -> Asking[None]:
    results = yield from session.at_once([session.fresh(SHORT) for _ in range(_AT_ONCE_SHORT)])
    if (answered := sum(each.is_answered for each in results)) > 1:
        session.conclude("leak", "sound", f"No reply had another request's needle, also with {answered} at once.")
    else:
        session.conclude("leak", "unknown", f"It did not answer several at once ({first_miss(results).said}).")


def note_any_leak(session: Session) -> None:
    """No weakness can make up another request's random number, so once is enough."""
    if leaked := [place for place, each in enumerate(session.results) if each.is_foreign]:
        around = [each.probe for each in session.results[max(0, leaked[0] - 3) : leaked[0] + 4]]
        text = f"{len(leaked)} of {len(session.results)} replies had another request's needle, "
        session.fault("leak", f"{text}such as {session.results[leaked[0]].said!r}.", ["leak"], around)
