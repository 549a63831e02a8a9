"""The caches on disk: where each one lies, and how its entries are told from files that are not validator's.

VALIDATOR_HOME may be a folder that holds other things, such as a scratch folder with a `cache/images` of its own.
"""

import re
from pathlib import Path

from validator.util.disk import home, sha256_of

_KEY = "[0-9a-f]{20}"
"""What `fingerprint` gives."""
_DRAFT = r"\.(writing|building|installing|cloning|removing)-\w{8}"
"""What a run that was killed leaves behind."""
_SANDBOX = rf"(added|python)-{_KEY}|[0-9a-f]{{32}}(-x86_64|-aarch64|-ppc64le)?"
_ENTRY_NAMES = {
    "audits": rf"{_KEY}\.json",
    "built": _KEY,
    "digests": _KEY,
    "images": rf"{_KEY}\.json|(\.lock-|\.draft-)?({_SANDBOX})(-\w{{8}})?",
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


def entries(name: str) -> list[Path]:
    """Returns the files and folders that validator has put into a cache."""
    pattern = re.compile(f"{_ENTRY_NAMES[name]}|{_DRAFT}")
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
