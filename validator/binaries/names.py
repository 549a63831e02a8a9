"""What the name of a file or a library says about it."""

from __future__ import annotations

import posixpath
import re

_END = r"(-[0-9a-f]{8})?(\.[0-9a-f]{8})?\.so"  # auditwheel and torchvision put a hash into a bundled library's name.
_DRIVER = re.compile(r"lib(cuda|cudadebugger|nvidia-[\w-]+|nvcuvid|nvoptix|dxcore|\w+_nvidia)\.so")
_CUDA = re.compile(
    r"lib(cudart|cublas|cudnn|cufft|curand|cusolver|cusparse|cupti|cufile|cutensor|cudss|nvrtc|nvJitLink|nvvm|"
    r"nvfatbin|nvblas|npp|nvjpeg|nccl|nvshmem|nvToolsExt|nvinfer|nvonnxparser|nvperf)[\w.-]*?" + _END
)
_TORCH = re.compile(r"lib(torch(_cpu|_cuda\w*|_python|_global_deps|_nvshmem)?|c10(_cuda)?|caffe2_nvrtc)\.so")
_ADD_ON = re.compile(
    r"lib(nvinfer|nvonnxparser|nvparsers|cutensor|cusparseLt|cudss|cufile|nvshmem|nccl|mlx5|rdmacm|ibverbs|gdrapi|"
    r"uc[pstcm]\b|fabric|mpi|pmix|oshmem)"
)
_NVIDIAS_WHEEL = re.compile(
    r"(nvidia-(cuda-\w+|cublas|cudnn|cufft|curand|cusolver|cusparse|cusparselt|cufile|nccl|nvshmem|nvjitlink|nvtx|"
    r"nvvm|nvjpeg|nvfatbin|npp|cudss)|cutensor)(-cu\d+)?|tensorrt(-\w+)?(-cu\d+)?-libs"
)
_NVIDIAS_FOLDER = re.compile(r"/usr/local/cuda[^/]*/|/usr/lib/(nvidia-)?cuda|/opt/(hpcx|nvidia/hpc_sdk)/|.*/nsight-")
_SHARED_LIBRARY = re.compile(r"\.(so(\.\d[\w.]*)?|node)$")
_NOT_LOADED = re.compile(r"\.(debug|py|pyc|json|txt|gz|hmac|sig|conf)$")


def is_driver_library(name: str) -> bool:
    """Tells whether the library is a part of NVIDIA's driver.

    The host supplies these, so an image or an environment is right not to have them.
    """
    return bool(_DRIVER.match(name))


def is_cuda_library(name: str) -> bool:
    return bool(_CUDA.match(name))


def is_torch_library(name: str) -> bool:
    return bool(_TORCH.match(name))


def is_on_every_system(name: str) -> bool:
    return bool(re.match(r"ld(64|-linux[\w-]*)\.so|lib(c|m|dl|rt|pthread|util|gcc_s|stdc\+\+)\.so", name))


def is_add_on_library(name: str) -> bool:
    """Tells whether the library is an optional add-on, such as TensorRT, NCCL or MPI.

    Packages ship a separate binary for these, and load it only if the user has installed the library.
    """
    return bool(_ADD_ON.match(name))


def is_nvidias(path: str, owner: str | None) -> bool:
    name = posixpath.basename(path)
    return is_cuda_library(name) or bool(_NVIDIAS_WHEEL.fullmatch(owner or "") or _NVIDIAS_FOLDER.match(path))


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
