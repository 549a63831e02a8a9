"""Libraries that compile their kernels when they are first used."""

from __future__ import annotations

import importlib.util
import os
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import tempfile

from ... import toolkit
from ...context import Failure, numbers
from ..trial import CannotRun, Trial

# Triton reads a kernel's source from its file.
_TRITON_KERNEL = """
import triton
import triton.language as tl

@triton.jit
def add(left, right, out, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    tl.store(out + index, tl.load(left + index) + tl.load(right + index))
"""


def run_triton(trial: Trial) -> None:
    if not importlib.util.find_spec("torch"):
        raise CannotRun("launching a kernel needs torch")
    for present, what, cause in (
        (toolkit.find_c_compiler(), "a C compiler", "triton-no-c-compiler"),
        (toolkit.has_python_headers(), "Python's headers", "triton-no-python-headers"),
    ):
        if not present:  # Most images with torch lack these, and need them only for torch.compile.
            reason = f"launching a kernel needs {what}"
            raise Failure(reason, cause) if trial.wanted else CannotRun(reason)
    if os.environ.get("TRITON_INTERPRET") == "1":
        raise Failure("TRITON_INTERPRET is set, so kernels run on the CPU", "package-fell-back-to-cpu")
    torch = trial.torch
    if not trial.wanted and torch.cuda.get_device_capability() < (8, 0):
        raise CannotRun("Triton supports compute capability 8.0 and later")
    path = os.path.join(tempfile.mkdtemp(), "kernel.py")
    with open(path, "w", encoding="utf-8") as file:
        file.write(_TRITON_KERNEL)
    left = torch.arange(128.0, device="cuda")
    out = torch.zeros_like(left)
    runpy.run_path(path)["add"][(1,)](left, left * 2, out, BLOCK=128)
    trial.expect_close(out, [3 * index for index in range(128)])


def _check_toolkit(trial: Trial, home: str | None) -> None:
    """Raises Failure unless the library has an nvcc that fits torch, a C++ compiler and ninja.

    `home` is the toolkit that the library will compile with.
    """
    nvcc = os.path.join(home or "", "bin", "nvcc")
    if not (home and os.access(nvcc, os.X_OK)):
        where = f"{nvcc} does not exist" if home else "there is no CUDA toolkit"
        raise Failure(f"it compiles its kernels with nvcc, and {where}", "nvcc-missing")
    said = subprocess.run(
        [nvcc, "--version"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ).stdout
    release, wanted = re.search(r"release (\d+\.\d+)", said), trial.torch.version.cuda
    if not release:
        raise Failure(f"it compiles its kernels with {nvcc}, which does not start: {said.strip()}", "nvcc-missing")
    if wanted and numbers(release[1])[0] != numbers(wanted)[0]:
        message = f"it compiles with {nvcc}, which is CUDA {release[1]}, and torch was built for CUDA {wanted}"
        raise Failure(message, "nvcc-differs-from-torch")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.path.dirname(sys.executable), *os.get_exec_path()])
    for tool, what in ((os.environ.get("CXX", "c++").split(" ")[0], "C++ compiler"), ("ninja", "ninja")):
        if not shutil.which(tool, path=path):
            raise Failure(f"it compiles its kernels with nvcc, and there is no {what} to go with it", "nvcc-missing")
    trial.notes.append(f"will compile with {nvcc} (CUDA {release[1]})")


def load_flashinfer(trial: Trial) -> None:
    if importlib.util.find_spec("flashinfer_jit_cache"):
        return  # Its kernels come compiled.
    home, on_path = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"), shutil.which("nvcc")
    _check_toolkit(trial, home or (os.path.dirname(os.path.dirname(on_path)) if on_path else "/usr/local/cuda"))


def load_deepspeed(trial: Trial) -> None:
    if trial.gpu:
        trial.expect_gpu(trial.module("deepspeed.accelerator").get_accelerator().device_name())
    if not any(binary.device_code for binary in trial.binaries):  # Otherwise its operators were built beforehand.
        _check_toolkit(trial, _cuda_home_of_torch(trial))


def _cuda_home_of_torch(trial: Trial) -> str | None:
    """Returns the toolkit that torch builds extensions with.

    Some releases of torch leave CUDA_HOME unset where they see no GPU, so its finder is asked directly.
    """
    home: str | None = trial.module("torch.utils.cpp_extension")._find_cuda_home()
    return home
