"""Every check. They run in the order of these imports, and of their definitions."""

from ..registry import CHECKS, features, part_used, select

# Attention comes before anything else that uses NVRTC: a copy that is already mapped would be lent to cuDNN.
# isort: off
from . import (  # noqa: F401
    kernel,
    startup,
    convolution,
    recurrent,
    attention,
    linear_algebra,
    defects,
    triton_kernels,
    workloads,
    cudnn_parts,
    binaries,
)

# isort: on

__all__ = ["CHECKS", "features", "part_used", "select"]
