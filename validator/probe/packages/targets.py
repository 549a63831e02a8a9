"""Which distributions get a check, and what each check is to import and load."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import dataclass
from importlib import metadata
from typing import Collection

from ...binaries import names
from ...binaries.model import Binary, Distribution, Inventory, Value
from ...libraries.table import library_for, matches

ENTRY_POINTS = "validator.libraries"


@dataclass(frozen=True)
class Target(Value):
    name: str
    version: str
    site: str
    modules: tuple[str, ...] = ()
    binaries: tuple[Binary, ...] = ()
    entry_point: str | None = None
    """Where its own entry for the table of libraries is, as `module:attribute`."""
    for_torch_only: bool = False


def choose(inventory: Inventory, listed: Collection[str]) -> list[Target]:
    """Returns a target for each distribution that gets a check. `listed` names those that the user asked for."""
    folders = list(inventory.sites)
    importable: dict[str, Distribution] = {}
    for folder in reversed(folders):  # Of two with one name, Python takes the first on its path.
        importable.update({d.name: d for d in inventory.distributions if d.site == folder})
    entry_points, requirers = _read_metadata(folders)
    with_gpu_code = {distribution.name for distribution in inventory.gpu_packages()}
    targets = []
    for name, distribution in sorted(importable.items()):
        library = None if name in entry_points else library_for(name)
        if library and _belongs_to_another(name, importable):
            continue
        parts = {other for other in importable if library and _is_part_of(other, name)}
        binaries = tuple(
            binary
            for binary in inventory.binaries
            if binary.owner in {name, *parts} and binary.path.startswith(f"{distribution.site}/")
        )
        if library and library.cpu_builds and not any(binary.device_code for binary in binaries):
            continue
        for_torch_only = name not in listed and requirers.get(name) == {"torch"}
        if library or name in entry_points or (name in with_gpu_code and not for_torch_only):
            fields = (distribution.modules, binaries, entry_points.get(name), for_torch_only)
            targets.append(Target(name, distribution.version, distribution.site, *fields))
    return targets


def _is_part_of(name: str, lead: str) -> bool:
    """Tells whether the distribution `name` is a part of the same build of a library as `lead`.

    Two builds of one library may be installed, such as jax-cuda12-plugin and jax-cuda13-plugin.
    """
    library, builds = library_for(lead), {*re.findall(r"cu(?:da)?(\d\d)", f"{name} {lead}")}
    return bool(library and matches(name, library.parts)) and len(builds) < 2


def _belongs_to_another(name: str, installed: Collection[str]) -> bool:
    """Tells whether the distribution is only a part of a library, and so gets no check of its own.

    A part whose library is not installed is judged by its binaries alone, and gets no check either.
    """
    library = library_for(name)
    if not (library and matches(name, library.distributions)):
        return True
    return any(
        other != name and matches(other, library.distributions) and _is_part_of(name, other) for other in installed
    )


def _read_metadata(folders: list[str]) -> tuple[dict[str, str], dict[str, set[str]]]:
    """Returns the entries that distributions add to the table, and for each distribution those that require it."""
    entry_points: dict[str, str] = {}
    requirers: dict[str, set[str]] = {}
    for distribution in metadata.distributions(path=folders):
        try:
            if ENTRY_POINTS in (distribution.read_text("entry_points.txt") or ""):
                found = (entry for entry in distribution.entry_points if entry.group == ENTRY_POINTS)
                entry_points.update({names.normalise(entry.name): entry.value for entry in found})
            head = (distribution.read_text("METADATA") or "").partition("\n\n")[0]
        except (ValueError, TypeError, OSError):  # Another package's damaged metadata must not stop these checks.
            continue
        own_name = re.search(r"^Name: *(\S+)", head, re.MULTILINE)
        for required in re.findall(r"^Requires-Dist: *([\w.-]+)(?!.*\bextra *==)", head, re.MULTILINE):
            requirers.setdefault(names.normalise(required), set()).add(names.normalise(own_name[1] if own_name else ""))
    return entry_points, requirers


def modules_of(target: Target) -> list[str]:
    """Returns the packages that hold a distribution's GPU binaries, or failing that the module that bears its name."""
    holders = (_module_holding(binary.path) for binary in target.binaries if binary.role != "optional")
    found = sorted({module for module in holders if module})
    namesakes = [module for module in target.modules if names.normalise(module) == target.name]
    packages = [module for module in found if os.path.isdir(os.path.join(target.site, *module.split(".")))]
    # An extension at the top level often expects its package to have been imported first.
    return packages or namesakes or found or (list(target.modules) if len(target.modules) == 1 else [])


def _module_holding(path: str) -> str | None:
    """Returns the name of the outermost regular package above a file.

    For an extension outside any package, it returns the name of the extension itself.
    """
    roots = [root for root in map(os.path.realpath, sys.path) if path.startswith(f"{root}/")]
    if not roots:
        return None
    root = max(roots, key=len)
    *folders, file = path[len(root) + 1 :].split("/")
    for depth in range(1, len(folders) + 1):
        if not folders[depth - 1].isidentifier():
            return None
        if os.path.exists(os.path.join(root, *folders[:depth], "__init__.py")):
            return ".".join(folders[:depth])
    extension = re.fullmatch(r"(\w+)\.(cpython-[\w-]+|abi3)\.so", file)
    return ".".join([*folders, extension[1]]) if extension else None
