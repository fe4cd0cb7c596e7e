"""What changes inside a container: results vanish unless they are on a mount, and localhost is not the host."""

import os
from pathlib import Path

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
LOCALHOST_HINT = (
    "Inside a container, localhost is the container itself: use `docker run --network host`, or "
    "`--add-host host.docker.internal:host-gateway` with host.docker.internal in --url."
)
WRITE_HINT = (
    "Make the host's folder writable: create it yourself before `docker run` and pass `--user $(id -u):$(id -g)`, "
    "and do not mount it with `:ro`."
)


def in_container() -> bool:
    """Our image sets this variable."""
    return os.environ.get("RULER_CONTAINER") == "1"


def is_on_mount(path: Path) -> bool:
    resolved = path.resolve()
    try:
        # ismount() misses a bind mount from the same file system.
        mounts = {
            line.split()[4].replace("\\040", " ") for line in Path("/proc/self/mountinfo").read_text().splitlines()
        }
    except OSError:
        mounts = set()
    return any(str(folder) in mounts or os.path.ismount(folder) for folder in [resolved, *resolved.parents][:-1])
