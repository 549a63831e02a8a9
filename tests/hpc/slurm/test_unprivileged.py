"""A user without privileges, through Slurm, over the local and the Apptainer backend."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.hpc.slurm.cluster import Node, running
from tests.hpc.unprivileged import NOBODY
from tests.support import drivers

pytestmark = [pytest.mark.hpc, pytest.mark.xdist_group("slurm")]


@contextmanager
def open_folder():
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


def on_login_node(site, cluster):
    site.env |= {"PATH": f"{cluster.folder}/bin{os.pathsep}{site.env['PATH']}", "SLURM_CONF": cluster.env["SLURM_CONF"]}
    site.flags = ["--slurm", "--backend", "apptainer"]
    return site


@pytest.mark.wheels
def test_a_real_torch_on_both_nodes_over_both_backends(apptainer_site, slurm, bare_bases):
    site = on_login_node(apptainer_site, slurm)
    site.empty_home()
    site.settings["base_image"] = bare_bases
    del site.settings["index_url"]
    flags, who = ["--allow-no-gpu", "--gpu-type", "h100,t4"], {"name": "who", "run": "echo user $(id -u)"}
    for backend in ("local", "apptainer"):
        outcome = site.run(*flags, "--backend", backend, cudnn=["9.20", "9.24"], checks=[who])
        assert outcome.verdicts == ["fail cudnn-version-incompatible", "unverified"] * 2, outcome
        seen = [(cell["host"], cell["backend"], cell["loaded"]["cudnn"][:4]) for cell in outcome.cells]
        assert seen == [(host, backend, cudnn) for host in ("big-h100", "small-t4") for cudnn in ("9.20", "9.24")]
        assert outcome.cells[1]["loaded"]["torch"].startswith("2.14.1") and f"user {NOBODY}" in outcome.log(3)
    assert (
        sorted((job.node, job.state) for job in slurm.jobs()) == [("n1", "COMPLETED")] * 2 + [("n2", "COMPLETED")] * 2
    )


def test_a_container_gets_the_nodes_driver_and_only_its_jobs_gpu(apptainer_site):
    show = {
        "name": "granted",
        "run": "python -c 'import ctypes; ctypes.CDLL(\"libcuda.so.1\")' && echo $CUDA_VISIBLE_DEVICES",
    }
    with open_folder() as folder:
        driver = drivers.stand_in(folder / "driver", [("Tesla T4", "7.5"), ("NVIDIA A100", "8.0")], "580.65.06")
        subprocess.run(["/sbin/ldconfig", "-X", "-i", "-C", folder / "ld.so.cache", driver], check=True)
        nodes, partitions = [Node("n1", ("t4", "a100"))], {"gpu": "Nodes=n1"}
        with running(nodes, partitions, {"/etc/ld.so.cache": folder / "ld.so.cache"}) as cluster:
            site = on_login_node(apptainer_site, cluster)
            outcome = site.run(checks=[show])
    assert len(outcome.cells) == 2, outcome
    hosts = [(host["id"], host["driver"], host["gpu_route"]) for host in outcome.report["hosts"]]
    assert hosts == [("gpu-a100", "580.65.06", "nv"), ("gpu-t4", "580.65.06", "nv")], outcome
    assert "[granted] 1\n" in outcome.log(0) and "[granted] 0\n" in outcome.log(1)


def test_a_driver_that_the_container_does_not_get_is_no_failure_of_the_cell(apptainer_site, slurm):
    site = on_login_node(apptainer_site, slurm)
    with open_folder() as folder:
        site.env["LD_LIBRARY_PATH"] = drivers.stand_in(folder, [("NVIDIA H100", "9.0")] * 2, "580.65.06")
        outcome = site.run("--partition", "big")
    assert (outcome.code, outcome.verdicts) == (3, ["error gpu-not-attached"]) and "ldconfig" in outcome.stdout, outcome


def test_an_existing_image_and_one_that_the_node_does_not_see(apptainer_site, slurm, bases):
    site, name = on_login_node(apptainer_site, slurm), f"{bases}:13.0.1-runtime-ubuntu24.04"
    hidden = slurm.login_only / "images"
    hidden.mkdir()
    os.chown(hidden, NOBODY, NOBODY)
    images = [name, str(site.sandbox(hidden / "base", name))]
    outcome = site.run("--partition", "big", "--allow-no-gpu", cuda=None, torch=None, image=images)
    assert outcome.cells[0]["checks"] and outcome.verdicts[1] == "error not-visible-on-node", outcome
