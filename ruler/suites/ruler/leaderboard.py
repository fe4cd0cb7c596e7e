"""The published RULER results."""

import csv
from pathlib import Path

from ruler.core.lengths import parse_length
from ruler.suites.suite import Published

PAPER_LENGTHS = (4096, 8192, 16384, 32768, 65536, 131072)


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
