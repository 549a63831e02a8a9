"""Finds the images in what `docker save` wrote, or in an OCI layout, as a folder or as an archive."""

import posixpath
import re
import tarfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pydantic import BaseModel, RootModel

from validator.sources.images import cache, layers, model, streams
from validator.sources.images.model import BadImage, Config, Descriptor, Image, Manifest
from validator.sources.images.streams import Meter
from validator.util.caching import fingerprint
from validator.util.tasks import Task
from validator.util.wording import size_text

MOST_MEMBERS = 100_000
MOST_DOCUMENT_BYTES = 64 << 20
_MOST_LINKS = 8


@dataclass(frozen=True)
class Stored:
    size: int
    chunks: Callable[[], Iterator[bytes]]


Files = Callable[[str], Stored | None]
"""Finds a file of the saved image by its absolute path within it."""


def in_folder(folder: Path) -> Files:
    def find(path: str) -> Stored | None:
        file = folder / path.lstrip("/")
        if not file.is_file():
            return None
        if not file.resolve().is_relative_to(folder.resolve()):
            raise BadImage(f"{path.lstrip('/')} leads out of the folder")
        return Stored(file.stat().st_size, partial(part_of, file, 0, file.stat().st_size))

    return find


def part_of(path: Path, offset: int, size: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(offset)
        while size > 0 and (chunk := file.read(min(size, streams.CHUNK))):
            size -= len(chunk)
            yield chunk


def in_tar(path: Path) -> Files:
    """Returns the files of an uncompressed archive.

    Its layers can be read side by side, and only when they are needed.
    """
    files: dict[str, Stored] = {}
    links: dict[str, str] = {}
    with streams.SkippingFile(path) as file:
        for name, member, _ in _members(file):
            if member.isfile():
                files[name] = Stored(member.size, partial(part_of, path, member.offset_data, member.size))
            elif member.islnk() or member.issym():  # `docker save` links to a layer that it has already written.
                start = posixpath.dirname(name).lstrip("/") if member.issym() else ""
                links[name] = layers.inside(posixpath.join(start, member.linkname))

    def find(name: str) -> Stored | None:
        for _ in range(_MOST_LINKS):
            if name not in links:
                return files.get(name)
            name = links[name]
        raise BadImage(f"its symbolic links loop at {name.lstrip('/')}")

    return find


def read_through(chunks: Iterable[bytes], task: Task) -> tuple[dict[str, str], list[str]]:
    """Reads each layer of a stream into the cache, and returns the JSON documents by path and the layers' digests.

    `docker save` writes the manifest last, so it is not yet known which layers will be wanted.
    """
    texts: dict[str, str] = {}
    diff_ids: list[str] = []
    kept = 0
    for name, member, content in _members(streams.ForwardFile(chunks)):
        if not member.isfile():
            continue
        # An uncompressed layer is named after its digest.
        named = f"sha256:{posixpath.basename(name)}"
        if cache.load_layer(named) is not None:
            diff_ids.append(named)
            continue
        file = streams.ForwardFile(content)
        start = file.start()
        if not start or streams.is_tar(start) or streams.is_compressed(start):
            diff_id, changes = layers.read_layer(streams.chunks_of(file), member.size, cache.scratch(), task)
            cache.save_layer(diff_id, changes)
            diff_ids.append(diff_id)
        elif start.lstrip().startswith((b"{", b"[")) and member.size <= model.LARGEST_DOCUMENT:
            texts[name] = file.read(member.size).decode("utf-8", "surrogateescape")
            kept += member.size
            if kept > MOST_DOCUMENT_BYTES:
                raise BadImage(f"its JSON documents take more than {MOST_DOCUMENT_BYTES >> 20} MB")
    return texts, diff_ids


def among(texts: dict[str, str]) -> Files:
    """Returns the JSON documents from `read_through` as the files of a saved image."""

    def find(path: str) -> Stored | None:
        data = texts.get(path, "").encode("utf-8", "surrogateescape")
        return Stored(len(data), lambda: iter([data])) if data else None

    return find


def _members(file: streams.ForwardFile) -> Iterator[tuple[str, tarfile.TarInfo, Iterator[bytes]]]:
    for count, (member, _) in enumerate(streams.members(file), 1):
        if count > MOST_MEMBERS:
            raise BadImage(f"it has more than {MOST_MEMBERS:,} files, which no saved image has")
        yield layers.inside(member.name), member, _content(file, member)


def _content(file: streams.ForwardFile, member: tarfile.TarInfo) -> Iterator[bytes]:
    left = member.size
    while left > 0:
        chunk = file.read(min(left, streams.CHUNK))
        if not chunk:
            raise BadImage(f"the archive ends in the middle of {member.name}")
        left -= len(chunk)
        yield chunk


_NAME_ANNOTATIONS = ("io.containerd.image.name", "org.opencontainers.image.ref.name")


class _DockerEntry(BaseModel):
    Config: str
    RepoTags: list[str] | None = None
    Layers: list[str] | None = None


class _DockerManifest(RootModel[list[_DockerEntry]]):
    pass


def looks_like_saved_image(path: Path) -> bool:
    """Tells whether a file or a folder may be a saved image.

    Any tar archive may, compressed or not: what it holds may be known only at its end.
    """
    with suppress(OSError, BadImage):
        if path.is_dir():
            return (path / "oci-layout").is_file() or all(
                (path / n).is_file() for n in ("manifest.json", "repositories")
            )
        start = _start(path) if path.is_file() else b""
        return streams.is_compressed(start) or start[257:262] == b"ustar"
    return False


def find(path: Path, arch: str | None, task: Task) -> list[Image]:
    """Returns the images in a saved file or folder, one for each name in it.

    If there are several, each is named after the file and its own name.
    """
    files = _open(path, task)
    found = list(_in_layout(files)) or list(_in_docker_archive(files))
    if not found and not (files("/index.json") or files("/manifest.json")):
        raise BadImage("it has no index.json or manifest.json, so it is not from `docker save` nor an OCI layout")
    if not found:
        raise BadImage("it holds no whole Linux container image")
    chosen: dict[str, Image] = {}
    for name in dict.fromkeys(image.name for image in found):
        namesakes = [image for image in found if image.name == name]
        best, others = model.choose_arch((image.configuration.arch for image in namesakes), arch)
        for image in namesakes:
            if image.configuration.arch == best:
                chosen.setdefault(image.digest, replace(image, other_archs=others))
    if len(chosen) == 1:
        return [replace(image, name=str(path)) for image in chosen.values()]
    ordered = sorted(chosen.values(), key=lambda image: image.name)
    return [replace(image, name=f"{path} ({image.name or image.digest[:19]})") for image in ordered]


def _start(path: Path) -> bytes:
    return b"".join(part_of(path, 0, 512))


def _open(path: Path, task: Task) -> Files:
    if path.is_dir():
        return in_folder(path)
    if not streams.is_compressed(_start(path)):
        return in_tar(path)
    # A compressed archive shows its digests only to one who reads it all, so it is recognised by its size and times.
    status = path.stat()
    key = fingerprint(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    known = cache.load(key, lambda data: (dict(data["texts"]), list(data["layers"])))
    if not known or any(cache.load_layer(diff_id) is None for diff_id in known[1]):
        task.stage(f"reading {size_text(status.st_size)}")
        stored = Meter(task, status.st_size).count(part_of(path, 0, status.st_size))
        unpacked = task.follow(streams.decompressed(stored, status.st_size), layers.STALL_SECONDS, renewed=True)
        known = read_through(unpacked, task)
        cache.save(key, {"texts": known[0], "layers": known[1]})
    return among(known[0])


def _document(files: Files, path: str, what: str) -> bytes | None:
    stored = files(layers.inside(path))
    return model.whole(stored.chunks(), what) if stored else None


def _blob(entry: Descriptor) -> str:
    return f"blobs/{entry.digest.replace(':', '/')}"


def _image(files: Files, name: str, config_path: str, digest: str | None, layer_paths: list[str]) -> Iterator[Image]:
    data = _document(files, config_path, "configuration")
    if data is None:
        return
    config = model.parse(Config, data, "configuration", digest)
    if config.is_linux_image:
        stored = [files(layers.inside(path)) for path in layer_paths]
        found = config.layers([(layer.size, layer.chunks) if layer else (0, None) for layer in stored])
        yield Image(name, "file", model.digest_of(data), config.configuration, found)


def _name_of(entry: Descriptor) -> str:
    annotations = entry.annotations or {}
    return next(filter(None, map(annotations.get, _NAME_ANNOTATIONS)), "")


def _in_layout(files: Files) -> Iterator[Image]:
    """Yields the images that an OCI layout's index.json leads to.

    An index may list platforms that were not saved with it. They are passed over.
    """
    data = _document(files, "index.json", "index.json")
    entries = (model.parse(Manifest, data, "index.json").manifests or []) if data else []
    ahead = [(_name_of(entry), entry) for entry in entries]
    for count, (name, entry) in enumerate(ahead, 1):  # It grows as indexes are opened.
        if count > model.MOST_MANIFESTS:
            raise BadImage(f"its indexes lead to more than {model.MOST_MANIFESTS:,} manifests")
        data = _document(files, _blob(entry), "manifest")
        manifest = model.parse(Manifest, data, "manifest", entry.digest) if data else Manifest()
        ahead += [(name, inner) for inner in manifest.manifests or ()]
        if config := manifest.config:
            yield from _image(files, name, _blob(config), config.digest, [*map(_blob, manifest.layers or ())])


def _in_docker_archive(files: Files) -> Iterator[Image]:
    """Yields the images that manifest.json lists.

    That is the only description in archives from Docker before 25, and from Podman.
    """
    data = _document(files, "manifest.json", "manifest.json")
    entries = model.parse(_DockerManifest, data, "manifest.json").root if data else []
    if len(entries) > model.MOST_MANIFESTS:
        raise BadImage(f"it lists more than {model.MOST_MANIFESTS:,} images")
    for entry in entries:
        named = re.search(r"([0-9a-f]{64})(\.json)?$", entry.Config)
        name, digest = (entry.RepoTags or [""])[0], named and f"sha256:{named[1]}"
        yield from _image(files, name, entry.Config, digest, entry.Layers or [])
