"""Removes what the tool made, and only that."""

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from validator.backends.docker.engine import ENGINE_ERRORS, Engine, configured, message
from validator.errors import HostError
from validator.running.lease import store_lease
from validator.support import home

# VALIDATOR_HOME may be a folder with other things in it, so only these names are ours.
_OURS = {
    "store": ("packages", "envs", "staging", "locks", "pythons"),
    "cache": ("uv", "locks", "digests", "tools", "platforms", "sources", "built"),
}


@dataclass(frozen=True)
class Item:
    kind: str
    name: str
    size: int | None
    remove: Callable[[], object]


def clean(backend: str, dry_run: bool) -> list[Item]:
    """Pulled base images and images from `validator build` stay: they are the user's."""
    with store_lease(exclusive=True):
        try:
            engine = Engine() if backend == "docker" or (backend == "auto" and configured()) else None
            items = [*(_on_engine(engine) if engine else ()), *(_in_home() if backend != "docker" else ())]
            for item in items if not dry_run else ():
                item.remove()
        except ENGINE_ERRORS as error:
            raise HostError(f"cleaning stopped half way: {message(error)}") from None
    return items


def _on_engine(engine: Engine) -> Iterator[Item]:
    api = engine.api
    # A user's container inherits the labels of its image, but never this kind.
    for container in api.containers(all=True, filters=engine.filters("container")):
        remove = partial(api.remove_container, container["Id"], force=True, v=True)
        yield Item("container", container["Id"][:12], None, remove)
    # Likewise a user's image built on one of ours, so it must also have our name.
    for image in api.images(filters=engine.filters()):
        for tag in image.get("RepoTags") or []:
            if tag.removeprefix("localhost/").startswith(f"validator/{engine.store}:"):
                yield Item("image", tag, None, partial(api.remove_image, tag))
    for volume in api.volumes(filters=engine.filters("store")).get("Volumes") or []:
        usage = {v["Name"]: v.get("UsageData", {}).get("Size") for v in api.df().get("Volumes") or []}
        yield Item("volume", volume["Name"], usage.get(volume["Name"]), partial(api.remove_volume, volume["Name"]))


def _in_home() -> Iterator[Item]:
    seen: set[int] = set()
    for kind, names in _OURS.items():
        for folder in (home() / kind / name for name in names):
            if folder.is_dir() and not folder.is_symlink():
                yield Item(kind, str(folder), disk_use(folder, seen), partial(_remove, folder))


def _remove(folder: Path) -> None:
    """By way of a rename, so that an interrupted removal leaves no half package under its proper name."""
    doomed = folder.with_name(f".removing-{folder.name}")
    shutil.rmtree(doomed, ignore_errors=True)
    shutil.rmtree(folder.rename(doomed))


def disk_use(folder: Path, seen: set[int]) -> int:
    """A file with several hard links counts once."""
    total = 0
    for parent, _, names in os.walk(folder):
        for status in (os.lstat(os.path.join(parent, name)) for name in names):
            if status.st_ino not in seen:
                seen.add(status.st_ino)
                total += status.st_size
    return total
