"""What the user is told when a result folder cannot be written."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

from ruler.core import container
from ruler.core.errors import RulerError


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Gives a failed write its cause and its fix."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            fix = "Free some space or add --no_save_prompts; the replies saved so far are kept."
        else:
            fix = container.WRITE_HINT if container.in_container() else "Check its permissions, or change --result_dir."
        raise RulerError(f"Cannot write to {folder}: {error.strerror or error}. {fix}") from error
