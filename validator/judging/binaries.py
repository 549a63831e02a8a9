"""Finds what is wrong with the files on any GPU: damage, missing libraries, and files that two packages both own.

It also picks the part of an inventory that a report keeps.
"""

import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from validator.binaries import names
from validator.binaries.model import Binary, Clash
from validator.binaries.roles import package_of
from validator.causes import CauseId
from validator.judging.installation import Installation, cuda_linked, cuda_needed
from validator.judging.problems import Problem, Problems, Weight
from validator.libraries import nvidia
from validator.model import Remedy
from validator.util import versions
from validator.util.wording import counted, some


def problems(installation: Installation, arch: str | None) -> Problems:
    """Yields the problems that the files have on any GPU beside this CPU architecture."""
    inventory = installation.inventory
    yield from (_clash(clash, installation) for clash in inventory.clashes)
    if inventory.empty_driver_files:
        yield _empty_driver_files(inventory.empty_driver_files)
    for binary in sorted(inventory.binaries, key=lambda binary: binary.role != "main"):
        if binary.role == "optional":
            continue
        if binary.damage:
            package = package_of(binary)
            fix = f"reinstall {package} with --force-reinstall --no-deps --no-cache-dir" if package else None
            yield installation.problem(binary, "binary-damaged", binary.damage, fix=fix)
        elif arch and binary.machine not in (arch, ""):
            if binary.role == "main":
                says = f"was built for {binary.machine}, not for {arch}"
                yield installation.problem(binary, "wrong-cpu-architecture", says, fix=f"use a build for {arch}")
        else:
            yield from _missing_symbols(binary, installation)
            yield from _missing_libraries(binary, installation)


def _clash(clash: Clash, installation: Installation) -> Problem:
    """Returns the problem of packages that install the same files.

    In an existing environment only the outcome counts. Otherwise the next installer may pick the other winner.
    """
    cuda, existing = versions.trim(installation.torch_cuda or "", 1) or None, installation.policy.existing
    wanted = max(clash.owners, key=lambda owner: _standing(owner, clash, cuda))
    unwanted = min((o for o in clash.owners if o != wanted), key=lambda owner: _standing(owner, clash, cuda))
    harmless = not clash.harmful or (existing and cuda and wanted not in clash.losers and _cuda_of(wanted) == cuda)
    kept = installation.inventory.distribution(wanted)
    pinned = f"{wanted}=={kept.version}" if kept else wanted
    fix = f"remove {unwanted}, and then reinstall {pinned} with --force-reinstall --no-deps"
    if not existing:
        fix = f"leave out {unwanted}, or the package that asks for it, so that only {wanted} is installed"
    weight, remedy = Weight.NOTE if harmless else Weight.BREAKS, Remedy(action="remove", names=(unwanted,))
    return Problem("package-overwritten", weight, _clash_summary(clash), fix, unwanted, remedies=(remedy,))


def _cuda_of(distribution: str) -> str | None:
    found = re.search(r"-cu(?:da)?(\d\d)", distribution)
    return found[1] if found else None


def _standing(owner: str, clash: Clash, cuda: str | None) -> tuple[bool, ...]:
    """Returns a key that is greatest for the owner that should be kept.

    The one to keep is the build for torch's CUDA, or else the GPU build, or else the winner.
    """
    for_this_cuda = cuda is not None and _cuda_of(owner) == cuda
    return for_this_cuda, _cuda_of(owner) is None, names.has_gpu_in_name(owner), owner not in clash.losers


def _clash_summary(clash: Clash) -> str:
    example = clash.paths[0].rpartition("-packages/")[2]
    files = example if clash.count == 1 else f"{counted(clash.count, 'file')}, such as {example},"
    winners = [owner for owner in clash.owners if owner not in clash.losers]
    said = f"{some(clash.owners)} both install {files} with different contents"
    if not clash.losers:
        return said
    return f"{said}; {some(winners)} has overwritten {some(clash.losers)}" if winners else f"{said}; they are mixed"


def _empty_driver_files(paths: Sequence[str]) -> Problem:
    summary = (
        f"the image has empty driver libraries, which can take the place of the real ones on a host with another "
        f"driver: {some(paths)}"
    )
    fix = (
        "delete them, or build the image again with NVIDIA_VISIBLE_DEVICES=void set for its RUN steps; they are left "
        "behind where `nvidia` is the default runtime"
    )
    return Problem("driver-libs-baked-into-image", Weight.LIMITS, summary, fix)


def _missing_libraries(binary: Binary, installation: Installation) -> Problems:
    cuda = [name for name in binary.missing if names.is_cuda_library(name)]
    torch = [name for name in binary.missing if names.is_torch_library(name)]
    others = [name for name in binary.missing if name not in (*cuda, *torch)]
    if cuda:
        yield _missing_cuda(binary, cuda, installation)
    if torch:
        installed = installation.inventory.distribution("torch")
        cause: CauseId = "extension-built-for-other-torch" if installed else "torch-not-installed"
        if installed and {"libtorch_cuda.so", "libc10_cuda.so"} & set(torch):
            cause = "torch-cpu-only"
        there = f"torch {installed.version} does not have" if installed else "nothing here supplies"
        yield installation.problem(binary, cause, f"needs {some(torch)}, which {there}", library=torch[0])
    if others:
        says = f"needs {some(others)}, which nothing here supplies"
        yield installation.problem(binary, "library-not-found", says, library=others[0])
    if binary.program and binary.off_path and not (binary.owner or binary.is_nvidias):
        # Nothing can preload a library into a program, as torch does for its extensions.
        folder, name = posixpath.split(binary.off_path[0])
        cause = "cuda-library-not-found" if names.is_cuda_library(name) else "library-not-found"
        says = f"needs {name}, which lies in {folder}, where the loader does not look"
        yield installation.problem(binary, cause, says, library=name, library_folder=folder)
    if binary.missing_versions:
        says = f"needs {some(binary.missing_versions)}, which this system's libraries are too old for"
        yield installation.problem(binary, "glibc-too-old", says, fix="use a newer base system")


def _missing_cuda(binary: Binary, missing: list[str], installation: Installation) -> Problem:
    stems = {names.stem(name) for name in missing}
    sonames = {other.soname or other.name for other in installation.inventory.binaries}
    present = sorted(name for name in sonames if names.stem(name) in stems)
    major = cuda_linked(binary) or versions.trim(cuda_needed(binary) or "", 1)
    built = f"was built for CUDA {major} and " if major else ""
    there = f"; there is only {some(present)}" if present else ", which nothing here supplies"
    # torch works without NVRTC, until cuDNN compiles a kernel.
    cause = "cudnn-needs-nvrtc" if binary.name == "libcaffe2_nvrtc.so" else "cuda-library-not-found"
    return installation.problem(binary, cause, f"{built}needs {some(missing)}{there}", library=missing[0])


def _missing_symbols(binary: Binary, installation: Installation) -> Problems:
    if not binary.missing_symbols:
        return
    symbol = binary.missing_symbols[0]
    if symbol.startswith("nccl"):
        yield installation.problem(binary, "nccl-symbol-mismatch", f"needs {symbol}, which the NCCL here lacks")
    elif "nvJitLink" in symbol:
        says = f"needs {symbol}, which the nvJitLink here lacks"
        yield installation.problem(binary, "nvjitlink-symbol-mismatch", says, remedies=_newer_nvjitlink(binary, symbol))
    else:
        installed = installation.inventory.distribution("torch")
        torch = f"torch {installed.version}" if installed else "this torch"
        says = f"was built for another torch: it needs the symbol {symbol}, which {torch} lacks"
        yield installation.problem(binary, "extension-built-for-other-torch", says)


def _newer_nvjitlink(binary: Binary, symbol: str) -> tuple[Remedy, ...]:
    """Returns the wheel that has a symbol such as __nvJitLinkCreate_12_8, if the binary came in a wheel too."""
    release = re.search(r"_(\d+)_(\d+)$", symbol)
    if not (release and "-packages/" in binary.path):
        return ()
    wheel, cuda = nvidia.BY_PART["nvjitlink"].wheel(int(release[1])), f"{release[1]}.{release[2]}"
    return (Remedy(action="pin", names=(wheel,), values=(f"{wheel}>={cuda}",), made_for=f"CUDA {cuda}"),)


def for_the_report(installation: Installation, loaded: Collection[str]) -> dict[str, Any]:
    """Returns the part of the inventory that is needed to answer for other hosts later, as data for JSON.

    A report can have thousands of cells, so the rest is left out. `loaded` names the packages whose checks passed.
    """
    inventory = installation.inventory
    kept: set[str | None] = {binary.path for variants in installation.deciding for binary in variants}
    kept |= {problem.file for problem in problems(installation, None)}
    chosen = [b for b in inventory.binaries if b.path in kept or b.name.startswith("libcudnn.so")]
    sonames = {binary.soname or binary.name for binary in chosen}
    binaries = [_slim(binary, binary.owner in loaded, sonames) for binary in chosen]
    packages = {binary.owner for binary in binaries} | installation.with_gpu_code

    def brought_by(name: str) -> tuple[str, ...]:
        """Returns what is left of a package's requirements, so that the same packages come out as wanted."""
        return tuple(sorted((installation.all_required_by([name]) & packages) - installation.wanted - {name}))

    distributions = [
        replace(found, modules=(), absent=(), requires=brought_by(found.name))
        for found in inventory.distributions
        if found.name in packages
    ]
    recorded = replace(inventory, binaries=tuple(binaries), distributions=tuple(distributions))
    return {**recorded.to_json(), "named": sorted(installation.named & packages)}


def _slim(binary: Binary, was_loaded: bool, kept: Collection[str]) -> Binary:
    """Returns the binary without the details that a report does not need.

    If its package `was_loaded`, it has shown that it does without a system library that the binary names. Of the
    libraries that it needs, those stay that tell its variants or make one of the `kept` libraries wanted.
    """

    def is_for_gpus(name: str) -> bool:
        return names.is_cuda_library(name) or names.is_torch_library(name)

    return replace(
        binary,
        missing=tuple(filter(is_for_gpus, binary.missing)) if was_loaded else binary.missing,
        needed=tuple(n for n in binary.needed if is_for_gpus(n) or names.is_ffmpeg_library(n) or n in kept),
        off_path=binary.off_path if binary.program else (),
        device_code=tuple(replace(code, offset=0, size=0, ptx_bytes=0) for code in binary.device_code),
    )
