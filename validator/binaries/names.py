"""What the name of a file or a library says about it."""

from __future__ import annotations

import posixpath
import re

from ..libraries import nvidia
from ..libraries.nvidia import is_driver_library as is_driver_library

_TORCH = re.compile(r"lib(torch(_cpu|_cuda\w*|_python|_global_deps|_nvshmem)?|c10(_cuda)?|caffe2_nvrtc)\.so")
_NETWORK = re.compile(r"lib(mlx5|rdmacm|ibverbs|gdrapi|uc[pstcm]\b|fabric|mpi|pmix|oshmem)")
_SHARED_LIBRARY = re.compile(r"\.(so(\.\d[\w.]*)?|node)$")
_OTHER_SUFFIXES = frozenset(
    """
    py pyc pyi pyx pxd ipynb h hh hpp hxx cuh inl inc c cc cpp cu ptx cmake pc js mjs cjs ts map css class java pl pm
    pod rb go rs lua vim tcl sh jinja txt md rst html xml json jsonl yaml yml toml ini cfg conf csv tsv typed proto
    pem crt mo po list md5sums log png jpg jpeg gif svg webp tif tiff bmp wav flac mp3 ogg mp4 pdf ttf woff woff2 npy
    npz pt pth ckpt safetensors gguf onnx parquet arrow h5 pkl mat gz bz2 xz zst zip whl conda deb rpm a o bc
    debug dll dylib
    """.split()  # noqa: SIM905
)
_NOT_LOADED = re.compile(r"\.(debug|py|pyc|json|txt|gz|hmac|sig|conf)$")


def is_cuda_library(name: str) -> bool:
    return bool(nvidia.library_of(name))


def is_torch_library(name: str) -> bool:
    return bool(_TORCH.match(name))


def is_ffmpeg_library(name: str) -> bool:
    return name.startswith("libav")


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
    return is_cuda_library(name) or bool(nvidia.is_package(owner or "") or nvidia.FOLDERS.match(path))


def is_shared_library(name: str) -> bool:
    return bool(_SHARED_LIBRARY.search(name)) and not _NOT_LOADED.search(name)


def may_be_binary(name: str) -> bool:
    """Tells whether a file of this name is worth opening. Its first bytes then tell what it is.

    Only the suffixes of source code, text, media, data and the linker's input are ruled out.
    """
    return "." not in name or name.rpartition(".")[2].lower() not in _OTHER_SUFFIXES


def is_named_as_binary(name: str) -> bool:
    return is_shared_library(name) or name.endswith((".cubin", ".fatbin"))


def is_tool(name: str) -> bool:
    """Tells whether the file is one of those that libraries need in order to compile their kernels."""
    return bool(re.fullmatch(r"nvcc|ptxas|ninja|libdevice[\w.]*\.bc|([\w-]+-gnu-)?(g?cc|[gc]\+\+)|clang(\+\+)?", name))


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
