"""NVIDIA's `nvidia/cuda` images and the systems under them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from validator.catalog import toolkits
from validator.catalog.tables import table
from validator.util import versions

DEFAULT_TEMPLATE = "nvidia/cuda:{cuda}-{flavor}-{os}"
FLAVORS = ("base", "runtime", "devel")


@dataclass(frozen=True)
class System:
    python: str
    glibc: str


# In the order in which they are picked as a default.
SYSTEMS = {
    "ubuntu24.04": System(python="3.12", glibc="2.39"),
    "ubuntu22.04": System(python="3.10", glibc="2.35"),
    "ubuntu26.04": System(python="3.14", glibc="2.43"),
    "ubuntu20.04": System(python="3.8", glibc="2.31"),
    "ubuntu18.04": System(python="3.6", glibc="2.27"),
}
_OTHER_GLIBCS = {
    "2.17": ("centos7", "ubi7"),
    "2.23": ("ubuntu16.04",),
    "2.28": ("centos8", "ubi8", "rockylinux8", "oraclelinux8"),
    "2.34": ("ubi9", "rockylinux9", "oraclelinux9", "amzn2023"),
    "2.38": ("azl3",),
    "2.39": ("ubi10", "rockylinux10"),
}


def glibc(os: str) -> str | None:
    if os in SYSTEMS:
        return SYSTEMS[os].glibc
    return next((version for version, names in _OTHER_GLIBCS.items() if os in names), None)


def releases() -> list[str]:
    return list(table("images"))


def patches(cuda: str, os: str | None = None) -> list[str]:
    """Returns the known X.Y.Z images that match `cuda`, newest first."""
    found = [v for v, row in table("images").items() if versions.matches(cuda, v) and os in (None, *row["os"])]
    return sorted(found, key=versions.parts, reverse=True)


def systems(cuda: str) -> list[str]:
    """Returns the Ubuntu releases with an image of this CUDA, best default first.

    An unknown CUDA gets the current ones.
    """
    return [os for os in SYSTEMS if patches(versions.trim(cuda, 2), os)] or ["ubuntu24.04", "ubuntu26.04"]


@cache
def default_system(cuda: str, pythons: tuple[str, ...], with_cudnn: bool) -> str:
    """Returns the first system with an image of this CUDA whose own Python fits, or else the first of all.

    `with_cudnn` passes over those that have no `-cudnn-` image.
    """
    known = systems(cuda)
    usable = [os for os in known if with_cudnn and any(image_cudnn(p, os) for p in patches(cuda, os))] or known
    return next((os for os in usable if SYSTEMS[os].python in pythons), usable[0])


def has_toolkit_on_library_path(cuda: str) -> bool:
    """Tells whether the image's LD_LIBRARY_PATH puts the toolkit's libraries ahead of a wheel's.

    It does from 12.8.1. X.Y means its newest patch.
    """
    return (*versions.parts(cuda), 99)[:3] >= (12, 8, 1)


def cudnn_token(cuda: str) -> str:
    """Returns how the tags of this CUDA spell "with cuDNN"."""
    minor = versions.parts(cuda)[:2]
    if minor < (12, 3):
        return "cudnn8"
    return "cudnn9" if minor == (12, 3) else "cudnn"


def image_cudnn(cuda: str, os: str) -> str | None:
    """Returns the cuDNN inside the `-cudnn-` image of this X.Y.Z.

    A few systems have another, or no such image.
    """
    row = table("images").get(cuda, {})
    cudnn: str | None = row.get("cudnn_on", {}).get(os, row.get("cudnn"))
    return cudnn


def accepts_by_forward_compatibility(cuda: str, branch: int) -> bool:
    """Tells whether this CUDA's forward-compatibility libcuda works on an older branch of the driver.

    For a CUDA beyond the table, only the branches of its own major version are sure.
    """
    gates = table("image_gates")
    if gate := gates.get(versions.trim(cuda, 2)):
        return branch in gate["branches"]
    return versions.matches(versions.trim(cuda, 1), toolkits.driver_cuda(str(branch)) or "")


@cache
def requirement(cuda: str) -> str | None:
    """Returns the NVIDIA_REQUIRE_CUDA of this CUDA's images."""
    minor = versions.trim(cuda, 2)
    if not (gate := table("image_gates").get(minor)):
        return None
    excused = [f"brand={brand},driver>={n},driver<{n + 1}" for n in gate["branches"] for brand in gate["brands"]]
    return " ".join([f"cuda>={minor}", *excused])


def declared_cudnn(env: Mapping[str, str]) -> str | None:
    """Returns the cuDNN in one of NVIDIA's images, as its variables state it."""
    return versions.trim(env.get("NV_CUDNN_VERSION", ""), 4) or None
