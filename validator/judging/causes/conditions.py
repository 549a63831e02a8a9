"""Questions about the facts that decide between causes. Where the facts do not say, only a `may` answers True."""

from validator.catalog import compatibility, gpus
from validator.catalog.compatibility import Code, Driver
from validator.judging.facts import Facts
from validator.util import versions

_VOLTA = "7.0"


def major(version: str | None) -> int:
    """Returns the first number, or 0 for an unknown version."""
    return (*versions.parts(version or ""), 0)[0]


def capability(facts: Facts) -> str | None:
    """Returns the GPU's compute capability, or None if it is not known or a log has garbled it."""
    return facts.capability if len(versions.parts(facts.capability or "")) == 2 else None


def sm(facts: Facts) -> int:
    """Returns 86 for compute capability 8.6, or 0 for an unknown one."""
    known = capability(facts)
    return gpus.sm(known) if known else 0


def driver(facts: Facts) -> Driver:
    return Driver.of(facts.driver, facts.driver_cuda, facts.wsl, capability(facts))


def driver_cuda(facts: Facts) -> str | None:
    return driver(facts).cuda


def beyond_driver(facts: Facts, cuda: str | None) -> bool:
    return driver(facts).is_too_old_for(cuda)


def runtime_beyond_driver(facts: Facts) -> bool:
    return beyond_driver(facts, facts.torch_cuda) or beyond_driver(facts, facts.cuda)


def only_bindings_beyond_driver(facts: Facts) -> bool:
    return beyond_driver(facts, facts.cuda_python) and not runtime_beyond_driver(facts)


def driver_covers_runtime(facts: Facts) -> bool:
    return bool(driver_cuda(facts) and major(facts.torch_cuda or facts.cuda)) and not runtime_beyond_driver(facts)


def driver_covers_torch(facts: Facts) -> bool:
    return bool(facts.torch_cuda) and driver_covers_runtime(facts)


def bindings_may_be_beyond_driver(facts: Facts) -> bool:
    return not facts.cuda_python and major(driver_cuda(facts)) < 13 and not runtime_beyond_driver(facts)


def ptx_beyond_driver(facts: Facts) -> bool:
    return driver(facts).rejects_ptx_of(facts.cuda)


def torch_code(facts: Facts) -> Code | None:
    """Returns what torch has for the GPU, or None if either is not known."""
    known = capability(facts)
    return compatibility.code_for(facts.torch_archs, known, facts.torch_cuda) if known and facts.torch_archs else None


def torch_has_kernels(facts: Facts) -> bool:
    return torch_code(facts) == "cubin"


def torch_lacks_kernels(facts: Facts) -> bool:
    """Tells whether torch is known to have no machine code for the GPU.

    PTX does not count, because the cuBLAS and cuDNN beside such a build still lack the GPU.
    """
    return torch_code(facts) in ("ptx", "none")


def toolkit_lacks_gpu(facts: Facts) -> bool:
    return compatibility.toolkit_lacks_gpu(facts.cuda, capability(facts))


def cudnn_dropped_gpu(facts: Facts) -> bool:
    return bool(capability(facts) and major(facts.cudnn)) and cudnn_may_have_dropped_gpu(facts)


def cudnn_may_have_dropped_gpu(facts: Facts) -> bool:
    """Tells whether the GPU may be too old for the cuDNN.

    An unknown GPU may be an old one, and an unknown cuDNN a new one.
    """
    cudnn = str(facts.cudnn) if major(facts.cudnn) else "99"
    return compatibility.cudnn_support(cudnn, capability(facts) or _VOLTA) == "gpu-too-old"


def may_have_tf32(facts: Facts) -> bool:
    return not 0 < sm(facts) < 80


def compat_libcuda(facts: Facts) -> bool:
    return compatibility.is_forward_compat(facts.libcuda, facts.driver)


def host_libcuda(facts: Facts) -> bool:
    return bool(facts.libcuda) and not compat_libcuda(facts)
