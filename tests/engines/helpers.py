import json
import secrets

import pytest
import requests

from validator.backends.docker import containers

PODMANS = ("podman", "old_podman")
_MANIFESTS = "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json"


def only(*engines):
    return pytest.mark.parametrize("engine", engines, indirect=True)


def tiny_image(engine, repository):
    """One that no registry has yet. Gives its name."""
    layer = b"".join(containers.stream({"data": secrets.token_bytes(16)}))
    engine.client.api.import_image_from_data(layer, repository, tag := secrets.token_hex(4))
    return f"{repository}:{tag}"


def in_registry(image):
    """Its digest there, and the makers of its media types: docker, oci or both."""
    registry, _, rest = image.partition("/")
    path, _, tag = rest.partition("@") if "@" in rest else rest.partition(":")
    answer = requests.get(f"http://{registry}/v2/{path}/manifests/{tag}", headers={"Accept": _MANIFESTS})
    answer.raise_for_status()
    parts = [answer.json()["config"], *answer.json()["layers"]]
    types = [answer.headers["Content-Type"], *(part["mediaType"] for part in parts)]
    return answer.headers["Docker-Content-Digest"], {name.split(".")[1] for name in types}


def offer_a_gpu(engine, driver=None):
    """The CDI spec names a harmless device, so a request is granted. The folder `driver` appears as /opt/driver."""
    edits = {"deviceNodes": [{"path": "/dev/nvidia-pretend", "hostPath": "/dev/null"}]}
    if engine.kind == "rootless_podman":  # Without root, a device node must have the same path on the host.
        edits = {"mounts": [{"hostPath": "/dev/null", "containerPath": "/dev/nvidia-pretend", "options": ["bind"]}]}
    if driver:
        edits["mounts"] = [{"hostPath": str(driver), "containerPath": "/opt/driver", "options": ["bind", "ro"]}]
    spec = {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": [{"name": "all", "containerEdits": edits}]}
    (engine.cdi / "nvidia.json").write_text(json.dumps(spec))
