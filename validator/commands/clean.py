"""Removes what the tool made, and only that."""

import json
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from validator.backends.docker import containers
from validator.backends.docker.engine import ENGINE_ERRORS, Engine, configured, message
from validator.store import installer
from validator.store.client import BUSY, store_lease
from validator.util import caches
from validator.util.disk import home, remove_tree
from validator.util.errors import HostError, UsageError

_PYTHON = re.compile(r"cpython-3\.\d+[\w.+]*-linux-\w+-gnu|\.removing-\w{8}")
"""The name under which uv installs a Python, or what an interrupted `clean` has left of one."""


@dataclass(frozen=True)
class Item:
    kind: str
    name: str
    size: int | None
    remove: Callable[[], object] = lambda: None


@dataclass(frozen=True)
class Limits:
    """The age and the size to which the store is pruned.

    Wheels go, the least recently used first, until both limits hold. So do the environments that have them.
    """

    seconds: float | None = None
    size: float | None = None


def clean(backend: str, dry_run: bool, limits: Limits | None = None) -> list[Item]:
    """Removes what validator made, and returns the items. With `dry_run`, it only lists them.

    An engine's base images and images from `validator build` stay: they are the user's.
    """
    if backend == "kubernetes":
        raise UsageError("a run leaves nothing on a cluster: its Jobs are removed, or expire by themselves")
    with store_lease(exclusive=True):
        try:
            items = []
            if backend == "docker" or (backend == "auto" and configured()):
                items += _clean_engine(dry_run, limits)
            if backend != "docker":
                items += _clean_home(dry_run, limits)
            return items
        except ENGINE_ERRORS as error:
            raise HostError(f"cleaning stopped half way: {message(error)}") from None


def _removed(items: list[Item], dry_run: bool) -> list[Item]:
    if not dry_run:
        for item in items:
            item.remove()
    return items


def _pruning(limits: Limits, dry_run: bool) -> dict[str, Any]:
    before = None if limits.seconds is None else time.time() - limits.seconds
    return {"before": before, "size": limits.size, "dry_run": dry_run}


def _clean_engine(dry_run: bool, limits: Limits | None) -> list[Item]:
    with closing(Engine()) as engine:
        # A user's container inherits the labels of its image, but never this kind.
        left = engine.api.containers(all=True, filters=engine.filters("container"))
        if any(containers.may_be_in_use(container) for container in left):
            raise HostError(BUSY)
        remove = partial(engine.api.remove_container, force=True, v=True)
        items = _removed([Item("container", c["Id"][:12], None, partial(remove, c["Id"])) for c in left], dry_run)
        if not limits:
            return items + _removed(list(_on_engine(engine)), dry_run)
        for image in engine.thin_images()[:1]:
            said = list(containers.ask_store(engine, image, {"prune": _pruning(limits, dry_run)}))
            if not said or not said[-1].startswith("["):
                raise HostError(f"the store could not be pruned: {' '.join(said)[-300:]}")
            items += [Item(*entry) for entry in json.loads(said[-1])]
        return items


def _on_engine(engine: Engine) -> Iterator[Item]:
    api = engine.api
    # A user's image built on one of ours inherits its labels, so it must also have our name.
    for image in api.images(name=engine.repository):
        for tag in image.get("RepoTags") or []:
            if engine.owns(tag):
                yield Item("image", tag, None, partial(api.remove_image, tag))
    listed = api.volumes(filters=engine.filters("store")).get("Volumes") or []
    for volume in (volume for volume in listed if engine.is_labelled(volume, "store")):
        usage = {v["Name"]: v.get("UsageData", {}).get("Size") for v in api.df().get("Volumes") or []}
        yield Item("volume", volume["Name"], usage.get(volume["Name"]), partial(api.remove_volume, volume["Name"]))


def _clean_home(dry_run: bool, limits: Limits | None) -> list[Item]:
    if limits:
        return [Item(*entry) for entry in installer.prune(home() / "store", **_pruning(limits, dry_run))]
    store = home() / "store"
    # An environment goes before the packages that it links to.
    ours = {store / name: installer.entries(store, name) for name in installer.FOLDERS}
    ours[store / "pythons"] = [path for path in store.glob("pythons/*") if _PYTHON.fullmatch(path.name)]
    ours |= {caches.folder(name): caches.entries(name) for name in caches.NAMES}
    seen: set[int] = set()
    # Sizes are taken in the opposite order, so that a file with hard links counts for its package.
    sizes = {folder: sum(installer.disk_use(entry, seen) for entry in ours[folder]) for folder in reversed(ours)}
    items = [
        Item(folder.relative_to(home()).parts[0], str(folder), sizes[folder], partial(_remove, entries))
        for folder, entries in ours.items()
        if entries
    ]
    return _removed(items, dry_run)


def _remove(entries: list[Path]) -> None:
    """Removes entries of one folder, and the folder too if nothing else is in it.

    They are moved aside first, so that an interruption leaves no half package under its proper name.
    """
    folder = entries[0].parent
    aside = Path(tempfile.mkdtemp(dir=folder, prefix=".removing-"))
    for entry in entries:
        entry.rename(aside / entry.name)
    remove_tree(aside)
    with suppress(OSError):
        folder.rmdir()
