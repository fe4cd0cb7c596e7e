"""Measure how much context a language model can really use, with the RULER benchmark.

The names in `__all__`, and those of `ruler.hard_needle`, are the public API. Everything else may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ruler.core.errors import RulerError, UsageError
from ruler.core.progress import Progress
from ruler.core.settings import Settings
from ruler.version import __version__

if TYPE_CHECKING:
    from ruler.api import compare, doctor, generate, report, run, run_config, score, search
    from ruler.ask.loaded_model import LoadedModel
    from ruler.core.messages import Request
    from ruler.show.doctor import DoctorReport
    from ruler.show.report import Report
    from ruler.suites.family import Budget, Draft, Family
    from ruler.suites.grading.rules import grade
    from ruler.suites.scoring import Scorer

__all__ = [
    "Budget",
    "DoctorReport",
    "Draft",
    "Family",
    "LoadedModel",
    "Progress",
    "Report",
    "Request",
    "RulerError",
    "Scorer",
    "Settings",
    "UsageError",
    "__version__",
    "compare",
    "doctor",
    "generate",
    "grade",
    "report",
    "run",
    "run_config",
    "score",
    "search",
]

_HOMES = {
    **dict.fromkeys(("Budget", "Draft", "Family"), "ruler.suites.family"),
    "LoadedModel": "ruler.ask.loaded_model",
    "Request": "ruler.core.messages",
    "Scorer": "ruler.suites.scoring",
    "grade": "ruler.suites.grading.rules",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `ruler --help` does not wait for NumPy.
    if name not in __all__:
        raise AttributeError(f"module 'ruler' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "ruler.api")), name)
