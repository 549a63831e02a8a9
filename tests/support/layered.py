"""Images made by hand, layer by layer, which can be pushed to a registry or written as an OCI layout."""

import gzip
import hashlib
import io
import json
import tarfile
from pathlib import Path

import requests
import zstandard

OCI = "application/vnd.oci.image"
# With no time in the header, the same files always make a layer of the same digest.
COMPRESSIONS = {"gzip": lambda data: gzip.compress(data, 1, mtime=0), "zstd": zstandard.compress, "": bytes}
PROGRAM = Path("/bin/true").read_bytes()
"""A real ELF file. Bytes added to its end tell copies apart by their size."""


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def link(target):
    return tarfile.SYMTYPE, target


def hard_link(target):
    return tarfile.LNKTYPE, target


FOLDER = (tarfile.DIRTYPE, "")


def tar(files):
    """`files` gives each name's bytes, or one of `link`, `hard_link` and `FOLDER`."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.mode = 0o755
            if isinstance(content, tuple):
                member.type, member.linkname = content
            else:
                member.size = len(content)
            archive.addfile(member, io.BytesIO(content) if member.isfile() else None)
    return buffer.getvalue()


class Blobs(dict):
    """The blobs of any number of images, by digest. `image` and `index` give the descriptor of what they add."""

    def add(self, data, kind):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        self[digest(data)] = data
        return {"mediaType": f"{OCI}.{kind}", "digest": digest(data), "size": len(data)}

    def image(self, *layers, arch="amd64", os="linux", compression="gzip", config=None):
        """A layer is what `tar` takes, or the archive itself."""
        archives = [layer if isinstance(layer, bytes) else tar(layer) for layer in layers]
        kind = f"layer.v1.tar+{compression}".rstrip("+")
        platform = {"architecture": arch, "os": os}
        rootfs = {"type": "layers", "diff_ids": [digest(archive) for archive in archives]}
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{OCI}.manifest.v1+json",
            "config": self.add({**platform, "config": config or {}, "rootfs": rootfs}, "config.v1+json"),
            "layers": [self.add(COMPRESSIONS[compression](archive), kind) for archive in archives],
        }
        return {**self.add(manifest, "manifest.v1+json"), "platform": platform}

    def index(self, *images):
        return self.add({"schemaVersion": 2, "mediaType": f"{OCI}.index.v1+json", "manifests": images}, "index.v1+json")

    def layers(self, image):
        return [layer["digest"] for layer in json.loads(self[image["digest"]])["layers"]]

    def layout(self, *images):
        """The files of an OCI layout."""
        return {
            **{f"blobs/{name.replace(':', '/')}": data for name, data in self.items()},
            "index.json": json.dumps({"schemaVersion": 2, "manifests": images}).encode(),
            "oci-layout": b'{"imageLayoutVersion": "1.0.0"}',
        }

    def push(self, name, descriptor):
        address, _, rest = name.partition("/")
        repository, _, tag = rest.partition(":")
        self._push(f"http://{address}/v2/{repository}", descriptor, tag)
        return name

    def _push(self, url, descriptor, tag=None):
        data = self[descriptor["digest"]]
        if descriptor["mediaType"].endswith(("index.v1+json", "manifest.v1+json")):
            document = json.loads(data)
            for part in document.get("manifests") or [document["config"], *document["layers"]]:
                self._push(url, part)
            headers = {"Content-Type": descriptor["mediaType"]}
            done = requests.put(f"{url}/manifests/{tag or descriptor['digest']}", data, headers=headers)
        else:
            upload = requests.post(f"{url}/blobs/uploads/").headers["Location"]
            done = requests.put(upload, data, params={"digest": descriptor["digest"]})
        assert done.ok, done.text


def write_folder(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def marked(number):
    return PROGRAM + bytes(number)


def marks(listing):
    """For each binary, the number that `marked` was given."""
    return {binary.path: binary.size - len(PROGRAM) for binary in listing.binaries}


RECORD = "app/site-packages/a-1.dist-info/RECORD"
TRICKY = (
    {
        "kept/liba.so": marked(1),
        "kept/removed.so": marked(2),
        "kept/replaced.so": marked(3),
        "kept/now-a-script": marked(4),
        "kept/now-a-link.so": marked(5),
        "kept/now-a-folder": marked(6),
        "removed/deep/libb.so": marked(7),
        "opaque/old.so": marked(8),
        "opaque/inner/old.so": marked(9),
        "now-a-file/libc.so": marked(10),
        "now-a-link/libd.so": marked(11),
        "was-a-link": link("kept"),
        "root/.cache/uv/archive-v0/libe.so": marked(12),
        "root/.cache/uv/archive-v0/a-1.dist-info/RECORD": b"libe.so,,\n",
        "root/store/0123abcd": marked(13),
        "app/site-packages/libe.so": hard_link("root/.cache/uv/archive-v0/libe.so"),
        "app/site-packages/libf.so": hard_link("root/store/0123abcd"),
        RECORD: hard_link("root/.cache/uv/archive-v0/a-1.dist-info/RECORD"),
    },
    {
        "kept/.wh.removed.so": b"",
        "./kept/replaced.so": marked(14),
        "kept/now-a-script": b"#!/bin/sh\n",
        "kept/now-a-link.so": link("liba.so"),
        "kept/now-a-folder": FOLDER,
        ".wh.removed": b"",
        "opaque/+before-the-marker.so": marked(15),
        "opaque/.wh..wh..opq": b"",
        "opaque/new.so": marked(16),
        "now-a-file": b"text",
        "now-a-link": link("/opaque"),
        "was-a-link/libg.so": marked(17),
        "real": FOLDER,
        "own-link": link("real"),
        "own-link/libh.so": marked(18),
        "root/.wh.store": b"",
        "loop.so": link("loop.so"),
    },
)
"""Two layers with every way in which one can change another."""
TRICKY_MARKS = {
    "/app/site-packages/libe.so": 12,
    "/app/site-packages/libf.so": 13,
    "/kept/liba.so": 1,
    "/kept/replaced.so": 14,
    "/opaque/+before-the-marker.so": 15,
    "/opaque/new.so": 16,
    "/real/libh.so": 18,
    "/was-a-link/libg.so": 17,
}
