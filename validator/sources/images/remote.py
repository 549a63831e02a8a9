"""Reads an image in a registry, with no engine."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import requests

from validator.matrix.image_names import Reference
from validator.sources.images.model import (
    BadImage,
    Config,
    Descriptor,
    Image,
    M,
    Manifest,
    choose_arch,
    digest_of,
    parse,
    whole,
)
from validator.sources.images.streams import CHUNK
from validator.sources.registries import Registries
from validator.sources.remote_files import network_problem
from validator.util.errors import CellProblem

_DEEPEST_INDEX = 4
_FRUITLESS_ATTEMPTS = 3


def find(name: str, registries: Registries, arch: str | None) -> Image | None:
    """Returns the image of this name, or None if the registry has no such image. No layer is fetched yet."""
    reference = Reference.parse(name)
    repository = _Repository(registries, reference)
    data = repository.document(f"manifests/{reference.tag}", "manifest")
    if data is None:
        return None
    pinned = reference.tag if ":" in reference.tag else None
    manifest = parse(Manifest, data, "manifest", pinned)
    others: tuple[str, ...] = ()
    for _ in range(_DEEPEST_INDEX):
        if manifest.manifests is not None:
            chosen, others = _for_arch(manifest.manifests, arch)
            manifest = repository.parsed(Manifest, "manifests", chosen, "manifest")
    if not manifest.config:
        raise BadImage("its manifest is not that of a Docker (schema 2) or OCI image")
    config = repository.parsed(Config, "blobs", manifest.config, "configuration")
    if not config.is_linux_image:
        raise BadImage("it is not a Linux container image")
    layers = config.layers([(layer.size, partial(repository.download, layer)) for layer in manifest.layers or ()])
    return Image(name, "registry", pinned or digest_of(data), config.configuration, layers, others)


def _for_arch(entries: list[Descriptor], wanted: str | None) -> tuple[Descriptor, tuple[str, ...]]:
    if entries and not any(entry.platform for entry in entries):
        return entries[0], ()
    offered = {e.platform.arch: e for e in reversed(entries) if e.platform and e.platform.os == "linux"}
    arch, others = choose_arch(sorted(offered), wanted)
    return offered[arch], others


class _Repository:
    def __init__(self, registries: Registries, reference: Reference) -> None:
        self._fetch = partial(registries.fetch, reference, stream=True)

    def document(self, path: str, what: str) -> bytes | None:
        response = self._fetch(path)
        if response is None:
            return None
        try:
            with response:
                return whole(response.iter_content(CHUNK), what)
        except requests.RequestException as error:
            raise network_problem("registry", response.url, error) from None

    def parsed(self, model: type[M], folder: str, entry: Descriptor, what: str) -> M:
        data = self.document(f"{folder}/{entry.digest}", what)
        if data is None:
            raise BadImage(f"the registry does not have its {what}, {entry.digest}")
        return parse(model, data, what, entry.digest)

    def download(self, layer: Descriptor) -> Iterator[bytes]:
        """Yields a layer's bytes as they are stored.

        A broken connection is taken up where it ended, since a layer can be many gigabytes.
        """
        done = fruitless = 0
        while done < layer.size:
            before = done
            for chunk in self._read_from(layer, done):
                done += len(chunk)
                if done > layer.size:
                    raise BadImage("it is longer than its manifest says")
                yield chunk
            fruitless = 0 if done > before else fruitless + 1
            if fruitless == _FRUITLESS_ATTEMPTS:
                stopped = f"the download of {layer.digest[:19]} keeps breaking off, at byte {done:,} of {layer.size:,}"
                raise CellProblem("registry-unreachable", stopped)

    def _read_from(self, layer: Descriptor, offset: int) -> Iterator[bytes]:
        """Yields a layer's bytes from an offset on, as many as one connection gives."""
        response = self._fetch(f"blobs/{layer.digest}", {"Range": f"bytes={offset}-"} if offset else {})
        if response is None:
            raise BadImage("the registry does not have it")
        repeated = 0 if response.status_code == requests.codes.partial_content else offset
        with response, suppress(requests.RequestException):
            for chunk in response.iter_content(CHUNK):
                yield chunk[repeated:]
                repeated = max(0, repeated - len(chunk))
