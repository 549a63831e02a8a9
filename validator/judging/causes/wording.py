"""Turns facts into the numbers and phrases that summaries and fixes are written with."""

from collections.abc import Mapping

from validator.catalog import compatibility, toolkits, wheels
from validator.judging.causes import conditions
from validator.judging.causes.conditions import major
from validator.judging.causes.model import Wording
from validator.judging.facts import Facts
from validator.util import versions


def fill(wording: Wording, values: Mapping[str, str]) -> str:
    *detailed, plain = (wording,) if isinstance(wording, str) else wording
    for template in detailed:
        try:
            return template.format_map(values)
        except KeyError:
            continue
    return plain.format_map(values)


def placeholders(facts: Facts) -> dict[str, str]:
    """Phrases named `the_*` and `update_*` are always there. Anything else is left out when it is not known."""
    values = {**_driver(facts), **_gpu(facts), **_libraries(facts)}
    return {name: value for name, value in values.items() if value}


def _driver(facts: Facts) -> dict[str, str | None]:
    limit = conditions.driver_cuda(facts)
    served = [cuda for cuda in toolkits.known() if limit and versions.parts(cuda) <= versions.parts(limit)]
    name = "Windows driver" if facts.wsl else "driver"
    runtime = next((cuda for cuda in (facts.torch_cuda, facts.cuda) if _needs_newer_driver(facts, cuda)), None)
    newer = not limit or conditions.driver(facts).is_older_than(facts.cuda)
    toolkit = versions.trim(facts.cuda or "", 2) if newer else None
    return {
        "the_driver": f"{name} {major(facts.driver)}" if major(facts.driver) else f"the {name}",
        "driver_cuda": limit,
        "driver_major": versions.trim(limit or "", 1),
        "driver_toolkit": limit if limit and _past_table(limit) else served[-1] if served else None,
        "newer_toolkit": toolkit,
        "newer_runtime": versions.trim(runtime or "", 2),
        "update_driver": _update(facts, None),
        "update_for_toolkit": _update(facts, toolkit),
        "update_for_runtime": _update_for_major(facts, runtime),
        "update_for_bindings": _update_for_major(facts, facts.cuda_python),
        "libcuda": facts.libcuda,
    }


def _past_table(cuda: str) -> bool:
    return versions.parts(cuda) > versions.parts(toolkits.known()[-1])


def _needs_newer_driver(facts: Facts, cuda: str | None) -> bool:
    """Where the driver is not known, the text that is being explained has already said so."""
    return conditions.beyond_driver(facts, cuda) if conditions.driver_cuda(facts) else bool(major(cuda))


def _update_for_major(facts: Facts, cuda: str | None) -> str:
    """The drivers of a CUDA major run the cubins of all its minors, so the major's first branch is enough."""
    if not _needs_newer_driver(facts, cuda):
        return _update(facts, None)
    floor = compatibility.oldest_driver(str(cuda))
    if major(facts.driver) == major(floor) > 0 and not facts.wsl:
        return f"move to driver {floor} or later"
    return _update(facts, f"{major(cuda)}.0")


def _update(facts: Facts, cuda: str | None) -> str:
    """The table holds Linux's driver numbers, so under WSL the goal is given as a CUDA version."""
    toolkit = toolkits.toolkit(cuda) if cuda else None
    if toolkit and not facts.wsl:
        return f"move to driver {major(toolkit.driver)} or later"
    update = "update the NVIDIA driver in Windows (not inside WSL)" if facts.wsl else "update the driver"
    return f"{update} to one for CUDA {cuda} or later" if cuda else update


def _gpu(facts: Facts) -> dict[str, str | None]:
    sm = conditions.sm(facts)
    knowing = [cuda for cuda in toolkits.known() if (row := toolkits.toolkit(cuda)) and sm in row.archs]
    still_known = toolkits.known()[-1] in knowing
    return {
        "the_gpu": (facts.gpu or "this GPU") + (f" (sm_{sm})" if sm else ""),
        "sm": f"sm_{sm}" if sm else None,
        "gpu_toolkits": f"{knowing[0]} {'or later' if still_known else f'to {knowing[-1]}'}" if knowing else None,
        "fitting_torch": fitting_torch(facts) if sm else None,
    }


def fitting_torch(facts: Facts) -> str | None:
    """The newest known build that has kernels for this GPU and starts on this driver."""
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
