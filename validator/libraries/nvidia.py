"""NVIDIA's own libraries: the names of their files, their wheels and their folders."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Mapping, Sequence

_AS_CUDA = {11: "11", 12: "12", 13: "13"}


@dataclass(frozen=True)
class NvidiaLibrary:
    """One of NVIDIA's libraries, with all the files that its wheel holds."""

    part: str
    """The name of its wheel without `nvidia-` and `-cu12`."""
    files: Sequence[str] = ()
    """How the names of its files begin, after `lib`. The first is its main file."""
    numbers: Mapping[int, str] = field(default_factory=dict)
    """What follows `.so.` in its main file's name, for each major version of CUDA."""
    add_on: bool = False
    """Packages have a separate binary for it, which they load only if the user has installed it."""
    apart: bool = False
    """It is released apart from the toolkit. Its wheels for all CUDAs keep `-cu13` and install to the same paths."""
    named: str = ""
    """The name of its wheel without `-cu12`, where that does not follow from `part`."""

    def wheel(self, cuda: int) -> str:
        """Returns the name of its wheel for a major version of CUDA. From 13 on, the toolkit's own have no suffix."""
        name = self.named or f"nvidia-{self.part}"
        return name if cuda >= 13 and not self.apart else f"{name}-cu{cuda}"

    def soname(self, cuda: int) -> str | None:
        """Returns the name by which its main file is opened under a major version of CUDA."""
        return f"lib{self.files[0]}.so.{self.numbers[cuda]}" if cuda in self.numbers else None


NVIDIA_LIBRARIES = (
    NvidiaLibrary("cuda-runtime", ("cudart",), {**_AS_CUDA, 11: "11.0"}),
    NvidiaLibrary("cuda-nvrtc", ("nvrtc",), {**_AS_CUDA, 11: "11.2"}),
    NvidiaLibrary("cuda-cupti", ("cupti", "nvperf"), {12: "12", 13: "13"}),
    NvidiaLibrary("cuda-nvcc"),
    NvidiaLibrary("cublas", ("cublas", "cublasLt", "nvblas"), _AS_CUDA),
    NvidiaLibrary("cufft", ("cufft",), {11: "10", 12: "11", 13: "12"}),
    NvidiaLibrary("curand", ("curand",), {11: "10", 12: "10", 13: "10"}),
    NvidiaLibrary("cusolver", ("cusolver",), {11: "11", 12: "11", 13: "12"}),
    NvidiaLibrary("cusparse", ("cusparse",), {11: "11", 12: "12", 13: "12"}),
    NvidiaLibrary("npp", ("nppc", "npp"), _AS_CUDA),
    NvidiaLibrary("nvjpeg", ("nvjpeg",), _AS_CUDA),
    NvidiaLibrary("nvjitlink", ("nvJitLink",), {12: "12", 13: "13"}),
    NvidiaLibrary("nvfatbin", ("nvfatbin",), {12: "12", 13: "13"}),
    NvidiaLibrary("nvvm", ("nvvm",)),
    NvidiaLibrary("nvtx", ("nvToolsExt",)),
    NvidiaLibrary("cufile", ("cufile",), add_on=True),
    NvidiaLibrary("cudnn", ("cudnn",), {12: "9", 13: "9"}, apart=True),
    NvidiaLibrary("nccl", ("nccl",), add_on=True, apart=True),
    NvidiaLibrary("cusparselt", ("cusparseLt",), add_on=True, apart=True),
    NvidiaLibrary("nvshmem", ("nvshmem",), add_on=True, apart=True),
    NvidiaLibrary("cudss", ("cudss",), add_on=True, apart=True),
    NvidiaLibrary("cutensor", ("cutensor",), add_on=True, apart=True, named="cutensor"),
    NvidiaLibrary("tensorrt", ("nvinfer", "nvonnxparser", "nvparsers"), add_on=True, apart=True, named="tensorrt"),
)
BY_PART = {library.part: library for library in NVIDIA_LIBRARIES}
VIDEO_LIBRARIES = ("libnvidia-encode", "libnvcuvid", "libnvidia-opticalflow")
"""Parts of the driver that a container gets only with the `video` capability."""
FOLDERS = re.compile(r"/usr/local/cuda[^/]*/|/usr/lib/(nvidia-)?cuda|/opt/(hpcx|nvidia/hpc_sdk)/|.*/nsight-")
"""Where NVIDIA's toolkits and tools are installed."""

_BY_FILE = {start: library for library in NVIDIA_LIBRARIES for start in library.files}
# The longest start is tried first, so that cusparseLt is not taken for cusparse.
_FILE = re.compile(rf"lib({'|'.join(sorted(_BY_FILE, key=len, reverse=True))})[\w.-]*?\.so(?:\.(\d+))?")
_TOOLKIT_PACKAGE = re.compile(
    r"cudatoolkit|nsight-|gds-tools|libcufile|nvidia-cuda-toolkit|cuda-(cudart|cupti|demo-suite|gdb|nv|samples|sanitizer)"
)
_DRIVER = re.compile(r"lib(cuda|cudadebugger|nvidia-[\w-]+|nvcuvid|nvoptix|dxcore|\w+_nvidia)\.so")


def library_of(file: str) -> NvidiaLibrary | None:
    """Returns the library that a file belongs to, as cuDNN for libcudnn_ops.so.9 or libcudnn-0a1b2c3d.so.9.1."""
    found = _FILE.match(file)
    return _BY_FILE[found[1]] if found else None


def cuda_of(file: str) -> int | None:
    """Returns the major version of CUDA in a file's name, if the library is numbered as CUDA is."""
    found = _FILE.match(file)
    if not (found and found[2]) or found[0].startswith("libnvjpeg2k"):  # That one has numbers of its own.
        return None
    return int(found[2]) if _BY_FILE[found[1]].numbers.get(13) == "13" else None


def wheel_part(distribution: str) -> str | None:
    """Returns `cublas` for nvidia-cublas-cu12, and None for a distribution that is none of NVIDIA's library wheels."""
    name = re.sub(r"-cu\d+", "", distribution)
    if re.fullmatch(r"tensorrt(-\w+)?-libs", name):
        return "tensorrt"
    if name == "cutensor":
        return name
    part = name[len("nvidia-") :] if name.startswith("nvidia-") else ""
    return part if re.fullmatch(r"cuda-\w+", part) or (part in BY_PART and not BY_PART[part].named) else None


def is_package(name: str) -> bool:
    """Tells whether a package of pip, conda, dpkg or rpm holds one of NVIDIA's libraries or a part of its toolkit."""
    return bool(wheel_part(name) or _TOOLKIT_PACKAGE.match(name))


def is_driver_library(file: str) -> bool:
    """Tells whether the library is a part of NVIDIA's driver.

    The host supplies these, so an image or an environment is right not to have them.
    """
    return bool(_DRIVER.match(file))
