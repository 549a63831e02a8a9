"""Turns facts into the numbers and phrases that summaries and fixes are written with."""

from collections.abc import Mapping

from validator.catalog import compatibility, toolkits, wheels
from validator.judging.causes import conditions
from validator.judging.causes.conditions import major
from validator.judging.causes.model import Wording
from validator.judging.facts import Facts
from validator.util import versions


def fill(wording: Wording, values: Mapping[str, str]) -> str:
    """Fills in the first template whose placeholders are all known."""
    *detailed, plain = (wording,) if isinstance(wording, str) else wording
    for template in detailed:
        try:
            return template.format_map(values)
        except KeyError:
            continue
    return plain.format_map(values)


def placeholders(facts: Facts) -> dict[str, str]:
    """Returns the values that templates may name.

    Phrases named `the_*` and `update_*` are always there. Anything else is left out when it is not known.
    """
    values = {**_driver(facts), **_gpu(facts), **_libraries(facts)}
    return {name: value for name, value in values.items() if value}


def _driver(facts: Facts) -> dict[str, str | None]:
    limit = conditions.driver_cuda(facts)
    name = "Windows driver" if facts.wsl else "driver"
    runtime = next((cuda for cuda in (facts.torch_cuda, facts.cuda) if _needs_newer_driver(facts, cuda)), None)
    newer = not limit or conditions.driver(facts).is_older_than(facts.cuda)
    toolkit = versions.trim(facts.cuda or "", 2) if newer else None
    return {
        "the_driver": f"{name} {major(facts.driver)}" if major(facts.driver) else f"the {name}",
        "driver_cuda": limit,
        "driver_major": versions.trim(limit or "", 1),
        "driver_toolkit": _newest_toolkit_for(limit) if limit else None,
        "newer_toolkit": toolkit,
        "newer_runtime": versions.trim(runtime or "", 2),
        "update_driver": _update(facts, None),
        "update_for_toolkit": _update(facts, toolkit),
        "update_for_runtime": _update_for_major(facts, runtime),
        "update_for_bindings": _update_for_major(facts, facts.cuda_python),
        "libcuda": facts.libcuda,
    }


def _newest_toolkit_for(driver_cuda: str) -> str | None:
    """Returns the newest known toolkit up to a driver's CUDA, or that CUDA itself if it is beyond the table."""
    if versions.parts(driver_cuda) > versions.parts(toolkits.known()[-1]):
        return driver_cuda
    served = [cuda for cuda in toolkits.known() if versions.parts(cuda) <= versions.parts(driver_cuda)]
    return served[-1] if served else None


def _needs_newer_driver(facts: Facts, cuda: str | None) -> bool:
    """Tells whether this CUDA needs a newer driver.

    Where the driver is not known, the text that is being explained has already said so.
    """
    return conditions.beyond_driver(facts, cuda) if conditions.driver_cuda(facts) else bool(major(cuda))


def _update_for_major(facts: Facts, cuda: str | None) -> str:
    """Returns the advice to move to a driver that runs this CUDA's cubins.

    The drivers of a CUDA major run the cubins of all its minors, so the major's first branch is enough.
    """
    if not _needs_newer_driver(facts, cuda):
        return _update(facts, None)
    floor = compatibility.oldest_driver(str(cuda))
    if major(facts.driver) == major(floor) > 0 and not facts.wsl:
        return f"move to driver {floor} or later"
    return _update(facts, f"{major(cuda)}.0")


def _update(facts: Facts, cuda: str | None) -> str:
    """Returns the advice to update the driver, to one for this CUDA if one is given.

    The table holds Linux's driver numbers, so under WSL the goal is given as a CUDA version.
    """
    toolkit = toolkits.toolkit(cuda) if cuda else None
    if toolkit and not facts.wsl:
        return f"move to driver {major(toolkit.driver)} or later"
    update = "update the NVIDIA driver in Windows (not inside WSL)" if facts.wsl else "update the driver"
    return f"{update} to one for CUDA {cuda} or later" if cuda else update


def _gpu(facts: Facts) -> dict[str, str | None]:
    sm = conditions.sm(facts)
    return {
        "the_gpu": (facts.gpu or "this GPU") + (f" (sm_{sm})" if sm else ""),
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
    """Returns the newest known build that has kernels for this GPU and starts on this driver.

    Returns None if there is none, or if the torch in `facts` has such kernels already.
    """
    for release in sorted(wheels.torch_releases(), key=versions.parts, reverse=True):
        wheel = wheels.pypi_torch(release, facts.arch or "x86_64")
        if (
            wheel
            and compatibility.code_for(wheel.archs, str(facts.capability), versions.cuda_of(wheel.build)) == "cubin"
            and not conditions.beyond_driver(facts, versions.cuda_of(wheel.build))
        ):
            return None if conditions.torch_has_kernels(facts) else f"{release}+{wheel.build}"
    return None


def _libraries(facts: Facts) -> dict[str, str | None]:
    runtime = facts.torch_cuda or facts.cuda or ""
    eager_triton = compatibility.eager_torch_needs_c_compiler(facts.torch or "", {})
    return {
        "the_torch": f"torch {facts.torch}" if facts.torch else "torch",
        "the_cudnn": f"cuDNN {facts.cudnn}" if facts.cudnn else "cuDNN",
        "torch_archs": " ".join(facts.torch_archs) if conditions.torch_lacks_kernels(facts) else None,
        "torch_with_kernels": f"torch {facts.torch}" if facts.torch and conditions.torch_has_kernels(facts) else None,
        "torch_with_eager_triton": f"torch {facts.torch}" if eager_triton else None,
        "torch_cuda": facts.torch_cuda if major(facts.torch_cuda) else None,
        "nvrtc_package": wheels.nvrtc_package(runtime) if major(runtime) else None,
        "cudnn_package": wheels.cudnn_package(runtime) if major(runtime) else None,
        "cudnn": facts.cudnn,
        "cudnn_compiled": facts.cudnn_compiled,
        "cudnn_floor": versions.trim(facts.cudnn_compiled or "", 2),
        "cudnn_major": versions.trim(facts.cudnn_compiled or "", 1),
        "cuda_python": facts.cuda_python,
        "python": versions.trim(facts.python or "", 2),
    }
