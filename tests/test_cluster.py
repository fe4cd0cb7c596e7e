"""The examples for more than one machine: nginx for real, and the schedulers' files as each would start them."""

import os
import shutil
import socket
import subprocess
import sysconfig
import threading
import time
import zlib

import kubernetes_validate
import pytest
import yaml

from tests.conftest import ROOT, as_flags
from tests.support import reader
from tests.support.ports import free_port
from tests.support.results import replies, summary
from tests.support.server import DROP, Server

NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")


@pytest.fixture
def replica():
    with Server(reader.reading) as running:
        yield running


@pytest.fixture
def balancer(server, replica, tmp_path):
    if not NGINX:
        pytest.skip("needs nginx")
    port, config = free_port(), (ROOT / "docker/nginx.conf").read_text()
    for example, ours in ((8000, port), (8001, server.port), (8002, replica.port)):
        config = config.replace(f"127.0.0.1:{example}", f"127.0.0.1:{ours}")
    (tmp_path / "nginx.conf").write_text(config)
    with subprocess.Popen([NGINX, "-p", tmp_path, "-c", tmp_path / "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            while not is_listening(port):
                assert nginx.poll() is None
                time.sleep(0.02)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            nginx.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_replica_may_die_behind_nginx_in_mid_run(run, folder, balancer, server, replica):
    died = threading.Event()

    def dying(request):
        if request.number == 0:  # later, it might cut off a reply in the middle, which nginx cannot repeat
            replica.stop()
            died.set()
        return DROP

    def surviving(request):
        if request.number == 5:  # it cannot finish the run before the other has had its share
            died.wait(60)
        return reader.reading(request)

    replica.on_post, server.on_post = dying, surviving
    # With no retries of ours, only nginx can save the request that the replica took with it.
    ran = run(url=balancer, tasks="niah_single_1,vt", num_samples=20, max_retries=0, patience=0)
    assert (ran.code, died.is_set()) == (0, True), ran.text
    assert summary(folder()) == {"niah_single_1": (100, "0/20"), "vt": (100, "0/20")}
    assert len(replies(folder())) == 40
    assert replica.posts[0].prompt in [request.prompt for request in server.posts]


def test_nginx_passes_a_prompt_of_megabytes(run, balancer, server, replica):
    assert run(url=balancer, max_seq_length="512k", num_samples=1, no_save_prompts=True).code == 0
    (request,) = server.posts + replica.posts
    assert len(request.prompt) > 2**20


def array_task(flags, number, first, last, count=None, **variables):
    array = {"ID": number, "MIN": first, "MAX": last, "COUNT": count or last - first + 1}
    variables |= {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in array.items()}
    variables["PATH"] = f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"
    command = [ROOT / "docker/slurm_array.sh", *as_flags(flags)]
    return subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)


def half_right(request):
    return reader.reading(request) if zlib.crc32(request.prompt.encode()) % 2 else "no"


def test_a_slurm_array_on_two_servers_equals_one_run(cli, run, job, folder, server, replica):
    server.on_post = replica.on_post = half_right
    flags = {**job, "url": None, "model": "it's a $(model)", "num_samples": 9}
    for number in (1, 2):
        ran = array_task(flags, number, 1, 2, RULER_URLS=f"{server.url} {replica.url}")
        assert ran.returncode == 0, ran.stderr
    assert sorted([len(server.posts), len(replica.posts)]) == [4, 5]
    assert cli("merge", job["result_dir"]).code == 0
    run(num_samples=9)
    assert summary(folder(model=flags["model"])) == summary(folder())


def test_a_slurm_array_with_gaps_is_refused(job, server):
    ran = array_task(job, 3, 1, 3, count=2)
    assert (ran.returncode, server.posts) == (2, [])
    assert "--array must be one range with no gaps" in ran.stderr


@pytest.fixture
def kubernetes_job():
    return yaml.safe_load((ROOT / "docker/kubernetes_job.yaml").read_text())


def test_the_kubernetes_job_fits_its_schema(kubernetes_job):
    version = kubernetes_validate.latest_version()
    assert version.startswith(kubernetes_validate.validate(kubernetes_job, version, strict=True))
    kubernetes_job["spec"]["completionsMode"] = "Indexed"
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(kubernetes_job, version, strict=True)


def test_the_kubernetes_pods_share_the_samples(kubernetes_job, cli, run, job, folder, server):
    (container,) = kubernetes_job["spec"]["template"]["spec"]["containers"]
    for index in range(kubernetes_job["spec"]["completions"]):
        assert run(*(word.replace("$(SHARD)", str(index)) for word in container["args"])).code == 0
    assert cli("merge", job["result_dir"]).code == 0
    assert (len(server.posts), summary(folder())) == (4, {"niah_single_1": (100, "0/4")})
