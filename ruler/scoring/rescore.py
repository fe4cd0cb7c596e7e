"""Finds the answers in saved replies anew, and scores them again."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence

from ruler.core.progress import Progress
from ruler.record.layout import LengthPaths
from ruler.record.length_folder import LengthFolder
from ruler.record.reading import read_length
from ruler.record.task_files import write_foreign_scores
from ruler.scoring.revision import bring_up_to_date
from ruler.suites.family import Task


def rescore(
    lengths: Iterable[LengthPaths],
    reasoning_markers: Sequence[str],
    progress: Progress,
    planned: Mapping[str, Task] = {},
    already_open: Mapping[int, LengthFolder] = {},
) -> None:
    """Another program's predictions stay its own, so that it can go on with them, or write them again."""
    for paths in lengths:
        if paths.manifest.exists() or paths.has_replies:
            with contextlib.ExitStack() as opened:
                folder = already_open.get(paths.length) or opened.enter_context(
                    contextlib.closing(LengthFolder(paths, progress, adopt=False))
                )
                folder.note_markers(reasoning_markers)
                bring_up_to_date(folder, progress, thoroughly=True, planned=planned)
                folder.save()
                folder.write_score_files(read_length(paths).tasks)
                folder.write_replies()
        else:
            write_foreign_scores(paths)
