"""Removes what the tool made, and only that."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from validator.backends.docker import containers, installs
from validator.backends.docker.engine import ENGINE_ERRORS, Engine, configured, message
from validator.disk import home, remove_tree
from validator.errors import HostError, UsageError
from validator.store import installer
from validator.store.lease import BUSY, store_lease
from validator.tasks import Task

# VALIDATOR_HOME may be a folder with other things in it, so only these names are ours.
_OURS = {
    "store": ("envs", "packages", "staging", "locks", "pythons"),
    "cache": (
        "uv",
        "locks",
        "digests",
        "tools",
        "platforms",
        "sources",
        "built",
        "audits",
        "images",
        "wheels",
        "published",
        "jobs",
    ),
}


@dataclass(frozen=True)
class Item:
    kind: str
    name: str
    size: int | None
    remove: Callable[[], object] = lambda: None


@dataclass(frozen=True)
class Limits:
    """Wheels go, the least recently used first, until both hold. So do the environments that have them."""

    seconds: float | None = None
    size: float | None = None


def clean(backend: str, dry_run: bool, limits: Limits | None = None) -> list[Item]:
    """An engine's base images and images from `validator build` stay: they are the user's."""
    if backend == "kubernetes":
        raise UsageError("a run leaves nothing on a cluster: its Jobs are removed, or expire by themselves")
    with store_lease(exclusive=True):
        try:
            items = (
                _clean_engine(dry_run, limits) if backend == "docker" or (backend == "auto" and configured()) else []
            )
            return items + (_clean_home(dry_run, limits) if backend != "docker" else [])
        except ENGINE_ERRORS as error:
            raise HostError(f"cleaning stopped half way: {message(error)}") from None


def _removed(items: list[Item], dry_run: bool) -> list[Item]:
    for item in items if not dry_run else ():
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
        for image in installs.thin_images(engine)[:1]:
            said = list(installs.run(engine, image, {"prune": _pruning(limits, dry_run)}, Task()))
            if not said or not said[-1].startswith("["):
                raise HostError(f"the store could not be pruned: {' '.join(said)[-300:]}")
            items += [Item(*entry) for entry in json.loads(said[-1])]
        return items


def _on_engine(engine: Engine) -> Iterator[Item]:
    api = engine.api
    # A user's image built on one of ours inherits its labels, so it must also have our name.
    for image in api.images(name=f"validator/{engine.store}"):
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
    seen: set[int] = set()
    folders = [(kind, home() / kind / name) for kind, names in _OURS.items() for name in names]
    ours = [(kind, folder) for kind, folder in folders if folder.is_dir() and not folder.is_symlink()]
    items = [Item(kind, str(f), installer.disk_use(f, seen), partial(_remove, f)) for kind, f in ours]
    return _removed(items, dry_run)


def _remove(folder: Path) -> None:
    """By way of a rename, so that an interrupted removal leaves no half package under its proper name."""
    doomed = folder.with_name(f".removing-{folder.name}")
    if doomed.exists():
        remove_tree(doomed)
    remove_tree(folder.rename(doomed))
