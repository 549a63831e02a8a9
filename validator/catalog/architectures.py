"""The numbers by which compilers know GPUs."""

from functools import cache

from validator import versions
from validator.probe.compatibility import JETSON


@cache
def sm(capability: str) -> int:
    """8.6 gives 86."""
    major, minor = versions.parts(capability)[:2]
    return major * 10 + minor


def is_jetson(capability: str) -> bool:
    return sm(capability) in JETSON
