"""Pulls, pushes and reads an engine's images, and tells which digest another machine can pull one by.

Docker's classic image store lists a digest only after a pull or a push. The containerd store and Podman list one for
every name of every image, even for an image that was built here and that no registry holds.
"""

import json
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker
import requests

from validator.backends.docker import containers
from validator.backends.docker.engine import Engine, engine_faults, message, problem, stream_error
from validator.matrix.image_names import Reference
from validator.sources.images import cache, model, saved, streams
from validator.sources.images.model import BadImage, Image, Layer
from validator.sources.images.streams import Meter
from validator.sources.registries import Registries, transfer_cause
from validator.util import caches
from validator.util.caching import fingerprint
from validator.util.disk import write_atomically
from validator.util.errors import CellProblem
from validator.util.tasks import Task
from validator.util.wording import size_text


def pinned(
    engine: Engine, image: str, details: dict[str, Any], registries: Registries | None, just_pulled: bool = False
) -> str:
    """Returns the image's name with a digest that its registry is known to hold, or else the image's id.

    `details` is the engine's answer to an inspection. Without `registries`, no registry is asked.
    """
    reference = Reference.parse(image)
    if reference.digest:
        return image
    named = map(Reference.parse, details.get("RepoDigests") or [])
    listed = list(dict.fromkeys(other.tag for other in named if other.same_repository(reference)))
    if listed and (engine.is_podman or engine.has_containerd_store):
        listed = [] if engine.owns(image) else _published(reference, listed, registries, just_pulled)
    return reference.at(listed[0]) if listed else str(details["Id"])


@dataclass(frozen=True)
class Comparison:
    """How the engine's copy of a tag stands to the registry's."""

    moved_to: str | None = None
    """The name and the digest of the image that the tag now stands for, if the engine holds another."""
    notes: tuple[str, ...] = ()


def compare(image: str, held: str, details: dict[str, Any], registries: Registries) -> Comparison:
    """Compares the engine's copy of a tag with the registry's.

    `held` is what `pinned` gave. An image that was built here, or is named by its digest, is compared with none.
    """
    reference, digest = Reference.parse(image), Reference.parse(held).digest
    if reference.digest or not digest:
        return Comparison()
    try:
        answer = registries.fetch(reference, f"manifests/{reference.tag}")
    except CellProblem as problem:
        return Comparison(notes=(f"this is the engine's copy, {digest}, which may be outdated: {problem.summary}",))
    if answer is None:
        return Comparison(notes=(f"this is the engine's copy, {digest}; its registry does not have this tag",))
    current = answer.headers.get("Docker-Content-Digest") or model.digest_of(answer.content)
    if any(name.endswith(f"@{current}") for name in details.get("RepoDigests") or ()):
        return Comparison()
    note = f"the tag has moved, so this is the registry's image, and not the engine's older copy, {digest}"
    return Comparison(reference.at(current), (note,))


def remember(reference: Reference, digest: str) -> None:
    """Notes that the registry holds this digest, so that later runs need not ask."""
    write_atomically(_note(reference, digest), "")


def _note(reference: Reference, digest: str) -> Path:
    return caches.folder("published") / fingerprint(reference.registry, reference.path, digest)


def _published(reference: Reference, listed: list[str], registries: Registries | None, just_pulled: bool) -> list[str]:
    """Returns those of the listed digests that the registry is known to hold."""
    if known := [digest for digest in listed if _note(reference, digest).exists()]:
        return known
    held = None
    # `localhost` is Podman's word for no registry. A pull that left one digest needs no confirming.
    if registries and reference.registry != "localhost" and not (just_pulled and len(listed) == 1):
        with suppress(CellProblem):
            held = _held(reference, listed, registries)
    if not held and just_pulled:
        held = listed[0]
    if held:
        remember(reference, held)
    return [held] if held else []


def _held(reference: Reference, listed: list[str], registries: Registries) -> str | None:
    """Asks the registry for one of the listed digests, and returns the first that it holds.

    Podman lists an index beside this CPU's manifest. The tag leads to the index, which Docker would record.
    """
    for name in (reference.tag, *listed):
        if (answer := registries.fetch(reference, f"manifests/{name}")) is not None:
            digest = answer.headers.get("Docker-Content-Digest", name)
            if digest in listed:
                return digest
    return None


STALL_SECONDS = 300
ATTEMPTS = 3
_PUSHED = re.compile(r"digest: (sha256:[0-9a-f]{64})")
_TRANSIENT = re.compile(r"\b50[0234] |unexpected EOF|connection reset|TLS handshake timeout")


def pull(engine: Engine, image: str, task: Task) -> None:
    reference = Reference.parse(image)
    task.stage(f"pulling {image}")
    _transfer(lambda: engine.api.pull(reference.repository, reference.tag, stream=True, decode=True), image, task)


def push(engine: Engine, image: str, task: Task) -> str:
    """Pushes an image, and returns its name with the digest that the registry now holds.

    Podman's own record of the image has another digest.
    """
    reference, said = Reference.parse(image), []

    def request() -> Iterator[dict[str, Any]]:
        for event in engine.api.push(reference.repository, reference.tag, stream=True, decode=True):
            said.extend(_PUSHED.findall(event.get("status") or ""))
            yield event

    task.stage(f"pushing {image}")
    _transfer(request, image, task)
    if not said:
        raise CellProblem("registry-unreachable", f"the push of {image} ended without a digest")
    remember(reference, said[-1])
    return reference.at(said[-1])


def _transfer(request: Callable[[], Iterable[dict[str, Any]]], image: str, task: Task) -> None:
    for attempt in range(1, ATTEMPTS + 1):
        failure = _attempt(request, image, task)
        if not failure:
            return
        task.log(failure)
        if attempt == ATTEMPTS or not _TRANSIENT.search(failure):
            raise problem(f"{image}: {failure}", transfer_cause(failure, "registry-unreachable"))
        task.sleep(2 * attempt)


def _attempt(request: Callable[[], Iterable[dict[str, Any]]], image: str, task: Task) -> str | None:
    """Tries a pull or a push once, and returns the engine's words if it fails."""

    def events() -> Iterator[dict[str, Any]]:  # The request itself can hang too.
        yield from request()

    layers: dict[str, tuple[int, int]] = {}
    try:
        for event in task.follow(events(), STALL_SECONDS, renewed=True):
            if failure := stream_error(event):
                return failure
            detail = event.get("progressDetail") or {}
            if event.get("status") in ("Downloading", "Pushing") and detail.get("total"):
                layers[event["id"]] = (detail.get("current", 0), detail["total"])
                done, total = map(sum, zip(*layers.values(), strict=True))
                task.stage(f"{event['status'].lower()} {size_text(done)} of {size_text(total)}", passing=True)
    except TimeoutError:
        raise CellProblem("registry-unreachable", f"{image}: no progress for {STALL_SECONDS} s") from None
    except docker.errors.DockerException as error:
        return message(error)
    except KeyError as error:  # The SDK stumbles over a refusal that Podman words like an event of the stream.
        refusal = error.__context__
        if not isinstance(refusal, requests.HTTPError):
            raise
        return stream_error(refusal.response.json()) or message(refusal)
    return None


SILENCE_SECONDS = 3600
"""Docker's classic image store copies the whole image to a temporary folder before it sends the first byte."""


def describe(name: str, digest: str, details: dict[str, Any]) -> Image:
    """Returns the image that `details`, the engine's answer to an inspection, describes."""
    stated = {
        "architecture": details.get("Architecture") or "",
        "config": details.get("Config"),
        "rootfs": {"diff_ids": (details.get("RootFS") or {}).get("Layers")},
    }
    config = model.parse(model.Config, json.dumps(stated).encode(), "configuration")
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


def _manifest(engine: Engine, image_id: str, task: Task) -> bytes:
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


_OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_OCI_LAYERS = {
    "application/vnd.docker.image.rootfs.diff.tar": "application/vnd.oci.image.layer.v1.tar",
    "application/vnd.docker.image.rootfs.diff.tar.gzip": "application/vnd.oci.image.layer.v1.tar+gzip",
    "application/vnd.docker.image.rootfs.diff.tar.zstd": "application/vnd.oci.image.layer.v1.tar+zstd",
}


def unmixed(engine: Engine, image: str, task: Task) -> str:
    """Returns the id of an image with the same layers and configuration, and only one kind of media type.

    With the containerd image store, the classic builder and a commit write an OCI manifest, but keep Docker's media
    types for the base's layers and for each COPY. Podman and Buildah refuse to build from such an image, or to copy it.
    The returned image may have no name.
    """
    details = engine.api.inspect_image(image)
    if not engine.has_containerd_store or (details.get("Descriptor") or {}).get("mediaType") != _OCI_MANIFEST:
        return str(details["Id"])
    task.stage("checking the image's manifest", passing=True)
    manifest = json.loads(_manifest(engine, details["Id"], task))
    if not any(layer["mediaType"] in _OCI_LAYERS for layer in manifest["layers"]):
        return str(details["Id"])
    for layer in manifest["layers"]:
        layer["mediaType"] = _OCI_LAYERS.get(layer["mediaType"], layer["mediaType"])
    return _load(engine, manifest)


def _load(engine: Engine, manifest: dict[str, Any]) -> str:
    """Loads a manifest into the engine as an image, and returns its digest.

    The archive needs only the manifest, since the engine has all that it refers to.
    """
    content = json.dumps(manifest).encode()
    digest = model.digest_of(content)
    index = {"schemaVersion": 2, "manifests": [{"mediaType": _OCI_MANIFEST, "digest": digest, "size": len(content)}]}
    files = {
        "oci-layout": b'{"imageLayoutVersion": "1.0.0"}',
        "index.json": json.dumps(index).encode(),
        f"blobs/{digest.replace(':', '/')}": content,
    }
    for event in engine.api.load_image(b"".join(containers.stream(files))):
        if failure := stream_error(event):
            raise problem(f"the engine did not take the image's corrected manifest: {failure}", "engine-error")
    return digest
