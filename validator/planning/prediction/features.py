"""Which checks cannot apply, as the probe will decide it."""

from types import SimpleNamespace
from typing import cast

from validator import versions
from validator.catalog import wheels
from validator.planning.prediction.situation import Situation
from validator.probe.checks.attention import no_cudnn_attention
from validator.probe.checks.compare import before_ampere
from validator.probe.context import Context
from validator.probe.registry import Check

_NEED_CUDNN_ATTENTION = "defect-attention"


def obstacle(case: Situation, check: Check) -> str | None:
    if check.feature in ("nvrtc", "ptx"):
        return None if case.has_nvrtc else "the base flavor has no NVRTC"
    if check.feature == "nvcc":
        return None if case.has_nvcc else "only a devel image has nvcc"
    if check.feature == "compile":
        return _no_compiler_stack(case)
    ask = no_cudnn_attention if check.name.startswith(_NEED_CUDNN_ATTENTION) else check.obstacle
    if case.place.capability and ask and ask in (before_ampere, no_cudnn_attention):
        # These two look at nothing but the GPU and the release.
        known = SimpleNamespace(capability=versions.parts(case.place.capability), torch_version=case.release)
        return ask(cast(Context, known))
    return None


def _no_compiler_stack(case: Situation) -> str | None:
    newest = wheels.triton(case.stack.torch.version.public).newest_python
    if newest and versions.parts(case.python)[:2] > versions.parts(newest):
        return "this torch cannot compile on this Python"
    return "Triton needs compute capability 7.0" if 0 < case.place.sm < 70 else None


def lacks_c_compiler(case: Situation) -> bool:
    """Requiring `compile` adds one, and a host's own is not the combination's business."""
    system = case.stack.system
    added = "compile" in case.required or system.compiler or {"gcc", "g++", "build-essential"} & set(system.packages)
    return case.has_images and case.stack.flavor != "devel" and not added
