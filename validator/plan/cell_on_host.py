"""All that is known of one cell on one GPU before it runs, and which checks can apply to it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from validator.catalog import compatibility, images, wheels
from validator.judging.facts import Facts
from validator.matrix.model import is_torch_source
from validator.model import CellResult, Pin
from validator.probe.checks import CHECKS
from validator.probe.needs import Setup
from validator.resolving import base_images
from validator.resolving.stacks import Stack
from validator.util import versions


@dataclass(frozen=True)
class CellOnHost:
    """All that is known of one cell on one GPU before it runs."""

    place: Facts
    stack: Stack
    has_images: bool
    build: wheels.KnownBuild | None
    """None for a torch that the tables do not describe."""
    cudnn: str | None
    """The one that torch will load."""
    cudnn_pinned: str | None
    python: str
    requirement: tuple[str, ...]
    """The image's NVIDIA_REQUIRE_* expressions. Empty if they are not known."""
    required: tuple[str, ...]
    env: Mapping[str, str]
    """The matrix's variables for this cell."""
    lock: Sequence[Pin]
    """Empty where no index was asked."""

    @classmethod
    def of(cls, record: CellResult, stack: Stack, place: Facts, has_images: bool) -> "CellOnHost":
        resolved, own_wheel = record.resolved, is_torch_source(record.requested.get("torch", ""))
        torch = None if own_wheel else stack.torch
        build = wheels.known_build(torch.version.public, torch.build, place.arch) if torch else None
        pinned = resolved.cudnn_pinned or (build.cudnn if build else None)
        named = {"bundled": pinned, "image": _image_cudnn(stack)}.get(stack.cudnn, stack.cudnn)
        requirement = resolved.image_requirement or filter(None, [images.requirement(stack.cuda)])
        return cls(
            place,
            stack,
            has_images,
            build,
            resolved.cudnn or named,
            pinned,
            resolved.python or stack.expected_python,
            tuple(requirement) if has_images else (),
            tuple(record.required),
            resolved.env,
            resolved.lock,
        )

    @property
    def release(self) -> tuple[int, ...]:
        return self.stack.torch.version.release if self.stack.torch else ()

    @property
    def torch_wheel_build(self) -> int | None:
        """Returns the build tag in the name of torch's wheel, 0 for none, or None where no wheel has been chosen."""
        return next((_build_tag(pin.url) for pin in self.lock if pin.name == "torch"), None)

    @property
    def likely_cudnn(self) -> str | None:
        """Returns the cuDNN that torch will probably load.

        Where a build's pin is not known, that of the same release on PyPI is the best guess.
        """
        sibling = self.stack.torch and wheels.pypi_torch(self.stack.torch.version.base_version, "x86_64")
        return self.cudnn or (sibling.cudnn if sibling and self.stack.cudnn == "bundled" else None)

    @property
    def prefers_cudnn_attention(self) -> bool:
        torch, capability = self.stack.torch, self.place.capability
        if not (torch and capability) or self.env.get("TORCH_CUDNN_SDPA_DEPRIORITIZED") == "1":
            return False
        return compatibility.prefers_cudnn_attention(torch.label, torch.cuda, self.likely_cudnn or "", capability)

    @property
    def has_nvrtc(self) -> bool:
        return not self.has_images or self.stack.flavor != "base"

    @property
    def has_nvcc(self) -> bool:
        return self.has_images and self.stack.flavor == "devel"

    def facts(self) -> Facts:
        torch = self.stack.torch
        return replace(
            self.place,
            cuda=versions.trim(self.stack.cuda, 2),
            torch=torch.label if torch else None,
            torch_cuda=torch.cuda if torch else None,
            torch_archs=self.build.archs if self.build else (),
            cudnn=self.cudnn,
            cudnn_compiled=self.build.cudnn_compiled if self.build else None,
        )


def _build_tag(url: str) -> int:
    found = re.search(r"/torch-[^-/]+-(\d+)[^-/]*-[^/]+$", url)
    return int(found[1]) if found else 0


def _image_cudnn(stack: Stack) -> str | None:
    """Returns the cuDNN of the base image, for a cell that asks for that one.

    It is that of the very patch that a run takes, since an older one's may differ.
    """
    patches = base_images.known_patches(stack) if stack.cudnn == "image" else []
    return images.image_cudnn(patches[0], stack.os) if patches else None


def obstacles(case: CellOnHost) -> dict[str, str]:
    """Returns the reason for each check that cannot apply, by the check's name."""
    setup = Setup(versions.parts(case.place.capability or ""), case.release, versions.parts(case.python)[:2])
    return _obstacles(setup, case.has_nvrtc, case.has_nvcc)


@cache
def _obstacles(setup: Setup, has_nvrtc: bool, has_nvcc: bool) -> dict[str, str]:
    found = {}
    for name, check in CHECKS.items():
        if check.group == "torch" and not setup.torch:
            found[name] = "the cell has no torch"
        elif check.uses == "nvrtc" and not has_nvrtc:
            found[name] = "the base flavor has no NVRTC"
        elif check.uses == "nvcc" and not has_nvcc:
            found[name] = "only a devel image has nvcc"
        elif check.needs and (reason := check.needs(setup)):
            found[name] = reason
    return found


def lacks_c_compiler(case: CellOnHost) -> bool:
    """Tells whether the cell's image will have no C compiler.

    Requiring `compile` adds one, and a host's own is not the combination's business.
    """
    system = case.stack.system
    added = "compile" in case.required or system.compiler or {"gcc", "g++", "build-essential"} & set(system.packages)
    return case.has_images and case.stack.flavor != "devel" and not added


def lacks_python_headers(case: CellOnHost) -> bool:
    """Tells whether the cell's image will have no Python headers.

    NVIDIA's devel images have a compiler, but the Python that is added to them comes without its headers.
    """
    system = case.stack.system
    listed = any(name.startswith("python3") and name.endswith(("-dev", "-devel")) for name in system.packages)
    return case.has_images and not ("compile" in case.required or system.compiler or listed)
