"""Reads an image in the engine as `docker save` would write it. No container is made."""

import json
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from typing import Any

import docker

from validator.backends.docker.engine import Engine, engine_faults, problem
from validator.sources.images import cache, documents, saved, streams
from validator.sources.images.model import BadImage, Image, Layer
from validator.sources.images.progress import Meter
from validator.util.tasks import Task
from validator.util.wording import size_text

SILENCE_SECONDS = 3600
"""Docker's classic image store copies the whole image to a temporary folder before it sends the first byte."""


def describe(name: str, digest: str, details: dict[str, Any]) -> Image:
    """Returns the image that `details`, the engine's answer to an inspection, describes."""
    stated = {
        "architecture": details.get("Architecture") or "",
        "config": details.get("Config"),
        "rootfs": {"diff_ids": (details.get("RootFS") or {}).get("Layers")},
    }
    config = documents.parse(documents.Config, json.dumps(stated).encode(), "configuration")
    return Image(name, "engine", digest, config.configuration, tuple(map(Layer, config.diff_ids)))


def read_into_cache(engine: Engine, image: Image, details: dict[str, Any], task: Task) -> None:
    """Reads the image's layers from the engine into the cache, unless they are all there.

    An engine sends all of an image's layers or none. Those that are in the cache already are not looked at.
    """
    if all(cache.load_layer(layer.diff_id) is not None for layer in image.layers):
        return
    size = details.get("Size") or 0
    task.stage(f"reading {size_text(size)} from the engine, which may first take a while to pack it")
    chunks = task.follow(_saved(engine, details["Id"]), SILENCE_SECONDS, renewed=True)
    saved.read_through(Meter(task, size).count(chunks), task)


def manifest(engine: Engine, image_id: str, task: Task) -> bytes:
    """Returns the manifest of an image in the containerd store, where its digest is the image's id.

    The engine has no call for the manifest alone.
    """

    def heeding_ctrl_c(chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            task.check()
            yield chunk

    with closing(_saved(engine, image_id)) as chunks, suppress(BadImage):
        for member, content in streams.members(streams.ForwardFile(heeding_ctrl_c(chunks))):
            if member.name == f"blobs/{image_id.replace(':', '/')}":
                return content().read()
    raise problem(f"the engine saved {image_id} without its manifest", "engine-error")


def _saved(engine: Engine, image_id: str) -> Generator[bytes, None, None]:
    with engine_faults():
        api = engine.api  # Its own call for this has no way to allow a long silence.
        url = f"{api.base_url}/v{api.api_version}/images/{image_id}/get"
        with api.get(url, stream=True, timeout=SILENCE_SECONDS) as response:
            if not response.ok:
                raise docker.errors.APIError("", response, response.text)
            yield from iter(lambda: response.raw.read(streams.CHUNK), b"")
