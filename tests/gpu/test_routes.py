"""A healthy cell and a sabotaged one on the real GPU, through Podman, the containerd store, Apptainer and Slurm.

These need root, a CDI spec for the GPU, and what the scripts in .ci install for each of those programs.
"""

import os
import shutil
import subprocess
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from tests.gpu.conftest import BASE, GpuHost
from tests.hpc.slurm.cluster import Node, running
from tests.hpc.unprivileged import APPTAINER, NOBODY, as_user, users_folder
from tests.support import services
from tests.support.podman import private_podman
from tests.support.sites import COMMAND

pytestmark = [pytest.mark.gpu, pytest.mark.long]
ENGINES = {
    "containerd-store": partial(services.private_engine, containerd_store=True),
    "podman": partial(private_podman, "5.8", "localhost"),
    "rootless-podman": partial(private_podman, "5.8", "localhost", NOBODY),
}


@pytest.fixture
def base(host, stocked):
    return next(tag for image in host.client.images.list(BASE) for tag in image.tags if ":13.0." in tag)


@pytest.fixture
def user(host, base):
    """The GPU host as a user without privileges has it, with the base image as a sandbox in that user's folder."""
    path = os.pathsep.join([f"{APPTAINER}/bin", os.environ["PATH"]])
    if os.geteuid() or not shutil.which("apptainer", path=path):
        raise services.Unavailable("this needs root, and the Apptainer that .ci/install-apptainer fetches")
    with users_folder() as folder:
        unpack = ["apptainer", "build", "--disable-cache", "--sandbox", folder / "base", f"docker-daemon:{base}"]
        subprocess.run(unpack, env={**os.environ, **host.env, "PATH": path}, check=True)
        subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", folder], check=True)
        unprivileged = GpuHost(folder, host.shared, None, {"PATH": path, "HOME": folder})
        unprivileged.env["VALIDATOR_HOME"], unprivileged.command = folder / "home", as_user(COMMAND)
        yield unprivileged


def healthy_report(host, *flags, **keys):
    """Also requires that the same cell fails once its results are wrong."""
    healthy = host.run("healthy", *flags, **keys)
    assert (healthy.code, healthy.verdicts) == (0, ["pass"]), healthy
    assert healthy.cell["ran_on_gpu"] and healthy.cell["loaded"]["cudnn"].startswith("9.19.")
    broken = host.run("broken", *flags, packages=[host.saboteur], env={"SABOTAGE": "everything"}, **keys)
    assert (broken.code, broken.cell["verdict"]) == (1, "fail"), broken
    assert {"cudnn-wrong-results", "wrong-results"} & {cause["id"] for cause in broken.cell["causes"]}
    return healthy.report


@pytest.mark.parametrize("kind", ENGINES)
def test_another_engine_attaches_the_gpu_through_cdi(kind, host, base, tmp_path):
    specs = [spec for folder in host.client.info()["CDISpecDirs"] for spec in Path(folder).glob("nvidia*")]
    if not specs:
        raise services.Unavailable("no CDI spec describes the GPU; `nvidia-ctk cdi generate` writes one")
    with ENGINES[kind]() as engine, closing(services.answering(engine.url)) as client:
        for spec in specs:
            shutil.copy(spec, engine.cdi)
        client.images.load(host.client.images.get(base).save(named=base))
        there = GpuHost(tmp_path, host.shared, client, {"DOCKER_HOST": engine.url})
        (found,) = healthy_report(there, base_image=base, network="host")["hosts"]
    assert (found["gpu_route"], "Podman" in found["engine"]) == ("cdi", "podman" in kind)


def test_a_user_without_privileges_reaches_the_gpu_through_apptainer(user):
    (found,) = healthy_report(user, "--backend", "apptainer", base_image="./base")["hosts"]
    assert found["gpu_route"] == "nv"


@pytest.mark.parametrize("backend", ["local", "apptainer"])
def test_a_slurm_job_runs_its_cells_on_the_gpu(backend, user):
    with running([Node("n1", ("",))], {"gpu": "Nodes=n1"}) as cluster:
        user.env |= {**cluster.env, "PATH": f"{cluster.folder}/bin{os.pathsep}{user.env['PATH']}"}
        keys = {"base_image": "./base"} if backend == "apptainer" else {}
        report = healthy_report(user, "--slurm", "--backend", backend, **keys)
        assert [job.state for job in cluster.jobs()] == ["COMPLETED"] * 2
    assert [(cell["host"], cell["backend"]) for cell in report["cells"]] == [("gpu-gpu", backend)]
