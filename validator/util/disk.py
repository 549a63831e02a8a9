"""The tool's own folder, and reading and writing files."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from validator.util.errors import UsageError

if sys.version_info >= (3, 11):
    import tomllib as tomllib
else:
    import tomli

    tomllib = tomli


def home() -> Path:
    """Returns the folder where the local store and the caches live."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("VALIDATOR_HOME") or cache / "validator").expanduser().resolve()


def encoding_of(data: bytes) -> str:
    """Returns the data's encoding: UTF-8, UTF-16 or UTF-32, with or without a byte order mark.

    The first four bytes are enough to tell.
    """
    return json.detect_encoding(data)


def read_limited(path: Path, what: str, most: int) -> bytes:
    """Reads a file that the user named, and refuses one of more than `most` bytes.

    It may be a pipe or a device. `what` says what kind of file it should be.
    """
    try:
        with path.open("rb") as file:
            data = file.read(most + 1)
    except OSError as error:
        raise UsageError(f"{path}: cannot read the {what}: {error.strerror}") from None
    if len(data) > most:
        raise UsageError(f"{path}: a {what} may have at most {most >> 20} MB")
    return data


def sha256_of(path: Path) -> str:
    return digest_of(path, "sha256")


def digest_of(path: Path, algorithm: str) -> str:
    hashed = hashlib.new(algorithm)
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            hashed.update(chunk)
    return hashed.hexdigest()


def lock(file: IO[str], exclusive: bool) -> bool:
    """Locks a file until it is closed. A shared lock waits; an exclusive one gives False if the file is in use."""
    try:
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
    except BlockingIOError:
        return False
    return True


def remove_tree(folder: Path) -> None:
    """Removes a folder with all that is in it.

    That includes the folders that their owner may not write to, of which an unpacked image has some.
    """
    for parent, names, _ in os.walk(folder):
        for inner in (Path(parent, name) for name in names):
            if not (inner.is_symlink() or os.access(inner, os.R_OK | os.W_OK | os.X_OK)):
                inner.chmod(0o700)
    shutil.rmtree(folder)


def write_atomically(path: Path, content: str | bytes | Iterable[str]) -> None:
    """Writes the file so that a reader, or a crash, sees either the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    parts = [content] if isinstance(content, str | bytes) else content
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as folder:
        draft = Path(folder, path.name)
        with draft.open("wb") as file:
            for part in parts:
                file.write(part.encode("utf-8", "replace") if isinstance(part, str) else part)
        draft.replace(path)
