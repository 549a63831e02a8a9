"""Tells a package's main binary from its side libraries, and from the parts that it is not expected to load.

Healthy environments are full of binaries that cannot load: a build for another CUDA or FFmpeg, a TensorRT provider
without TensorRT, a plugin for a network that is not there.
"""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace
from typing import Callable, Hashable, Iterable

from . import names
from .model import Binary, Role

_BUILD_TAG = re.compile(r"(?i)(cu|cuda|cudnn|sm|torch|py|python|abi|trt|tensorrt|ffmpeg)$")


def assign(binaries: list[Binary], machine: str | None) -> list[Binary]:
    """Returns the binaries, each with its role set.

    `machine` is the CPU architecture that they are meant to run on, if that is known.
    """
    roles: dict[str, Role] = {}
    for package in grouped((binary for binary in binaries if not binary.is_nvidias), package_key):
        roles.update(_within_package(package, machine))
    needed = _needed_by([binary for binary in binaries if roles.get(binary.path, "optional") != "optional"], binaries)
    for binary in binaries:
        if binary.is_nvidias:
            is_needed = (binary.soname or binary.name) in needed and binary.machine in (machine or binary.machine, "")
            roles[binary.path] = "main" if is_needed else "optional" if binary.missing or binary.program else "side"
    return [replace(binary, role=roles[binary.path]) for binary in binaries]


def package_key(binary: Binary) -> Hashable:
    """Returns a key that is the same for the binaries that are judged together as one package.

    A binary that no distribution owns stands alone, but for its variants.
    """
    site = binary.path.rpartition("-packages/")[0]
    if binary.owner or binary.is_torchs:
        return site, binary.owner or "torch"
    return binary.path if binary.program else names.without_gpu_tags(binary.path)


def variant_key(binary: Binary) -> str:
    """Returns a key that is the same for a package's builds of which one is enough.

    ops_cuda12.so and ops_cuda13.so are such builds.
    """
    key = re.sub(r"x86_64|aarch64|arm64|amd64|\d+", "", binary.path)
    is_for_ffmpeg = any(name.startswith("libav") for name in binary.needed)
    if not binary.device_code or is_for_ffmpeg:
        return key
    # A single digit that ends a word, as in fa2 or conv3d, names another kernel and not another build.
    words = re.findall(r"([A-Za-z]+)(\d)(?![\d.]*\d)", binary.name)
    return key + "".join(digit for word, digit in words if not _BUILD_TAG.search(word))


def grouped(binaries: Iterable[Binary], key: Callable[[Binary], Hashable]) -> list[list[Binary]]:
    groups = defaultdict(list)
    for binary in binaries:
        groups[key(binary)].append(binary)
    return list(groups.values())


def _within_package(binaries: list[Binary], machine: str | None) -> dict[str, Role]:
    def obstacles(binary: Binary) -> int:
        foreign = machine is not None and binary.machine not in (machine, "")
        return 100 * foreign + len(binary.missing) + len(binary.missing_symbols) + len(binary.missing_versions)

    families = []
    for variants in grouped(binaries, variant_key):
        # One variant that loads is enough. If none does, the newest of those that come closest stands for them all.
        families.append([b for b in variants if not obstacles(b)] or [min(reversed(variants), key=obstacles)])
    main = max(families, key=lambda family: max(map(_importance, family)))
    roles: dict[str, Role] = {binary.path: "optional" for binary in binaries}
    for family in families:
        for binary in family:
            if not _is_optional(binary, family is main, machine):
                roles[binary.path] = "main" if family is main else "side"
    return roles


def _importance(binary: Binary) -> tuple[int, ...]:
    """Returns a sort key that is highest for a package's main binary.

    That is the one that was compiled for the most GPU generations, since side libraries specialise.
    """
    targets = [target for code in binary.device_code for target in (*code.cubins, *code.ptx)]
    generations = {re.sub(r"\D", "", target)[:-1] for target in targets}
    return binary.name == "libtorch_cuda.so", not binary.program, len(generations), binary.size


def _is_optional(binary: Binary, is_main: bool, machine: str | None) -> bool:
    if names.is_plugin(binary.name):
        return True
    if binary.missing_symbols and re.search(r"torch_?\d", binary.name):
        return True  # It is named for one torch release, so its package loads it only beside that release.
    if is_main:
        only_add_ons = bool(binary.missing) and all(map(names.is_add_on_library, binary.missing))
        return only_add_ons and not (binary.device_code or binary.program)
    if binary.is_torchs:
        # torch imports a module for an add-on, such as _nccl_ep, only if the add-on is installed.
        for_an_add_on = ".cpython-" in binary.name and any(map(names.is_add_on_library, binary.missing))
        return binary.program or "/test/" in binary.path or for_an_add_on
    if machine and binary.machine not in (machine, ""):
        return True
    return any(_is_extra(name, binary) for name in binary.missing)


def _is_extra(library: str, binary: Binary) -> bool:
    """Tells whether a side library that lacks `library` was built for a feature that the user has not installed."""
    if library.startswith("libcudnn"):
        return not binary.device_code
    return names.is_add_on_library(library) or not (names.is_cuda_library(library) or names.is_torch_library(library))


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
