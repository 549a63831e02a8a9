"""What the name of a file or a library says about it."""

from __future__ import annotations

import posixpath
import re

from ..libraries import nvidia
from ..libraries.nvidia import is_driver_library as is_driver_library

_TORCH = re.compile(r"lib(torch(_cpu|_cuda\w*|_python|_global_deps|_nvshmem)?|c10(_cuda)?|caffe2_nvrtc)\.so")
_NETWORK = re.compile(r"lib(mlx5|rdmacm|ibverbs|gdrapi|uc[pstcm]\b|fabric|mpi|pmix|oshmem)")
_SHARED_LIBRARY = re.compile(r"\.(so(\.\d[\w.]*)?|node)$")
_NOT_LOADED = re.compile(r"\.(debug|py|pyc|json|txt|gz|hmac|sig|conf)$")


def is_cuda_library(name: str) -> bool:
    return bool(nvidia.library_of(name))


def is_torch_library(name: str) -> bool:
    return bool(_TORCH.match(name))


def is_on_every_system(name: str) -> bool:
    return bool(re.match(r"ld(64|-linux[\w-]*)\.so|lib(c|m|dl|rt|pthread|util|gcc_s|stdc\+\+)\.so", name))


def is_add_on_library(name: str) -> bool:
    """Tells whether the library is an optional add-on, such as TensorRT, NCCL or MPI.

    Packages ship a separate binary for these, and load it only if the user has installed the library.
    """
    library = nvidia.library_of(name)
    return library.add_on if library else bool(_NETWORK.match(name))


def is_nvidias(path: str, owner: str | None) -> bool:
    name = posixpath.basename(path)
    return is_cuda_library(name) or bool(nvidia.wheel_part(owner or "") or nvidia.FOLDERS.match(path))


def is_shared_library(name: str) -> bool:
    return bool(_SHARED_LIBRARY.search(name)) and not _NOT_LOADED.search(name)


def may_be_program(name: str) -> bool:
    """Tells whether a file of this name could be a program, which spares looking at the mode of most files.

    `llama-server` and `solver-2.1` pass, and `module.py` does not.
    """
    suffix = name.rpartition(".")[2] if "." in name else ""
    return not suffix.isalpha() or suffix in ("bin", "exe", "out", "x", "elf", "run", "real", "cuda", "gpu")


def has_gpu_in_name(distribution: str) -> bool:
    return bool(re.search(r"(^|-)(gpu|cuda\w*|cu\d+)($|-)", distribution))


def normalise(distribution: str) -> str:
    return re.sub(r"[-_.]+", "-", distribution).lower()


def is_plugin(name: str) -> bool:
    """Tells whether the library is a plugin.

    UCX, Open MPI, hwloc and NCCL try each of their plugins, and go on without one that does not load.
    """
    return bool(re.match(r"libuc[tmcx]_|mca_|hwloc_|libnccl-(net|tuner|profiler)|libplugin_", name))


def stem(library: str) -> str:
    """Returns a library's name up to `.so`: libcublas.so.12 gives libcublas."""
    return library.partition(".so")[0]


def without_gpu_tags(path: str) -> str:
    """Returns the path without the numbers that name a GPU or a CUDA.

    The result is the same for the builds of one library, such as sm90/ops.so and sm100/ops.so.
    """
    return re.sub(r"(?<![a-z])(sm|cc|cu|cuda|cuda_v)[_-]?\d+([._]\d)?[af]?", r"\1", path)
