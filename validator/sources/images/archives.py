"""The three ways in which the files of a saved image can be reached: a folder, a tar file, and a stream."""

import posixpath
import tarfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from validator.sources.images import cache, documents, layers, streams
from validator.sources.images.model import BadImage
from validator.tasks import Task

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
    """For an uncompressed archive, whose layers can be read side by side, and only when they are needed."""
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
    """Reads each layer of a stream into the cache. Gives the JSON documents by path, and the layers' digests.

    `docker save` writes the manifest last, so it is not yet known which layers will be wanted.
    """
    texts: dict[str, str] = {}
    diff_ids: list[str] = []
    kept = 0
    for name, member, content in _members(streams.ForwardFile(chunks)):
        if not member.isfile():
            continue
        # An uncompressed layer is named after its digest.
        if cache.load_layer(named := f"sha256:{posixpath.basename(name)}") is not None:
            diff_ids.append(named)
            continue
        file = streams.ForwardFile(content)
        start = file.start()
        if not start or streams.is_tar(start) or streams.is_compressed(start):
            diff_id, changes = layers.read_layer(streams.chunks_of(file), member.size, cache.scratch(), task)
            cache.save_layer(diff_id, changes)
            diff_ids.append(diff_id)
        elif start.lstrip().startswith((b"{", b"[")) and member.size <= documents.LARGEST_DOCUMENT:
            texts[name] = file.read(member.size).decode("utf-8", "surrogateescape")
            kept += member.size
            if kept > MOST_DOCUMENT_BYTES:
                raise BadImage(f"its JSON documents take more than {MOST_DOCUMENT_BYTES >> 20} MB")
    return texts, diff_ids


def among(texts: dict[str, str]) -> Files:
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
