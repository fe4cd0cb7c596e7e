"""What a search is asked, and how exact its answer must be."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from ruler.analyse.search_plan import Precision
from ruler.core.checks import check_between
from ruler.core.errors import UsageError


@dataclass(frozen=True)
class Searching(Precision):
    tolerance: float = 1
    need: int | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any], is_alone: bool) -> Searching:
        given = {each.name: options[each.name] for each in fields(cls) if options.get(each.name) is not None}
        if is_alone and "need" in given:  # one model's need is a gate, and gates are strict
            given.setdefault("tolerance", 0)
        return cls(**given)

    def __post_init__(self) -> None:
        if not 0.5 <= self.confidence <= 0.999999:
            raise UsageError(f"--confidence must be from 0.5 to 0.999999, such as 0.95, not {self.confidence}.")
        check_between("--tolerance", self.tolerance, 0, 10)
        check_between("--bracket", self.bracket, 1.01, 1000)
        if self.bracket and self.resolution:
            raise UsageError("--bracket and --resolution both say how narrow the answer must be. Give one of the two.")
