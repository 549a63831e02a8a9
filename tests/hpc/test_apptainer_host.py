"""Apptainer and the host around it: finding the program, the driver and the granted GPUs."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.hpc.unprivileged import APPTAINER

pytestmark = [pytest.mark.hpc, pytest.mark.xdist_group("apptainer")]

# As much of a driver as it takes to list two GPUs, or the one that CUDA_VISIBLE_DEVICES names by its index.
DRIVER = r"""
#include <stdlib.h>
#include <string.h>
static const char *chosen(void) { return getenv("CUDA_VISIBLE_DEVICES"); }
int cuInit(void) { return 0; }
int cuDriverGetVersion(int *version) { *version = 12080; return 0; }
int cuDeviceGetCount(int *count) { *count = chosen() ? 1 : 2; return 0; }
int cuDeviceGet(int *device, int index) { *device = chosen() ? atoi(chosen()) : index; return 0; }
int cuDeviceGetName(char *name) { strcpy(name, "NVIDIA H100"); return 0; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, 0x11 * (device + 1), 16); return 0; }
int cuDeviceGetAttribute(int *value, int which) { *value = which == 75 ? 9 : 0; return 0; }
int cuDeviceTotalMem_v2(size_t *bytes) { *bytes = 80ul << 30; return 0; }
"""


@pytest.fixture
def driver():
    """A folder with the stand-in libcuda, and with a loader's cache that lists it."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        compile_it = [
            "cc",
            "-shared",
            "-fPIC",
            "-Wl,-soname,libcuda.so.1",
            "-o",
            f"{name}/libcuda.so.580.1",
            "-xc",
            "-",
        ]
        subprocess.run(compile_it, input=DRIVER, text=True, check=True)
        os.symlink("libcuda.so.580.1", f"{name}/libcuda.so.1")
        subprocess.run(["/sbin/ldconfig", "-X", "-i", "-C", f"{name}/ld.so.cache", name], check=True)
        yield Path(name)


def examined(site, *flags):
    done = site.cli("doctor", "--format", "json", *flags)
    found = json.loads(done.stdout)
    return {seen["name"]: seen for seen in (found if isinstance(found, list) else found["observations"])}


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
    granted = "GPU-22222222-2222-2222-2222-222222222222"
    assert f"[granted] {granted}" in outcome.log(), outcome
    assert site.cli("shell", *site.flags, "--", "sh", "-c", show).stdout == f"{granted}\n"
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
    assert outcome.report["hosts"][0]["engine"].startswith("singularity ")


@pytest.mark.hpc_quick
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
    assert predicted("apptainer") == ("apptainer", {"ptx-unsupported-toolchain"})


def test_a_dockerfile_is_refused_with_the_way_round(apptainer_site):
    apptainer_site.write("Dockerfile", "FROM scratch\n")
    outcome = apptainer_site.run(cuda=None, torch=None, dockerfile="Dockerfile")
    assert outcome.verdicts == ["error needs-docker"] and "under `image:`" in outcome.stdout, outcome
