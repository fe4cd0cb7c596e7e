"""Published rows that do not fit the model's window. Each is left out and counted, and the rest of its bin goes on."""

from ruler.ask.backend import PastWindow
from ruler.ask.pool import Job
from ruler.core.records import Request
from ruler.record.model_folder import ModelFolder

_MISCOUNT = 1.2  # where our count is approximate, the server decides on a row that is not clearly too long
_MOST_REFUSALS = 32  # with no answer among them and no window known, to give a bin up


class Oversize:
    def __init__(self, folder: ModelFolder, window: int | None) -> None:
        self._folder, self._plan, self._window = folder, folder.plan, window

    def check(self, job: Job, request: Request) -> None:
        """Raises as the server would, so that megabytes are not sent in vain."""
        doubt = _MISCOUNT if self._folder.lengths[job.length].manifest.approximate else 1
        if self._plan.has_bins and self._window and request.prompt_tokens / doubt + request.max_tokens > self._window:
            raise PastWindow(f"the model's context window is {self._window} tokens", self._window)

    def leaves_out(self, job: Job, fault: PastWindow) -> bool:
        """False if the fault is the whole length's."""
        if not self._plan.has_bins:
            return False
        folder, self._window = self._folder.lengths[job.length], fault.window or self._window
        with folder.guard:
            entries = {name: folder.manifest.tasks[name] for name in self._plan.tasks}
            entries[job.task].too_long = sorted({*entries[job.task].too_long, job.sample})
            refused = sum(len(entry.too_long) for entry in entries.values())
            due = sum(self._plan.samples_at(name, job.length) for name in entries)  # in all shards
            is_hopeless = (
                refused >= (due if self._window else min(due, _MOST_REFUSALS))
                or self._plan.window_needed(job.length) > (self._window or float("inf"))
            ) and not any(folder.replies[name] for name in entries)
            for entry in entries.values() if is_hopeless else ():
                entry.too_long = []
        return not is_hopeless
