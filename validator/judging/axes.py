"""Checks that a cell's axes reached an image that was built from the user's own Dockerfile."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from validator.catalog import wheels
from validator.judging.facts import Facts
from validator.judging.judge import worded
from validator.judging.problems import Problem, Problems, Weight
from validator.model import CellResult, CheckResult, Loaded
from validator.util import versions

CHECK = "dockerfile axes"


@dataclass(frozen=True)
class Promise:
    """What the cell asks for, and what is known of the image without running it. None asks for nothing."""

    cuda: str | None
    torch: str | None
    build: str | None
    """Set only if the torch axis spells it out."""
    cudnn: str | None
    python: str | None
    arch: str
    toolkit: str | None
    """The CUDA of the image's base."""
    written_build: str | None
    """The build of torch that the Dockerfile, or a file that it installs, asks for by name."""
    is_todays: bool
    """The cell's CUDA and torch are those that the file has anyway."""
    missed: Mapping[str, str] = field(default_factory=dict)
    advice: Mapping[str, str] = field(default_factory=dict)
    """How to open the file up, by what is pinned."""

    @property
    def asks_anything(self) -> bool:
        return any((self.cuda, self.torch, self.python, self.cudnn not in (None, "bundled"), self.missed))


@dataclass(frozen=True)
class Contents:
    """What the image turned out to hold."""

    torch: str | None = None
    torch_cuda: str | None = None
    python: str | None = None
    cudnn: str | None = None
    cudnn_is_a_wheel: bool = False
    system_nvrtc: str | None = None
    is_predicted: bool = False
    """The image has not been built, and this is what its Dockerfile says."""


def judged(cell: CellResult, promise: Promise) -> CellResult:
    """Returns the result with one more check, which fails the cell if an axis did not reach the image.

    Whatever else the image does well, it is not this cell if an axis is missing.
    """
    if not promise.asks_anything or (cell.verdict == "error" and not cell.loaded.torch):
        return cell
    held = _contents(cell.loaded)
    found = list(misses(promise, held))
    if not found:
        return cell.fork(
            checks=[*cell.checks, CheckResult(name=CHECK, status="pass")], notes=cell.notes + _notes(promise, held)
        )
    summary = "; ".join(str(miss.summary) for miss in found)
    fix = ". Also, ".join(dict.fromkeys(str(miss.fix) for miss in found))
    check = CheckResult(name=CHECK, status="fail", cause="axis-not-in-image", detail=summary)
    cause = worded(replace(found[0], summary=summary, fix=fix), Facts())
    is_consequence = cell.verdict == "fail" and not cell.loaded.torch  # A torch that crashes has no version either.
    causes = [*cell.causes, cause] if is_consequence else [cause, *cell.causes]
    return cell.fork(checks=[*cell.checks, check], causes=causes, verdict="fail")


def _contents(loaded: Loaded) -> Contents:
    def from_wheel(group: str, library: str) -> list[bool]:
        paths = (path for path in loaded.libraries.get(group, ()) if f"/{library}" in path)
        return [bool(re.search(r"/(site|dist)-packages/|conda|mamba", path)) for path in paths]

    nvrtcs = from_wheel("kernel", "libnvrtc")
    system_nvrtc = loaded.nvrtc if nvrtcs and not any(nvrtcs) else None
    cudnn_is_a_wheel = any(from_wheel("torch", "libcudnn"))
    return Contents(loaded.torch, loaded.torch_cuda, loaded.python, loaded.cudnn, cudnn_is_a_wheel, system_nvrtc)


def misses(promise: Promise, held: Contents) -> Problems:
    """Yields each way in which the image differs from what the cell asks for."""

    def miss(topic: str, has: str, asks: str) -> Problem:
        summary = f"the image {'will have' if held.is_predicted else 'has'} {has}, but the cell asks for {asks}"
        axis = "torch" if topic == "build" else topic
        return Problem("axis-not-in-image", Weight.BREAKS, summary, promise.advice[topic], axis=axis)

    release = held.torch and held.torch.partition("+")[0]
    build = held.torch_cuda and versions.build_of(held.torch_cuda)
    if promise.torch and not _is_release(promise.torch, release):
        yield miss("torch", f"torch {release}" if release else "no torch", f"torch {promise.torch}")
    elif promise.build and build != promise.build:
        yield miss("build", f"torch {release}+{build or 'cpu'}", f"its {promise.build} build")
    if promise.cuda:
        toolkits = [found for found in (promise.toolkit, held.system_nvrtc) if found]
        if other := next((found for found in toolkits if not _agree(promise.cuda, found)), None):
            yield miss("cuda", f"the toolkit of CUDA {other}", f"CUDA {promise.cuda}")
        elif not toolkits and not build:
            yield miss("cuda", "neither a CUDA toolkit nor a CUDA build of torch", f"CUDA {promise.cuda}")
        elif release and build and not _build_fits(promise, release, build, bool(toolkits)):
            yield miss("build", f"torch {release} for CUDA {held.torch_cuda}", f"CUDA {promise.cuda}")
    if promise.python and held.python and not versions.matches(promise.python, held.python):
        yield miss("python", f"Python {held.python}", f"Python {promise.python}")
    if promise.cudnn == "image" and (held.cudnn_is_a_wheel or not held.cudnn):
        yield miss("cudnn", "a cuDNN from a wheel" if held.cudnn else "no cuDNN that torch loads", "the base's cuDNN")
    elif versions.parts(promise.cudnn or "") and not (held.cudnn and _agree(str(promise.cudnn), held.cudnn)):
        yield miss(
            "cudnn", f"cuDNN {held.cudnn}" if held.cudnn else "no cuDNN that torch loads", f"cuDNN {promise.cudnn}"
        )
    for axis, summary in promise.missed.items():
        yield Problem("axis-not-in-image", Weight.BREAKS, summary, promise.advice["base"], axis=axis)


def _notes(promise: Promise, held: Contents) -> list[str]:
    if promise.cuda and held.torch_cuda and not _agree(promise.cuda, held.torch_cuda):
        return [f"torch is built for CUDA {held.torch_cuda}, and brings that version's libraries"]
    return []


def _is_release(wanted: str, release: str | None) -> bool:
    if not release:
        return False
    return ".dev" in release if wanted == "nightly" else versions.matches(wanted, release)


def _agree(first: str, second: str) -> bool:
    """Tells whether two versions are the same as far as both go."""
    return all(a == b for a, b in zip(versions.parts(first), versions.parts(second), strict=False))


def _build_fits(promise: Promise, release: str, build: str, has_toolkit: bool) -> bool:
    """Tells whether the image's build of torch will do for the cell's CUDA.

    A torch for another minor version may do, unless it is all the CUDA there is, or the file holds it back.
    """
    cuda = str(promise.cuda)
    if promise.build or promise.is_todays or build == versions.build_of(cuda):
        return True
    if versions.parts(versions.cuda_of(build))[0] != versions.parts(cuda)[0]:
        return False
    is_nearest = build == wheels.nearest_build(cuda, wheels.torch_builds(release, promise.arch))
    return has_toolkit and (is_nearest or not promise.written_build)
