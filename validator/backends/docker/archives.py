"""Files as a tar stream, which is how they reach an engine that may be on another machine."""

import shutil
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

Files = Mapping[str, bytes | Path]
_CHUNK = 1 << 22


def stream(files: Files) -> Iterator[bytes]:
    """All are readable and executable by anyone, since an image may run as any user. Nothing is held in memory."""
    folders = {str(parent) for name in files for parent in PurePosixPath(name).parents} - {"."}
    for folder in sorted(folders):
        yield _header(folder, 0, tarfile.DIRTYPE)
    for name, content in files.items():
        size = content.stat().st_size if isinstance(content, Path) else len(content)
        yield _header(name, size, tarfile.REGTYPE)
        if isinstance(content, Path):
            with content.open("rb") as file:
                while chunk := file.read(_CHUNK):
                    yield chunk
        elif content:
            yield content
        if size % tarfile.BLOCKSIZE:
            yield bytes(-size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _header(name: str, size: int, kind: bytes) -> bytes:
    entry = tarfile.TarInfo(name)
    entry.size, entry.type, entry.mode = size, kind, 0o755
    return entry.tobuf(tarfile.PAX_FORMAT)


def unpack(chunks: Iterable[bytes], folder: Path) -> None:
    """Only plain files, by their last name: what a container wrote must not choose where it lands."""
    with tempfile.TemporaryFile() as spool:
        spool.writelines(chunks)
        spool.seek(0)
        with tarfile.open(fileobj=spool) as archive:
            for member in archive:
                if member.isfile() and (content := archive.extractfile(member)):
                    with (folder / PurePosixPath(member.name).name).open("wb") as file:
                        shutil.copyfileobj(content, file)
