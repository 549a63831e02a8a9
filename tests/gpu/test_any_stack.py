"""Cells without torch, on a base image with CUDA's libraries, the host toolkit's ptxas and two compiled programs."""

import shutil
from pathlib import Path

import pytest

from tests.gpu import compiled
from tests.gpu.conftest import BASE, WHEELHOUSE
from tests.support import standins
from tests.support.services import Unavailable
from validator.resolving.locks import find_uv
from validator.util import versions

pytestmark = pytest.mark.gpu

# NVIDIA's runtime image has most of these libraries. A stand-in for it has none, and gets them from their wheels.
STEPS = f"""
FROM {BASE}:13.0.0-runtime-ubuntu24.04
RUN command -v python3 || (apt-get update && apt-get install -y --no-install-recommends python3 ca-certificates)
COPY uv /mnt/
RUN /mnt/uv pip install --no-cache --python python3 --target /mnt/wheels SOURCE \\
    'cuda-toolkit[cublas,cufft,curand,cusolver,cusparse,cupti,nvjitlink]==13.0.*' \\
 && for file in /mnt/wheels/nvidia/cu13/lib/*; do \\
    [ -e "/usr/local/cuda/lib64/$(basename $file)" ] || mv $file /usr/local/cuda/lib64/; done \\
 && rm -r /mnt/wheels && ldconfig
COPY toolkit /opt/toolkit
RUN mkdir -p /usr/local/cuda/include && cp -r /opt/toolkit/include/. /usr/local/cuda/include/ \\
 && cp -r /opt/toolkit/bin /opt/toolkit/nvvm /usr/local/cuda/ && rm -r /opt/toolkit
ENV CUDA_PATH=/usr/local/cuda
COPY working newer-ptx /opt/app/
"""


@pytest.fixture(scope="module")
def base(host, wheel_source):
    programs = compiled.files(host.folder / "programs")
    toolkit = Path(shutil.which("nvcc")).resolve().parents[1]
    files = {"uv": Path(find_uv()).resolve(), **{name: programs[name] for name in ("working", "newer-ptx")}}
    # XLA compiles with ptxas and libdevice, and CuPy with the headers.
    for pattern in ("bin/ptxas", "bin/nvlink", "nvvm/libdevice/*", "include/*.h", "include/*.hpp", "include/crt/*"):
        files |= {f"toolkit/{path.relative_to(toolkit)}": path.resolve() for path in toolkit.glob(pattern)}
    tag = f"{host.env['VALIDATOR_STORE']}/toolkit:13.0.0"
    return standins.build(host.client, tag, STEPS.replace("SOURCE", wheel_source), files)


def without_torch(host, base, name, *flags, packages=None, **keys):
    for package in packages or ():
        if WHEELHOUSE and not list(Path(WHEELHOUSE).glob(f"{package.replace('-', '_')}-*")):
            raise Unavailable(f"the wheelhouse has no {package}")
    outcome = host.run(name, *flags, **{"torch": None, "cudnn": None, "base_image": base, "packages": packages, **keys})
    assert "torch" not in [pin["name"] for pin in outcome.cell["resolved"]["lock"]]
    return outcome


def ran(outcome):
    return [package["name"] for package in outcome.cell["packages"] if package["verified"] == "ran"]


def test_a_cupy_cell_passes(host, base):
    outcome = without_torch(host, base, "cupy", packages=["cupy-cuda13x"])
    assert (outcome.verdicts, ran(outcome)) == (["pass"], ["cupy-cuda13x"]), outcome.log()


def test_a_jax_cell_passes_on_the_cudnn_of_its_axis(host, base):
    outcome = without_torch(host, base, "jax", packages=["jax", "jax-cuda13-plugin"], cudnn="9.19")
    assert (outcome.verdicts, ran(outcome)) == (["pass"], ["jax-cuda13-plugin"]), outcome.log()
    assert outcome.checks()["package jax-cuda13-plugin"]["facts"]["cudnn"].startswith("9.19.")


def test_a_cudnn_that_nothing_loads_is_not_passed(host, base):
    outcome = without_torch(host, base, "idle-cudnn", packages=["cupy-cuda13x"], cudnn="9.19")
    assert outcome.verdicts == ["unverified axis-not-loaded"], outcome.log()


def test_a_toolkit_and_a_program_pass(host, base):
    outcome = without_torch(host, base, "program", checks=[{"name": "program", "run": "/opt/app/working"}])
    assert (outcome.verdicts, outcome.checks()["program"]["status"]) == (["pass"], "pass"), outcome.log()


def test_a_program_whose_ptx_is_too_new_fails_with_that_cause(host, base):
    outcome = without_torch(host, base, "newer-ptx", checks=[{"name": "program", "run": "/opt/app/newer-ptx"}])
    knows_newer_ptx = versions.parts(outcome.report["hosts"][0]["driver_cuda"]) >= (13, 1)
    assert outcome.verdicts == ["pass" if knows_newer_ptx else "fail ptx-unsupported-toolchain"], outcome.log()
