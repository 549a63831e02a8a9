"""Reads an image's layers, and lays them on one another as an overlay file system does."""

import hashlib
import posixpath
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import IO, Literal, NamedTuple

from validator.binaries import names, reading, trees
from validator.binaries.model import Binary, Listing
from validator.binaries.trees import ListedTree, is_left_out
from validator.sources.images import streams
from validator.sources.images.model import BadImage
from validator.util.tasks import Task

MOST_FILES = 5_000_000
MOST_TEXT = 256 << 20
LONGEST_PATH = 4096
STALL_SECONDS = 600
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"

Kind = Literal["binary", "text", "other", "folder", "link", "hard link", "removed", "emptied"]


class Change(NamedTuple):
    """What one layer does at one path."""

    path: str
    kind: Kind
    content: Binary | str | None = None
    """A binary, a text, or the target of a link. A hard link is left as one only if its target was not seen."""


def read_layer(chunks: Iterable[bytes], size: int, scratch: str, task: Task) -> tuple[str, list[Change]]:
    """Returns the digest of the uncompressed layer, and its changes.

    Large binaries pass through files in `scratch`.
    """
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
    """Returns a member's name as an absolute path, and refuses one that is too long or leads out of the archive."""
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
        if isinstance(change.content, str):
            text += len(change.content)
        if text > MOST_TEXT:
            raise BadImage(f"its links and lists of installed files take more than {MOST_TEXT >> 20} MB")
        if change.kind in ("binary", "text", "other", "link"):
            seen[path] = change
        yield change


def _change(
    path: str, member: tarfile.TarInfo, open_member: Callable[[], IO[bytes]], seen: dict[str, Change], scratch: str
) -> Change | None:
    """Returns the change that one member of a layer makes.

    Returns None for a file whose name shows that it can neither matter nor replace something that does.
    """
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
    if not (names.may_be_binary(name) or trees.is_wanted_text(path)):
        return None
    if target:
        if target in seen:
            return moved(seen[target], path)
        matters = trees.must_be_read(name, member.mode) or trees.is_wanted_text(path)
        return Change(path, "hard link", target) if matters else Change(path, "other")
    if not member.isfile():
        return Change(path, "other")
    if trees.is_wanted_text(path):
        return Change(path, "text", trees.read_text(open_member(), path))
    binary = reading.read_stream(open_member(), path, scratch)
    return Change(path, "binary", binary) if binary else Change(path, "other")


def moved(change: Change, path: str) -> Change:
    """Returns the same file under another path."""
    content = change.content
    return Change(path, change.kind, replace(content, path=path) if isinstance(content, Binary) else content)


Folder = dict[str, "Folder | Change"]


def stack(layers: Iterable[Sequence[Change]]) -> Listing:
    """Applies the layers, the lowest first, and returns the files that a container would see."""
    root: Folder = {}
    for changes in layers:
        _apply(root, changes)
    files = sorted(_without_caches([*_files(root)]), key=lambda file: file.path)
    return Listing(
        binaries=tuple(file.content for file in files if isinstance(file.content, Binary)),
        links=tuple((file.path, str(file.content)) for file in files if file.kind == "link"),
        texts=tuple((file.path, str(file.content)) for file in files if file.kind == "text"),
        unread=tuple(file.path for file in files if file.kind == "hard link"),
    )


def _without_caches(files: Sequence[Change]) -> Iterator[Change]:
    """Yields the files that lie outside the folders that are left out, such as caches.

    Some installers leave a package's files in their cache and link to them. Such a link stands for its file.
    """
    tree = ListedTree(Listing(links=tuple((file.path, str(file.content)) for file in files if file.kind == "link")))
    left_out = {file.path: file for file in files if is_left_out(file.path)}
    for file in (file for file in files if file.path not in left_out):
        target = left_out.get(tree.resolve(file.path) or "") if file.kind == "link" else None
        yield moved(target, file.path) if target and target.kind in ("binary", "text") else file


def _apply(root: Folder, changes: Sequence[Change]) -> None:
    """Lays one layer's changes on the files of the layers below it."""
    # A whiteout hides only what lower layers have, wherever in its own layer it stands.
    for change in changes:
        if change.kind == "emptied":
            folder = _find(root, change.path)
            if isinstance(folder, dict):
                folder.clear()
        elif change.kind == "removed":
            folder = _find(root, posixpath.dirname(change.path))
            if isinstance(folder, dict):
                folder.pop(posixpath.basename(change.path), None)
    # A layer is unpacked by itself, so a path follows that layer's own links. A lower layer's link gives way to it.
    own_links = _OwnLinks()
    for change in changes:
        if change.kind in ("emptied", "removed"):
            continue
        parent, name = posixpath.split(change.path)
        parent = own_links.folder(parent)
        folder, path = _make_folder(root, parent), posixpath.join(parent, name)
        own_links.record(path, change)
        target = _find(root, str(change.content)) if change.kind == "hard link" else None
        if isinstance(target, Change):
            folder[name] = moved(target, path)
        elif change.kind != "folder":
            folder[name] = change if path == change.path else moved(change, path)
        elif not isinstance(folder.get(name), dict):
            folder[name] = {}


class _OwnLinks(ListedTree):
    """The symbolic links that a layer has made so far."""

    def __init__(self) -> None:
        super().__init__(Listing())

    def record(self, path: str, change: Change) -> None:
        if change.kind == "link":
            self._links[path] = str(change.content)
        elif self._links.pop(path, None) is None:
            return
        self._resolved.clear()

    def folder(self, path: str) -> str:
        resolved = self.resolve(path)
        if resolved is None:
            raise BadImage(f"a layer puts files in {path}, behind symbolic links that loop")
        return resolved


def _find(root: Folder, path: str) -> Folder | Change | None:
    found: Folder | Change | None = root
    for name in filter(None, path.split("/")):
        found = found.get(name) if isinstance(found, dict) else None
    return found


def _make_folder(root: Folder, path: str) -> Folder:
    """Returns the folder at a path, and makes it and those above it if they are not there."""
    folder = root
    for name in filter(None, path.split("/")):
        inner = folder.get(name)
        if not isinstance(inner, dict):
            inner = folder[name] = {}
        folder = inner
    return folder


def _files(root: Folder) -> Iterator[Change]:
    ahead = [root]
    while ahead:
        for found in ahead.pop().values():
            if isinstance(found, dict):
                ahead.append(found)
            else:
                yield found
