"""The caches on disk: where each one lies, and how its entries are told from files that are not validator's.

VALIDATOR_HOME may be a folder that holds other things, such as a scratch folder with a `cache/images` of its own.
"""

import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from validator.util.caching import fingerprint
from validator.util.disk import home, lock, remove_tree, sha256_of, write_atomically
from validator.util.tasks import POLL_SECONDS, Task

_KEY = "[0-9a-f]{20}"
"""What `fingerprint` gives."""
_DRAFT = r"\.(writing|building|installing|cloning|removing)-\w{8}"
"""What a run that was killed leaves behind."""
_SANDBOX = rf"(added|python)-{_KEY}|[0-9a-f]{{32}}(-x86_64|-aarch64|-ppc64le)?"
_ENTRY_NAMES = {
    "audits": rf"{_KEY}\.json",
    "built": _KEY,
    "digests": _KEY,
    "images": rf"{_KEY}\.json|{_SANDBOX}",
    "jobs": r"validator-\w{8}",
    "locks/pages": _KEY,
    "locks": rf"{_KEY}\.json",
    "platforms": _KEY,
    "published": _KEY,
    "sources": rf"{_KEY}|[0-9a-f]{{64}}",
    "tools": r"uv-[\d.]+-(x86_64|aarch64|ppc64le)",
    "wheels": _KEY,
}
NAMES = tuple(_ENTRY_NAMES)


def folder(name: str) -> Path:
    """Returns the folder of one of the caches in NAMES. It may not exist yet."""
    if name not in _ENTRY_NAMES:
        raise KeyError(f"{name} is not listed among the caches, so `clean` would never empty it")
    return home() / "cache" / name


def remembered(name: str, key: object, work: Callable[[], str]) -> str:
    """Returns the text that a cache has under this key, and does the work first if it has none."""
    file = folder(name) / fingerprint(key)
    if not file.exists():
        write_atomically(file, work())
    return file.read_text("utf-8")


def made(name: str, key: str, make: Callable[[Path], object], task: Task) -> Path:
    """Returns a cache's folder for this key, and has `make` create it first if it is not there.

    `make` creates the path that it is given, and may use that path's parent for its own files. The folder appears
    whole or not at all, and other threads and runs wait for it.
    """
    entry = folder(name) / key
    if entry.exists():
        return entry
    entry.parent.mkdir(parents=True, exist_ok=True)
    with entry.with_name(f".lock-{key}").open("w") as file:
        while not lock(file, exclusive=True):
            task.stage("waiting for the same work in another cell or run", passing=True)
            task.sleep(POLL_SECONDS)
        if not entry.exists():
            # Each draft has a name of its own, because a program of a killed run may still be writing to its one.
            try:
                draft = Path(tempfile.mkdtemp(prefix=f".draft-{key}-", dir=entry.parent), "entry")
                make(draft)
                draft.rename(entry)
            finally:
                for left in entry.parent.glob(f".draft-{key}-*"):
                    with suppress(OSError):
                        remove_tree(left)
    return entry


def entries(name: str) -> list[Path]:
    """Returns the files and folders that validator has put into a cache."""
    names = _ENTRY_NAMES[name]
    pattern = re.compile(rf"{names}|\.lock-({names})|\.draft-({names})-\w{{8}}|{_DRAFT}")
    return [path for path in folder(name).glob("*") if pattern.fullmatch(path.name) and _holds_our_files(path)]


def _holds_our_files(entry: Path) -> bool:
    """Tells whether an entry with a fitting name is really validator's.

    Other programs name their files by a bare MD5 or SHA-256 too, so such a name alone proves nothing.
    """
    if re.fullmatch("[0-9a-f]{32}", entry.name):
        return (entry / ".singularity.d").is_dir()
    if re.fullmatch("[0-9a-f]{64}", entry.name):
        return any(sha256_of(archive) == entry.name for archive in entry.glob("*") if archive.is_file())
    return True
