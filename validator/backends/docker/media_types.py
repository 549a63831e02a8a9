"""Gives all layers of an image that we made the media types of its manifest.

With the containerd image store, the classic builder and a commit write an OCI manifest, but keep Docker's media types
for the base's layers and for each COPY. Podman and Buildah refuse to build from such an image, or to copy it.
"""

import hashlib
import json
from typing import Any

from validator.backends.docker import archives, saves
from validator.backends.docker.engine import Engine, problem, stream_error
from validator.tasks import Task

_OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_OCI_LAYERS = {
    "application/vnd.docker.image.rootfs.diff.tar": "application/vnd.oci.image.layer.v1.tar",
    "application/vnd.docker.image.rootfs.diff.tar.gzip": "application/vnd.oci.image.layer.v1.tar+gzip",
    "application/vnd.docker.image.rootfs.diff.tar.zstd": "application/vnd.oci.image.layer.v1.tar+zstd",
}


def unmixed(engine: Engine, image: str, task: Task) -> str:
    """The id of an image with the same layers and configuration, and one kind of media type. It may have no name."""
    details = engine.api.inspect_image(image)
    if not engine.has_containerd_store or (details.get("Descriptor") or {}).get("mediaType") != _OCI_MANIFEST:
        return str(details["Id"])
    task.stage("checking the image's manifest", passing=True)
    manifest = json.loads(saves.manifest(engine, details["Id"], task))
    if not any(layer["mediaType"] in _OCI_LAYERS for layer in manifest["layers"]):
        return str(details["Id"])
    for layer in manifest["layers"]:
        layer["mediaType"] = _OCI_LAYERS.get(layer["mediaType"], layer["mediaType"])
    return _load(engine, manifest)


def _load(engine: Engine, manifest: dict[str, Any]) -> str:
    """The archive needs only the manifest, since the engine has all that it refers to."""
    content = json.dumps(manifest).encode()
    digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
    index = {"schemaVersion": 2, "manifests": [{"mediaType": _OCI_MANIFEST, "digest": digest, "size": len(content)}]}
    files = {
        "oci-layout": b'{"imageLayoutVersion": "1.0.0"}',
        "index.json": json.dumps(index).encode(),
        f"blobs/{digest.replace(':', '/')}": content,
    }
    for event in engine.api.load_image(b"".join(archives.stream(files))):
        if failure := stream_error(event):
            raise problem(f"the engine did not take the image's corrected manifest: {failure}", "engine-error")
    return digest
