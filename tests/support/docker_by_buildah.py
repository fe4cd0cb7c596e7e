"""A stand-in for the few `docker` commands that the tests and the launcher's script use, on top of buildah.

Like Docker, it applies the entry point and creates a missing mount as root. Unlike it, it shares the host's network
and process ids.
"""

import argparse
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

import psutil


def buildah(*words):
    return subprocess.run(["buildah", *words], check=True, stdout=subprocess.PIPE, text=True).stdout


def pid_file(name):
    return Path(__file__).with_name(f"{name}.pid")


def run(words):
    parser = argparse.ArgumentParser()
    parser.add_argument("--rm", action="store_true")
    parser.add_argument("-e", action="append", default=[])
    parser.add_argument("-v", "--volume", action="append", default=[])
    parser.add_argument("--name", default=uuid.uuid4().hex)
    for flag in ("--user", "--network", "--shm-size", "image"):
        parser.add_argument(flag)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    given = parser.parse_args(words)

    options = [f"--user={given.user}"] if given.user else []
    for entry in given.e:
        if "=" in entry or entry in os.environ:
            options.append(f"--env={entry}" if "=" in entry else f"--env={entry}={os.environ[entry]}")
    for volume in given.volume:
        if not (source := Path(volume.split(":")[0])).exists():
            source.mkdir(parents=True)
        options.append(f"--volume={volume}")
    entry_point = inspect(given.image)["Config"]["Entrypoint"]
    buildah("from", "--pull-never", f"--name={given.name}", given.image)
    try:
        command = ["buildah", "run", *options, given.name, "--", *entry_point, *given.command]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            pid_file(given.name).write_text(str(process.pid))
            for line in process.stderr:
                if not line.startswith(("subprocess exited with status", "Error: exit status")):  # buildah's own
                    sys.stderr.write(line)
        return process.returncode
    finally:
        if given.rm:
            buildah("rm", given.name)


def stop(name):
    """SIGTERM for the container's first process, which is the first below buildah's own."""
    below = psutil.Process(int(pid_file(name).read_text())).children(recursive=True)
    next(process for process in below if not process.cmdline()[0].startswith("buildah")).terminate()


def inspect(image):
    found = json.loads(buildah("inspect", "--type=image", image))
    return {
        "Config": found["OCIv1"]["config"],
        "RootFS": {"Layers": found["OCIv1"]["rootfs"]["diff_ids"]},
        "Size": sum(layer["size"] for layer in json.loads(found["Manifest"])["layers"]),
    }


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["run", *words]:
            sys.exit(run(words))
        case ["stop", name]:
            stop(name)
        case ["rm" | "rmi" as command, name]:
            buildah(command, name)
        case ["image", "inspect", image]:
            print(json.dumps([inspect(image)]))
        case ["cp", _, _]:
            pass  # the launcher copies /results onto the folder that is mounted there
        case other:
            sys.exit(f"The stand-in for docker does not know: {other}")
