"""Reads the layers of an image that are not in the cache yet, side by side, and stacks them all."""

import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

from validator.sources.images import cache, layers
from validator.sources.images.layers import Change
from validator.sources.images.model import BadImage, Image, ImageContents, Layer
from validator.sources.images.progress import Meter
from validator.util.tasks import Task
from validator.util.wording import counted, size_text

LAYERS_AT_ONCE = 3


def read(image: Image, task: Task) -> ImageContents:
    distinct = {layer.diff_id: layer for layer in image.layers}
    loaded = {diff_id: cache.load_layer(diff_id) for diff_id in distinct}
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
        diff_id, changes = layers.read_layer(meter.count(layer.chunks()), layer.size, cache.scratch(), task)
        if diff_id != layer.diff_id:
            raise BadImage("its content does not match its digest, so it is damaged")
    except BadImage as error:
        raise BadImage(f"layer {layer.diff_id[:19]}: {error}") from None
    cache.save_layer(diff_id, changes)
    return changes
