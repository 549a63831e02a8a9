"""An image in the engine, read as `docker save` would write it. No container is made."""

import json
from collections.abc import Iterator
from typing import Any

import docker

from validator.backends.docker.engine import Engine, engine_faults
from validator.sources.images import archives, cache, documents, streams
from validator.sources.images.model import Image, Layer
from validator.sources.images.progress import Meter
from validator.tasks import Task
from validator.wording import size_text

SILENCE_SECONDS = 3600
"""Docker's classic image store copies the whole image to a temporary folder before it sends the first byte."""


def describe(name: str, digest: str, details: dict[str, Any]) -> Image:
    """`details` is the engine's answer to an inspection."""
    stated = {
        "architecture": details.get("Architecture") or "",
        "config": details.get("Config"),
        "rootfs": {"diff_ids": (details.get("RootFS") or {}).get("Layers")},
    }
    config = documents.parse(documents.Config, json.dumps(stated).encode(), "configuration")
    return Image(name, "engine", digest, config.configuration, tuple(map(Layer, config.diff_ids)))


def read_into_cache(engine: Engine, image: Image, details: dict[str, Any], task: Task) -> None:
    """An engine sends all of an image's layers or none. Those that are in the cache already are not looked at."""
    if all(cache.load_layer(layer.diff_id) is not None for layer in image.layers):
        return
    size = details.get("Size") or 0
    task.stage(f"reading {size_text(size)} from the Docker engine, which may first take a while to pack it")
    chunks = task.follow(_saved(engine, details["Id"]), SILENCE_SECONDS, renewed=True)
    archives.read_through(Meter(task, size).count(chunks), task)


def _saved(engine: Engine, image_id: str) -> Iterator[bytes]:
    with engine_faults():
        api = engine.api  # Its own call for this has no way to allow a long silence.
        url = f"{api.base_url}/v{api.api_version}/images/{image_id}/get"
        with api.get(url, stream=True, timeout=SILENCE_SECONDS) as response:
            if not response.ok:
                raise docker.errors.APIError("", response, response.text)
            yield from iter(lambda: response.raw.read(streams.CHUNK), b"")
