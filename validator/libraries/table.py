"""The table of known libraries. To add one, add an entry here and a row to docs/packages.md."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from typing import Callable, Iterable, Mapping, Sequence, Tuple

from . import companions, nvidia

Version = Tuple[int, ...]


def from_sm(oldest: int) -> range:
    """Returns the numbers of this GPU, such as 80 for compute capability 8.0, and of all later ones."""
    return range(oldest, 1000)


EVERY_GPU, NO_GPU = from_sm(0), range(0)


@dataclass(frozen=True)
class Side:
    """A feature that a library can do without, with the files or the other distributions that provide it."""

    feature: str
    files: Sequence[str] = ()
    packages: Sequence[str] = ()
    used_on: range = EVERY_GPU
    """The GPUs on which the library uses it without being asked to."""
    instead: str | None = None
    """What to do on a GPU that it has no code for."""


@dataclass(frozen=True)
class Trap:
    """Releases of a library that pick a kernel which crashes on some GPUs, although their files look right."""

    releases: tuple[Version, Version]
    """The first release that does so, and the first that no longer does."""
    gpus: range
    says: str


@dataclass(frozen=True)
class Library:
    """All that is known about one library. docs/packages.md describes the fields for those who add their own."""

    name: str
    distributions: Sequence[str]
    """Globs for the distributions that get a check."""
    module: str
    parts: Sequence[str] = ()
    """Globs for other distributions whose binaries belong to that check."""
    cpu_builds: bool = False
    """A build without device code is meant for the CPU, and is not checked."""

    opens: Callable[[Version], Sequence[str]] = lambda version: ()
    """The libraries that a release opens by name. No list of needed libraries shows them."""
    opens_for_its_cuda: Sequence[str] = ()
    """More of those, by their `part` in `nvidia.py`, in the CUDA that the distribution is named for."""
    optional: Sequence[str] = ()
    """Globs for the binaries that the library works without, such as plugins and optional kernels."""
    sides: Sequence[Side] = ()
    build_for: Callable[[Version], str] | None = None
    """If it ships a build for each CUDA and picks one by torch's, a glob for the names of those that it accepts."""
    gpus: range = EVERY_GPU
    """The GPUs that it supports, however it is built."""
    traps: Sequence[Trap] = ()
    compiles_with: Sequence[str] = ()
    """The parts of a toolkit that it needs at run time: nvcc, ptxas or libdevice."""
    lowest_nvcc: Callable[[Version, int], Version] = lambda release, sm: ()
    """The oldest CUDA whose nvcc compiles a release's kernels for a GPU. The GPU is 0 if there is none."""
    precompiled: Sequence[str] = ()
    """Globs for the distributions that spare it those."""
    writes_ptx: bool = False
    """It has NVRTC compile its kernels to PTX and not to cubins, so the driver must be as new as NVRTC."""

    for_cuda: Mapping[int, str] = field(default_factory=dict)
    """The requirements, separated by spaces, that install a build for each major version of CUDA."""
    for_torch: Callable[[Version], str | None] | None = None
    """The requirement that installs the build for a release of torch."""
    cuda_libraries: Sequence[str] = ()
    """NVIDIA's libraries that it uses, by their `part` in `nvidia.py`, for when they have to be added."""
    undeclared: Sequence[str] = ()
    """The distributions that some of its releases import and do not require."""
    advice: Mapping[str, str] = field(default_factory=dict)
    """Fixes for faults of this library alone, by a regular expression that the error's text must contain."""

    def opened_by(self, distribution: str, version: Version) -> list[str]:
        """Returns the names of all the libraries that one of its distributions opens by name."""
        tag = re.search(r"-cu(?:da)?(\d\d)", distribution)
        of_its_cuda = (nvidia.BY_PART[part].soname(int(tag[1])) for part in self.opens_for_its_cuda if tag)
        return [*self.opens(version), *filter(None, of_its_cuda)]

    @property
    def need_not_load(self) -> Sequence[str]:
        """Returns globs for the binaries that a check leaves to the library's own loader."""
        return ("*",) if self.build_for else (*self.optional, *(glob for side in self.sides for glob in side.files))


def since(releases: Mapping[Version, Sequence[str]]) -> Callable[[Version], Sequence[str]]:
    """Returns a function that looks a release up in a table. Each row holds from its release until the next row's."""

    def look_up(version: Version) -> Sequence[str]:
        earlier = [release for release in releases if release <= version]
        return releases[max(earlier)] if earlier else ()

    return look_up


_MATH = ("cuda-runtime", "cublas", "cufft", "curand", "cusolver", "cusparse", "cuda-nvrtc", "nvjitlink")
_FFMPEG = "install FFmpeg's shared libraries; in a matrix, that is `system_packages: [ffmpeg]`"
_BUILD_TOOLS = {
    r"no C\+\+ compiler": "install g++; in a matrix, that is `system_packages: [g++]`",
    "no ninja": "add 'ninja'",
}
_CUDNN_8_PARTS = ("libcudnn_ops_infer.so.8", "libcudnn_cnn_infer.so.8")
_TENSORFLOW_OPENS = ("libcudart.so.12", "libcublas.so.12", "libcufft.so.11", "libcusolver.so.11", "libcusparse.so.12")
_XFORMERS = {
    (2, 3, 1): "0.0.27",
    (2, 4, 0): "0.0.27.post2",
    (2, 4, 1): "0.0.28.post1",
    (2, 5, 0): "0.0.28.post2",
    (2, 5, 1): "0.0.29.post1",
    (2, 6, 0): "0.0.29.post3",
    (2, 7, 0): "0.0.30",
    (2, 7, 1): "0.0.31.post1",
    (2, 8, 0): "0.0.32.post2",
    (2, 9, 0): "0.0.33.post1",
    (2, 9, 1): "0.0.33.post2",
    (2, 10, 0): "0.0.34",
}
_TORCHCODEC = {4: "0.0.3", 5: "0.1.1", 6: "0.2.1", 7: "0.5", 8: "0.7.0", 9: "0.9.1", 10: "0.10.0"}


def _torchcodec_for(torch: Version) -> str | None:
    if torch >= (2, 11):
        return "torchcodec==1.0.0"
    return f"torchcodec=={_TORCHCODEC[torch[1]]}" if torch[0] == 2 and torch[1] in _TORCHCODEC else None


def _xformers_for(torch: Version) -> str | None:
    return f"xformers=={_XFORMERS[torch]}" if torch in _XFORMERS else None


def _nvcc_for_flashinfer(release: Version, sm: int) -> Version:
    if sm // 10 == 12 and release >= (0, 6, 7) and not (sm == 120 and release >= (0, 7, 1)):
        return (12, 9)
    return (12, 8) if release >= (0, 6, 18) else ()  # It passes --compress-mode.


LIBRARIES = (
    Library(
        "ONNX Runtime",
        ("onnxruntime-gpu",),
        "onnxruntime",
        opens=since({(1, 28): ("libcudnn.so.9",)}),
        optional=("*_tensorrt*",),
        for_cuda={
            11: "onnxruntime-gpu==1.18.1",
            12: "onnxruntime-gpu>=1.19,<=1.26.0",
            13: "onnxruntime-gpu>=1.27,<=1.32.0",
        },
        cuda_libraries=("cuda-runtime", "cublas", "cufft", "curand", "cuda-nvrtc", "nvjitlink", "cudnn"),
    ),
    Library(
        "CTranslate2",
        ("ctranslate2",),
        "ctranslate2",
        cpu_builds=True,
        # Up to 4.6.2 it bundles the front of cuDNN, which aborts the process if it cannot open the other parts.
        opens=since(
            {
                (0,): ("libcublas.so.11", *_CUDNN_8_PARTS),
                (4,): ("libcublas.so.12", *_CUDNN_8_PARTS),
                (4, 5): ("libcublas.so.12", "libcudnn_ops.so.9", "libcudnn_cnn.so.9"),
                (4, 6, 3): ("libcublas.so.12",),
                (5,): (),
            }
        ),
        for_cuda={11: "ctranslate2==3.24.0", 12: "ctranslate2>=4.6.3,<=4.9.4"},
        cuda_libraries=("cublas",),
    ),
    Library(
        "JAX",
        ("jax-cuda1?-plugin",),
        "jax",
        parts=("jax-cuda1?-pjrt",),
        opens_for_its_cuda=("cuda-runtime", "cublas", "cufft", "cusolver", "cusparse", "cudnn"),
        compiles_with=("libdevice",),
        for_cuda={12: "jax[cuda12]", 13: "jax[cuda13]>=0.7.2"},
        cuda_libraries=(*_MATH, "cuda-cupti", "cudnn"),
        advice={
            "does not match jaxlib": "install jax, jaxlib and the plugin in one and the same version",
            "was built for cuDNN": "install an older JAX, or a torch whose cuDNN is at least the one that JAX needs",
        },
    ),
    Library(
        "TensorFlow",
        ("tensorflow", "tf-nightly"),
        "tensorflow",
        cpu_builds=True,
        # If one of these is absent, it logs a line and uses the CPU.
        opens=since(
            {
                (0,): ("libcudart.so.11.0", "libcublas.so.11", "libcufft.so.10", "libcusparse.so.11", "libcudnn.so.8"),
                (2, 15): (*_TENSORFLOW_OPENS, "libcudnn.so.8"),
                (2, 18): (*_TENSORFLOW_OPENS, "libcudnn.so.9"),
                (2, 23): (),
            }
        ),
        for_cuda={12: "tensorflow[and-cuda]>=2.18,<2.23"},
        cuda_libraries=(*_MATH, "cuda-cupti", "cuda-nvcc", "cudnn"),
    ),
    Library(
        "CuPy",
        ("cupy", "cupy-cuda*"),
        "cupy",
        opens_for_its_cuda=("cublas", "cuda-nvrtc"),
        optional=("*cutensor*", "cusparselt*", "cudnn*", "nccl*", "nvtx*"),
        for_cuda={11: "cupy-cuda11x", 12: "cupy-cuda12x", 13: "cupy-cuda13x"},
        cuda_libraries=_MATH,
    ),
    Library(
        "Numba",
        ("numba-cuda",),
        "numba.cuda",
        for_cuda={12: "numba-cuda[cu12] cuda-core<1", 13: "numba-cuda[cu13]"},
        advice={
            "row_stack|trapz|in1d": "install 'numpy<2.4', because this numba-cuda uses names that NumPy has removed",
            r"cuda[.-]core|cuda[.-]bindings": "install 'cuda-core<1', which accepts the cuda-bindings that torch pins",
        },
    ),
    Library(
        "Triton",
        ("triton", "pytorch-triton"),
        "triton",
    ),
    Library(
        "torchvision",
        ("torchvision",),
        "torchvision",
        for_torch=partial(companions.requirement, "torchvision"),
    ),
    Library(
        "torchaudio",
        ("torchaudio",),
        "torchaudio",
        for_torch=partial(companions.requirement, "torchaudio"),
    ),
    Library(
        "torchcodec",
        ("torchcodec",),
        "torchcodec",
        for_torch=_torchcodec_for,
        cuda_libraries=("npp",),
        advice={r"libav\w+\.so|FFmpeg": _FFMPEG},
    ),
    Library(
        "bitsandbytes",
        ("bitsandbytes",),
        "bitsandbytes",
        build_for=lambda cuda: f"libbitsandbytes_cuda{cuda[0]}*",
        for_cuda={12: "bitsandbytes==0.50.2", 13: "bitsandbytes==0.50.2"},
        undeclared=("packaging",),
    ),
    Library(
        "xformers",
        ("xformers",),
        "xformers",
        sides=(Side("FlashAttention", ("flash_attn_3/*", "_C_flashattention*"), used_on=from_sm(80)),),
        traps=(Trap(((0, 0, 31), (0, 0, 33)), from_sm(100), "picks its attention for Hopper, which crashes"),),
        for_torch=_xformers_for,
    ),
    Library(
        "FlashAttention",
        ("flash-attn",),
        "flash_attn",
        gpus=from_sm(80),
    ),
    Library(
        "vLLM",
        ("vllm",),
        "vllm",
        optional=("_flash*", "_vllm_fa3*", "_deep*", "_C_extension*"),
        sides=(
            Side("the models and image encoders that use FlashAttention 2", ("_vllm_fa2*",), used_on=from_sm(80)),
            Side("mixture-of-experts models", ("_moe_C*",)),
            Side("FlashInfer's kernels", packages=("flashinfer*",), used_on=from_sm(100)),
            Side("the connector to LMCache", packages=("lmcache",)),
        ),
        for_cuda={12: "vllm==0.19.1", 13: "vllm>=0.20"},
    ),
    Library(
        "SGLang's kernels",
        ("sgl-kernel", "sglang-kernel"),
        "sgl_kernel",
        optional=("flashmla_ops*", "deep_gemm/*", "mscclpp*"),
        sides=(
            Side("FlashAttention 3", ("flash_ops*",), used_on=range(90, 100)),
            Side("green contexts", ("spatial_ops*",), used_on=NO_GPU),
        ),
    ),
    Library("FlashAttention 3", ("flash-attn-3",), "flash_attn_interface", gpus=range(80, 100)),
    Library("FlashMLA", ("flash-mla", "sgl-flash-mla"), "flash_mla", optional=("cuda.*",), gpus=range(90, 110)),
    Library("DeepEP", ("deep-ep", "sgl-deep-ep"), "deep_ep", gpus=range(90, 110)),
    Library("DeepGEMM", ("deep-gemm", "sgl-deep-gemm"), "deep_gemm", gpus=range(90, 110)),
    Library("pplx-kernels", ("pplx-kernels",), "pplx_kernels", gpus=range(90, 110)),
    Library("NIXL", ("nixl-cu1?",), "nixl", optional=("nixl_ep*",)),
    Library("torchao", ("torchao",), "torchao", cpu_builds=True, optional=("*",)),  # It has Python for each kernel.
    Library(
        "PaddlePaddle",
        ("paddlepaddle-gpu",),
        "paddle",
        opens=since({(2,): ("libcudnn.so.8",), (3,): ()}),
        sides=(Side("FlashAttention", ("libflashattn*",), used_on=from_sm(80)),),
    ),
    Library("Warp", ("warp-lang",), "warp", cpu_builds=True),
    Library("OpenMM", ("openmm",), "openmm", optional=("*HIP*", "*OpenCL*"), writes_ptx=True),
    Library(
        "TensorRT",
        ("tensorrt-cu1?", "tensorrt"),
        "tensorrt",
        parts=("tensorrt", "tensorrt-*libs", "tensorrt-*bindings"),
        for_cuda={12: "tensorrt-cu12", 13: "tensorrt-cu13"},
    ),
    Library(
        "Transformer Engine",
        ("transformer-engine",),
        "transformer_engine",
        parts=("transformer-engine-*",),
        for_cuda={12: "transformer-engine[core-cu12,pytorch]", 13: "transformer-engine[core-cu13,pytorch]>=2.9"},
    ),
    Library(
        "FlashInfer",
        ("flashinfer-python", "flashinfer"),
        "flashinfer",
        parts=("flashinfer-jit-cache", "flashinfer-cubin"),
        optional=("*",),  # A binary for each kernel and GPU, of which it loads those that it needs.
        gpus=from_sm(75),
        compiles_with=("nvcc",),
        lowest_nvcc=_nvcc_for_flashinfer,
        precompiled=("flashinfer-jit-cache",),
        advice=_BUILD_TOOLS,
    ),
    Library("DeepSpeed", ("deepspeed",), "deepspeed", compiles_with=("nvcc",), advice=_BUILD_TOOLS),
)
MAGMA = Side(
    "the routines of torch.linalg that use MAGMA",
    ("libtorch_cuda_linalg.so",),
    instead="call torch.backends.cuda.preferred_linalg_library('cusolver'), or run those routines on the CPU",
)
TORCH = Library(
    "PyTorch", ("torch",), "torch", sides=(MAGMA, Side("symmetric memory", ("libtorch_nvshmem.so",), used_on=NO_GPU))
)
"""It is not in `LIBRARIES`, since torch has checks of its own."""
RUN_TIME_COMPILERS = ("numba", "taichi", "tinygrad", "pycuda", "liger-kernel", "nvidia-cutlass-dsl*", "tilelang")
"""Globs for the distributions that have no device code because they compile all of it at run time."""


def matches(distribution: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(distribution, glob) for glob in globs)


def names_file(path: str, globs: Iterable[str]) -> bool:
    """Tells whether one of the globs matches a file's name or, if it has a slash, the end of its path."""
    name = path.rpartition("/")[2]
    return any(fnmatchcase(path, f"*/{glob}") if "/" in glob else fnmatchcase(name, glob) for glob in globs)


@lru_cache(maxsize=None)
def library_for(distribution: str) -> Library | None:
    """Returns the entry that a distribution belongs to. `distribution` is normalised, as in onnxruntime-gpu."""
    return next((entry for entry in LIBRARIES if matches(distribution, (*entry.distributions, *entry.parts))), None)


def entry_for(package: str | None) -> Library | None:
    """Returns the entry that a package belongs to, which may be torch's."""
    return TORCH if package == "torch" else library_for(package or "")
