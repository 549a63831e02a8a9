"""Takes the inventory of an environment or an image."""

from __future__ import annotations

import contextlib
import glob
import os
import platform
import posixpath
import re
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import replace
from operator import itemgetter
from typing import Iterable, Iterator, Sequence

from . import linking, names, roles
from .distributions import Ownership
from .model import SAVED_INVENTORY, Binary, Inventory, Listing
from .trees import Folder, Tree

_UNREAD_KEPT = 10
_MOST_LOOSE_KERNELS = 50
_COMPAT = re.compile(r".*compat[^/]*/(?:.*/)?libcuda\.so\.(\d{3}[\d.]*)")


def take_inventory(
    listing: Listing,
    tree: Tree,
    library_path: Sequence[str] = (),
    machine: str | None = None,
    complete: bool = True,
    system_folders: Sequence[str] = (),
) -> Inventory:
    """Returns the inventory of a listing: its GPU binaries, with their owners, their roles and what they lack.

    `library_path` is LD_LIBRARY_PATH. `complete` is false for a wheel or a folder, whose system is unknown.
    """
    listing = replace(listing, binaries=tuple(_with_members(listing.binaries)))
    ownership = Ownership(listing, tree)
    searched = [*library_path, *linking.configured_folders(listing.texts), *system_folders]
    linker = linking.Linker(listing, tree, list(dict.fromkeys(searched)), complete)
    compat = max(filter(None, (_COMPAT.fullmatch(b.path) for b in listing.binaries)), key=itemgetter(1), default=None)
    libcuda = next(filter(None, (tree.binary(f"{folder}/libcuda.so.1") for folder in library_path)), None)
    candidates = [b for b in listing.binaries if not names.is_driver_library(b.name) and "/stubs/" not in b.path]
    owned = [replace(b, owner=ownership.owner(b)) for b in candidates if _is_of_interest(b) or b.damage]
    gpu_owners = {binary.owner for binary in owned if _is_of_interest(binary)} - {None}
    needed = {name for binary in owned for name in binary.needed}
    kept = [b for b in owned if _is_of_interest(b) or b.owner in gpu_owners or b.name in needed]
    linked = roles.assign([linker.link(binary) for binary in _with_loose_kernels_joined(kept)], machine)
    return Inventory(
        binaries=tuple(
            replace(b, imports=(), exports=(), search_path=(), needed_versions=(), defined_versions=(), sha256=None)
            for b in linked
        ),
        distributions=ownership.distributions({binary.owner for binary in linked}),
        clashes=ownership.clashes(linked),
        files_read=len(listing.binaries),
        unread=(*listing.unread, *(binary.path for binary in listing.binaries if binary.unread))[:_UNREAD_KEPT],
        library_path=tuple(filter(None, map(tree.resolve, library_path))),
        compat_driver=compat[1] if compat else None,
        compat_path=compat[0] if compat else None,
        libcuda=libcuda.path if libcuda else None,
        tools=_tools(listing, tree),
        empty_driver_files=tuple(b.path for b in listing.binaries if _is_a_mount_point(b))[:_UNREAD_KEPT],
    )


def _with_members(binaries: Iterable[Binary], within: str = "") -> Iterator[Binary]:
    for binary in binaries:
        yield replace(binary, path=within + binary.path, members=()) if within or binary.members else binary
        yield from _with_members(binary.members, f"{within}{binary.path}!/")


def _with_loose_kernels_joined(binaries: list[Binary]) -> list[Binary]:
    """Returns the binaries, with each large collection of cubins and fatbins as one binary named `FOLDER/*`.

    Some packages hold thousands, and pick among them at run time.
    """
    collections: dict[object, list[Binary]] = defaultdict(list)
    for binary in binaries:
        is_loose = binary.device_code and not binary.machine
        place = (binary.path.rpartition("-packages/")[0], binary.owner or posixpath.dirname(binary.path))
        collections[place if is_loose else binary.path].append(binary)
    joined = []
    for files in collections.values():
        if len(files) <= _MOST_LOOSE_KERNELS:
            joined += files
            continue
        kinds = Counter(replace(code, count=1, offset=0, size=0, ptx_bytes=0) for b in files for code in b.device_code)
        code = tuple(replace(kind, count=count) for kind, count in kinds.most_common())
        folder = posixpath.commonpath([posixpath.dirname(binary.path) for binary in files])
        joined.append(replace(files[0], path=f"{folder}/*", size=sum(b.size for b in files), device_code=code))
    return joined


def _tools(listing: Listing, tree: Tree) -> tuple[str, ...]:
    present = [*(binary.path for binary in listing.binaries), *(path for path, _ in listing.texts)]
    found = {path for path in present if names.is_tool(posixpath.basename(path))}
    found.update(path for path, _ in listing.links if names.is_tool(posixpath.basename(path)) and tree.binary(path))
    return tuple(sorted(found))


def _is_a_mount_point(binary: Binary) -> bool:
    has_version = re.search(r"\.so\.\d{3}\.\d", binary.name)
    return not binary.size and names.is_driver_library(binary.name) and bool(has_version)


def _is_of_interest(binary: Binary) -> bool:
    return binary.concerns_gpu or names.is_cuda_library(binary.name) or names.is_torch_library(binary.name)


def scan_environment(whole_image: bool = False) -> Inventory:
    """Returns the inventory of the folders that this Python imports from.

    With `whole_image`, it covers all the rest of the file system too.
    """
    tree = Folder()
    # The working directory is on the path of some Pythons, and can be anything, such as a home or a data set.
    sites = [path for path in sys.path if os.path.isabs(path) and glob.glob(f"{glob.escape(path)}/*-[iI][nN][fF][oO]")]
    conda_records = glob.glob(os.path.join(glob.escape(sys.prefix), "conda-meta"))
    if conda_records:
        sites.append(os.path.join(sys.prefix, "lib"))
    listing = tree.list([*sites, "/"] if whole_image else [*sites, *conda_records], all_symbols=False)
    library_path = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    cached = re.findall(r"\0(/[^\0]+)/[^/\0]+(?=\0)", tree.text("/etc/ld.so.cache"))
    inventory = take_inventory(listing, tree, library_path, platform.machine(), system_folders=cached)
    real_sites = tuple(filter(None, map(tree.resolve, sites)))
    # Outside the environment, what this user can neither enter nor start is no part of what the user runs.
    unread = tuple(path for path in inventory.unread if path.startswith(real_sites) or os.access(path, os.X_OK))
    return replace(
        inventory, sites=real_sites, unread=unread, tools=tuple(sorted({*inventory.tools, *_system_tools()}))
    )


def _system_tools() -> list[str]:
    """Returns the tools on PATH and in the CUDA toolkit, which lie outside the folders that Python imports from."""
    toolkit = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    path = os.pathsep.join([*os.get_exec_path(), os.path.join(sys.prefix, "bin"), f"{toolkit}/bin"])
    programs = (shutil.which(name, path=path) for name in ("nvcc", "ptxas", "ninja", "cc", "gcc", "c++", "g++"))
    return [*filter(None, programs), *glob.glob(f"{glob.escape(toolkit)}/nvvm/libdevice/libdevice*.bc")]


def shared_inventory(whole_image: bool = False) -> Inventory:
    """Returns the environment's inventory, and scans for it only if no process has saved one yet.

    The probe's processes share one scan, through a file in the scratch folder that is their TMPDIR.
    """
    path = os.path.join(tempfile.gettempdir(), SAVED_INVENTORY)
    with contextlib.suppress(FileNotFoundError):
        return Inventory.saved_in(tempfile.gettempdir())
    inventory = scan_environment(whole_image)
    with open(f"{path}.{os.getpid()}", "w", encoding="ascii") as draft:
        draft.write(inventory.packed())
    os.replace(draft.name, path)
    return inventory
