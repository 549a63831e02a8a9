"""Reads the layers of an image, and keeps what was read from a layer, a wheel or an archive under its digest."""

import hashlib
import json
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from validator import binaries
from validator.binaries.model import Binary
from validator.libraries import nvidia
from validator.sources.images import layers
from validator.sources.images.layers import Change
from validator.sources.images.model import BadImage, Image, ImageContents, Layer
from validator.sources.images.streams import Meter
from validator.util import caches
from validator.util.caching import fingerprint
from validator.util.disk import write_atomically
from validator.util.tasks import Task
from validator.util.wording import counted, size_text

T = TypeVar("T")


def scratch() -> str:
    """Returns the folder that large binaries pass through, in files that have no name and so cannot be left behind."""
    folder = caches.folder("audits")
    folder.mkdir(parents=True, exist_ok=True)
    return str(folder)


@cache
def _reader_version() -> str:
    """Returns a hash of the code that reads, so that an upgrade never answers from what an older reader saw."""
    folders = (Path(binaries.__file__).parent, Path(__file__).parent)
    code = [Path(nvidia.__file__), *(path for folder in folders for path in sorted(folder.glob("*.py")))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in code)).hexdigest()


def _file(key: str) -> Path:
    return Path(scratch(), f"{fingerprint(key, _reader_version())}.json")


def load(key: str, parse: Callable[[Any], T]) -> T | None:
    """Returns the entry that was saved under a key, or None if it is absent or damaged."""
    try:
        return parse(json.loads(_file(key).read_bytes()))
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return None


def save(key: str, data: Any) -> None:
    write_atomically(_file(key), json.dumps(data, separators=(",", ":")))


def load_layer(diff_id: str) -> list[Change] | None:
    def parse(data: Any) -> list[Change]:
        return [
            Change(path, kind, Binary.from_json(content) if kind == "binary" else content)
            for path, kind, content in data["changes"]
        ]

    return load(diff_id, parse)


def save_layer(diff_id: str, changes: Sequence[Change]) -> None:
    rows = [(path, kind, found.to_json() if isinstance(found, Binary) else found) for path, kind, found in changes]
    save(diff_id, {"changes": rows})


LAYERS_AT_ONCE = 3


def read(image: Image, task: Task) -> ImageContents:
    distinct = {layer.diff_id: layer for layer in image.layers}
    loaded = {diff_id: load_layer(diff_id) for diff_id in distinct}
    known = {diff_id: changes for diff_id, changes in loaded.items() if changes is not None}
    if unread := [layer for layer in distinct.values() if layer.diff_id not in known]:
        cached = f" ({len(known)} more in the cache)" if known else ""
        task.stage(f"reading {counted(len(unread), 'layer')}, {size_text(sum(one.size for one in unread))}{cached}")
        known |= _read_all(unread, task)
    return ImageContents(image, layers.stack(known[layer.diff_id] for layer in image.layers))


def _read_all(unread: list[Layer], task: Task) -> dict[str, list[Change]]:
    meter, stopped = Meter(task, sum(layer.size for layer in unread)), threading.Event()
    largest_first = sorted(unread, key=lambda layer: -layer.size)
    with ThreadPoolExecutor(LAYERS_AT_ONCE) as pool:
        try:
            work = {pool.submit(_read_one, one, meter, Task(cancelled=stopped)): one.diff_id for one in largest_first}
            return {work[done]: done.result() for done in as_completed(work)}
        finally:
            stopped.set()  # After a refusal or Ctrl-C, the other layers are not waited for.


def _read_one(layer: Layer, meter: Meter, task: Task) -> list[Change]:
    task.check()
    try:
        if not layer.chunks:
            raise BadImage("it is missing or damaged")
        diff_id, changes = layers.read_layer(meter.count(layer.chunks()), layer.size, scratch(), task)
        if diff_id != layer.diff_id:
            raise BadImage("its content does not match its digest, so it is damaged")
    except BadImage as error:
        raise BadImage(f"layer {layer.diff_id[:19]}: {error}") from None
    save_layer(diff_id, changes)
    return changes
