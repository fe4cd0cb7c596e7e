"""search.json: the verdicts of a suite's search, and what it spent."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ruler.core.files import write_whole
from ruler.record.manifest import FORMAT, read_versioned
from ruler.suites.catalog import DEFAULT_SUITE, SUITES
from ruler.suites.suite import Bar

_TokenPair = Annotated[list[int], Field(min_length=2, max_length=2)]  # of input and of output


@dataclass(frozen=True)
class SearchedLength:
    verdict: Literal["pass", "fail", "too_close", "refused", "open"]  # refused: as too long, by the server
    estimate: float | None
    taken: dict[str, int]  # the samples of each task that the verdict rests on
    scored: dict[str, int | None]  # those that the folder had scored when the search ended
    strict: bool = True  # whether the verdict holds with no tolerance too


@dataclass(frozen=True, kw_only=True)
class SearchRecord:
    format: int = FORMAT
    claimed: int | None
    threshold: float | None
    keep: float | None = None
    baseline: int | None = None  # its own verdict says whether it is clearly above chance
    confidence: float
    tolerance: float = 0  # in points
    passes: int
    fails: int | None
    finished: bool
    capped: bool = False  # whether a cap stopped it
    lengths: dict[str, SearchedLength]
    input_tokens: int
    lost_tokens: _TokenPair
    full_tokens: int
    notes: list[str]

    def __post_init__(self) -> None:
        if self.bar == Bar() or not all(length.isdecimal() for length in self.lengths):
            raise ValueError("it needs a threshold or a keep, and numbers as the keys of lengths")

    @property
    def tasks(self) -> set[str]:
        return {name for length in self.lengths.values() for name in length.taken}

    @property
    def bar(self) -> Bar:
        return Bar(self.threshold, self.keep, self.baseline)

    def has_usual_bar(self, suite: str) -> bool:
        usual = SUITES[suite]
        is_short = (self.baseline or 0) <= usual.baseline_length
        return (self.threshold, self.keep) == (usual.bar.threshold, usual.bar.keep) and is_short

    def save(self, model_folder: Path, suite: str) -> None:
        write_whole(_path(model_folder, suite), json.dumps(asdict(self), indent=2) + "\n")


def load_search(model_folder: Path, suite: str) -> SearchRecord | None:
    return read_versioned(SearchRecord, _path(model_folder, suite))


def _path(model_folder: Path, suite: str) -> Path:
    return model_folder / ("search.json" if suite == DEFAULT_SUITE.name else f"search-{suite}.json")
