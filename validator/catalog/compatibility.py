"""What runs on what. Each rule stands here once, for prediction, diagnosis, `doctor` and `recommend` alike."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Literal

from validator.catalog import toolkits
from validator.catalog.gpus import is_jetson, sm
from validator.probe import compatibility as shared_with_probe
from validator.util import versions

Code = Literal["cubin", "ptx", "none"]
"""What a build has for a GPU: machine code, only PTX that the driver must compile, or nothing."""
CudnnSupport = Literal["supported", "gpu-too-old", "gpu-too-new"]

_TARGET = re.compile(r"(sm|compute)_(\d+)([af]?)")
_CUDA_BEFORE_THE_TABLE = "10.2"


def code_for(targets: Iterable[str], capability: str, cuda: str | None = None) -> Code:
    """Returns the best that these targets (sm_86, sm_90a, compute_90) offer a GPU.

    `cuda` is the toolkit that compiled them.
    """
    return _code_for(tuple(targets), sm(capability), _minor(cuda))


@cache
def _code_for(targets: tuple[str, ...], gpu: int, cuda: tuple[int, ...]) -> Code:
    best: Code = "none"
    for found in filter(None, map(_TARGET.fullmatch, targets)):
        kind, built, suffix = found[1], int(found[2]), found[3]
        # Code marked `a` is for that very GPU, and code marked `f` for its family.
        if (suffix == "a" and built != gpu) or (suffix == "f" and built // 10 != gpu // 10):
            continue
        if kind == "sm" and shared_with_probe.cubin_runs_on(built, gpu, cuda):
            return "cubin"
        if kind == "compute" and built <= gpu:
            best = "ptx"
    return best


def toolkit_lacks_gpu(cuda: str | None, capability: str | None) -> bool:
    """Tells whether this toolkit's compilers are known to refuse the GPU as a target."""
    toolkit = toolkits.toolkit(cuda or "")
    return bool(toolkit and capability and sm(capability) not in toolkit.archs)


@dataclass(frozen=True)
class Driver:
    """A driver, as far as it is known. Where it is not, no rule holds anything against it."""

    version: str | None
    cuda: str | None
    """The newest CUDA that the libcuda in use implements."""
    has_linux_numbers: bool = True
    """Windows and JetPack number their drivers otherwise, so NVIDIA's minimums for Linux do not apply to them."""

    @classmethod
    def of(
        cls, version: str | None, cuda: str | None = None, wsl: bool = False, capability: str | None = None
    ) -> "Driver":
        """Returns the driver with this version.

        Give `cuda` where the driver itself was asked. Otherwise it is looked up by the driver's branch.
        """
        on_jetson = bool(capability and is_jetson(capability))
        if version and not cuda:
            cuda = toolkits.driver_cuda(version, on_jetson) or _CUDA_BEFORE_THE_TABLE
        return cls(version, cuda, not (wsl or on_jetson))

    def is_older_than(self, cuda: str | None) -> bool:
        return () < _minor(self.cuda) < _minor(cuda)

    def is_too_old_for(self, cuda: str | None) -> bool:
        """Tells whether it cannot even run this CUDA's cubins.

        Most drivers of a CUDA major run those of all its minors.
        """
        if not self.is_older_than(cuda):
            return False
        if _minor(cuda)[0] > _minor(self.cuda)[0]:
            return True
        floor, numbers = oldest_driver(str(cuda)), versions.parts(self.version or "")
        if not (floor and numbers and self.has_linux_numbers):
            return False
        # A kernel module of an earlier branch means that a forward-compatibility libcuda is in use.
        return numbers[0] == versions.parts(floor)[0] and numbers < versions.parts(floor)[: len(numbers)]

    def rejects_ptx_version(self, ptx: str) -> bool:
        """Tells whether the driver cannot compile this version of the PTX language, such as 9.1."""
        reader = toolkits.toolkit(toolkits.newest_up_to(self.cuda) or "")
        past_the_table = _minor(self.cuda) > _minor(toolkits.known()[-1])
        return bool(reader and not past_the_table and _minor(ptx) > _minor(reader.ptx))

    def rejects_ptx_of(self, cuda: str | None) -> bool:
        """Tells whether it cannot compile the PTX that this toolkit writes.

        Some toolkits write that of the one before.
        """
        if not self.is_older_than(cuda):
            return False
        writer = toolkits.toolkit(str(cuda))
        if writer and toolkits.newest_up_to(self.cuda):
            return self.rejects_ptx_version(writer.ptx)
        # What a driver from beyond the table implements was only guessed from its branch.
        return versions.parts(self.version or "")[:1] <= versions.parts(toolkits.newest().driver)[:1]


def oldest_driver(cuda: str, with_ptx: bool = False) -> str | None:
    """Returns the oldest Linux driver that runs this toolkit's cubins, or its PTX too.

    None for an unknown toolkit.
    """
    toolkit = toolkits.toolkit(cuda)
    if not toolkit:
        return None
    return toolkit.driver if with_ptx else toolkit.minor_compat_driver


def is_forward_compat(libcuda: str | None, driver: str | None) -> bool:
    """Tells whether this libcuda is an image's own.

    Older container toolkits mount it where the host's would be.
    """
    own_version = versions.parts((libcuda or "").rpartition("libcuda.so.")[2])
    return "/compat" in (libcuda or "") or bool(driver and own_version[:1] > versions.parts(driver)[:1])


@cache
def cudnn_support(cudnn: str, capability: str) -> CudnnSupport:
    version, gpu = _minor(cudnn), sm(capability)
    if version >= (9, 11):
        oldest = 75
    elif version >= (8, 8):
        oldest = 50
    else:
        oldest = 35
    if gpu < oldest:
        return "gpu-too-old"
    return "gpu-too-new" if gpu >= 100 and version < (9, 7) else "supported"


def torch_accepts_cudnn(compiled: str, loaded: str) -> bool:
    """Tells whether a torch that was compiled against one cuDNN accepts the one that is loaded."""
    return shared_with_probe.torch_accepts_cudnn(versions.parts(compiled), versions.parts(loaded))


def prefers_cudnn_attention(torch: str, torch_cuda: str, cudnn: str, capability: str) -> bool:
    """Tells whether torch sends attention to cuDNN without being told to.

    In a run, torch itself is asked.
    """
    release, gpu = versions.parts(torch), sm(capability)
    if release[:3] == (2, 5, 0):  # On the GPUs before Hopper, only where there is a mask.
        return 80 <= gpu < 100
    if release[:2] == (2, 9):  # It goes by the cuDNN that it was compiled against, which is new enough for CUDA 13.
        return gpu in (90, 100) and _minor(torch_cuda) >= (13, 0)
    return release >= (2, 10) and gpu // 10 in (9, 10) and versions.parts(cudnn)[:3] > (9, 15, 0)


def eager_torch_uses_triton(torch: str, env: Mapping[str, str]) -> bool:
    return shared_with_probe.eager_torch_uses_triton(versions.parts(torch), env)


def eager_torch_needs_c_compiler(torch: str, env: Mapping[str, str]) -> bool:
    """Tells whether ordinary operators, and with them most language models, raise without a C compiler and Python.h."""
    return shared_with_probe.eager_torch_needs_c_compiler(versions.parts(torch), env)


def torchs_magma_lacks_gpu(torch: str, torch_cuda: str, capability: str) -> bool:
    """Tells whether the MAGMA in PyTorch's own wheels has no code for a GPU that the rest of the wheel serves."""
    has_magma = _minor(torch) < (2, 16)
    return has_magma and _minor(torch_cuda) >= (13, 0) and sm(capability) < 80


def torch_finds_own_nvrtc_for_cudnn(torch: str) -> bool:
    """Tells whether cuDNN finds the NVRTC of this torch's own wheel.

    cuDNN opens NVRTC by name. Before 2.6 torch does not load its wheel's copy, so only a system's is found.
    """
    return _minor(torch) >= (2, 6)


def torch_may_take_system_cublaslt(torch: str, wheel_build: int | None = None) -> bool:
    """Tells whether this torch may load the system's libcublasLt in place of its wheel's.

    2.10.0 loads its wheel's libcublas alone, which then takes the libcublasLt that is on LD_LIBRARY_PATH.

    `wheel_build` is the build tag in the wheel's name. PyPI's wheels with the tag 3 load both from the wheel.
    """
    return versions.parts(torch)[:3] == (2, 10, 0) and (wheel_build or 0) < 3


def _minor(version: str | None) -> tuple[int, ...]:
    return versions.parts(version or "")[:2]
