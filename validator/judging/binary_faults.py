"""Finds what is wrong with the files on any GPU: damage, missing libraries, and files that two packages both own."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from validator.binaries import names
from validator.binaries.model import Binary, Clash, Inventory
from validator.catalog import wheels
from validator.causes import CauseId
from validator.judging.device_code import cuda_linked, cuda_needed
from validator.judging.facts import Facts
from validator.judging.problems import Problem, Weight, culprit, culprit_and_file, package_of
from validator.util.wording import counted, some


def clashes(inventory: Inventory, existing: bool) -> Iterator[Problem]:
    """Yields a problem for each set of packages that install the same files.

    In an existing environment only the outcome counts. Otherwise the next installer may pick the other winner.
    """
    cuda = next((cuda_linked(b) for b in inventory.binaries if b.name == "libtorch_cuda.so"), None)
    for clash in inventory.clashes:
        wanted = max(clash.owners, key=lambda owner: _standing(owner, clash, cuda))
        unwanted = min((o for o in clash.owners if o != wanted), key=lambda owner: _standing(owner, clash, cuda))
        harmless = not clash.harmful or (existing and cuda and wanted not in clash.losers and _cuda_of(wanted) == cuda)
        kept = inventory.distribution(wanted)
        pinned = f"{wanted}=={kept.version}" if kept else wanted
        fix = f"remove {unwanted}, and then reinstall {pinned} with --force-reinstall --no-deps"
        if not existing:
            fix = f"leave out {unwanted}, or the package that asks for it, so that only {wanted} is installed"
        weight = Weight.NOTE if harmless else Weight.BREAKS
        yield Problem("package-overwritten", weight, _clash_summary(clash), fix, package=unwanted)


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


def faults(inventory: Inventory, facts: Facts) -> Iterator[Problem]:
    """Yields a problem for each file that is damaged, is for another CPU, or lacks a library or a symbol."""
    if inventory.empty_driver_files:
        yield _empty_driver_files(inventory.empty_driver_files)
    for binary in inventory.binaries:
        if binary.role == "optional":
            continue
        if binary.damage:
            yield _damaged(binary, inventory)
        elif facts.arch and binary.machine not in (facts.arch, ""):
            if binary.role == "main":
                summary = f"{culprit_and_file(binary, inventory)} was built for {binary.machine}, not for {facts.arch}"
                yield _problem("wrong-cpu-architecture", binary, summary, f"use a build for {facts.arch}")
        else:
            yield from _missing_symbols(binary, inventory)
            yield from _missing_libraries(binary, inventory)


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


def _problem(cause: CauseId, binary: Binary, summary: str, fix: str | None, library: str | None = None) -> Problem:
    return Problem(cause, Weight.BREAKS, summary, fix, binary, package_of(binary), library)


def _damaged(binary: Binary, inventory: Inventory) -> Problem:
    package = package_of(binary)
    fix = f"reinstall {package} with --force-reinstall --no-deps --no-cache-dir" if package else None
    return _problem("binary-damaged", binary, f"{culprit_and_file(binary, inventory)} {binary.damage}", fix)


def _missing_libraries(binary: Binary, inventory: Inventory) -> Iterator[Problem]:
    who = culprit_and_file(binary, inventory)
    cuda = [name for name in binary.missing if names.is_cuda_library(name)]
    torch = [name for name in binary.missing if names.is_torch_library(name)]
    others = [name for name in binary.missing if name not in (*cuda, *torch)]
    if cuda:
        yield _missing_cuda(binary, cuda, inventory)
    if torch:
        installed = inventory.distribution("torch")
        cause: CauseId = "torch-not-installed" if not installed else "extension-built-for-other-torch"
        if installed and {"libtorch_cuda.so", "libc10_cuda.so"} & set(torch):
            cause = "torch-cpu-only"
        there = f"torch {installed.version} does not have" if installed else "nothing here supplies"
        yield _problem(cause, binary, f"{who} needs {some(torch)}, which {there}", None, torch[0])
    if others:
        summary = f"{who} needs {some(others)}, which nothing here supplies"
        yield _problem(
            "library-not-found", binary, summary, f"install the system package that has {others[0]}", others[0]
        )
    if binary.program and binary.off_path and not (binary.owner or binary.is_nvidias):
        # Nothing can preload a library into a program, as torch does for its extensions.
        folder, name = posixpath.split(binary.off_path[0])
        cause = "cuda-library-not-found" if names.is_cuda_library(name) else "library-not-found"
        summary = f"{who} needs {name}, which lies in {folder}, where the loader does not look"
        yield _problem(cause, binary, summary, f"add {folder} to LD_LIBRARY_PATH, or to the program's RUNPATH")
    if binary.missing_versions:
        summary = f"{who} needs {some(binary.missing_versions)}, which this system's libraries are too old for"
        yield _problem("glibc-too-old", binary, summary, "use a newer base system, or build it on this one")


def _missing_cuda(binary: Binary, missing: list[str], inventory: Inventory) -> Problem:
    stems = {names.stem(name) for name in missing}
    sonames = {other.soname or other.name for other in inventory.binaries}
    present = sorted(name for name in sonames if names.stem(name) in stems)
    major = cuda_linked(binary) or (cuda_needed(binary) or "").partition(".")[0]
    built = f"was built for CUDA {major} and " if major else ""
    there = f"; there is only {some(present)}" if present else ", which nothing here supplies"
    summary = f"{culprit_and_file(binary, inventory)} {built}needs {some(missing)}{there}"
    other = f"use a build of {culprit(binary, inventory).split()[0]} for the CUDA that is here, or " if present else ""
    fix = f"{other}install {some(missing)}" + (f" from CUDA {major}" if major else "")
    if binary.name == "libcaffe2_nvrtc.so" and major:  # torch works without it, until cuDNN compiles a kernel.
        return _problem("cudnn-needs-nvrtc", binary, summary, f"install {wheels.nvrtc_package(major)}", missing[0])
    return _problem("cuda-library-not-found", binary, summary, fix, missing[0])


def _missing_symbols(binary: Binary, inventory: Inventory) -> Iterator[Problem]:
    if not binary.missing_symbols:
        return
    who, symbol = culprit_and_file(binary, inventory), binary.missing_symbols[0]
    if symbol.startswith("nccl"):
        yield _problem("nccl-symbol-mismatch", binary, f"{who} needs {symbol}, which the NCCL here lacks", None)
    elif "nvJitLink" in symbol:
        yield _problem(
            "nvjitlink-symbol-mismatch", binary, f"{who} needs {symbol}, which the nvJitLink here lacks", None
        )
    else:
        installed = inventory.distribution("torch")
        torch = f"torch {installed.version}" if installed else "this torch"
        summary = f"{who} was built for another torch: it needs the symbol {symbol}, which {torch} lacks"
        name = package_of(binary) or "it"
        fix = f"install the release of {name} for {torch}, or build it again against {torch}"
        yield _problem("extension-built-for-other-torch", binary, summary, fix)
