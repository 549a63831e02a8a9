"""Finds compilers, a driver that the loader misses, and the GPU libraries that this process has mapped."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from typing import Sequence

from ..binaries import names
from .context import numbers

_DRIVER_MOUNTS = ("/usr/local/nvidia/lib64", "/usr/local/nvidia/lib", "/usr/lib/wsl/lib", "/.singularity.d/libs")


def _wheel_folders() -> list[str]:
    patterns = ("nvidia/cu[0-9]*/lib", "nvidia/cuda_nvrtc/lib", "torch/lib")
    found = [f for root in sys.path for p in patterns for f in sorted(glob.glob(os.path.join(glob.escape(root), p)))]
    return found + ([os.path.join(sys.prefix, "lib")] if os.path.isdir(os.path.join(sys.prefix, "conda-meta")) else [])


def _homes() -> list[str]:
    return [home for home in (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda") if home]


def _system_folders() -> list[str]:
    """Returns the system's folders that may hold NVRTC: in the loader's order, then the toolkit's usual home."""
    folders = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    ldconfig = shutil.which("ldconfig") or shutil.which("/sbin/ldconfig")
    if ldconfig:
        cache = subprocess.run([ldconfig, "-p"], capture_output=True, text=True, errors="replace").stdout
        folders += re.findall(r"libnvrtc\.so.* => (.*)/", cache)
    return folders + [os.path.join(home, "lib64") for home in _homes()]


def find_nvrtc(sources: Sequence[str]) -> str | None:
    """Returns the path of the first NVRTC in `sources`, each of which is `system` or `wheel`."""
    for source in sources:
        for folder in _system_folders() if source == "system" else _wheel_folders():
            names = os.listdir(folder) if os.access(folder, os.R_OK) and os.path.isdir(folder) else []
            found = [name for name in names if re.fullmatch(r"libnvrtc(-[0-9a-f]{8})?\.so(\.\d+)+", name)]
            if found:
                return os.path.join(folder, max(found, key=lambda name: numbers(name.split(".so.")[1])))
    return None


def load_nvrtc(path: str) -> ctypes.CDLL:
    """Loads this copy of NVRTC, so that cuda-python later takes it and no other."""
    # NVRTC opens its builtins by bare name, which fails for a copy that is not on the loader's path.
    for builtins in glob.glob(os.path.join(glob.escape(os.path.dirname(path)), "libnvrtc-builtins.so.*")):
        ctypes.CDLL(builtins, ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(path, ctypes.RTLD_GLOBAL)


def installed_version(*distributions: str) -> str | None:
    """Returns the version of the first of these distributions that is installed."""
    from importlib import metadata  # It is slow to import, and few of the probe's processes get here.

    for name in distributions:
        with contextlib.suppress(metadata.PackageNotFoundError):
            return metadata.version(name)
    return None


def find_nvcc() -> str | None:
    return shutil.which("nvcc") or shutil.which("nvcc", path=os.pathsep.join(f"{home}/bin" for home in _homes()))


def find_c_compiler() -> str | None:
    """Returns the C compiler that Triton builds its launcher with, if there is one."""
    named = os.environ.get("CC")
    return shutil.which(named) if named else shutil.which("gcc") or shutil.which("clang")


def has_python_headers() -> bool:
    """Tells whether Python.h is where Triton looks for it, or on the compiler's own search path."""
    if os.path.exists(os.path.join(sysconfig.get_paths("posix_prefix")["include"], "Python.h")):
        return True
    compiler, source = find_c_compiler(), b"#include <Python.h>\n"
    if not compiler:
        return False
    return not subprocess.run([compiler, "-E", "-x", "c", "-"], input=source, capture_output=True).returncode


def driver_off_path(mounts: tuple[str, ...] = _DRIVER_MOUNTS) -> str | None:
    """Returns the folder that holds the driver, if the loader does not find it there.

    A cluster, WSL or Apptainer may have mounted it in such a folder.
    """
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return next((folder for folder in mounts if os.path.exists(os.path.join(folder, "libcuda.so.1"))), None)
    return None


def mapped_files() -> set[str]:
    with open("/proc/self/maps", encoding="utf-8", errors="replace") as maps:
        return {line.split(None, 5)[5].strip() for line in maps if " /" in line}


def mapped_libraries() -> list[str]:
    """Returns the paths of the driver, CUDA's libraries and torch's own CUDA library, as far as they are mapped."""

    def is_watched(name: str) -> bool:
        return names.is_cuda_library(name) or name.startswith(("libcuda.so", "libtorch_cuda"))

    return sorted(path for path in mapped_files() if is_watched(os.path.basename(path)))


def find_mapped(pattern: str) -> list[str]:
    return [path for path in mapped_libraries() if re.match(pattern, os.path.basename(path))]
