"""Every check. They run in the order of these imports, and of their definitions."""

from ..registry import CHECKS, extra_of, features, part_used, select

# Attention comes before anything else that uses NVRTC: a copy that is already mapped would be lent to cuDNN.
# isort: off
from . import kernel, startup, layers, attention, linear_algebra, defects, production  # noqa: F401
from . import cudnn_parts, binaries, speed, sweep  # noqa: F401

# isort: on

__all__ = ["CHECKS", "extra_of", "features", "part_used", "select"]
