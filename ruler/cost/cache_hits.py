"""Watches whether the server takes a context from its cache when a further question is asked about it."""

from collections.abc import Hashable

from ruler.core.progress import Progress
from ruler.core.records import Reply

_ENOUGH_MISSES = 6
_SURELY_CACHED = 4096  # tokens. Some providers cache no shorter prompt
_MARGIN = 0.9  # later requests may hit less often


class CacheHits:
    def __init__(self) -> None:
        self._seen: set[Hashable] = set()
        self._read = self._cached = 0
        self._misses = {False: 0, True: 0}  # by whether the prompts are long enough for any cache
        self._has_hit = False

    @property
    def is_unknown(self) -> bool:
        return not self._read

    @property
    def share(self) -> float:
        """Of a further question's input, what a cache may be expected to serve."""
        return _MARGIN * self._cached / max(1, self._read)

    def learn(self, reply: Reply) -> None:
        if reply.question:
            self._count(reply)

    def observe(self, context: Hashable, reply: Reply, progress: Progress) -> None:
        if context not in self._seen:
            self._seen.add(context)
            return
        if not reply.question:  # samples may share a context too
            self._count(reply)
        self._has_hit |= bool(reply.cached_tokens)
        is_long = (reply.prompt_tokens or 0) > _SURELY_CACHED
        self._misses[is_long] += 1
        if self._misses[is_long] == _ENOUGH_MISSES and not (self._has_hit or self._cached):
            short = "" if is_long else f" Some providers cache only prompts of more than {_SURELY_CACHED:,} tokens."
            progress.warn(
                f"The server reports no cached tokens for {_ENOUGH_MISSES} requests that repeat a context, so each may "
                "be read and billed in full. vLLM reports them with --enable-prompt-tokens-details, SGLang with "
                f"--enable-cache-report, and Anthropic caches only with --mode messages.{short}"
            )

    def _count(self, reply: Reply) -> None:
        self._read += reply.input_tokens or 0
        self._cached += reply.cached_tokens or 0
