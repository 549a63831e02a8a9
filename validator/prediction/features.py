"""Which checks cannot apply, as the probe will decide it."""

from functools import cache

from validator import versions
from validator.prediction.cell_on_host import CellOnHost
from validator.probe.checks import CHECKS
from validator.probe.needs import Setup


def obstacles(case: CellOnHost) -> dict[str, str]:
    """For each check that cannot apply, the reason."""
    setup = Setup(versions.parts(case.place.capability or ""), case.release, versions.parts(case.python)[:2])
    return _obstacles(setup, case.has_nvrtc, case.has_nvcc)


@cache
def _obstacles(setup: Setup, has_nvrtc: bool, has_nvcc: bool) -> dict[str, str]:
    found = {}
    for name, check in CHECKS.items():
        if check.uses == "nvrtc" and not has_nvrtc:
            found[name] = "the base flavor has no NVRTC"
        elif check.uses == "nvcc" and not has_nvcc:
            found[name] = "only a devel image has nvcc"
        elif check.needs and (reason := check.needs(setup)):
            found[name] = reason
    return found


def lacks_c_compiler(case: CellOnHost) -> bool:
    """Requiring `compile` adds one, and a host's own is not the combination's business."""
    system = case.stack.system
    added = "compile" in case.required or system.compiler or {"gcc", "g++", "build-essential"} & set(system.packages)
    return case.has_images and case.stack.flavor != "devel" and not added


def lacks_python_headers(case: CellOnHost) -> bool:
    """NVIDIA's devel images have a compiler, but the Python that is added to them comes without its headers."""
    system = case.stack.system
    listed = any(name.startswith("python3") and name.endswith(("-dev", "-devel")) for name in system.packages)
    return case.has_images and not ("compile" in case.required or system.compiler or listed)
