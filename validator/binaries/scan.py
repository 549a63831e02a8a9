"""Takes the inventory of an environment or an image."""

from __future__ import annotations

import contextlib
import glob
import os
import platform
import re
import sys
import tempfile
from dataclasses import replace
from typing import Sequence

from . import linking, names, roles
from .distributions import Ownership
from .model import SAVED_INVENTORY, Binary, Inventory, Listing
from .trees import Folder, Tree

_UNREAD_KEPT = 10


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
    ownership = Ownership(listing, tree)
    searched = [*library_path, *linking.configured_folders(listing.texts), *system_folders]
    linker = linking.Linker(listing, tree, list(dict.fromkeys(searched)), complete)
    compat = (re.search(r"/compat[^/]*/(?:.*/)?libcuda\.so\.(\d{3}[\d.]*)$", b.path) for b in listing.binaries)
    candidates = [b for b in listing.binaries if not names.is_driver_library(b.name) and "/stubs/" not in b.path]
    owned = [replace(b, owner=ownership.owner(b)) for b in candidates if _is_of_interest(b) or b.damage]
    gpu_owners = {binary.owner for binary in owned if _is_of_interest(binary)} - {None}
    needed = {name for binary in owned for name in binary.needed}
    kept = [b for b in owned if _is_of_interest(b) or b.owner in gpu_owners or b.name in needed]
    linked = roles.assign([linker.link(binary) for binary in kept], machine)
    return Inventory(
        binaries=tuple(
            replace(b, imports=(), exports=(), search_path=(), needed_versions=(), defined_versions=(), sha256=None)
            for b in linked
        ),
        distributions=ownership.distributions,
        clashes=ownership.clashes(linked),
        files_read=len(listing.binaries),
        unread=listing.unread[:_UNREAD_KEPT],
        library_path=tuple(filter(None, map(tree.resolve, library_path))),
        compat_driver=max((found[1] for found in compat if found), default=None),
        empty_driver_files=tuple(b.path for b in listing.binaries if _is_a_mount_point(b))[:_UNREAD_KEPT],
    )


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
    sites = [path for path in sys.path if os.path.isabs(path) and glob.glob(f"{glob.escape(path)}/*.*-info")]
    if os.path.isdir(os.path.join(sys.prefix, "conda-meta")):
        sites.append(os.path.join(sys.prefix, "lib"))
    listing = tree.list([*sites, "/"] if whole_image else sites, all_symbols=False)
    library_path = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]
    cached = re.findall(r"\0(/[^\0]+)/[^/\0]+(?=\0)", tree.text("/etc/ld.so.cache"))
    inventory = take_inventory(listing, tree, library_path, platform.machine(), system_folders=cached)
    return replace(inventory, sites=tuple(filter(None, map(tree.resolve, sites))))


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
