"""A file system as the loader would see it, whether it is a folder on this machine or was listed from archives."""

from __future__ import annotations

import contextlib
import os
import posixpath
import re
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import replace
from typing import IO, Iterable, Iterator

from . import names, reading, records
from .model import Binary, Listing

_MOST_LINKS = 40
"""Linux gives up on a path after this many."""
_CUBIN_FOR = re.compile(r"(?i)sm_?\d{2,3}[af]?")
_CUBINS_SAMPLED = 60
"""Of a folder's cubins that are named for one GPU, so many stand for all. FlashInfer has nearly ten thousand."""
_LOADER_SETTINGS = re.compile(r"/etc/ld\.so\.conf(\.d/[^/]+\.conf)?")
_LEFT_OUT = re.compile(
    r"^/(proc|sys|dev|var/lib/(docker|containerd|apt)|var/cache/(apt|dnf|yum|ldconfig|private|pip|uv|conda)|"
    r"usr/(include|lib/debug)|usr/share/(doc|man|locale|i18n|zoneinfo|icons|fonts|terminfo))(/|$)|"
    r"/(__pycache__|\.git|\w*(conda|mamba|forge)\d?/pkgs|torch/include|(pytz|tzdata|share)/zoneinfo)(/|$)|"
    r"/\.cache/(uv/(archive|builds|sdists|wheels)-v\d+|pip|pypoetry/(artifacts|cache)|rattler|bazel)(/|$)|"
    # What was compiled at run time for one GPU is compiled again for another.
    r"/(\.triton|\.nv|\.cupy|\.deep_gemm|torchinductor_\w+|\.cache/(vllm|flashinfer))(/|$)"
)


def is_left_out(path: str) -> bool:
    """Tells whether the path is in a folder from which nothing is loaded.

    Installers' caches are among them, and are full of binaries that lack their libraries.
    """
    return bool(_LEFT_OUT.search(path))


def is_wanted_text(path: str) -> bool:
    """Tells whether a listing keeps this file's text. Of libdevice it keeps only that the file is there."""
    if path.endswith(".bc"):
        return names.is_tool(posixpath.basename(path))
    return records.is_record(path) or bool(_LOADER_SETTINGS.fullmatch(path))


def read_text(file: IO[bytes], path: str) -> str:
    """Returns what a listing keeps of a wanted text."""
    return "" if path.endswith(".bc") else records.condensed(file, path)


def must_be_read(name: str, mode: int) -> bool:
    """Tells whether a file is likely enough to be a binary that a failure to read it has to be reported."""
    return names.is_named_as_binary(name) or (bool(mode & 0o111) and names.may_be_binary(name))


class Tree(ABC):
    """A file system in which binaries are looked up. Paths are absolute within it, and links never lead out of it."""

    def __init__(self) -> None:
        self._resolved: dict[str, str | None] = {}

    @abstractmethod
    def _link(self, path: str) -> str | None:
        """Returns the target if this path is a symbolic link, and otherwise None."""

    @abstractmethod
    def _binary(self, path: str) -> Binary | None: ...

    @abstractmethod
    def sha256(self, binary: Binary) -> str | None: ...

    def binary(self, path: str) -> Binary | None:
        resolved = self.resolve(path)
        return self._binary(resolved) if resolved else None

    def resolve(self, path: str) -> str | None:
        """Returns the path with its links followed, or None if they loop."""
        if path not in self._resolved:
            self._resolved[path] = self._follow(path)
        return self._resolved[path]

    def _follow(self, path: str) -> str | None:
        done, ahead, followed = "", path.split("/")[::-1], 0
        while ahead:
            part = ahead.pop()
            if part == "..":
                done = done.rpartition("/")[0]
            elif part not in ("", "."):
                target = self._link(f"{done}/{part}")
                if target is None:
                    done += f"/{part}"
                    continue
                followed += 1
                if followed > _MOST_LINKS:
                    return None
                done = "" if target.startswith("/") else done
                ahead += target.split("/")[::-1]
        return done or "/"


class ListedTree(Tree):
    def __init__(self, listing: Listing) -> None:
        super().__init__()
        self._binaries = {binary.path: binary for binary in listing.binaries}
        self._links = dict(listing.links)

    def _link(self, path: str) -> str | None:
        return self._links.get(path)

    def _binary(self, path: str) -> Binary | None:
        return self._binaries.get(path)

    def sha256(self, binary: Binary) -> str | None:
        return binary.sha256


class Folder(Tree):
    """A tree that is a folder on this machine. Files are read when they are first asked for.

    `root` is the folder that stands for /. Only the files below `within` are seen, so that this machine's own libraries
    can be kept out of an answer.
    """

    def __init__(self, root: str = "/", within: str = "/") -> None:
        super().__init__()
        self._root, self._within = root.rstrip("/"), within.rstrip("/") + "/"
        self._binaries: dict[str, Binary | None] = {}
        self._links: dict[str, str | None] = {}
        self._unread: list[str] = []

    def _link(self, path: str) -> str | None:
        if path not in self._links:
            try:
                self._links[path] = os.readlink(self._root + path).replace(os.sep, "/")
            except (OSError, ValueError):
                self._links[path] = None
        return self._links[path]

    def _binary(self, path: str) -> Binary | None:
        if path not in self._binaries:
            self._binaries[path] = self._read(path, symbols=False)
        return self._binaries[path]

    def _read(self, path: str, symbols: bool) -> Binary | None:
        place = self._root + (self.resolve(path) or "")
        if not (path.startswith(self._within) and os.path.isfile(place)):  # Opening a named pipe would wait for ever.
            return None
        try:
            with open(place, "rb", buffering=0) as file:
                return reading.read_file(file, os.fstat(file.fileno()).st_size, path, symbols)
        except OSError:
            if must_be_read(posixpath.basename(path), os.stat(place).st_mode):
                self._unread.append(path)
            return None

    def sha256(self, binary: Binary) -> str | None:
        with open(self._root + (self.resolve(binary.path) or ""), "rb") as file:
            return reading.record_hash(file)

    def list(self, folders: Iterable[str] = ("/",), all_symbols: bool = True) -> Listing:
        """Returns the listing of the binaries, links and wanted texts below these folders.

        Without `all_symbols`, symbols are read only if there is an extension to hold against torch.
        """
        binaries: dict[str, Binary] = {}
        links: dict[str, str] = {}
        texts: dict[str, str] = {}
        alike: Counter[tuple[str, str]] = Counter()

        def is_wanted(path: str, name: str) -> bool:
            target = _CUBIN_FOR.search(name) if name.endswith(".cubin") else None
            if not target:
                return names.may_be_binary(name)
            alike[path[: -len(name)], target[0]] += 1
            return alike[path[: -len(name)], target[0]] <= _CUBINS_SAMPLED

        for path, entry in self._walk([*filter(None, map(self.resolve, folders))]):
            try:
                if entry.is_symlink():
                    links[path] = self._link(path) or ""
                elif is_wanted_text(path):
                    texts[path] = self.text(path)
                elif is_wanted(path, entry.name) and (binary := self._binary(path)):
                    binaries[path] = binary
            except OSError:
                self._unread.append(path)
        for path in filter(is_wanted_text, links):
            with contextlib.suppress(OSError):
                texts[path] = self.text(path)
        for path in links:  # Some installers only link to a package's files, which stay in their cache.
            target = self.binary(path) if "-packages/" in path and names.is_shared_library(path) else None
            if target and target.path not in binaries and not target.is_nvidias:
                binaries[path] = replace(target, path=path)
        if all_symbols or any(b.links_torch and "/torch/" not in b.path and not b.is_torchs for b in binaries.values()):
            for path in [path for path, binary in binaries.items() if reading.has_watched_symbols(binary)]:
                binaries[path] = self._binaries[path] = self._read(path, symbols=True) or binaries[path]
        ordered = tuple(binaries[path] for path in sorted(binaries))
        return Listing(ordered, tuple(sorted(links.items())), tuple(sorted(texts.items())), tuple(self._unread))

    def text(self, path: str) -> str:
        place = self._root + (self.resolve(path) or "")
        if not os.path.isfile(place):
            return ""
        with open(place, "rb") as file:
            return read_text(file, path)

    def _walk(self, folders: Iterable[str]) -> Iterator[tuple[str, os.DirEntry[str]]]:
        """Yields the files and links below these folders, except Python files and C headers.

        Links to folders are not followed.
        """
        ahead, seen = [*folders], set()
        while ahead:
            folder = ahead.pop()
            if folder in seen:
                continue
            seen.add(folder)
            try:
                with os.scandir(self._root + folder) as found:
                    entries = [*found]
            except OSError as error:
                self._unread += [folder] if isinstance(error, PermissionError) else []
                continue
            asked_for = is_left_out(folder)  # Only a caller can have named such a folder.
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    inner = posixpath.join(folder, entry.name)
                    ahead += [] if is_left_out(inner) and not asked_for else [inner]
                elif not entry.name.endswith((".py", ".pyc", ".h")):
                    yield posixpath.join(folder, entry.name), entry
