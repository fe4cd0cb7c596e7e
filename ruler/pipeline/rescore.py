"""Scores saved replies again."""

from __future__ import annotations

from pathlib import Path

from ruler.records import Progress
from ruler.results.folder import LengthFolder
from ruler.results.layout import find_models


def rescore(start: Path, progress: Progress) -> None:
    """Rewrite the score files of every length under `start`."""
    for lengths in find_models(start).values():
        for paths in lengths:
            folder = LengthFolder(paths, progress)
            try:
                folder.write_scores()
            finally:
                folder.close()
