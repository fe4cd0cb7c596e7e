"""Finds the answers in saved replies anew, and scores them again."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence

from ruler.core.progress import Progress
from ruler.record.layout import LengthPaths
from ruler.record.length_folder import LengthFolder, writing_to
from ruler.record.nvidia import writing
from ruler.record.reading import read_length
from ruler.record.revision import bring_up_to_date
from ruler.suites.family import Task


def rescore(
    lengths: Iterable[LengthPaths],
    reasoning_markers: Sequence[str],
    progress: Progress,
    planned: Mapping[str, Task] = {},
) -> None:
    """Another program's predictions stay its own, so that it can go on with them, or write them again."""
    for paths in lengths:
        if paths.manifest.exists() or paths.log.exists():
            with contextlib.closing(LengthFolder(paths, progress, adopt=False)) as folder:
                folder.manifest.reasoning_markers = list(reasoning_markers) or folder.manifest.reasoning_markers
                bring_up_to_date(folder, progress, thoroughly=True, planned=planned)
                folder.save()
                folder.write_score_files(read_length(paths).tasks)
        else:
            tasks = read_length(paths).tasks
            with writing_to(paths.pred):
                writing.write_scores(paths, tasks, {})
