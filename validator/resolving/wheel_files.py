"""Finds a wheel's requirements, size and hash, each in the cheapest way that its server allows.

A wheel that had to be downloaded waits in the cache until it is handed over to the installer.

What was found is remembered under the wheel's *stamp*, a text that changes when another wheel takes its place.
"""

import hashlib
import json
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

from validator.model import Pin
from validator.resolving import source_code, user_files
from validator.sources import remote_files
from validator.sources.indexes import Wheel, file_at, filename, path_of
from validator.sources.remote_files import Description, NoRanges, RangeReader
from validator.sources.site_settings import Sources
from validator.util import caches
from validator.util.caching import Once, fingerprint
from validator.util.disk import write_atomically
from validator.util.errors import CellProblem, write_problem
from validator.util.tasks import Task
from validator.util.wording import size_text


def cache_folder(url: str) -> Path:
    return caches.folder("wheels") / fingerprint(url)


def recall(url: str, fact: str, stamp: str) -> str | None:
    """Returns a remembered fact about a wheel, or None unless it was learned from a wheel with this stamp."""
    with suppress(OSError, ValueError):
        value: str | None = json.loads((cache_folder(url) / f"{fact}.json").read_text("utf-8")).get(stamp)
        return value
    return None


def remember(url: str, fact: str, stamp: str, value: str) -> None:
    write_atomically(cache_folder(url) / f"{fact}.json", json.dumps({stamp: value}))


def download_of(url: str, sha256: str | None) -> Path:
    """Returns the path at which a downloaded wheel waits to be installed."""
    return cache_folder(url) / f"{sha256}.whl"


def is_waiting(pin: Pin) -> bool:
    return download_of(pin.url, pin.sha256).exists()


@contextmanager
def handing_over(pins: Sequence[Pin]) -> Iterator[dict[str, str]]:
    """Yields a local URL to install from for each of these wheels that is waiting, by the wheel's own URL.

    The downloads are deleted once the block has succeeded. Its files are links, which another run cannot take away.
    """
    waiting = {pin.url: download_of(pin.url, pin.sha256) for pin in pins if is_waiting(pin)}
    if not waiting:
        yield {}
        return
    with tempfile.TemporaryDirectory(dir=caches.folder("wheels"), prefix=".installing-") as links:
        places = {}
        for url, download in waiting.items():
            link = Path(links, Path(filename(url)).name)
            with suppress(OSError):  # The installer then fetches the wheel for itself.
                os.link(download, link)
                places[url] = link.as_uri()
        try:
            yield places
        except CellProblem as problem:
            if problem.cause == "download-corrupt":  # The remembered hash may be that of a damaged copy.
                for url in waiting:
                    shutil.rmtree(cache_folder(url), ignore_errors=True)
            raise
    for download in waiting.values():
        download.unlink(missing_ok=True)


T = TypeVar("T")

LARGE_BYTES = 8 << 20
"""A smaller wheel may be downloaded merely to read it."""


class NeedsDownload(CellProblem):
    """The problem that a large wheel's requirements can be read only by downloading all of it."""

    def __init__(self, wheel: Wheel) -> None:
        super().__init__(
            "mirror-incomplete",
            f"{filename(wheel.url)} would have to be downloaded to be read, because its server "
            "offers neither metadata files nor range requests",
        )
        self.wheel = wheel


class _Download(NamedTuple):
    sha256: str
    metadata: str


class WheelFiles:
    """Finds the size, hash and metadata of wheels.

    It asks about each address once, so one of these must not outlive a run.
    """

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._once = Once()
        self._downloads: dict[str, _Download] = {}

    def size(self, wheel: Wheel) -> int | None:
        if path := path_of(wheel.url):
            return path.stat().st_size
        with suppress(CellProblem):  # If the wheel is out of reach, installing it will say so.
            return wheel.size or self._describe(wheel.url).size
        return None

    def known_sha256(self, wheel: Wheel) -> str | None:
        """Returns the wheel's hash, or None if that would take a download."""
        if path := path_of(wheel.url):
            return self._once(path, lambda: user_files.digest(path))
        if wheel.url in self._downloads:
            return self._downloads[wheel.url].sha256
        if wheel.sha256:
            return wheel.sha256
        stamp = self.stamp(wheel)
        return recall(wheel.url, "sha256", stamp) if stamp else None

    def sha256(self, wheel: Wheel, task: Task) -> str:
        return self.known_sha256(wheel) or self.download(wheel, task)

    def stamp(self, wheel: Wheel) -> str | None:
        """Returns the wheel's stamp, or None if nothing short of a download tells it from one that replaced it."""
        if path := path_of(wheel.url):
            return fingerprint(user_files.identity(path)) if path.is_file() else None
        return wheel.sha256 or self._once(("stamp", wheel.url), lambda: self._stamp(wheel, self._describe(wheel.url)))

    def _stamp(self, wheel: Wheel, found: Description) -> str | None:
        if found.etag and not found.etag.startswith("W/"):
            return fingerprint(found.size, found.etag)
        if not wheel.is_source:
            with suppress(NoRanges):
                return self._read_parts(wheel, found, _checksums)
        # An index is meant never to reuse a file's name, so a large wheel is not fetched each time to make sure.
        if found.modified or (wheel.listed and (found.size or 0) > LARGE_BYTES):
            return fingerprint(found.size, found.modified, found.etag)
        return None

    def metadata(self, wheel: Wheel) -> str:
        """Returns the wheel's METADATA file.

        Raises NeedsDownload until `download` has been called, if it must be.
        """
        if path := path_of(wheel.url):
            return _metadata_at(path, wheel)
        if wheel.url in self._downloads:
            return self._downloads[wheel.url].metadata
        stamp = self.known_sha256(wheel) or self.stamp(wheel)
        if stamp and (known := recall(wheel.url, "metadata", stamp)):
            return known
        text = self._once(("metadata", wheel.url), lambda: self._metadata_alone(wheel))
        if text is None:
            if not 0 < (self.size(wheel) or 0) <= LARGE_BYTES:
                raise NeedsDownload(wheel)
            return self._download_once(wheel, Task()).metadata
        if stamp:
            remember(wheel.url, "metadata", stamp, text)
        return text

    def _metadata_alone(self, wheel: Wheel) -> str | None:
        """Returns the METADATA file if the server gives it without the whole wheel, or else None."""
        if wheel.is_source:
            return None
        if wheel.has_metadata:
            address, mark, query = wheel.url.partition("?")
            with remote_files.fetching(self._sources, f"{address}.metadata{mark}{query}") as response:
                # A mirror may copy the page's promise of this file, and not the file.
                if response.ok and re.search(rb"(?im)^Metadata-Version:", response.content):
                    return response.content.decode("utf-8", "replace")
        with suppress(NoRanges):
            return self._read_parts(wheel, self._describe(wheel.url), _metadata)
        return None

    def _describe(self, url: str) -> Description:
        return self._once(("description", url), lambda: remote_files.describe(self._sources, url))

    def _read_parts(self, wheel: Wheel, found: Description, read: Callable[[zipfile.ZipFile], T]) -> T:
        if not (found.has_ranges and found.size):
            raise NoRanges
        return _read_zip(RangeReader(self._sources, wheel.url, found.size), wheel, read)

    def read(self, pin: Pin, read: Callable[[zipfile.ZipFile], T], task: Task | None) -> T:
        """Returns what `read` makes of a pin's wheel. Only the parts that it touches are fetched, if that can be.

        Otherwise a large wheel is downloaded only for a `task`.
        """
        wheel = file_at(pin.url)
        assert wheel
        if pin.size and not (path_of(pin.url) or is_waiting(pin)):
            with suppress(NoRanges):
                return _read_zip(RangeReader(self._sources, pin.url, pin.size), wheel, read)
        if not (task or path_of(pin.url) or is_waiting(pin) or 0 < (pin.size or 0) <= LARGE_BYTES):
            raise NeedsDownload(wheel)
        return _read_zip(self.on_disk(pin, task or Task()), wheel, read)

    def download(self, wheel: Wheel, task: Task) -> str:
        """Downloads the wheel, leaves it in the cache for the store to take, and returns its hash."""
        return self._download_once(wheel, task).sha256

    def on_disk(self, pin: Pin, task: Task) -> Path:
        """Returns the path of a pin's wheel, and downloads it first if it is not on this machine."""
        if (wheel := file_at(pin.url)) and not path_of(pin.url):
            if is_waiting(pin):
                return download_of(pin.url, pin.sha256)
            return download_of(pin.url, self.download(replace(wheel, sha256=pin.sha256), task))
        return Path(str(path_of(pin.url)))

    def _download_once(self, wheel: Wheel, task: Task) -> _Download:
        self._downloads[wheel.url] = self._once(("download", wheel.url), lambda: self._download(wheel, task))
        return self._downloads[wheel.url]

    def _download(self, wheel: Wheel, task: Task) -> _Download:
        stamp, folder = self.stamp(wheel), cache_folder(wheel.url)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder, prefix=".downloading-") as scratch:
                draft = Path(scratch, "wheel")
                sha256 = self._save(wheel, draft, task)
                if wheel.sha256 not in (None, sha256):
                    raise CellProblem("download-corrupt", f"{wheel.url} does not match its hash")
                if stamp and not wheel.sha256 and stamp != WheelFiles(self._sources).stamp(wheel):
                    stamp = None  # It changed meanwhile, so the stamp says nothing about this copy.
                metadata = _metadata_at(draft, wheel)
                for replaced in folder.glob("*.whl"):
                    replaced.unlink(missing_ok=True)
                draft.replace(download_of(wheel.url, sha256))
            remember(wheel.url, "metadata", sha256, metadata)
            if stamp:
                remember(wheel.url, "sha256", stamp, sha256)
        except OSError as error:
            raise write_problem(error, f"{filename(wheel.url)} cannot be saved in {folder.parent}") from None
        return _Download(sha256, metadata)

    def _save(self, wheel: Wheel, path: Path, task: Task) -> str:
        size, hashed, name = self.size(wheel), hashlib.sha256(), f"{wheel.name} {wheel.version}"
        total = f" of {size_text(size)}" if size else ""
        task.stage(f"downloading {name}", passing=(size or 0) <= LARGE_BYTES)
        with remote_files.fetching(self._sources, wheel.url) as response, path.open("wb") as file:
            for part in remote_files.succeeded(response, wheel.url).iter_content(1 << 20):
                file.write(part)
                hashed.update(part)
                task.stage(f"downloading {name}: {size_text(file.tell())}{total}", passing=True)
        return hashed.hexdigest()


def _metadata_at(path: Path, wheel: Wheel) -> str:
    return source_code.likely_metadata(path, wheel) if wheel.is_source else _read_zip(path, wheel, _metadata)


def _read_zip(file: Path | IO[bytes], wheel: Wheel, read: Callable[[zipfile.ZipFile], T]) -> T:
    try:
        with zipfile.ZipFile(file) as archive:
            return read(archive)
    except FileNotFoundError:
        raise CellProblem("wheel-not-found", f"there is no {file}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise CellProblem("download-corrupt", f"{wheel.url} is not a whole wheel: {error}") from None


def _checksums(archive: zipfile.ZipFile) -> str:
    """Returns a fingerprint of a zip file's table of contents, which has a checksum of every member."""
    return fingerprint([(member.filename, member.CRC, member.compress_size) for member in archive.infolist()])


def _metadata(archive: zipfile.ZipFile) -> str:
    for name in archive.namelist():
        if re.fullmatch(r"[^/]+\.dist-info/METADATA", name):
            return archive.read(name).decode("utf-8", "replace")
    raise zipfile.BadZipFile("it has no METADATA file")
