"""What locked packages need of CUDA, by their names, their requirements and the table of known libraries."""

import re
from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from validator.catalog import wheels
from validator.libraries import nvidia
from validator.libraries.table import library_for
from validator.model import Pin
from validator.resolving import pin_overrides
from validator.util import versions
from validator.util.errors import CellProblem

_USUAL_MINORS = {11: 8, 12: 8}
"""Packages are built for a major version of CUDA. These minors are the most common, and know the most GPUs."""
_IN_RUNTIME_IMAGES = ("cublas", "cufft", "curand", "cusolver", "cusparse", "npp", "nvjitlink", "nvjpeg")


def usual(major: int) -> str:
    return f"{major}.{_USUAL_MINORS.get(major, 0)}"


def decides_stack(name: str) -> bool:
    """Tells whether a package is a public one that says which torch or CUDA a cell needs."""
    name = canonicalize_name(name)
    return pin_overrides.follows_torch(name) or bool(library_for(name))


def torches_for_other_cudas(cuda: str, arch: str) -> list[str]:
    """Returns the releases of torch whose wheel on PyPI is not for this CUDA's major version."""
    builds = {release: wheels.pypi_torch(release, arch) for release in wheels.torch_releases()}
    major = versions.trim(cuda, 1)
    return [r for r, wheel in builds.items() if not (wheel and versions.matches(major, versions.cuda_of(wheel.build)))]


def built_for(pin: Pin) -> int | None:
    """Returns the major version of CUDA that a package was built for, or None if it suits several or does not tell."""
    if tagged := re.search(r"-cu(?:da)?(1\d)(?:x|\d)?(?:-|$)", pin.name) or re.search(r"\+cu(1\d)\d", pin.version):
        return int(tagged[1])
    if pin.name in ("nvidia-cuda-runtime", "nvidia-cublas", "cuda-toolkit"):  # From CUDA 13 on, these have no suffix.
        return versions.parts(pin.version)[0]
    if not (library := library_for(pin.name)):
        return None
    majors = {nvidia.cuda_of(name) for name in library.opens(versions.parts(pin.version))} - {None}
    for major, texts in library.for_cuda.items():
        wanted = Requirement(texts.split()[0])
        if wanted.name == pin.name and wanted.specifier and wanted.specifier.contains(pin.version):
            majors.add(major)
    return majors.pop() if len(majors) == 1 else None


def of_packages(pins: Sequence[Pin]) -> tuple[str, str]:
    """Returns the CUDA that the packages were built for, and a note that says so.

    Raises CellProblem if they do not tell.
    """
    by_major: dict[int, str] = {}
    for pin in sorted(pins, key=lambda pin: bool(nvidia.wheel_part(pin.name))):
        if major := built_for(pin):
            by_major.setdefault(major, f"{pin.name} {pin.version} was built for CUDA {major}")
    if len(by_major) != 1:
        why = " and ".join(by_major.values()) or "its packages do not tell which CUDA they were built for"
        raise CellProblem("cuda-not-given", f"the cell names no CUDA, and {why}")
    major, why = by_major.popitem()
    return usual(major), f"the cell has CUDA {usual(major)}, because {why}"


def _parts_used(pins: Sequence[Pin]) -> Iterator[str]:
    for pin in pins:
        if library := library_for(pin.name):
            yield from library.cuda_libraries


def cudnn_loaded(pins: Sequence[Pin], cuda: str) -> str | None:
    """Returns the major version of the cuDNN that one of the packages loads, or None if none is known to."""
    for pin in pins:
        library = library_for(pin.name)
        for name in library.opens(versions.parts(pin.version)) if library else ():
            if name.startswith("libcudnn"):
                return name.rpartition(".")[2]
    if "cudnn" not in _parts_used(pins):
        return None
    return "8" if versions.parts(cuda)[0] < 12 else "9"


def toolkit_parts(flavor: str, pins: Sequence[Pin]) -> set[str]:
    """Returns the extras of `cuda-toolkit` that have an image's libraries, and those that the packages use."""
    used = {part.removeprefix("cuda-") for part in _parts_used(pins) if not nvidia.BY_PART[part].apart}
    parts = set() if flavor == "base" else {*_IN_RUNTIME_IMAGES, *used} - {"runtime", "nvcc"}
    return {"cudart", "nvrtc", *parts}
