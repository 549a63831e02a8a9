"""A release gate on a real GPU: a package with a kernel of its own, and `diff`."""

import itertools
import json
import shutil

import pytest

from tests.gpu.conftest import UNCHANGED_RUNS
from validator.backends import processes

pytestmark = pytest.mark.gpu

PROJECT = {
    "fill.cu": """
        __global__ void fill(int *out) { *out = 42; }
        extern "C" const char *launch(int *out) {
            fill<<<1, 1>>>(out);
            cudaError_t status = cudaGetLastError();
            return status ? cudaGetErrorString(status) : nullptr;
        }
    """,
    "fill/__init__.py": """
import ctypes, os, torch
def answer():
    library = ctypes.CDLL(os.path.dirname(__file__) + "/libfill.so")
    out = torch.zeros(1, dtype=torch.int32, device="cuda")
    library.launch.restype = ctypes.c_char_p
    if error := library.launch(ctypes.c_void_p(out.data_ptr())):
        raise RuntimeError(f"CUDA error: {error.decode()}")
    torch.cuda.synchronize()
    return int(out)
""",
    "setup.py": """
import os, setuptools, subprocess
sm = os.environ["TORCH_CUDA_ARCH_LIST"].split(";")[0].replace(".", "")
flags = ["-shared", "-Xcompiler=-fPIC", f"-gencode=arch=compute_{sm},code=sm_{sm}"]
subprocess.run(["nvcc", *flags, "-o", "fill/libfill.so", "fill.cu"], check=True)
setuptools.setup(name="fill", version="1", packages=["fill"], package_data={"fill": ["*.so"]})
""",
}


def test_a_kernel_built_for_another_gpu_fails_only_in_its_cell(host):
    if not shutil.which("nvcc"):
        pytest.skip("the local backend builds with the host's nvcc")
    for name, text in PROJECT.items():
        (host.folder / "fill" / name).parent.mkdir(parents=True, exist_ok=True)
        (host.folder / "fill" / name).write_text(text)
    other = "9.0" if processes.survey().gpus[0].compute_capability.startswith("8") else "8.0"
    outcome = host.run(
        "own-kernel",
        *("--backend", "local"),
        cudnn=["bundled", "9.19"],
        packages=["./fill"],
        checks=[{"name": "answer", "run": "python -c 'import fill; assert fill.answer() == 42'"}],
        overrides=[{"cudnn": "9.19", "env": {"TORCH_CUDA_ARCH_LIST": other}}],
    )
    assert outcome.verdicts == ["pass", "fail arch-not-in-wheel"]


@pytest.mark.alone
def test_diff_flags_what_was_planted_and_nothing_else(host, stocked):
    def run(name, fault=""):
        return host.run(name, "--jobs", "1", suite="standard", packages=[host.saboteur], env={"SABOTAGE": fault})

    unchanged = [run(f"same-{number}") for number in range(UNCHANGED_RUNS)]
    assert all(outcome.cell["exclusive"] for outcome in unchanged)
    pairs = list(itertools.permutations(range(UNCHANGED_RUNS), 2))
    assert [host.cli("diff", f"same-{old}", f"same-{new}").returncode for old, new in pairs] == [0] * len(pairs)
    for fault, check in (("drift", "matmul"), ("slow", "gru")):
        assert run(fault, fault).verdicts == unchanged[0].verdicts
        flagged = host.cli("diff", "same-0", fault, "--format", "json")
        assert flagged.returncode == 1
        assert check in json.dumps(json.loads(flagged.stdout))
