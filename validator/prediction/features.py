"""Which checks cannot apply, as the probe will decide it."""

from functools import cache
from types import SimpleNamespace
from typing import cast

from validator import versions
from validator.catalog import wheels
from validator.prediction.cell_on_host import CellOnHost
from validator.probe.checks import CHECKS
from validator.probe.checks.attention import no_cudnn_attention
from validator.probe.checks.compare import before_ampere
from validator.probe.context import Context

_NEED_CUDNN_ATTENTION = "defect-attention"


def obstacles(case: CellOnHost) -> dict[str, str]:
    """Why not, by check."""
    by_feature = {
        **dict.fromkeys(("nvrtc", "ptx"), None if case.has_nvrtc else "the base flavor has no NVRTC"),
        "nvcc": None if case.has_nvcc else "only a devel image has nvcc",
        "compile": _no_compiler_stack(case),
    }
    found = {name: why for name, check in CHECKS.items() if (why := by_feature.get(check.feature or ""))}
    return found | (_by_gpu(case.place.capability, case.release) if case.place.capability else {})


@cache
def _by_gpu(capability: str, release: tuple[int, ...]) -> dict[str, str]:
    """Asks those of the probe's own obstacles that look at nothing but the GPU and the release."""
    known = cast(Context, SimpleNamespace(capability=versions.parts(capability), torch_version=release))
    found = {}
    for name, check in CHECKS.items():
        ask = no_cudnn_attention if name.startswith(_NEED_CUDNN_ATTENTION) else check.obstacle
        if ask and ask in (before_ampere, no_cudnn_attention) and (why := ask(known)):
            found[name] = why
    return found


def _no_compiler_stack(case: CellOnHost) -> str | None:
    newest = wheels.triton(case.stack.torch.version.public).newest_python
    if newest and versions.parts(case.python)[:2] > versions.parts(newest):
        return "this torch cannot compile on this Python"
    return "Triton needs compute capability 7.0" if 0 < case.place.sm < 70 else None


def lacks_c_compiler(case: CellOnHost) -> bool:
    """Requiring `compile` adds one, and a host's own is not the combination's business."""
    system = case.stack.system
    added = "compile" in case.required or system.compiler or {"gcc", "g++", "build-essential"} & set(system.packages)
    return case.has_images and case.stack.flavor != "devel" and not added
