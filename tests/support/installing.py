"""Installs the project outside the checkout, with no network: its libraries are borrowed from the tests' own."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent
PACKAGED = ("LICENSE", "README.md", "entrypoint.py", "framework.yml", "pyproject.toml", "ruler")


def call(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{words[:2]} failed:\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


def copy_source(folder, *more):
    folder.mkdir(parents=True, exist_ok=True)
    for name in (*PACKAGED, *more):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, folder / name)
    return folder


def build_wheel(folder):
    """By way of the source distribution, so that a file missing from that shows too."""
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, copy_source(folder / "source"))
    return next(folder.glob("*.whl"))


class Installation:
    def __init__(self, folder, requirement):
        self.folder, self.bin = folder, folder / "bin"
        call(sys.executable, "-m", "venv", "--without-pip", folder)
        # A plain path entry: the .pth files there, which lead to the checkout, are not followed.
        site = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": str(folder)}))
        (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        options = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", "--no-cache-dir"]
        call(self.bin / "python", "-m", "pip", "install", *options, requirement, env=self.environment())

    def environment(self, **more):
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return {**inherited, "PATH": f"{self.bin}{os.pathsep}{os.environ['PATH']}", **more}

    def run(self, program, *words, cwd=None, **variables):
        return subprocess.run(
            [self.bin / program, *map(str, words)],
            cwd=cwd or self.folder,
            env=self.environment(**variables),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
