"""The checks that climb through the lengths: the window, silent cuts, the needle's place, and cliffs."""

import math
from collections.abc import Callable

from ruler.analyse.doctor.records import Result
from ruler.analyse.doctor.session import SHORT, Asking, CannotGoOn, Session, first_miss, found_in, share

NAMES = ("window", "cut", "reach", "cliff")
_PLACES = {0.0: "start", 0.5: "middle", 1.0: "end"}
UNKNOWN_WINDOW = 2**17
_FIRST_RUNG, _LAST_SAFE_RUNG = 1.7 * SHORT, 0.47  # in tokens, and as a share of the window
_NARROW, _CLEARANCE = 1.2, 1.1  # the ratio of a bracket's ends, and how far outside them it is confirmed
_FADING = 0.75  # a model that fades steeply may find that share just under a bracket, and miss as many just over it
_SURELY_CUT, _CUT, _MAYBE_CUT = 0.85, 0.95, 0.98  # the share of a prompt that the server counts
_PADDINGS = (24, 48)  # tokens. It takes two, as replicas may differ in their templates by about one of them
_NEARLY = 0.95  # of a length, within which a refusal may be only a difference in counting


class Climb:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.good = [SHORT]  # the lengths at which the needle is found in every place
        self.is_over = False  # whether a fault or a refusal has ended it
        self._refuses_more = False
        self._is_counted = session.is_exact or session.has_usage
        window = session.window or UNKNOWN_WINDOW
        self.top = int((0.98 if self._is_counted else 0.85) * window) - session.reply_limit - 16
        session.reached = SHORT
        rungs = (int(_LAST_SAFE_RUNG * window / 2**step) for step in range(20))
        self.rungs = [*sorted(each for each in rungs if _FIRST_RUNG <= each < self.top), self.top]

    def step(self) -> Asking[None]:
        """Check the next length. Once a fault has hidden the needles, only the window and the count are left."""
        session, length = self._session, self.rungs[0]
        for depth in (1.0,) if self._is_blind else _PLACES:
            tries = yield from self._tries(length, depth)
            if not tries[-1].is_answered:
                self.is_over = True
                yield from self._explain_error(tries[-1])
                return
            if (yield from self._loses_start(tries[-1])) or (yield from self._count_stalls(tries[-1])):
                self.is_over = True
                return
            if not (self._is_blind or found_in(tries)):
                yield from self._explain_misses(length, depth)
                if self._is_blind:
                    break
        session.reached = max(session.reached, self.rungs.pop(0))
        self.is_over = not self.rungs or "cut" in session.checks
        if not self._is_blind:
            self.good.append(length)

    @property
    def easy(self) -> list[int]:
        """The good lengths, without those at which a weak model may only have been lucky."""
        return [each for each in self.good if each == SHORT or 3 * each < (self._session.fades_at or math.inf)]

    @property
    def _is_blind(self) -> bool:
        return bool(self._session.fades_at or self._session.checks.keys() & NAMES)

    def _tries(self, length: int, depth: float) -> Asking[list[Result]]:
        """Until one is found. The second is one token longer, so that a bad remainder is not taken for a cliff."""
        session = self._session
        first, tries = session.fresh(length, depth), []
        for probe in (first, session.padded(first, 1), session.fresh(length, depth)):
            tries.append((yield from session.one(probe)))
            if tries[-1].outcome != "missed" or self._is_blind:
                break
        return tries

    def _narrowed(self, low: int, high: int, passes: Callable[[int], Asking[bool]]) -> Asking[tuple[int, int]]:
        """As far as the time allows."""
        try:
            while high > _NARROW * low:
                middle = int(math.sqrt(low * high))
                low, high = (middle, high) if (yield from passes(middle)) else (low, middle)
        except CannotGoOn:
            pass  # a wider bracket is still true
        return low, high

    def _loses_start(self, seen: Result) -> Asking[bool]:
        if not seen.is_counted_under(_SURELY_CUT):
            return False
        result = yield from self._session.one(self._session.fresh(seen.probe.tokens, 0.0))
        if result.is_found or not result.is_counted_under(_SURELY_CUT):  # else it only counts otherwise
            return False
        self._note_cut(result)
        return True

    def _count_stalls(self, seen: Result) -> Asking[bool]:
        """A count that stops growing with the prompt shows a cut, however small and whichever part it takes."""
        session, counted = self._session, seen.counted_tokens or 0
        has_grown = any(0 < (each.counted_tokens or 0) < 0.9 * counted for each in session.results)
        if not (has_grown and seen.is_counted_under(_MAYBE_CUT)):
            return False
        for padding in _PADDINGS:
            longer = yield from session.one(session.padded(seen.probe, seen.probe.padding + padding))
            if abs((longer.counted_tokens or 0) - counted) > padding / 3:
                return False
        self._note_cut(seen)
        return True

    def _note_cut(self, result: Result) -> None:
        counted = result.counted_tokens
        text = f"Of {result.sent_tokens:,} tokens it counted {counted:,}, and answered with no error."
        self._session.fault("cut", text, ["truncation"], [result.probe], starts_at=counted)

    def _explain_error(self, result: Result) -> Asking[None]:
        session, low, high = self._session, self._session.reached, result.probe.tokens

        def is_taken(length: int) -> Asking[bool]:
            return (yield from session.one(session.fresh(length, 1.0))).is_answered

        window, is_refused = session.window, result.outcome == "refused"
        names_less = 0 < (result.window or 0) < _NEARLY * (window or 0)
        just_under = int((_NEARLY if self._is_counted else 0.9) * high)
        if is_refused and high == self.top and not names_less and (yield from is_taken(just_under)):
            low, is_expected = just_under, True
        else:
            low, high = yield from self._narrowed(low, high, is_taken)
            is_expected = result.window is not None and not window
        session.reached = low
        if is_expected:
            if not self._refuses_more:  # the needles are yet to be checked there
                self._refuses_more, self.is_over, self.top = True, False, int(0.98 * low)
                self.rungs = [self.top]
            return
        text = f"It takes {low:,} tokens, and not {high:,}. A prompt of {result.probe.tokens:,} {result.failure}."
        may_count_more = result.window == window or (not self._is_counted and low > 0.6 * (window or 0))
        if is_refused and not window:
            session.conclude("window", "unknown", f"{text} It lists no window, so give that as --claimed.")
        elif is_refused and may_count_more and not names_less:
            session.conclude("window", "unknown", f"{text} It may count more tokens: give its own --tokenizer_path.")
        else:
            session.fault("window", text, result.window_faults, [result.probe], starts_at=high)

    def _explain_misses(self, length: int, depth: float) -> Asking[None]:
        """A weak model fades. Only a fault takes it from all to nothing within a short stretch."""
        session = self._session

        def at(tokens: float, place: float = depth) -> Asking[Result]:
            return session.one(session.fresh(min(int(tokens), self.top), place))

        def passes(tokens: int, place: float = depth) -> Asking[bool]:
            """By two probes of three."""
            first, second = (yield from at(tokens, place)).is_found, (yield from at(tokens, place)).is_found
            return first if first == second else (yield from at(tokens, place)).is_found

        low, high = yield from self._narrowed(self.good[-1], length, passes)
        if high > _NARROW * low:
            why = session.stopped or "there was no time to see why"
            raise CannotGoOn(f"needles were missed at {length:,} tokens, and {why}")
        low, past = int(low / _CLEARANCE), min(int(high * _CLEARANCE), self.top)
        found = yield from session.contrast(lambda: at(past), lambda: at(low), _FADING)
        if found.verdict == "sound":
            session.fades_at = None if (yield from passes(length)) else high  # the first misses may have been luck
            return
        missed = first_miss(found.suspects)
        text = f"A needle at the {_PLACES[depth]} is found {share(found.controls)} times at {low:,} tokens, and "
        text += f"{share(found.suspects)} at {past:,}, where it said {missed.said!r}."
        if found.verdict == "unknown":
            session.conclude("cliff", "unknown", f"{text} That is steep for a weak model.")
            return
        session.fault("cliff", text, ["cliff", "rope"], [missed.probe], starts_at=high)

        # Well past that length, a cut or a sliding window still leaves the end.
        further = min(2 * past, max(past, length), self.top)
        if depth == 1 or not (yield from passes(further, 1.0)):
            return
        del session.checks["cliff"]
        text += f" At {further:,}, one at the end is still found."
        if session.results[-1].is_counted_under(_CUT):
            self._note_cut(session.results[-1])
        elif session.has_usage:
            session.fault("reach", text, ["sliding_window", "rope"], [missed.probe], starts_at=high)
        else:
            text += " The server gives no count of tokens."
            session.fault("cut", text, ["truncation", "sliding_window"], [missed.probe], starts_at=high)

    def conclude(self, why_not_higher: str | None) -> None:
        """Give a verdict to each check that has found no fault."""
        session, good, taken = self._session, self.good[-1], self._session.reached
        weak = f"The model is weak, and not broken: it fades gradually around {session.fades_at or 0:,} tokens."
        counted = taken if session.has_usage else good
        texts = {
            "window": (taken, f"It takes {taken:,} tokens{', and refuses more' if self._refuses_more else ''}."),
            "cut": (counted, f"No prompt of up to {counted:,} tokens was cut."),
            "reach": (good, f"All three are found up to {good:,} tokens."),
            "cliff": (good, f"There is none up to {good:,} tokens."),
        }
        for name, (reached, text) in texts.items():
            if name in session.checks:
                continue
            if name == "window" and not (session.window or why_not_higher or self._refuses_more):
                session.conclude(name, "unknown", f"{text} It lists no window, so give that as --claimed.")
            elif reached >= self.top:
                session.conclude(name, "sound", text + (self._why_short() if name == "window" else ""))
            elif session.fades_at and name in ("reach", "cliff"):
                session.conclude(name, "sound", f"{text} {weak}")
            else:
                hidden = "the model is too weak to show it" if session.fades_at else "another finding hides it"
                session.conclude(name, "unknown", f"{text} Past that, {why_not_higher or hidden}.")

    def _why_short(self) -> str:
        """Why the longest prompt is well under the window, if it is."""
        session, text = self._session, ""
        if session.reply_limit > 0.05 * (session.window or math.inf):
            text += f" That leaves room for a reply of {session.reply_limit:,}."
        if not self._is_counted:
            text += " It gives no count of tokens. Add --tokenizer_path to check the last 15% of its window."
        return text
