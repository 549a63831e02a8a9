"""A loopback index that is an image registry too, with manifests and no layers."""

import hashlib
import json
import re

from tests.support import fakes
from validator.sources.registries import DOCKER_ARCHS

LAYER_BYTES = 1_500_000_000


class IndexWithImages(fakes.Index):
    def __init__(self, folder, images, more=None):
        """`images` gives each tag's variables."""
        super().__init__(folder, more)
        self.images = images

    @property
    def flags(self):
        site = {"index_url": self.url, "torch_index_url": self.torch_url, "base_image": f"{self.address}/cuda"}
        return [word for key, value in site.items() for word in ("--set", f"{key}={value}")]

    def answer(self, request):
        found = re.fullmatch(r"/v2/cuda/(tags|manifests|blobs)/(.+)", request.path)
        if not found:
            return super().answer(request)
        kind, tag = found.groups()
        if kind == "tags":
            body = {"tags": list(self.images)}
        elif tag not in self.images:
            return 404, {}, b'{"errors": [{"code": "MANIFEST_UNKNOWN"}]}'
        elif kind == "manifests":
            body = {"config": {"digest": tag}, "layers": [{"size": LAYER_BYTES}]}
        else:
            env = [f"{name}={value}" for name, value in self.images[tag].items()]
            body = {"architecture": DOCKER_ARCHS[fakes.ARCH], "config": {"Env": env}}
        digest = f"sha256:{hashlib.sha256(tag.encode()).hexdigest()}"
        return 200, {"Docker-Content-Digest": digest}, json.dumps(body).encode()
