"""Guesses which axis a build argument or a workflow's key stands for, from its name."""

import re

_FILLERS = {
    *("version", "versions", "ver", "v", "nvidia", "desired", "full", "short", "tag", "base", "toolkit", "release"),
    *("major", "minor", "dash", "wheel", "index", "image", "suffix"),
}
"""Words of a name that say nothing about which axis it means."""
_AXES = {
    "cuda": ("cuda", "cu", "cudatoolkit", "torch cuda", "pytorch cuda", "gpu arch"),
    "cudnn": ("cudnn", "cu dnn"),
    "torch": ("torch", "pytorch", "py torch"),
    "torchvision": ("torchvision", "torch vision"),
    "torchaudio": ("torchaudio", "torch audio"),
    "python": ("python", "py"),
    "os": ("os", "ubuntu", "distro"),
    "flavor": ("flavor", "flavour"),
}


def axis_of(name: str) -> str | None:
    """Returns the axis that a name stands for, or None.

    `NVIDIA_CUDA_VERSION` and `cudaVer` give `cuda`, and `TORCH_CUDA_ARCH_LIST` gives None.
    """
    parts = re.split(r"[-_\s.]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    core = " ".join(re.sub(r"ver(sion)?$", "", part) for part in parts if part not in _FILLERS)
    return next((axis for axis, names in _AXES.items() if core in names), None)
