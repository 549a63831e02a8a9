"""The GPU packages of the Python that runs these tests, as `validator check` finds them."""

import json
import os
import subprocess
import sys

import pytest

from validator.libraries.table import library_for

pytestmark = pytest.mark.gpu

OWN_PROOFS = {
    "JAX": "import jax; assert jax.numpy.ones(2).sum().devices().pop().platform == 'gpu'",
    "CuPy": "import cupy; assert (cupy.ones(2) * 2).sum() == 4",
    "torchvision": "import torch, torchvision as v; v.ops.nms(torch.rand(2, 4).cuda(), torch.rand(2).cuda(), 0.5)",
    "Numba": "from numba import cuda\n@cuda.jit\ndef fill(x): x[0] = 1\nfill[1, 1](cuda.device_array(1))",
}


@pytest.fixture(scope="module")
def checked(host):
    process = host.cli("check", "--python", sys.executable, "--suite", "quick", "--format", "json")
    return json.loads(process.stdout)["cells"][0]


@pytest.mark.parametrize("name", OWN_PROOFS)
def test_a_library_ran_if_and_only_if_it_works_when_used_directly(checked, name):
    found = [p for p in checked["packages"] if (library := library_for(p["name"])) and library.name == name]
    if not found:
        pytest.skip(f"{name} is not installed")
    env = {**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # Other tests need the GPU's memory too.
    works = subprocess.run([sys.executable, "-c", OWN_PROOFS[name]], env=env, capture_output=True).returncode == 0
    assert (found[0]["verified"] == "ran", found[0]["broken"]) == (works, not works)
    assert (found[0]["name"] in [cause["package"] for cause in checked["causes"]]) != works
