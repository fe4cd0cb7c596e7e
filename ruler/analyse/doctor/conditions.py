"""The checks that change a condition, at a length where the model is known to find the needle."""

import math
from dataclasses import replace
from functools import partial
from itertools import count
from statistics import median

from ruler.analyse.doctor.records import Check, Result
from ruler.analyse.doctor.session import SHORT, Asking, Session, first_miss, found_in, share

_ANCHOR_PASSES, _ANCHOR_MISSES = 4, 3
_GREETING_LIMITS = (128, 512)
_PERIOD = 8  # tokens
_FASTER, _MUCH_FASTER = 0.6, 0.25  # the share of the time for reading a prompt that is left
_MEASURABLE = 0.1  # seconds
_BLOCKS = 4200  # tokens. Some models reuse no prefix under a block of 2,096
_AT_ONCE, _AT_ONCE_SHORT, _MOST_ROUNDS = 4, 8, 6
_CHANCE = 0.002  # at most, that luck alone makes requests at once look so much worse


def anchor(session: Session, room_to_reason: int) -> Asking[None]:
    (first,) = yield from session.at_once([session.fresh(SHORT)])
    if first.is_reasoning or (first.ran_on and not first.is_found):
        session.reply_limit = max(session.reply_limit, room_to_reason)
    results = [first] if first.is_found else []
    while found_in(results) < _ANCHOR_PASSES and len(results) - found_in(results) < _ANCHOR_MISSES:
        results.append((yield from session.one(session.fresh(SHORT))))
    text = f"It finds {share(results)} needles in {SHORT} tokens."
    if found_in(results) >= _ANCHOR_PASSES:
        session.conclude("anchor", "sound", text)
    elif (missed := first_miss(results)).is_answered:
        text += f" It said {missed.said!r}. The model may be too weak to check, or its template or --mode wrong."
        session.checks["anchor"] = Check("anchor", "unknown", text, shown_by=[[missed.probe]])
    else:
        session.fault("anchor", f"{text} One failed with {missed.said!r}.", [], [missed.probe])


def stop(session: Session) -> Asking[None]:
    """A wordy model ends a greeting at last, and a needle's short answer."""
    results = []
    for limit in _GREETING_LIMITS:
        most = max(limit, session.reply_limit)
        greeting = replace(session.fresh(0), reply_limit=min(most, (session.window or 2 * most) // 2))
        results.append((yield from session.one(greeting)))
        if results[-1].is_answered and not results[-1].ran_on:
            session.conclude("stop", "sound", "A greeting ends by itself.")
            return
    last, needles = results[-1], [each for each in session.results if each.is_found]
    if last.ran_on and 2 * sum(each.ran_on for each in needles) >= len(needles):
        text = f"Asked to say hello, it ran on, also with room for {last.probe.reply_limit} tokens: {last.said!r}."
        session.fault("stop", text, ["missed_end"], [last.probe])
    else:
        session.conclude("stop", "unknown", f"A greeting did not end, but other replies do: {last.said!r}.")


def remainders(session: Session, length: int) -> Asking[None]:
    first, results = session.fresh(length - 5 * _PERIOD), []
    for padding in range(_PERIOD):
        results.append((yield from session.one(session.padded(first, padding))))
    good = [padding for padding, result in enumerate(results) if result.is_found]
    bad = [padding for padding in range(_PERIOD) if padding not in good]
    turns = count()

    def at(remainder: int) -> Asking[Result]:
        return session.one(session.padded(first, remainder + _PERIOD * (next(turns) // 2 % 4)))

    for padding in bad[:3] if good else ():
        if split := (yield from session.split(partial(at, padding), partial(at, good[0]))):
            period = next(each for each in (2, 4, _PERIOD) if {(p + each) % _PERIOD for p in bad} == set(bad))
            missed = first_miss(split[0])
            tokens = missed.counted_tokens or (missed.sent_tokens if session.is_exact else None)
            which = f"a length of {tokens % period} modulo {period}" if tokens else f"one length in every {period}"
            text = f"Near {length:,} tokens, the needle is found {share(split[0])} times at {which}, and "
            text += f"{share(split[1])} at another."
            session.fault("remainder", text, ["remainder"], [missed.probe], starts_at=length)
            return
    if good:
        session.conclude("remainder", "sound", f"Near {length:,} tokens, no length modulo {_PERIOD} fails.")
    else:
        session.conclude("remainder", "unknown", f"The model missed this needle at every length near {length:,}.")


def cache(session: Session, length: int) -> Asking[None]:
    colds: list[Result] = []

    def cold() -> Asking[Result]:
        colds.append((yield from session.one(session.fresh(length))))
        return colds[-1]

    def warm() -> Asking[Result]:
        return session.one(colds[-1].probe)

    warms: list[Result] = []
    for _ in range(3):
        if (yield from cold()).is_found:  # its first repeat may miss a sound cache
            warms += [(yield from warm()), (yield from warm())]
            if _share_left(session, colds, warms) < _MUCH_FASTER:
                break
    if not warms:
        for name in ("cache_answer", "cache_speed"):
            session.conclude(name, "unknown", f"The model missed the needle at {length:,} tokens before any cache.")
        return
    _judge_speed(session, length, colds, warms)
    if found_in(warms) < len(warms) and (split := (yield from session.split(warm, cold))):
        missed = first_miss(split[0])
        text = f"At {length:,} tokens, the needle is found {share(split[1])} times at first, and {share(split[0])} "
        text += f"when the same prompt is sent again. It then said {missed.said!r}."
        session.fault("cache_answer", text, ["cache_corruption"], [missed.probe], [missed.probe])
    else:
        session.conclude("cache_answer", "sound", f"A prompt of {length:,} tokens is answered as well when repeated.")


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
    is_measurable, has_hit = not math.isnan(left), 2 * max(counts, default=0) > length
    if left < _FASTER or (has_hit and not is_measurable):
        session.conclude("cache_speed", "sound", text)
    elif length < min(_BLOCKS, 0.4 * (session.window or _BLOCKS * 3)):
        session.conclude("cache_speed", "unknown", f"{text} That may be too short for its cache.")
    elif is_measurable or counts:
        session.fault("cache_speed", text, ["no_cache_hits"], [warms[0].probe], [warms[0].probe])
    else:
        session.conclude("cache_speed", "unknown", f"{text} That is too close to the time of a short prompt to tell.")


def concurrency(session: Session, length: int) -> Asking[None]:
    """Errors are set against those of all earlier probes that were no longer, and misses against new controls."""
    earlier = [each.is_answered for each in session.alone if each.probe.tokens <= length and each.outcome != "void"]
    together: list[Result] = []
    alone: list[Result] = []
    for _ in range(_MOST_ROUNDS):
        probes = [session.fresh(length) for _ in range(_AT_ONCE)]
        results = yield from session.at_once(probes)
        together += [each for each in results if each.outcome != "void" and not each.is_foreign]
        answered, failed = [each for each in together if each.is_answered], [e for e in together if not e.is_answered]
        at_once = f"When {_AT_ONCE} prompts of {length:,} tokens are sent at once"
        if _is_worse([each.is_answered for each in together], earlier):
            text = (
                f"{at_once}, {len(failed)} of {len(together)} fail, such as with {failed[0].said!r}. Alone, they work."
            )
            session.fault("concurrency", text, ["shared_cache"], probes, starts_at=length)
            return
        if 2 * found_in(answered) < len(answered):
            for _ in range(_AT_ONCE - len(alone) // 3):
                alone.append((yield from session.one(session.fresh(length))))
        if _is_worse([each.is_found for each in answered], [each.is_found for each in alone]):
            text = f"{at_once}, the needle is found {share(answered)} times, and one at a time {share(alone)}. "
            text += f"One said {first_miss(answered).said!r}."
            session.fault("concurrency", text, ["batch_corruption"], probes, starts_at=length)
            return
        is_weak = len(alone) - found_in(alone) > 1
        if 5 * len(failed) <= len(together) and (is_weak or 2 * found_in(answered) >= len(answered)):
            break
    if len(together) < 2:
        session.conclude("concurrency", "unknown", "A rate limit or a leak spoilt the probes.")
    elif 5 * len(failed) > len(together):
        session.conclude(
            "concurrency", "unknown", f"{at_once}, {len(failed)} of {len(together)} fail, maybe by chance."
        )
    else:
        session.conclude("concurrency", "sound", f"It answers {_AT_ONCE} prompts of {length:,} tokens at once.")


def _is_worse(suspects: list[bool], controls: list[bool]) -> bool:
    """By Fisher's exact test."""
    passed, total = sum(suspects) + sum(controls), len(suspects) + len(controls)
    ways = sum(
        math.comb(len(suspects), each) * math.comb(len(controls), passed - each) for each in range(sum(suspects) + 1)
    )
    return ways / math.comb(total, passed) < _CHANCE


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
