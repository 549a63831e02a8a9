"""Reads one layer into the list of changes that it makes to the layers below it."""

import hashlib
import posixpath
import tarfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import IO, Literal, NamedTuple

from validator.probe.binaries import names, reading, trees
from validator.probe.binaries.model import Binary
from validator.sources.images import streams
from validator.sources.images.model import BadImage
from validator.tasks import Task

MOST_FILES = 5_000_000
MOST_TEXT = 256 << 20
LONGEST_PATH = 4096
STALL_SECONDS = 600
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"

Kind = Literal["binary", "text", "other", "folder", "link", "hard link", "removed", "emptied"]


class Change(NamedTuple):
    path: str
    kind: Kind
    content: Binary | str | None = None
    """A binary, a text, or the target of a link. A hard link is left as one only if its target was not seen."""


def read_layer(chunks: Iterable[bytes], size: int, scratch: str, task: Task) -> tuple[str, list[Change]]:
    """The digest of the uncompressed layer, and its changes. Large binaries pass through files in `scratch`."""
    digest = hashlib.sha256()

    def hashed() -> Iterator[bytes]:
        for chunk in streams.decompressed(chunks, size):
            digest.update(chunk)
            yield chunk

    # Another thread fetches, decompresses and hashes, while this one reads the files.
    file = streams.ForwardFile(task.follow(hashed(), STALL_SECONDS, renewed=True))
    changes = list(_changes(file, size, scratch))
    file.drain()
    return f"sha256:{digest.hexdigest()}", changes


def inside(name: str) -> str:
    """A member's name as an absolute path."""
    if len(name) > LONGEST_PATH:
        raise BadImage(f"the archive has a path of more than {LONGEST_PATH} characters")
    path = posixpath.normpath(name.lstrip("/"))
    if path.partition("/")[0] == "..":
        raise BadImage(f"the path {name!r} leads out of the archive's root")
    return "/" if path == "." else f"/{path}"


def _changes(file: streams.ForwardFile, size: int, scratch: str) -> Iterator[Change]:
    seen: dict[str, Change] = {}
    unpacked = text = 0
    for count, (member, open_member) in enumerate(streams.members(file), 1):
        unpacked += member.size
        streams.check_inflation(unpacked, size)
        if count > MOST_FILES:
            raise BadImage(f"it has more than {MOST_FILES:,} files")
        path = inside(member.name)
        try:
            change = _change(path, member, open_member, seen, scratch) if path != "/" else None
        except tarfile.TarError:
            raise BadImage(f"the archive ends in the middle of {path}") from None
        if not change:
            continue
        text += len(change.content) if isinstance(change.content, str) else 0
        if text > MOST_TEXT:
            raise BadImage(f"its links and lists of installed files take more than {MOST_TEXT >> 20} MB")
        if change.kind in ("binary", "text", "other", "link"):
            seen[path] = change
        if change.kind == "binary" and not trees.may_be_binary(posixpath.basename(path), member.mode):
            change = Change(path, "other")
        yield change


def _change(
    path: str, member: tarfile.TarInfo, open_member: Callable[[], IO[bytes]], seen: dict[str, Change], scratch: str
) -> Change | None:
    """None for a file whose name shows that it can neither matter nor replace something that does."""
    folder, name = posixpath.split(path)
    if name == _OPAQUE:
        return Change(folder, "emptied")
    if name.startswith(_WHITEOUT):
        return Change(posixpath.join(folder, name.removeprefix(_WHITEOUT)), "removed")
    if member.isdir():
        return Change(path, "folder")
    if member.issym():
        return Change(path, "link", member.linkname)
    target = inside(member.linkname) if member.islnk() else None
    if not (names.is_shared_library(name) or names.may_be_program(name) or trees.is_wanted_text(path)):
        return None
    if target:
        if target in seen:
            return moved(seen[target], path)
        matters = trees.may_be_binary(name, member.mode) or trees.is_wanted_text(path)
        return Change(path, "hard link", target) if matters else Change(path, "other")
    if not member.isfile():
        return Change(path, "other")
    if trees.is_wanted_text(path):
        return Change(path, "text", open_member().read(trees.LARGEST_TEXT).decode("utf-8", "replace"))
    binary = reading.read_stream(open_member(), path, scratch)
    return Change(path, "binary", binary) if binary else Change(path, "other")


def moved(change: Change, path: str) -> Change:
    """The same file under another path."""
    content = change.content
    return Change(path, change.kind, replace(content, path=path) if isinstance(content, Binary) else content)
