"""Lays an image's layers on one another, as an overlay file system does."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence

from validator.probe.binaries.model import Binary, Listing
from validator.probe.binaries.trees import ListedTree, is_left_out
from validator.sources.images.layers import Change, moved
from validator.sources.images.model import BadImage

Folder = dict[str, "Folder | Change"]


def stack(layers: Iterable[Sequence[Change]]) -> Listing:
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
    """Some installers leave a package's files in their cache and link to them. Such a link stands for its file."""
    tree = ListedTree(Listing(links=tuple((file.path, str(file.content)) for file in files if file.kind == "link")))
    left_out = {file.path: file for file in files if is_left_out(file.path)}
    for file in (file for file in files if file.path not in left_out):
        target = left_out.get(tree.resolve(file.path) or "") if file.kind == "link" else None
        yield moved(target, file.path) if target and target.kind in ("binary", "text") else file


def _apply(root: Folder, changes: Sequence[Change]) -> None:
    # A whiteout hides only what lower layers have, wherever in its own layer it stands.
    for change in changes:
        if change.kind == "emptied" and isinstance(folder := _find(root, change.path), dict):
            folder.clear()
        elif change.kind == "removed" and isinstance(folder := _find(root, posixpath.dirname(change.path)), dict):
            folder.pop(posixpath.basename(change.path), None)
    # A layer is unpacked by itself, so a path follows that layer's own links. A lower layer's link gives way to it.
    own_links = _OwnLinks()
    for change in changes:
        if change.kind in ("emptied", "removed"):
            continue
        parent, name = posixpath.split(change.path)
        parent = own_links.folder(parent)
        folder, path = _made(root, parent), posixpath.join(parent, name)
        own_links.record(path, change)
        if change.kind == "hard link" and isinstance(target := _find(root, str(change.content)), Change):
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


def _made(root: Folder, path: str) -> Folder:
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
