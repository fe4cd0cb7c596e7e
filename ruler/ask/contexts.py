"""Holds back a context's further questions until its first is answered, as only then is it in the server's cache."""

from collections.abc import Callable, Hashable

from ruler.ask.pool import Job


class SharedContexts:
    def __init__(self, context_of: Callable[[Job], Hashable | None]) -> None:
        self._context_of = context_of
        self._cached: set[Hashable] = set()
        self._held: dict[Hashable, list[Job]] = {}  # for each context whose first request is in flight

    def admits(self, job: Job) -> bool:
        """Whether the job may be sent now. If not, it is held."""
        context = self._context_of(job)
        if context is None or context in self._cached:
            return True
        if context in self._held:
            self._held[context].append(job)
            return False
        self._held[context] = []
        return True

    def released_by(self, job: Job, is_answered: bool) -> list[Job]:
        """Call it when a job has ended. After a failure, the first of those released goes alone in its turn."""
        context = self._context_of(job)
        if is_answered and context is not None:
            self._cached.add(context)
        return self._held.pop(context, [])

    def drop(self, shortest: int = 0) -> list[Job]:
        """Those that are held at this length or a longer one."""
        dropped = [job for jobs in self._held.values() for job in jobs if job.length >= shortest]
        self._held = {context: [job for job in jobs if job.length < shortest] for context, jobs in self._held.items()}
        return dropped
