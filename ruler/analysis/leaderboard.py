"""The published RULER results."""

from __future__ import annotations

import csv
from dataclasses import dataclass
from pathlib import Path

from ruler.records import PAPER_LENGTHS
from ruler.settings import parse_length

SOURCE = "the RULER leaderboard (Hsieh et al., 2024; github.com/NVIDIA/RULER)"


@dataclass(frozen=True)
class Published:
    model: str
    by_maker: bool  # reported by the model's maker, not measured by RULER's authors
    claimed: int
    effective: int
    lower_bound: bool
    averages: dict[int, float]
    paper_averages: dict[str, float]


def published() -> list[Published]:
    with Path(__file__).with_name("leaderboard.csv").open(encoding="utf-8", newline="") as file:
        return [
            Published(
                model=row["model"],
                by_maker=row["reported_by"] != "ruler",
                claimed=parse_length(row["claimed"], "claimed"),
                effective=0
                if row["effective"].startswith("<")
                else parse_length(row["effective"].lstrip(">"), "effective"),
                lower_bound=row["effective"].startswith(">"),
                averages={length: float(row[str(length)]) for length in PAPER_LENGTHS if row[str(length)]},
                paper_averages={name: float(row[name]) for name in ("avg", "wavg_inc", "wavg_dec") if row[name]},
            )
            for row in csv.DictReader(file)
        ]
