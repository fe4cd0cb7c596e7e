"""The real Dockerfile, built and run as the docs say: `make test-image`."""

import json
import os
import re
import shlex
import shutil
import subprocess
import threading
import uuid
from pathlib import Path

import pytest
import yaml

from ruler.cli.program import COMMANDS
from tests.conftest import ROOT, as_flags
from tests.support import engine, reader
from tests.support.evaluator import accuracies, results
from tests.support.installing import call, copy_source
from tests.support.official import OFFICIAL_TASKS
from tests.support.recount import counter_for
from tests.support.results import everything_in, replies, scores
from tests.support.server import Server
from tests.support.simulated_deployments import Deployment, Serving

pytestmark = pytest.mark.image

IMAGE = "ruler-test"
KEY = "sk-loopback-0123456789"
BAKED = "HuggingFaceTB/SmolLM2-135M-Instruct"
# A build with the default encodings needs OpenAI's download host, which not every machine reaches.
BUILD_ARGUMENTS = {"TIKTOKEN_ENCODINGS": os.environ.get("TIKTOKEN_ENCODINGS", ""), "HF_TOKENIZERS": BAKED}


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    variables = engine.prepare(tmp_path_factory.mktemp("bin"))
    engine.build(ROOT, IMAGE, **BUILD_ARGUMENTS)
    return {**variables, "API_KEY": KEY}


@pytest.fixture
def start(environment, tokenizer, tmp_path):
    """start(OPTIONS, words) is `docker run OPTIONS ruler words`, typed into a shell in an empty folder."""

    def begin(options, *words):
        line = f"docker run --network host -v {tokenizer}:/tokenizer:ro {options} {IMAGE} {shlex.join(words)}"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(["bash", "-c", line], cwd=tmp_path, env=environment, **pipes)

    return begin


@pytest.fixture
def docker_run(start):
    def finish(options, *words):
        process = start(f"--rm {options}", *words)
        return process.communicate()[0], process.returncode

    return finish


@pytest.fixture
def flags(job):
    return lambda **changes: as_flags({**job, "tokenizer_path": "/tokenizer", "result_dir": None, **changes})


MOUNT = '-v "$PWD/results:/results"'


def details(environment, image=IMAGE):
    return json.loads(call("docker", "image", "inspect", image, env=environment))[0]


def owners(folder):
    return {path.stat().st_uid for path in [folder, *folder.rglob("*")]}


def test_the_readmes_command_does_all_tasks_and_a_rerun_sends_nothing(docker_run, flags, folder, server, tmp_path):
    (options,) = re.findall(r"^docker run (.*) ruler \\$", (ROOT / "docs/deploying.md").read_text(), re.MULTILINE)[:1]
    words = flags(tasks="all", max_seq_length="4k,32k", num_samples=2)
    text, code = docker_run(options, *words)
    assert code == 0 and "warning" not in text and "Getting" not in text, text
    assert scores(folder(4096)) == scores(folder(32768)) == dict.fromkeys(OFFICIAL_TASKS, 100)
    assert server.posts[0].headers["authorization"] == f"Bearer {KEY}"
    assert owners(tmp_path / "results") == {1000}

    text, code = docker_run(options, *words)
    assert (code, len(server.posts)) == (0, 52) and "Nothing was sent" in text
    text, code = docker_run(MOUNT, "report", "/results", "--output", "/results/report.html")
    assert (code, text) == (0, "Wrote /results/report.html\n")


def test_a_mounted_config_file_compares_its_models(docker_run, server, tmp_path):
    models = [{"url": server.url, "model": name} for name in ("one", "two")]
    usual = {"tokenizer_path": "/tokenizer", "tasks": "vt", "num_samples": 2, "result_dir": "results"}
    (tmp_path / "vendors.yaml").write_text(yaml.safe_dump(usual | {"models": models}))
    text, code = docker_run(f'{MOUNT} -v "$PWD/vendors.yaml:/vendors.yaml:ro"', "--config", "/vendors.yaml")
    assert code == 0 and "1. one (tied)" in (tmp_path / "results/report.html").read_text(), text


def test_the_doctor_saves_its_finding_on_the_mount(docker_run, server, tokenizer, tmp_path):
    serving = Serving(Deployment("cliff", 4096, 1500, latency=0, tokens_per_second=1e9), counter_for(tokenizer))
    server.on_post, server.on_get = serving.on_post, serving.on_get
    text, code = docker_run(MOUNT, "doctor", "--url", server.url)
    assert code == 3 and "consistent with" in text and list(tmp_path.glob("results/ruler-doctor/*/cliff-1.json")), text


def test_docker_stop_is_a_clean_stop(start, docker_run, environment, flags, folder, server):
    reached, released, name = threading.Event(), threading.Event(), uuid.uuid4().hex

    def stall(request):
        if request.number == 2:
            reached.set()
            released.wait(120)
        return reader.reading(request)

    server.on_post = stall
    container = start(f"--rm --name {name} {MOUNT}", *flags(threads=1))
    assert reached.wait(120)
    call("docker", "stop", name, env=environment)
    text = container.communicate()[0]
    released.set()
    assert container.returncode == 130 and "Interrupted" in text and "Traceback" not in text, text
    assert len(replies(folder())) == 2
    assert (docker_run(MOUNT, *flags())[1], len(server.posts)) == (0, 5)


@pytest.mark.parametrize("options", ["", "--user 4321:4321"])
def test_results_belong_to_the_folders_owner(docker_run, flags, tmp_path, options):
    (tmp_path / "results").mkdir(mode=0o700)
    os.chown(tmp_path / "results", 4321, 4321)
    text, code = docker_run(f"{MOUNT} {options}", "python", "entrypoint.py", *flags())
    assert (code, owners(tmp_path / "results")) == (0, {4321}), text


@pytest.mark.parametrize("options", [f"{MOUNT} --user 4321", '-v "$PWD/results:/results:ro"', MOUNT])
def test_a_mount_that_cannot_be_written_is_explained_first(docker_run, flags, server, tmp_path, options):
    (tmp_path / "results/roots own").mkdir(parents=True)
    text, code = docker_run(options, *flags())
    assert (code, server.posts, server.gets, owners(tmp_path / "results")) == (1, [], [], {0})
    assert "Cannot write to /results" in text and "--user" in text


@pytest.mark.parametrize(("options", "result_dir"), [("", None), (MOUNT, "elsewhere")])
def test_a_result_folder_off_the_mounts_gets_a_warning(docker_run, flags, options, result_dir):
    text, code = docker_run(options, *flags(result_dir=result_dir))
    assert code == 0 and "is not on a mount" in text, text


def test_a_refused_localhost_gets_the_hint(docker_run, flags, server):
    server.stop()
    text, code = docker_run(MOUNT, *flags(url=f"http://localhost:{server.port}/v1"))
    assert code == 1 and "localhost is the container itself" in text, text


def test_a_baked_tokenizer_needs_no_hub(docker_run, flags, folder):
    with Server(reader.reading) as hub:
        text, code = docker_run(f"{MOUNT} -e HF_ENDPOINT={hub.origin}", *flags(tokenizer_path=BAKED))
    assert (code, scores(folder()), hub.gets) == (0, {"niah_single_1": 100}, []), text


def test_commands_go_to_ruler_and_programs_are_executed(docker_run):
    assert docker_run("")[0].startswith("Usage: ruler")
    assert "niah_single_1" in docker_run("", "tasks")[0]
    assert docker_run("", "reprot") == ("error: There is no command 'reprot'. Did you mean 'report'?\n", 2)
    assert docker_run("", "bash", "-c", 'id -u; echo "$0"; exit 7', "a b") == ("1000\na b\n", 7)
    # No program hides a command of ours, and there is no compiler.
    assert docker_run("", "bash", "-c", 'type -P "$@"', "-", *COMMANDS, "cc", "gcc") == ("", 1)


def test_the_image_is_small_labelled_and_free_of_torch(docker_run, environment):
    image = details(environment)
    assert image["Size"] < 1e9
    assert image["Config"]["Labels"]["org.opencontainers.image.licenses"] == "Apache-2.0"
    assert "No module named 'torch'" in docker_run("", "python", "-c", "import torch")[0]
    assert docker_run("", "cat", "/opt/metadata/framework.yml")[0] == (ROOT / "framework.yml").read_text()
    writable = 'touch ./x ~/x "$HF_HUB_CACHE/x" "$TIKTOKEN_CACHE_DIR/x" /results/x'
    assert docker_run("--user 4321:4321", "bash", "-c", writable) == ("", 0)
    assert docker_run("", "bash", "-c", "find /run/secrets -type f -size +0 2>/dev/null")[0] == ""


def test_a_change_of_source_keeps_the_large_layers(environment, tmp_path):
    context = copy_source(tmp_path / "context", "docker", ".dockerignore")
    with (context / "ruler/core/errors.py").open("a") as file:
        file.write("# changed\n")
    engine.build(context, f"{IMAGE}-changed", **BUILD_ARGUMENTS)
    before, after = (details(environment, image)["RootFS"]["Layers"] for image in (IMAGE, f"{IMAGE}-changed"))
    source = "import inspect, ruler.core.errors; print(inspect.getsource(ruler.core.errors))"
    installed = call("docker", "run", "--rm", f"{IMAGE}-changed", "python", "-c", source, env=environment)
    call("docker", "rmi", f"{IMAGE}-changed", env=environment)
    # Only four layers follow the data: the package, and three single files.
    assert before[:-4] == after[:-4] and "# changed" in installed


def test_the_launchers_own_script_runs_the_docs_config(environment, server, tokenizer, tmp_path):
    launcher = shutil.which(os.environ.get("LAUNCHER", "nemo-evaluator-launcher"))
    assert launcher, "Use `make test-image`, which installs the launcher, or name its program in LAUNCHER."
    config = yaml.safe_load(re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/deploying.md").read_text(), re.DOTALL)[0])
    config["execution"]["output_dir"] = str(tmp_path / "out")
    config["execution"]["extra_docker_args"] = f"--network host -v {tokenizer}:/tokenizer:ro"
    config["target"]["api_endpoint"]["url"] = f"{server.url}/chat/completions"
    params = config["evaluation"]["nemo_evaluator_config"]["config"]["params"]
    params["limit_samples"], params["extra"]["tokenizer"] = 1, "/tokenizer"
    for task in config["evaluation"]["tasks"]:
        task["container"] = IMAGE
    (tmp_path / "ruler.yaml").write_text(yaml.safe_dump(config))

    # The image is in no registry, which is the only place where the launcher looks for its list of tasks.
    variables = {**environment, "HF_TOKEN": "unused", "NEMO_EVALUATOR_TRUST_UNLISTED_TASKS": "1"}
    words = [Path(launcher).absolute(), "run", "--config", tmp_path / "ruler.yaml", "--dry-run"]
    call(*words, cwd=tmp_path, env={**variables, "HOME": str(tmp_path)})
    assert server.posts == []
    (script,) = (tmp_path / "out").glob("*/run_all.sequential.sh")
    call("bash", script, env=variables)

    groups = {}
    for task in script.parent.glob("ruler*"):
        log = (task / "logs/client_stdout.log").read_text()
        assert (task / "logs/stage.exit").read_text().split()[-1] == "0", log
        assert KEY not in log and KEY.encode() not in everything_in(task / "artifacts")
        groups |= accuracies(results(task / "artifacts")["groups"])
    assert groups == {"AGGREGATED-4000": 1, "RULER-32000": 1}
    assert {post.headers["authorization"] for post in server.posts} == {f"Bearer {KEY}"}


def test_the_compose_file_is_valid():
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(compose[0]) or subprocess.run([*compose, "version"], capture_output=True).returncode:
        pytest.skip("needs Docker Compose")
    text = call(*compose, "-f", ROOT / "docker/compose.yaml", "config", env={**os.environ, "MODEL": "acme/small"})
    service = yaml.safe_load(text)["services"]["ruler"]
    assert service["depends_on"]["vllm"]["condition"] == "service_healthy"
    assert {"--model=acme/small", "--max_seq_length=4k,32k"} <= set(service["command"])
    assert service["volumes"][0]["source"] == str(ROOT / "results")
