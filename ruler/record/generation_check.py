"""Decides whether the model wrote a reply for which the server counts no output token."""

import re

from ruler.core.records import Completion, Reply

_DISTINCT_TEXTS = 3  # that show a server to count no tokens at all
_NOTICE = re.compile(
    r"unavailable|try again|overloaded|outage|maintenance|rate.?limit|quota|\berror\b|at capacity|high (demand|load)",
    re.IGNORECASE,
)


def gist(text: str) -> str:
    """A notice stays the same notice with another time or request id in it."""
    words = [word for word in text[:2000].split() if not re.search(r"\d", word)]
    return " ".join(words) if len(words) > 3 else text[:2000]


class GenerationCheck:
    """Some gateways count no tokens for real answers. Right answers, or varied ones, give that away."""

    def __init__(self) -> None:
        self._counts_nothing = False
        self._texts: set[str] = set()

    def observe(self, reply: Reply) -> None:
        if reply.output_tokens == 0 and reply.text.strip() and not self._counts_nothing:
            self._texts |= set() if _NOTICE.search(reply.text) else {gist(reply.text)}
            self._counts_nothing = reply.is_surely_right or len(self._texts) >= _DISTINCT_TEXTS

    def is_generated(self, completion: Completion, reply: Reply) -> bool:
        if not completion.is_ungenerated or completion.reasoning:
            return True
        self.observe(reply)
        return reply.is_surely_right or self.accepts(completion)

    def was_written(self, saved: Reply) -> bool:
        """Whether a saved reply shows that the model writes at its length."""
        if saved.truncated or saved.refused:
            return False
        if saved.output_tokens == 0:
            return saved.is_surely_right or self.accepts(Completion(saved.text))
        return bool(saved.output_tokens or saved.text.strip() or saved.reasoning or saved.cut_off)

    def accepts(self, completion: Completion) -> bool:
        """Whether this is an ordinary reply of a server that counts nothing."""
        return self._counts_nothing and bool(completion.raw.strip()) and not _NOTICE.search(completion.raw)
