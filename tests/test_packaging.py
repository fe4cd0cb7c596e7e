"""The project as users install it: from a wheel or a git URL, and run far from the checkout."""

import re
import zipfile
from importlib.metadata import PathDistribution

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import ruler
from ruler.text import datafiles
from tests.conftest import ROOT, as_flags
from tests.support.cases import slow
from tests.support.installing import Installation, build_wheel, call, copy_source
from tests.support.official import OFFICIAL_TASKS
from tests.support.results import scores


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("from_wheel"), wheel)


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    repository = copy_source(tmp_path_factory.mktemp("repository"), ".gitignore")
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@invalid", "-c", "commit.gpgsign=no"]
    for words in (["init"], ["add", "."], ["commit", "--no-verify", "--message=All"]):
        call(*git, *words)
    return Installation(tmp_path_factory.mktemp("from_git"), f"git+{repository.as_uri()}")


@pytest.fixture(scope="module")
def requirements(wheel):
    metadata = PathDistribution(zipfile.Path(wheel, f"ruler-{ruler.__version__}.dist-info/"))
    return [Requirement(line) for line in metadata.requires]


def needed(requirements, extra):
    return [entry for entry in requirements if not entry.marker or entry.marker.evaluate({"extra": extra})]


@pytest.mark.parametrize("way", ["from_wheel", slow("from_git")])
def test_an_installation_does_the_main_job(request, way, job, folder):
    installed = request.getfixturevalue(way)
    where = installed.run("python", "-c", "import ruler; print(ruler.__file__)")
    assert where.stdout.startswith(str(installed.folder))

    ran = installed.run("ruler", *as_flags({**job, "tasks": "all", "max_seq_length": 4000, "num_samples": 1}))
    assert ran.returncode == 0, ran.stdout
    assert scores(folder(4000)) == dict.fromkeys(OFFICIAL_TASKS, 100)


def test_nvidias_names_are_the_same_program(from_wheel, run, job, server):
    run()
    for name in ("long_context_eval", "long-context-eval"):
        ran = from_wheel.run(name, *as_flags(job))
        assert (ran.returncode, len(server.posts)) == (0, 4)
        assert "Nothing was sent" in ran.stdout


def test_every_script_starts(from_wheel):
    assert "Usage:" in from_wheel.run("hard-needle-generate", "--help").stdout
    assert from_wheel.run("ruler-nemo").stdout.startswith("error: NeMo Evaluator runs this command.")


def test_the_wheel_holds_the_package_and_the_harness_alone(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
        assert archive.read("core_evals/ruler/framework.yml") == (ROOT / "framework.yml").read_bytes()
    assert {name for name in names if not name.startswith("ruler/")} == {
        f"core_evals/ruler/{name}" for name in ("__init__.py", "framework.yml", "output.py")
    }
    data = {path.relative_to(ROOT).as_posix() for path in (ROOT / "ruler").rglob("*") if path.is_file()}
    assert {name for name in data if not name.endswith((".py", ".pyc"))} <= names


def test_the_default_install_has_no_torch_and_no_evaluator(requirements):
    assert not {"torch", "nemo-evaluator"} & {entry.name for entry in needed(requirements, "")}
    (evaluator,) = (entry for entry in needed(requirements, "nemo") if entry.name == "nemo-evaluator")
    assert "0.3.0" not in evaluator.specifier


def test_the_images_pins_agree_with_the_project(requirements):
    locked = dict(re.findall(r"^([\w.-]+)==(\S+)$", (ROOT / "docker/requirements.txt").read_text(), re.MULTILINE))
    for entry in needed(requirements, "nemo"):
        assert locked[canonicalize_name(entry.name)] in entry.specifier
    dockerfile = (ROOT / "docker/Dockerfile_oai").read_text()
    assert f" {datafiles.WHEEL.requirement}\n" in dockerfile
    assert f"ARG VERSION={ruler.__version__}\n" in dockerfile
