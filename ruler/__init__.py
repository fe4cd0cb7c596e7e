"""Measure how much context a language model can really use, with the RULER benchmark.

The names in `__all__`, and those of `ruler.hard_needle`, are the public API. Everything else may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ruler.errors import RulerError, UsageError
from ruler.records import Progress
from ruler.settings import Settings
from ruler.version import __version__

if TYPE_CHECKING:
    from ruler.api import compare, generate, report, run, score, search
    from ruler.tasks.family import Budget, Draft, Family
    from ruler.views.result import Report

__all__ = [
    "Budget",
    "Draft",
    "Family",
    "Progress",
    "Report",
    "RulerError",
    "Settings",
    "UsageError",
    "__version__",
    "compare",
    "generate",
    "report",
    "run",
    "score",
    "search",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `ruler --help` does not wait for NumPy.
    if name not in __all__:
        raise AttributeError(f"module 'ruler' has no attribute {name!r}")
    return getattr(import_module("ruler.tasks.family" if name in ("Budget", "Draft", "Family") else "ruler.api"), name)
