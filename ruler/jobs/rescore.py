"""Scores saved replies again."""

import contextlib
from pathlib import Path

from ruler.core.progress import Progress
from ruler.record.layout import find_models
from ruler.record.length_folder import LengthFolder, writing_to
from ruler.record.nvidia import writing
from ruler.record.reading import read_length


def rescore(start: Path, progress: Progress) -> None:
    """Rewrite the score files of every length under `start`."""
    for lengths in find_models(start).values():
        for paths in lengths:
            if paths.manifest.exists() or paths.log.exists():
                with contextlib.closing(LengthFolder(paths, progress)) as folder:
                    folder.write_scores(afresh=True)
            else:  # another harness's folder stays its own, so that it can go on there
                tasks = read_length(paths).tasks
                with writing_to(paths.pred):
                    writing.keep_their_summary(paths)
                    writing.write_scores(paths, tasks)
