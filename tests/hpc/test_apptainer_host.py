"""Apptainer and the host around it: finding the program, the driver and the granted GPUs."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.hpc.unprivileged import APPTAINER
from tests.support import drivers
from tests.support.sites import Site

pytestmark = [pytest.mark.hpc, pytest.mark.xdist_group("apptainer")]


@pytest.fixture
def driver():
    """A folder with a stand-in driver for CUDA 12.8, and with a loader's cache that lists it."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        drivers.stand_in(Path(name), [("NVIDIA H100", "9.0")] * 2, "570.124.06", cuda=12080)
        subprocess.run(["/sbin/ldconfig", "-X", "-i", "-C", f"{name}/ld.so.cache", name], check=True)
        yield Path(name)


def examined(site, *flags):
    done = site.cli("doctor", "--format", "json", *flags)
    return {seen["name"]: seen for seen in json.loads(done.stdout)["checks"]}


def test_a_driver_that_nv_does_not_find_stops_the_run(apptainer_site, driver):
    site = apptainer_site
    site.env["LD_LIBRARY_PATH"], site.flags = driver, ["--backend", "apptainer", "--allow-no-gpu"]
    outcome = site.run()
    assert (outcome.code, outcome.verdicts) == (3, ["error gpu-not-attached"]) and "ldconfig" in outcome.stderr, outcome
    assert examined(site, "--backend", "apptainer")["container"]["cause"] == "gpu-not-attached"


def test_a_cell_gets_the_hosts_driver_and_only_the_granted_gpu(apptainer_site, driver):
    site = apptainer_site
    site.replaced, site.flags = {"/etc/ld.so.cache": driver / "ld.so.cache"}, ["--backend", "apptainer"]
    site.env["CUDA_VISIBLE_DEVICES"] = "1"
    show = "python -c 'import ctypes; ctypes.CDLL(\"libcuda.so.1\")' && echo $CUDA_VISIBLE_DEVICES"
    outcome = site.run(
        checks=[{"name": "granted", "run": show}], variables={"LD_LIBRARY_PATH": "/usr/local/cuda/lib64"}
    )
    granted = drivers.uuid(1)
    assert "[granted] 1\n" in outcome.log(), outcome
    assert site.cli("shell", outcome.cell["id"], *site.flags, "--", "sh", "-c", show).stdout == f"{granted}\n"
    assert outcome.report["hosts"][0]["gpu_route"] == "nv"
    loaded, resolved = outcome.cell["loaded"], outcome.cell["resolved"]
    assert (loaded["libcuda"], loaded["forward_compat"]) == ("/.singularity.d/libs/libcuda.so.1", False)
    assert resolved["image_requirement_met"] is False and "is not met" in " ".join(outcome.cell["notes"])
    assert examined(site, "--backend", "apptainer")["container"]["status"] == "ok"


def test_the_program_may_be_named_singularity(apptainer_site):
    site = apptainer_site
    (site.folder / "bin").mkdir()
    (site.folder / "bin/singularity").symlink_to(APPTAINER / "bin/singularity")
    outcome = site.run(env={"PATH": "bin:/usr/bin:/bin"})
    assert outcome.verdicts == ["unverified"], outcome


def test_auto_only_mentions_apptainer_and_its_absence_is_explained(apptainer_site):
    site = apptainer_site
    site.flags = ["--gpus", "none"]
    outcome = site.run(env={"DOCKER_HOST": ""})
    assert outcome.cell["backend"] == "local" and "pass --backend apptainer" in outcome.stderr, outcome
    done = site.cli("run", "--backend", "apptainer", env={"PATH": "/usr/bin:/bin"})
    assert done.returncode == 3 and "module load apptainer" in done.stderr


def test_a_plan_knows_that_apptainer_enforces_no_driver_requirement(apptainer_site):
    def predicted(backend):
        host = ["--driver", "570.124.06", "--gpu", "RTX 4090", "--cuda", "12.9", "--torch", "2.8.0", "--offline"]
        (cell,) = json.loads(apptainer_site.cli("plan", *host, "--backend", backend, "--format", "json").stdout)[
            "cells"
        ]
        return cell["backend"], {cause["id"] for cause in cell["causes"]}

    assert "forward-compat-unsupported-gpu" in predicted("docker")[1]
    backend, causes = predicted("apptainer")
    assert (backend, causes & {"forward-compat-unsupported-gpu", "image-requires-newer-driver"}) == ("apptainer", set())
    assert "ptx-unsupported-toolchain" in causes


def test_a_dockerfile_is_refused_with_the_way_round(apptainer_site):
    apptainer_site.write("Dockerfile", "FROM scratch\n")
    outcome = apptainer_site.run(cuda=None, torch=None, dockerfile="Dockerfile")
    assert outcome.verdicts == ["error needs-docker"] and "under `image:`" in outcome.stdout, outcome


def test_root_runs_a_cell_on_a_base_from_a_docker_engine_and_a_folder_of_wheels(
    cli, tmp_path, index, session_engine, bases, wheel_folder
):
    env = {**session_engine[1], "PATH": f"{APPTAINER}/bin:{os.environ['PATH']}"}
    site = Site(cli, tmp_path, index, "apptainer", env)
    site.settings = {"base_image": f"docker-daemon:{bases}", "wheelhouse": str(wheel_folder)}
    outcome, name = site.run(torch="2.11.0"), f"{bases}:13.0.1-runtime-ubuntu24.04"
    assert outcome.verdicts == ["unverified"], outcome
    assert outcome.cell["resolved"]["image_pinned"] == f"docker-daemon:{name}@{session_engine[0].images.get(name).id}"
    assert outcome.cell["resolved"]["image_requirement"] == ["cuda>=13.0"]
