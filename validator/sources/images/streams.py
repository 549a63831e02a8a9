"""Turns a download or a compressed file into a file that is read once, from front to back."""

import bz2
import io
import lzma
import tarfile
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import zstandard
from zlib_ng import gzip_ng, zlib_ng

from validator.sources.images.model import BadImage
from validator.util.tasks import Task
from validator.util.wording import size_text

CHUNK = 1 << 20
FREE_INFLATION = 10**9
MOST_INFLATION = 100
"""An archive may unpack to this many times its size, plus FREE_INFLATION. Real layers unpack to 2 to 5 times theirs."""
LARGEST_HEADER = 1 << 20

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": lambda file: gzip_ng.GzipNGFile(fileobj=file),
    b"\x28\xb5\x2f\xfd": lambda file: zstandard.ZstdDecompressor().stream_reader(file, CHUNK, read_across_frames=True),
    b"\xfd7zXZ": lzma.LZMAFile,
    b"BZh": bz2.BZ2File,
}
_DAMAGE: tuple[Any, ...] = (EOFError, OSError, zlib_ng.error, zstandard.ZstdError, lzma.LZMAError)


class ForwardFile(io.RawIOBase):
    """A file over a stream of chunks, which can skip ahead but not go back.

    That lets `tarfile` read a stream without its slow streaming mode.
    """

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._rest, self._position = iter(chunks), memoryview(b""), 0
        self.header_allowance: int | None = None
        """While a member's header is being read, how many more bytes it may take."""

    def _take(self, size: int) -> Iterator[memoryview]:
        while size > 0 and self.peek():
            part, self._rest = self._rest[:size], self._rest[size:]
            self._position += len(part)
            size -= len(part)
            yield part

    def peek(self) -> memoryview:
        """Returns some of what comes next, and leaves it unread. It is empty at the end."""
        if not self._rest:
            self._rest = memoryview(next(filter(None, self._chunks), b""))
        return self._rest

    def start(self) -> bytes:
        """Returns the first block of the file, which stays unread."""
        block = self.read(tarfile.BLOCKSIZE)
        self._rest, self._position = memoryview(block + self._rest), 0
        return block

    def read(self, size: int = -1) -> bytes:
        if self.header_allowance is not None:
            self.header_allowance -= size
            if size < 0 or self.header_allowance < 0:
                raise BadImage(f"a file in the archive has a header of more than {LARGEST_HEADER >> 20} MB")
        return b"".join(self._take(CHUNK if size < 0 else size))

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence != io.SEEK_SET or offset < self._position:
            raise BadImage("the archive loops: one of its headers points back to an earlier one")
        self._skip_to(offset)
        return self._position

    def _skip_to(self, offset: int) -> None:
        for _ in self._take(offset - self._position):
            pass

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def drain(self) -> None:
        for _ in self._chunks:
            pass


class SkippingFile(ForwardFile):
    """A file on disk, where skipping ahead takes no reading."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")
        super().__init__(iter(partial(self._file.read, tarfile.RECORDSIZE), b""))

    def _skip_to(self, offset: int) -> None:
        self._rest, self._position = memoryview(b""), self._file.seek(offset)

    def close(self) -> None:
        self._file.close()


def chunks_of(file: IO[bytes] | io.RawIOBase) -> Iterator[bytes]:
    return iter(partial(file.read, CHUNK), b"")


def is_compressed(start: bytes) -> bool:
    return not is_tar(start) and start.startswith(tuple(_DECOMPRESSORS))


def is_tar(start: bytes) -> bool:
    """Tells whether a file's first block is that of a tar archive.

    An archive with no files in it is all zeros.
    """
    return start[257:262] == b"ustar" or start == bytes(tarfile.BLOCKSIZE)


def check_inflation(unpacked: int, packed: int) -> None:
    limit = FREE_INFLATION + MOST_INFLATION * packed
    if unpacked > limit:
        raise BadImage(
            f"an archive of {size_text(packed)} unpacks to more than {size_text(limit)}; "
            f"the limit is {MOST_INFLATION} times its size, plus {size_text(FREE_INFLATION)}"
        )


def decompressed(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    """Yields the data uncompressed, whether it came compressed or not.

    The first bytes tell the compression, as they do for Docker: media types are often wrong, or absent.
    """
    file = ForwardFile(chunks)
    start = file.start()
    if not is_compressed(start):
        yield from chunks_of(file)
        return
    opener, total = next(opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), 0
    try:
        for chunk in chunks_of(opener(file)):
            total += len(chunk)
            check_inflation(total, size)
            yield chunk
    except _DAMAGE as error:
        raise BadImage(f"its compressed data is damaged or cut short ({error})") from None


class _StrictHeader(tarfile.TarInfo):
    """A tar header that raises an error if it is damaged.

    `tarfile` takes a damaged header for the end of the archive, which would hide the files after it.
    """

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ in ("EOFHeaderError", "EmptyHeaderError"):
                raise
            raise tarfile.ReadError(str(error)) from None


def members(file: ForwardFile) -> Iterator[tuple[tarfile.TarInfo, Callable[[], IO[bytes]]]]:
    """Yields each member of a tar archive, and a way to open it that works until the next member is asked for."""
    if not file.peek():
        return
    file.header_allowance = LARGEST_HEADER
    try:
        # Names are UTF-8 whatever this machine's own encoding is.
        options: dict[str, Any] = {"tarinfo": _StrictHeader, "encoding": "utf-8", "errors": "replace"}
        archive: Any = tarfile.TarFile(fileobj=cast(IO[bytes], file), **options)
        while member := archive.next():
            archive.members.clear()  # It would keep them all.
            file.header_allowance = None
            yield member, partial(archive.extractfile, member)
            file.header_allowance = LARGEST_HEADER
    except (tarfile.TarError, RecursionError, ValueError, OverflowError) as error:
        raise BadImage(f"it is not a whole tar archive ({error})") from None


class Meter:
    """Shows how many bytes of a total have been read, by any number of threads."""

    def __init__(self, task: Task, total: int) -> None:
        self._task, self._total, self._done = task, total, 0
        self._lock = threading.Lock()

    def count(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            with self._lock:
                self._done += len(chunk)
                # An engine's figure for an image's size leaves out the archives' headers.
                total = size_text(max(self._total, self._done))
                self._task.stage(f"read {size_text(self._done)} of {total}", passing=True)
            yield chunk
