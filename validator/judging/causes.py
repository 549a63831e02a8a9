"""Puts a cause into words, with the versions that are known."""

from validator.catalog import compatibility, toolkits, wheels
from validator.causes import CAUSES, CauseId, fill
from validator.judging.facts import Facts
from validator.model import Finding
from validator.util import versions


def describe(
    cause_id: CauseId, facts: Facts, summary: str | None = None, fix: str | None = None, package: str | None = None
) -> Finding:
    """Returns a cause as a finding, worded with whatever numbers are known.

    `summary` and `fix` replace the stock wording.
    """
    cause, values = CAUSES[cause_id], placeholders(facts, package)
    return Finding(
        id=cause.id,
        blame=cause.blame,
        summary=" ".join((summary or fill(cause.summary, values)).split()),
        fix=" ".join((fix or fill(cause.fix, values)).split()),
    )


def major(version: str | None) -> int:
    """Returns the first number, or 0 for an unknown version."""
    return (*versions.parts(version or ""), 0)[0]


def torch_code(facts: Facts) -> compatibility.Code | None:
    """Returns what torch has for the GPU, or None if either is not known."""
    if not (facts.sm and facts.torch_archs):
        return None
    return compatibility.code_for(facts.torch_archs, str(facts.capability), facts.torch_cuda)


def placeholders(facts: Facts, package: str | None = None) -> dict[str, str]:
    """Returns the values that templates may name, without those that are not known."""
    values = {"the_package": package, **_driver(facts), **_gpu(facts), **_libraries(facts)}
    return {name: value for name, value in values.items() if value}


def _driver(facts: Facts) -> dict[str, str | None]:
    limit = facts.cuda_driver.cuda
    runtime = next((cuda for cuda in (facts.torch_cuda, facts.cuda) if _needs_newer_driver(facts, cuda)), None)
    newer = not limit or facts.cuda_driver.is_older_than(facts.cuda)
    toolkit = versions.trim(facts.cuda or "", 2) if newer else None
    served = _newest_toolkit_for(limit) if limit else None
    return {
        "the_driver": facts.the_driver,
        "driver_cuda": limit,
        "driver_major": versions.trim(limit or "", 1),
        "driver_toolkit": served,
        "drivers_cuda": served and f"CUDA {served}",
        "newer_toolkit": toolkit,
        "newer_runtime": versions.trim(runtime or "", 2),
        "update_driver": move_driver(facts, None),
        "update_for_toolkit": move_driver(facts, toolkit),
        "update_for_runtime": _update_for_major(facts, runtime),
        "update_for_bindings": _update_for_major(facts, facts.cuda_python),
        "libcuda": facts.libcuda,
    }


def _newest_toolkit_for(driver_cuda: str) -> str | None:
    """Returns the newest known toolkit up to a driver's CUDA, or that CUDA itself if it is beyond the table."""
    if versions.parts(driver_cuda) > versions.parts(toolkits.known()[-1]):
        return driver_cuda
    return toolkits.newest_up_to(driver_cuda)


def _needs_newer_driver(facts: Facts, cuda: str | None) -> bool:
    """Tells whether this CUDA needs a newer driver.

    Where the driver is not known, the text that is being explained has already said so.
    """
    return facts.cuda_driver.is_too_old_for(cuda) if facts.cuda_driver.cuda else bool(major(cuda))


def _update_for_major(facts: Facts, cuda: str | None) -> str:
    """Returns the advice to move to a driver that runs this CUDA's cubins.

    The drivers of a CUDA major run the cubins of all its minors, so the major's first branch is enough.
    """
    if not _needs_newer_driver(facts, cuda):
        return move_driver(facts, None)
    floor = compatibility.oldest_driver(str(cuda))
    if major(facts.driver) == major(floor) > 0:
        return move_driver(facts, cuda, floor)
    return move_driver(facts, f"{major(cuda)}.0")


def move_driver(facts: Facts, cuda: str | None, oldest: str | None = None) -> str:
    """Returns the advice to update the driver, to one for this CUDA if one is given.

    The table holds the numbers of Linux's drivers, so under WSL and on a Jetson the goal is given as a CUDA version.
    """
    if facts.is_jetson:
        return f"move to a JetPack with CUDA {cuda} or later" if cuda else "move to a later JetPack"
    toolkit = toolkits.toolkit(cuda) if cuda else None
    if toolkit and not facts.wsl:
        return f"move to driver {oldest or major(toolkit.driver)} or later"
    update = "update the NVIDIA driver in Windows (not inside WSL)" if facts.wsl else "update the driver"
    return f"{update} to one for CUDA {cuda} or later" if cuda else update


def _gpu(facts: Facts) -> dict[str, str | None]:
    sm = facts.sm
    return {
        "the_gpu": facts.the_gpu,
        "sm": f"sm_{sm}" if sm else None,
        "gpu_toolkits": _toolkits_that_know(sm),
        "fitting_torch": fitting_torch(facts) if sm else None,
    }


def _toolkits_that_know(sm: int) -> str | None:
    """Returns the range of toolkits that compile for a GPU, in words such as "12.8 or later"."""
    knowing = []
    for cuda in toolkits.known():
        toolkit = toolkits.toolkit(cuda)
        if toolkit and sm in toolkit.archs:
            knowing.append(cuda)
    if not knowing:
        return None
    still_known = toolkits.known()[-1] in knowing
    return f"{knowing[0]} or later" if still_known else f"{knowing[0]} to {knowing[-1]}"


def fitting_torch(facts: Facts) -> str | None:
    """Returns the build that `newest_torch` finds, unless the torch in `facts` has kernels for this GPU already."""
    return None if torch_code(facts) == "cubin" else newest_torch(facts)


def newest_torch(facts: Facts) -> str | None:
    """Returns PyPI's newest known build that starts on this driver and has kernels for this GPU, as in 2.10.0+cu128."""
    for release in sorted(wheels.torch_releases(), key=versions.parts, reverse=True):
        wheel = wheels.pypi_torch(release, facts.arch or "x86_64")
        if not wheel or facts.cuda_driver.is_too_old_for(cuda := versions.cuda_of(wheel.build)):
            continue
        if not facts.sm or compatibility.code_for(wheel.archs, str(facts.capability), cuda) == "cubin":
            return f"{release}+{wheel.build}"
    return None


def _libraries(facts: Facts) -> dict[str, str | None]:
    runtime = facts.torch_cuda or facts.cuda or ""
    eager_triton = compatibility.eager_torch_needs_c_compiler(facts.torch or "", {})
    return {
        "the_torch": facts.torch and f"torch {facts.torch}",
        "the_cudnn": facts.cudnn and f"cuDNN {facts.cudnn}",
        "torch_archs": " ".join(facts.torch_archs) if torch_code(facts) in ("ptx", "none") else None,
        "torch_with_kernels": f"torch {facts.torch}" if facts.torch and torch_code(facts) == "cubin" else None,
        "torch_with_eager_triton": f"torch {facts.torch}" if eager_triton else None,
        "torch_cuda": facts.torch_cuda if major(facts.torch_cuda) else None,
        "torchs_cuda": f"CUDA {facts.torch_cuda}" if major(facts.torch_cuda) else None,
        "nvrtc_package": wheels.nvrtc_package(runtime) if major(runtime) else None,
        "cudnn_package": wheels.cudnn_package(runtime) if major(runtime) else None,
        "cudnn": facts.cudnn,
        "cudnn_compiled": facts.cudnn_compiled,
        "cudnn_floor": versions.trim(facts.cudnn_compiled or "", 2),
        "cudnn_major": versions.trim(facts.cudnn_compiled or "", 1),
        "cuda_python": facts.cuda_python,
        "python": versions.trim(facts.python or "", 2),
    }
