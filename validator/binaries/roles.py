"""Tells the binaries that a package needs from its side libraries, and from those that it is not expected to load.

Healthy environments are full of binaries that cannot load: a build for another CUDA or FFmpeg, a TensorRT provider
without TensorRT, a plugin for a network that is not there. Only the table of libraries makes a file a side library.

Variants are builds of one binary, of which any one is enough. A package's core is its most important binary.
"""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace
from typing import Callable, Hashable, Iterable

from ..libraries.table import entry_for, names_file
from . import names
from .model import Binary, Role

_GENERATION = r"(?i)volta|turing|ampere|(?<![a-z])ada(?![a-z])|hopper|blackwell"
_TAGGED = "sm|cc|compute|cu|cuda|cuda_v|jetpack|cudnn|ffmpeg|torch|py|cp|cpython|python"
_BUILD_TAG = re.compile(
    rf"(?i)[_-]?(?<![a-z])({_TAGGED})[_-]?\d+([._]\d+)*[af]?|x86_64|aarch64|arm64|amd64|(?<=\.so)(\.\d+)+$"
)
_NUMBER = re.compile(r"(\d+)[af]?")
_SAMPLE = re.compile(
    r"/(cuda[-_]samples|nccl-tests|usr/src/tensorrt|opt/amazon|CMakeFiles|build/(temp|lib)\.linux[^/]*)/"
    r"|-packages/.*/(tests?|benchmarks?|examples)/"
    r"|/(gdrcopy_\w+|(all_?\w+|broadcast|reduce\w*|sendrecv|scatter|gather|hypercube)_perf\w*|\w*ucx_perftest[^/]*)$"
)
"""Vendors' samples and benchmarks, packages' tests, and what a build leaves behind."""


def assign(binaries: list[Binary], machine: str | None) -> list[Binary]:
    """Returns the binaries, each with its role set.

    `machine` is the CPU architecture that they are meant to run on, if that is known.
    """
    roles: dict[str, Role] = {}
    for package in grouped((binary for binary in binaries if not binary.is_nvidias), package_key):
        roles.update(_within_package(package, machine))
    needed = _needed_by([binary for binary in binaries if roles.get(binary.path, "optional") != "optional"], binaries)
    for binary in (binary for binary in binaries if binary.is_nvidias):
        if (binary.soname or binary.name) in needed and not _is_for_another_cpu(binary, machine):
            roles[binary.path] = "main"
        else:  # Something may still open it by name, if it can be loaded at all.
            roles[binary.path] = "optional" if binary.missing or binary.program else "side"
    return [replace(binary, role=roles[binary.path]) for binary in binaries]


def package_of(binary: Binary) -> str | None:
    """Returns the name of the package that a binary belongs to, if any. libtorch counts as torch."""
    return "torch" if binary.is_torchs and binary.owner in (None, "libtorch") else binary.owner


def package_key(binary: Binary) -> Hashable:
    """Returns a key that is the same for the binaries that are judged together as one package.

    A binary that no distribution owns stands alone, but for its variants.
    """
    package = package_of(binary)
    return (binary.path.rpartition("-packages/")[0], package) if package else _without_tags(binary)


def variant_key(binary: Binary) -> str:
    """Returns a key that is the same for a package's builds of which one is enough, as ops_cu12.so and ops_cu13.so."""
    is_for_ffmpeg = any(map(names.is_ffmpeg_library, binary.needed))
    # A number may name another kernel, as in conv2d and conv3d. Without kernels it names the release of a library.
    return (
        re.sub(r"\d+", "", _without_tags(binary)) if is_for_ffmpeg or not binary.device_code else _without_tags(binary)
    )


def _without_tags(binary: Binary) -> str:
    """Returns the binary's path without what names a CUDA, a GPU, a CPU, or a release of FFmpeg, torch or Python."""
    environment, mark, path = binary.path.rpartition("-packages/")  # An environment's own path tells nothing.
    path = re.sub(_GENERATION, "", _BUILD_TAG.sub("", path))
    own = _gpu_numbers(binary)
    return environment + mark + _NUMBER.sub(lambda number: "" if number[1] in own else number[0], path)


def _gpu_numbers(binary: Binary) -> set[str]:
    return {re.sub(r"\D", "", target) for code in binary.device_code for target in (*code.cubins, *code.ptx)}


def _is_named_for_its_gpu(binary: Binary) -> bool:
    """Tells whether the binary has code for one GPU generation only, and its path says so."""
    path, own = binary.path.rpartition("-packages/")[2], _gpu_numbers(binary)
    is_tagged = re.search(_GENERATION, path) or own.intersection(_NUMBER.findall(path))
    return bool(is_tagged) and len({number[:-1] for number in own}) == 1


def grouped(binaries: Iterable[Binary], key: Callable[[Binary], Hashable]) -> list[list[Binary]]:
    groups = defaultdict(list)
    for binary in binaries:
        groups[key(binary)].append(binary)
    return list(groups.values())


def _within_package(binaries: list[Binary], machine: str | None) -> dict[str, Role]:
    def obstacles(binary: Binary) -> int:
        lacking = len(binary.missing) + len(binary.missing_symbols) + len(binary.missing_versions)
        return 100 * _is_for_another_cpu(binary, machine) + lacking

    chosen = []
    for variants in grouped(binaries, variant_key):
        # One variant that loads is enough. If none does, the newest of those that come closest stands for them all.
        chosen += [b for b in variants if not obstacles(b)] or [min(reversed(variants), key=obstacles)]
    loadable = [binary for binary in chosen if not _is_never_needed(binary, binaries)]
    core = max(loadable, key=_importance, default=None)
    has_general_code = any(binary.device_code and not _is_named_for_its_gpu(binary) for binary in loadable)
    library = entry_for(package_of(binaries[0]))
    sides = [glob for side in (library.sides if library else ()) for glob in side.files]
    roles: dict[str, Role] = {binary.path: "optional" for binary in binaries}
    for binary in loadable:
        is_core = core is not None and variant_key(binary) == variant_key(core)
        is_optional_kernel = has_general_code and _is_named_for_its_gpu(binary)
        if not (is_optional_kernel or _is_for_something_absent(binary, is_core, machine)):
            roles[binary.path] = "side" if names_file(binary.path, sides) else "main"
    return roles


def _importance(binary: Binary) -> tuple[int, ...]:
    return binary.name == "libtorch_cuda.so", bool(binary.device_code), binary.size


def _is_for_another_cpu(binary: Binary, machine: str | None) -> bool:
    return machine is not None and binary.machine not in (machine, "")


def _is_never_needed(binary: Binary, package: list[Binary]) -> bool:
    """Tells whether a binary is a plugin, a sample, a package's tool, or a build for another Python or torch."""
    library = entry_for(package_of(binary))
    if names.is_plugin(binary.name) or _SAMPLE.search(binary.path):
        return True
    if library and names_file(binary.path, library.optional):
        return True
    if binary.missing_symbols and re.search(r"torch_?\d", binary.name):
        return True  # It is named for one torch release, so its package loads it only beside that release.
    pythons = re.search(r"/python3\.(\d+)t?/.*\.cpython-3(\d+)", binary.path)
    if pythons and pythons[1] != pythons[2]:
        return True
    is_a_tool = binary.program and "-packages/" in binary.path and any(not other.program for other in package)
    return is_a_tool or (binary.program and binary.is_torchs)


def _is_for_something_absent(binary: Binary, is_core: bool, machine: str | None) -> bool:
    """Tells whether a binary was built for another CPU, or for a library that the user has chosen not to install."""
    if is_core:
        only_add_ons = bool(binary.missing) and all(map(names.is_add_on_library, binary.missing))
        return only_add_ons and not (binary.device_code or binary.program)
    if binary.is_torchs and ".cpython-" not in binary.name:  # torch loads all but its modules for add-ons.
        return False
    if _is_for_another_cpu(binary, machine) or any(map(names.is_add_on_library, binary.missing)):
        return True
    if binary.device_code:
        return False
    # Without kernels of its own, it only binds a library such as FFmpeg or cuDNN for those who have installed that.
    extras = (name for name in binary.missing if not (names.is_cuda_library(name) or names.is_torch_library(name)))
    return any(extras) or any(name.startswith("libcudnn") for name in binary.missing)


def _needed_by(users: list[Binary], binaries: list[Binary]) -> set[str]:
    """Returns the names of the libraries that `users` load, directly or through others."""
    needs = {binary.soname or binary.name: binary.needed for binary in binaries}
    needed: set[str] = set()
    ahead = [name for user in users for name in user.needed]
    while ahead:
        name = ahead.pop()
        if name not in needed:
            needed.add(name)
            ahead += needs.get(name, ())
    return needed
